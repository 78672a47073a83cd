from dataclasses import asdict

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from trainable import load_model
from trainable.config import ModelConfig, RunConfig
from trainable.data.synthetic import draw_scene
from trainable.inference.predictor import Predictor
from trainable.methods import build_method
from trainable.networks.backbones import build_backbone
from trainable.networks.network import build_network
from trainable.networks.resnet import RESNET_DEPTHS
from trainable.parallel import map_images

SMALL_MODEL = {"backbone": "small", "weights": "random", "head": "light", "width": 8}


def build_predictor(method="pixel", model=SMALL_MODEL, max_side=None):
    """Return an untrained model whose count depends strongly on the image."""
    config = RunConfig.from_dict({"method": method, "model": model, "data": {"max_side": max_side}})
    torch.manual_seed(0)
    network = build_network(config.model, build_method(config), 3)
    torch.nn.init.normal_(network.output.weight, std=0.3)
    if config.model.frozen:
        torch.nn.init.normal_(network.backbone.projection, std=0.1)
    stored_config = asdict(config) | {"settings": asdict(build_method(config))}
    return Predictor(network.state_dict(), {"config": stored_config, "max_count": 3, "seen_images": []})


def draw_image(size):
    return draw_scene(np.random.default_rng(1))[0].resize(size)


def test_saved_model_loads_from_a_file_or_its_directory(tmp_path):
    predictor, image = build_predictor(), draw_image((90, 70))
    predictor.save(tmp_path / "model.safetensors")
    for source in (tmp_path / "model.safetensors", str(tmp_path)):
        assert load_model(source).predict(image).count == predictor.predict(image).count


def test_pil_image_is_converted_like_its_file(tmp_path):
    image = Image.fromarray(np.asarray(draw_image((90, 70)).convert("L")).astype(np.uint16) * 16)
    image.save(tmp_path / "a.png")
    predictor = build_predictor()
    assert predictor.predict(image).count == predictor.predict(tmp_path / "a.png").count


@pytest.mark.parametrize(
    "options",
    [
        {"method": "bm_count", "max_side": 100},
        {"method": "hungarian", "model": SMALL_MODEL | {"backbone": "resnet18", "frozen": True, "components": 16}},
    ],
    ids=["small", "frozen resnet18"],
)
def test_onnx_counts_equal_predict_at_any_size(tmp_path, options):
    predictor = build_predictor(**options)
    predictor.save(tmp_path / "model.onnx")
    assert b"trainable/" not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for size in [(64, 48), (333, 207), (129, 400), (9, 7), (1300, 90)]:
        expected = predictor.predict(image := draw_image(size))
        count, count_map = session.run(None, {"image": np.asarray(image)[None]})
        assert count[0] == pytest.approx(expected.count, rel=1e-3)
        assert count_map[0].shape == expected.count_map.shape


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet34"])
def test_stored_resnet_equals_timm(name):
    model = ModelConfig(name, "random")
    expected, actual = build_backbone(model, None).eval(), build_backbone(model, None, is_stored=True).eval()
    assert type(expected) is not type(actual)
    for tensor in expected.state_dict().values():
        if tensor.dim() == 1:  # timm initializes each block as the identity
            tensor.uniform_(0.5, 1)
    actual.load_state_dict(expected.state_dict())
    pixels = torch.from_numpy(np.array(draw_image((75, 50))))[None]
    assert torch.equal(actual(pixels), expected(pixels))


def test_stored_resnets_use_timms_normalization():
    import timm

    configs = [timm.get_pretrained_cfg(name) for name in RESNET_DEPTHS]
    assert {(config.mean, config.std) for config in configs} == {((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}


def test_concurrent_inference_keeps_order_and_thread_count():
    predictor, images = build_predictor(), [draw_image((40 + 8 * index, 40)) for index in range(9)]
    expected = [predictor.predict(image).count for image in images]
    torch.set_num_threads(2)
    try:
        assert [item.count for item in map_images(predictor.predict, images, predictor.device)] == expected
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
