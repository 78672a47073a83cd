"""The trainable of a study's runs."""

import json
import math
from dataclasses import asdict
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, override

from ray import tune

from study.execution.gpu_packing import count_trials_per_gpu
from study.search.trials import Objective
from trainable.config import RunConfig
from trainable.plugins import load_plugin
from trainable.process import configure_owned_process, freeze_imports
from trainable.run_request import DEFAULT_OBJECTIVE, RunContext, RunRequest
from trainable.storage.retry import S3_RETRIER
from trainable.tune import CountingTrainable

if TYPE_CHECKING:
    from trainable.training.persistent_run import PersistentRun
    from trainable.training.trainer import Trainer

HISTORY_KEY = "history_json"  # in a result: the rows of the epochs since the previous result
OUT_OF_MEMORY_KEY = "out_of_memory"
# PyTorch raises OutOfMemoryError only for its own allocator. CUDA, cuBLAS and cuDNN raise a RuntimeError.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


def build_trial_config(
    request: RunRequest, context: RunContext, objective: Objective, resources: dict[str, float]
) -> dict[str, Any]:
    """Return a trial's config: the dict of `fit`, its `run_id`, its `resources`, and under `study` all else as JSON."""
    fingerprints = [request.data_fingerprint, request.weights_fingerprint]
    study = {"context": asdict(context), "fingerprints": fingerprints, "objective": asdict(objective)}
    return asdict(request.config) | {"run_id": request.run_id, "resources": resources, "study": json.dumps(study)}


class StudyTrainable(CountingTrainable):
    """A `CountingTrainable` that resumes from, and commits to, the study's output directory instead of Tune's."""

    @override
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["resources"]])

    @override
    def setup(self, config: dict[str, Any]) -> None:
        self._run: PersistentRun | None = None
        self._reported_epoch_count = 0

    @override
    def build_trainer(self) -> "Trainer":
        from trainable.training.persistent_run import PersistentRun

        request, context, objective = self._task
        needs_objective = request.objective != DEFAULT_OBJECTIVE
        self._run = PersistentRun(request, context, partial(_compute_objective, objective) if needs_objective else None)
        return self._run.trainer

    @override
    def run_epoch(self) -> None:
        assert self._run
        self._run.run_epoch()

    @override
    def step(self) -> dict[str, Any]:
        request, context, _ = self._task  # a worker's first one imports PyTorch

        from trainable.training.persistent_run import PersistentRun

        try:
            if self._run is None and PersistentRun.reuse_record(request, context):
                return {"done": True}
            result = super().step()
        except RuntimeError as error:
            gpu_fraction = self.config["resources"]["GPU"]
            shares_gpu = gpu_fraction and count_trials_per_gpu(gpu_fraction) > 1
            if not (shares_gpu and any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES)):
                raise
            return {"done": True, OUT_OF_MEMORY_KEY: True}  # Tune would retry an error with the same resources
        rows = self.trainer.history[self._reported_epoch_count :]
        self._reported_epoch_count += len(rows)
        return result | {HISTORY_KEY: json.dumps(rows)}

    @override
    def cleanup(self) -> None:
        if self._run:
            self._run.close()
        super().cleanup()
        vars(self).pop("_task", None)
        self.setup(self.config)

    @cached_property
    def _task(self) -> tuple[RunRequest, RunContext, Objective]:
        values = dict(self.config)
        run_id, _, study = values.pop("run_id"), values.pop("resources"), json.loads(values.pop("study"))
        context = RunContext(**study["context"] | {"plugin_sources": tuple(study["context"]["plugin_sources"])})
        _initialize_worker(context)
        config, objective = RunConfig.from_dict(values), Objective(**study["objective"])
        data_fingerprint, weights_fingerprint = study["fingerprints"]
        metric = DEFAULT_OBJECTIVE if config.test else objective.metric
        return RunRequest(run_id, config, data_fingerprint, weights_fingerprint, metric), context, objective


@cache
def _initialize_worker(context: RunContext) -> None:
    """Check this process's node once. A node that joined late has missed the checks before training."""
    configure_owned_process()
    with freeze_imports():
        from trainable.training.preflight import verify_node

    S3_RETRIER.is_storage_reachable = True  # the driver has reached it
    verify_node(context)
    for source in context.plugin_sources:
        load_plugin(source)


def _compute_objective(objective: Objective, predictions: list[dict]) -> tuple[float | None, float]:
    from analysis.aggregation import compute_run_metrics

    value = compute_run_metrics([row | {"split": "test"} for row in predictions])[objective.metric]  # its only split
    return (None if math.isnan(value) else value), objective.to_loss(value)
