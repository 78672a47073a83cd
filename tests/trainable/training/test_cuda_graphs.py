"""The GPU's fast paths against the eager ones and the CPU's."""

import numpy as np
import pytest
import torch

from tests.trainable.configs import build_trainer

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.fixture(autouse=True)
def enable_acceleration(monkeypatch):
    monkeypatch.setenv("BMCOUNT_GPU_ACCELERATION", "1")


@pytest.mark.parametrize("method", ["pixel", "noise_aware"])
def test_graphed_training_follows_eager_training(method):
    train = {"mixed_precision": False, "batch_size": 7, "average": 0.2, "lr": 2e-4}  # the last batch is smaller
    eager, graphed = (build_trainer("cuda", method=method, train=train | {"compile": flag}) for flag in (False, True))
    initial = {name: value.clone() for name, value in eager.network.state_dict().items()}
    for epoch in range(3):
        assert graphed.train_epoch(epoch)["loss_total"] == pytest.approx(
            eager.train_epoch(epoch)["loss_total"], rel=0.01
        )
    actual = graphed.network.state_dict()
    for name, expected in eager.network.state_dict().items():
        assert (actual[name] - expected).float().norm() < 0.2 * (initial[name] - expected).float().norm(), name


def test_crops_on_the_device_equal_those_on_the_host():
    train = {"augment": {"scale": {}, "color_jitter": {}}}
    loaders = [build_trainer(device, train=train).crop_loader for device in ("cpu", "cuda")]
    assert loaders[1].arrays[0][0].is_cuda
    for (expected, expected_labels), (actual, labels) in zip(
        *(loader.iter_epoch(0) for loader in loaders), strict=True
    ):
        assert (actual.cpu().int() - expected.int()).abs().max() <= 1
        assert all(map(torch.equal, labels.points, expected_labels.points))


def test_images_past_the_device_budget_are_cropped_on_the_host(monkeypatch):
    monkeypatch.setattr("trainable.data.array_cache.MAX_DEVICE_MEMORY_FRACTION", 0)
    trainer = build_trainer("cuda", data={"synthetic": 13})
    assert trainer.crop_loader.arrays[0][0].is_cpu
    assert np.isfinite(trainer.train_epoch(0)["loss_total"])


def test_fused_vgg_inference_equals_the_plain_layers():
    trainer = build_trainer("cuda", model={"backbone": "vgg19", "head": "paper"})
    pixels = trainer.crop_loader.arrays[0][0][None]
    expected = trainer.network.backbone(pixels)
    with torch.no_grad(), trainer.training_state.autocast():
        actual = trainer.network.backbone(pixels)
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("method", ["bm_count", "hungarian"])
def test_graphed_half_batches_follow_eager_whole_batches(method):
    train = {"mixed_precision": False, "batch_size": 6, "lr": 1e-5}
    changes = {"method": method, "model": {"backbone": "vgg19", "head": "paper"}, "settings": {"count_floor": 0}}
    eager, graphed = (build_trainer("cuda", **changes, train=train | {"compile": flag}) for flag in (False, True))
    for epoch in range(3):
        assert graphed.train_epoch(epoch)["loss_total"] == pytest.approx(
            eager.train_epoch(epoch)["loss_total"], rel=0.02
        )
    assert graphed._should_split_batches()
