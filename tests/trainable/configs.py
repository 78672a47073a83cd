import torch

from trainable import RunConfig
from trainable.data.loading import load_data
from trainable.training.trainer import Trainer

SMALL = {
    "data": {"synthetic": 40},
    "model": {"backbone": "small", "weights": "random", "head": "light", "width": 16},
    "train": {"epochs": 4, "lr": 2e-3, "batch_size": 8, "crop": 64, "validate_every": 2, "schedule": "one_cycle"},
    "settings": {},
}


def build_small_config(**changes):
    """A run of a fraction of a second. A section in `changes` is merged into the default one."""
    merged = {key: SMALL.get(key, {}) | value if isinstance(value, dict) else value for key, value in changes.items()}
    return RunConfig.from_dict(SMALL | {"method": "pixel"} | merged)


def build_trainer(device="cpu", **changes):
    config = build_small_config(**changes)
    return Trainer(config, load_data(config.data), torch.device(device))


def drop_timings(result):
    return vars(result) | {"model": None, "history": [row | {"seconds": None} for row in result.history]}
