"""Candidate points in each cell, trained with the Hungarian set loss."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import trainable
from trainable.config import OCCUPIED_FRACTION, STRIDE
from trainable.methods.base import MAX_COUNT_FLOOR, Method, build_output_layer
from trainable.settings import setting

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from trainable.data.targets import BatchTargets


# Where a cell's four candidates start, as (x, y) in cells.
ANCHORS = [0.25, 0.25, 0.75, 0.25, 0.25, 0.75, 0.75, 0.75]
CANDIDATE_COUNT = len(ANCHORS) // 2


@dataclass(frozen=True)
class Hungarian(Method):
    """The output holds each candidate's log-odds of being a head, then each one's position within its cell."""

    name = "hungarian"
    display_name = "Hungarian"

    distance_cost: float = setting(0.05, above=0, search=(0.01, 0.5))
    no_object: float = setting(0.5, above=0, search=(0.1, 1.0))
    l1_weight: float = setting(0.002, least=0, search=(0.0002, 0.05))
    activation: Literal["relu"] = field(default="relu", kw_only=True)  # no effect: probabilities are not negative
    count_floor: float = field(default=0.0, kw_only=True, metadata={"limits": (None, 0, MAX_COUNT_FLOOR)})

    def output_layer(self, channels: int, max_count: int) -> nn.Module:
        return build_output_layer(channels, [math.log(OCCUPIED_FRACTION / CANDIDATE_COUNT)] * CANDIDATE_COUNT + ANCHORS)

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        import torch

        # Weighting "no object" inflates the odds that minimize the loss. Applying that factor here leaves the
        # network's own odds calibrated, so that their probabilities sum to the count.
        log_odds = output[:, :CANDIDATE_COUNT].flatten(1)
        logits = torch.stack([log_odds, torch.full_like(log_odds, math.log(self.no_object))], dim=1).mT
        return trainable.point_set_loss(
            logits,
            _compute_positions(output),
            labels.points,
            distance_cost=self.distance_cost,
            no_object=self.no_object,
            l1_weight=self.l1_weight,
        )

    def supports_partial_loss(self) -> bool:
        return type(self).loss is Hungarian.loss  # a subclass's terms may mix the images

    def compute_partial_loss(self, output: Tensor, part: BatchTargets, batch: BatchTargets) -> dict[str, Tensor]:
        from trainable.losses.inputs import nan_unless_finite

        candidate_count = CANDIDATE_COUNT * output.shape[2] * output.shape[3]

        def sum_class_weights(labels: BatchTargets) -> float:
            matched_count = sum(min(len(points), candidate_count) for points in labels.points)
            return matched_count + self.no_object * (candidate_count * len(labels.points) - matched_count)

        terms = self.loss(output, part)
        class_term = terms["class"] * (sum_class_weights(part) / sum_class_weights(batch))
        l1_term = terms["l1"] * (part.point_count / max(batch.point_count, 1))
        total = nan_unless_finite(class_term + self.l1_weight * l1_term, terms["total"])
        return {"total": total, "class": class_term, "l1": l1_term}

    def count_map(self, output: Tensor) -> Tensor:
        return output[:, :CANDIDATE_COUNT].sigmoid().sum(1)

    def locate(self, output: Tensor) -> np.ndarray:
        log_odds = output[0, :CANDIDATE_COUNT].flatten()
        top_indices = log_odds.topk(round(float(log_odds.sigmoid().sum()))).indices
        return _compute_positions(output)[0, top_indices].numpy()


def _compute_positions(output: Tensor) -> Tensor:
    """Return every candidate's (x, y) in pixels, (B, CANDIDATES·H·W, 2). Stored as planes, which vectorize."""
    import torch

    rows, columns = (torch.arange(side, device=output.device) for side in output.shape[2:])
    corners = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).float()
    offsets = output[:, CANDIDATE_COUNT:].unflatten(1, (CANDIDATE_COUNT, 2)).transpose(1, 2).contiguous()
    return torch.add(corners[:, None] * STRIDE, offsets, alpha=STRIDE).flatten(2).mT
