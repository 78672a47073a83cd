import json
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, box_iou, generalized_box_iou

from tests.shared import shared
from tests.trainable.losses.cases import assert_close, compute_gradient, create_generator, examples, seeds
from trainable import match_sets, set_loss
from trainable.losses.shapes import compute_iou_and_giou

kinds = st.sampled_from([(2, True), (4, True), (6, True), (1, False), (2, False), (3, False)])  # width, sized


def generate_problem(sizes, candidates=5, width=2, seed=0):
    rng = create_generator(seed)
    logits = torch.randn(len(sizes), candidates, 4, generator=rng).requires_grad_()
    shapes = torch.rand(len(sizes), candidates, width, generator=rng).requires_grad_()
    targets = [
        {"labels": torch.randint(3, (size,), generator=rng), "shapes": torch.rand(size, width, generator=rng)}
        for size in sizes
    ]
    return logits, shapes, targets


def test_golden_values():
    values = json.loads(shared("golden/set_loss.json").read_text())
    targets = [
        {"labels": torch.tensor(target["labels"]), "shapes": torch.tensor(target["boxes"])}
        for target in values["targets"]
    ]
    arguments = torch.tensor(values["logits"]), torch.tensor(values["boxes"]), targets
    assert [torch.stack(pair, 1).tolist() for pair in match_sets(*arguments)] == values["pairs"]
    terms = set_loss(*arguments)
    for name in ("class", "l1", "giou"):
        assert_close(terms[name], values[f"{name}_loss"])
    assert_close(terms["total"], values["class_loss"] + 5 * values["l1_loss"] + 2 * values["giou_loss"])


@examples
@given(st.lists(st.integers(0, 5), min_size=1, max_size=3), st.integers(1, 5), kinds, seeds)
@torch.no_grad()
def test_matching_equals_brute_force(sizes, candidates, kind, seed):
    logits, shapes, targets = generate_problem(sizes, candidates, kind[0], seed)
    pairs = match_sets(logits, shapes, targets, class_weight=3, l1_weight=2, giou_weight=1.5, sized=kind[1])
    for scores, actual, target, pair in zip(logits.softmax(2), shapes, targets, pairs, strict=True):
        cost = 2 * torch.cdist(actual, target["shapes"], p=1) - 3 * scores[:, target["labels"]]
        if kind[1]:
            cost -= 1.5 * compute_iou_and_giou(actual[:, None], target["shapes"])[1]
        wide = (cost if cost.shape[0] <= cost.shape[1] else cost.T).tolist()
        choices = permutations(range(max(cost.shape)), min(cost.shape))
        least = min(sum(row[column] for row, column in zip(wide, choice, strict=True)) for choice in choices)
        assert [len(side.unique()) for side in pair] == [min(cost.shape)] * 2
        assert cost[pair].sum().item() == pytest.approx(least, abs=1e-5)


@examples
@given(st.lists(st.integers(0, 9), min_size=1, max_size=3), kinds, seeds)
def test_order_of_targets_does_not_change_the_loss(sizes, kind, seed):
    logits, shapes, targets = generate_problem(sizes, 6, kind[0], seed)
    orders = [torch.randperm(size, generator=create_generator(seed)) for size in sizes]
    shuffled = [{key: target[key][order] for key in target} for target, order in zip(targets, orders, strict=True)]
    first, second = (set_loss(logits, shapes, ordering, sized=kind[1]) for ordering in (targets, shuffled))
    assert ("giou" in first) == kind[1]
    for name in first:
        assert_close(second[name], first[name])


def test_overlaps_of_boxes_are_torchvisions():
    first, second = torch.rand(2, 30, 4, generator=create_generator())
    corners = [box_convert(boxes, "cxcywh", "xyxy") for boxes in (first, second)]
    iou, giou = compute_iou_and_giou(first[:, None], second)
    assert_close(iou, box_iou(*corners))
    assert_close(giou, generalized_box_iou(*corners))


@pytest.mark.parametrize(
    ("first", "second", "iou", "giou"),
    [
        ([1, 2], [2, 2], 1 / 3, 1 / 3),
        ([0.5, 1], [3.5, 1], 0, -0.5),
        ([1, 0], [1, 0], 0, 0),
        ([1, 0], [2, 0], 0, -1),
        ([1, -3], [2, 1], 0, -1 / 3),
        ([0, 0, 0, 2, 2, 2], [0, 0, 0, 1, 1, 1], 1 / 8, 1 / 8),
    ],
)
def test_iou_and_giou_reference_values(first, second, iou, giou):
    first = torch.tensor(first).float().requires_grad_()
    actual = compute_iou_and_giou(first, torch.tensor(second).float())
    assert [tensor.item() for tensor in actual] == pytest.approx([iou, giou])
    assert compute_gradient(actual[1], first).isfinite().all()


def test_without_targets_everything_is_no_object():
    logits, shapes, targets = generate_problem([0, 0])
    terms = set_loss(logits, shapes, targets)
    assert_close(terms["total"], -logits.log_softmax(2)[..., -1].mean())
    assert terms["l1"] == terms["giou"] == 0
    assert not compute_gradient(terms["total"], shapes).any()


def test_targets_left_over_count_only_in_the_divisor():
    targets = [{"labels": torch.tensor([0, 0]), "shapes": torch.tensor([[9.0], [1.5]])}]
    assert set_loss(torch.zeros(1, 1, 2), torch.ones(1, 1, 1), targets, sized=False)["l1"] == 0.5 / 2


def test_extra_cost_determines_the_pairs():
    logits, shapes, targets = generate_problem([2])
    targets[0]["slot"] = torch.tensor([4, 1])

    def wrong_slot(logits, shapes, target):
        return 100.0 * (torch.arange(len(logits))[:, None] != target["slot"])

    pairs = match_sets(logits, shapes, targets, extra_cost=wrong_slot)
    assert [side.tolist() for side in pairs[0]] == [[1, 4], [1, 0]]
    assert_close(
        set_loss(logits, shapes, targets, pairs)["l1"], (shapes[0, [4, 1]] - targets[0]["shapes"]).abs().sum() / 2
    )
    with pytest.raises(ValueError, match="extra_cost"):
        match_sets(logits, shapes, targets, extra_cost=lambda *given: wrong_slot(*given).T)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("corrupted", range(3))
@torch.no_grad()
def test_input_that_is_not_finite_gives_nan(value, corrupted):
    logits, shapes, targets = generate_problem([7, 0])
    (logits[1], shapes[1], targets[0]["shapes"])[corrupted][-1, 0] = value
    assert set_loss(logits, shapes, targets)["total"].isnan()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": torch.zeros(5, 4)}, "logits must have shape"),
        ({"logits": torch.zeros(1, 5, 1)}, "at least one class"),
        ({"shapes": torch.zeros(1, 6, 2)}, "agree"),
        ({"shapes": torch.zeros(1, 5, 3)}, "sized=False"),
        ({"targets": []}, "one mapping for each"),
        ({"targets": [{"labels": torch.zeros(1), "boxes": torch.zeros(1, 2)}]}, "keys"),
        ({"targets": [{"labels": torch.zeros(1), "shapes": torch.zeros(1, 4)}]}, r"shapes \(n, 2\)"),
        ({"targets": [{"labels": torch.tensor([3]), "shapes": torch.zeros(1, 2)}]}, "from 0 to 2"),
        ({"pairs": []}, "pairs must hold"),
        ({"pairs": [(torch.tensor([0]), torch.tensor([4]))]}, "within its own image"),
    ],
)
def test_bad_arguments_raise_value_error(change, message):
    with pytest.raises(ValueError, match=message):
        set_loss(**dict(zip(("logits", "shapes", "targets"), generate_problem([2]), strict=True)) | change)
