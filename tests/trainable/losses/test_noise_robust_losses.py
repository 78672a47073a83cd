"""The noise-aware loss, NoisyCC and the generalized loss, against independent computations."""

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

from tests.reference import generalized, noisy_cc
from tests.reference.maps import build_count_map
from tests.trainable.losses.cases import assert_close, assert_same_loss, generate_densities, generate_points
from trainable import generalized_loss, noise_aware_loss, noisy_cc_loss
from trainable.losses.inputs import PackedPoints, to_device
from trainable.losses.noise_aware import KERNEL_SIGMAS, MIN_RATE
from trainable.losses.unbalanced_transport import _run_sinkhorn

SHAPES = [([30, 0, 1], 6, 10), ([200, 7], 24, 16)]


def solve_with_torch(mass, *arguments):
    return _run_sinkhorn(torch, mass.detach(), *arguments)


@pytest.fixture(params=["image by image", "padded batch"])
def grouping(request, monkeypatch):
    """The padded batch is what a GPU computes."""
    if request.param == "padded batch":
        monkeypatch.setattr("trainable.losses.generalized.solve_unbalanced", solve_with_torch)
        monkeypatch.setattr(
            PackedPoints,
            "iter_padded_groups",
            lambda packed, values, device: [(slice(None), to_device(packed.pad(values, 0), device))],
        )


@pytest.mark.parametrize("settings", [{}, {"blur": 0.05, "reach": 0.2, "tau": 1.0}, {"blur": 0.005}])
@pytest.mark.parametrize("point_counts, height, width", SHAPES)
def test_generalized_loss_equals_log_domain_sinkhorn(grouping, point_counts, height, width, settings):
    density, points = (
        generate_densities(len(point_counts), height, width) + 1e-3,
        generate_points(point_counts, height, width),
    )
    assert_same_loss(generalized_loss, generalized.generalized_loss, density, points, tolerance=2e-4, **settings)


@pytest.mark.parametrize("settings", [{}, {"noise_sigma": 24.0, "likelihood_weight": 0.3}])
@pytest.mark.parametrize("point_counts, height, width", SHAPES)
def test_noisy_cc_equals_the_dense_computation(grouping, point_counts, height, width, settings):
    density, points = generate_densities(len(point_counts), height, width), generate_points(point_counts, height, width)
    sides = [300] * len(points)
    assert_same_loss(noisy_cc_loss, noisy_cc.noisy_cc_loss, density, points, sides, tolerance=1e-3, **settings)


def test_noisy_cc_moments_are_those_of_simulated_annotation_noise():
    points, density = torch.tensor([[20.0, 18], [30, 25]]), torch.zeros(6, 7, dtype=torch.float64)
    mean, variance, cells, covariance = noisy_cc.compute_moments(points, density, 1e9, beta=64, alpha=36)
    noisy = points.numpy() + np.random.default_rng(0).normal(0, 6, (40_000, 2, 2))
    centers = np.stack(np.meshgrid(np.arange(7), np.arange(6)), -1).reshape(-1, 2) * 8 + 4
    maps = stats.norm(0, 8).pdf(noisy[:, :, None] - centers).prod(3).sum(1)
    assert_close(mean, maps.mean(0), 0.01)
    assert_close(variance, maps.var(0), 0.03)
    assert_close(covariance, np.cov(maps[:, cells].T), 0.03)


def blur(maps, sigma):
    def convolve(values):
        return ndimage.gaussian_filter(values, (0, sigma, sigma), mode="constant", radius=60)

    return convolve(maps) / convolve(np.ones_like(maps))


def test_noise_aware_loss_is_the_poisson_likelihood_under_the_mixture():
    density, points = generate_densities(3, 9, 14), generate_points([40, 0, 3], 9, 14)
    logits = torch.tensor([0.5, -1, 2, 0, 1])
    terms = noise_aware_loss(
        density, points, logits, count_weight=0.3, region_weight=2, region_sigma=3, label_ratio=0.8
    )

    expected, target = 0.8 * density.double().numpy(), build_count_map(points, density, 8).numpy()
    weights = logits.softmax(0).tolist()
    rate = MIN_RATE + sum(weight * blur(expected, sigma) for weight, sigma in zip(weights, KERNEL_SIGMAS, strict=True))
    likelihood = (stats.poisson(1).logpmf(target) + 1 - stats.poisson(rate).logpmf(target)).sum() / 3
    region, count = np.abs(blur(rate - target, 3)).sum() / 3, np.abs((expected - target).sum((1, 2))).mean()
    assert_close(terms["likelihood"], likelihood)
    assert_close(terms["total"], likelihood + 2 * region + 0.3 * count)


@pytest.mark.parametrize("index", [1, 2, 3])
def test_noise_aware_kernel_recovers_the_jitter_of_a_known_density(index):
    rng = np.random.default_rng(0)
    cells = rng.integers(12, 36, (60, 4, 2))
    centers = list(torch.tensor(cells * 8.0 + 4))
    density = build_count_map(centers, torch.zeros(60, 48, 48), 8)
    points = [center + torch.tensor(rng.normal(0, 8 * KERNEL_SIGMAS[index], (4, 2))) for center in centers]
    logits = torch.zeros(5, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.3)
    for _ in range(60):
        optimizer.zero_grad()
        noise_aware_loss(density, points, logits)["likelihood"].backward()
        optimizer.step()
    assert float(logits.detach().softmax(0) @ torch.tensor(KERNEL_SIGMAS)) == pytest.approx(
        KERNEL_SIGMAS[index], rel=0.2
    )
