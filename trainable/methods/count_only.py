"""The count loss alone: a control that ignores where the labels are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainable.methods.base import Method

if TYPE_CHECKING:
    from torch import Tensor

    from trainable.data.targets import BatchTargets


@dataclass(frozen=True)
class CountOnly(Method):
    name = "count_only"
    display_name = "Count only"

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        import numpy as np

        from trainable.losses.inputs import to_device

        point_counts = to_device(np.array([len(points) for points in labels.points], np.float32), output.device)
        error = (self.count_map(output).sum((1, 2)) - point_counts).abs().mean()
        return {"count": error, "total": error}
