import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.reference import dm_count as reference
from tests.trainable.losses.cases import (
    assert_close,
    assert_same_loss,
    compute_gradient,
    examples,
    generate_densities,
    generate_points,
    load_golden_losses,
    seeds,
)
from trainable import dm_count_loss
from trainable.losses import sinkhorn


@pytest.mark.parametrize("name", ["small", "real"])
@pytest.mark.parametrize("path", ["windows", "products", "reference"])
def test_golden_values(name, path, monkeypatch):
    if path == "products":
        monkeypatch.setattr(sinkhorn, "MAX_CPU_WINDOW_SIDE", 0)
    values, density, points = load_golden_losses(name)
    terms = (reference.dm_count_loss if path == "reference" else dm_count_loss)(density, points)
    expected = values["dm_count"]
    assert_close(terms["count"], expected["count"])
    assert_close(terms["variation"], expected["tv"])
    assert_close(terms["transport"], expected["transport_cost"])
    assert_close(compute_gradient(terms["transport"], density), expected["transport_gradient"])
    assert_close(compute_gradient(terms["total"], density), expected["total_gradient"])


@examples
@given(
    st.lists(st.sampled_from([0, 1, 4, 60]), min_size=1, max_size=3),
    st.sampled_from([2, 7, 8, 21]),
    st.sampled_from([3, 9, 30]),
    st.sampled_from([2.0, 10.0, 40.0, 90.0, 500.0]),
    st.sampled_from([1, 7, 100]),
    seeds,
)
def test_any_map_and_setting_follows_the_dense_iterations(sizes, height, width, regularisation, iterations, seed):
    density, points = (
        generate_densities(len(sizes), height, width, seed),
        generate_points(sizes, height, width, seed, beyond=5),
    )
    settings = {"regularisation": regularisation, "iterations": iterations, "variation_weight": 0.3}
    assert_same_loss(dm_count_loss, reference.dm_count_loss, density + 1e-3, points, **settings)


def test_mass_far_from_every_point_follows_the_dense_iterations():
    density = torch.zeros(3, 20, 20)  # the last map has collapsed
    density[0, 15:, 15:], density[1, 3, 4] = 0.2, 1
    assert_same_loss(dm_count_loss, reference.dm_count_loss, density, generate_points([12, 3, 5], 2, 2))


def test_another_stride():
    assert_same_loss(
        dm_count_loss, reference.dm_count_loss, generate_densities(1, 20, 26), generate_points([30], 10, 13), stride=4
    )
