import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tests.reference import matching as reference
from tests.trainable.losses.cases import create_generator, examples, seeds
from trainable import match_cells
from trainable.losses.kernels.assignment import solve_assignment

distance_costs = st.sampled_from([0, 1e-4, 0.25 / 32, 2 / 32, 1, 50])


def compute_total_cost(predicted, target, cost_per_cell, source, destination):
    width = predicted.shape[2]
    distance = np.hypot(*np.subtract(np.divmod(source.numpy(), width), np.divmod(destination.numpy(), width)))
    difference = predicted.double().take(destination) - target.double().take(source)
    return difference.abs().sum().item() + cost_per_cell * distance.sum()


@settings(examples, max_examples=250)
@given(
    st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 5, 17, 24]), st.sampled_from([1, 3, 8, 21, 40])),
    st.sampled_from([0, 0.03, 0.3, 0.6, 1]),
    st.sampled_from(["zero", "ties", "smooth", "peaky", "too high", "signed"]),
    distance_costs,
    seeds,
)
def test_cells_are_matched_at_scipys_cost(shape, occupied, kind, cost_per_cell, seed):
    rng = create_generator(seed)
    shape = (1, *shape[1:]) if occupied > 0.3 else shape
    target = (torch.rand(shape, generator=rng) < occupied) * torch.randint(1, 4, shape, generator=rng)
    noise = torch.rand(shape, generator=rng)
    predicted = {
        "zero": 0 * noise,
        "ties": (3 * noise).floor(),
        "smooth": torch.nn.functional.avg_pool2d(target * noise, 5, 1, 2) if min(shape[1:]) > 1 else noise,
        "peaky": 3 * noise**12,
        "too high": 2 + 9 * noise,
        "signed": 6 * noise - 3,
    }[kind]
    source, destination = match_cells(predicted, target, cost_per_cell)

    assert source.tolist() == target.flatten().nonzero()[:, 0].tolist()
    assert len(destination.unique()) == len(source)
    assert torch.equal(source // predicted[0].numel(), destination // predicted[0].numel())
    best = compute_total_cost(
        predicted, target, cost_per_cell, *reference.match_cells(predicted.double(), target, cost_per_cell)
    )
    assert compute_total_cost(predicted, target, cost_per_cell, source, destination) == pytest.approx(
        best, rel=1e-7, abs=1e-6
    )


@settings(examples, max_examples=150)
@given(
    st.sampled_from([0, 1, 7, 150, 400]),
    st.sampled_from([1, 5, 300, 1500]),
    st.sampled_from(["spread", "one place", "a line", "two clumps", "an outlier"]),
    distance_costs,
    seeds,
)
def test_solver_is_optimal_wherever_the_candidates_lie(target_count, candidate_count, layout, distance_cost, seed):
    rng = np.random.default_rng(seed)
    targets, candidates = (
        (rng.normal(size=(n, 3)) * [20, 9, 1]).astype(np.float32) for n in (target_count, candidate_count)
    )
    if layout == "one place":
        candidates[:, :2] = 3
    elif layout == "a line":
        candidates[:, 0] = -1
    elif layout == "two clumps":  # with empty tiles between them
        candidates[::2, :2] += 300
    elif layout == "an outlier":
        candidates[0, :2] = 1e4
    chosen = solve_assignment(targets, np.array([0, target_count]), candidates[None], distance_cost)

    cost = abs(targets[:, 2:].astype(float) - candidates[:, 2]) + distance_cost * cdist(
        targets[:, :2], candidates[:, :2]
    )
    matched = np.flatnonzero(chosen >= 0)
    assert len(set(chosen[matched])) == len(matched) == min(target_count, candidate_count)
    assert cost[matched, chosen[matched]].sum() == pytest.approx(cost[linear_sum_assignment(cost)].sum(), rel=1e-7)


def test_label_moves_only_if_that_lowers_the_cost():
    predicted, target = torch.zeros(2, 1, 4, 6)
    predicted[0, 3, 4], target[0, 0, 0] = 1, 1  # five cells apart
    assert match_cells(predicted, target, 0.19)[1].tolist() == [3 * 6 + 4]
    assert match_cells(predicted, target, 0.21)[1].tolist() == [0]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_matching_is_the_identity_for_non_finite_maps(value):
    predicted, target = torch.rand(2, 5, 5, generator=create_generator()), torch.eye(5).expand(2, 5, 5)
    predicted[1, 2, 3] = value
    source, destination = match_cells(predicted, target, 0.01)
    assert len(source) == 10 and torch.equal(source, destination)


@pytest.mark.parametrize("cost_per_cell", [0, 1e-40, 1e300])
def test_extreme_values_still_give_distinct_cells(cost_per_cell):
    predicted = (torch.rand(1, 30, 30, generator=create_generator()) * 2 - 1) ** 31 * 3e38
    assert len(match_cells(predicted, torch.ones(1, 30, 30), cost_per_cell)[1].unique()) == 900


@pytest.mark.parametrize(
    ("predicted", "target", "cost", "message"),
    [((4, 4), (4, 4), 1, "B, H, W"), ((1, 4, 4), (1, 4, 5), 1, "target must"), ((1, 4, 4), (1, 4, 4), -1, "negative")],
)
def test_bad_arguments_raise_value_error(predicted, target, cost, message):
    with pytest.raises(ValueError, match=message):
        match_cells(torch.ones(predicted), torch.ones(target), cost)
