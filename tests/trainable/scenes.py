"""Datasets on which an output that can die does: sparse scenes, and mostly empty ones."""

import numpy as np

from trainable.data.synthetic import draw_scene

SPARSE_POINT_COUNTS = (1, 6)  # on 320 cells, so that about 1% are occupied


def write_scenes(directory, kind, image_count):
    """Write `image_count` images of `kind` "sparse" or "empty" (75% of them), and return the data section."""
    for index in range(image_count):
        rng = np.random.default_rng(index)
        point_count = (
            rng.integers(*SPARSE_POINT_COUNTS, endpoint=True) if kind == "sparse" else None if index % 4 == 0 else 0
        )
        image, points = draw_scene(rng, point_count)
        split = directory / kind / ("test" if index < image_count // 4 else "train")
        split.mkdir(parents=True, exist_ok=True)
        image.save(split / f"{index:05}.png", compress_level=1)
        np.save(split / f"{index:05}.npy", points)
    return {"path": str(directory / kind), "synthetic": None}
