"""Annotation noise. A draw depends on the seed and the image alone, so every method gets the same labels.

NumPy is imported inside the functions, so that a study file's noise levels are checked without it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from trainable.config import NoiseConfig
from trainable.registry import NOISE_MODELS, register_noise

if TYPE_CHECKING:
    import numpy as np

    from trainable.data.dataset import Sample

SPURIOUS_RADIUS = 16  # pixels from a real label, like a second click on one object
HEAD_SIDE_LIMITS = (4, 128)  # pixels

type Size = tuple[int, int]


@register_noise("jitter_pixels")
def jitter_points(points: np.ndarray, size: Size, radius: float | np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move each point by a uniform distance up to `radius` pixels, in a uniform direction."""
    import numpy as np

    distance, angle = rng.uniform(0, radius, len(points)), rng.uniform(0, 2 * np.pi, len(points))
    return _reflect_points(points + distance[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), size)


@register_noise("jitter", max_level=1)
def jitter_points_by_height(points: np.ndarray, size: Size, level: float, rng: np.random.Generator) -> np.ndarray:
    return jitter_points(points, size, level * size[1], rng)


@register_noise("jitter_gaussian")
def jitter_points_normally(points: np.ndarray, size: Size, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return _reflect_points(points + rng.normal(0, sigma, points.shape), size)


@register_noise("jitter_head")
def jitter_points_by_head_size(points: np.ndarray, size: Size, level: float, rng: np.random.Generator) -> np.ndarray:
    return jitter_points(points, size, level * compute_neighbor_distances(points).clip(*HEAD_SIDE_LIMITS), rng)


@register_noise("offset")
def offset_points(points: np.ndarray, size: Size, distance: float, rng: np.random.Generator) -> np.ndarray:
    """Move all points down by `distance` pixels, as when an annotator clicks the face instead of the crown."""
    return _reflect_points(points + (0, distance), size)  # noqa: RUF005


@register_noise("drop", max_level=1, label_ratio=lambda level: 1 - level)
def drop_points(points: np.ndarray, size: Size, level: float, rng: np.random.Generator) -> np.ndarray:
    return points[rng.random(len(points)) >= level]


@register_noise("drop_dense", max_level=1, label_ratio=lambda level: 1 - level)
def drop_dense_points(points: np.ndarray, size: Size, level: float, rng: np.random.Generator) -> np.ndarray:
    """Drop points with a probability that is linear in their rank by local density, and has the mean `level`."""
    ranks = (compute_neighbor_distances(points).argsort(kind="stable").argsort() + 0.5) / max(len(points), 1)
    return points[rng.random(len(points)) >= level + min(level, 1 - level) * (1 - 2 * ranks)]


@register_noise("spurious", max_level=1, label_ratio=lambda level: 1 + level)
def add_spurious_points(points: np.ndarray, size: Size, level: float, rng: np.random.Generator) -> np.ndarray:
    import numpy as np

    duplicated = points[rng.random(len(points)) < level]
    return np.concatenate([points, jitter_points(duplicated, size, SPURIOUS_RADIUS, rng)])


def apply_label_noise(sample: Sample, noise: NoiseConfig, seed: int) -> np.ndarray:
    """Return the sample's (n, 2) points after `noise`, in the original image's pixels."""
    import numpy as np

    assert sample.points is not None
    points = sample.points
    if terms := noise.parse_terms():
        rng = np.random.default_rng([seed, int(sample.digest[:16], 16)])
        for name, level in terms:
            points = NOISE_MODELS[name].apply(points, sample.size, level, rng)
    return points


def compute_label_ratio(noise: NoiseConfig) -> float:
    """Return the expected number of labels for each object under `noise`."""
    return math.prod(NOISE_MODELS[name].compute_label_ratio(level) for name, level in noise.parse_terms())


def compute_neighbor_distances(points: np.ndarray) -> np.ndarray:
    """Return each point's mean distance to its three nearest neighbors, the usual estimate of a head's side."""
    import numpy as np
    from scipy.spatial import KDTree

    if len(points) < 2:
        return np.full(len(points), np.inf)
    distances, _ = KDTree(points).query(points, k=min(4, len(points)))
    return distances[:, 1:].mean(axis=1)


def _reflect_points(points: np.ndarray, size: Size) -> np.ndarray:
    """Reflect points at the image's borders, so that none is lost or accumulates on an edge."""
    return size - abs(points % (2 * size[0], 2 * size[1]) - size)
