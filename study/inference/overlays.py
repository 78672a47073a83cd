"""Predictions drawn on their image."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from trainable.config import STRIDE

MAX_OVERLAY_SIDE = 4096  # pixels


def draw_density_overlay(image: Image.Image, count_map: np.ndarray, input_size: tuple[int, int]) -> Image.Image:
    """Return the image with its count map. ``input_size`` is the network's input size, which the last cells exceed."""
    overlay = _reduce_image(image)
    peak = max(float(np.quantile(count_map, 0.999)), 0.05)  # the lower bound keeps an empty scene's noise faint
    levels = Image.fromarray((255 * np.sqrt((count_map / peak).clip(0, 1))).astype(np.uint8))
    covered_box = (0, 0, input_size[0] / STRIDE, input_size[1] / STRIDE)
    levels = levels.resize(overlay.size, Image.Resampling.BILINEAR, box=covered_box)
    overlay.paste(ImageOps.colorize(levels, "navy", "yellow", "red"), mask=levels.point(lambda level: level * 0.8))
    return overlay


def draw_points_overlay(image: Image.Image, points: np.ndarray) -> Image.Image:
    """Return the image with a dot at each of the (n, 2) points."""
    overlay = _reduce_image(image)
    draw, radius = ImageDraw.Draw(overlay), max(2, max(overlay.size) / 400)
    for x, y in points * (overlay.width / image.width):
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill="red", outline="white")
    return overlay


def encode_jpeg(image: Image.Image, quality: int = 90) -> bytes:
    """Return the content of a JPEG file."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _reduce_image(image: Image.Image) -> Image.Image:
    return image.reduce(-(-max(image.size) // MAX_OVERLAY_SIDE))
