"""Small datasets on disk."""

import zlib

import numpy as np
import scipy.io
from PIL import ExifTags, Image

from trainable.data.reading import inspect_dataset, read_dataset

POINTS = [[12.5, 30.25], [150.0, 8.0], [101.75, 77.5]]
SIZE = (160, 80)


def create_parent_directory(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_image(path, size=SIZE, orientation=1):
    """Noise that differs from path to path, so that no two files are copies."""
    noise = np.random.default_rng(zlib.crc32(bytes(path))).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(noise).resize(size, Image.Resampling.NEAREST).save(create_parent_directory(path), exif=exif)
    return path


def write_text(path, text):
    create_parent_directory(path).write_bytes(text.encode())
    return path


def write_pair(image, points=POINTS, **options):
    write_image(image, **options)
    np.save(image.with_suffix(".npy"), np.array(points, dtype=float))


def write_mat(path, **variables):
    scipy.io.savemat(create_parent_directory(path), variables)


def write_shanghai(root, label_directory="ground-truth", points=POINTS, sizes=(2, 1)):
    for split, images in zip(("train", "test"), sizes, strict=True):
        for number in range(1, images + 1):
            write_image(root / f"{split}_data/images/IMG_{number}.jpg")
            cell = np.empty((1, 1), dtype=object)
            cell[0, 0] = {"location": np.array(points), "number": len(points)}
            write_mat(root / f"{split}_data/{label_directory}/GT_IMG_{number}.mat", image_info=cell)


def read_points_by_name(root, classes=()):
    samples = (sample for split in read_dataset(root, classes).splits.values() for sample in split)
    return {sample.name: None if sample.points is None else sample.points.tolist() for sample in samples}


def read_names_by_split(root):
    return {split: [sample.name for sample in samples] for split, samples in read_dataset(root).splits.items()}


def list_errors(root, classes=()):
    return [str(error) for error in inspect_dataset(root, classes).errors]


def list_warnings(root):
    return [str(warning) for warning in inspect_dataset(root).warnings]
