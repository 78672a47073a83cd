"""DM-Count (Wang et al., NeurIPS 2020)."""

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
class DMCount(Method):
    name = "dm_count"
    display_name = "DM-Count"

    transport_weight: float = setting(0.1, least=0, search=(0.003, 1.0))
    variation_weight: float = setting(0.01, least=0, search=(0.001, 1.0))
    regularisation: float = setting(10.0, above=0)
    iterations: int = setting(100, least=1)

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        return trainable.dm_count_loss(
            self.count_map(output),
            labels.points,
            transport_weight=self.transport_weight,
            variation_weight=self.variation_weight,
            regularisation=self.regularisation,
            iterations=self.iterations,
        )
