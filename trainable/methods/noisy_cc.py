"""NoisyCC (Wan and Chan, NeurIPS 2020)."""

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
class NoisyCC(Method):
    name = "noisy_cc"
    display_name = "NoisyCC"

    sigma: float = setting(8.0, above=0)
    noise_sigma: float = setting(8.0, above=0, search=(2.0, 32.0))
    likelihood_weight: float = setting(0.01, least=0, search=(0.001, 0.3))
    background_ratio: float = setting(0.15, above=0)

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        return trainable.noisy_cc_loss(
            self.count_map(output),
            labels.points,
            labels.shorter_sides,
            sigma=self.sigma,
            noise_sigma=self.noise_sigma,
            likelihood_weight=self.likelihood_weight,
            background_ratio=self.background_ratio,
        )
