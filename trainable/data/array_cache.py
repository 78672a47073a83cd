"""Images, decoded and resized once into memory-mapped files that a machine's runs share.

With a frozen backbone the files hold its features instead of pixels.
"""

import warnings
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from trainable.acceleration import is_gpu_acceleration_enabled
from trainable.config import STRIDE
from trainable.data.dataset import Sample
from trainable.data.transforms import ImageTransform
from trainable.parallel import map_images
from trainable.storage.cache import get_or_build_cache_entry
from trainable.storage.hashing import compute_hash

MAX_DEVICE_MEMORY_FRACTION = 0.1  # of a GPU's memory, for the files that one process keeps there


class FeatureExtractor(Protocol):
    key: str  # identifies the function that `extract_features` computes

    def extract_features(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (rows, columns, C) float16 features of (H, W, 3) bytes."""


class ArrayCache:
    def __init__(self, extractor: FeatureExtractor | None, device: torch.device | None = None) -> None:
        self.extractor = extractor
        self.stride = STRIDE if extractor else 1  # pixels for each stored row or column
        self._device = device if device and device.type == "cuda" and is_gpu_acceleration_enabled() else None

    def load_arrays(self, samples: list[Sample], transform: ImageTransform) -> list[Tensor]:
        """Return a read-only (H, W, C) tensor for each sample: on the GPU where the file fits, and else on the host."""
        extractor = self.extractor

        def compute_array(sample: Sample) -> bytes:
            pixels = transform.transform_image(sample.open())
            return (extractor.extract_features(pixels) if extractor else pixels).tobytes()

        def write_arrays(path: Path) -> None:
            with path.open("wb") as file:
                file.writelines(map_images(compute_array, samples, torch.device("cpu")))

        images = [(sample.digest, sample.size) for sample in samples]
        key = compute_hash(images, astuple(transform), extractor and extractor.key)
        path = get_or_build_cache_entry(f"arrays/{key}", write_arrays)
        values = _map_file(path, np.float16 if extractor else np.uint8)
        if self._device:
            values = _upload_file(path, values, self._device)
        sizes = [transform.get_output_size(sample.size) for sample in samples]
        shapes = [(-(-height // self.stride), -(-width // self.stride)) for width, height in sizes]
        areas = [rows * columns for rows, columns in shapes]
        parts = values.view(sum(areas), -1).split(areas)
        return [part.view(*shape, -1) for part, shape in zip(parts, shapes, strict=True)]


@lru_cache(maxsize=32)
def _map_file(path: Path, dtype: type) -> Tensor:
    # Kept open between runs, since mapping the pages again costs as much as reading them.
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # PyTorch has no read-only tensors
        return torch.from_numpy(np.asarray(np.memmap(path, dtype, mode="r")))


_uploaded_files: dict[tuple[Path, torch.device], Tensor] = {}


def _upload_file(path: Path, values: Tensor, device: torch.device) -> Tensor:
    """Return a copy of `values` on `device`, which later runs of this process reuse, or `values` past the budget."""
    if (path, device) not in _uploaded_files:
        budget = MAX_DEVICE_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
        if values.nbytes + sum(tensor.nbytes for tensor in _uploaded_files.values()) > budget:
            return values
        _uploaded_files[path, device] = values.to(device)
    return _uploaded_files[path, device]
