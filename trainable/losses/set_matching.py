"""The Hungarian matching of targets to a fixed set of candidates (Carion et al., ECCV 2020)."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainable.losses.inputs import check_shape, to_host
from trainable.losses.shapes import compute_iou_and_giou
from trainable.profiling.phase_timer import time_phase

Target = Mapping[str, Tensor]  # "labels" (n,) and "shapes" (n, width), and whatever a cost of the user's own reads
Pairs = list[tuple[Tensor, Tensor]]  # for each image: the matched candidates, and the target of each
Cost = Callable[[Tensor, Tensor, Target], Tensor]  # one image's logits, shapes and target -> (Q, n)


@torch.no_grad()
def match_sets(
    logits: Tensor,
    shapes: Tensor,
    targets: Sequence[Target],
    *,
    class_weight: float = 1.0,
    l1_weight: float = 5.0,
    giou_weight: float = 2.0,
    sized: bool = True,
    extra_cost: Cost | None = None,
) -> Pairs:
    """Pair targets with distinct candidates at the least total cost.

    A pair costs -class_weight·probability + l1_weight·L1 - giou_weight·GIoU + extra_cost. The inputs are those of
    `set_loss`. Each image gets min(Q, n) pairs, on the CPU, in the order of the candidates. An image with a cost that
    is not finite pairs candidate i with target i.
    """
    check_sets(logits, shapes, targets, sized)
    with time_phase("assignment"):
        logits, shapes = logits.float(), shapes.float()
        labels = pad_sequence([target["labels"].long() for target in targets], batch_first=True)
        target_values = pad_sequence([get_target_shapes(target, shapes) for target in targets], batch_first=True)
        labels, target_values = (
            labels.to(logits.device, non_blocking=True),
            target_values.to(logits.device, non_blocking=True),
        )
        cost = -class_weight * logits.softmax(2).gather(2, labels[:, None].expand(-1, logits.shape[1], -1))
        cost += l1_weight * (shapes[:, :, None] - target_values[:, None]).abs().sum(3)
        if sized:
            cost -= giou_weight * compute_iou_and_giou(shapes[:, :, None], target_values[:, None])[1]
        sizes = [len(target["labels"]) for target in targets]
        if extra_cost is not None:
            for image, size in enumerate(sizes):
                extra, expected_shapes = (
                    extra_cost(logits[image], shapes[image], targets[image]),
                    (logits.shape[1], size),
                )
                if extra.shape != expected_shapes:
                    raise ValueError(
                        f"extra_cost must return shape (Q, n) = {expected_shapes}, not {tuple(extra.shape)}"
                    )
                cost[image, :, :size] += extra
        return [_solve_pairs(matrix[:, :size]) for matrix, size in zip(to_host(cost), sizes, strict=True)]


def _solve_pairs(cost: np.ndarray) -> tuple[Tensor, Tensor]:
    if not np.isfinite(cost).all():
        return torch.arange(min(cost.shape)), torch.arange(min(cost.shape))
    candidates, targets = linear_sum_assignment(cost)
    return torch.from_numpy(candidates), torch.from_numpy(targets)


def get_target_shapes(target: Target, shapes: Tensor) -> Tensor:
    """Return a target's shapes as (n, width) float32, also where it has none."""
    return target["shapes"].float().reshape(-1, shapes.shape[2])


def check_sets(logits: Tensor, shapes: Tensor, targets: Sequence[Target], sized: bool) -> None:
    check_shape("logits", logits, "B", "Q", "classes + 1")
    check_shape("shapes", shapes, "B", "Q", "2·dims" if sized else "dims")
    (batch_size, _, outputs), width = logits.shape, shapes.shape[2]
    if outputs < 2:
        raise ValueError("logits must score at least one class and 'no object'")
    if shapes.shape[:2] != logits.shape[:2]:
        raise ValueError(f"logits {tuple(logits.shape)} and shapes {tuple(shapes.shape)} must agree in B and Q")
    if sized and width % 2:
        raise ValueError(f"shapes must be (centre..., size...), but are {width} wide; for points, pass sized=False")
    if len(targets) != batch_size:
        raise ValueError(f"targets must hold one mapping for each of the {batch_size} images, but holds {len(targets)}")
    for image, target in enumerate(targets):
        if "labels" not in target or "shapes" not in target:
            raise ValueError(f"targets[{image}] must have the keys 'labels' and 'shapes', but has {list(target)}")
        labels, target_values = target["labels"], target["shapes"]
        if labels.ndim != 1 or not (
            target_values.shape == (len(labels), width) or target_values.shape == labels.shape == (0,)
        ):
            raise ValueError(
                f"targets[{image}] must have labels (n,) and shapes (n, {width}), "
                f"but has {tuple(labels.shape)} and {tuple(target_values.shape)}"
            )
    labels = torch.cat([target["labels"] for target in targets])
    # Reading labels that are on a GPU would wait for it.
    if labels.is_cpu and ((labels < 0) | (labels >= outputs - 1)).any():
        raise ValueError(f"labels must be from 0 to {outputs - 2}, since the last of {outputs} classes is 'no object'")
