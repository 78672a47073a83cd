"""Building blocks of backbones and heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainable.config import STRIDE

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_FEATURE_STRIDE = 16


class Backbone(nn.Module):
    """The base class of backbones: (B, H, W, 3) bytes in, (B, channels, ⌈H / 8⌉, ⌈W / 8⌉) features out.

    Args:
        channels: The number of channels that `extract` returns.
        mean: The mean of each color, from 0 to 1, that the input is centered on.
        std: The standard deviation of each color that the input is divided by.
    """

    mean: Tensor
    std: Tensor
    input_scale = 1.0

    def __init__(self, channels: int, mean: tuple = IMAGENET_MEAN, std: tuple = IMAGENET_STD) -> None:
        super().__init__()
        self.channels = channels
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)

    def extract(self, images: Tensor) -> Tensor:
        """Return the (B, channels, H / 8, W / 8) features of normalized (B, 3, H, W) images; 16 divides H and W."""
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Tensor:
        _, height, width, _ = pixels.shape
        # Operands that span a row let a CPU vectorize, which it does not over three channels.
        mean, std = (values.expand(width, 3).contiguous() for values in (self.mean, self.std))
        images = pixels.float().sub_(mean).div_(std).permute(0, 3, 1, 2)
        if height % MAX_FEATURE_STRIDE or width % MAX_FEATURE_STRIDE:
            images = functional.pad(images, (0, -width % MAX_FEATURE_STRIDE, 0, -height % MAX_FEATURE_STRIDE))
        if self.input_scale == 1:
            features = self.extract(images)
        else:
            size = [max(1, round(side * self.input_scale / 16)) * 16 for side in images.shape[2:]]
            features = self.extract(functional.interpolate(images, size, mode="bilinear"))
            features = resize_features(features, (images.shape[2] // STRIDE, images.shape[3] // STRIDE))
        # No negative operands, which ONNX's integer division rounds towards zero.
        return features[:, :, : (height + STRIDE - 1) // STRIDE, : (width + STRIDE - 1) // STRIDE]


def resize_features(features: Tensor, size: tuple[int, int]) -> Tensor:
    """Resample (B, C, rows, columns) features to `size`: by averaging where it divides theirs, and else bilinearly."""
    rows, columns = features.shape[2:]
    if (rows, columns) == size:
        return features
    if rows % size[0] == 0 and columns % size[1] == 0:
        return functional.avg_pool2d(features, (rows // size[0], columns // size[1]))
    return functional.interpolate(features, size, mode="bilinear")


def build_conv_relu(in_channels: int, out_channels: int, kernel_size: int) -> list[nn.Module]:
    """Return a convolution that keeps the map's size, and its ReLU."""
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return [layer, nn.ReLU(inplace=True)]
