"""Tables of points or boxes: any with a header, plain rows of numbers, make-sense's and CARPK's."""

from pathlib import Path

from trainable.data.reading.delimited.columns import extract_image_name
from trainable.data.reading.delimited.dialect import TableSchema, infer_schema, read_top_rows
from trainable.data.reading.delimited.number_parsing import is_number
from trainable.data.reading.delimited.reader import read_table
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import read_top_lines
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_MAKESENSE_COLUMNS = {"class": 0, "x": 1, "y": 2, "image": 3}  # followed by the image's width and height
_MAKESENSE_BOX_COLUMNS = {"class": 0, "left": 1, "top": 2, "width": 3, "height": 4, "image": 5}
_CARPK_COLUMNS = {"left": 0, "top": 1, "right": 2, "bottom": 3, "class": 4}


def _find_makesense_schema(path: Path) -> TableSchema | None:
    """Return the schema if the first row with numbers is ``label,x,y,image,width,height``, or the same with a box."""
    delimiter, rows = read_top_rows(path)
    row = next((row for row in rows if row.count_numbers() >= 2), None)
    if row is None or any(len(other.cells) == len(row.cells) for other in rows[: rows.index(row)]):
        return None  # a header takes precedence
    for columns in (_MAKESENSE_COLUMNS, _MAKESENSE_BOX_COLUMNS):
        image_column = columns["image"]
        numeric_cells = row.cells[1:image_column] + row.cells[image_column + 1 :]
        if (
            len(row.cells) == image_column + 3
            and extract_image_name(row.cells[image_column])
            and all(map(is_number, numeric_cells))
        ):
            return TableSchema(delimiter, columns, len(row.cells), row.line)
    return None


@register_reader("makesense", suffixes=[".csv"], detect=lambda path: _find_makesense_schema(path) is not None)
def read_makesense(path: Path) -> list[Labels]:
    """Return the points, or the box centers, of a make-sense export without a header."""
    schema = _find_makesense_schema(path)
    if schema is None:
        raise LabelFormatError("has no row of the form label,x,y,image,width,height")
    return read_table(path, schema)


def _is_carpk(path: Path) -> bool:
    rows = [line.split() for line in read_top_lines(path)] if path.parent.name.lower() == "annotations" else []
    return bool(rows) and all(
        len(row) == 5 and all(map(str.isdecimal, row)) and int(row[0]) <= int(row[2]) and int(row[1]) <= int(row[3])
        for row in rows
    )


@register_reader("carpk", suffixes=[".txt"], detect=_is_carpk)
def read_carpk(path: Path) -> list[Labels]:
    """Return the centers of the boxes in rows of ``x1 y1 x2 y2 class``."""
    return read_table(path, TableSchema(" ", _CARPK_COLUMNS, len(_CARPK_COLUMNS), first_line=1))


@register_reader("table", suffixes=_TABLE_SUFFIXES)
def read_any_table(path: Path) -> list[Labels]:
    """Return the labels of a table whose columns are unambiguous."""
    return read_table(path, infer_schema(path))


@register_reader("point_table", suffixes=_TABLE_SUFFIXES)
def read_point_table(path: Path) -> list[Labels]:
    """Return the labels of a table in which x and y are the object's center, whatever the other columns are."""
    return read_table(path, infer_schema(path), "center")


@register_reader("box_table", suffixes=_TABLE_SUFFIXES)
def read_box_table(path: Path) -> list[Labels]:
    """Return the box centers of a table in which x and y are the top left corner, beside a width and a height."""
    return read_table(path, infer_schema(path), "corner")
