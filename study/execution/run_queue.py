"""The state of a plan's runs during training: which to submit, and what follows from each event. It needs no Ray."""

import logging
from collections import Counter

from study.execution.backend import Backend
from study.planning.plan import Plan
from trainable.run_request import RunRequest
from trainable.storage.run_store import get_checkpoint_name, get_log_name

logger = logging.getLogger(__name__)


class RunQueue:
    """Submits the plan's pending runs, and advances the plan as they end."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self._plan, self._tracker, self._backend = plan, plan.tracker, backend
        self.submitted_run_ids: set[str] = set()
        self._failure_counts: Counter[str] = Counter()  # since the run's last new checkpoint
        self._checkpoint_times: dict[str, int | None] = {}

    def count_unfinished_runs(self) -> int:
        return len(self._tracker.pending_run_ids) + len(self.submitted_run_ids)

    def submit_next_run(self) -> RunRequest:
        """Return the first pending run, which the caller starts."""
        self.submitted_run_ids.add(run_id := self._tracker.pending_run_ids.popleft())
        return self._tracker.requests[run_id]

    def handle_start(self, run_id: str) -> None:
        self._tracker.running_run_ids.add(run_id)

    def handle_completion(self, run_id: str) -> None:
        """The run has stored its record."""
        self._release_run(run_id)
        self._tracker.mark_finished(run_id)
        self._plan.schedule_ready_runs()

    def handle_out_of_memory(self, run_id: str, gpu_fraction: float) -> None:
        """The run lacked memory on a shared GPU. It is queued again, for a larger fraction, and uses up no retry."""
        self._release_run(run_id)
        self._backend.gpu_packer.handle_out_of_memory(gpu_fraction)
        self._tracker.pending_run_ids.appendleft(run_id)
        logger.warning("Run %s ran out of GPU memory. Trials now request %s.", run_id, self._backend.format_request())

    def handle_failed_attempt(self, run_id: str, traceback: str) -> None:
        """One attempt crashed or lost its worker. Append `traceback` to the run's log."""
        self._tracker.running_run_ids.discard(run_id)
        store = self._tracker.store
        checkpoint_time = store.get_file_info(get_checkpoint_name(run_id)).mtime_ns
        if checkpoint_time != self._checkpoint_times.get(run_id):  # a long run may outlive any number of nodes
            self._checkpoint_times[run_id], self._failure_counts[run_id] = checkpoint_time, 0
        self._failure_counts[run_id] += 1
        store.append_log(run_id, traceback)

    def handle_abandoned_trial(self, run_id: str, cause: str) -> None:
        """Tune has used up its retries. The run is queued again if it made progress between them."""
        self._release_run(run_id)
        failure_count = self._failure_counts[run_id]
        if run_id not in self._tracker.outdated_run_ids and self._tracker.store.has_record(run_id):
            self._tracker.mark_finished(run_id)  # the worker was lost between its record and its result
        elif failure_count <= self._plan.study.resources.retries:
            self._tracker.pending_run_ids.append(run_id)
        else:
            self._tracker.mark_crashed(run_id, f"Crashed {failure_count} times. {cause} See {get_log_name(run_id)}.")
        self._plan.schedule_ready_runs()

    def _release_run(self, run_id: str) -> None:
        self.submitted_run_ids.discard(run_id)
        self._tracker.running_run_ids.discard(run_id)
