"""CSV output without pandas, whose import would dominate a short command."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any


def format_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return a UTF-8 table. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell for cell in row
        )
    return buffer.getvalue().encode()
