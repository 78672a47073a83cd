import numpy as np
import pytest
import torch
from PIL import Image

from tests.trainable.configs import build_small_config
from tests.trainable.data.samples import build_sample
from trainable.cells import compute_max_cell_count
from trainable.data.array_cache import ArrayCache
from trainable.data.crop_loader import CropLoader
from trainable.data.dataset import Sample
from trainable.data.loading import load_data
from trainable.data.targets import Crop, TrainingImage
from trainable.data.transforms import ImageTransform
from trainable.registry import AUGMENTATIONS


@pytest.mark.parametrize(
    "train",
    [
        *({"scales": [scale]} for scale in (0.75, 1.0, 1.5)),
        {"crop": [48, 96]},
        {"crop": 192},
        {"crop": 192, "enlarge": True},
        {"crop": [144, 64], "augment": {"scale": {"low": 0.7, "high": 2}}},
    ],
)
def test_points_follow_the_pixels_through_resizing_flips_and_crops(tmp_path, train):
    points = np.array([[x, y] for x in (13, 41, 77, 120, 150) for y in (11, 47, 100)])
    pixels = np.zeros((120, 171, 3), np.uint8)
    for x, y in points:
        pixels[y - 2 : y + 3, x - 2 : x + 3] = 255
    Image.fromarray(pixels).save(tmp_path / "dots.png")
    dots = Sample("dots.png", tmp_path / "dots.png", (171, 120), "d0" * 32, points + 0.5)
    batches = CropLoader(build_small_config(train=train), [[dots]], ArrayCache(None))
    under_points = [
        inputs[0, int(y), int(x), 0]
        for epoch in range(30)
        for inputs, labels in batches.iter_epoch(epoch)
        for x, y in labels.points[0]
    ]
    assert len(under_points) > 20 and min(under_points) > 200


@pytest.mark.parametrize("transform", [ImageTransform(), ImageTransform(100), ImageTransform(None, 1.3, True)])
def test_no_head_on_or_past_the_border_is_lost(transform):
    moved = transform.transform_points(np.array([[0, 0], [400, 200], [-3, 100], [405, 7.0]]), (400, 200))
    assert len(moved) == 4 and (moved >= 0).all() and (moved < transform.get_output_size((400, 200))).all()


def test_cap_is_on_the_shorter_side_and_never_enlarges():
    assert ImageTransform(100).get_output_size((400, 200)) == (200, 100) and ImageTransform(300).get_output_size(
        (400, 200)
    ) == (400, 200)


def test_largest_cell_count():
    assert compute_max_cell_count(np.array([[1, 1], [7, 7], [8, 7], [3, 3]]), (40, 20)) == 3
    assert compute_max_cell_count(np.empty((0, 2)), (40, 20)) == 0


def test_cut_head_counts_by_the_fraction_of_its_box_inside():
    points = np.array([[10, 30], [-2, 30], [-9, 30], [30, 30]], np.float32)
    image = TrainingImage(build_sample(points), points)
    image.head_sides = np.array([40.0, 20, 20, 1])
    kept, fractions = Crop(image, (400, 200), points, (64, 64)).select_overlapping_heads(128, 0.3)
    assert kept[:, 0].tolist() == [10, -2, 30] and fractions.tolist() == pytest.approx([0.75, 0.4, 1])


def load_epoch(**train):
    config = build_small_config(train=train)
    return list(CropLoader(config, [load_data(config.data).splits["train"]], ArrayCache(None)).iter_epoch(0))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentation_contract(name):
    plain, first, second = load_epoch(), load_epoch(augment={name: {}}), load_epoch(augment={name: None})
    for (plain_inputs, _), (inputs, labels), (repeated_inputs, _) in zip(plain, first, second, strict=True):
        assert (inputs.shape, inputs.dtype) == (plain_inputs.shape, torch.uint8)
        assert torch.equal(inputs, repeated_inputs) and not torch.equal(inputs, plain_inputs)
        assert all(((points >= 0) & (points < 64)).all() for points in labels.points)


def test_adding_an_augmentation_leaves_the_others_draws_unchanged():
    scaled, both = load_epoch(augment={"scale": {}}), load_epoch(augment={"scale": {}, "color_jitter": {}})
    for (_, expected), (_, actual) in zip(scaled, both, strict=True):
        assert all(map(torch.equal, actual.points, expected.points))


def test_enlarging_a_small_image_adds_no_padding():
    for (inputs, _), (padded, _) in zip(load_epoch(crop=192, enlarge=True), load_epoch(crop=192), strict=True):
        assert not padded[:, 128:].any() and inputs[:, -1].flatten(1).any(1).all()
