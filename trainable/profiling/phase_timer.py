"""Timers for the phases of a training step. They do nothing outside `collect_phase_times`."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PHASES = ("data", "network", "assignment", "loss", "backward")


class _PhaseTimer:
    def __init__(self, synchronize: Callable[[], None]) -> None:
        self.synchronize = synchronize
        self.seconds: dict[str, float] = defaultdict(float)
        self.current: str | None = None
        self.start_time = 0.0

    def switch_phase(self, name: str | None) -> str | None:
        self.synchronize()
        now, previous = time.perf_counter(), self.current
        if previous is not None:
            self.seconds[previous] += now - self.start_time
        self.current, self.start_time = name, now
        return previous


_active_timer: ContextVar[_PhaseTimer | None] = ContextVar("clock", default=None)


@contextmanager
def time_phase(name: str) -> Iterator[None]:
    """Add the enclosed time to the phase `name`, and exclude it from the enclosing phase."""
    timer = _active_timer.get()
    if timer is None:
        yield
        return
    outer = timer.switch_phase(name)
    try:
        yield
    finally:
        timer.switch_phase(outer)


@contextmanager
def collect_phase_times(synchronize: Callable[[], None]) -> Iterator[dict[str, float]]:
    """Collect seconds for each phase, waiting for the device at every boundary."""
    timer = _PhaseTimer(synchronize)
    token = _active_timer.set(timer)
    try:
        yield timer.seconds
    finally:
        _active_timer.reset(token)
