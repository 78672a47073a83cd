"""The inputs of the counting losses: their validation, the packing of points, and transfers to and from the device."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from trainable.cells import compute_cell_indices

MAX_HOST_THREADS = 4  # a batch's densest image takes about as long as the rest on three threads


@dataclass(frozen=True)
class PackedPoints:
    """A batch's points, concatenated on the host."""

    xy: np.ndarray  # (N, 2) float64, all finite
    offsets: np.ndarray  # (B + 1,); image b owns xy[offsets[b] : offsets[b + 1]]
    point_counts: np.ndarray  # (B,)
    is_finite: bool  # False where a NaN or an infinity was replaced with 0

    @property
    def image_indices(self) -> np.ndarray:
        """The image that each point belongs to."""
        return np.arange(len(self.point_counts)).repeat(self.point_counts)

    def build_count_map(self, height: int, width: int, stride: int) -> np.ndarray:
        """Return the number of points in each cell, (B, H, W). A point outside the map counts in the nearest cell."""
        cells = self.image_indices * (height * width) + compute_cell_indices(self.xy, (height, width), stride)
        return np.bincount(cells, minlength=len(self.point_counts) * height * width).reshape(-1, height, width)

    def pad(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Rearrange a value for each point, (N, ...), as (B, the largest point count or 1, ...)."""
        shape = len(self.point_counts), max(self.point_counts.max(), 1), *values.shape[1:]
        padded = np.full(shape, fill, values.dtype)
        padded[np.arange(padded.shape[1]) < self.point_counts[:, None]] = values
        return padded

    def iter_padded_groups(self, values: np.ndarray, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
        """Yield groups of images, each with its points' (N, C) `values` as zero-padded (images, n, C) on `device`.

        A GPU gets one group, to save launches. A CPU gets one for each image with points, to save work on padding.
        """
        if device.type != "cpu":
            yield slice(None), to_device(self.pad(values, 0), device)
            return
        for image, (start, stop) in enumerate(pairwise(self.offsets.tolist())):
            if stop > start:
                yield slice(image, image + 1), torch.from_numpy(values[None, start:stop])


def pack_points(points: Sequence[Tensor], batch_size: int) -> PackedPoints:
    """Validate and concatenate each image's (n, 2) points."""
    if len(points) != batch_size:
        raise ValueError(f"points must hold one tensor for each of the {batch_size} images, but holds {len(points)}")
    offsets = [0]
    for image, tensor in enumerate(points):
        if not isinstance(tensor, Tensor) or not (tensor.shape[1:] == (2,) or tensor.shape == (0,)):
            actual = tuple(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            raise ValueError(f"points[{image}] must be an (n, 2) tensor of (x, y) pixels, but is {actual}")
        offsets.append(offsets[-1] + tensor.shape[0])
    xy = torch.cat(tuple(points)).detach().cpu().float().numpy().astype(np.float64).reshape(-1, 2)
    is_finite = bool(np.isfinite(xy).all())
    return PackedPoints(xy if is_finite else np.zeros_like(xy), np.array(offsets), np.diff(offsets), is_finite)


def check_shape(name: str, tensor: Tensor, *axes: str) -> None:
    if tensor.ndim != len(axes) or tensor.numel() == 0:
        raise ValueError(f"{name} must have shape ({', '.join(axes)}) and not be empty, but has {tuple(tensor.shape)}")


def check_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, but is {value}")


def check_not_negative(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, but is {value}")


def nan_unless_finite(total: Tensor, output: Tensor, labels_are_finite: bool = True) -> Tensor:
    """Return `total`, or NaN where `output` or the labels hold a NaN or an infinity. It never waits for a GPU."""
    return total + output.detach().sum() * (0.0 if labels_are_finite else math.nan)


def disable_autocast(device: torch.device) -> AbstractContextManager:
    """Return a context in which matrix products on `device` keep their inputs' type."""
    return torch.autocast(device.type, enabled=False) if torch.amp.is_autocast_available(device.type) else nullcontext()


def count_host_threads(device: torch.device) -> int:
    """Return the threads for a loss's work on the host. A GPU idles meanwhile, so there it takes spare cores too."""
    return min(MAX_HOST_THREADS, os.cpu_count() or 1) if device.type == "cuda" else 1


def to_host(tensor: Tensor) -> np.ndarray:
    """Return a contiguous float32 array. This waits for the device."""
    return tensor.detach().float().contiguous().cpu().numpy()


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Upload `array` through pinned memory, which does not wait for the work that the device has queued."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
