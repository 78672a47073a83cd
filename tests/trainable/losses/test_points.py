import pytest
import torch

from tests.reference import points as reference
from tests.trainable.losses.cases import assert_close, compute_gradient, create_generator, generate_points
from trainable.losses.points import point_set_loss


@pytest.mark.parametrize("count", [20, 900])  # fewer candidates than the first image has points, and more
@pytest.mark.parametrize("settings", [{}, {"distance_cost": 0.005, "no_object": 0.1, "l1_weight": 0.3}])
def test_terms_and_gradients_follow_the_dense_solver(count, settings):
    logits = 2 * torch.randn(3, count, 2, generator=create_generator())
    candidates = torch.stack(generate_points([count] * 3, 12, 20, seed=1, beyond=40))
    points = generate_points([200, 0, 6], 12, 20)
    single = [tensor.clone().requires_grad_() for tensor in (logits, candidates)]
    double = [tensor.double().requires_grad_() for tensor in (logits, candidates)]
    actual, expected = (
        point_set_loss(*single, points, **settings),
        reference.point_set_loss(*double, points, **settings),
    )
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name])
    for single_input, double_input in zip(single, double, strict=True):
        assert_close(compute_gradient(actual["total"], single_input), compute_gradient(expected["total"], double_input))


@pytest.mark.parametrize(("position", "finite"), [(3e30, True), (torch.inf, False), (torch.nan, False)])
def test_distant_or_non_finite_candidates(position, finite):
    candidates = torch.stack(generate_points([600], 8, 8))
    candidates[0, 5] = position
    total = point_set_loss(torch.zeros(1, 600, 2), candidates, generate_points([30], 8, 8, seed=1))["total"]
    assert total < 1 if finite else total.isnan()
