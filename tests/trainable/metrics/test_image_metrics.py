import numpy as np
import pytest
from scipy import ndimage

from trainable.cells import build_count_map
from trainable.metrics.image_metrics import ScoredImage, compute_game, compute_image_metrics
from trainable.registry import METRICS


def compute_map_quality(predicted, true):
    return compute_image_metrics(ScoredImage(predicted, true, np.empty((0, 2)), np.empty((0, 2))), ["psnr", "ssim"])


@pytest.mark.parametrize("name", METRICS)
def test_metric_prefers_the_true_map_and_accepts_an_empty_image(name):
    points = np.random.default_rng(0).uniform(0, 128, (50, 2))
    true_map, shifted = build_count_map(points, (16, 16)), np.tile(points[::-1] / 2, (2, 1))
    exact, wrong = (
        compute_image_metrics(ScoredImage(build_count_map(predicted, (16, 16)), true_map, predicted, points), [name])[
            name
        ]
        for predicted in (points, shifted)
    )
    assert exact > wrong if METRICS[name].higher_is_better else exact < wrong
    empty = ScoredImage(np.zeros((2, 2)), np.zeros((2, 2)), np.empty((0, 2)), np.empty((0, 2)))
    assert compute_image_metrics(empty, [name])[name] in (None, 0)


def test_game_sums_the_error_of_each_region():
    predicted, true = np.random.default_rng(0).random((2, 19, 26))
    for level in (1, 2, 3):
        rows, columns = ([side * index // 2**level for index in range(2**level + 1)] for side in (19, 26))
        regions = [np.s_[rows[i] : rows[i + 1], columns[j] : columns[j + 1]] for i, j in np.ndindex(2**level, 2**level)]
        expected = sum(abs(predicted[region].sum() - true[region].sum()) for region in regions)
        assert compute_game(predicted, true, level) == pytest.approx(expected)


def test_game_on_a_map_smaller_than_its_grid():
    assert compute_game(np.array([[1.0, 0]]), np.array([[0.0, 1]]), 3) == 2


def test_point_is_counted_in_its_cell():
    assert build_count_map(np.array([[7.9, 0], [8, 0], [8, 15], [9, 9]]), (2, 3)).tolist() == [[1, 1, 0], [0, 2, 0]]


def test_map_quality_equals_the_definitions_window_by_window():
    predicted, true = np.random.default_rng(0).random((2, 9, 11))
    x, y = ndimage.gaussian_filter(predicted, 1), ndimage.gaussian_filter(true, 1)
    x, y = x / y.max(), y / y.max()
    similarities = []
    for i, j in np.ndindex(x.shape):
        a, b = (np.pad(values, 3, "symmetric")[i : i + 7, j : j + 7].ravel() for values in (x, y))
        covariance = np.cov(a, b, bias=True)[0, 1]
        numerator = (2 * a.mean() * b.mean() + 1e-4) * (2 * covariance + 9e-4)
        similarities.append(numerator / (a.mean() ** 2 + b.mean() ** 2 + 1e-4) / (a.var() + b.var() + 9e-4))
    expected = {"psnr": 10 * np.log10(1 / np.mean((x - y) ** 2)), "ssim": np.mean(similarities)}
    assert compute_map_quality(predicted, true) == pytest.approx(expected)


def test_empty_image_has_no_map_quality():
    assert compute_map_quality(np.ones((4, 4)), np.zeros((4, 4))) == {"psnr": None, "ssim": None}
