"""A labelled dataset, independent of the layout that it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from trainable.data.images import open_image


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its point labels."""

    name: str  # the image's path relative to the dataset directory, with forward slashes
    image: Path
    size: tuple[int, int]  # (width, height) of the image that `open` returns
    digest: str  # SHA-256 of the image file, and of any non-default decoding
    points: np.ndarray | None  # (n, 2) float64 (x, y) in pixels, possibly outside the image; None if unlabelled
    upright: bool = True  # False if the labels ignore the image's EXIF rotation
    original_digest: str | None = None  # the digest of the image that this one is a re-encoded or resized copy of

    @property
    def content_id(self) -> str:
        """A key that an image shares with all of its copies in the dataset."""
        return self.original_digest or self.digest

    def get_points(self) -> np.ndarray:
        """Return the points of a labelled sample."""
        assert self.points is not None, f"{self.name} is unlabelled"
        return self.points

    def open(self) -> Image.Image:
        """Return the image in RGB, in the orientation in which it was labelled."""
        return open_image(self.image, upright=self.upright)


@dataclass(frozen=True)
class Dataset:
    """The samples of each split."""

    layout: str  # a description for display
    benchmark: str | None  # shanghai_a, shanghai_b, ucf_qnrf, nwpu, jhu or ucf_cc_50
    splits: dict[str, list[Sample]]  # keys "train", "val", "test" and "unlabelled", or "all"; sorted by name
    notes: Sequence[str] = ()  # warnings, which do not stop a study
    class_counts: dict[str, int] = field(default_factory=dict)  # the points of each class, selected or not
