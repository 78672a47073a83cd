"""Images that Pillow would read only in part: multi-channel TIFFs, z-stacks, and color with more than 8 bits."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from trainable.errors import UserError

# ImageJ's default colors of a composite's channels: red, green, blue, grey, cyan, magenta and yellow.
CHANNEL_COLORS = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0))
MAX_DECODED_BYTES = 2_000_000_000
_MAX_UNNAMED_CHANNEL_COUNT = 4  # more pages without axis metadata may be a video or a z-stack
_PILLOW_TIFF_PIXEL_LIMIT = 89_000_000  # above it, Pillow's TIFF decoder warns and then raises


class Calibration(NamedTuple):
    """The physical scale of an image."""

    pixels_per_unit: tuple[float, float]  # along x and y
    unit: str
    is_set_in_imagej: bool  # otherwise it comes from the standard TIFF resolution tags


def stretch_to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Map the minimum to 0 and the maximum to 255, as ImageJ does: a 12-bit camera uses little of 16 bits."""
    values = np.array(pixels, dtype=np.float32)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    values -= values.min()
    values *= 255 / (values.max() or 1)
    return np.rint(values, out=values).astype(np.uint8)


def render_tiff(file: IO[bytes], check_size: Callable[[int, int], None]) -> tuple[Image.Image, bool] | None:
    """Return the image and whether it is a composite, or None for a TIFF that Pillow reads completely.

    A z-stack becomes its maximum projection. ``check_size(width, height)`` is called before any pixel is decoded.
    """
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        if not tiff.series:
            raise ValueError("no image directory")
        series = tiff.series[0]
        sizes = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if size > 1}
        width, height = series.keyframe.imagewidth, series.keyframe.imagelength
        check_size(width, height)
        is_grey = series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        has_alpha = any(series.keyframe.extrasamples)
        is_color = "S" in sizes and (not is_grey or has_alpha)
        plane_axes = [axis for axis in sizes if axis not in "YX" and not (axis == "S" and is_color)]
        is_composite = bool(plane_axes) or (is_color and series.dtype != np.uint8)
        if not is_composite and width * height <= _PILLOW_TIFF_PIXEL_LIMIT:
            return None
        _check_planes({axis: sizes[axis] for axis in plane_axes if axis != "Z"})
        if (byte_count := math.prod(series.shape) * series.dtype.itemsize) > MAX_DECODED_BYTES:
            raise UserError(
                f"decodes to {byte_count / 1e6:,.0f} MB, and the limit is {MAX_DECODED_BYTES / 1e6:,.0f} MB"
            )
        pixels, axes = series.asarray(), series.axes
        colormap = series.keyframe.colormap if series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    if "Z" in axes:
        pixels, axes = pixels.max(axis=axes.index("Z")), axes.replace("Z", "")
    channels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1)).reshape(height, width, -1)
    if colormap is not None and channels.shape[2] == 1:
        channels, is_color = (colormap.T >> 8).astype(np.uint8)[channels[..., 0]], True
    return _render_channels(channels, is_color), is_composite


def is_deep_color_png(header: bytes) -> bool:
    """Return whether a PNG's first 26 bytes declare 16 bits per sample and more than one sample per pixel."""
    return header[24] == 16 and header[25] != 0


def render_deep_color_png(file: IO[bytes]) -> Image.Image:
    """Return a 16-bit color PNG stretched to 8 bits. Pillow would keep only the high byte."""
    import imagecodecs

    file.seek(0)
    return _render_channels(imagecodecs.png_decode(file.read()), is_color=True)


def read_tiff_calibration(path: Path) -> Calibration | None:
    """Return the scale in which ImageJ measures the image, or None if it measures in pixels."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return None
    import tifffile

    with path.open("rb") as file:
        if file.read(2) not in (b"II", b"MM"):
            return None
    with tifffile.TiffFile(path) as tiff:
        imagej_unit, page = (tiff.imagej_metadata or {}).get("unit"), tiff.pages.first
        resolution = page.resolution
        unit = str(imagej_unit or {2: "inch", 3: "cm"}.get(page.resolutionunit, "pixel")).replace("\\u00B5", "µ")
    if unit.startswith("pixel") or min(resolution) <= 0 or resolution == (1, 1):
        return None
    if not imagej_unit and unit == "cm" and resolution[0] >= 10_000:  # ImageJ converts such a scale
        return Calibration((resolution[0] / 10_000, resolution[1] / 10_000), "µm", is_set_in_imagej=False)
    return Calibration(resolution, unit, bool(imagej_unit))


def _check_planes(sizes: dict[str, int]) -> None:
    """Raise ``UserError`` unless the axes in ``sizes`` can only be channels."""
    for axis, size in sizes.items():
        if axis == "T" or (axis not in "CS" and (size > _MAX_UNNAMED_CHANNEL_COUNT or len(sizes) > 1)):
            raise UserError(f"is a stack of {size} frames; save each labelled frame, or a projection, as its own image")


def _render_channels(channels: np.ndarray, is_color: bool) -> Image.Image:
    """Convert (height, width, channel_count) values. Colors share one range, and other channels have their own."""
    channel_count = channels.shape[2]
    if is_color or channel_count == 1:
        colors = channels[..., :3] if channel_count >= 3 else channels[..., 0]
        return Image.fromarray(colors if colors.dtype == np.uint8 else stretch_to_8_bits(colors))
    composite = np.zeros((*channels.shape[:2], 3), np.uint8)
    for index in range(channel_count):
        color = np.array(CHANNEL_COLORS[index % len(CHANNEL_COLORS)], np.uint8)
        np.maximum(composite, stretch_to_8_bits(channels[..., index])[..., None] * color, out=composite)
    return Image.fromarray(composite)
