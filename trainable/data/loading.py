"""Loading of the checked, split dataset that a ``DataConfig`` describes."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from trainable.data.dataset import Dataset
from trainable.data.dataset_cache import get_or_read_dataset
from trainable.data.splits import count_dataset_folds, split_dataset
from trainable.data.synthetic import write_synthetic
from trainable.data_config import DataConfig
from trainable.errors import UserError
from trainable.storage.cache import get_or_build_cache_entry
from trainable.storage.hashing import compute_hash
from trainable.storage.uri import is_uri

_DOWNLOAD_THREAD_COUNT = 16


def load_data(config: DataConfig) -> Dataset:
    """Return the dataset with train, val and test splits."""
    return split_dataset(read_dataset_cached(config), config)


def count_folds(config: DataConfig) -> int:
    """Return the number of values of ``data.fold``. Raises ``UserError`` if the dataset states a test split."""
    return count_dataset_folds(read_dataset_cached(config), config)


def read_dataset_cached(config: DataConfig) -> Dataset:
    """Return the dataset with only the splits that it states."""
    from trainable.data.reading import read_dataset
    from trainable.data.reading.formats import READERS

    directory = resolve_data_directory(config)

    def read() -> Dataset:
        return read_dataset(directory, config.classes, format=config.format, pixel_size=config.pixel_size)

    if not all(map(READERS.is_builtin, READERS)):
        return read()  # the cache's key does not cover a plug-in's code
    return get_or_read_dataset(directory, [config.classes, config.format, config.pixel_size], read)


def compute_dataset_fingerprint(dataset: Dataset) -> str:
    """Return a hash that depends on every image, label and split, and not on the dataset's location."""
    return compute_hash(
        {
            split: [(sample.name, sample.digest, _compute_points_digest(sample.points)) for sample in samples]
            for split, samples in dataset.splits.items()
        }
    )


def resolve_data_directory(config: DataConfig) -> Path:
    """Return the local directory of ``config.path``, or of the generated images if there is no path."""
    if config.path is not None:
        return resolve_local_directory(config.path)
    if not (image_count := config.synthetic):
        raise UserError("data.path is not set. Add --set data.path=DIRECTORY.")
    return get_or_build_cache_entry(
        f"synthetic/{compute_hash(image_count)}", lambda directory: write_synthetic(directory, image_count)
    )


def resolve_local_directory(path: str) -> Path:
    """Return ``path`` as an absolute directory. An s3:// URI is downloaded to the cache."""
    if is_uri(path):
        return _download_dataset(path)
    directory = Path(path).expanduser().absolute()
    if not directory.is_dir():
        raise UserError(f"The data directory {directory} {'is a file' if directory.exists() else 'does not exist'}.")
    return directory


def _compute_points_digest(points: np.ndarray | None) -> str | None:
    return None if points is None else hashlib.sha256(points.tobytes()).hexdigest()


def _download_dataset(uri: str) -> Path:
    from trainable.storage.directory import StorageDirectory

    source = StorageDirectory(uri)
    files = {
        info.path.removeprefix(f"{source.root}/"): (info.size, info.mtime_ns)
        for info in source.list_files(recursive=True)
    }
    if not files:
        raise UserError(f"There are no files under data.path={uri!r}.")
    for name in files:
        if ".." in Path(name).parts or name.startswith("/"):
            raise UserError(f"data.path={uri!r} contains the key {name!r}, which is not a plain relative path.")
    directory_name = Path(source.root).name  # a benchmark is recognized by it

    def download(target: Path) -> None:
        mirror = StorageDirectory(target / directory_name)
        missing_names = [name for name in files if not mirror.exists(name)]
        with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
            list(pool.map(lambda name: mirror.write(name, source.read(name)), missing_names))

    return get_or_build_cache_entry(f"mirrors/{compute_hash(uri, files)}", download) / directory_name
