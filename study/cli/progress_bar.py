"""The progress of a command that runs in this process."""

import time
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from study.cli.options import console

LOG_INTERVAL_SECONDS = 15


class ProgressBar:
    """A bar on a terminal. In a log, it prints a line every LOG_INTERVAL_SECONDS."""

    def __init__(self) -> None:
        description, detail = (
            TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[detail]}")
        )
        columns = description, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), detail
        self._progress = Progress(*columns, console=console, transient=True)
        self._task = self._progress.add_task("Starting", total=None, detail="")
        self._phase, self._logged_at = "", time.monotonic()

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if console.is_terminal:
            self._progress.stop()

    def update(self, phase: str, completed: int, total: int, detail: str = "") -> None:
        """Show that ``completed`` of the ``total`` steps of ``phase`` are done."""
        if phase != self._phase:
            self._phase = phase
            self._progress.reset(self._task, completed=completed, description=phase, detail=detail)
        self._progress.update(self._task, completed=completed, total=total, detail=detail)
        if not console.is_terminal and time.monotonic() - self._logged_at >= LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            console.print(f"{phase}: {completed}/{total} {detail}".rstrip())
