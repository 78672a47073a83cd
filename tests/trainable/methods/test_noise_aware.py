"""What the noise-aware method learns about its labels."""

import numpy as np
import pytest

from tests.trainable.configs import build_small_config
from tests.trainable.methods.test_contract import LONGER
from trainable import fit


def fit_noise_aware(kind, level, **settings):
    return fit(
        build_small_config(method="noise_aware", noise={"kind": kind, "level": level}, settings=settings, **LONGER)
    )


def compute_count_ratio(result):
    rows = [row for row in result.predictions if row["split"] == "test"]
    return np.sum([row["predicted_count"] for row in rows]) / np.sum([row["true_count"] for row in rows])


@pytest.mark.parametrize("sigma", [6, 12])
def test_estimated_jitter_is_within_half_a_cell(sigma):
    assert fit_noise_aware("jitter_gaussian", sigma).statistics["estimated_jitter_pixels"] == pytest.approx(
        sigma, abs=4
    )


@pytest.mark.parametrize(
    "kind, settings, expected_ratio",
    [
        ("drop", {}, 0.6),
        ("drop", {"known_rate": True}, 1),
        ("drop", {"label_ratio": 0.6}, 1),
        ("drop", {"clean_images": 10}, 1),
        ("spurious", {"known_rate": True}, 1),
    ],
)
def test_count_bias_is_corrected_when_the_rate_is_given_or_estimated(kind, settings, expected_ratio):
    ratio = compute_count_ratio(fit_noise_aware(kind, 0.4, **settings))
    assert ratio / compute_count_ratio(fit_noise_aware("none", 0)) == pytest.approx(expected_ratio, abs=0.1)
