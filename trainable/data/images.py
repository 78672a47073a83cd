"""Decoding of image files to 8-bit RGB, as labelling tools display them."""

import hashlib
import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from trainable.data import microscopy
from trainable.errors import UserError

MAX_PIXEL_COUNT = 300_000_000
MAX_IMAGE_BYTES = 2_000_000_000
THUMBNAIL_SIDE = 16

_PILLOW_LIMIT_LOCK = threading.Lock()
_TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")
_EXIF_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_END_MARKER = b"\xff\xd9"


class ImageReadError(UserError):
    """An image file that cannot be decoded."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass(frozen=True)
class ImageMetadata:
    """The properties of an image file that the dataset checks need."""

    stored_size: tuple[int, int]  # (width, height) before any EXIF rotation
    orientation: int  # the EXIF tag: 1 is upright, and 5 to 8 swap width and height
    digest: str
    thumbnail: Image.Image  # greyscale, THUMBNAIL_SIDE pixels square, before any EXIF rotation

    def get_size(self, upright: bool) -> tuple[int, int]:
        """Return (width, height), after the EXIF rotation if ``upright``."""
        width, height = self.stored_size
        return (height, width) if upright and self.orientation >= 5 else (width, height)

    def get_thumbnail(self, upright: bool) -> np.ndarray:
        """Return the thumbnail's pixels, after the EXIF rotation if ``upright``."""
        return np.asarray(_apply_orientation(self.thumbnail, self.orientation if upright else 1))


@dataclass(frozen=True)
class _DecodedImage:
    image: Image.Image
    stored_size: tuple[int, int]
    orientation: int = 1
    is_composite: bool = False  # rendered from several channels, or from more than 8 bits per color
    extent: tuple[float, float, float, float] | None = None  # the area of a reduced JPEG that is not padding


def open_image(path: Path, *, upright: bool = True, min_size: tuple[int, int] | None = None) -> Image.Image:
    """Return the image in 8-bit RGB.

    Args:
        path: A JPEG, PNG, TIFF, BMP or WebP file.
        upright: Whether to apply the EXIF rotation.
        min_size: Permits a JPEG to be decoded faster, at a reduced size of at least this (width, height).

    Raises:
        ImageReadError: If the file is unreadable, truncated or too large.
    """
    with _open_file(path) as file:
        decoded = _decode_image(file, None, min_size)
        return _apply_orientation(convert_to_rgb(decoded.image), decoded.orientation if upright else 1)


def inspect_image(path: Path) -> ImageMetadata:
    """Return the image's metadata. Decodes the whole file, since only that detects truncation."""
    with _open_file(path) as file:
        decoded = _decode_image(file, "L", (2 * THUMBNAIL_SIDE, 2 * THUMBNAIL_SIDE))
        grey = decoded.image if decoded.image.mode == "L" else convert_to_rgb(decoded.image).convert("L")
        thumbnail = grey.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, decoded.extent, 8)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    digest = tag_digest(digest, "composite") if decoded.is_composite else digest
    return ImageMetadata(decoded.stored_size, decoded.orientation, digest, thumbnail)


def tag_digest(digest: str, decoding: str) -> str:
    """Return the digest of a file under a non-default ``decoding``, so that caches keep the two renderings apart."""
    return hashlib.sha256(f"{digest} {decoding}".encode()).hexdigest()


@contextmanager
def _open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open ``path``, and convert any decoder's exception to ``ImageReadError``."""
    try:
        if (size := os.path.getsize(path)) > MAX_IMAGE_BYTES:
            raise UserError(f"the file has {size / 1e6:,.0f} MB, and the limit is {MAX_IMAGE_BYTES / 1e6:,.0f} MB")
        with open(path, "rb") as file:
            yield file
    except UserError as error:
        raise ImageReadError(path, str(error)) from None
    except Exception as error:  # Pillow, tifffile and the codecs raise a dozen types for a corrupt file
        reason = getattr(error, "strerror", None) or f"the image is truncated or corrupt ({error})"
        raise ImageReadError(path, reason) from None


def _decode_image(file: IO[bytes], draft_mode: str | None, min_size: tuple[int, int] | None) -> _DecodedImage:
    header = file.read(32)
    file.seek(0)
    is_tiff = header.startswith(_TIFF_SIGNATURES)
    if is_tiff and (rendered := microscopy.render_tiff(file, _check_pixel_count)):
        return _DecodedImage(rendered[0], rendered[0].size, is_composite=rendered[1])
    file.seek(0)
    image = _read_header(file)
    size = image.size
    if image.format == "PNG" and microscopy.is_deep_color_png(header):
        return _DecodedImage(microscopy.render_deep_color_png(file), size, _read_orientation(image), is_composite=True)
    draft = image.draft(draft_mode, min_size) if min_size else None
    try:
        image.load()
    except OSError:
        if image.format == "JPEG" and (completed := _restore_jpeg_end_marker(file)):
            return _decode_image(completed, draft_mode, min_size)
        raise
    # Pillow rotates a TIFF while loading it, and then removes the tag.
    return _DecodedImage(image, image.size if is_tiff else size, _read_orientation(image), extent=draft and draft[1])


def _read_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Open the image without decoding it, under MAX_PIXEL_COUNT instead of Pillow's lower limit.

    Pillow's limit has no per-call setting, so it is suspended while the header is parsed, and then restored.
    """
    with _PILLOW_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            raise UserError("is not a readable image (JPEG, PNG, TIFF, BMP or WebP)") from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    _check_pixel_count(*image.size)
    return image


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT:
        limit = f"{MAX_PIXEL_COUNT / 1e6:.0f} megapixels"
        raise UserError(f"{width:,}×{height:,} pixels exceeds the limit of {limit}; split the image into tiles")


def _restore_jpeg_end_marker(file: IO[bytes]) -> io.BytesIO | None:
    """Return the JPEG with its end marker appended, or None if pixel data is missing too.

    The decoder reads appended padding only if pixel data is missing, so two different paddings then give two images.
    """
    file.seek(0)
    content = file.read()
    if content.endswith(_JPEG_END_MARKER):
        return None
    content = content.removesuffix(b"\xff")
    first, second = (
        _read_header(io.BytesIO(content + padding * 64 + _JPEG_END_MARKER)).tobytes() for padding in (b"\x00", b"\xaa")
    )
    return io.BytesIO(content + _JPEG_END_MARKER) if first == second else None


def _read_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in _EXIF_TRANSPOSITIONS else 1


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_EXIF_TRANSPOSITIONS[orientation])


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return ``image`` in 8-bit RGB: transparency becomes white, and deeper greyscale is stretched."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(microscopy.stretch_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(image, mask=image)
        return background
    return image if image.mode == "RGB" else image.convert("RGB")
