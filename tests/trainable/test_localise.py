import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tests.trainable.losses.cases import examples, seeds
from trainable.localise import count_found, points_from_map
from trainable.losses.pixel import build_gaussian_map


@examples
@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([0, 0.01, 0.3, 6]), st.sampled_from([1, 20]), seeds)
def test_map_gives_its_rounded_sum_of_points_inside_the_image(height, width, scale, power, seed):
    count_map = scale * np.random.default_rng(seed).random((height, width)) ** power
    before = count_map.copy()
    points = points_from_map(count_map)
    assert points.shape == (round(count_map.sum()), 2)
    assert ((points > 0) & (points < [8 * width, 8 * height])).all()
    assert (count_map == before).all()


def test_peaks_give_their_cells_centres():
    count_map = np.zeros((4, 9), np.float32)
    count_map[1, 7], count_map[3, 0], count_map[0, 0] = 2, 0.8, -5
    assert points_from_map(count_map, stride=4) == pytest.approx(np.array([[30, 6], [30, 6], [2, 14]]))


def test_blobs_give_their_centres_to_a_fraction_of_a_cell():
    true_points = np.array([[24.0, 24], [70, 29], [43, 75], [101, 66]])
    count_map = build_gaussian_map([torch.from_numpy(true_points)], (12, 16), 6, 8)[0].numpy()
    assert count_found(points_from_map(count_map), true_points, 1) == 4


def test_diverged_map_gives_a_bounded_number_of_points():
    assert points_from_map(np.array([[1, np.nan]])).shape == (0, 2)
    assert points_from_map(np.full((2, 3), 1e30)).shape == (2 * 3 * 64, 2)


@examples
@given(st.integers(0, 40), st.integers(0, 40), st.sampled_from([0, 1, 4, 5]), seeds)
def test_number_found_is_the_largest_matching(predicted, true, radius, seed):
    rng = np.random.default_rng(seed)
    predicted, true = (rng.integers(20, size=(count, 2)).astype(float) for count in (predicted, true))
    near = cdist(predicted, true) <= radius  # whole numbers give coincident points, and distances of exactly the radius
    assert count_found(predicted, true, radius) == near[linear_sum_assignment(near, maximize=True)].sum()


def test_non_finite_point_is_never_matched():
    assert count_found(np.array([[np.nan, 0], [1, 1]]), np.ones((2, 2)), 4) == 1
    assert count_found(np.array([[np.inf, 0]]), np.ones((2, 2)), 4) == 0


def test_bad_shapes_raise_value_error():
    with pytest.raises(ValueError, match=r"\(H, W\)"):
        points_from_map(np.ones((1, 4, 4)))
    with pytest.raises(ValueError, match=r"\(n, 2\)"):
        count_found(np.ones((2, 3)), np.ones((2, 3)), 4)
