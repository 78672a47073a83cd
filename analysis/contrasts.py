"""Weighted sums of a study's final runs, evaluated for each seed and each test image."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from analysis.aggregation import compute_image_effects
from analysis.claim_spec import Measure, NoiseCondition
from analysis.display_names import CLEAN, format_noise_name
from analysis.results import Results, cache_per_results
from analysis.run_tags import Stage, Status

NO_RUN = -1  # as an index, it selects the padding at the end of each array of a RunIndex


@dataclass(frozen=True)
class Quantity:
    """A weighted sum of runs for each seed, such as one method's mean over folds or its rise under noise."""

    name: str
    weights: np.ndarray  # (terms,)
    rows: np.ndarray  # (seeds, terms) positions in `Results.scores`, or NO_RUN

    @property
    def planned_seed_count(self) -> int:
        """The number of seeds for which the study plans every term."""
        return int((self.rows != NO_RUN).all(axis=1).sum())


def get_sensitivity_values(rows: pd.DataFrame) -> list[Any]:
    """Return the value of each row's varied setting. It is NaN for other stages, and until a search has chosen it."""
    # Format 1 has no parameter_value, and varies only floats.
    columns = [column for column in rows.parameter[rows.parameter_value.isna()].dropna().unique() if column in rows]
    floats = {column: rows[column].to_numpy(float, na_value=np.nan).tolist() for column in columns}
    return [
        json.loads(stored) if isinstance(stored, str) else floats[column][position] if column in floats else np.nan
        for position, (column, stored) in enumerate(zip(rows.parameter, rows.parameter_value, strict=True))
    ]


class RunIndex:
    """The final runs of one grid cell as arrays. It builds quantities and evaluates them."""

    def __init__(self, results: Results) -> None:
        results.require_single_cell()
        self._scores, self._predictions, self._metadata = results.scores, results.test_predictions, results.about
        self._display_names, self._fold_count = results.display_names, results.fold_count
        scores = self._scores
        self._seed_indices, seeds = pd.factorize(scores.seed, sort=True)
        self._seed_count = len(seeds)
        self._fold_indices = pd.factorize(scores.fold, sort=True)[0].clip(min=0)
        self._is_failed = np.append((scores.status == Status.FAILED).to_numpy(dtype=bool), False)
        self._hardware = np.array([*describe_hardware(scores).where(scores.status == Status.COMPLETED), None], object)
        self._metric_values: dict[str, np.ndarray] = {}
        self._image_effects: dict[str, np.ndarray] = {}

        self._positions: dict[tuple[Any, ...], list[int]] = {}
        columns = scores.stage, scores.method, scores.noise, scores.variant, scores.parameter
        for position, (stage, method, noise, variant, parameter, value) in enumerate(
            zip(*columns, get_sensitivity_values(scores), strict=True)
        ):
            keys = {Stage.ABLATION: (variant,), Stage.SENSITIVITY: (parameter, get_value_key(value))}
            self._positions.setdefault((stage, *keys.get(stage, (method, noise))), []).append(position)

    def _combine(self, name: str, terms: Sequence[tuple[float, tuple[Any, ...]]]) -> Quantity:
        """Return the weighted sum of groups of runs, each averaged over folds."""
        rows = np.full((self._seed_count, len(terms), self._fold_count), NO_RUN)
        for index, (_, key) in enumerate(terms):
            positions = self._positions.get(key, [])
            rows[self._seed_indices[positions], index, self._fold_indices[positions]] = positions
        weights = np.repeat([weight / self._fold_count for weight, _ in terms], self._fold_count)
        return Quantity(name, weights, rows.reshape(self._seed_count, len(weights)))

    def select_method(
        self, method: str, noise: Sequence[NoiseCondition] = (), measure: str = Measure.VALUE
    ) -> Quantity:
        """Return a method's `measure` in the compare stage. Several conditions are averaged, except for an area."""
        conditions = sorted(noise, key=lambda condition: list(condition.values())) or [{}]
        labels = [CLEAN, *(format_noise_name(condition, self._metadata) for condition in conditions)]
        if measure == Measure.AREA:
            weights = compute_trapezoid_weights([0, *(max(condition.values()) for condition in conditions)])
        else:
            weights = [-1.0 if measure == Measure.RISE else 0.0, *[1 / len(conditions)] * len(conditions)]
        terms = [(weight, (Stage.COMPARE, method, label)) for weight, label in zip(weights, labels, strict=True)]
        return self._combine(self._display_names.get(method, method), [term for term in terms if term[0]])

    def select_variant(self, variant: str) -> Quantity:
        """Return the runs of one ablation variant."""
        return self._combine(variant, [(1.0, (Stage.ABLATION, variant))])

    def select_sensitivity_value(self, column: str, value: Any, name: str) -> Quantity:
        """Return the sensitivity runs at which the setting `column` has `value`."""
        return self._combine(name, [(1.0, (Stage.SENSITIVITY, column, get_value_key(value)))])

    def _get_run_values(self, metric: str) -> np.ndarray:
        if metric not in self._metric_values:
            self._metric_values[metric] = np.append(self._scores[metric].to_numpy(dtype=float), np.nan)
        return self._metric_values[metric]

    def compute_seed_values(self, quantity: Quantity, metric: str) -> np.ndarray:
        """Return the quantity for each seed, shape (seeds,). It is NaN unless all of that seed's runs are completed."""
        return self._get_run_values(metric)[quantity.rows] @ quantity.weights

    def compute_magnitude(self, quantity: Quantity, metric: str) -> float:
        """Return the absolute mean of the quantity's positive terms: for a rise, the value under noise."""
        values = self._get_run_values(metric)[quantity.rows] @ quantity.weights.clip(min=0)
        return abs(float(np.nanmean(values))) if np.isfinite(values).any() else np.nan

    def compute_image_values(self, quantity: Quantity, metric: str, seed_mask: np.ndarray) -> np.ndarray:
        """Return the linearized quantity for the selected seeds, shape (seeds, images). A row's mean is its value."""
        run_indices, image_indices, run_of_row = self._prediction_indices
        if metric not in self._image_effects:
            self._image_effects[metric] = compute_image_effects(self._predictions, metric, run_indices, image_indices)
        effects = quantity.weights @ self._image_effects[metric][run_of_row[quantity.rows[seed_mask]]]
        return effects + self.compute_seed_values(quantity, metric)[seed_mask, None]

    @cached_property
    def _prediction_indices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The run index and image index of each prediction, and the run index of each row of `scores`."""
        run_indices, run_ids = pd.factorize(self._predictions.run_id)
        run_of_row = run_ids.astype(object).get_indexer(self._scores.run_id.astype(object))
        return run_indices, pd.factorize(self._predictions.image)[0], run_of_row

    def get_failed_seeds(self, quantity: Quantity) -> np.ndarray:
        """Return whether each seed has a failed run, shape (seeds,)."""
        return self._is_failed[quantity.rows].any(axis=1)

    def get_hardware(self, quantity: Quantity) -> set[str]:
        """Return the hardware of the quantity's completed runs."""
        return {name for name in set(self._hardware[quantity.rows].ravel()) if isinstance(name, str)}


@cache_per_results
def get_run_index(results: Results) -> RunIndex:
    """Return the index of one grid cell's results, which is built once."""
    return RunIndex(results)


def describe_hardware(runs: pd.DataFrame) -> pd.Series:
    """Return each run's hardware and device as one label, or null for a run that has not ended."""
    return runs.hardware.astype(object) + " (" + runs.device.astype(object) + ")"


def compute_trapezoid_weights(levels: Sequence[float]) -> list[float]:
    """Return the weights that give the area under a curve through ascending `levels`, divided by their range."""
    gaps = np.diff(levels) / (levels[-1] - levels[0])
    return ((np.append(gaps, 0) + np.append(0, gaps)) / 2).tolist()


def get_value_key(value: Any) -> str:
    """Return a hashable key of a setting's value, under which 2 and 2.0 are equal."""
    return json.dumps(float(value) if type(value) is int else value, sort_keys=True)
