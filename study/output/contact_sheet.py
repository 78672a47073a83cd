"""An image that shows a sample of a dataset with its points, for a visual check of the coordinates."""

import io
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trainable.data.dataset import Dataset, Sample
from trainable.data.images import open_image
from trainable.errors import UserError
from trainable.storage.output_guard import OutputFile

POINT_COLOR = (255, 40, 40)
_TILE_COUNT, _COLUMN_COUNT = 24, 4
_TILE_SIZE = (480, 360)
_CAPTION_HEIGHT, _GAP = 22, 8


class ContactSheet:
    """A contact sheet's file. The constructor raises ``UserError`` if it may not be written."""

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self._format = Image.registered_extensions().get(path.suffix.lower())
        if self._format not in Image.SAVE:
            raise UserError(f"--sheet {path} has no image suffix; name a .png or .jpg file.")
        self._file = OutputFile(path, "check-data", overwrite=overwrite)

    def write(self, dataset: Dataset) -> None:
        """Draw equally many images of each labelled split, evenly spaced in the order of their point counts."""
        splits = [samples for name, samples in dataset.splits.items() if name != "unlabelled"]
        samples = [sample for split in splits for sample in _select_samples(split, _TILE_COUNT // len(splits))]
        step_x, step_y = _TILE_SIZE[0] + _GAP, _TILE_SIZE[1] + _CAPTION_HEIGHT + _GAP
        column_count, row_count = min(len(samples), _COLUMN_COUNT), math.ceil(len(samples) / _COLUMN_COUNT)
        sheet = Image.new("RGB", (column_count * step_x + _GAP, row_count * step_y + _GAP), "white")
        for index, sample in enumerate(samples):
            row, column = divmod(index, _COLUMN_COUNT)
            sheet.paste(_draw_tile(sample), (_GAP + column * step_x, _GAP + row * step_y))
        buffer = io.BytesIO()
        sheet.save(buffer, self._format, quality=92, subsampling=0)
        self._file.write(buffer.getvalue())


def _select_samples(samples: list[Sample], count: int) -> list[Sample]:
    ordered = sorted(samples, key=lambda sample: len(sample.get_points()))
    return [ordered[round(index)] for index in np.linspace(0, len(ordered) - 1, min(count, len(ordered)))]


def _draw_tile(sample: Sample) -> Image.Image:
    points = sample.get_points()
    scale = min(_TILE_SIZE[0] / sample.size[0], _TILE_SIZE[1] / sample.size[1])
    size = (max(1, round(sample.size[0] * scale)), max(1, round(sample.size[1] * scale)))
    image = open_image(sample.image, upright=sample.upright, min_size=_TILE_SIZE).resize(size)
    draw = ImageDraw.Draw(image)
    radius = 3 if len(points) < 200 else 2 if len(points) < 800 else 1
    for x, y in points * scale:
        draw.circle((x, y), radius, fill=POINT_COLOR, outline="white" if radius == 3 else None)
    tile = Image.new("RGB", (_TILE_SIZE[0], _TILE_SIZE[1] + _CAPTION_HEIGHT), "whitesmoke")
    tile.paste(image, (0, _CAPTION_HEIGHT))
    caption = f"{sample.name[-48:]}: {len(points):,}"
    ImageDraw.Draw(tile).text((4, 3), caption, fill="black", font=ImageFont.load_default(14))
    return tile
