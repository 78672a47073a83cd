"""Execution of a plan's runs as Ray Tune trials."""

import json
import logging
import math
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, override

from ray import cloudpickle, tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from study.execution.backend import Backend
from study.execution.process_state import patch_environment, preserve_signal_handler, set_log_level
from study.execution.ray_internals import ActorPool, omit_callback_statistics
from study.execution.run_queue import RunQueue
from study.execution.study_trainable import HISTORY_KEY, OUT_OF_MEMORY_KEY, StudyTrainable, build_trial_config
from study.output.tracking import BackgroundTracker
from study.planning.plan import Plan
from trainable.errors import NodeSetupError, UserError
from trainable.run_request import RunContext

# Tune's work at each step grows with the trials that it has seen, so a new Tuner starts after this many for each slot.
# That costs new worker processes, and a wait for the slowest run.
TRIALS_PER_SLOT = 150
CAPACITY_CHECK_SECONDS = 2
MAX_CAUSE_LENGTH = 400
ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")

TUNE_ENVIRONMENT = {
    # The study's output directory is the record, so Tune's own logs and snapshots are not needed.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    # A worker sends its results together, so that short epochs do not wait for the driver.
    "TUNE_RESULT_BUFFER_LENGTH": "1000",
    "TUNE_RESULT_BUFFER_MIN_TIME_S": "2",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # `suggest_trial` applies a limit that follows the cluster's size
}


class TuneExecutor:
    """Trains the pending runs of `plan`, and those that become ready meanwhile, in the current Ray session.

    Args:
        plan: The study's plan.
        backend: The machines.
        context: What the workers are told.
        on_tick: Called several times a second.
    """

    def __init__(self, plan: Plan, backend: Backend, context: RunContext, on_tick: Callable[[], None]) -> None:
        self._plan, self._backend, self._context, self._on_tick = plan, backend, context, on_tick
        self.queue = RunQueue(plan, backend)
        self.actor_pool: ActorPool | None = None
        self.error: Exception | None = None  # of a callback
        self._slot_count = self._trial_count = 0
        self._capacity_check_time = self._activity_time = self._submission_time = time.monotonic()

    def run_trials(self, callbacks: Sequence[tune.Callback] = ()) -> None:
        """Return once every run has ended. `callbacks` receive the events of all trials."""
        while self._plan.tracker.pending_run_ids:
            self._backend.wait_for_slots()
            self._trial_count, self._activity_time, self.actor_pool = 0, time.monotonic(), None
            self._update_capacity()
            try:
                self._fit_tuner(callbacks)
            except KeyboardInterrupt:
                if self.actor_pool and not self._backend.owns_ray_session:
                    self.actor_pool.stop_all_actors()
                raise
            if self.error:
                raise self.error
            if self.queue.submitted_run_ids:
                raise UserError(
                    f"Ray Tune stopped with {len(self.queue.submitted_run_ids)} unfinished runs, as on SIGUSR1. "
                    "The same command continues the study."
                )

    def suggest_trial(self) -> dict[str, Any] | str | None:
        """Return the next trial's config, None to wait, or `Searcher.FINISHED`."""
        is_tuner_exhausted = self._trial_count >= max(1, self._slot_count) * TRIALS_PER_SLOT
        if self.error or is_tuner_exhausted or not self.queue.count_unfinished_runs():
            return Searcher.FINISHED
        queue_length = self._backend.min_queue_length and max(self._backend.min_queue_length, self._slot_count)
        max_submitted = min(self._slot_count + queue_length, self._plan.study.resources.max_concurrent or math.inf)
        if not self._plan.tracker.pending_run_ids or len(self.queue.submitted_run_ids) >= max_submitted:
            return None
        self._trial_count, self._submission_time = self._trial_count + 1, time.monotonic()
        resources = self._backend.get_trial_resources()
        return build_trial_config(self.queue.submit_next_run(), self._context, self._plan.design.objective, resources)

    def handle_result(self, trial: Trial, result: dict[str, Any]) -> None:
        if result.get(OUT_OF_MEMORY_KEY):
            self.queue.handle_out_of_memory(trial.config["run_id"], trial.config["resources"]["GPU"])
            self._update_capacity()
        elif result["done"]:
            self.queue.handle_completion(trial.config["run_id"])

    def handle_error(self, trial: Trial, is_retried: bool) -> None:
        error = _read_last_error(trial)
        cause = error.cause if isinstance(error, RayTaskError) else None
        if isinstance(cause, NodeSetupError):
            raise cause
        traceback = ANSI_COLOR_PATTERN.sub("", str(error))
        self.queue.handle_failed_attempt(trial.config["run_id"], traceback)
        if not is_retried:
            summary = f"{type(cause).__name__}: {cause}" if cause else f"The worker was lost: {traceback}"
            self.queue.handle_abandoned_trial(trial.config["run_id"], " ".join(summary.split())[:MAX_CAUSE_LENGTH])

    def handle_step_end(self) -> None:
        if self.error:
            raise self.error
        self._on_tick()
        now = time.monotonic()
        if self._plan.tracker.running_run_ids:
            self._activity_time = now
        elif now - max(self._activity_time, self._submission_time) > self._plan.study.resources.wait_seconds:
            raise UserError(self._backend.format_timeout_message())
        if now - self._capacity_check_time > CAPACITY_CHECK_SECONDS:
            self._update_capacity()

    def attach_actor_pool(self, controller: Any) -> None:
        if self.actor_pool is None:
            self.actor_pool = ActorPool(controller)
            self._update_capacity()

    def _update_capacity(self) -> None:
        backend, now = self._backend, time.monotonic()
        backend.update_gpu_demand(self.queue.count_unfinished_runs())
        self._capacity_check_time, self._slot_count = now, backend.count_trial_slots()
        if self.actor_pool:
            keeps_workers = now - self._submission_time < backend.idle_worker_seconds
            resources = StudyTrainable.default_resource_request({"resources": backend.get_trial_resources()})
            self.actor_pool.set_capacity(resources, self._slot_count if keeps_workers else 0)

    def _fit_tuner(self, callbacks: Sequence[tune.Callback]) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="bmcount-") as storage_path,
            patch_environment(TUNE_ENVIRONMENT),
            omit_callback_statistics(),
            preserve_signal_handler("SIGUSR1"),
            set_log_level("ray.tune", logging.CRITICAL),
        ):
            tune.Tuner(
                StudyTrainable,
                tune_config=tune.TuneConfig(
                    search_alg=StudySearcher(self),
                    scheduler=_ActorPoolScheduler(self),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=lambda trial: trial.config["run_id"],
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=storage_path,
                    verbose=0,
                    callbacks=[RunStatusCallback(self), *callbacks],
                    failure_config=tune.FailureConfig(max_failures=self._plan.study.resources.retries),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()


def _read_last_error(trial: Trial) -> Exception | str:
    """Read the file that Tune has just written on this machine. `Trial.get_error` looks in its unsynced storage."""
    if trial.pickled_error_file:
        return cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())
    return Path(trial.error_file).read_text()


class _StatelessHook:
    """Tune pickles its searcher, scheduler and callbacks, but a study is never restored from that."""

    def __getstate__(self) -> dict:
        return {}


class StudySearcher(_StatelessHook, Searcher):
    """Emits the trials of all of a study's searches, and the runs whose configs are known, from one queue."""

    def __init__(self, executor: TuneExecutor) -> None:
        super().__init__()
        self._executor = executor

    @override
    def suggest(self, trial_id: str) -> Any:
        return self._executor.suggest_trial()

    @override
    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """`RunStatusCallback` handles it, since a searcher is not told the cause of an error."""

    @override
    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _ActorPoolScheduler(_StatelessHook, FIFOScheduler):
    """Gives the executor access to the Tuner's actors. Trials stop themselves, at the thresholds in their configs."""

    def __init__(self, executor: TuneExecutor) -> None:
        super().__init__()
        self._executor = executor

    @override
    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._executor.attach_actor_pool(tune_controller)


class RunStatusCallback(_StatelessHook, tune.Callback):
    """Forwards Tune's events to the executor."""

    def __init__(self, executor: TuneExecutor) -> None:
        self._executor = executor

    @override
    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._executor.handle_step_end()

    @override
    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._executor.queue.handle_start(trial.config["run_id"])

    @override
    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        self._dispatch_event(self._executor.handle_result, trial, result)

    @override
    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._dispatch_event(self._executor.handle_error, trial, True)

    @override
    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._dispatch_event(self._executor.handle_error, trial, False)

    def _dispatch_event(self, handler: Callable[[Trial, Any], None], trial: Trial, event: Any) -> None:
        try:
            if trial.config["run_id"] in self._executor.queue.submitted_run_ids:
                handler(trial, event)
        except Exception as error:  # Tune would attribute it to the trial, and hide the cause
            self._executor.error = error


class TrackingCallback(_StatelessHook, tune.Callback):
    """Passes the epochs of each trial to the study's experiment trackers."""

    def __init__(self, plan: Plan, tracker: BackgroundTracker) -> None:
        self._requests, self._tracker = plan.tracker.requests, tracker

    @override
    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        if HISTORY_KEY in result:
            request = self._requests[trial.config["run_id"]]
            self._tracker.log_epochs(request, json.loads(result[HISTORY_KEY]), result if result["done"] else None)
