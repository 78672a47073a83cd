import pytest
import torch
from torch import nn

from trainable.config import ModelConfig
from trainable.networks.backbones import VGG19, build_backbone
from trainable.networks.cpu_inference import OneDnnLinear, SeparableMaxPool, WinogradConv2d, optimize_for_cpu
from trainable.networks.resnet import ResNetBackbone


@pytest.mark.parametrize("size", [(32, 32), (33, 47), (1, 1100), (130, 62)])
@pytest.mark.parametrize("has_bias", [False, True])
@torch.no_grad()
def test_winograd_equals_direct_convolution(size, has_bias):
    torch.manual_seed(0)
    layer, inputs = nn.Conv2d(5, 7, 3, padding=1, bias=has_bias), torch.randn(1, 5, *size)
    torch.testing.assert_close(WinogradConv2d(layer)(inputs), layer(inputs), atol=3e-5, rtol=0)


@pytest.mark.parametrize("factory", [VGG19, lambda: ResNetBackbone("resnet18", 1.0)], ids=["vgg19", "resnet18"])
@torch.no_grad()
def test_optimized_backbone_gives_the_same_features(factory, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    torch.manual_seed(0)
    backbone, pixels = factory().eval(), torch.randint(256, (1, 131, 150, 3), dtype=torch.uint8)
    for name, tensor in backbone.state_dict().items():
        if "running" in name:
            tensor.uniform_(0.5, 1)
    optimized, expected = optimize_for_cpu(backbone), backbone(pixels)
    layer_types = {type(module) for module in optimized.modules()}
    assert WinogradConv2d in layer_types and nn.BatchNorm2d not in layer_types
    torch.testing.assert_close(optimized(pixels), expected, atol=1e-4 * expected.abs().max(), rtol=0)


@pytest.mark.parametrize("name", ["test_convnext", "test_vit"])
@torch.no_grad()
def test_onednn_linear_layers_give_the_same_features(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    backbone = build_backbone(ModelConfig(name), None).eval()
    for parameter in backbone.parameters():
        parameter.normal_(std=0.2)  # ConvNeXt's initial layer scale would hide its linear layers
    pixels = torch.randint(256, (2, 48, 80, 3), dtype=torch.uint8)
    optimized, expected = optimize_for_cpu(backbone), backbone(pixels)
    assert any(isinstance(module, OneDnnLinear) for module in optimized.modules())
    torch.testing.assert_close(optimized(pixels), expected, atol=1e-4 * expected.abs().max(), rtol=0)


@pytest.mark.parametrize("size", [(2, 2), (8, 24), (10, 6)])
def test_separable_max_pool_equals_pytorchs(size):
    inputs = torch.randn(2, 5, *size, generator=torch.Generator().manual_seed(0))
    assert torch.equal(SeparableMaxPool()(inputs), nn.MaxPool2d(3, 2, 1)(inputs))
