"""Random changes to training crops. Each augmentation draws from a random stream of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainable.errors import UserError
from trainable.registry import register_augmentation
from trainable.settings import BaseConfig, setting

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


@dataclass(frozen=True)
class Augmentation(BaseConfig):
    """The base class of augmentations. The fields are the settings under `train.augment.NAME`."""

    def sample_scale(self, rng: np.random.Generator) -> float:
        """Return the factor by which to magnify the image before one crop is taken."""
        return 1.0

    def apply(self, pixels: Tensor, points: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        """Return one crop's new pixels and points, in the same shapes.

        Args:
            pixels: (3, H, W) float32 values from 0 to 255, on any device. The result is clamped to that range.
            points: The whole image's (n, 2) points as (x, y) pixels from the crop's corner, some outside the crop.
            rng: This augmentation's generator.
        """
        return pixels, points


@register_augmentation("scale")
@dataclass(frozen=True)
class RandomScale(Augmentation):
    """Magnify by a log-uniform factor from `low` to `high`."""

    low: float = setting(0.7, least=0.25, most=4)
    high: float = setting(1.3, least=0.25, most=4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low > self.high:
            raise UserError(f"low must be at most high={self.high:g}, not {self.low:g}")

    def sample_scale(self, rng: np.random.Generator) -> float:
        return math.exp(rng.uniform(math.log(self.low), math.log(self.high)))


@register_augmentation("color_jitter")
@dataclass(frozen=True)
class ColorJitter(Augmentation):
    """Multiply saturation, contrast and brightness by uniform factors from 1 - x to 1 + x."""

    saturation: float = setting(0.3, least=0, most=1)
    contrast: float = setting(0.2, least=0, most=1)
    brightness: float = setting(0.2, least=0, most=1)

    def apply(self, pixels: Tensor, points: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        saturation, contrast, brightness = (
            rng.uniform(1 - spread, 1 + spread) for spread in (self.saturation, self.contrast, self.brightness)
        )
        gray = pixels.mean(0)
        return gray.mean().lerp(gray.lerp(pixels, saturation), contrast).mul_(brightness), points
