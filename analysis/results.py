"""A study's result files as DataFrames."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from analysis import aggregation
from analysis.claim_spec import ClaimSpec, NoiseCondition
from analysis.display_names import CLEAN, format_noise_name
from analysis.metrics import BUILTIN_METRICS, Metric, build_metrics
from analysis.redaction import redact_config, redact_text
from analysis.reference import format_1, resolve_claims
from analysis.reference.default_claims import DEFAULT_STATEMENTS
from analysis.run_tags import Role, Stage, Status, get_grid_column
from analysis.schema import FORMAT_VERSION, METADATA_KEY, REQUIRED_COLUMNS, SCHEMAS
from analysis.statistics import ADAPTIVE_ERROR_RATE, ERROR_RATE
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory
from trainable.storage.format_version import check_format_version

OPTIONAL_FILES = ("maps", "splits")  # without them a report lacks one figure and the training-mean baseline


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The six result files of a study, or of one cell of its grid. `about` is the files' metadata."""

    runs: pd.DataFrame
    history: pd.DataFrame
    predictions: pd.DataFrame
    timings: pd.DataFrame
    maps: pd.DataFrame
    splits: pd.DataFrame
    about: dict[str, Any]
    report_methods: tuple[str, ...] = ()  # the methods of all studies in one report, so that each has one color

    @classmethod
    def from_frames(cls, frames: dict[str, pd.DataFrame], metadata: dict[str, Any]) -> Self:
        """Return results in which missing files are empty, missing columns are null, and `runs` has a `noise` label."""
        completed = {}
        for name, schema in SCHEMAS.items():
            frame = frames[name] if name in frames else schema.empty_table().to_pandas()
            completed[name] = frame.assign(**{column: None for column in schema.names if column not in frame})
        runs = completed["runs"]
        runs["chosen"] = runs.chosen.eq(True)
        runs["noise"] = [format_noise_name(condition, metadata) for condition in get_noise_conditions(runs)]
        return cls(**completed, about=metadata)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"<Results of {self.name!r}: {self.runs.run_id.nunique()} runs>"

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        defaults = format_1.build_default_metadata(list(self.runs.method.unique()))
        return defaults | {key: value for key, value in self.about.items() if value is not None}

    @property
    def name(self) -> str:
        """The study's name."""
        return str(self.about.get("name") or "study")

    @cached_property
    def study_config(self) -> dict[str, Any]:
        """The resolved study file, without directory paths."""
        config = yaml.safe_load(self.about.get("study_file") or "")
        return redact_config(config) if isinstance(config, dict) else {}

    @cached_property
    def dataset(self) -> dict[str, Any]:
        """The dataset's `layout`, `benchmark` and `fingerprint`. With several datasets, those of the first."""
        dataset_id = next(iter(self.runs.dataset_id.dropna()), None)
        return (self.about.get("datasets") or {}).get(dataset_id) or self.about.get("dataset") or {}

    @cached_property
    def methods(self) -> list[str]:
        """The methods that have runs, in the study's order."""
        present = list(self.runs.method.unique())
        return [method for method in dict.fromkeys([*self._metadata["methods"], *present]) if method in present]

    @property
    def subject(self) -> str:
        """The method that the claims, the ablation and the sensitivity are about."""
        return self._metadata["subject"]

    @cached_property
    def display_names(self) -> dict[str, str]:
        """The display name of each method. Methods that share one, as a subclass may, are shown by their own names."""
        declared = {method: entry.get("display_name") or method for method, entry in self._metadata["methods"].items()}
        names = list(declared.values())
        return format_1.DISPLAY_NAMES | {
            method: name if names.count(name) == 1 else method for method, name in declared.items()
        }

    def format_method_name(self, method: str) -> str:
        """Return the display name of a method."""
        return self.display_names.get(method, method)

    @cached_property
    def variants(self) -> list[str]:
        """The ablation variants that have runs, in the study's order."""
        present = list(self.runs.variant.dropna().unique())
        return [variant for variant in dict.fromkeys([*self._metadata["variants"], *present]) if variant in present]

    @property
    def full_variant(self) -> str:
        """The ablation variant that is the unmodified subject."""
        return self._metadata["full_variant"]

    @property
    def search_metric(self) -> str:
        """The validation metric that the searches optimize."""
        return self._metadata["search_metric"]

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The built-in metrics, and those that plug-ins add."""
        return build_metrics(self.about.get("metrics"))

    @cached_property
    def headline_metrics(self) -> list[str]:
        """The test metrics of the claims, then the default ones. The first is the study's primary metric."""
        candidates = dict.fromkeys([*(claim.metric for claim in self.claims), *DEFAULT_STATEMENTS])
        return [name for name in candidates if name in self.metrics and self.scores[name].notna().any()] or ["mae"]

    @cached_property
    def noise_conditions(self) -> dict[str, NoiseCondition]:
        """The compare stage's conditions by label: clean labels first, then by kind and level."""
        rows = self.runs[self.runs.stage == Stage.COMPARE].drop_duplicates("noise")
        rows = aggregation.sort_rows(rows, self.methods, ["noise_kind", "noise_level"])
        return dict(zip(rows.noise, get_noise_conditions(rows), strict=True))

    @cached_property
    def noise_levels(self) -> dict[str, list[float]]:
        """The ascending levels of each kind of noise. Combinations of kinds are excluded."""
        levels: dict[str, list[float]] = {}
        for condition in self.noise_conditions.values():
            for kind, level in condition.items() if len(condition) == 1 else ():
                levels.setdefault(kind, []).append(level)
        return levels

    @cached_property
    def claims(self) -> list[ClaimSpec]:
        """The claims that were fixed when the study was planned."""
        claims = self.about.get("claims")
        if claims is None:
            methods = {method: self.format_method_name(method) for method in self.methods}
            noise = [condition for condition in self.noise_conditions.values() if condition]
            claims = resolve_claims(None, subject=self.subject, methods=methods, noise=noise)
        return [ClaimSpec(**claim) for claim in claims]

    @property
    def has_adaptive_seeds(self) -> bool:
        """Whether the seed count was chosen from the results."""
        return isinstance(self.study_config.get("seeds"), dict)

    @property
    def error_rate(self) -> float:
        """The nominal error rate that gives this study's intervals 95% coverage."""
        return ADAPTIVE_ERROR_RATE if self.has_adaptive_seeds else ERROR_RATE

    @cached_property
    def fold_count(self) -> int:
        """The number of cross-validation folds, or 1."""
        return max(1, self.runs.fold.nunique())

    @cached_property
    def grid_columns(self) -> dict[str, str]:
        """The column of each grid axis."""
        return {axis: get_grid_column(axis) for axis in self.about.get("grid") or {}}

    @cached_property
    def cells(self) -> dict[str, "Results"]:
        """The results of each grid cell by its label. A study without a grid has one cell with an empty label."""
        if not self.grid_columns or self.runs.empty:
            return {"": self}
        groups = self.runs.groupby(list(self.grid_columns.values()), sort=False, dropna=False)
        cells: dict[str, Results] = {}
        for values, runs in groups:
            parts = zip(self.grid_columns, values, strict=True)
            label = redact_text(", ".join(f"{axis} = {value}" if "." in axis else str(value) for axis, value in parts))
            if label in cells:  # two paths with the same last component
                label += f" ({len(cells) + 1})"
            cells[label] = self if groups.ngroups == 1 else self._select_runs(runs)
        return cells

    def _select_runs(self, runs: pd.DataFrame) -> "Results":
        def select(frame: pd.DataFrame, column: str) -> pd.DataFrame:
            return frame[frame[column].isna() | frame[column].isin(runs[column].dropna().unique())]

        return replace(
            self,
            runs=runs,
            history=select(self.history, "run_id"),
            predictions=select(self.predictions, "run_id"),
            timings=select(self.timings, "run_id"),
            maps=select(self.maps, "dataset_id"),
            splits=select(self.splits, "dataset_id"),
            report_methods=self.report_methods or tuple(self.methods),
        )

    def require_single_cell(self) -> None:
        """Raise `UserError` if these results hold several grid cells, which must never be pooled."""
        if len(self.cells) > 1:
            labels = ", ".join(map(repr, self.cells))
            raise UserError(
                f"The study has {len(self.cells)} grid cells. Pass results.cells[label] for one of {labels}."
            )

    @cached_property
    def test_predictions(self) -> pd.DataFrame:
        """The test predictions of completed final runs, which are the only input of test metrics."""
        run_ids = self.runs.run_id[(self.runs.role == Role.FINAL) & (self.runs.status == Status.COMPLETED)]
        return self.predictions[(self.predictions.split == "test") & self.predictions.run_id.isin(run_ids.unique())]

    @cached_property
    def errors(self) -> pd.DataFrame:
        """Absolute count errors, with a row for each run_id and a column for each test image."""
        predictions = self.test_predictions
        errors = predictions[["run_id", "image"]].assign(
            error=abs(predictions.predicted_count - predictions.true_count)
        )
        return errors.pivot(index="run_id", columns="image", values="error")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each final row of `runs` with a column for each test metric, which is null unless the run is completed."""
        stored = [name for name in self.metrics if name in BUILTIN_METRICS or name in self.predictions]
        values = aggregation.aggregate_run_metrics(self.test_predictions, stored).reindex(columns=list(self.metrics))
        return aggregation.join_on_run_id(self.runs[self.runs.role == Role.FINAL], values)

    def get_stage_runs(self, stage: Stage) -> pd.DataFrame:
        """Return the rows of `scores` in one stage."""
        return self._scores_by_stage[stage]

    @cached_property
    def _scores_by_stage(self) -> dict[Stage, pd.DataFrame]:
        return {stage: self.scores[self.scores.stage == stage] for stage in Stage}

    @cached_property
    def clean(self) -> pd.DataFrame:
        """The rows of `scores` in the compare stage on clean labels."""
        rows = self.get_stage_runs(Stage.COMPARE)
        return rows[rows.noise == CLEAN]


def cache_per_results[T](compute: Callable[[Results], T]) -> Callable[[Results], T]:
    """Make `compute` run once for each `Results` object. Its value must not refer to that object."""
    values: WeakKeyDictionary[Results, T] = WeakKeyDictionary()

    @wraps(compute)
    def get_value(results: Results) -> T:
        if results not in values:
            values[results] = compute(results)
        return values[results]

    return get_value


def get_noise_conditions(runs: pd.DataFrame) -> list[NoiseCondition]:
    """Return each row's level of each noise kind."""
    return [
        json.loads(levels) if isinstance(levels, str) else {kind: level} if level > 0 else {}
        for kind, level, levels in zip(runs.noise_kind, runs.noise_level.astype(float), runs.noise_levels, strict=True)
    ]


def load(directory: str | Path) -> Results:
    """Read a study's results.

    Args:
        directory: The study's output directory, as a local path or an s3:// URI.

    Raises:
        UserError: If a result file is missing, damaged, or of a newer format.
    """
    storage = StorageDirectory(directory)
    try:
        if not storage.exists("results/runs.parquet"):
            raise UserError(
                f"No results in {storage}: results/runs.parquet is missing. Expected a study's --out directory."
            )
        # `runs` is written last and read first, so that the other files of a running study cover all of its rows.
        tables = {name: _read_table(storage, name) for name in SCHEMAS}
    except OSError as error:
        raise UserError(f"Cannot read {storage}: {error}") from None
    frames = {name: table.to_pandas(ignore_metadata=True) for name, table in tables.items()}
    return Results.from_frames(frames, json.loads(tables["runs"].schema.metadata[METADATA_KEY]))


def _read_table(storage: StorageDirectory, name: str) -> pa.Table:
    file_name = f"results/{name}.parquet"
    remedy = "Run the study's command again, which rebuilds the results and repeats no training."
    if not storage.exists(file_name):
        if name in OPTIONAL_FILES:
            return SCHEMAS[name].empty_table()
        raise UserError(f"{file_name} is missing from {storage}. {remedy}")
    content = storage.read(file_name)
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
        version = int(json.loads(table.schema.metadata[METADATA_KEY])["format_version"])
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        raise UserError(f"{file_name} in {storage} is damaged, or was not written by bmcount. {remedy}") from None
    check_format_version(version, FORMAT_VERSION, f"{file_name} in {storage}")
    if missing := [column for column in REQUIRED_COLUMNS[name] if column not in table.column_names]:
        raise UserError(f"{file_name} in {storage} lacks the columns {', '.join(missing)}. {remedy}")
    return table
