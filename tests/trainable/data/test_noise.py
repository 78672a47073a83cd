import numpy as np
import pytest
from scipy import stats

from tests.trainable.data.samples import build_sample
from trainable.config import NoiseConfig
from trainable.data.noise import apply_label_noise, compute_label_ratio, compute_neighbor_distances
from trainable.errors import UserError
from trainable.registry import NOISE_MODELS


@pytest.mark.parametrize("noise", [NoiseConfig("jitter", 0.1), NoiseConfig("jitter_pixels", 20)])
def test_jitter_is_uniform_in_distance_and_direction(noise):
    dx, dy = (apply_label_noise(build_sample([[200, 100]] * 5000), noise, 0) - [200, 100]).T
    assert stats.kstest(np.hypot(dx, dy), stats.uniform(0, 20).cdf).pvalue > 0.01
    assert stats.kstest(np.arctan2(dy, dx), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01


def test_jitter_reflects_at_the_borders():
    moved = apply_label_noise(build_sample([[0, 0], [400, 200]] * 500), NoiseConfig("jitter_pixels", 900), 0)
    assert len(moved) == 1000 and (moved > 0).all() and (moved < [400, 200]).all()


@pytest.mark.parametrize("kind, expected", [("drop", 8000), ("spurious", 12000)])
def test_points_are_dropped_or_added_at_their_rate(kind, expected):
    assert len(apply_label_noise(build_sample([[9, 9]] * 10000), NoiseConfig(kind, 0.2), 0)) == pytest.approx(
        expected, abs=150
    )


def test_noise_differs_between_seeds_and_images():
    noise, first, second = NoiseConfig("jitter", 0.1), build_sample([[50, 50]]), build_sample([[50, 50]], number=2)
    draws = {tuple(apply_label_noise(sample, noise, seed)[0]) for sample in (first, second, first) for seed in (0, 1)}
    assert len(draws) == 4


def build_crowd():
    return build_sample(np.random.default_rng(0).random((4000, 2)) ** 2 * (400, 200))


@pytest.mark.parametrize("name", NOISE_MODELS)
def test_noise_model_contract(name):
    sample, noise = build_crowd(), NoiseConfig(name, 0.3)
    original = sample.points.copy()
    noisy = apply_label_noise(sample, noise, 0)
    assert np.array_equal(sample.points, original) and not np.array_equal(noisy, original)
    assert np.array_equal(noisy, apply_label_noise(sample, noise, 0))
    assert (noisy >= 0).all() and (noisy <= sample.size).all()
    assert len(noisy) / len(original) == pytest.approx(compute_label_ratio(noise), abs=0.02)
    assert np.allclose(apply_label_noise(sample, NoiseConfig(name, 0), 0), original)
    assert apply_label_noise(build_sample([]), noise, 0).shape == (0, 2)
    assert np.isfinite(apply_label_noise(build_sample([[5, 5]]), noise, 0)).all()


def test_gaussian_jitter_is_normal_in_each_axis():
    offsets = apply_label_noise(build_sample([[200, 100]] * 3000), NoiseConfig("jitter_gaussian", 6), 0) - [200, 100]
    assert stats.kstest(offsets.ravel(), stats.norm(0, 6).cdf).pvalue > 0.01


def test_offset_moves_every_point_down():
    assert apply_label_noise(build_sample([[5, 7]]), NoiseConfig("offset", 4), 0).tolist() == [[5, 11]]


def test_head_jitter_is_proportional_to_the_neighbor_distance():
    grid = np.stack(np.meshgrid(np.arange(20), np.arange(20)), -1).reshape(-1, 2)
    sample = build_sample(np.concatenate([grid * 5 + 50, grid * 20 + 300]), size=(800, 800))
    distances = np.hypot(*(apply_label_noise(sample, NoiseConfig("jitter_head", 0.5), 0) - sample.points).T)
    assert [distances[:400].mean(), distances[400:].mean()] == pytest.approx([1.25, 5], rel=0.1)


def test_dense_dropping_favors_dense_regions():
    sample = build_crowd()
    is_kept = np.isin(sample.points[:, 0], apply_label_noise(sample, NoiseConfig("drop_dense", 0.2), 0)[:, 0])
    is_dense = (distances := compute_neighbor_distances(sample.points)) < np.median(distances)
    assert [is_kept[is_dense].mean(), is_kept[~is_dense].mean()] == pytest.approx([0.7, 0.9], abs=0.03)


def test_combined_noise_applies_each_term_at_its_level():
    noise = NoiseConfig("jitter_pixels+drop(0.25)", 20)
    noisy = apply_label_noise(build_sample([[200, 100]] * 4000), noise, 0)
    assert len(noisy) == pytest.approx(3000, abs=100) and compute_label_ratio(noise) == 0.75
    assert np.hypot(*(noisy - [200, 100]).T).max() == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    "kind, message", [("jiter", "Did you mean jitter"), ("jitter+drop(2)", "drop must be below 1")]
)
def test_invalid_noise_is_refused(kind, message):
    with pytest.raises(UserError, match=message):
        NoiseConfig(kind, 0.1).parse_terms()
