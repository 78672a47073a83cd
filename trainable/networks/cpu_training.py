"""Faster training of small layers on a CPU, where PyTorch spends most of a step on passes over memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from trainable.networks.kernels.depthwise import DepthwiseLayer
from trainable.networks.kernels.pointwise import PointwiseLayer
from trainable.networks.kernels.simd import MAX_LANES

type KernelLayer = PointwiseLayer | DepthwiseLayer


def build_kernel_layers(modules: Sequence[nn.Module]) -> list[KernelLayer] | None:
    """Return the Numba equivalents of a chain of `modules`, or None if one has none.

    There are kernels for 1×1 convolutions, with or without a ReLU after them, and for depthwise 3×3 convolutions.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    layers: list[KernelLayer] = []
    remaining: list[Any] = list(modules)
    while remaining:
        module = remaining.pop(0)
        if not _is_plain_convolution(module) or (layers and layers[-1].out_channels != module.in_channels):
            return None
        if (module.kernel_size, module.padding, module.groups) == ((1, 1), (0, 0), 1):
            has_relu = bool(remaining) and type(remaining[0]) is nn.ReLU
            del remaining[:has_relu]
            layers.append(PointwiseLayer(module.in_channels, module.out_channels, has_relu))
        elif layers and _is_depthwise(module):  # only the pointwise kernel reads float16
            layers.append(DepthwiseLayer(module.in_channels, module.dilation[0]))
        else:
            return None
    return layers


def apply_kernel_layers(layers: Sequence[KernelLayer], features: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the float32, channels-last (B, N, H, W) output of `layers`, on one thread.

    Args:
        layers: The result of `build_kernel_layers`.
        features: The (B, H, W, C) float16 input, which gets no gradient.
        parameters: Each layer's float32 weight and then its bias.
    """
    if (features.dtype, features.shape[3:]) != (torch.float16, (layers[0].in_channels,)):  # no index is checked later
        expected = f"float16 of shape (B, H, W, {layers[0].in_channels})"
        raise ValueError(f"features must be {expected}, but are {features.dtype} of shape {tuple(features.shape)}")
    return _LayerChain.apply(layers, features, *parameters)


def _is_plain_convolution(module: nn.Module) -> bool:
    if type(module) is not nn.Conv2d or module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
        return False
    weight_shape = module.out_channels, module.in_channels // module.groups, *module.kernel_size
    expected = [("weight", weight_shape, torch.float32), ("bias", (module.out_channels,), torch.float32)]
    actual = [(name, value.shape, value.dtype) for name, value in module.named_parameters()]
    return actual == expected and (module.stride, module.padding_mode) == ((1, 1), "zeros")


def _is_depthwise(module: nn.Conv2d) -> bool:
    return (
        module.kernel_size == (3, 3)
        and module.padding == module.dilation == module.dilation[::-1]
        and module.in_channels == module.out_channels == module.groups
        and module.groups % MAX_LANES == 0
    )


class _LayerChain(torch.autograd.Function):
    """All layers as one node. A kernel evicts the interpreter from the caches, so each call between two is slow."""

    @staticmethod
    def forward(context: Any, layers: Sequence[KernelLayer], features: Tensor, *parameters: Tensor) -> Tensor:
        arrays = [parameter.detach().numpy() for parameter in parameters]
        maps = [features.contiguous().numpy().view(np.int16)]
        for layer, weight, bias in zip(layers, arrays[::2], arrays[1::2], strict=True):
            maps.append(layer.apply(maps[-1], weight, bias))
        output = torch.from_numpy(maps[-1].transpose(0, 3, 1, 2))
        if getattr(layers[-1], "has_relu", False):  # its gradient reads the output, which a caller may overwrite
            output = output.clone()
        context.layers, context.weights = layers, arrays[::2]
        context.save_for_backward(*map(torch.from_numpy, maps))
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient: Any = output_gradient.permute(0, 2, 3, 1).contiguous().numpy()
        maps = [tensor.numpy() for tensor in context.saved_tensors]
        gradients: list[np.ndarray] = []
        for index, layer in reversed(list(enumerate(context.layers))):
            weight = context.weights[index]
            gradient, *own = layer.backpropagate(maps[index], weight, maps[index + 1], gradient, index > 0)
            gradients[:0] = own
        return None, None, *map(torch.from_numpy, gradients)
