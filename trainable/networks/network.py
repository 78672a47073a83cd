"""The network that a run trains: a backbone, a head, and the method's output layer."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from trainable.config import ModelConfig
from trainable.losses.inputs import disable_autocast
from trainable.methods.base import Method
from trainable.networks.backbones import build_backbone
from trainable.networks.frozen import FeatureProjector
from trainable.networks.precision import autocast_on_cpu
from trainable.registry import HEADS

if TYPE_CHECKING:
    from trainable.networks.cpu_training import KernelLayer


class CachedFeatures(nn.Module):
    """Replaces a frozen backbone in training, where the input is its (B, rows, columns, C) features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 3, 1, 2)


class Network(nn.Module):
    """The attribute names are keys of stored models. `max_count` is the largest count in a cell of the labels."""

    def __init__(self, backbone: nn.Module, model: ModelConfig, method: Method, max_count: int) -> None:
        super().__init__()
        # Training on cached features has kernels for the light head, in float32, so a stored model's head is too.
        self._is_light = model.frozen and model.head == "light"
        self.backbone, self.precision = backbone, model.precision
        self.head, width = HEADS[model.head](backbone.channels, model)
        # Built last, so that for one seed all methods start from the same backbone and head.
        self.output = method.output_layer(width, max_count)
        self.loss_parameters = nn.ParameterDict(method.build_loss_parameters())

    def forward(self, inputs: Tensor) -> Tensor:
        if self._uses_kernels(inputs):
            return self._apply_kernels(inputs)
        with autocast_on_cpu(self.precision, inputs.device):
            features = self.backbone(inputs)
        with autocast_on_cpu("float32" if self._is_light else self.precision, inputs.device):
            return self.compute_output(_apply_head(self.head, features))

    def compute_output(self, hidden: Tensor) -> Tensor:
        """Apply the output layer in float32, since a count sums thousands of small outputs."""
        with disable_autocast(hidden.device):
            return self.output(hidden.float())

    def _uses_kernels(self, inputs: Tensor) -> bool:
        is_cached = self._is_light and isinstance(self.backbone, CachedFeatures)
        is_suitable = is_cached and inputs.is_cpu and torch.get_num_threads() == 1  # the kernels use one
        return is_suitable and self._kernel_layers[0] is not None

    def _apply_kernels(self, inputs: Tensor) -> Tensor:
        from trainable.networks.cpu_training import apply_kernel_layers

        head_layers, all_layers = self._kernel_layers
        if all_layers:
            parameters = [*self.head.parameters(), *self.output.parameters()]
            return apply_kernel_layers(all_layers, inputs, parameters).contiguous()  # losses are faster on planes
        assert head_layers  # a method's own output layer must not cost it the fast head, or its timing would be unfair
        return self.compute_output(apply_kernel_layers(head_layers, inputs, list(self.head.parameters())))

    @cached_property
    def _kernel_layers(self) -> "tuple[list[KernelLayer] | None, ...]":
        """Those of the head, and those of the head with the output layer."""
        from trainable.networks.cpu_training import build_kernel_layers

        head = list(self.head.children())
        return build_kernel_layers(head), build_kernel_layers([*head, self.output])


def compute_hidden_features(backbone: nn.Module, head: nn.Module, inputs: Tensor) -> Tensor:
    """Apply the part of a network that all methods share, and that is therefore compiled once for a whole study."""
    return _apply_head(head, backbone(inputs))


def _apply_head(head: nn.Module, features: Tensor) -> Tensor:
    return head(features if features.is_cuda and torch.is_autocast_enabled("cuda") else features.float())


def build_network(model: ModelConfig, method: Method, max_count: int) -> Network:
    """Build a network that takes (B, H, W, 3) bytes, with random weights for a stored model to replace."""
    with torch.random.fork_rng(devices=[]):
        backbone = (
            FeatureProjector(model, is_stored=True) if model.frozen else build_backbone(model, None, is_stored=True)
        )
        return Network(backbone, model, method, max_count)
