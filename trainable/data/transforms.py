"""The deterministic resizing and flipping of an image, and of its points."""

from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class ImageTransform:
    """Sizes are (width, height), and points are (n, 2) arrays of (x, y) pixels."""

    max_side: int | None = None  # a cap on the shorter side, before `scale`
    scale: float = 1.0
    flipped: bool = False

    def get_output_size(self, original_size: tuple[int, int]) -> tuple[int, int]:
        factor = self.scale * min(1.0, (self.max_side or np.inf) / min(original_size))
        return max(1, round(original_size[0] * factor)), max(1, round(original_size[1] * factor))

    def transform_image(self, image: Image.Image) -> np.ndarray:
        """Return the transformed RGB image as (H, W, 3) bytes."""
        if (size := self.get_output_size(image.size)) != image.size:
            image = image.resize(size, Image.Resampling.BICUBIC)
        return np.asarray(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.flipped else image)

    def transform_points(self, points: np.ndarray, original_size: tuple[int, int]) -> np.ndarray:
        """Return the transformed points as float32. Those on or past the border move just inside, so none is lost."""
        size = np.array(self.get_output_size(original_size))
        transformed = points * (size / original_size)
        if self.flipped:
            transformed[:, 0] = size[0] - transformed[:, 0]
        return transformed.clip(0, size - 0.01).astype(np.float32)

    def restore_points(self, points: np.ndarray, original_size: tuple[int, int]) -> np.ndarray:
        """Invert an unflipped transform. The result is clipped to the image, which an edge cell may extend past."""
        return (points * (np.array(original_size) / self.get_output_size(original_size))).clip(0, original_size)
