"""NoisyCC (Wan and Chan, NeurIPS 2020): the density map's Gaussian likelihood under Gaussian annotation noise."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numba import njit
from torch import Tensor

from trainable.losses.bayesian import bayesian_loss
from trainable.losses.inputs import (
    check_not_negative,
    check_positive,
    check_shape,
    disable_autocast,
    nan_unless_finite,
    pack_points,
    to_device,
)
from trainable.profiling.phase_timer import time_phase

MAX_CORRELATED_CELLS = 100
CORRELATED_VARIANCE_FRACTION = 0.6  # of the total variance, held by the cells whose covariance is modelled
RIDGE = 0.1  # of each variance, added to the diagonal: neighboring cells make the covariance nearly singular
MIN_EXPONENT = -40.0  # of a Gaussian factor; products of smaller ones are denormal, and slow
BACKGROUND_RADIUS = 8.0  # in standard deviations; further from every point the background's variance is constant


def noisy_cc_loss(
    density: Tensor,
    points: Sequence[Tensor],
    shorter_sides: Sequence[float],
    *,
    sigma: float = 8.0,
    noise_sigma: float = 8.0,
    likelihood_weight: float = 0.01,
    background_ratio: float = 0.15,
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return total = likelihood_weight·likelihood + expected_count. Each term is a mean over images.

    `likelihood` is half the squared Mahalanobis distance from the mean of the Gaussian density maps that noisy labels
    give. `expected_count` is the Bayesian loss, which asks each point for one object.

    Args:
        density: The (B, H, W) predicted counts.
        points: For each image, its (n, 2) labels as (x, y) pixels.
        shorter_sides: For each image, its shorter side before cropping, in pixels.
        sigma: The standard deviation of a point's Gaussian in the density map, in pixels.
        noise_sigma: The assumed standard deviation of the annotation noise, in pixels.
        likelihood_weight: The weight of the Mahalanobis term.
        background_ratio: The distance from the points to the background, as a fraction of the shorter side.
        stride: The pixels along a cell's side.
    """
    check_shape("density", density, "B", "H", "W")
    check_positive(sigma=sigma, noise_sigma=noise_sigma, stride=stride)
    check_not_negative(likelihood_weight=likelihood_weight)
    total_sigma, density = math.hypot(sigma, noise_sigma), density.float()
    expected_count = bayesian_loss(
        density, points, shorter_sides, sigma=total_sigma, background_ratio=background_ratio, stride=stride
    )["total"]

    batch_size = len(density)
    packed = pack_points(points, batch_size)
    distances = np.full(density.shape, BACKGROUND_RADIUS * total_sigma / stride, np.float32)
    _fill_nearest_distances(distances, packed.xy / stride - 0.5, packed.offsets)
    # The background acts as one more noisy point, which comes closer to a cell the further that is from the labels.
    margins = np.asarray(shorter_sides, np.float32)[:, None, None] * background_ratio
    background = to_device(margins / stride * np.exp(distances * (-stride / total_sigma)), density.device)
    labels = np.column_stack([packed.xy / stride - 0.5, np.ones(len(packed.xy))]).astype(np.float32)

    likelihood = density.new_zeros(())
    variances = (sigma / stride) ** 2, (noise_sigma / stride) ** 2
    with disable_autocast(density.device):
        for images, group in packed.iter_padded_groups(labels, density.device):
            with time_phase("assignment"):
                moments = _compute_moments(group, background[images], *variances)
            likelihood = likelihood + _compute_mahalanobis(density[images].flatten(1), *moments) / (2 * batch_size)
    total = nan_unless_finite(likelihood_weight * likelihood + expected_count, density, packed.is_finite)
    return {"total": total, "likelihood": likelihood, "expected_count": expected_count}


def _compute_gaussian(offsets: Tensor, variance: float) -> Tensor:
    """Return the 1-D normal density at `offsets`."""
    return (offsets.square() / (-2 * variance)).clamp_(min=MIN_EXPONENT).exp_() / math.sqrt(2 * math.pi * variance)


def _compute_moments(
    labels: Tensor, background: Tensor, kernel_variance: float, noise_variance: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the moments of the noisy density map of (B, n, 3) `labels`, in units of cells.

    Returns:
        The (B, Q) mean; the (B, Q) precision of each independent cell, 0 elsewhere; the (B, M) indices of the cells of
        largest variance; and a (B, M, M) matrix that whitens those of them that are correlated, and drops the others.
    """
    _, height, width = background.shape
    x, y, is_real = labels.split(1, dim=2)
    half_steps = torch.arange(2 * max(height, width) - 1, device=labels.device) / 2
    dx, dy = x - half_steps[: 2 * width - 1], y - half_steps[: 2 * height - 1]

    # Every Gaussian is a product of one in x and one in y, so each sum over points is a matrix product.
    mean_x = _compute_gaussian(dx[..., ::2], kernel_variance + noise_variance)
    mean_y = _compute_gaussian(dy[..., ::2], kernel_variance + noise_variance) * is_real
    mean = (mean_y.mT @ mean_x).flatten(1)
    # E[φ(a)·φ(b)] is a Gaussian of a - b, times a sum over points that depends on the midpoint of a and b alone.
    midpoint_variance, peak = kernel_variance / 2 + noise_variance, 1 / (4 * math.pi * kernel_variance)
    by_midpoint = (_compute_gaussian(dy, midpoint_variance) * is_real).mT @ _compute_gaussian(dx, midpoint_variance)
    variance = (peak * by_midpoint[:, ::2, ::2] - mean_y.square().mT @ mean_x.square()).flatten(1).clamp_(min=0)
    floor = (
        peak * _compute_gaussian(background.flatten(1), midpoint_variance) / math.sqrt(2 * math.pi * midpoint_variance)
    )

    largest, cells = variance.topk(min(MAX_CORRELATED_CELLS, height * width))
    has_points = is_real[:, 0]
    is_correlated = (largest.cumsum(1) - largest <= CORRELATED_VARIANCE_FRACTION * variance.sum(1, True)) * has_points
    rows, columns = cells // width, cells % width
    point_means = mean_y.gather(2, rows[:, None].expand(-1, labels.shape[1], -1))
    point_means *= mean_x.gather(2, columns[:, None].expand(-1, labels.shape[1], -1))
    half_cells = rows * (2 * width - 1) + columns
    midpoints = by_midpoint.flatten(1).gather(1, (half_cells[:, :, None] + half_cells[:, None]).flatten(1))
    positions = torch.stack([rows, columns], 2).float()
    squared = (positions[:, :, None] - positions[:, None]).square().sum(3)
    closeness = peak * (squared / (-4 * kernel_variance)).clamp_(min=MIN_EXPONENT).exp_()
    covariance = closeness * midpoints.view_as(closeness) - point_means.mT @ point_means

    # The map is scaled so that it sums to the number of points, including the mass that falls outside.
    scale = is_real.sum(1) / (mean.sum(1, keepdim=True) + 1e-12)
    variance = (variance + floor + 1e-12) * scale.square()
    covariance *= scale.square()[..., None] * is_correlated[:, :, None] * is_correlated[:, None]
    covariance.diagonal(dim1=1, dim2=2).copy_((1 + RIDGE) * variance.gather(1, cells) + (1 - is_correlated))
    factor = torch.linalg.cholesky_ex(covariance).L
    whitening = torch.linalg.solve_triangular(factor, torch.diag_embed(is_correlated), upper=False)
    precision = (has_points / (variance + (1 - has_points))).scatter_reduce_(1, cells, 1 - is_correlated, "prod")
    return mean * scale, precision, cells, whitening


def _compute_mahalanobis(density: Tensor, mean: Tensor, precision: Tensor, cells: Tensor, whitening: Tensor) -> Tensor:
    error = density - mean
    return (error.square() * precision).sum() + (whitening @ error.gather(1, cells)[..., None]).square().sum()


@njit(cache=True, nogil=True, fastmath=True)
def _fill_nearest_distances(distances: np.ndarray, xy: np.ndarray, offsets: np.ndarray) -> None:
    """Lower each entry of the constant (B, H, W) `distances` to the distance to the nearest point, all in cells."""
    batch_size, height, width = distances.shape
    radius = distances[0, 0, 0]
    distances *= distances
    for image in range(batch_size):
        for point in range(offsets[image], offsets[image + 1]):
            x, y = np.float32(xy[point, 0]), np.float32(xy[point, 1])
            left, right = int(min(max(x - radius, 0), width)), int(min(max(x + radius + 1, 0), width))
            for row in range(int(min(max(y - radius, 0), height)), int(min(max(y + radius + 1, 0), height))):
                line, dy2 = distances[image, row], (np.float32(row) - y) ** 2
                for column in range(np.uint64(left), np.uint64(right)):
                    line[column] = min(line[column], dy2 + (np.float32(column) - x) ** 2)
    np.sqrt(distances, distances)
