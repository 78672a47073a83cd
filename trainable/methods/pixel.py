"""Squared error against a map of Gaussians."""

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
class Pixel(Method):
    name = "pixel"
    display_name = "Pixel-wise"

    sigma: float = setting(8.0, above=0, search=(2.0, 32.0))

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        return trainable.pixel_loss(self.count_map(output), labels.points, sigma=self.sigma)
