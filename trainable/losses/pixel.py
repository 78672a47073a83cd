"""The pixel-wise loss: squared error against a Gaussian at each point."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numba import njit
from torch import Tensor

from trainable.losses.inputs import PackedPoints, check_positive, check_shape, nan_unless_finite, pack_points, to_device

RADIUS_SIGMAS = 6.0  # in σ; further out a Gaussian is below float32's precision


def pixel_loss(density: Tensor, points: Sequence[Tensor], *, sigma: float = 8.0, stride: int = 8) -> dict[str, Tensor]:
    """Return the squared error of a (B, H, W) map against `build_gaussian_map`: a sum over cells, mean over images."""
    check_shape("density", density, "B", "H", "W")
    batch_size, height, width = density.shape
    density = density.float()
    target = to_device(
        _build_gaussian_maps(pack_points(points, batch_size), height, width, sigma, stride), density.device
    )
    error = torch.nn.functional.mse_loss(density, target, reduction="sum") / batch_size
    return {"total": nan_unless_finite(error, density), "squared_error": error}


def build_gaussian_map(points: Sequence[Tensor], size: tuple[int, int], sigma: float = 8.0, stride: int = 8) -> Tensor:
    """Return (B, H, W) maps on the points' device, for `size` = (H, W). Each point sums to 1, even at a border."""
    height, width = size
    check_positive(images=len(points), height=height, width=width)
    return to_device(
        _build_gaussian_maps(pack_points(points, len(points)), height, width, sigma, stride), points[0].device
    )


def _build_gaussian_maps(packed: PackedPoints, height: int, width: int, sigma: float, stride: int) -> np.ndarray:
    check_positive(sigma=sigma, stride=stride)
    maps = np.full((len(packed.point_counts), height, width), 0 if packed.is_finite else np.nan, np.float32)
    _add_gaussians(maps, packed.xy / stride, packed.offsets, sigma / stride)
    return maps


@njit(cache=True, nogil=True)
def _add_gaussians(maps: np.ndarray, xy: np.ndarray, offsets: np.ndarray, sigma: float) -> None:
    batch_size, height, width = maps.shape
    along_x, along_y = np.empty(width, np.float32), np.empty(height, np.float32)
    for image in range(batch_size):
        for point in range(offsets[image], offsets[image + 1]):
            left, columns = _fill_profile(along_x, xy[point, 0], sigma)
            top, rows = _fill_profile(along_y, xy[point, 1], sigma)
            for row in range(rows):
                line, weight = maps[image, top + row, left:], along_y[row]
                for column in range(columns):
                    line[column] += weight * along_x[column]


@njit(cache=True, nogil=True)
def _fill_profile(weights: np.ndarray, position: float, sigma: float) -> tuple[int, int]:
    """Write one axis's normalised Gaussian to the start of `weights`. Returns its first cell and its length."""
    cells = len(weights)
    position = min(max(position, 0.0), cells)
    first = min(int(max(position - RADIUS_SIGMAS * sigma - 0.5, 0.0)), cells - 1)
    length = int(min(position + RADIUS_SIGMAS * sigma + 1.5, cells)) - first
    nearest = (min(int(position), cells - 1) + 0.5 - position) ** 2  # subtracted so that a tiny σ can't underflow
    total = 0.0
    for step in range(length):
        weights[step] = math.exp((nearest - (first + step + 0.5 - position) ** 2) / (2 * sigma**2))
        total += weights[step]
    for step in range(length):
        weights[step] /= total
    return first, length
