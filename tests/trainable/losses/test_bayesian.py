import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.reference import bayesian as reference
from tests.trainable.losses.cases import (
    assert_close,
    assert_same_loss,
    compute_gradient,
    create_generator,
    examples,
    generate_densities,
    generate_points,
    load_golden_losses,
    seeds,
)
from trainable import bayesian_loss
from trainable.losses import posterior
from trainable.losses.inputs import pack_points
from trainable.losses.kernels import posterior_tiles


@pytest.mark.parametrize("name", ["small", "real"])
@pytest.mark.parametrize("loss", [bayesian_loss, reference.bayesian_loss])
def test_golden_values(name, loss):
    values, density, points = load_golden_losses(name)
    total = loss(density, points, values["bayesian"]["shorter_side"])["total"]
    assert_close(total, values["bayesian"]["loss"])
    assert_close(compute_gradient(total, density), values["bayesian"]["gradient"])


@examples
@given(
    st.lists(st.sampled_from([0, 1, 4, 150]), min_size=1, max_size=3),
    st.sampled_from([1, 8, 21]),
    st.sampled_from([3, 16, 35]),
    st.sampled_from([2.0, 8.0, 32.0]),
    st.sampled_from([0.0, 0.05, 0.15, 1.0]),
    st.sampled_from([4, 8]),
    seeds,
)
def test_any_map_and_setting_follows_the_dense_posterior(sizes, height, width, sigma, ratio, stride, seed):
    density, points = (
        generate_densities(len(sizes), height, width, seed),
        generate_points(sizes, height, width, seed, beyond=20),
    )
    targets = [0.3 + 0.7 * torch.rand(size, generator=create_generator(seed)) for size in sizes]
    labels = points, [400, 250, 900][: len(sizes)], targets
    settings = {"sigma": sigma, "background_ratio": ratio, "stride": stride}
    tolerance = 1e-4 if sigma < 8 else 1e-5  # exponents reach thousands, which float32 holds no better
    assert_same_loss(bayesian_loss, reference.bayesian_loss, density + 1e-3, *labels, tolerance=tolerance, **settings)


def test_mass_far_from_every_point_goes_to_the_nearest_or_the_background():
    density = torch.zeros(1, 4, 200)
    density[0, 0, 60], density[0, 0, 199] = 1, 0.25  # the exponents are below -20,000
    points = [torch.tensor([[4.0, 4], [30, 4]])]
    assert bayesian_loss(density, points, [1000], sigma=2, background_ratio=1)["total"] == pytest.approx(1.25)


@pytest.mark.parametrize("band_elements", [1, 3000, 2**24])
def test_gpu_path_agrees_with_the_cpu_path(band_elements, monkeypatch):
    monkeypatch.setattr(posterior, "MAX_BAND_ELEMENTS", band_elements)
    labels = pack_points(generate_points([25, 0, 2], 11, 18, beyond=9), 3), np.linspace(0.3, 1, 27, dtype=np.float32)
    arguments = generate_densities(3, 11, 18), *labels, np.array([30.0, 40, 70]), 8.0, 8
    for actual, expected in zip(
        posterior.compute_banded_error(*arguments), posterior.compute_bayesian_error(*arguments), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("cached_row_count", [0, 70])
def test_uncached_weights_are_recomputed(cached_row_count, monkeypatch):
    monkeypatch.setattr(posterior_tiles, "CACHED_ROW_COUNT", cached_row_count)
    labels = generate_points([60, 0, 2], 20, 30), [400, 400, 400]
    assert_same_loss(bayesian_loss, reference.bayesian_loss, generate_densities(3, 20, 30), *labels)


def test_sides_and_targets_are_checked():
    density, points = generate_densities(2, 4, 4), generate_points([3, 1], 4, 4)
    with pytest.raises(ValueError, match="shorter_sides"):
        bayesian_loss(density, points, [400])
    with pytest.raises(ValueError, match="targets"):
        bayesian_loss(density, points, [400, 400], [torch.ones(1), torch.ones(3)])
    assert bayesian_loss(density, points, [400, torch.nan])["total"].isnan()
    assert bayesian_loss(density, points, [400, 400], [torch.ones(3), torch.tensor([torch.inf])])["total"].isnan()
