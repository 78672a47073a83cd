import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.trainable.data.reading.dataset_factories import create_parent_directory, list_errors, list_warnings
from trainable.data.loading import load_data
from trainable.data_config import DataConfig

SIZE = (480, 360)


def write_frame(path, scene_seed, object_seed, scale=1.0, quality=92):
    """Write small objects on a textured background. One ``scene_seed`` is one fixed camera."""
    texture = np.random.default_rng(scene_seed).integers(40, 200, (9, 12, 3), np.uint8)
    image = Image.fromarray(texture).resize(SIZE, Image.Resampling.BICUBIC)
    points = np.random.default_rng(object_seed).uniform(10, 350, (6, 2))
    for point in points:
        ImageDraw.Draw(image).circle(point, 3, fill="white")
    image.resize([round(side * scale) for side in SIZE]).save(create_parent_directory(path), quality=quality)
    np.save(path.with_suffix(".npy"), points * scale)


@pytest.mark.parametrize(("name", "scale", "quality"), [("b.jpg", 1, 40), ("b.png", 0.5, 0), ("b.webp", 1.7, 70)])
def test_reencoded_or_resized_copy_across_splits_is_an_error(tmp_path, name, scale, quality):
    write_frame(tmp_path / "train/a.jpg", 0, 0)
    write_frame(tmp_path / "test" / name, 0, 0, scale, quality)
    (error,) = list_errors(tmp_path)
    assert error.startswith(f"test/{name}: is a re-encoded or resized copy of train/a.jpg")


def test_frames_of_a_fixed_camera_are_not_copies(tmp_path):
    for index in range(12):
        write_frame(tmp_path / f"{'train' if index % 2 else 'test'}/{index}.jpg", 0, index)
    assert list_errors(tmp_path) + list_warnings(tmp_path) == []


def test_copies_stay_in_one_split(tmp_path):
    for index in range(8):
        write_frame(tmp_path / f"{index}_original.jpg", index, index)
        write_frame(tmp_path / f"{index}_small.jpg", index, index, scale=0.6)
    splits = load_data(DataConfig(str(tmp_path))).splits
    assert sum(len({sample.name[0] for sample in samples}) for samples in splits.values()) == 8
