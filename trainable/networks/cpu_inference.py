"""Faster inference on a CPU: folded batch normalization, oneDNN's linear layers, and Winograd's 3×3 convolutions.

PyTorch's CPU convolutions are direct. Winograd's F(4×4, 3×3) needs a quarter of their multiplications (Lavin and Gray,
"Fast Algorithms for Convolutional Neural Networks", 2016), and differs from them by about 1e-5 of the output's range.
"""

import copy
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from trainable.networks.resnet import BasicBlock, ResNetBackbone

MIN_CHANNEL_COUNT = 64  # with fewer, the transforms cost more than the multiplications that they save
MIN_PIXEL_COUNT = 1024
_TIMM_LINEAR_MODULES = ("timm.layers.mlp", "timm.layers.attention")
_MIN_TILES_PER_CHUNK = 400  # a chunk's transformed values should stay in the processor's cache

_INPUT_TRANSFORM = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_TRANSFORM = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


class WinogradConv2d(nn.Module):
    """The result of a 3×3 convolution with stride 1 and padding 1, without gradients."""

    def __init__(self, direct: nn.Conv2d) -> None:
        super().__init__()
        self.direct = direct

    @cached_property
    def _kernels(self) -> Tensor:
        """The (36, in_channels, out_channels) transformed weights."""
        weight = self.direct.weight.detach()
        transform = torch.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM)
        return (transform @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], weight.shape[0])

    def forward(self, inputs: Tensor) -> Tensor:
        batch_size, channels, height, width = inputs.shape
        if batch_size > 1 or height * width < MIN_PIXEL_COUNT:
            return self.direct(inputs)
        padded = functional.pad(inputs[0].permute(1, 2, 0), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        column_count, out_channels = padded.shape[1] // 4, self.direct.out_channels
        output = inputs.new_empty(padded.shape[0] // 4, 4, column_count, 4, out_channels)
        # Overlapping 6-row strips are a strided view, so the vertical transform needs no copy.
        strips = padded.flatten(1).unfold(0, 6, 4).transpose(1, 2)
        output_transform = torch.kron(_OUTPUT_TRANSFORM, _OUTPUT_TRANSFORM)
        step = -(-_MIN_TILES_PER_CHUNK // column_count)
        for strip_chunk, output_chunk in zip(strips.split(step), output.split(step), strict=True):
            rows = torch.bmm(_INPUT_TRANSFORM.expand(len(strip_chunk), 6, 6), strip_chunk)
            tiles = rows.view(len(rows), 6, -1, channels).unfold(2, 6, 4).permute(1, 4, 0, 2, 3).reshape(6, 6, -1)
            products = torch.bmm((_INPUT_TRANSFORM @ tiles).view(36, -1, channels), self._kernels)
            if self.direct.bias is not None:
                products[7] += self.direct.bias  # the output transform adds this frequency to all 16 pixels
            pixels = output_transform @ products.view(36, -1)
            output_chunk.copy_(pixels.view(4, 4, -1, column_count, out_channels).permute(2, 0, 3, 1, 4))
        return output.view(1, -1, 4 * column_count, out_channels)[:, :height, :width].permute(0, 3, 1, 2)


class OneDnnLinear(nn.Module):
    """The result of a linear layer, without gradients. PyTorch's own calls MKL, which skips AVX-512 on AMD."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight.detach()[:, :, None, None], layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        # As a 1×1 convolution on a channels-last view, which copies nothing.
        pixels = inputs.reshape(1, -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)
        outputs = torch.mkldnn_convolution(pixels, self.weight, self.bias, (0, 0), (1, 1), (1, 1), 1)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class SeparableMaxPool(nn.Module):
    """The result of `MaxPool2d(3, 2, 1)` on even sides, without gradients. PyTorch's also writes 64-bit indices."""

    def forward(self, inputs: Tensor) -> Tensor:
        for _ in range(2):
            pooled = torch.maximum(inputs[:, :, ::2], inputs[:, :, 1::2])
            torch.maximum(pooled[:, :, 1:], inputs[:, :, 1:-1:2], out=pooled[:, :, 1:])
            inputs = pooled.transpose(2, 3)
        return inputs


def optimize_for_cpu[M: nn.Module](network: M) -> M:
    """Return a copy of a network in evaluation mode that is faster under ``torch.no_grad`` on a CPU."""
    network = copy.deepcopy(network)
    for backbone in [module for module in network.modules() if isinstance(module, ResNetBackbone)]:
        backbone.pool = SeparableMaxPool()
        for parent in list(backbone.modules()):
            for (name, layer), (next_name, next_layer) in pairwise(list(parent.named_children())):
                if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                    setattr(parent, name, fuse_conv_bn_eval(layer, next_layer))
                    setattr(parent, next_name, nn.Identity())
    # With AVX-512 the direct convolutions were measured faster than Winograd's matrix products.
    capability = torch.backends.cpu.get_cpu_capability()
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            # Only in parents that just call their layers: others may read a layer's attributes.
            if capability == "AVX2" and isinstance(parent, nn.Sequential | BasicBlock) and _supports_winograd(layer):
                setattr(parent, name, WinogradConv2d(layer))  # type: ignore[arg-type]
            elif (
                capability == "AVX512" and type(layer) is nn.Linear and type(parent).__module__ in _TIMM_LINEAR_MODULES
            ):
                setattr(parent, name, OneDnnLinear(layer))
    return network


def _supports_winograd(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and min(layer.in_channels, layer.out_channels) >= MIN_CHANNEL_COUNT
    )
