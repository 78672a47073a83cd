"""`fit`: one run in this process."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from trainable.config import RunConfig
from trainable.data.loading import load_data
from trainable.errors import UserError
from trainable.hardware import get_default_device
from trainable.inference.predictor import Predictor
from trainable.methods.base import Method
from trainable.plugins import attach_plugins, list_plugin_sources
from trainable.training.trainer import RunResult, RunStatus, Trainer


@dataclass
class FitResult(RunResult):
    """A run's result, with its trained `model`. That is None unless `status` is "completed"."""

    model: Predictor | None = field(default=None, repr=False, compare=False)


def fit(
    config: RunConfig | Mapping[str, Any],
    device: str | None = None,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
) -> FitResult:
    """Train and score one run in this process, without Ray.

    Args:
        config: The keys `data`, `model` and `train` of a study file, and `noise` (`kind` and `level`), `method`,
            `settings`, `seed` and `test`. `method` is a name, or a `Method` instance that carries its own settings.
        device: A PyTorch device. By default CUDA where it is available, and else the CPU.
        on_epoch: Called after each epoch with its row of the history.

    Raises:
        UserError: If a setting or the data is invalid. Divergence is a result with the status "failed".
    """
    config, method = resolve_fit_config(config)
    trainer = Trainer(config, load_data(config.data), torch.device(device or get_default_device()), method)
    while not trainer.result:
        trainer.run_epoch()
        if on_epoch:
            on_epoch(dict(trainer.history[-1]))
    result = FitResult(**vars(trainer.result))
    if result.status == RunStatus.COMPLETED:
        weights, metadata = trainer.get_evaluation_weights(with_frozen_backbone=True), trainer.build_model_metadata()
        result.model = Predictor(weights, metadata, list_plugin_sources(config), str(trainer.device), method)
    return result


def resolve_fit_config(config: RunConfig | Mapping[str, Any]) -> tuple[RunConfig, Method | None]:
    """Return the validated `config` of `fit` with its plug-ins loaded, and its `Method` instance if it has one."""
    method = None
    if not isinstance(config, RunConfig):
        if isinstance(config.get("method"), Method):
            method = config["method"]
            if config.get("settings"):
                raise UserError(f"settings={config['settings']} can't be given with a Method instance as method.")
            config = {**config, "method": getattr(method, "name", type(method).__name__), "settings": asdict(method)}
        config = RunConfig.from_dict(config)
    return attach_plugins(config), method
