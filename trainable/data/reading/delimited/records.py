"""Tables that labelling tools write with a fixed header and with JSON in their cells."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from trainable.data.reading.delimited.dialect import iter_rows
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import iter_lines, read_top_lines

_MAX_HEADER_LINE = 10
_MAX_CELL_LENGTH = 500_000_000


def find_header(path: Path, heading: str) -> str | None:
    """Return the delimiter of the table if its header has the column ``heading``, else None."""
    for line in read_top_lines(path)[:_MAX_HEADER_LINE]:
        match = re.search(r"[,;\t|]", line) if heading in line.lower() else None
        if match and heading in (cell.strip(' "\n') for cell in line.lower().split(match[0])):
            return match[0]
    return None


def iter_records(path: Path, heading: str) -> Iterator[dict[str, str]]:
    """Yield each row below the header that has the column ``heading``, keyed by the lower-case headings."""
    delimiter = find_header(path, heading)
    if delimiter is None:
        raise LabelFormatError(f"has no column {heading!r}")
    header = None
    # A cell may contain all points of an image. The csv module has no limit other than its process-wide one.
    previous_limit = csv.field_size_limit(_MAX_CELL_LENGTH)
    try:
        rows = list(iter_rows(iter_lines(path), delimiter))
    finally:
        csv.field_size_limit(previous_limit)
    for row in rows:
        lowered = [cell.lower() for cell in row.cells]
        if heading in lowered:
            header = lowered
        elif header and not row.is_comment():
            yield {name: row.get_cell(index) for index, name in enumerate(header)}
