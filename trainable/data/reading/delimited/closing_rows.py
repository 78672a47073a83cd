"""Detection of the summary rows at the end of a table, such as a spreadsheet's sum or ImageJ's Mean and SD.

A closing row has a caption, in any language, and values that are statistics of the rows above it.
"""

import re
from collections.abc import Sequence

import numpy as np

from trainable.data.reading.delimited.columns import extract_image_name
from trainable.data.reading.delimited.dialect import Row, TableSchema
from trainable.data.reading.delimited.number_parsing import is_number, parse_number
from trainable.data.reading.diagnostics import LabelFormatError

MAX_CLOSING_ROW_COUNT = 12
_MIN_ROWS_FOR_STATISTICS = 3  # with fewer, a point in a class of its own may equal a statistic by chance
# With these captions a row closes the table even if its values are stale or cover only some rows.
_SUMMARY_CAPTIONS = frozenset(
    {"total", "totals", "grand total", "subtotal", "sum", "count", "mean", "average", "avg", "median", "stdev"}
    | {
        "summe",
        "gesamt",
        "anzahl",
        "mittelwert",
        "somme",
        "moyenne",
        "suma",
        "totale",
        "totaal",
        "итого",
        "合计",
        "合計",
    }
)
_DEPENDENT_CAPTIONS = frozenset({"min", "max", "sd", "std"})  # alone, each may be a class or a name


def count_captioned_rows(last_rows: Sequence[Row]) -> int:
    """Return how many of the table's ``last_rows``, counted from the end, have a caption and so may be closing rows."""
    count = 0
    while count < min(MAX_CLOSING_ROW_COUNT, len(last_rows)) and _find_captions(last_rows[-1 - count], last_rows):
        count += 1
    return count


def is_closing_block(block: Sequence[Row], last_rows: Sequence[Row], values: np.ndarray, schema: TableSchema) -> bool:
    """Return whether all rows of ``block`` summarize ``values``, the (n, numeric roles) coordinates above the block.

    Raises:
        LabelFormatError: If the block is one row that has a caption in a column of numbers, but is no statistic.
    """
    rows_above = [row for row in last_rows if row.line < block[0].line]
    values = values[~np.isnan(values).any(axis=1)]
    captions = [_find_captions(row, last_rows) for row in block]
    words = [
        {row.cells[column].lower().rstrip(":") for column in columns}
        for row, columns in zip(block, captions, strict=True)
    ]
    has_summary_caption = any(row_words & _SUMMARY_CAPTIONS for row_words in words)
    known_captions = _SUMMARY_CAPTIONS | _DEPENDENT_CAPTIONS if has_summary_caption else _SUMMARY_CAPTIONS
    for row, columns, row_words in zip(block, captions, words, strict=True):
        if row_words & known_captions:
            continue
        foreign_columns = [column for column in columns if _has_no_words(rows_above, column)]
        has_enough_rows = len(values) >= (1 if foreign_columns else _MIN_ROWS_FOR_STATISTICS)
        if has_enough_rows and _is_statistic(row, values, schema, allow_empty=bool(foreign_columns)):
            continue
        index_columns = [column for column in foreign_columns if column == 0 and column not in schema.columns.values()]
        if len(block) == 1 and index_columns and len(rows_above) > 1 and rows_above[-1].cells[0]:
            message = f"{row.cells[0]!r} is in a column of numbers, so the row may be a summary; remove or number it"
            raise LabelFormatError((row.line, message))
        return False
    return True


def check_uncaptioned_sum(values: np.ndarray, line: int) -> None:
    """Raise ``LabelFormatError`` if the last of the (n, numeric roles) ``values`` is the sum of the others."""
    if (
        len(values) > _MIN_ROWS_FOR_STATISTICS
        and values[-1].all()
        and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=0, atol=0.006)
    ):
        raise LabelFormatError((line, "is the sum of the rows above; remove it, or move it up if it is a point"))


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not extract_image_name(cell)


def _find_captions(row: Row, rows: Sequence[Row]) -> list[int]:
    """Return the columns in which ``row`` has a word that no other row has. A repeated word is a class or a name."""
    return [
        column
        for column, cell in enumerate(row.cells)
        if _is_word(cell)
        and not re.search(r"^[#-]|\d$", cell)
        and sum(other.get_cell(column) == cell for other in rows) == 1
    ]


def _has_no_words(rows: Sequence[Row], column: int) -> bool:
    return bool(rows) and not any(_is_word(row.get_cell(column)) for row in rows)


def _is_statistic(row: Row, values: np.ndarray, schema: TableSchema, *, allow_empty: bool) -> bool:
    """Return whether one statistic of ``values`` equals all of the row's numeric coordinates, up to their rounding."""
    cells = [row.get_cell(schema.columns[role]) for role in schema.numeric_roles]
    indices = [index for index, cell in enumerate(cells) if is_number(cell)]
    if not indices:
        return allow_empty and not any(cells[1:]) and row.count_numbers() > 0
    spreads = [values.std(axis=0, ddof=ddof) for ddof in (0, 1) if len(values) > ddof]
    statistics = [values.sum(axis=0), values.mean(axis=0), np.full(values.shape[1], len(values)), *spreads]
    statistics += [spread**2 for spread in spreads]
    if len(indices) > 1 and len(values) > 1:
        statistics += [values.min(axis=0), values.max(axis=0), np.median(values, axis=0)]
    for mark in ".,":
        actual = np.array([parse_number(cells[index], {mark}.copy) for index in indices])
        tolerance = [0.501 * 10.0 ** -len(re.sub(rf"^[^{mark}]*[{mark}]?", "", cells[index])[:6]) for index in indices]
        if any((np.abs(statistic[indices] - actual) <= tolerance).all() for statistic in statistics):
            return True
    return False
