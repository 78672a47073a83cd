"""One training run: data, networks, losses and the loop.

Names load on first use, so that settings can be read without importing torch.
"""

from importlib import import_module
from typing import Any

_DEFINING_MODULES = {
    "fit": "api",
    "RunConfig": "config",
    "DataConfig": "config",
    "ModelConfig": "config",
    "NoiseConfig": "config",
    "TrainConfig": "config",
    "Method": "methods.base",
    "setting": "settings",
    "Augmentation": "data.augmentations",
    "Backbone": "networks.layers",
    "register_augmentation": "registry",
    "register_backbone": "registry",
    "register_head": "registry",
    "register_metric": "registry",
    "register_noise": "registry",
    "register_optimizer": "registry",
    "read_dataset": "data.reading",
    "register_reader": "data.reading",
    "generalized_loss": "losses.generalized",
    "noisy_cc_loss": "losses.noisy_cc",
    "noise_aware_loss": "losses.noise_aware",
    "load_model": "inference.predictor",
    "match_cells": "losses.matching",
    "bm_count_loss": "losses.bm_count",
    "calibrated_count": "losses.bm_count",
    "prior_logits": "losses.bm_count",
    "dm_count_loss": "losses.dm_count",
    "bayesian_loss": "losses.bayesian",
    "pixel_loss": "losses.pixel",
    "match_sets": "losses.set_matching",
    "set_loss": "losses.set_loss",
    "point_set_loss": "losses.points",
}
__all__ = list(_DEFINING_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
