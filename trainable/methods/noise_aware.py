"""The noise-aware loss: a Poisson likelihood under a learned noise kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import trainable
from trainable.config import STRIDE
from trainable.errors import UserError
from trainable.methods.base import Activation, Method, TrainingSetSummary
from trainable.settings import setting

if TYPE_CHECKING:
    from torch import Tensor

    from trainable.data.targets import BatchTargets


@dataclass(frozen=True)
class NoiseAware(Method):
    name = "noise_aware"
    display_name = "Noise-aware"
    ablation_variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "no kernel": {"learn_kernel": False},
        "no region term": {"region_weight": 0.0},
        "full": {},
    }
    sensitivity_values: ClassVar[Mapping[str, tuple]] = {"region_weight": (0.3, 1.0, 3.0), "count_weight": (0.03, 0.3)}

    count_weight: float = setting(0.1, least=0, search=(0.01, 3.0))
    region_weight: float = setting(1.0, least=0, search=(0.1, 10.0))
    region_sigma: float = setting(2.0, above=0)
    learn_kernel: bool = True  # false fixes the kernel at its narrowest Gaussian
    label_ratio: float = setting(1.0, above=0)  # labels for each object
    known_rate: bool = False  # take `label_ratio` from the injected noise's level
    clean_images: int | None = setting(None, least=1)  # estimate it from this many images' labels before the noise
    activation: Activation = field(default="softplus", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.known_rate and self.clean_images:
            raise UserError(f"clean_images={self.clean_images} estimates the rate that known_rate=true gives: set one")

    def adapt(self, labels: TrainingSetSummary) -> Self:
        ratio = labels.injected_label_ratio if self.known_rate else 1.0
        if count := self.clean_images:
            ratio = max(sum(labels.label_counts[:count]), 1) / max(sum(labels.clean_counts[:count]), 1)
        return replace(self, label_ratio=self.label_ratio * ratio)

    def get_label_ratio(self) -> float:
        return self.label_ratio

    def build_loss_parameters(self) -> dict[str, Tensor]:
        import torch

        from trainable.losses.noise_aware import KERNEL_SIGMAS

        # An image's logits are logits + height_slopes · its log height, since jitter often grows with the image.
        names = ("logits", "height_slopes") if self.learn_kernel else ()
        return {name: torch.zeros(len(KERNEL_SIGMAS)) for name in names}

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        import numpy as np

        from trainable.losses.inputs import to_device

        if self.learn_kernel:
            log_heights = np.log(np.array(labels.image_heights, np.float32))[:, None]
            centered = to_device(log_heights - log_heights.mean(), output.device)
            logits = labels.parameters["logits"] + labels.parameters["height_slopes"] * centered
        else:
            logits = to_device(np.array([0, *[-np.inf] * 4], np.float32), output.device)
        return trainable.noise_aware_loss(
            self.count_map(output),
            labels.points,
            logits,
            count_weight=self.count_weight,
            region_weight=self.region_weight,
            region_sigma=self.region_sigma,
            label_ratio=self.label_ratio,
        )

    def compute_statistics(self, parameters: Mapping[str, Tensor], labels: TrainingSetSummary) -> dict[str, float]:
        from trainable.losses.noise_aware import KERNEL_SIGMAS

        statistics = {"label_ratio": self.label_ratio}
        if self.learn_kernel:
            weights = parameters["logits"].softmax(0).tolist()
            sigma = sum(weight * sigma for weight, sigma in zip(weights, KERNEL_SIGMAS, strict=True))
            statistics["estimated_jitter_pixels"] = sigma * STRIDE / labels.pixel_scale
        return statistics

    def search_space(self) -> dict[str, tuple[float, float]]:
        return {name: bounds for name, bounds in super().search_space().items() if getattr(self, name)}
