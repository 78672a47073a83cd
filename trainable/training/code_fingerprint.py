"""Fingerprints of the code that a run executed, which reveal edits that its ID does not cover.

A fingerprint holds the method's loss, gradient and counts on a fixed probe input, and the hashes of the modules that
its plug-ins import. Records and checkpoints store it.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainable.config import STRIDE, RunConfig
from trainable.data.dataset import Sample
from trainable.data.targets import BatchTargets, Crop, TrainingImage
from trainable.methods import build_method
from trainable.methods.base import Method, TrainingSetSummary
from trainable.plugins import hash_plugin_imports, list_plugin_sources

PROBE_SIDE = 64  # pixels
PROBE_POINT_COUNTS = (23, 6, 0)  # in each image of the batch
PROBE_PROGRESS_VALUES = (0.1, 0.9)  # so that schedules take effect
PROBE_CHANNELS, PROBE_MAX_COUNT = 4, 3
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-6  # for rounding that differs between processors and libraries

type CodeFingerprint = dict[str, Any]  # "probe": {name: value} or None, and "imports": {module: hash}


class CodeFingerprinter:
    """Computes the fingerprint of each method's settings once."""

    def __init__(self) -> None:
        self._probes: dict[tuple, dict[str, float] | None] = {}
        self._imports: dict[str, dict[str, str]] = {}

    def compute(self, config: RunConfig) -> CodeFingerprint:
        """Return the fingerprint of the code that `config` runs in this process."""
        key = config.method, config.plugin, json.dumps(config.settings, sort_keys=True, default=str)
        if key not in self._probes:
            self._probes[key] = _probe_plugin(config) if config.plugin else probe_method(build_method(config))
        imports: dict[str, str] = {}
        for source in list_plugin_sources(config):
            imports |= self.hash_imports(source)
        return {"probe": self._probes[key], "imports": imports}

    def hash_imports(self, source: str) -> dict[str, str]:
        """Return `hash_plugin_imports(source)`, as of the first call."""
        if source not in self._imports:
            self._imports[source] = hash_plugin_imports(source)
        return self._imports[source]

    def is_current(self, stored: CodeFingerprint | None, config: RunConfig) -> bool:
        """Return whether `stored` matches the code in this process. Format 1 has no fingerprint, and always matches."""
        if stored is None:
            return True
        current = self.compute(config)
        # A module may be an installed library on one node and a source file on another.
        if any(stored["imports"].get(name, value) != value for name, value in current["imports"].items()):
            return False
        return None in (stored["probe"], current["probe"]) or _is_close(stored["probe"], current["probe"])


def probe_method(method: Method) -> dict[str, float]:
    """Return the total loss, and weighted sums of its gradient and of the count map, on the probe input."""
    rng = np.random.RandomState(0)  # its streams are the same in every version of NumPy
    crops = [_build_probe_crop(rng.uniform(0, PROBE_SIDE - 1, (count, 2))) for count in PROBE_POINT_COUNTS]
    method = method.adapt(TrainingSetSummary(1.0, PROBE_POINT_COUNTS, PROBE_POINT_COUNTS, 1.0))

    def compute_weighted_sum(tensor: torch.Tensor) -> float:
        return float((tensor.detach().abs().double().numpy() * rng.uniform(0.5, 1.5, tensor.shape)).sum())

    values = {}
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        features = torch.zeros(len(crops), PROBE_CHANNELS, PROBE_SIDE // STRIDE, PROBE_SIDE // STRIDE)
        prior = method.output_layer(PROBE_CHANNELS, PROBE_MAX_COUNT)(features).detach()
        for progress in PROBE_PROGRESS_VALUES:
            output = (prior + torch.from_numpy(rng.normal(0, 1, prior.shape)).float()).requires_grad_()
            labels = BatchTargets(crops, progress)
            labels.parameters = method.build_loss_parameters()
            loss = method.loss(output, labels)["total"]
            (gradient,) = torch.autograd.grad(loss, output)
            values[f"loss_{progress}"] = float(loss.detach())
            values[f"gradient_{progress}"] = compute_weighted_sum(gradient)
        values["count_map"] = compute_weighted_sum(method.count_map(output))
    return values


def _probe_plugin(config: RunConfig) -> dict[str, float] | None:
    """Return None for a method that rejects the probe input, or whose randomness PyTorch does not seed."""
    try:
        first, second = (probe_method(build_method(config)) for _ in range(2))
    except Exception:  # an error that also occurs in training is reported there
        return None
    return first if _is_close(first, second) else None


def _build_probe_crop(points: np.ndarray) -> Crop:
    size, points = (PROBE_SIDE, PROBE_SIDE), points.astype(np.float32)
    return Crop(TrainingImage(Sample("probe", Path("probe"), size, "", points), points), size, points, size)


def _is_close(first: dict[str, float], second: dict[str, float]) -> bool:
    names = [name for name in first if name in second]
    values = [first[name] for name in names], [second[name] for name in names]
    return np.allclose(*values, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE, equal_nan=True)
