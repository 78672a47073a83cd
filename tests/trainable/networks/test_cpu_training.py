"""The kernels for cached features against PyTorch's layers in float64."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from tests.trainable.configs import build_small_config
from trainable import Method
from trainable.config import ModelConfig
from trainable.data.loading import load_data
from trainable.methods import METHODS
from trainable.networks.cpu_training import apply_kernel_layers, build_kernel_layers
from trainable.networks.heads import build_light_head, build_paper_head
from trainable.training.trainer import Trainer

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="the kernels need AVX2"
)


def build_chain(channels, width, depth, output_channels):
    torch.manual_seed(0)
    chain = nn.Sequential(*build_light_head(channels, ModelConfig(width=width, depth=depth))[0])
    chain.append(nn.Conv2d(width, output_channels, 1))
    for layer in chain:
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.bias, std=0.3)
    return chain.to(memory_format=torch.channels_last)


def apply_chain(chain, features):
    return apply_kernel_layers(build_kernel_layers(list(chain)), features, list(chain.parameters()))


# Channel counts that fill no whole vector, and rows of one, two, three and five vectors.
@pytest.mark.parametrize("sizes", [(32, 16, 1, 1), (5, 80, 3, 19)], ids=str)
@pytest.mark.parametrize("shape", [(3, 7, 13), (1, 1, 1), (2, 8, 8), (1, 3, 2)], ids=str)
def test_output_and_gradients_equal_those_of_the_modules(sizes, shape):
    chain = build_chain(*sizes)
    reference, features = copy.deepcopy(chain).double(), torch.randn(*shape, sizes[0]).half()
    actual, expected = apply_chain(chain, features), reference(features.permute(0, 3, 1, 2).double())
    torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=1e-5)

    gradient = torch.randn_like(actual)
    actual.backward(gradient)
    expected.backward(gradient.double())
    for parameter, expected_parameter in zip(chain.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(parameter.grad.double(), expected_parameter.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_feature_that_is_not_finite_reaches_only_its_neighborhood(value):
    features = torch.randn(2, 6, 6, 32).half()
    features[1, 0, 0, 3] = value
    is_finite = apply_chain(build_chain(32, 16, 1, 1), features).isfinite()
    assert (~is_finite).nonzero().tolist() == [[1, 0, y, x] for y in (0, 1) for x in (0, 1)]


def test_other_layers_have_no_kernels():
    pointwise, hooked, extended, resized = (nn.Conv2d(16, 16, 1) for _ in range(4))
    extended.scale, resized.bias = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(3))
    hooked.register_forward_hook(lambda *_: None)
    assert build_kernel_layers([pointwise, nn.ReLU(), pointwise])
    for modules in (
        build_paper_head(16, ModelConfig())[0],
        build_light_head(16, ModelConfig(width=20))[0],
        [pointwise, nn.Softplus()],
        [pointwise, hooked],
        [pointwise, extended],
        [pointwise, resized],
        [pointwise, nn.Conv2d(8, 1, 1)],
        [pointwise, nn.Conv2d(16, 1, 1, bias=False)],
        [pointwise, nn.Conv2d(16, 16, 3, groups=16)],
    ):
        assert build_kernel_layers(list(modules)) is None


def test_features_of_another_width_are_refused():
    with pytest.raises(ValueError, match=r"\(B, H, W, 32\)"):
        apply_chain(build_chain(32, 16, 1, 1), torch.zeros(1, 2, 2, 31).half())


@dataclass(frozen=True)
class InPlaceLoss(Method):
    name = "in_place_loss"

    def loss(self, output, labels):
        total = output.sub_(0.1).square().sum()
        (0.5 * total).backward(retain_graph=True)
        return {"total": total}


@dataclass(frozen=True)
class OwnOutputLayer(METHODS["pixel"]):
    def output_layer(self, channels, max_count):
        return nn.Sequential(nn.Conv2d(channels, 1, 3, padding=1), nn.Softplus())


@pytest.mark.parametrize(
    "method", [METHODS["pixel"](), InPlaceLoss(), OwnOutputLayer()], ids=lambda m: type(m).__name__
)
def test_a_frozen_run_follows_the_same_run_on_pytorch_layers(method, monkeypatch):
    torch.set_num_threads(1)
    config = build_small_config(model={"frozen": True})
    fast, plain = (Trainer(config, load_data(config.data), torch.device("cpu"), method) for _ in range(2))
    monkeypatch.setattr(plain.network, "_uses_kernels", lambda inputs: False)
    assert fast.network._uses_kernels(next(fast.crop_loader.iter_epoch(0))[0])
    for epoch in range(3):
        assert fast.train_epoch(epoch) == pytest.approx(plain.train_epoch(epoch), rel=1e-3)
    assert fast.evaluate_validation().mae == pytest.approx(plain.evaluate_validation().mae, rel=1e-3)
