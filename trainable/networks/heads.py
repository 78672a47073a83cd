"""Heads: (B, C, rows, columns) features in, hidden features of the same size out.

A head's builder takes the input's channel count and the `ModelConfig`, and returns the module and its output's.
"""

from torch import nn

from trainable.config import ModelConfig
from trainable.networks.layers import build_conv_relu
from trainable.registry import register_head


@register_head("paper")
def build_paper_head(channels: int, model: ModelConfig) -> tuple[nn.Module, int]:
    layers = [nn.Conv2d(channels, 256, 3, padding=1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(256, 128, 3, padding=1), nn.ReLU(inplace=True)), 128


@register_head("light")
def build_light_head(channels: int, model: ModelConfig) -> tuple[nn.Module, int]:
    """Build a head whose 3×3 convolutions are depthwise, which takes a tenth of a full one's time on a CPU."""
    width = model.width
    layers = [nn.Conv2d(channels, width, 1), nn.ReLU(inplace=True)]
    for dilation in (2**block for block in range(model.depth)):
        layers += [
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, groups=width),
            *build_conv_relu(width, width, 1),
        ]
    return nn.Sequential(*layers), width
