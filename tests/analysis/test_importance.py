import numpy as np
import pytest

from analysis.importance import UNIT_GRID, fit_gaussian_process


def test_importances_match_an_additive_function_with_known_variances():
    points = np.random.default_rng(0).uniform(size=(60, 3))
    fit = fit_gaussian_process(points, 2 * points[:, 0] + points[:, 2])
    assert fit.compute_importances() == pytest.approx([0.8, 0, 0.2], abs=0.03)
    assert fit.predict_plane(0, 2) == pytest.approx(2 * UNIT_GRID + UNIT_GRID[:, None], abs=0.15)
    assert fit.loo_r_squared > 0.95


def test_categories_have_no_order():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.integers(3, size=60), rng.uniform(size=60)])
    values = (points[:, 0] == 1) + points[:, 1]
    variances = np.array([2 / 9, UNIT_GRID.var()])
    fit = fit_gaussian_process(points, values, [np.arange(3.0), UNIT_GRID])
    assert fit.compute_importances() == pytest.approx(variances / variances.sum(), abs=0.03)


def test_fit_through_noise_has_a_low_r_squared():
    rng = np.random.default_rng(0)
    assert fit_gaussian_process(rng.uniform(size=(60, 3)), rng.normal(size=60)).loo_r_squared < 0.25
