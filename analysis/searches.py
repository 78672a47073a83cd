"""The hyperparameter searches in `runs`: their spaces, trials, chosen values and surrogate models."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from analysis.aggregation import sort_rows
from analysis.display_names import CLEAN
from analysis.importance import UNIT_GRID, GaussianProcessFit, fit_gaussian_process
from analysis.results import Results, cache_per_results
from analysis.run_tags import Role, Status, get_setting_column, get_setting_key

MIN_TRIALS_FOR_FIT = 5
MIN_R_SQUARED = 0.25  # a fit below it is not drawn
EDGE_FRACTION = 0.05  # of a float's range, on its own scale


@dataclass(frozen=True)
class Distribution:
    """The range of one searched setting. Format-1 results store no bounds."""

    type: str = "float"  # "float", "int" or "categorical"
    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: tuple[Any, ...] = ()

    @property
    def is_categorical(self) -> bool:
        """Whether the values are unordered choices."""
        return self.type == "categorical"

    def get_edge(self, value: Any) -> str | None:
        """Return "low" or "high" if `value` is at that end of a numeric range, and otherwise None."""
        if self.is_categorical or self.low is None or self.high is None:
            return None
        if self.type == "int" and self.high - self.low < 2:  # both values are ends
            return None
        low, scaled, high = np.log([self.low, value, self.high]) if self.log else (self.low, value, self.high)
        tolerance = EDGE_FRACTION * (high - low)
        return "low" if scaled <= low + tolerance else "high" if scaled >= high - tolerance else None


@dataclass(frozen=True)
class SearchSurrogate:
    """A fit through the ranks of a search's ended trials."""

    trials: pd.DataFrame
    params: pd.DataFrame  # the trials' values of the settings that vary, by column
    fit: GaussianProcessFit


@dataclass(frozen=True)
class SearchResults:
    """The trial and confirmation runs of one search."""

    method: str
    variant: str | None
    noise: str
    fold: int | None
    rows: pd.DataFrame
    higher_is_better: bool

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The trials in their order."""
        return self.rows[self.rows.role == Role.TRIAL].sort_values("trial")

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """The runs with the chosen settings. There are none until the search has ended."""
        return self.rows[self.rows.chosen]

    @cached_property
    def chosen_evidence(self) -> pd.DataFrame:
        """The completed confirmation runs of the chosen settings, or else their trial, whose score is more biased."""
        completed = self.chosen[self.chosen.status == Status.COMPLETED]
        confirmed = completed[completed.role == Role.CONFIRM]
        return completed if confirmed.empty else confirmed

    @cached_property
    def space(self) -> dict[str, Distribution]:
        """The distribution of each searched setting, by its key in a study file."""
        if stored := self.rows.search_space.dropna().tolist():
            return {
                key: Distribution(
                    entry["type"],
                    entry.get("low"),
                    entry.get("high"),
                    bool(entry.get("log")),
                    tuple(entry.get("choices", ())),
                )
                for key, entry in json.loads(stored[0]).items()
            }
        columns = ",".join(self.rows.searched.dropna().unique()).split(",")
        return {get_setting_key(column): Distribution(log=True) for column in columns if column in self.rows}

    def get_params(self, rows: pd.DataFrame) -> list[dict[str, Any]]:
        """Return each row's value of each searched setting, by key."""
        columns = [column for key in self.space if (column := get_setting_column(key)) in rows]
        return [
            json.loads(row["params"])
            if isinstance(row["params"], str)
            else {get_setting_key(column): row[column] for column in columns}
            for row in rows[["params", *columns]].to_dict("records")
        ]

    @cached_property
    def best_params(self) -> dict[str, Any]:
        """The chosen value of each searched setting, by key."""
        return next(iter(self.get_params(self.chosen[:1])), {})

    def get_edges(self) -> dict[str, str]:
        """Return "low" or "high" for the column of each chosen value that is at that end of its range."""
        edges = {key: self.space[key].get_edge(value) for key, value in self.best_params.items() if key in self.space}
        return {get_setting_column(key): edge for key, edge in edges.items() if edge}

    @cached_property
    def surrogate(self) -> SearchSurrogate | None:
        """The fit through the trials' ranks, or None if there are too few trials."""
        trials = self.trials[self.trials.status.isin([Status.COMPLETED, Status.PRUNED, Status.FAILED])]
        params = pd.DataFrame(self.get_params(trials), trials.index, list(self.space), dtype=object)
        coordinates, grids = {}, []
        for key, distribution in self.space.items():
            codes, levels = pd.factorize(params[key].map(repr))
            if len(levels) < 2:
                continue
            if distribution.is_categorical:
                coordinates[key] = codes.astype(float)
                grids.append(np.arange(len(levels), dtype=float))
            else:
                values = np.log(params[key].to_numpy(float)) if distribution.log else params[key].to_numpy(float)
                coordinates[key] = (values - values.min()) / np.ptp(values)
                grids.append(np.unique(coordinates[key]) if distribution.type == "int" else UNIT_GRID)
        if not coordinates or len(trials) < max(MIN_TRIALS_FOR_FIT, len(coordinates) + 2):
            return None
        points, ranks = np.column_stack(list(coordinates.values())), rank_trials(trials, self.higher_is_better)
        if np.ptp(ranks) == 0 or not np.isfinite(points).all():
            return None
        return SearchSurrogate(trials, params[list(coordinates)], fit_gaussian_process(points, ranks, grids))


@cache_per_results
def get_all_searches(results: Results) -> list[SearchResults]:
    """Return the searches of one grid cell, ordered by noise and method, with those of ablation variants last."""
    results.require_single_cell()
    rows = results.runs[results.runs.role.isin([Role.TRIAL, Role.CONFIRM])]
    rows = sort_rows(rows, results.methods, ["noise_kind", "noise_level"])
    if results.search_metric == "mae":  # format 1 has no objective column
        rows["objective"] = rows.objective.astype(float).fillna(rows.val_mae)
    higher_is_better = bool(results.metrics[results.search_metric].higher_is_better)
    searches = []
    for (method, variant, noise, fold), group in rows.groupby(
        ["method", "variant", "noise", "fold"], sort=False, dropna=False
    ):
        variant, fold = None if pd.isna(variant) else variant, None if pd.isna(fold) else int(fold)
        searches.append(SearchResults(method, variant, noise, fold, group, higher_is_better))
    return sorted(searches, key=lambda search: search.variant is not None)


def get_searches(results: Results) -> list[SearchResults]:
    """Return the searches of the search stage in one grid cell."""
    return [search for search in get_all_searches(results) if search.variant is None]


def get_clean_searches(results: Results) -> list[SearchResults]:
    """Return each method's search on clean labels. Under cross-validation, those of the first fold."""
    return [search for search in get_searches(results) if search.noise == CLEAN and not search.fold]


def rank_trials(trials: pd.DataFrame, higher_is_better: bool = False) -> np.ndarray:
    """Return each trial's rank, from 0 for the best to 100 for the worst.

    A pruned trial's objective is from an earlier epoch and a failed one has none, so only an order is comparable:
    completed trials by objective, then pruned ones by their epoch count, then failed ones.
    """
    is_pruned, is_failed = trials.status == Status.PRUNED, trials.status == Status.FAILED
    cost = -trials.objective if higher_is_better else trials.objective
    sort_keys = pd.DataFrame(
        {
            "status": is_pruned + 2 * is_failed,
            "epochs": -trials.epochs_done.where(is_pruned).fillna(0),
            "cost": cost.mask(is_failed).fillna(np.inf),
        }
    )
    ranks = sort_keys.groupby(list(sort_keys.columns)).ngroup().rank()
    return 100 * (ranks.to_numpy() - 1) / (len(trials) - 1)
