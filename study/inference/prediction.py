"""Counting of unlabelled images, and the files that `bmcount predict` writes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from study.inference.overlays import draw_density_overlay, draw_points_overlay, encode_jpeg
from study.inference.point_formats import ImagePoints, PointFormat, format_point_files
from study.output.csv_writer import format_csv
from trainable.data.files import IMAGE_SUFFIXES, find_images
from trainable.data.images import ImageReadError, open_image
from trainable.errors import DivergenceError, UserError
from trainable.storage.directory import StorageDirectory
from trainable.storage.output_guard import OutputGuard
from trainable.text import escape_undecodable

if TYPE_CHECKING:
    from trainable.inference.predictor import Predictor

COUNTS_FILE_NAME = "counts.csv"
DENSITY_SUFFIX, POINTS_SUFFIX = ".density.jpg", ".points.jpg"
_MAX_BUFFERED_BYTES = 64_000_000  # of overlays; each write also rewrites the manifest


@dataclass(frozen=True)
class ImageResult:
    """The outcome for one image. ``count`` is None if there is an ``error``."""

    name: str
    count: float | None
    error: str | None = None
    points: ImagePoints | None = None
    overlays: dict[str, bytes] = field(default_factory=dict)


def find_input_images(sources: list[Path]) -> dict[str, Path]:
    """Return the images in ``sources``, each named by its path below the directory that contains all sources."""
    paths: list[Path] = []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source} does not exist.")
        images = find_images(source) if source.is_dir() else [source]
        if not images:
            raise UserError(f"{source} contains no image ({', '.join(IMAGE_SUFFIXES)}).")
        paths += images
    root = os.path.commonpath([os.path.abspath(source if source.is_dir() else source.parent) for source in sources])
    return {escape_undecodable(Path(os.path.relpath(path, root)).as_posix()): path for path in paths}


class PredictionJob:
    """One call of `bmcount predict`. The constructor raises ``UserError`` if an output file may not be replaced.

    Args:
        images: The path of each image, by name.
        output_directory: The directory for all output files.
        draws_density: Whether to write a density overlay for each image.
        point_format: The format of the points, or None to compute only counts.
        overwrite: Whether to replace files that the command did not write, or that were modified since.
    """

    def __init__(
        self,
        images: dict[str, Path],
        output_directory: Path,
        *,
        draws_density: bool = False,
        point_format: PointFormat | None = None,
        overwrite: bool = False,
    ) -> None:
        self.images, self.draws_density, self.point_format = images, draws_density, point_format
        if output_directory.is_file():
            raise UserError(f"--out {output_directory} is a file; expected a directory.")
        self._guard = OutputGuard(StorageDirectory(output_directory), "predict", overwrite=overwrite)
        suffixes = [DENSITY_SUFFIX] * draws_density + [POINTS_SUFFIX] * bool(point_format)
        point_files = format_point_files([], point_format, "") if point_format else {}
        self._guard.check_writable(
            [COUNTS_FILE_NAME, *point_files, *(name + end for name in images for end in suffixes)]
        )

    def iter_results(self, predictor: "Predictor") -> Iterator[ImageResult]:
        """Yield each image's result, and write the files. An unreadable image gets an empty count."""
        from trainable.parallel import map_images

        counts, located_images = [], []
        files: dict[str, bytes] = {}
        buffered_bytes = 0
        for result in map_images(
            lambda name: self._process_image(predictor, name), list(self.images), predictor.device
        ):
            counts.append((result.name, result.count))
            located_images += [result.points] if result.points else []
            files |= result.overlays
            buffered_bytes += sum(map(len, result.overlays.values()))
            if buffered_bytes > _MAX_BUFFERED_BYTES:
                self._guard.write_files(files)
                files, buffered_bytes = {}, 0
            yield result
        if self.point_format:
            classes = predictor.config.data.classes
            files |= format_point_files(
                located_images, self.point_format, str(classes[0]) if len(classes) == 1 else "object"
            )
        self._guard.write_files(files | {COUNTS_FILE_NAME: format_csv(["image", "count"], counts)})
        self._guard.remove_stale_files()

    def _process_image(self, predictor: "Predictor", name: str) -> ImageResult:
        try:
            image = open_image(self.images[name])
            prediction = predictor.predict(image, locate=self.point_format is not None)
        except ImageReadError as error:
            return ImageResult(name, None, str(error))
        except DivergenceError as error:
            return ImageResult(name, None, f"{self.images[name]}: {error}")
        overlays, points = {}, None
        if self.draws_density:
            input_size = predictor.transform.get_output_size(image.size)
            overlays[name + DENSITY_SUFFIX] = encode_jpeg(draw_density_overlay(image, prediction.count_map, input_size))
        if prediction.points is not None:
            points = ImagePoints(name, image.size, prediction.points)
            overlays[name + POINTS_SUFFIX] = encode_jpeg(draw_points_overlay(image, prediction.points))
        return ImageResult(name, prediction.count, points=points, overlays=overlays)
