"""Synthetic crowds, with perspective, clusters, clutter and empty scenes."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 160, 128
EMPTY_FRACTION = 0.08
TEST_FRACTION = 1 / 4
SUPERSAMPLING = 3  # drawn larger and then reduced, for smooth edges


def write_synthetic(directory: Path, image_count: int) -> None:
    """Write `train/` and `test/` directories of images, each with its points in a file beside it."""
    for index in range(image_count):
        split = directory / ("test" if index < image_count * TEST_FRACTION else "train")
        split.mkdir(parents=True, exist_ok=True)
        image, points = draw_scene(np.random.default_rng(index))
        image.save(split / f"{index:05}.png", compress_level=1)
        np.save(split / f"{index:05}.npy", points)


def draw_scene(rng: np.random.Generator, point_count: int | None = None) -> tuple[Image.Image, np.ndarray]:
    """Return an image and its (n, 2) points. It has up to `point_count` people, by default a random number."""
    ground = rng.uniform(70, 190, 3) + rng.normal(0, 22, (4, 5, 3))
    canvas = Image.fromarray(ground.clip(0, 255).astype(np.uint8)).resize(
        (WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING)
    )
    draw = ImageDraw.Draw(canvas)
    nearest_radius = rng.uniform(2.2, 4.0)

    def draw_ellipse(x: float, y: float, half_width: float, half_height: float, color: np.ndarray) -> None:
        box = [SUPERSAMPLING * edge for edge in (x - half_width, y - half_height, x + half_width, y + half_height)]
        draw.ellipse(box, fill=tuple(int(value) for value in color.clip(0, 255)))

    # Clutter has the colors and sizes of people, but not their shape.
    for x, y in rng.uniform(0, (WIDTH, HEIGHT), (rng.integers(5, 50), 2)):
        color = rng.uniform(0, 255, 3) * rng.choice([0.25, 1.0])
        draw_ellipse(x, y, rng.uniform(1, 6), rng.uniform(1, 6), color)

    points = _sample_points(rng, point_count)
    for x, y in points[np.argsort(points[:, 1])]:  # nearer people occlude farther ones
        radius = nearest_radius * (0.4 + 0.6 * y / HEIGHT)
        draw_ellipse(x, y + 2.6 * radius, 1.4 * radius, 2 * radius, rng.uniform(20, 235, 3))
        draw_ellipse(x, y, radius, radius, rng.uniform(10, 60) + rng.normal(0, 6, 3))
        draw_ellipse(x, y + 0.4 * radius, 0.7 * radius, 0.6 * radius, np.array([230, 180, 150]) * rng.uniform(0.5, 1.1))

    pixels = np.asarray(canvas.reduce(SUPERSAMPLING)) * rng.uniform(0.7, 1.15) + rng.normal(0, 5, (HEIGHT, WIDTH, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), points


def _sample_points(rng: np.random.Generator, point_count: int | None) -> np.ndarray:
    if point_count is None:
        point_count = 0 if rng.random() < EMPTY_FRACTION else round(np.exp(rng.uniform(np.log(8), np.log(220))))
    centers = rng.random((rng.integers(1, 6), 2))
    clustered = centers[rng.integers(len(centers), size=point_count)] + rng.normal(0, 0.13, (point_count, 2))
    unit = np.where(rng.random((point_count, 1)) < 0.7, clustered, rng.random((point_count, 2)))
    unit = unit[((unit >= 0) & (unit < 1)).all(axis=1)]
    # The density rises towards the horizon. NumPy's own power rounds differently with AVX-512, which would make the
    # data's fingerprint depend on the processor.
    unit[:, 1] = [math.pow(y, 1.4) for y in unit[:, 1]]
    return unit * (WIDTH, HEIGHT)
