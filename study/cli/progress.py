"""Terminal output of a running study: its log messages and its progress."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, override

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeRemainingColumn

from analysis.metrics import build_metrics
from study.api import StudyProgress

LOG_INTERVAL_SECONDS = 15  # between lines, where the output is not a terminal
SPEED_WINDOW_SECONDS = 24 * 3600  # long enough for the remaining time to rest on several long runs


def format_duration(seconds: float) -> str:
    """Return `seconds` in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def print_log_messages(console: Console) -> Iterator[None]:
    """Print bmcount's log messages from level INFO to `console`, until exit."""
    handler = _ConsoleHandler(console)
    levels = {logger: logger.level for logger in map(logging.getLogger, ("study", "trainable"))}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())


class ProgressDisplay:
    """A live line in a terminal, and a new line every 15 s elsewhere. `metric` is the study's `search.metric`."""

    def __init__(self, console: Console, metric: str) -> None:
        self._console, self._metric_name = console, build_metrics({metric: {}})[metric].display_name
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            speed_estimate_period=SPEED_WINDOW_SECONDS,
        )
        self._task = self._progress.add_task("Starting", total=None)
        self._print_time: float | None = None

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def update(self, state: StudyProgress) -> None:
        """Show `state`."""
        line = f"{state.stage or 'report'} · {state.finished_run_count}/{state.run_count} runs"
        if state.best_validation:
            line += " · best validation {} {:.3g} ({})".format(self._metric_name, *state.best_validation)
        if self._print_time is None:  # the runs of earlier sessions must not count towards the speed
            self._progress.reset(self._task, total=state.run_count, completed=state.finished_run_count)
            self._print_time = time.monotonic()
        self._progress.update(self._task, description=line, total=state.run_count, completed=state.finished_run_count)
        if not self._console.is_terminal and time.monotonic() - self._print_time >= LOG_INTERVAL_SECONDS:
            remaining_seconds = self._progress.tasks[0].time_remaining
            self._console.print(
                line + (f" · about {format_duration(remaining_seconds)} left" if remaining_seconds else "")
            )
            self._print_time = time.monotonic()
