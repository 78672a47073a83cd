"""Evaluation of a network's outputs over the images of a split."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from trainable.cells import build_count_map
from trainable.data.dataset import Sample
from trainable.data.transforms import ImageTransform
from trainable.errors import DivergenceError
from trainable.methods.base import Method
from trainable.metrics.image_metrics import ScoredImage, compute_image_metrics

EXAMPLE_MAP_COUNT = 3


@dataclass
class Evaluation:
    predictions: list[dict] = field(default_factory=list)  # a row for each image
    maps: list[dict] = field(default_factory=list)  # for a sparse, a medium and a dense image

    def compute_errors(self) -> np.ndarray:
        """Return each image's predicted count minus its true count."""
        return np.array([row["predicted_count"] - row["true_count"] for row in self.predictions])

    @property
    def mae(self) -> float:
        return float(np.abs(self.compute_errors()).mean())

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.square(self.compute_errors()).mean()))


def sum_count_map(count_map: np.ndarray) -> float:
    """Return the map's total in float64. Raise DivergenceError unless it is finite."""
    return _check_count(float(count_map.sum(dtype=np.float64)))


@torch.no_grad()
def predict_counts(
    method: Method, samples: list[Sample], outputs: Iterable[Tensor], true_counts: Iterable[float | None]
) -> Evaluation:
    """Return the count of each (1, C, rows, columns) output. Outputs on a GPU are read in one transfer."""
    counts = torch.stack([method.count_map(output).sum(dtype=torch.float64) for output in outputs]).tolist()
    return Evaluation(
        [
            {"image": sample.name, "true_count": true_count, "predicted_count": _check_count(count)}
            for sample, true_count, count in zip(samples, true_counts, counts, strict=True)
        ]
    )


@torch.no_grad()
def evaluate_images(
    method: Method,
    samples: list[Sample],
    outputs: Iterable[Tensor],
    transform: ImageTransform,
    metric_names: Iterable[str] | None = None,
) -> Evaluation:
    """Return the count and the metrics of each (1, C, rows, columns) output. By default that is every metric."""
    labels = [sample.points for sample in samples if sample.points is not None]
    order = np.argsort([len(points) for points in labels], kind="stable")
    example_indices = {band[len(band) // 2] for band in np.array_split(order, EXAMPLE_MAP_COUNT) if len(band)}
    evaluation, names = Evaluation(), None if metric_names is None else list(metric_names)
    for index, (sample, true_points, output) in enumerate(zip(samples, labels, outputs, strict=True)):
        output = output.cpu()
        count_map = method.count_map(output)[0].numpy()
        row = {"image": sample.name, "true_count": len(true_points), "predicted_count": sum_count_map(count_map)}
        true_map = build_count_map(transform.transform_points(true_points, sample.size), count_map.shape)
        points = transform.restore_points(method.locate(output), sample.size)
        evaluation.predictions.append(
            row | compute_image_metrics(ScoredImage(count_map, true_map, points, true_points), names)
        )
        if index in example_indices:
            maps = {"predicted": count_map.astype(np.float64).round(4).tolist(), "true": true_map.astype(int).tolist()}
            evaluation.maps.append({"image": sample.name} | maps)
    return evaluation


def _check_count(count: float) -> float:
    if not math.isfinite(count):
        raise DivergenceError(f"The predicted count is {count}.")
    return count
