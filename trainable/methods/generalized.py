"""The generalized loss (Wan, Liu and Chan, CVPR 2021)."""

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
class Generalized(Method):
    name = "generalized"
    display_name = "Generalized loss"

    blur: float = setting(0.01, above=0, search=(0.005, 0.1))
    reach: float = setting(0.5, above=0)
    tau: float = setting(0.1, least=0, search=(0.02, 1.0))

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        density = self.count_map(output)
        return trainable.generalized_loss(density, labels.points, blur=self.blur, reach=self.reach, tau=self.tau)
