"""The built-in metrics of one image: placement, map quality and localization."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from trainable.localise import count_found
from trainable.registry import METRICS, register_metric

GAME_LEVELS = (1, 2, 3)
RADII = (4, 8)  # pixels
SSIM_WINDOW = 7  # cells


@dataclass
class ScoredImage:
    """The argument of a metric: one test image's prediction and clean labels."""

    count_map: np.ndarray  # (rows, columns): the predicted count in each cell
    true_map: np.ndarray  # (rows, columns): the number of labels in each cell
    points: np.ndarray  # (n, 2) predicted (x, y), in the original image's pixels
    true_points: np.ndarray  # (m, 2) labelled (x, y), in the original image's pixels

    @cached_property
    def normalized_maps(self) -> np.ndarray:
        """The predicted and the true map as (2, rows, columns), blurred by one cell and divided by the true peak."""
        maps = ndimage.gaussian_filter(np.stack([self.count_map, self.true_map]).astype(np.float64), (0, 1, 1))
        return maps / maps[1].max()


def compute_image_metrics(image: ScoredImage, names: Iterable[str] | None = None) -> dict[str, float | None]:
    """Return the value of each metric in `names`, which by default holds every registered one."""
    values = {name: METRICS[name].compute(image) for name in (METRICS if names is None else names)}
    return {name: value if value is None or isinstance(value, int) else float(value) for name, value in values.items()}


def compute_game(predicted: np.ndarray, true: np.ndarray, level: int) -> float:
    """Return the absolute error, summed over a 2^level × 2^level grid whose lines follow the cells' borders."""
    error = predicted.astype(np.float64) - true
    for axis, side in enumerate(error.shape):
        error = np.add.reduceat(error, np.unique(np.arange(2**level) * side // 2**level), axis=axis)
    return float(np.abs(error).sum())


@register_metric("psnr", display_name="PSNR", higher_is_better=True)
def compute_psnr(image: ScoredImage) -> float | None:
    if not image.true_map.any():
        return None
    predicted, true = image.normalized_maps
    return float(-10 * np.log10(max(np.mean((predicted - true) ** 2), 1e-10)))


@register_metric("ssim", display_name="SSIM", higher_is_better=True)
def compute_ssim(image: ScoredImage) -> float | None:
    if not image.true_map.any():
        return None
    predicted, true = image.normalized_maps
    moments = np.stack([predicted, true, predicted**2 + true**2, predicted * true])
    predicted_mean, true_mean, squares, product = ndimage.uniform_filter(moments, (1, SSIM_WINDOW, SSIM_WINDOW))
    mean_squares, mean_product = predicted_mean**2 + true_mean**2, predicted_mean * true_mean
    luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return float(np.mean(luminance * structure))


@register_metric("predicted_points", display_name="Predicted points")
def count_predicted_points(image: ScoredImage) -> int:
    return len(image.points)


def _register_game(level: int) -> None:
    @register_metric(f"game{level}", display_name=f"GAME({level})")
    def compute_image_game(image: ScoredImage) -> float:
        return compute_game(image.count_map, image.true_map, level)


def _register_matched_count(radius: int) -> None:
    @register_metric(f"found_{radius}px", display_name=f"Matched within {radius} px", higher_is_better=True)
    def count_matched_points(image: ScoredImage) -> int:
        return count_found(image.points, image.true_points, radius)


for _level in GAME_LEVELS:
    _register_game(_level)
for _radius in RADII:
    _register_matched_count(_radius)
