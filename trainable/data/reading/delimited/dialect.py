"""Inference of a table's delimiter, header and column roles from its first rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from trainable.data.reading.delimited.columns import extract_image_name, find_columns, has_coordinates
from trainable.data.reading.delimited.number_parsing import is_number
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import TOP_LINE_COUNT, cache_document, iter_lines, read_top_lines
from trainable.data.reading.split_names import parse_split_name

TEXT_ROLES = ("image", "class", "split")
_HEADER_ADVICE = "name the columns in a header, such as x,y or image,x,y, or set data.format"


class Row(NamedTuple):
    """One non-empty row of a table."""

    line: int
    cells: list[str]  # stripped, without trailing empty ones
    column_count: int  # including trailing empty cells

    def get_cell(self, column: int | None) -> str:
        """Return the cell in ``column``, or an empty string if there is none."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def count_numbers(self) -> int:
        """Return the number of numeric cells."""
        return sum(map(_is_number_cached, self.cells))

    def is_comment(self) -> bool:
        """Return whether the row starts with #, other than a spreadsheet's #N/A or an image named #1.jpg."""
        first = self.cells[0]
        return first.startswith("#") and not re.fullmatch(r"#[^\sa-z]+", first) and not extract_image_name(first)


class TableSchema(NamedTuple):
    """The structure of a table."""

    delimiter: str  # a space stands for any run of spaces and tabs
    columns: dict[str, int]  # the index of each role that `find_columns` describes
    column_count: int
    first_line: int  # below any title and header
    header: list[str] | None = None
    count_row: Row | None = None  # a single number above the points

    @property
    def numeric_roles(self) -> list[str]:
        """The roles of the columns that contain coordinates."""
        return [role for role in self.columns if role not in TEXT_ROLES]


_is_number_cached = lru_cache(maxsize=4096)(is_number)


def iter_rows(lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """Yield the non-empty rows. ``first_line`` is the number of the first of ``lines``."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for raw_cells in reader:
        cells = list(map(str.strip, raw_cells))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells, len(raw_cells))
        line = reader.line_num + first_line


@cache_document
def read_top_rows(path: Path) -> tuple[str, list[Row]]:
    """Return a table's delimiter and its first rows."""
    delimiter = _choose_delimiter(read_top_lines(path))
    return delimiter, list(islice(iter_rows(iter_lines(path), delimiter), TOP_LINE_COUNT))


@cache_document
def infer_schema(path: Path) -> TableSchema:
    """Return a table's schema. Raises ``LabelFormatError`` if the roles of its columns are ambiguous."""
    delimiter, rows = read_top_rows(path)
    header = _find_header(rows) or _find_header_with_other_delimiter(rows)
    return _infer_from_header(rows, header, delimiter) if header else _infer_without_header(rows, delimiter)


def _choose_delimiter(lines: list[str]) -> str:
    """Prefer one that gives a header above numbers, then the most numbers. ``csv.Sniffer`` fails on decimal commas."""

    def score_delimiter(delimiter: str) -> tuple[bool, bool, float, bool]:
        rows = list(iter_rows(lines, delimiter))
        has_header = _find_header(rows) is not None
        numeric_score = sum(count / len(row.cells) for row in rows if (count := row.count_numbers()) >= 2)
        is_table = has_header and numeric_score > 0
        return is_table, is_table and delimiter != " ", numeric_score, has_header  # headings may contain spaces

    candidates = [delimiter for delimiter in "\t;|, " if any(delimiter in line for line in lines)]
    return candidates[0] if len(candidates) == 1 else max(candidates, key=score_delimiter, default=",")


def _find_header(rows: list[Row]) -> Row | None:
    """Return the last row above the numbers that names coordinates: a title may mention x and y too."""
    header = None
    for row in rows:
        has_numbers = row.count_numbers() >= 2
        if not has_numbers and has_coordinates(row.cells):
            header = row
        elif header and (has_numbers or extract_image_name(row.cells[0])):
            break
    return header


def _find_header_with_other_delimiter(rows: list[Row]) -> Row | None:
    """Return a header such as ``numpy.savetxt(header="y x", delimiter=",")`` writes."""
    for row, next_row in pairwise(rows):
        words = re.findall(r"[^#\s,;|]+", " ".join(row.cells))
        if len(words) == len(next_row.cells) and next_row.count_numbers() >= 2:
            return _find_header([Row(row.line, words, len(words))])
    return None


def _infer_from_header(rows: list[Row], header: Row, delimiter: str) -> TableSchema:
    for row in rows:
        if row.line < header.line and len(row.cells) == len(header.cells) and row.count_numbers() >= 2:
            raise LabelFormatError(
                (row.line, f"has numbers above the header in line {header.line}; move it to the top")
            )
    body = [row for row in rows if row.line > header.line]
    first_row = body[0] if body else header
    headings = header.cells + [""] * (header.column_count - len(header.cells))
    if headings[0] == "#" and first_row.column_count < header.column_count:
        headings = headings[1:]  # numpy.savetxt's "# x y", not a column of row numbers
    candidates = find_columns(headings)
    for role, indices in candidates.items():
        if len(indices) > 1 and role not in TEXT_ROLES:
            names = " and ".join(repr(headings[index]) for index in indices)
            raise LabelFormatError((header.line, f"the columns {names} could each be {role}; rename all but one"))
    columns = {role: indices[0] for role, indices in candidates.items()}
    # The image and split columns are also recognized by their values, under any heading and in any language.
    image_columns = [index for index, cell in enumerate(first_row.cells) if extract_image_name(cell)]
    if image_columns and columns.get("image") not in image_columns:
        columns = {role: index for role, index in columns.items() if index != image_columns[0]}
        columns["image"] = image_columns[0]
    for index in set(range(len(headings))) - set(columns.values()):
        if body and 2 * sum(bool(parse_split_name(row.get_cell(index))) for row in body) > len(body):
            columns.setdefault("split", index)
    return TableSchema(delimiter, columns, len(headings), header.line + 1, header.cells)


def _infer_without_header(rows: list[Row], delimiter: str) -> TableSchema:
    rows = [row for row in rows if not row.is_comment()]
    if all(row.cells == ["0"] for row in rows):  # an empty file, or a count of zero
        return TableSchema(delimiter, {"x": 0, "y": 1}, 2, rows[0].line + 1 if rows else 1)
    first_row = next((row for row in rows if _is_point_row(row, delimiter)), None)
    if first_row is None:
        raise LabelFormatError("has no x and y columns, and no rows of two numbers")
    if first_row.cells in (["0", "1"], ["", "0", "1"]) and delimiter != " ":
        message = f"0,1 may be a point or the column numbers that pandas writes; {_HEADER_ADVICE}"
        raise LabelFormatError((first_row.line, message))
    column_count, first_line, count_row = len(first_row.cells), first_row.line, None
    for row in reversed(rows[: rows.index(first_row)]):
        is_malformed_point = is_number(row.cells[0]) or (len(row.cells) == column_count and row.count_numbers())
        if row is rows[0] and len(row.cells) == 1 and row.cells[0].isdecimal():
            count_row = row
        elif is_malformed_point or (extract_image_name(row.cells[0]) and extract_image_name(first_row.cells[0])):
            first_line = row.line  # not a title, but a malformed point or an image without objects
        elif len(row.cells) == column_count and delimiter != " ":
            message = f"no x and y among the columns {', '.join(row.cells)}; {_HEADER_ADVICE}"
            raise LabelFormatError((row.line, message))
    columns = _infer_columns(rows[rows.index(first_row) :])
    return TableSchema(delimiter, columns, column_count, first_line, count_row=count_row)


def _is_point_row(row: Row, delimiter: str) -> bool:
    number_count = row.count_numbers()
    # Split at spaces, a title such as "Counted on 3 May 2024" has two numbers too.
    is_mostly_numeric = len(row.cells) - number_count <= 1 or all(map(is_number, row.cells[:2]))
    return number_count >= 2 and (delimiter != " " or is_mostly_numeric)


def _infer_columns(rows: list[Row]) -> dict[str, int]:
    first_row = rows[0]
    numeric_columns = [index for index, cell in enumerate(first_row.cells) if is_number(cell)]
    if len(numeric_columns) == 3:
        skip_first, skip_last = (
            _is_auxiliary_column([row.get_cell(index) for row in rows]) for index in numeric_columns[::2]
        )
        if skip_first != skip_last:
            numeric_columns = numeric_columns[1:] if skip_first else numeric_columns[:2]
    if len(numeric_columns) != 2:
        message = f"has {len(numeric_columns)} numbers, and any two may be x and y; {_HEADER_ADVICE}"
        raise LabelFormatError((first_row.line, message))
    columns = {"x": numeric_columns[0], "y": numeric_columns[1]}
    for index, cell in enumerate(first_row.cells):
        if cell and not is_number(cell):
            is_split = "image" in columns and all(parse_split_name(row.get_cell(index)) for row in rows)
            columns.setdefault("image" if extract_image_name(cell) else "split" if is_split else "class", index)
    return columns


def _is_auxiliary_column(cells: list[str]) -> bool:
    """Return whether the cells are row numbers, or all below ten like a class, a flag or a score."""
    values = [
        float(cell.replace(",", "."))
        for cell in cells
        if re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell) and cell.count(".") + cell.count(",") < 2
    ]
    if 2 * len(values) <= len(cells):
        return False
    return max(values) < 10 or any(values == list(range(start, start + len(values))) for start in (0, 1))
