"""Reading of a table of points or boxes, which may have millions of rows."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trainable.data.reading.delimited import closing_rows
from trainable.data.reading.delimited.columns import has_physical_unit
from trainable.data.reading.delimited.dialect import Row, TableSchema, iter_rows
from trainable.data.reading.delimited.number_parsing import detect_decimal_marks, is_number
from trainable.data.reading.delimited.row_parsing import ParsedRows
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import iter_lines
from trainable.data.reading.labels import CoordinateUnit, Labels

_LAST_ROW_COUNT = 40  # against which a closing row's caption is compared

type Anchor = Literal["center", "corner"]


def read_table(path: Path, schema: TableSchema, anchor: Anchor | None = None, **fields: Any) -> list[Labels]:
    """Return the labels of each image in a table.

    Args:
        path: The file.
        schema: The table's structure.
        anchor: The meaning of x and y beside a width and a height. If None, such a table is refused as ambiguous.
        fields: Further fields of each ``Labels``.
    """
    if anchor == "center" and "x" in schema.columns:
        schema = schema._replace(
            columns={role: index for role, index in schema.columns.items() if role not in ("width", "height")}
        )
    rows, closing_row_count = _parse_rows(path, schema)
    lines, values = rows.get_lines(), rows.get_values()
    is_point = ~np.isnan(values[:, 0])
    if schema.count_row and int(schema.count_row.cells[0]) != is_point.sum():
        message = f"has the single number {schema.count_row.cells[0]}, but {is_point.sum()} points follow"
        raise LabelFormatError((schema.count_row.line, message))
    if schema.header and any(map(has_physical_unit, schema.header[schema.columns[schema.numeric_roles[0]] :][:1])):
        fields["unit"] = CoordinateUnit.PHYSICAL
    if not len(lines):
        return [Labels(path, np.empty((0, 2)), **fields)]
    if not closing_row_count:
        closing_rows.check_uncaptioned_sum(values, int(lines[-1]))

    (image_codes, image_names), (split_codes, split_names) = rows.get_text("image"), rows.get_text("split")
    class_codes, class_names = rows.get_text("class")
    group_codes = image_codes.astype(np.int64) * len(split_names) + split_codes
    order = np.argsort(group_codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(group_codes[order])) + 1)
    points = _compute_points(dict(zip(schema.numeric_roles, values.T, strict=True)), groups, schema, anchor)
    class_array = np.array(class_names, dtype=object)
    warning = f"{closing_row_count} closing rows are summaries, and are not counted" if closing_row_count else ""
    table_labels = []
    for group in groups:
        indices, image = group[is_point[group]], image_names[image_codes[group[0]]]
        classes = class_array[class_codes[indices]].tolist() if any(class_names) else []
        line, subset = int(lines[group[0]]) if image else None, split_names[split_codes[group[0]]]
        table_labels.append(
            Labels(
                path,
                points.take(indices, axis=0),
                classes if any(classes) else (),
                lines[indices],
                image,
                line,
                subset,
                warning=warning if group is groups[-1] else "",
                **fields,
            )
        )
    return table_labels


def _parse_rows(path: Path, schema: TableSchema) -> tuple[ParsedRows, int]:
    """Return the parsed rows without the closing ones, and the number of those."""

    @cache
    def get_decimal_marks() -> set[str]:
        """Make a second pass, for a number such as 1,234 that only the other rows disambiguate."""
        columns = [schema.columns[role] for role in schema.numeric_roles]
        cells = (row.get_cell(column) for row in _iter_body(iter_lines(path), schema) for column in columns)
        return detect_decimal_marks(cells, schema.delimiter)

    rows = ParsedRows(schema, get_decimal_marks)
    remaining_lines, first_line = rows.add_regular_rows(path) or (iter_lines(path), 1)
    buffer: deque[Row] = deque()
    rows.add_rows(_hold_back_last_rows(_iter_body(remaining_lines, schema, first_line), buffer))
    last_rows = list(buffer)
    start = len(last_rows) - closing_rows.count_captioned_rows(last_rows)
    rows.add_rows(last_rows[:start])
    while start < len(last_rows):
        if closing_rows.is_closing_block(last_rows[start:], last_rows, rows.get_values(), schema):
            break
        rows.add_rows([last_rows[start]])
        start += 1
    if rows.errors:
        raise LabelFormatError(*rows.errors)
    return rows, len(last_rows) - start


def _iter_body(lines: Iterable[str], schema: TableSchema, first_line: int = 1) -> Iterator[Row]:
    coordinate_column = schema.columns[schema.numeric_roles[0]]
    for row in iter_rows(lines, schema.delimiter, first_line):
        is_comment = row.is_comment() and not is_number(row.get_cell(coordinate_column))
        if row.line >= schema.first_line and row.cells != schema.header and not is_comment:  # joined files repeat it
            yield row


def _hold_back_last_rows(rows: Iterable[Row], buffer: deque[Row]) -> Iterator[Row]:
    """Yield all rows except the last ones, which remain in ``buffer``."""
    for row in rows:
        buffer.append(row)
        if len(buffer) > _LAST_ROW_COUNT:
            yield buffer.popleft()


def _compute_points(
    columns: dict[str, np.ndarray], groups: list[np.ndarray], schema: TableSchema, anchor: Anchor | None
) -> np.ndarray:
    """Return the (row_count, 2) point of each row. A box counts at its center."""

    def stack(*roles: str) -> np.ndarray:
        return np.column_stack([columns[role] for role in roles])

    if "right" in columns:
        return (stack("left", "top") + stack("right", "bottom")) / 2
    if "left" in columns:
        return stack("left", "top") + stack("width", "height") / 2
    points = stack("x", "y")
    if "width" not in columns:
        if anchor == "corner":
            raise LabelFormatError("has no width and height columns, which data.format=box_table requires")
        return points
    sizes = stack("width", "height")
    if anchor == "corner":
        return points + sizes / 2
    is_image_size = all(len(np.unique(sizes[group], axis=0)) == 1 for group in groups) and not (points > sizes).any()
    if not is_image_size and np.nansum(sizes):
        raise LabelFormatError(
            (
                schema.first_line - 1,
                "x and y beside a width and a height may be a box's corner or its center; "
                "set data.format=box_table for the top left corner, or data.format=point_table for the center",
            )
        )
    return points
