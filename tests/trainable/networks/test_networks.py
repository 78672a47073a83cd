import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.trainable.configs import build_small_config, build_trainer
from trainable import fit
from trainable.config import ModelConfig
from trainable.data.loading import load_data
from trainable.errors import UserError
from trainable.methods.pixel import Pixel
from trainable.networks import tiles
from trainable.networks.backbones import build_backbone
from trainable.networks.frozen import FrozenBackbone, compute_standardizing_projection
from trainable.networks.network import Network
from trainable.networks.timm_backbones import WindowedTransformer
from trainable.networks.weights import resolve_weights_file
from trainable.registry import BACKBONES, HEADS
from trainable.training.trainer import Trainer

CPU = torch.device("cpu")


def generate_pixels(height, width):
    return torch.from_numpy(np.random.default_rng(0).integers(0, 255, (1, height, width, 3), np.uint8))


def normalize_images(images):
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((images / 255 - mean) / std).permute(0, 3, 1, 2)


@torch.no_grad()
def test_vgg19_with_local_weights_equals_torchvisions(tmp_path):
    from torchvision.models import vgg

    reference = vgg.make_layers(vgg.cfgs["E"])
    save_file({f"features.{key}": value for key, value in reference.state_dict().items()}, tmp_path / "vgg.safetensors")
    expected = torch.nn.UpsamplingBilinear2d(scale_factor=2)(reference[:-1](normalize_images(generate_pixels(48, 64))))
    torch.testing.assert_close(
        build_backbone(ModelConfig("vgg19"), tmp_path / "vgg.safetensors")(generate_pixels(48, 64)), expected
    )


def test_papers_network_lowers_its_loss_on_a_repeated_batch():
    model, train = {"backbone": "vgg19", "head": "paper"}, {"lr": 1e-5, "crop": 32, "schedule": "constant"}
    trainer = build_trainer(method="pixel", data={"synthetic": 6}, model=model, train=train)
    initial_parameters = [parameter.detach().clone() for parameter in trainer.network.parameters()]
    losses = [trainer.train_epoch(0)["loss_total"] for _ in range(4)]
    assert (np.diff(losses) < 0).all()
    assert all(map(torch.Tensor.any, map(torch.sub, trainer.network.parameters(), initial_parameters)))


@torch.no_grad()
def test_timm_model_loads_local_weights(tmp_path):
    reference = timm.create_model("resnet18").eval()
    save_file(reference.state_dict(), tmp_path / "resnet.safetensors")
    stem = reference.maxpool(reference.act1(reference.bn1(reference.conv1(normalize_images(generate_pixels(48, 64))))))
    features = build_backbone(ModelConfig("resnet18"), tmp_path / "resnet.safetensors").train()(generate_pixels(48, 64))
    assert features.shape == (1, 448, 6, 8)
    torch.testing.assert_close(features[:, 64:192], reference.layer2(reference.layer1(stem)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name", [*BACKBONES, "resnet18", "test_efficientnet", "test_convnext", "test_vit", "facebook/dinov2-small"]
)
@pytest.mark.parametrize("input_scale", [1, 0.6])
@torch.no_grad()
def test_backbone_gives_a_cell_for_every_eight_pixels(name, input_scale):
    backbone = build_backbone(ModelConfig(name, input_scale=input_scale), None).eval()
    assert backbone(generate_pixels(35, 73)).shape == (1, backbone.channels, 5, 10)


@pytest.mark.parametrize("name", ["small", "vgg19", "resnet18", "test_efficientnet"])
def test_weights_of_another_model_are_an_error(tmp_path, name):
    save_file({"other": torch.ones(1)}, tmp_path / "other.safetensors")
    with pytest.raises(UserError, match=f"Can't build the backbone {name}"):
        build_backbone(ModelConfig(name), tmp_path / "other.safetensors")


def test_missing_weights_are_an_error(tmp_path):
    (tmp_path / "weights.pth").touch()
    for weights, message in [("weights.pth", "pickles"), ("absent.safetensors", "does not exist")]:
        with pytest.raises(UserError, match=message):
            resolve_weights_file(ModelConfig(weights=str(tmp_path / weights)))
    with pytest.raises(UserError, match="no weights for the backbone 'small'"):
        resolve_weights_file(ModelConfig(backbone="small"))


@torch.no_grad()
@pytest.mark.parametrize("name, size", [("small", (1200, 1500)), ("resnet18", (150, 1900)), ("vgg19", (48, 1500))])
@pytest.mark.parametrize("depth", [1, 3])
def test_tiles_give_the_whole_images_count(name, size, depth):
    torch.manual_seed(0)
    backbone = build_backbone(ModelConfig(name), None)
    network = Network(backbone, ModelConfig(head="light", depth=depth), Pixel(), 1).eval()
    image = generate_pixels(*size)
    whole, joined = network(image), tiles.predict_tiled(network, image[0].numpy(), CPU)
    assert whole.shape == joined.shape
    assert float(joined.abs().sum()) == pytest.approx(float(whole.abs().sum()), rel=0.005)
    if name != "vgg19":  # whose upsampling, with corners aligned, depends on the image's size
        torch.testing.assert_close(joined, whole, atol=1e-4, rtol=1e-3)


def test_frozen_features_are_computed_once_for_all_runs(monkeypatch):
    config = build_small_config(model={"frozen": True})
    fit(config)
    monkeypatch.delattr(FrozenBackbone, "extract_features")
    assert fit(build_small_config(model={"frozen": True}, method="dm_count", seed=5)).status == "completed"


def test_frozen_features_are_centred_on_the_training_images():
    config = build_small_config(model={"frozen": True})
    trainer = Trainer(config, load_data(config.data), CPU)
    features = np.stack(trainer.crop_loader.arrays[0]).astype(np.float32)
    assert np.abs(features.mean((0, 1, 2))).max() < 0.01
    assert np.median(features.std((0, 1, 2))) == pytest.approx(1, abs=0.01)


def test_components_span_the_principal_axes_and_barely_move_with_rounding():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, 4)) @ rng.normal(size=(4, 12)) + rng.normal(0, 0.1, (5000, 12))
    covariance = torch.tensor(np.cov(features.T))
    projection = compute_standardizing_projection(covariance, 4)
    kept = features @ projection.numpy()
    restored = kept @ np.linalg.lstsq(kept, features)[0]
    assert np.std(features - restored) < 0.11
    torch.testing.assert_close(
        compute_standardizing_projection(covariance.float().double(), 4), projection, atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("name", HEADS)
def test_head_keeps_the_map_size_and_reports_its_channels(name):
    head, channels = HEADS[name](7, ModelConfig(width=5, depth=2))
    assert head(torch.randn(2, 7, 3, 9)).shape == (2, channels, 3, 9)


@pytest.mark.parametrize("name", ["hrnet_w18_small", "inception_v3"])
def test_backbone_that_fails_at_some_image_sizes_is_refused(name):
    with pytest.raises(UserError, match=f"model.backbone={name} can't count images of any size"):
        build_backbone(ModelConfig(name), None)


@torch.no_grad()
@pytest.mark.parametrize("size", [(256, 256), (272, 720), (48, 400)])
def test_transformer_windows_put_each_cell_at_its_position(size):
    """Without attention, a token depends on its own patch alone, so windows must equal one pass over the image."""
    options = {"img_size": 256, "patch_size": 8, "depth": 3, "pos_embed": "none"}
    model = timm.create_model("test_vit", **options)
    for block in model.blocks:
        block.attn.proj.weight.zero_()
    backbone, images = WindowedTransformer(model).eval(), torch.randn(1, 3, *size)
    whole = timm.create_model("test_vit", **options | {"img_size": size})
    whole.load_state_dict(model.state_dict())
    expected = torch.cat(whole.forward_intermediates(images, 3, norm=True, intermediates_only=True), 1)
    torch.testing.assert_close(backbone.extract(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("frozen", [False, True])
def test_trained_model_is_the_start_of_fine_tuning(tmp_path, frozen):
    source = fit(build_small_config(method="bm_count", model={"frozen": frozen}))
    source.model.save(path := tmp_path / "model.safetensors")
    model = {"frozen": frozen, "weights": str(path)}
    assert build_trainer(method="bm_count", model=model, seed=9).evaluate_split("test", []).mae == source.test_mae
    other = build_trainer(method="pixel", model=model)
    assert torch.equal(other.network.head[0].weight, source.model.network.head[0].weight)
    with pytest.raises(UserError, match=r"Set model\.width=16"):
        build_trainer(model=model | {"width": 8})
