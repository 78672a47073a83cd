"""A table as CSV, Markdown or HTML."""

import re

import pandas as pd

from analysis.comparisons import Rank
from analysis.display_names import collapse_whitespace
from analysis.tables.table import Cell, Table


def to_csv(table: Table) -> str:
    """Return the table's whole frame as CSV, at full precision."""
    return frame_to_csv(table.frame)


def frame_to_csv(frame: pd.DataFrame) -> str:
    """Return a frame as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    frame = frame.rename(columns=_escape_csv_formula)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(_escape_csv_formula)
    return frame.to_csv(index=False, lineterminator="\r\n")


def _escape_csv_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", collapse_whitespace(text))


def _format_markdown_cell(cell: Cell) -> str:
    if cell.rank == Rank.BEST:
        return f"**{escape_markdown(cell.text)}** {escape_markdown(cell.spread)}".strip()
    return escape_markdown(str(cell))


def to_markdown(table: Table) -> str:
    """Return the table with its title and notes as GitHub-flavored Markdown."""
    columns = table.visible_columns
    rows = [
        [escape_markdown(column.heading) for column in columns],
        *(map(_format_markdown_cell, row) for row in table.rows),
    ]
    lines = [f"| {' | '.join(cells)} |" for cells in rows]
    lines.insert(1, "|" + "|".join("--:" if column.format else "---" for column in columns) + "|")
    title = f"**{escape_markdown(table.title)}**"
    return "\n\n".join([title, "\n".join(lines), *map(escape_markdown, table.footnotes)]) + "\n"


def to_html(table: Table) -> str:
    """Return the table with its notes as an HTML fragment."""
    return table._repr_html_()
