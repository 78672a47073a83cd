"""The local maxima of count maps, and the probability that the dataset has a label at each. Lengths are in cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import expit

MAX_MATCH_RADIUS = 6.0
_MIN_PEAK_MASS = 0.15
_MAX_CALIBRATION_PEAK_COUNT = 200_000


class Peaks(NamedTuple):
    """The local maxima of one count map."""

    positions: np.ndarray  # (n, 2) as (x, y)
    masses: np.ndarray  # (n,) predicted count in the surrounding window
    features: np.ndarray  # (n, 4) log density at four scales


def find_peaks(count_map: np.ndarray, radius: float) -> Peaks:
    """Return the peaks of a (rows, columns) map, in which one object extends over about ``radius``."""
    window = 2 * round(radius) + 1
    smoothed = ndimage.gaussian_filter(count_map, 0.5 * radius)
    masses = sum_windows(count_map, window)
    rows, columns = np.nonzero((smoothed == ndimage.maximum_filter(smoothed, window)) & (masses > _MIN_PEAK_MASS))
    weights = count_map**2
    moments = [sum_windows(weights * axis, window)[rows, columns] for axis in np.indices(count_map.shape)[::-1]]
    positions = np.column_stack(moments) / sum_windows(weights, window)[rows, columns, None] + 0.5
    scales = [count_map, masses, *(ndimage.gaussian_filter(count_map, factor * radius) for factor in (2, 6))]
    features = np.log(np.column_stack([scale[rows, columns] for scale in scales]) + 1e-3)
    return Peaks(positions, masses[rows, columns], features)


def sum_windows(values: np.ndarray, side: int) -> np.ndarray:
    """Return the sum of ``values`` in the square window around each cell."""
    return ndimage.uniform_filter(values, side, mode="constant") * side**2


def compute_nearest_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the distance from each query to the nearest of ``points``, which is infinite if there is none."""
    return KDTree(points).query(queries)[0] if len(points) else np.full(len(queries), np.inf)


def estimate_match_radius(count_maps: Sequence[np.ndarray], points: Sequence[np.ndarray]) -> float:
    """Return the distance within which a label belongs to a peak: one cell, or more for large objects or jitter."""
    step, distances = len(count_maps) // 200 + 1, []
    for count_map, image_points in zip(count_maps[::step], points[::step], strict=True):
        peaks = find_peaks(count_map, 1.0)
        strongest = np.argsort(-peaks.masses)[: round(min(count_map.sum(), len(image_points)) / 2)]
        distances += compute_nearest_distances(peaks.positions[strongest], image_points).tolist()
    return float(np.clip(2 * np.median(distances), 1, MAX_MATCH_RADIUS)) if distances else 1.0


def calibrate_peaks(peaks: Sequence[Peaks], is_labelled: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each peak's probability of having a label, from a quadratic logistic regression over all images."""
    features, targets = np.concatenate([item.features for item in peaks]), np.concatenate(is_labelled)
    if not len(features):
        return [np.empty(0) for _ in peaks]
    mean, std = features.mean(axis=0), features.std(axis=0) + 1e-6

    def expand(values: np.ndarray) -> np.ndarray:
        columns = np.column_stack([np.ones(len(values)), (values - mean) / std])
        first, second = np.triu_indices(columns.shape[1])
        return columns[:, first] * columns[:, second]

    step = len(features) // _MAX_CALIBRATION_PEAK_COUNT + 1
    design, targets = expand(features[::step]), targets[::step]
    coefficients = np.zeros(design.shape[1])
    for _ in range(12):  # Newton's method, with a unit ridge penalty
        probabilities = expit(design @ coefficients)
        hessian = design.T @ (design * (probabilities * (1 - probabilities))[:, None]) + np.eye(len(coefficients))
        coefficients += np.linalg.solve(hessian, design.T @ (targets - probabilities) - coefficients)
    return [expit(expand(item.features) @ coefficients).clip(0.01, 0.99) for item in peaks]
