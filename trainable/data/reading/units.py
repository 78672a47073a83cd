"""Conversion of label coordinates to pixels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trainable.data.microscopy import read_tiff_calibration
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.labels import CoordinateUnit, Labels


def convert_to_pixels(labels: Labels, image: Path, size: tuple[int, int], pixel_size: float | None) -> Labels:
    """Return ``labels`` in the pixels of ``image``, whose (width, height) is ``size``.

    Raises:
        LabelFormatError: If the labels have a physical unit and ``pixel_size`` is None.
    """
    warning = labels.warning
    if labels.unit == CoordinateUnit.RELATIVE:
        points = labels.points * size
    elif pixel_size:
        points = labels.points / pixel_size
    elif labels.unit == CoordinateUnit.PHYSICAL and len(labels.points):
        raise LabelFormatError(
            "has coordinates in a physical unit such as µm; set data.pixel_size to the length of one pixel in that unit"
        )
    elif labels.unit == CoordinateUnit.IMAGEJ and (calibration := read_tiff_calibration(image)):
        points = labels.points * calibration.pixels_per_unit
        # Users often remove a scale that ImageJ derives from a print resolution, and then measure in pixels.
        if not calibration.is_set_in_imagej and (points > np.add(size, 1)).any():
            return labels
        conversion = (
            f"coordinates are converted from {calibration.unit} at {calibration.pixels_per_unit[0]:g} pixels per unit "
            "(data.pixel_size=1 reads them as pixels)"
        )
        warning = "; ".join(filter(None, [warning, conversion]))
    else:
        return labels
    return replace(labels, points=points, unit=CoordinateUnit.PIXEL, warning=warning)
