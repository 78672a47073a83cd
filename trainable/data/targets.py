"""The labels of training images, of their crops and of a batch."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trainable.data.dataset import Sample
from trainable.data.noise import HEAD_SIDE_LIMITS, compute_neighbor_distances
from trainable.data.transforms import ImageTransform

MIN_HEAD_FRACTION = 0.3  # of a head's box inside a crop, for it to count there


@dataclass
class TrainingImage:
    sample: Sample
    points: np.ndarray  # with noise, in the original image's pixels
    _transformed_points: dict[ImageTransform, np.ndarray] = field(default_factory=dict)

    def get_transformed_points(self, transform: ImageTransform) -> np.ndarray:
        """Return the points as (2, n): a row of x and a row of y, on which NumPy is several times faster."""
        if transform not in self._transformed_points:
            self._transformed_points[transform] = transform.transform_points(self.points, self.sample.size).T.copy()
        return self._transformed_points[transform]

    @cached_property
    def head_sides(self) -> np.ndarray:
        """The estimated side of each head, in the original image's pixels."""
        return compute_neighbor_distances(self.points)


@dataclass
class Crop:
    image: TrainingImage
    image_size: tuple[float, float]  # the whole image's (width, height), at the crop's magnification
    all_points: np.ndarray  # the whole image's (n, 2) points, measured from the crop's corner
    size: tuple[int, int]  # (width, height)

    @property
    def scale(self) -> float:
        """The crop's pixels for each pixel of the original image."""
        return self.image_size[0] / self.image.sample.size[0]

    def select_points(self) -> np.ndarray:
        """Return the (n, 2) points inside the crop."""
        x, y = self.all_points.T
        is_inside = (x >= 0) & (x < self.size[0]) & (y >= 0) & (y < self.size[1])
        return self.all_points.take(np.flatnonzero(is_inside), axis=0)

    def select_overlapping_heads(self, max_side: float, min_fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads with at least `min_fraction` of their boxes inside the crop, and those fractions."""
        sides = (self.image.head_sides * self.scale).clip(HEAD_SIDE_LIMITS[0], max_side).astype(np.float32)
        fractions = np.ones_like(sides)
        for centers, length in zip(self.all_points.T, self.size, strict=True):
            fractions *= ((centers + sides / 2).clip(0, length) - (centers - sides / 2).clip(0, length)) / sides
        is_kept = fractions >= min_fraction
        return self.all_points[is_kept], fractions[is_kept]


class BatchTargets:
    """The `labels` argument of `Method.loss`. Its points stay on the CPU.

    Attributes:
        points: For each crop, the (n, 2) points inside it, as (x, y) pixels.
        progress: The fraction of the run that is done.
        shorter_sides: For each crop, the shorter side of its whole image, in the crop's pixels.
        parameters: The tensors of `Method.build_loss_parameters`, on the network's device.
    """

    def __init__(self, crops: list[Crop], progress: float) -> None:
        self._crops = crops
        self.progress = progress
        self.points = [torch.from_numpy(crop.select_points()) for crop in crops]
        self.shorter_sides = [min(crop.image_size) for crop in crops]
        self.parameters: Mapping[str, Tensor] = {}

    @classmethod
    def from_points(cls, points: Sequence[np.ndarray], side: int, progress: float) -> Self:
        """Return the targets of whole square images of `side` pixels, from each one's (n, 2) points."""
        size = side, side
        images = [TrainingImage(Sample("", Path(), size, "", image_points), image_points) for image_points in points]
        return cls([Crop(image, size, image.points.astype(np.float32), size) for image in images], progress)

    def select(self, indices: Iterable[int]) -> Self:
        """Return the targets of the crops at `indices`."""
        selected, indices = copy.copy(self), list(indices)
        selected._crops, selected.points = [self._crops[i] for i in indices], [self.points[i] for i in indices]
        selected.shorter_sides = [self.shorter_sides[index] for index in indices]
        return selected

    @property
    def point_count(self) -> int:
        """The number of points inside all crops."""
        return sum(map(len, self.points))

    @property
    def image_heights(self) -> list[float]:
        """For each crop, the height of its whole image, in the crop's pixels."""
        return [crop.image_size[1] for crop in self._crops]

    def cut_heads(
        self, max_side: float = HEAD_SIDE_LIMITS[1], min_fraction: float = MIN_HEAD_FRACTION
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return, for each crop, the heads whose boxes overlap it, and the fraction of each box that is inside.

        Args:
            max_side: The upper bound of a box's side, in pixels.
            min_fraction: A head with less of its box inside is omitted.
        """
        points, fractions = zip(*(crop.select_overlapping_heads(max_side, min_fraction) for crop in self._crops))  # noqa: B905
        return list(map(torch.from_numpy, points)), list(map(torch.from_numpy, fractions))
