"""The mapping of points to the cells of a count map."""

import numpy as np

from trainable.config import STRIDE


def compute_cell_indices(points: np.ndarray, shape: tuple[int, ...], stride: int = STRIDE) -> np.ndarray:
    """Return the flat cell index of each (x, y) point in a (rows, columns) map. One outside takes the nearest cell."""
    columns = np.minimum(np.maximum(points[:, 0] / stride, 0), shape[1] - 1).astype(np.int64)
    rows = np.minimum(np.maximum(points[:, 1] / stride, 0), shape[0] - 1).astype(np.int64)
    return rows * shape[1] + columns


def build_count_map(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the number of (x, y) points in each cell of a (rows, columns) map, as float32."""
    counts = np.bincount(compute_cell_indices(points, shape), minlength=shape[0] * shape[1])
    return counts.reshape(shape).astype(np.float32)


def compute_max_cell_count(points: np.ndarray, size: tuple[int, int]) -> int:
    """Return the largest number of points in one cell of an image of `size` = (width, height) pixels."""
    indices = compute_cell_indices(points, (-(-size[1] // STRIDE), -(-size[0] // STRIDE)))
    return int(np.unique_counts(indices).counts.max(initial=0))
