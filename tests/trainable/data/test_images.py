import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from tests.trainable.data.reading.dataset_factories import write_image, write_text
from trainable.data.files import find_images
from trainable.data.images import MAX_IMAGE_BYTES, inspect_image, open_image
from trainable.errors import UserError


def test_find_images_ignores_case_and_hidden_files(tmp_path):
    for name in ("b.JPG", "a/c.Tiff", "a.png", ".hidden.jpg", ".git/d.png", "__MACOSX/e.jpg"):
        write_image(tmp_path / name)
    write_text(tmp_path / "Thumbs.db", "")
    assert find_images(tmp_path) == [tmp_path / name for name in ("a.png", "a/c.Tiff", "b.JPG")]


def test_find_images_follows_links_except_cycles(tmp_path):
    write_image(tmp_path / "elsewhere/a.jpg")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/again").symlink_to(tmp_path / "data")
    assert find_images(tmp_path / "data") == [tmp_path / "data/train/a.jpg"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize(
    ("orientation", "size", "corner"),
    [(1, (64, 32), (2, 2)), (3, (64, 32), (61, 29)), (6, (32, 64), (29, 2)), (8, (32, 64), (2, 61))],
)
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, size, corner):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(path := tmp_path / f"a{suffix}", exif=exif)
    image = open_image(path)
    assert image.size == inspect_image(path).get_size(upright=True) == size
    assert min(image.getpixel(corner)) > 240


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 90, ".jpg", (90, 90, 90)),
        ("1", 1, ".png", (255, 255, 255)),
        ("P", (10, 20, 30), ".png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 255), ".png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), ".png", (255, 255, 255)),
        ("LA", (0, 128), ".png", (127, 127, 127)),
        ("CMYK", (0, 255, 255, 0), ".jpg", (255, 0, 0)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (9, 7), colour).save(path := tmp_path / f"a{suffix}")
    assert inspect_image(path).stored_size == (9, 7)
    assert open_image(path).getpixel((4, 4)) == expected


@pytest.mark.parametrize(("dtype", "suffix"), [("<u2", ".tif"), (">u2", ".tif"), ("<u2", ".png"), ("<f4", ".tif")])
@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_images_are_scaled_and_not_clipped(tmp_path, dtype, suffix, white):
    Image.fromarray(np.array([[0, white // 5, white]], dtype=dtype)).save(path := tmp_path / f"a{suffix}")
    assert np.asarray(open_image(path))[0, :, 1].tolist() == [0, 51, 255]


@pytest.mark.parametrize("read", [open_image, inspect_image])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp"])
def test_truncated_image_error_names_the_file(tmp_path, read, suffix):
    path = write_image(tmp_path / f"cut{suffix}", (300, 200))
    os.truncate(path, path.stat().st_size * 8 // 10)
    with pytest.raises(UserError, match=rf"cut\{suffix}: .*truncated"):
        read(path)


def test_unreadable_file_error_names_the_file(tmp_path):
    with pytest.raises(UserError, match=r"a\.jpg: is not a readable image"):
        open_image(write_text(tmp_path / "a.jpg", "<html>"))
    with pytest.raises(UserError, match=r"b\.jpg: No such file"):
        open_image(tmp_path / "b.jpg")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    png = write_image(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 20_000) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(UserError, match="30,000×20,000 pixels exceeds the limit of 300 megapixels"):
        open_image(tmp_path / "a.png")


def test_too_large_a_file_is_refused(tmp_path):
    os.truncate(write_image(tmp_path / "a.jpg"), MAX_IMAGE_BYTES + 1)
    with pytest.raises(UserError, match="the limit is 2,000 MB"):
        inspect_image(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("error")
def test_100_megapixel_image_is_read_without_warning(tmp_path):
    Image.new("L", (12_000, 8_400)).save(tmp_path / "a.jpg")
    assert inspect_image(tmp_path / "a.jpg").stored_size == (12_000, 8_400)


def test_import_and_decoding_leave_pillows_limit_unchanged(tmp_path):
    open_image(write_image(tmp_path / "a.jpg"))
    assert Image.MAX_IMAGE_PIXELS == 1024**3 // 4 // 3


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("removed_byte_count", [1, 2])
def test_jpeg_without_end_marker_is_read_completely(tmp_path, progressive, removed_byte_count):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", progressive=progressive)
    expected = np.asarray(open_image(path))
    os.truncate(path, path.stat().st_size - removed_byte_count)
    np.testing.assert_array_equal(open_image(path), expected)
    assert inspect_image(path).stored_size == (70, 50)
    os.truncate(path, path.stat().st_size - 40)
    with pytest.raises(UserError, match="truncated"):
        inspect_image(path)


@pytest.mark.parametrize(
    ("axes", "shape", "index", "expected"),
    [
        ("CYX", (2, 6, 8), (1, 2, 3), (0, 255, 0)),
        ("CYX", (5, 6, 8), (4, 2, 3), (0, 255, 255)),
        ("ZYX", (7, 6, 8), (5, 2, 3), (255, 255, 255)),
        ("ZCYX", (3, 3, 6, 8), (1, 2, 2, 3), (0, 0, 255)),
    ],
)
def test_every_channel_and_slice_of_a_tiff_is_visible(tmp_path, axes, shape, index, expected):
    pixels = np.zeros(shape, np.uint16)
    pixels[index] = 900
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": axes})
    image = open_image(path)
    assert (image.size, image.getpixel((3, 2)), image.getpixel((0, 0))) == ((8, 6), expected, (0, 0, 0))


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_16_bit_color_is_stretched_with_one_range(tmp_path, suffix):
    pixels = np.zeros((6, 8, 3), np.uint16)
    pixels[2, 3] = (1020, 204, 0)
    path = tmp_path / f"a{suffix}"
    if suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(pixels))
    else:
        tifffile.imwrite(path, pixels, photometric="rgb", compression="lzw")
    assert open_image(path).getpixel((3, 2)) == (255, 51, 0)


def test_time_series_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((3, 6, 8), np.uint8), imagej=True, metadata={"axes": "TYX"})
    with pytest.raises(UserError, match="is a stack of 3 frames"):
        open_image(tmp_path / "a.tif")
