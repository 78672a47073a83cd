"""The Hungarian set loss for intervals, boxes and points."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainable.losses.inputs import nan_unless_finite, to_device
from trainable.losses.set_matching import Pairs, Target, check_sets, get_target_shapes, match_sets
from trainable.losses.shapes import compute_iou_and_giou


def set_loss(
    logits: Tensor,
    shapes: Tensor,
    targets: Sequence[Target],
    pairs: Pairs | None = None,
    *,
    class_weight: float = 1.0,
    l1_weight: float = 5.0,
    giou_weight: float = 2.0,
    no_object: float = 0.1,
    sized: bool = True,
) -> dict[str, Tensor]:
    """Return total = class_weight·class + l1_weight·l1 + giou_weight·giou.

    `logits` is (B, Q, classes + 1), with "no object" last. `shapes` is (B, Q, 2·dims) as (centre..., size...), or
    (B, Q, dims) points with `sized=False`, which have no GIoU term. `pairs` is by default the result of `match_sets`
    under the same weights.
    """
    if pairs is None:
        pairs = match_sets(
            logits,
            shapes,
            targets,
            class_weight=class_weight,
            l1_weight=l1_weight,
            giou_weight=giou_weight,
            sized=sized,
        )
    else:
        check_sets(logits, shapes, targets, sized)
    logits, shapes = logits.float(), shapes.float()
    batch_size, candidate_count, outputs = logits.shape
    device = logits.device
    labels = torch.cat([target["labels"] for target in targets]).long().to(device, non_blocking=True)
    target_values = torch.cat([get_target_shapes(target, shapes) for target in targets]).to(device, non_blocking=True)
    candidate, target = to_device(
        _flatten_pairs(pairs, candidate_count, [len(target["labels"]) for target in targets]), device
    )

    classes = labels.new_full((batch_size * candidate_count,), outputs - 1).scatter_(0, candidate, labels[target])
    weight = torch.where(classes == outputs - 1, no_object, 1.0)
    # With the classes ahead of the candidates, the softmax is vectorised over candidates, which are many.
    negative_log_likelihood = (
        -logits.mT.log_softmax(1).gather(1, classes.view(batch_size, 1, candidate_count)).flatten()
    )
    terms = {"class": (weight * negative_log_likelihood).sum() / weight.sum().clamp(min=1e-12)}

    matched, true = shapes.flatten(0, 1).index_select(0, candidate), target_values.index_select(0, target)
    target_count = max(len(labels), 1)
    terms["l1"] = (matched - true).abs().sum() / target_count
    total = class_weight * terms["class"] + l1_weight * terms["l1"]
    if sized:
        terms["giou"] = (1 - compute_iou_and_giou(matched, true)[1]).sum() / target_count
        total = total + giou_weight * terms["giou"]
    return {
        "total": nan_unless_finite(total, logits.detach().sum() + shapes.detach().sum() + target_values.sum()),
        **terms,
    }


def _flatten_pairs(pairs: Pairs, candidate_count: int, sizes: list[int]) -> np.ndarray:
    """Return (2, pairs) indices into the batch's candidates, and into its targets."""
    if len(pairs) != len(sizes) or any(first.ndim != 1 or first.shape != second.shape for first, second in pairs):
        raise ValueError(f"pairs must hold two equally long index vectors for each of the {len(sizes)} images")
    candidate, target = (torch.cat(side).long().cpu().numpy() for side in zip(*pairs, strict=True))
    image = np.arange(len(sizes)).repeat([len(first) for first, _ in pairs])
    if ((candidate < 0) | (candidate >= candidate_count) | (target < 0) | (target >= np.array(sizes)[image])).any():
        raise ValueError("pairs must be (candidates, targets), each indexed within its own image")
    return np.stack([image * candidate_count + candidate, np.cumsum([0, *sizes])[image] + target])
