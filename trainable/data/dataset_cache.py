"""The node-local cache of checked datasets. Checking decodes every image, so its result is reused."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trainable.data.dataset import Dataset, Sample
from trainable.data.files import find_files
from trainable.storage.cache import get_or_build_cache_entry
from trainable.storage.hashing import compute_hash, get_file_version

_DECODING_MODULES = ("copies", "dataset", "dataset_cache", "files", "images", "microscopy")


def get_or_read_dataset(directory: Path, options: Any, read: Callable[[], Dataset]) -> Dataset:
    """Return ``read()``, which is called again only if a file, the JSON-like ``options`` or a reader has changed."""
    listing = {str(path): get_file_version(path) for path in find_files(directory) if path.exists()}
    key = compute_hash(listing, options, _compute_reader_source_hash())
    return _load_dataset(get_or_build_cache_entry(f"datasets/{key}.npz", lambda path: _save_dataset(read(), path)))


@cache
def _compute_reader_source_hash() -> str:
    package = Path(__file__).parent
    paths = [*(package / f"{name}.py" for name in _DECODING_MODULES), *sorted(package.glob("reading/**/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _save_dataset(dataset: Dataset, path: Path) -> None:
    """Store all points in one array, and the rest as JSON in which ``points`` is a sample's point count."""

    def describe_sample(sample: Sample) -> dict[str, Any]:
        point_count = None if sample.points is None else len(sample.points)
        return vars(sample) | {"image": str(sample.image), "points": point_count}

    splits = {name: list(map(describe_sample, samples)) for name, samples in dataset.splits.items()}
    points = [sample.points for samples in dataset.splits.values() for sample in samples if sample.points is not None]
    metadata = json.dumps(vars(dataset) | {"splits": splits}).encode()
    with path.open("wb") as file:
        np.savez(file, metadata=np.frombuffer(metadata, np.uint8), points=np.concatenate([np.empty((0, 2)), *points]))


def _load_dataset(path: Path) -> Dataset:
    with np.load(path) as archive:
        metadata, all_points = json.loads(archive["metadata"].tobytes()), archive["points"]
    splits: dict[str, list[Sample]] = {name: [] for name in metadata["splits"]}
    offset = 0
    for name, rows in metadata["splits"].items():
        for row in rows:
            points = None if row["points"] is None else all_points[offset : offset + row["points"]]
            offset += row["points"] or 0
            decoded = {"image": Path(row["image"]), "size": tuple(row["size"]), "points": points}
            splits[name].append(Sample(**row | decoded))
    return Dataset(**metadata | {"splits": splits})
