"""Rate limiting of the driver's periodic work."""

import time
from collections.abc import Callable

MAX_TIME_FRACTION = 0.02


class Throttle:
    """Calls `function` at most every `interval_seconds`, and rarely enough to take at most 2% of the time."""

    def __init__(self, function: Callable[[], object], interval_seconds: float) -> None:
        self._function, self._interval_seconds = function, interval_seconds
        self._next_time = 0.0

    def __call__(self) -> None:
        if (start_time := time.monotonic()) >= self._next_time:
            # CPU time, so that a wait for the storage during an outage does not postpone the next call by an hour.
            start_cpu_time = time.thread_time()
            self._function()
            cost_seconds = time.thread_time() - start_cpu_time
            elapsed_seconds = time.monotonic() - start_time
            self._next_time = (
                start_time + elapsed_seconds + max(self._interval_seconds, cost_seconds / MAX_TIME_FRACTION)
            )
