"""One invocation of a study: from the checks of its machines to its plan, and the training of what is missing."""

import logging
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from study.execution.backend import Backend
from study.output.tracking import BackgroundTracker, Tracker
from study.planning.design import StudyDesign
from study.planning.plan import Plan
from study.planning.run_tracker import InputFingerprints, RunTracker, get_dataset_key, get_weights_key
from trainable.errors import NodeSetupError
from trainable.run_request import RunContext, RunRequest
from trainable.storage.run_store import RunStore

SESSION_MARKER_PREFIX = ".session-"

logger = logging.getLogger(__name__)


def create_backend(design: StudyDesign, address: str | None) -> Backend:
    """Return the caller's Ray session if there is one, else the cluster at `address`, else this machine."""
    has_ray_session = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if has_ray_session or address not in (None, "local"):
        from study.execution.cluster_backend import ClusterBackend

        return ClusterBackend(design.study.resources, design.plugin_sources, None if has_ray_session else address)
    from study.execution.local_backend import LocalBackend

    return LocalBackend(design.study.resources, design.plugin_sources)


class StudySession:
    """A study whose inputs and devices have been inspected on a connected `backend`. Construction writes nothing."""

    def __init__(self, design: StudyDesign, store: RunStore, backend: Backend) -> None:
        self.store, self.backend = store, backend
        self.design = design = design.expand_folds(backend.count_folds)
        self._extreme_configs = [
            config for cell in design.cells for config in cell.list_extreme_configs(design.plugins)
        ]
        self.node = backend.inspect_nodes(
            list(dict.fromkeys(get_dataset_key(config.data) for config in self._extreme_configs)),
            list(dict.fromkeys(get_weights_key(config.model) for config in self._extreme_configs)),
        )
        for note in dict.fromkeys(note for dataset in self.node.datasets.values() for note in dataset.notes):
            logger.info("Note: %s", note)
        resources = design.study.resources
        self.context = RunContext(
            str(store), self.node.device, resources.cpu, resources.checkpoint_seconds, design.plugin_sources
        )

    def build_plan(self, stores_proposals: bool) -> Plan:
        """Return the plan, in which the runs with a current record have ended."""
        from trainable.training.record_validation import RecordValidator, RequiredWork

        validator, model_ids = RecordValidator(self.design.plugin_sources), self.store.list_run_ids("models")

        def is_record_current(request: RunRequest, record: dict[str, Any]) -> bool:
            return validator.get_required_work(request, record, model_ids.__contains__) == RequiredWork.NONE

        datasets = {config: dataset.fingerprint for config, dataset in self.node.datasets.items()}
        fingerprints = InputFingerprints(datasets, self.node.weights_fingerprints)
        tracker = RunTracker(self.store, fingerprints, self.design.objective.metric, is_record_current)
        return Plan(self.design, tracker, self.node.hardware, stores_proposals)

    def prepare_nodes(self, plan: Plan) -> None:
        """Fill the caches, verify the devices, and decide how many trials share a GPU."""
        self.backend.prepare_nodes(list(map(plan.tracker.build_request, self._extreme_configs)), self.context)
        self.backend.update_gpu_demand(len(plan.tracker.pending_run_ids))

    @contextmanager
    def publish_session_marker(self, is_only_driver: bool) -> Iterator[None]:
        """Write the file by which nodes verify that they share the output directory, and delete it on exit."""
        if is_only_driver:
            for info in self.store.list_files():
                if info.base_name.startswith(SESSION_MARKER_PREFIX):  # of a killed driver
                    self.store.remove(info.base_name)
        self.store.write(marker := SESSION_MARKER_PREFIX + uuid.uuid4().hex, b"")
        self.context = replace(self.context, session_marker=marker)
        try:
            yield
        finally:
            self.store.remove(marker)

    def train_pending_runs(
        self, plan: Plan, trackers: Sequence[Tracker], tune_callbacks: Sequence[Any], on_tick: Callable[[], None]
    ) -> None:
        """Train every run that the plan has pending, or schedules meanwhile."""
        with self.backend.start_training_session(), closing(BackgroundTracker(trackers)) as tracker:
            from study.execution.executor import TrackingCallback, TuneExecutor

            callbacks = [TrackingCallback(plan, tracker), *tune_callbacks]
            TuneExecutor(plan, self.backend, self.context, on_tick).run_trials(callbacks)

    def time_methods(self, plan: Plan) -> None:
        """Run the timing stage of each cell, with all of its methods interleaved on one device."""
        from trainable.profiling.epoch_benchmark import time_runs

        tracker = plan.tracker
        for cell_plan in plan.cells:
            runs = cell_plan.list_unfinished_timing_runs().items()
            if not (requests := {str(timed.run_id): tracker.requests[str(start.run_id)] for timed, start in runs}):
                continue
            try:
                self.backend.run_exclusively(time_runs, requests, cell_plan.cell.study.timing.epochs, self.context)
            except NodeSetupError:
                raise
            except Exception as error:  # as in a trial, it fails these runs and not the study
                for run_id in requests:
                    self.store.append_log(run_id, traceback.format_exc())
                    tracker.mark_crashed(run_id, f"{type(error).__name__}: {error}")
            else:
                for run_id in requests:
                    tracker.mark_finished(run_id)
