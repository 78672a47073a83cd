"""The first three stages of timm's ResNet-18 and ResNet-34, for stored models.

Importing timm takes longer than importing PyTorch, and would dominate `bmcount predict` on a few images. The module
names and the arithmetic are timm's, so a stored state dict loads into either implementation with equal results.
"""

import torch
from torch import Tensor, nn

from trainable.config import STRIDE
from trainable.networks.layers import Backbone, resize_features

# The number of blocks in each stage. These variants all use ImageNet's normalization.
RESNET_DEPTHS = {
    f"resnet{depth}{tag}": block_counts
    for depth, block_counts in ((18, (2, 2, 2)), (34, (3, 4, 6)))
    for tag in ("", ".a1_in1k", ".tv_in1k")
}
_STAGE_WIDTHS = (64, 128, 256)


class BasicBlock(nn.Module):
    """Two 3×3 convolutions with a residual connection. Doubling the channels halves the resolution."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        stride = channels // in_channels
        self.conv1, self.bn1 = nn.Conv2d(in_channels, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels)
        self.conv2, self.bn2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(in_channels, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
            )

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(inputs)).relu_()
        return self.bn2(self.conv2(hidden)).add_(self.downsample(inputs)).relu_()


class ResNetBackbone(Backbone):
    """The stages of stride 4, 8 and 16, resampled to stride 8 and concatenated."""

    def __init__(self, name: str, input_scale: float) -> None:
        super().__init__(sum(_STAGE_WIDTHS))
        self.input_scale = input_scale
        self.model = nn.ModuleDict({"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)})
        self.pool: nn.Module = nn.MaxPool2d(3, 2, 1)
        in_channels = 64
        for number, (width, block_count) in enumerate(zip(_STAGE_WIDTHS, RESNET_DEPTHS[name], strict=True), 1):
            blocks = [BasicBlock(width if index else in_channels, width) for index in range(block_count)]
            self.model[f"layer{number}"], in_channels = nn.Sequential(*blocks), width

    def extract(self, images: Tensor) -> Tensor:
        size = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        features = self.pool(self.model["bn1"](self.model["conv1"](images))).relu_()
        stages = []
        for number in range(1, len(_STAGE_WIDTHS) + 1):
            features = self.model[f"layer{number}"](features)
            stages.append(resize_features(features, size))
        return torch.cat(stages, dim=1)
