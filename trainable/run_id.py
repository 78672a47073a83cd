"""Run IDs: the hash of an explicit serialization of a run's config and of its inputs' fingerprints."""

from dataclasses import asdict
from typing import Any

from trainable.config import FORMAT_1_VALUES, RunConfig
from trainable.storage.hashing import compute_hash


def serialize_run_config(config: RunConfig) -> dict[str, Any]:
    """Return the part of `config` that its ID depends on. The keys are a stored format: never rename one.

    The fingerprints of `compute_run_id` stand for `model.weights` and for all of `data` except `max_side`.
    """
    sections: dict[str, Any] = {
        "model": asdict(config.model),
        "train": asdict(config.train),
        "settings": dict(config.settings),
    }
    del sections["model"]["weights"]
    for (section, name), omitted_value in FORMAT_1_VALUES.items():
        if name in sections[section] and sections[section][name] == omitted_value:
            del sections[section][name]
    if config.component_plugins:
        sections["component_plugins"] = list(config.component_plugins)
    return sections | {
        "data": config.data.max_side,
        "noise": {"kind": config.noise.kind, "level": config.noise.level},
        "method": config.method,
        "plugin": config.plugin,
        "seed": config.seed,
        "test": config.test,
        "stop_above": config.stop_above,
    }


def compute_run_id(config: RunConfig, data_fingerprint: str, weights_fingerprint: str) -> str:
    """Return the 16 hexadecimal digits that name a run's record, checkpoint and model."""
    return compute_hash(serialize_run_config(config), {"data": data_fingerprint, "weights": weights_fingerprint})
