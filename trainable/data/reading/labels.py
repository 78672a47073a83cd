"""The labels of one image, as every reader returns them."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainable.data.reading.diagnostics import LabelFormatError

MAX_POINT_COUNT = 500_000  # in one image


class CoordinateUnit(StrEnum):
    """The unit of a label file's coordinates."""

    PIXEL = "pixel"
    RELATIVE = "relative"  # fractions of the image's width and height
    PHYSICAL = "physical"  # a length such as µm, which `data.pixel_size` converts
    IMAGEJ = "imagej"  # the unit of the image's calibration if it has one, else pixels


class PointAnnotation(NamedTuple):
    """One labelled object."""

    x: float
    y: float
    class_name: str = ""


@dataclass(frozen=True, eq=False)
class Labels:
    """The points of one image.

    Args:
        file: The label file.
        points: The (n, 2) coordinates as (x, y), from the top left corner.
        classes: The class of each point, or nothing.
        lines: The line number of each point, or nothing.
        image: The image's name or path as the file gives it. If empty, the image has the file's stem.
        line: The number of the first line that names the image.
        subset: The split, as the file names it.
        size: The (width, height) of the image that the labelling tool displayed.
        warning: A description of what the reader ignored.
        unit: The unit of ``points``.
        ignores_exif: Whether the labelling tool displays photos without their EXIF rotation.
    """

    file: Path
    points: np.ndarray
    classes: Sequence[str] = ()
    lines: Sequence[int] | np.ndarray = ()
    image: str = ""
    line: int | None = None
    subset: str = ""
    size: tuple[int, int] | None = None
    warning: str = ""
    unit: CoordinateUnit = CoordinateUnit.PIXEL
    ignores_exif: bool = False

    def __post_init__(self) -> None:
        check_point_count(len(self.points))
        points = np.ascontiguousarray(self.points, dtype=np.float64)  # None becomes NaN
        if points.size and (points.ndim != 2 or points.shape[1] != 2):
            raise LabelFormatError(f"points has the shape {points.shape}; expected (n, 2)")
        object.__setattr__(self, "points", points.reshape(-1, 2))
        if len(self.classes) not in (0, len(points)):
            raise LabelFormatError(f"classes has {len(self.classes)} names for {len(points)} points")
        if not np.isfinite(points).all():
            index = np.flatnonzero(~np.isfinite(points).all(axis=1))[0]
            image = f" of {self.image}" if self.image else ""
            raise LabelFormatError(f"point {index + 1}{image} has a coordinate that is missing, NaN or infinite")

    @classmethod
    def from_annotations(cls, file: Path, annotations: Sequence[PointAnnotation], **fields: Any) -> "Labels":
        """Return the labels with the points and classes of ``annotations``, and the other ``fields``."""
        points = np.array([annotation[:2] for annotation in annotations], dtype=np.float64)
        classes = [str(annotation.class_name).strip() for annotation in annotations]
        return cls(file, points, classes if any(classes) else (), **fields)


def check_point_count(point_count: int) -> None:
    """Raise ``LabelFormatError`` if one image cannot have ``point_count`` points."""
    if point_count > MAX_POINT_COUNT:
        raise LabelFormatError(f"has {point_count:,} points in one image, and the limit is {MAX_POINT_COUNT:,}")


def annotate_box_center(left: Any, top: Any, right: Any, bottom: Any, class_name: str = "") -> PointAnnotation:
    """Return the annotation at the center of a box whose edges are numbers or numeric strings."""
    return PointAnnotation((float(left) + float(right)) / 2, (float(top) + float(bottom)) / 2, class_name)


def parse_image_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return (width, height) as integers, or None if either is missing or zero."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def describe_ignored_shapes(shape_count: int) -> str:
    """Return the warning for ``shape_count`` shapes that are not points, or an empty string for none."""
    return f"shapes other than points are not counted ({shape_count})" if shape_count else ""


def normalize_name(name: str) -> str:
    """Return ``name`` without differences of letter case, Unicode normal form or kind of space."""
    return unicodedata.normalize("NFKC", name).strip().casefold()
