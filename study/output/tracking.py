"""The interface of experiment trackers. A tracker can neither delay a study nor end it."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from study.output.setting_columns import flatten_settings
from trainable.run_request import RunRequest

FINAL_METRICS = ("val_mae", "test_mae", "test_rmse")

logger = logging.getLogger(__name__)


class Tracker(Protocol):
    def log_epochs(self, request: RunRequest, rows: list[dict], result: Mapping[str, Any] | None) -> None:
        """Record the history `rows` of a run, and its final `result` if it has ended.

        A run that is started again reports its rows again, from epoch 1.
        """

    def close(self) -> None:
        """Release the resources of unfinished runs."""


class BackgroundTracker:
    """Calls `trackers` in one background thread, and logs their errors."""

    def __init__(self, trackers: Sequence[Tracker]) -> None:
        self._trackers, self._pool = trackers, ThreadPoolExecutor(1, thread_name_prefix="tracking")

    def log_epochs(self, request: RunRequest, rows: list[dict], result: Mapping[str, Any] | None) -> None:
        for tracker in self._trackers:
            self._pool.submit(_call_and_log_error, tracker.log_epochs, request, rows, result and dict(result))

    def close(self) -> None:
        """Wait for the pending calls, and close the trackers."""
        for tracker in self._trackers:
            self._pool.submit(_call_and_log_error, tracker.close)
        self._pool.shutdown()


def get_hyperparameters(request: RunRequest) -> dict[str, Any]:
    """Return a run's settings as scalars, under their columns' names in `runs.parquet`."""
    config = request.config
    values = {"method": config.method, "seed": config.seed, "noise_kind": config.noise.kind}
    values |= {"noise_level": config.noise.level} | flatten_settings(config)
    return {name: value for name, value in values.items() if value is not None}


def get_final_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    """Return the metrics of a run's last result, named apart from its curves."""
    return {f"final/{name}": result[name] for name in FINAL_METRICS if name in result}


def get_curve_values(row: Mapping[str, Any]) -> dict[str, float]:
    """Return the values of one history row, with the loss terms grouped under "loss/"."""
    return {
        name.replace("loss_", "loss/", 1): value for name, value in row.items() if name != "epoch" and value is not None
    }


def _call_and_log_error(method: Any, *arguments: Any) -> None:
    try:
        method(*arguments)
    except Exception as error:
        logger.warning("%s failed, and the study continues: %s: %s", method.__qualname__, type(error).__name__, error)
