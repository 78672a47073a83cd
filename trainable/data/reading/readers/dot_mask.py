"""Dot masks: images of a uniform background with one pixel, or one small dot, for each object."""

from pathlib import Path

import numpy as np
from PIL import Image

from trainable.data.files import IMAGE_SUFFIXES
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.formats import DOT_MASK_FORMAT, register_reader
from trainable.data.reading.labels import (
    Labels,
)

_MAX_FOREGROUND_FRACTION = 0.2
_MAX_COLOR_COUNT = 16
_MERGED_AREA_RATIO = 1.6  # of a dot's area to the median, above which it may be several dots


@register_reader(DOT_MASK_FORMAT, suffixes=IMAGE_SUFFIXES)
def read_dot_mask(path: Path) -> list[Labels]:
    """Return each marked pixel or, if the dots are larger than a pixel, the centroid of each dot."""
    from scipy import ndimage

    foreground = _read_foreground(path)
    rows, columns = np.nonzero(foreground)
    size = foreground.shape[1], foreground.shape[0]
    components = ndimage.label(foreground)[0][rows, columns] - 1
    areas = np.bincount(components)
    if not len(areas) or np.median(areas) <= 2:  # adjacent pixels are then separate objects
        return [Labels(path, np.column_stack([columns, rows]), size=size)]
    centroids = np.column_stack([np.bincount(components, axis) / areas for axis in (columns, rows)])
    merged_count = int((areas > _MERGED_AREA_RATIO * np.median(areas)).sum())
    warning = f"{merged_count} dots are large enough to be several, and each counts once" if merged_count else ""
    return [Labels(path, centroids, size=size, warning=warning)]


def _read_foreground(path: Path) -> np.ndarray:
    """Return the (height, width) mask of the pixels that differ from the background."""
    try:
        with Image.open(path) as image:
            is_lossy = image.format in ("JPEG", "WEBP")
            pixels = np.asarray(image.convert("L") if image.format == "JPEG" else image)
    except (Image.DecompressionBombError, SyntaxError, EOFError) as error:
        raise LabelFormatError(f"is not a readable dot mask ({error})") from None
    pixels = pixels.reshape(*pixels.shape[:2], -1).astype(np.float32)
    background = np.median(pixels[::3, ::3], axis=(0, 1))
    contrast = np.abs(pixels - background).max(axis=2)
    if is_lossy:
        foreground = contrast > max(32, contrast.max() / 2)
        is_mask = (contrast > 32).mean() <= _MAX_FOREGROUND_FRACTION
    else:
        foreground = contrast > 0
        is_mask = (
            foreground.mean() <= _MAX_FOREGROUND_FRACTION
            and len(np.unique(pixels[foreground], axis=0)) <= _MAX_COLOR_COUNT
        )
    if not is_mask:
        raise LabelFormatError(
            "is named like a dot mask, but is not a uniform background with small dots; "
            "density maps, segmentation masks and photos with painted dots are not read"
        )
    return foreground
