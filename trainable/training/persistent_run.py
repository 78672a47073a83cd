"""A run that stores its progress in a study's output directory, so that any node can continue it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import torch
from safetensors.torch import load_file

from trainable.config import DataConfig
from trainable.data.dataset import Dataset
from trainable.data.loading import compute_dataset_fingerprint, load_data
from trainable.errors import DivergenceError, NodeSetupError
from trainable.hardware import describe_machine, get_host_name
from trainable.networks.weights import compute_file_fingerprint, compute_weights_fingerprint
from trainable.plugins import load_plugin
from trainable.run_request import DEFAULT_OBJECTIVE, RunContext, RunRequest
from trainable.storage.run_store import RunStore, get_checkpoint_name, get_model_name
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors
from trainable.training.checkpoint import BackgroundCheckpointWriter, Checkpoint, serialize_checkpoint
from trainable.training.record_validation import RecordValidator, RequiredWork
from trainable.training.trainer import RunResult, RunStatus, Trainer, to_portable_dict

# Maps validation predictions to the objective's value, and to the loss that `stop_above` limits.
type ObjectiveFunction = Callable[[list[dict]], tuple[float | None, float]]


def build_trainer(request: RunRequest, context: RunContext) -> Trainer:
    """Return a new trainer. Raise NodeSetupError if the data or the weights differ from those in the run's ID."""
    torch.set_num_threads(context.thread_count)
    for source in context.plugin_sources:
        load_plugin(source)
    config = request.config
    if request.objective != DEFAULT_OBJECTIVE:
        config = replace(config, stop_above=())  # the trainer would compare the thresholds with the MAE
    trainer = Trainer(config, _load_verified_data(config.data, request.data_fingerprint), torch.device(context.device))
    # After loading, so that a replacement at any earlier moment is noticed.
    if (fingerprint := compute_weights_fingerprint(config.model)) != request.weights_fingerprint:
        raise NodeSetupError(
            f"model.weights={config.model.weights!r} has the fingerprint {fingerprint} on {get_host_name()}, but had "
            f"{request.weights_fingerprint} when the study started. Restore the file, or run the study again."
        )
    return trainer


def load_stored_weights(store: RunStore, run_id: str) -> dict[str, torch.Tensor]:
    """Return the evaluation weights of a completed run, without a frozen backbone's."""
    name = get_model_name(run_id)
    return deserialize_tensors(store.read(name), store.get_path(name))[0]


def _store_frozen_backbone(store: RunStore, trainer: Trainer) -> dict[str, str]:
    """Store the one copy that serves all of a study's models, and return the `backbone` entry that refers to it."""
    if not trainer.frozen:
        return {}
    key = compute_file_fingerprint(trainer.frozen.file)
    if not store.exists(get_model_name(key)):
        store.write(get_model_name(key), serialize_tensors(load_file(trainer.frozen.file), {}))
    return {"backbone": key}


@lru_cache(maxsize=8)
def _load_verified_data(config: DataConfig, expected_fingerprint: str) -> Dataset:
    data = load_data(config)
    if (fingerprint := compute_dataset_fingerprint(data)) != expected_fingerprint:
        raise NodeSetupError(
            f"data.path={config.path!r} has the fingerprint {fingerprint} on {get_host_name()}, but had "
            f"{expected_fingerprint} when the study started. Restore the data, or run the study again."
        )
    return data


_open_store = cache(RunStore)
_get_validator = cache(RecordValidator)  # a worker's imports do not change during its life


class PersistentRun:
    """A trainer that resumes from the run's checkpoint, and stores its checkpoints, its model and its record.

    Args:
        request: The run.
        context: The study's execution context.
        compute_objective: Required for a run without a test split whose `request.objective` is not the MAE.
    """

    def __init__(
        self, request: RunRequest, context: RunContext, compute_objective: ObjectiveFunction | None = None
    ) -> None:
        self.request, self.context, self._compute_objective = request, context, compute_objective
        self._store, self._validator = _open_store(context.output_directory), _get_validator(context.plugin_sources)
        self._checkpoint_name = get_checkpoint_name(request.run_id)
        self._checkpoint_writer = BackgroundCheckpointWriter(self._store, self._checkpoint_name)
        self._start_time = self._checkpoint_time = time.monotonic()
        self._code_fingerprint = self._validator.fingerprinter.compute(request.config)
        self.trainer = build_trainer(request, context)
        self._restore_checkpoint()

    @staticmethod
    def reuse_record(request: RunRequest, context: RunContext) -> bool:
        """Return True if the run needs no training, after adding any missing metrics to its record."""
        store, validator = _open_store(context.output_directory), _get_validator(context.plugin_sources)
        if not store.has_record(request.run_id):
            return False
        record = store.read_record(request.run_id)
        work = validator.get_required_work(request, record, lambda key: store.exists(get_model_name(key)))
        if work == RequiredWork.EVALUATION:
            trainer = build_trainer(request, context)
            _store_frozen_backbone(store, trainer)
            trainer.load_evaluation_weights(load_stored_weights(store, request.run_id))
            rows = {
                row["image"]: row for row in trainer.evaluate_split("test", validator.metric_fingerprints).predictions
            }
            for row in record["predictions"]:
                if row["split"] == "test":  # the stored counts stay, although another device may round differently
                    row.update({name: rows[row["image"]][name] for name in validator.metric_fingerprints})
            record["metric_fingerprints"] = record.get("metric_fingerprints", {}) | validator.metric_fingerprints
            store.write_record(request.run_id, record)
        return work != RequiredWork.TRAINING

    def run_epoch(self) -> None:
        """Train one epoch. Store the result if the run has ended, and else a checkpoint if one is due."""
        self.trainer.run_epoch()
        if self._compute_objective and "val_mae" in self.trainer.history[-1]:
            self._evaluate_objective(self._compute_objective)
        if self.trainer.result:
            self._store_result(self.trainer.result)
        elif time.monotonic() - self._checkpoint_time >= self.context.checkpoint_seconds:
            self._store_checkpoint()

    def close(self) -> None:
        """Wait for a checkpoint that is being written."""
        self._checkpoint_writer.wait()

    def _restore_checkpoint(self) -> None:
        if not self._store.exists(name := self._checkpoint_name):
            return
        checkpoint = Checkpoint.read(self._store, name)
        if self._validator.fingerprinter.is_current(checkpoint.metadata.get("code"), self.request.config):
            checkpoint.restore(self.trainer)
            self._start_time -= checkpoint.metadata["seconds"]

    def _store_checkpoint(self) -> None:
        if self._checkpoint_writer.is_idle():
            seconds = time.monotonic() - self._start_time
            self._checkpoint_writer.submit(
                serialize_checkpoint(self.trainer, seconds=seconds, code=self._code_fingerprint)
            )
            self._checkpoint_time = time.monotonic()

    def _evaluate_objective(self, compute_objective: ObjectiveFunction) -> None:
        """Add the objective on the noisy validation labels to the last epoch's row, and prune the run by it."""
        trainer, config, row = self.trainer, self.request.config, self.trainer.history[-1]
        try:
            evaluation = trainer.evaluate_split("val")
        except DivergenceError as error:
            trainer.result = RunResult(RunStatus.FAILED, f"{error} (epoch {row['epoch']})", history=trainer.history)
            return
        row[f"val_{self.request.objective}"], loss = compute_objective(evaluation.predictions)
        if not trainer.result and loss > dict(config.stop_above).get(row["epoch"], math.inf):
            trainer.result = RunResult(RunStatus.PRUNED, val_mae=row["val_mae"], history=trainer.history)

    def _store_result(self, result: RunResult) -> None:
        """Store the model, then the record, and then delete the checkpoint. A kill between these loses nothing."""
        self.close()  # a later write would create the checkpoint again
        config, objective = self.request.config, self.request.objective
        record: dict[str, Any] = vars(result) | describe_machine(self.context.device, self.context.thread_count)
        if result.status == RunStatus.COMPLETED and config.test:
            record |= (backbone_reference := _store_frozen_backbone(self._store, self.trainer))
            metadata = self.trainer.build_model_metadata() | backbone_reference
            content = serialize_tensors(self.trainer.get_evaluation_weights(), metadata)
            self._store.write(get_model_name(self.request.run_id), content)
        record |= {"config": to_portable_dict(config), "seconds": time.monotonic() - self._start_time}
        record |= {"code": self._code_fingerprint, "metric_fingerprints": self._validator.metric_fingerprints}
        if self._compute_objective:
            record["objectives"] = {objective: result.history[-1].get(f"val_{objective}")}
        self._store.write_record(self.request.run_id, record)
