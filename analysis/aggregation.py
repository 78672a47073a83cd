"""Test metrics of each run from its per-image predictions, and their summaries over folds and seeds.

Every metric is a ratio of two sums over images. That one form gives both a run's value and each image's effect on it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.metrics import BUILTIN_METRICS
from analysis.schema import SCHEMAS
from analysis.statistics import ERROR_RATE, MeanEstimate, Skew, estimate_mean

ROOT_METRICS = ("rmse",)  # the square root of their ratio
ESTIMATE_SUFFIXES = ("", "_low", "_high", "_n", "_sd")


def _get_ratio_terms(predictions: pd.DataFrame, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's numerator and denominator, and whether the metric is defined there. Undefined terms are 0."""

    def get_column(name: str) -> np.ndarray:
        return predictions[name].to_numpy(dtype=float, na_value=np.nan)

    true_count, denominator = get_column("true_count"), np.ones(len(predictions))
    error = get_column("predicted_count") - true_count
    match metric.split("_"):
        case _ if metric not in BUILTIN_METRICS:
            numerator = get_column(metric)
        case ["mae"]:
            numerator = np.abs(error)
        case ["rmse"]:
            numerator = error**2
        case ["signed", "error"]:
            numerator = error
        case ["nae"]:
            numerator = np.abs(error) / np.where(true_count > 0, true_count, np.nan)
        case ["precision" | "recall" | "f1" as name, radius]:
            numerator, point_count = 100 * get_column(f"found_{radius}"), get_column("predicted_points")
            denominator = {"precision": point_count, "recall": true_count, "f1": (point_count + true_count) / 2}[name]
        case _:
            numerator = get_column(metric)
    is_defined = np.isfinite(numerator) & np.isfinite(denominator)
    return np.where(is_defined, numerator, 0), np.where(is_defined, denominator, 0), is_defined


def _divide_sums(
    terms: tuple[np.ndarray, np.ndarray, np.ndarray], run_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each run's ratio, which is NaN if no image defines it, and its denominator."""
    numerators, denominators, defined_counts = (np.bincount(run_indices, term) for term in terms)
    denominators = np.where(denominators > 0, denominators, 1)
    return np.where(defined_counts > 0, numerators / denominators, np.nan), denominators


def aggregate_run_metrics(predictions: pd.DataFrame, metrics: Iterable[str]) -> pd.DataFrame:
    """Return a frame indexed by run_id, with a column for each metric."""
    run_indices, run_ids = pd.factorize(predictions.run_id)
    columns = {}
    for metric in metrics:
        ratios, _ = _divide_sums(_get_ratio_terms(predictions, metric), run_indices)
        columns[metric] = np.sqrt(ratios) if metric in ROOT_METRICS else ratios
    return pd.DataFrame(columns, index=run_ids)


def compute_run_metrics(predictions: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return one run's test metrics from the prediction rows of its record. Extra columns are plug-in metrics."""
    frame = pd.DataFrame([row for row in predictions if row["split"] == "test"])
    if frame.empty:
        return {}
    columns = SCHEMAS["predictions"].names
    plugin_metrics = [name for name in frame if name not in columns]
    frame = frame.reindex(columns=[*columns, *plugin_metrics]).assign(run_id="")
    return aggregate_run_metrics(frame, [*BUILTIN_METRICS, *plugin_metrics]).iloc[0].to_dict()


def compute_image_effects(
    predictions: pd.DataFrame, metric: str, run_indices: np.ndarray, image_indices: np.ndarray
) -> np.ndarray:
    """Return each image's first-order effect on each run's metric, shape (runs, images).

    A row sums to 0. For a mean over images, the effect is the image's value minus that mean. Images outside a run's
    test split have the effect 0, and the others are scaled up accordingly.
    """
    numerators, denominators, _ = terms = _get_ratio_terms(predictions, metric)
    ratios, totals = _divide_sums(terms, run_indices)
    effects = np.zeros((len(ratios), image_indices.max(initial=-1) + 1))
    scales = effects.shape[1] / totals
    if metric in ROOT_METRICS:
        scales /= 2 * np.sqrt(np.where(ratios > 0, ratios, np.inf))
    effects[run_indices, image_indices] = (numerators - ratios[run_indices] * denominators) * scales[run_indices]
    return effects


def join_on_run_id(rows: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with the columns of `values`, which is indexed by run_id. Unmatched rows get NaN."""
    # DataFrame.join raises an error if both keys are empty columns of Arrow strings.
    aligned = values.reindex(rows.run_id.tolist()).set_axis(rows.index)
    return pd.concat([rows.drop(columns=values.columns, errors="ignore"), aligned], axis=1)


def estimate_to_columns(key: str, estimate: MeanEstimate) -> dict[str, Any]:
    """Return an estimate as a table's columns: the mean, bounds, seed count and standard deviation over seeds."""
    values = estimate.mean, estimate.low, estimate.high, estimate.seed_count, math.sqrt(estimate.seed_variance)
    return {key + suffix: value for suffix, value in zip(ESTIMATE_SUFFIXES, values, strict=True)}


def average_folds(rows: pd.DataFrame, by: Sequence[str], keys: Sequence[str], fold_count: int) -> pd.DataFrame:
    """Return one row for each group and seed, with each key's mean over folds, or NaN unless every fold has a value.

    Groups that were not planned in every fold are dropped.
    """
    if fold_count == 1:
        return rows
    groups = rows.groupby([*by, "seed"], sort=False, dropna=False)[list(keys)]
    return groups.mean().where(groups.count() == fold_count)[groups.size().to_numpy() == fold_count].reset_index()


def summarize_groups(
    rows: pd.DataFrame, by: Sequence[str], skews: Mapping[str, Skew], error_rate: float = ERROR_RATE
) -> pd.DataFrame:
    """Return one row for each group, with the estimate columns of each key in `skews`.

    `planned` is the group's row count, and `seeds` the number of rows that have a value for the first key.
    """
    values = rows[list(skews)].to_numpy(dtype=float)
    records = []
    for labels, group in rows[list(by)].reset_index(drop=True).groupby(list(by), sort=False, dropna=False):
        record = dict(zip(by, labels, strict=True))
        for (key, skew), column in zip(skews.items(), values[group.index].T, strict=True):
            record |= estimate_to_columns(key, estimate_mean(column, error_rate, skew))
        records.append(record | {"seeds": record[f"{next(iter(skews))}_n"], "planned": len(group)})
    estimate_columns = [key + suffix for key in skews for suffix in ESTIMATE_SUFFIXES]
    return pd.DataFrame(records, columns=[*by, "seeds", "planned", *estimate_columns])


def sort_rows(rows: pd.DataFrame, methods: Sequence[str], by: Sequence[str] = ()) -> pd.DataFrame:
    """Return `rows` sorted by the columns `by`, with clean labels first, and then in the order of `methods`."""

    def get_sort_key(column: pd.Series) -> pd.Series:
        if column.name == "method":
            return column.map(methods.index)
        return column.replace("none", "") if column.name == "noise_kind" else column

    return rows.sort_values([*by, "method"], key=get_sort_key, kind="stable").reset_index(drop=True)


def get_unique_values(rows: pd.DataFrame, column: str) -> list[Any]:
    """Return the distinct non-null values of a column, with whole floats as integers. A missing column has none."""
    values = rows[column].dropna().unique().tolist() if column in rows else []
    return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
