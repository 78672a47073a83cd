"""The set loss for heads, whose matching uses the geometry (after P2PNet, Song et al., ICCV 2021)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainable.losses.inputs import (
    check_not_negative,
    check_positive,
    check_shape,
    count_host_threads,
    pack_points,
    to_host,
)
from trainable.losses.kernels.assignment import solve_assignment
from trainable.losses.set_loss import set_loss
from trainable.losses.set_matching import Pairs
from trainable.profiling.phase_timer import time_phase


def point_set_loss(
    logits: Tensor,
    candidates: Tensor,
    points: Sequence[Tensor],
    *,
    distance_cost: float = 0.05,
    no_object: float = 0.5,
    l1_weight: float = 0.02,
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return total = class + l1_weight·l1, on the pairs of `match_points`. `l1` is in pixels, whatever `stride`.

    `logits` is (B, Q, 2), for "head" and "no object", and `candidates` is (B, Q, 2) pixels.
    """
    check_positive(stride=stride)
    pairs = match_points(logits, candidates, points, distance_cost)
    targets = [{"labels": tensor.new_zeros(len(tensor), dtype=torch.long), "shapes": tensor} for tensor in points]
    return set_loss(logits, candidates, targets, pairs, l1_weight=l1_weight, no_object=no_object, sized=False)


@torch.no_grad()
def match_points(logits: Tensor, candidates: Tensor, points: Sequence[Tensor], distance_cost: float = 0.05) -> Pairs:
    """Pair points with distinct candidates at the least total of -probability + distance_cost·Euclidean distance.

    Each image gets min(Q, n) pairs, on the CPU, in the order of the points. If any input is not finite, candidate i is
    paired with point i.
    """
    check_shape("logits", logits, "B", "Q", "2")
    if logits.shape[2] != 2 or candidates.shape != logits.shape:
        shapes = f"{tuple(logits.shape)} and {tuple(candidates.shape)}"
        raise ValueError(f"logits and candidates must both have shape (B, Q, 2), but have {shapes}")
    check_not_negative(distance_cost=distance_cost)
    packed = pack_points(points, len(logits))
    with time_phase("assignment"):
        probability = (logits[..., 0].float() - logits[..., 1].float()).sigmoid()
        planes = to_host(torch.cat([candidates.float().mT, probability[:, None]], 1))
        host = np.stack(tuple(planes.swapaxes(0, 1)), axis=2)
        if not (packed.is_finite and np.isfinite(host).all()):
            return [(torch.arange(size),) * 2 for size in np.minimum(packed.point_counts, host.shape[1])]
        # -probability is |probability - 1| less a constant, which is the solver's form of cost.
        targets = np.ones((len(packed.xy), 3), np.float32)
        targets[:, :2] = packed.xy
        assigned = solve_assignment(targets, packed.offsets, host, distance_cost, count_host_threads(logits.device))
        pairs = []
        for image_assigned in np.split(assigned, packed.offsets[1:-1]):
            matched = np.flatnonzero(image_assigned >= 0)
            pairs.append((torch.from_numpy(image_assigned[matched]), torch.from_numpy(matched)))
        return pairs
