"""NoisyCC the usual way: a loop over images, with dense points × cells and points × cells × cells tensors."""

import math

import torch

from tests.reference.bayesian import bayesian_loss
from tests.reference.maps import compute_squared_distances


def compute_normal_density(squared_distance, variance):
    return (squared_distance / (-2 * variance)).exp() / (2 * math.pi * variance)


def compute_moments(points, density, margin, beta, alpha, stride=8):
    """Return the mean and the variance of each cell, the correlated cells, and their covariance."""
    squared = compute_squared_distances(points, density, stride)
    means = compute_normal_density(squared, alpha + beta)
    variance = (compute_normal_density(squared, alpha + beta / 2) / (4 * math.pi * beta) - means**2).sum(0)
    ordered, cells = variance.sort(descending=True)
    cells = cells[: min(100, 1 + int((ordered.cumsum(0) <= 0.6 * ordered.sum()).sum()))]
    centers = (torch.stack([cells % density.shape[1], cells // density.shape[1]], 1).to(density) + 0.5) * stride
    to_midpoints = ((centers[:, None] + centers) / 2 - points.to(density)[:, None, None]).square().sum(3)
    closeness = compute_normal_density((centers[:, None] - centers).square().sum(2), 2 * beta)
    covariance = closeness * compute_normal_density(to_midpoints, alpha + beta / 2).sum(0)
    covariance -= means[:, cells].T @ means[:, cells]
    background = margin * (-squared.amin(0).sqrt() / math.sqrt(alpha + beta)).exp()
    variance = variance + compute_normal_density(background**2, alpha + beta / 2) / (4 * math.pi * beta)
    return means.sum(0), variance, cells, covariance


def noisy_cc_loss(
    density, points, shorter_sides, *, sigma=8.0, noise_sigma=8.0, likelihood_weight=0.01, background_ratio=0.15
):
    likelihood = density.new_zeros(())
    for image_density, image_points, side in zip(density, points, shorter_sides, strict=True):
        if len(image_points) == 0:
            continue
        mean, variance, cells, covariance = compute_moments(
            image_points, image_density.detach(), side * background_ratio, sigma**2, noise_sigma**2
        )
        scale = len(image_points) / mean.sum()
        error = image_density.flatten() / scale - mean
        covariance.diagonal().copy_(1.1 * variance[cells])
        independent = (error**2 / variance).sum() - (error**2 / variance)[cells].sum()
        correlated = error[cells] @ torch.linalg.solve(covariance, error[cells])
        likelihood = likelihood + (independent + correlated) / (2 * len(density))
    expected_count = bayesian_loss(
        density, points, shorter_sides, sigma=math.hypot(sigma, noise_sigma), background_ratio=background_ratio
    )["total"]
    total = likelihood_weight * likelihood + expected_count
    return {"total": total, "likelihood": likelihood, "expected_count": expected_count}
