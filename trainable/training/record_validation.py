"""Whether a stored record still stands for its run."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cached_property
from typing import Any

from trainable.plugins import compute_plugin_fingerprint, load_plugin
from trainable.registry import METRICS
from trainable.run_request import DEFAULT_OBJECTIVE, RunRequest
from trainable.storage.hashing import compute_hash
from trainable.training.code_fingerprint import CodeFingerprinter
from trainable.training.trainer import RunStatus


class RequiredWork(Enum):
    """What a run with a record still needs."""

    NONE = auto()
    EVALUATION = auto()  # of the stored model, for a new or edited metric; it also restores a frozen backbone's file
    TRAINING = auto()


class RecordValidator:
    """Compares records with the code in this process. The driver and the workers apply the same rules.

    Args:
        plugin_sources: All of the study's plug-ins.
    """

    def __init__(self, plugin_sources: Iterable[str]) -> None:
        self.fingerprinter = CodeFingerprinter()
        self._plugins = [load_plugin(source) for source in plugin_sources]

    @cached_property
    def metric_fingerprints(self) -> dict[str, str]:
        """For each plug-in metric, a hash of its code."""
        return {
            name: compute_hash(
                compute_plugin_fingerprint(plugin.source), self.fingerprinter.hash_imports(plugin.source)
            )
            for plugin in self._plugins
            for name in plugin.list_component_names(METRICS)
        }

    def get_required_work(
        self, request: RunRequest, record: dict[str, Any], has_model_file: Callable[[str], bool]
    ) -> RequiredWork:
        """Return what must be done before `record` can be used for `request`. `has_model_file` takes an ID."""
        config = request.config
        if not self.fingerprinter.is_current(record.get("code"), config):
            return RequiredWork.TRAINING
        if record["status"] == RunStatus.FAILED or "timings" in record:
            return RequiredWork.NONE
        stale_metrics = self.metric_fingerprints.items() - record.get("metric_fingerprints", {}).items()
        if not config.test:  # a search trial has no model
            has_objective = request.objective in (DEFAULT_OBJECTIVE, *record.get("objectives", ()))
            is_current = has_objective and request.objective not in dict(stale_metrics)
            return RequiredWork.NONE if is_current else RequiredWork.TRAINING
        if has_model_file(request.run_id):
            lacks_backbone = "backbone" in record and not has_model_file(record["backbone"])
            return RequiredWork.EVALUATION if stale_metrics or lacks_backbone else RequiredWork.NONE
        # Only models on clean labels are used for prediction and timing. Format 1 stored no others.
        is_model_needed = config.noise.kind == "none" or (stale_metrics and "code" in record)
        return RequiredWork.TRAINING if is_model_needed else RequiredWork.NONE
