"""BM-Count's loss, written as its formulas read."""

import torch

from tests.reference.maps import build_count_map
from tests.reference.matching import match_cells
from trainable.profiling.phase_timer import time_phase


def bm_count_loss(
    logits, points, *, lam=2.0, alpha=2.0, beta=3.0, matching=True, count_weight=1.0, activation="abs", stride=8
):
    batch, classes, _, width = logits.shape
    counts = torch.arange(classes, dtype=logits.dtype, device=logits.device)
    distributions = (-(counts[:, None] - counts).square()).softmax(1)
    values = torch.linalg.solve(distributions, counts)
    log_probability = logits.log_softmax(1).permute(0, 2, 3, 1)
    predicted = getattr(torch, activation)(log_probability.exp() @ values)

    target = build_count_map(points, predicted, stride)
    shift = logits.new_zeros(())
    if matching:
        with time_phase("assignment"):
            source, destination = match_cells(predicted, target, lam * stride / 256)
        labels = target.flatten()[source]
        target = torch.zeros_like(target).put_(destination, labels)
        down, right = source // width - destination // width, source % width - destination % width
        shift = stride * (labels * (down**2 + right**2).sqrt()).sum() / labels.sum().clamp(min=1)

    expected = distributions[target.long().clamp(max=classes - 1)]
    rank = torch.nn.functional.kl_div(log_probability, expected, reduction="batchmean")
    regression = (predicted - target).abs().sum() / batch
    count = (predicted.sum((1, 2)) - target.sum((1, 2))).abs().mean()
    total = count_weight * count + alpha * rank + beta * regression
    return {"total": total, "count": count, "rank": rank, "regression": regression, "shift": shift}
