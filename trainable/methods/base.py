"""The interface of a method. PyTorch is imported late, so that a study file is checked without it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from trainable.config import OCCUPIED_FRACTION
from trainable.settings import BaseConfig

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from trainable.data.targets import BatchTargets

MAX_COUNT_FLOOR = 0.5

type Activation = Literal["abs", "softplus", "relu"]


@dataclass(frozen=True)
class TrainingSetSummary:
    """What a method may know of a run's training labels."""

    injected_label_ratio: float  # the expected number of labels for each object under the run's noise
    label_counts: Sequence[int]  # for each image, in a random order
    clean_counts: Sequence[int]  # for the same images, before the noise
    pixel_scale: float  # the mean number of the network's pixels for each pixel of an original image


@dataclass(frozen=True)
class Method(BaseConfig, ABC):
    """A loss, with the output layer that it trains. The dataclass's fields are its settings.

    All but `loss` default to the behavior of a plain density map.

    Attributes:
        name: The method's name in study files.
        display_name: Its name in tables and figures. By default, `name`.
        ablation_variants: The default variants of an ablation, as settings by variant name.
        sensitivity_values: The default values of a sensitivity sweep, by setting.
        activation: The function that makes the output non-negative. With "relu", training can't recover once every
            cell is negative.
        count_floor: The fraction of a batch's points below which a barrier raises the predicted count, or 0 for none.
    """

    name: ClassVar[str]
    display_name: ClassVar[str | None] = None
    ablation_variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    sensitivity_values: ClassVar[Mapping[str, tuple]] = {}

    activation: Activation = field(default="abs", kw_only=True)
    count_floor: float = field(default=0.25, kw_only=True, metadata={"limits": (None, 0, MAX_COUNT_FLOOR)})

    @abstractmethod
    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        """Return named scalar terms, among them "total", for the output layer's (B, C, H, W)."""

    def supports_partial_loss(self) -> bool:
        """Return whether `loss` waits for work on the host, and `compute_partial_loss` is implemented to hide that."""
        return False

    def compute_partial_loss(self, output: Tensor, part: BatchTargets, batch: BatchTargets) -> dict[str, Tensor]:
        """Return what the crops of `part`, whose `output` is given, add to each term of the `loss` of `batch`."""
        raise NotImplementedError

    def output_layer(self, channels: int, max_count: int) -> nn.Module:
        """Build the layer on top of the head. `max_count` is the largest count in any cell of the training labels."""
        if self.activation == "softplus":
            return build_output_layer(channels, [math.log(math.expm1(OCCUPIED_FRACTION))])
        # Under `abs`, cells that start negative would learn with the opposite sign, so all start close to the prior.
        return build_output_layer(channels, [OCCUPIED_FRACTION], 0.001 if self.activation == "abs" else 0.01)

    def count_map(self, output: Tensor) -> Tensor:
        """Return the count in each cell, (B, H, W)."""
        from trainable.losses.activations import apply_activation

        return apply_activation(output[:, 0], self.activation)

    def locate(self, output: Tensor) -> np.ndarray:
        """Return the objects in one image's (1, C, H, W) output, as (n, 2) pixels."""
        from trainable.localise import points_from_map

        return points_from_map(self.count_map(output)[0].numpy())

    def search_space(self) -> dict[str, tuple[float, float]]:
        """Return the range of each setting that a search tunes by default."""
        return {item.name: item.metadata["search"] for item in fields(self) if item.metadata.get("search")}

    def build_loss_parameters(self) -> dict[str, Tensor]:
        """Return the initial values of the loss's own learned tensors. `loss` finds them in `labels.parameters`."""
        return {}

    def compute_statistics(self, parameters: Mapping[str, Tensor], labels: TrainingSetSummary) -> dict[str, float]:
        """Return numbers to store with a finished run, given its learned `parameters` on the CPU."""
        return {}

    def adapt(self, labels: TrainingSetSummary) -> Self:
        """Return the method that trains on these labels, with any setting that depends on them filled in."""
        return self

    def get_label_ratio(self) -> float:
        """Return the number of labels that the loss expects for each predicted object."""
        return 1.0


def build_output_layer(channels: int, prior: list[float], weight_std: float = 0.01) -> nn.Module:
    """Build a 1×1 convolution whose output starts close to `prior` in every cell."""
    import torch

    layer = torch.nn.Conv2d(channels, len(prior), 1)
    torch.nn.init.normal_(layer.weight, std=weight_std)
    layer.bias = torch.nn.Parameter(torch.tensor(prior))
    return layer
