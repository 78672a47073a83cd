"""A table: numbers in a DataFrame, and how to display them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from analysis.comparisons import Rank
from analysis.display_names import collapse_whitespace, format_number
from analysis.templates import get_template

MISSING = "–"
TIED_MARK = "†"
METHOD_KEYS = ("method", "rival")  # columns whose values are shown by their display names


@dataclass(frozen=True)
class Column:
    """The display of the frame's column `key`, and of `<key>_sd`, `_low`, `_high`, `_n` and `_rank` if present."""

    key: str
    heading: str
    format: str = ""  # a number's format specification; empty for text
    spread: Literal["sd", "bounds"] = "sd"
    is_prose: bool = False  # long text, which may wrap


@dataclass(frozen=True)
class Cell:
    """One formatted value."""

    text: str
    spread: str = ""  # such as "± 1.20" or "[1.0, 3.4] (n = 2)"
    rank: str = Rank.OTHER
    value: float | None = None  # the sort key of a number
    interval: str = ""  # the confidence interval, if `spread` does not show it

    def __str__(self) -> str:
        return f"{self.text}{TIED_MARK * (self.rank == Rank.TIED)} {self.spread}".strip()


@dataclass(frozen=True, repr=False)
class Table:
    """A table of the report. `frame` has its numbers at full precision, and `name` is the stem of its files."""

    name: str
    title: str
    frame: pd.DataFrame
    columns: Sequence[Column] = ()
    notes: Sequence[str] = ()
    display_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def empty(self) -> bool:
        """Whether the table has no rows."""
        return self.frame.empty

    @cached_property
    def visible_columns(self) -> list[Column]:
        """The columns that have a value in at least one row."""
        return [
            column
            for column in self.columns
            if any(not _is_missing(row.get(column.key)) and row[column.key] != "" for row in self._records)
        ]

    @property
    def footnotes(self) -> list[str]:
        """The non-empty notes, each on one line."""
        return list(filter(None, map(collapse_whitespace, self.notes)))

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.frame.columns, row, strict=True)) for row in self.frame.to_numpy(dtype=object)]

    @cached_property
    def rows(self) -> list[list[Cell]]:
        """The formatted cells of the visible columns."""
        return [[self._format_cell(row, column) for column in self.visible_columns] for row in self._records]

    def format_rows(self) -> list[list[str]]:
        """Return each row as plain text."""
        return [list(map(str, row)) for row in self.rows]

    def _format_cell(self, row: dict[str, Any], column: Column) -> Cell:
        key, value = column.key, row[column.key]
        if _is_missing(value):
            return Cell(MISSING if column.format else "")
        if not column.format:
            return Cell(collapse_whitespace(self.display_names.get(value, value) if key in METHOD_KEYS else value))
        if key.endswith("seeds") and (planned := row.get(key.removesuffix("seeds") + "planned", value)) > value:
            return Cell(f"{value:.0f} of {planned:.0f}", value=value)
        spread = interval = ""
        if not _is_missing(low := row.get(f"{key}_low", math.nan)):
            interval = f"[{format_number(low, column.format)}, {format_number(row[f'{key}_high'], column.format)}]"
        if column.spread == "bounds":
            spread, interval = interval, ""
        elif not _is_missing(deviation := row.get(f"{key}_sd", math.nan)):
            spread = f"± {format_number(deviation, column.format.lstrip('+'))}"
        seed_count = row.get(f"{key}_n")
        if not _is_missing(seed_count) and seed_count != row.get("seeds", seed_count):
            spread += f" (n = {seed_count:.0f})"
        rank = row.get(f"{key}_rank")
        text = format_number(value, column.format)
        return Cell(text, spread.strip(), Rank.OTHER if _is_missing(rank) else str(rank), value, interval)

    def __repr__(self) -> str:
        text = pd.DataFrame(self.format_rows(), columns=[column.heading for column in self.visible_columns])
        return "\n".join([self.title, "No results." if self.empty else text.to_string(index=False), *self.footnotes])

    def _repr_html_(self) -> str:
        return get_template("table.html").render(table=self, tied_mark=TIED_MARK)


def _is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or value != value
