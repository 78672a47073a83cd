"""The Ray Tune trainable. It is the only module of this package that imports Ray."""

import math
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from ray import tune

from trainable.config import RunConfig
from trainable.storage.directory import StorageDirectory
from trainable.storage.uri import is_uri

if TYPE_CHECKING:
    from trainable.training.trainer import Trainer

MODEL_FILE_NAME = "model.safetensors"
STATE_FILE_NAME = "state.safetensors"


class CountingTrainable(tune.Trainable):
    """Trains one counting model in a Ray Tune trial.

    The trial's config is the dict that `trainable.fit` takes, except that `test` defaults to False, so that a search
    never opens the test split. The trial uses as many threads as it has CPUs, and CUDA if it has a GPU.

    Each iteration trains to the next validation epoch, and reports `epoch`, `val_mae` and `loss_NAME` for each term of
    the loss. The last one adds `status`, and `test_mae` and `test_rmse` if `test` is true. A run that diverges ends
    with the status "failed", its `error`, and an infinite `val_mae`. Exceptions propagate to Tune.

    `trainable.load_model` opens a checkpoint. A trial that is restored from one keeps its own hyperparameters, as
    population-based training requires. Actors can be reused.
    """

    @cached_property
    def trainer(self) -> "Trainer":
        """The trainer. It is built on first use, since Tune does not report errors of `reset_config` to a searcher."""
        return self.build_trainer()

    def build_trainer(self) -> "Trainer":
        """Return a new trainer for the trial's config and resources."""
        import torch

        from trainable.api import resolve_fit_config
        from trainable.data.loading import load_data
        from trainable.training.trainer import Trainer

        config, method = resolve_fit_config({"test": False} | self.config)
        config = _resolve_paths(config)
        resources = self.trial_resources.required_resources if self.trial_resources else {}
        torch.set_num_threads(max(1, int(resources.get("CPU", 1))))
        return Trainer(config, load_data(config.data), torch.device("cuda" if resources.get("GPU") else "cpu"), method)

    def run_epoch(self) -> None:
        """Train one epoch."""
        self.trainer.run_epoch()

    @override
    def step(self) -> dict[str, Any]:
        trainer = self.trainer
        self.run_epoch()
        while not trainer.result and len(trainer.history) % trainer.config.train.validate_every:
            self.run_epoch()
        metrics = dict(trainer.history[-1])
        if not (result := trainer.result):
            return metrics
        final_metrics = {name: getattr(result, name) for name in ("val_mae", "test_mae", "test_rmse", "error")}
        if result.error:
            final_metrics["val_mae"] = math.inf
        metrics |= {name: value for name, value in final_metrics.items() if value is not None}
        return metrics | result.statistics | {"status": str(result.status), "done": True}

    @override
    def save_checkpoint(self, checkpoint_dir: str) -> None:
        from trainable.storage.safetensors_io import serialize_tensors
        from trainable.training.checkpoint import serialize_checkpoint

        weights = self.trainer.get_evaluation_weights(with_frozen_backbone=True)
        Path(checkpoint_dir, MODEL_FILE_NAME).write_bytes(
            serialize_tensors(weights, self.trainer.build_model_metadata())
        )
        Path(checkpoint_dir, STATE_FILE_NAME).write_bytes(serialize_checkpoint(self.trainer))

    @override
    def load_checkpoint(self, checkpoint: Any) -> None:
        from trainable.training.checkpoint import Checkpoint

        Checkpoint.read(StorageDirectory(checkpoint), STATE_FILE_NAME).restore(self.trainer)
        self.trainer.result = None

    @override
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        return True

    @override
    def cleanup(self) -> None:
        vars(self).pop("trainer", None)


def _resolve_paths(config: RunConfig) -> RunConfig:
    """Return `config` with absolute paths, since Tune has changed into the trial's directory."""

    def resolve_path(path: str) -> str:
        return path if is_uri(path) else str(Path(os.environ.get("TUNE_ORIG_WORKING_DIR", ""), Path(path).expanduser()))

    if config.data.path:
        config = replace(config, data=replace(config.data, path=resolve_path(config.data.path)))
    if config.model.has_weights_file:
        config = replace(config, model=replace(config.model, weights=resolve_path(config.model.weights)))
    return config
