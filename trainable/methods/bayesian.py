"""The Bayesian loss (Ma et al., ICCV 2019)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import trainable
from trainable.methods.base import Method
from trainable.settings import setting

if TYPE_CHECKING:
    from torch import Tensor

    from trainable.data.targets import BatchTargets


@dataclass(frozen=True)
class Bayesian(Method):
    name = "bayesian"
    display_name = "Bayesian"

    sigma: float = setting(8.0, above=0, search=(2.0, 32.0))
    background_ratio: float = setting(0.15, above=0, search=(0.05, 1.0))
    max_head_side: float = setting(128.0, least=4)  # pixels, of the box of a head that the crop cuts
    min_head_fraction: float = setting(0.3, above=0, most=1)  # of that box inside the crop, for the head to count
    fractional_targets: bool = True  # a cut head's target is that fraction, instead of 1

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        points, fractions = labels.cut_heads(self.max_head_side, self.min_head_fraction)
        return trainable.bayesian_loss(
            self.count_map(output),
            points,
            labels.shorter_sides,
            fractions if self.fractional_targets else None,
            sigma=self.sigma,
            background_ratio=self.background_ratio,
        )
