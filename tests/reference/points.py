"""The set loss for heads the usual way: a dense cost matrix for each image, and SciPy's solver."""

import torch
from scipy.optimize import linear_sum_assignment

from trainable.profiling.phase_timer import time_phase


@torch.no_grad()
def match_points(logits, candidates, points, distance_cost=0.05):
    pairs = []
    for scores, positions, image_points in zip(logits.softmax(2), candidates, points, strict=True):
        cost = torch.cdist(image_points.to(positions), positions).mul_(distance_cost).sub_(scores[:, 0])
        matched, chosen = linear_sum_assignment(cost.cpu().numpy())
        pairs.append((torch.from_numpy(chosen), torch.from_numpy(matched)))
    return pairs


def point_set_loss(logits, candidates, points, *, distance_cost=0.05, no_object=0.5, l1_weight=0.02, stride=8):
    with time_phase("assignment"):
        pairs = match_points(logits, candidates, points, distance_cost)
    classes = torch.ones(logits.shape[:2], dtype=torch.long, device=logits.device)
    l1 = logits.new_zeros(())
    for image, (chosen, matched) in enumerate(pairs):
        classes[image, chosen] = 0
        l1 = l1 + (candidates[image, chosen] - points[image][matched].to(candidates)).abs().sum()
    l1 = l1 / max(sum(map(len, points)), 1)
    surprise = torch.nn.functional.cross_entropy(logits.mT, classes, logits.new_tensor([1, no_object]))
    return {"total": surprise + l1_weight * l1, "class": surprise, "l1": l1}
