"""A Gaussian process through a search's trials, and the fraction of its variance that each setting explains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

UNIT_GRID = np.linspace(0, 1, 25)
LENGTH_SCALES = (0.15, 0.3, 0.6, 1.5, 5.0)
NOISE_VARIANCES = (0.02, 0.1, 0.3, 1.0)
MAX_TRIAL_COUNT = 200  # a fit is cubic in the trial count


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the pairwise squared distances. Categories are coded as integers, so any two are at distance 1."""
    return np.minimum((first[:, None] - second) ** 2, 1)


@dataclass(frozen=True)
class GaussianProcessFit:
    """The posterior mean of a Gaussian process. Its kernel is a product, so each setting is averaged out separately."""

    kernels: list[np.ndarray]  # for each setting, shape (grid points, trials)
    weights: np.ndarray  # (trials,)
    offset: float
    loo_r_squared: float  # leave-one-out

    def _average_over_others(self, *settings: int) -> np.ndarray:
        means = np.array([kernel.mean(axis=0) for kernel in self.kernels])
        return self.weights * np.delete(means, settings, axis=0).prod(axis=0)

    def compute_importances(self) -> np.ndarray:
        """Return each setting's main effect as a fraction of the total variance. The remainder is interaction."""
        second_moments = np.prod([kernel.T @ kernel / len(kernel) for kernel in self.kernels], axis=0)
        total = self.weights @ second_moments @ self.weights - self._average_over_others().sum() ** 2
        effects = [(kernel @ self._average_over_others(index)).var() for index, kernel in enumerate(self.kernels)]
        return np.array(effects) / total

    def predict_plane(self, x_setting: int, y_setting: int) -> np.ndarray:
        """Return the fit on the grids of two settings, averaged over the others, shape (y grid, x grid)."""
        weights = self._average_over_others(x_setting, y_setting)
        return self.offset + (self.kernels[y_setting] * weights) @ self.kernels[x_setting].T


def fit_gaussian_process(
    points: np.ndarray, values: np.ndarray, grids: Sequence[np.ndarray] | None = None
) -> GaussianProcessFit:
    """Fit `values` at `points`, with the length scales and noise that maximize the marginal likelihood.

    Args:
        points: Shape (trials, settings). Numbers are scaled to [0, 1], and categories are coded 0, 1, 2, ...
        values: Shape (trials,), not all equal.
        grids: For each setting, the values that it is averaged over. By default `UNIT_GRID`.
    """
    kept = np.linspace(0, len(values) - 1, min(len(values), MAX_TRIAL_COUNT)).round().astype(int)
    points, values = points[kept], values[kept]
    standardized = (values - values.mean()) / values.std()
    distances = _compute_squared_distances(points, points)

    def factorize_covariance(parameters: list[float]) -> tuple[np.ndarray, bool]:
        kernel = np.exp(-0.5 * distances @ np.array(parameters[:-1]) ** -2.0)
        return cho_factor(kernel + parameters[-1] * np.eye(len(points)))

    def compute_negative_log_likelihood(parameters: list[float]) -> float:
        cholesky = factorize_covariance(parameters)
        return standardized @ cho_solve(cholesky, standardized) / 2 + np.log(np.diag(cholesky[0])).sum()

    options = [*[LENGTH_SCALES] * points.shape[1], NOISE_VARIANCES]
    best = [candidates[2] for candidates in options]
    for _ in range(2):  # coordinate descent
        for index, candidates in enumerate(options):
            proposals = ([*best[:index], value, *best[index + 1 :]] for value in candidates)
            best = min(proposals, key=compute_negative_log_likelihood)

    inverse = cho_solve(factorize_covariance(best), np.eye(len(points)))
    weights = inverse @ standardized
    kernels = [
        np.exp(-0.5 * _compute_squared_distances(grid, column) / length_scale**2)
        for grid, column, length_scale in zip(grids or [UNIT_GRID] * points.shape[1], points.T, best[:-1], strict=True)
    ]
    loo_r_squared = 1 - float(np.mean((weights / np.diag(inverse)) ** 2))
    return GaussianProcessFit(kernels, weights * values.std(), float(values.mean()), loo_r_squared)
