"""Extraction of points from a count map, and their matching with the true points."""

import numpy as np
from numba import njit
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

RADIUS = 2  # cells
_STEPS = range(-RADIUS, RADIUS + 1)
_NEIGHBORS = np.array(sorted(((y, x) for y in _STEPS for x in _STEPS), key=lambda step: np.hypot(*step)))


def points_from_map(count_map: np.ndarray, stride: int = 8) -> np.ndarray:
    """Return round(sum) points as (n, 2) pixels, from an (H, W) map. Negative cells count as 0; NaN gives none.

    Repeatedly, one unit of mass is removed from the cell with the most remaining mass and then from its nearest
    neighbors, at most two cells away, and a point is placed at its centroid. A diverged map gives at most one point
    for each pixel.
    """
    if count_map.ndim != 2:
        raise ValueError(f"count_map must have shape (H, W), but has {count_map.shape}")
    mass = np.maximum(count_map, 0).astype(np.float64, order="C")
    if not np.isfinite(mass.sum()):
        return np.empty((0, 2))
    point_count = min(round(mass.sum()), mass.size * stride**2)
    return (_extract_points(mass, point_count, _NEIGHBORS) + 0.5) * stride if point_count else np.empty((0, 2))


def count_found(predicted: np.ndarray, true: np.ndarray, radius: float) -> int:
    """Return the size of the largest one-to-one matching of (n, 2) points whose pairs are at most `radius` apart."""
    if len(predicted) == 0 or len(true) == 0:
        return 0
    if predicted.shape[1:] != (2,) or true.shape[1:] != (2,):
        raise ValueError(f"points must have shape (n, 2), but have {predicted.shape} and {true.shape}")
    predicted, true = (points[np.isfinite(points.sum(1))] for points in (predicted, true))
    trees = [KDTree(points, balanced_tree=False, compact_nodes=False) for points in (predicted, true)]
    close_pairs = trees[0].sparse_distance_matrix(trees[1], radius, output_type="ndarray")
    graph = csr_array(
        (np.ones(len(close_pairs), bool), (close_pairs["i"], close_pairs["j"])), shape=(len(predicted), len(true))
    )
    return int((maximum_bipartite_matching(graph) >= 0).sum())


@njit(cache=True, nogil=True)
def _extract_points(mass: np.ndarray, point_count: int, neighbors: np.ndarray) -> np.ndarray:
    height, width = mass.shape
    points = np.zeros((point_count, 2))
    peaks = np.array([row.max() for row in mass])
    for index in range(point_count):
        top = int(peaks.argmax())
        left = mass[top].argmax()
        gathered = 0.0
        for dy, dx in neighbors:
            y, x = top + dy, left + dx
            if 0 <= y < height and 0 <= x < width:
                taken = min(mass[y, x], 1 - gathered)
                mass[y, x] -= taken
                gathered += taken
                points[index, 0] += taken * x
                points[index, 1] += taken * y
        points[index] /= gathered
        for y in range(max(top - RADIUS, 0), min(top + RADIUS + 1, height)):
            peaks[y] = mass[y].max()
    return points
