"""The built-in backbones, and the construction of any backbone from its name and weights."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from trainable.config import ModelConfig
from trainable.errors import UserError
from trainable.networks.layers import Backbone, build_conv_relu
from trainable.networks.resnet import RESNET_DEPTHS, ResNetBackbone
from trainable.registry import BACKBONES, register_backbone


@register_backbone("small")
class SmallBackbone(Backbone):
    """Two strided convolutions, quick to train from scratch on a CPU."""

    def __init__(self) -> None:
        super().__init__(32)
        self.features = nn.Sequential(
            nn.Conv2d(3, 24, 6, stride=4, padding=1, bias=False),
            nn.BatchNorm2d(24),
            nn.ReLU(inplace=True),
            nn.Conv2d(24, 32, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(32),
        )

    def extract(self, images: Tensor) -> Tensor:
        return self.features(images)


@register_backbone("vgg19")
class VGG19(Backbone):
    """VGG-19 without its last pooling, upsampled by 2. Layers are numbered as in torchvision and timm."""

    def __init__(self) -> None:
        super().__init__(512)
        layers: list[nn.Module] = []
        in_channels = 3
        for width, depth in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
            for _ in range(depth):
                layers += build_conv_relu(in_channels, width, 3)
                in_channels = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[:-1])

    def extract(self, images: Tensor) -> Tensor:
        is_fused = images.is_cuda and torch.is_autocast_enabled("cuda") and not torch.is_grad_enabled()
        features = self._extract_fused(images) if is_fused else self.features(images)
        return functional.interpolate(features, scale_factor=2, mode="bilinear", align_corners=True)

    def _extract_fused(self, images: Tensor) -> Tensor:
        """Run each convolution with its bias and ReLU as one cuDNN kernel, which has no backward pass."""
        dtype = torch.get_autocast_dtype("cuda")
        features = images.to(dtype)
        for layer in self.features:
            if isinstance(layer, nn.Conv2d):
                assert layer.bias is not None
                weight, bias = layer.weight.to(dtype), layer.bias.to(dtype)
                features = torch.cudnn_convolution_relu(features, weight, bias, (1, 1), (1, 1), (1, 1), 1)
            elif isinstance(layer, nn.MaxPool2d):
                features = layer(features)
        return features


def build_backbone(
    model: ModelConfig, weights: Path | None, pretrained: bool | None = None, *, is_stored: bool = False
) -> Backbone:
    """Build the backbone that `model` names.

    Args:
        model: The model's settings.
        weights: A safetensors file that must hold every layer. None initializes randomly.
        pretrained: Whether batch statistics stay fixed in training. By default, whether there are `weights`.
        is_stored: Whether a stored model will replace the weights, and the backbone will not be trained.
    """
    try:
        if model.backbone not in BACKBONES:
            if is_stored and model.backbone in RESNET_DEPTHS:
                return ResNetBackbone(model.backbone, model.input_scale)
            from trainable.networks.timm_backbones import build_timm_backbone

            return build_timm_backbone(model, weights, weights is not None if pretrained is None else pretrained)
        backbone = BACKBONES[model.backbone]()
        backbone.input_scale = model.input_scale
        if weights and (missing := backbone.load_state_dict(load_file(weights), strict=False).missing_keys):
            raise RuntimeError(f"it lacks {missing[0]}")
        return backbone
    except (RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        source = f"model.weights={weights}" if weights else "random weights"
        raise UserError(f"Can't build the backbone {model.backbone} from {source}: {cause}") from None
