"""The runs of the five stages in one cell of the grid."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from analysis.run_tags import Role, Stage, Status, get_grid_column, get_setting_column
from study.config.overrides import get_run_value
from study.config.schema import SearchConfig
from study.planning.design import Cell
from study.planning.hyperparameter_search import HyperparameterSearch, SearchContext
from study.planning.run_tracker import PlannedRun, RunSummary, get_dataset_key
from study.planning.variants import find_full_variant
from trainable.config import NoiseConfig, RunConfig
from trainable.storage.hashing import compute_hash

CLEAN = NoiseConfig()


@dataclass
class EvaluationSeries:
    """Runs that differ only in their seed, and are evaluated on the test split.

    Their config is `base_config`, updated with the best params of their search, and then with `overrides`.
    """

    stage: Stage
    base_config: RunConfig
    tags: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    fixed_seed_count: int | None = None  # None follows the cell's seed count
    role: Role = Role.FINAL
    varied_key: str | None = None  # in a sensitivity sweep
    config: RunConfig | None = None  # once the search has ended
    runs: list[PlannedRun] = field(default_factory=list)


class CellPlan:
    """The searches of `cell`, the evaluation runs that wait for each, and the timing runs on `hardware`."""

    def __init__(self, cell: Cell, context: SearchContext, hardware: str) -> None:
        self.cell, self._study, self._context, self._tracker = cell, cell.study, context, context.tracker
        self._hardware = hardware
        self.seed_count = self._study.initial_seed_count
        self.data_fingerprint = self._tracker.fingerprints.datasets[get_dataset_key(cell.data)]
        max_side = cell.data.max_side  # it changes the true count maps
        self.dataset_id = f"{self.data_fingerprint}-{max_side}" if max_side else self.data_fingerprint
        self.tags: dict[str, Any] = {get_grid_column(axis): label for axis, label in cell.labels.items()}
        self.tags |= {"fold": cell.fold, "dataset_id": self.dataset_id}

        self.series_by_search: dict[HyperparameterSearch, list[EvaluationSeries]] = {}
        self.start_runs_by_timed_run: dict[PlannedRun, PlannedRun] = {}
        self._method_searches: dict[tuple[str, NoiseConfig], HyperparameterSearch] = {}
        stage_planners = {
            Stage.SEARCH: self._plan_search,
            Stage.COMPARE: self._plan_compare,
            Stage.ABLATION: self._plan_ablation,
            Stage.SENSITIVITY: self._plan_sensitivity,
            Stage.TIMING: self._plan_timing,
        }
        for stage, plan_stage in stage_planners.items():
            if stage in self._study.stages:
                plan_stage()
        self._open_searches = list(self.series_by_search)
        self._is_timing_resolved = not self.start_runs_by_timed_run

    def iter_planned_runs(self) -> Iterator[PlannedRun]:
        for search, series_list in self.series_by_search.items():
            yield from search.runs
            for series in series_list:
                yield from series.runs
        yield from self.start_runs_by_timed_run

    def schedule_ready_runs(self) -> None:
        """Schedule every run that the results so far allow."""
        for search in self._open_searches:  # a parent comes before its children
            search.schedule_ready_runs()
            if search.best_params is not None:
                self._schedule_evaluation_runs(search, search.best_params)
        self._open_searches = [search for search in self._open_searches if search.best_params is None]
        if not self._is_timing_resolved and all(map(self._tracker.get_summary, self.start_runs_by_timed_run.values())):
            self._resolve_timing()

    def extend_seeds(self, seed_count: int) -> None:
        """Raise the cell's seed count, and schedule the additional runs."""
        self.seed_count = seed_count
        for search, series_list in self.series_by_search.items():
            for series in series_list:
                self._add_missing_seeds(search, series)

    def list_unfinished_timing_runs(self) -> dict[PlannedRun, PlannedRun]:
        """Return the runs to time together, each with the run that it starts from."""
        runs = self.start_runs_by_timed_run.items()
        return {timed: start for timed, start in runs if timed.run_id and not self._tracker.get_summary(timed)}

    def _plan_search(self) -> None:
        for noise in self._study.list_noise_conditions():
            for method in self.cell.methods:
                self._get_method_search(method, noise)

    def _plan_compare(self) -> None:
        for noise in self._study.list_noise_conditions():
            for name, method in self.cell.methods.items():
                series = EvaluationSeries(Stage.COMPARE, replace(method.config, noise=noise))
                self._add_series(self._get_method_search(name, noise), series)

    def _plan_ablation(self) -> None:
        if not (variants := self.cell.ablation_variants):
            return
        subject, subject_search = self.cell.methods[self._study.subject_name], self._get_subject_search()
        options = replace(self._study.search, trials=self._study.ablation.trials, finalists=1)
        full_variant = find_full_variant(subject.config, variants)
        for name, overrides in variants.items():
            search, tags = subject_search, {"variant": name}
            if name == full_variant:
                overrides = {}
            # Each variant is retuned, since it may diverge at the full method's best params.
            if name != full_variant or not subject_search.trials:
                search = self._add_search(subject.config, options, Stage.ABLATION, tags, subject_search, overrides)
            series = EvaluationSeries(Stage.ABLATION, subject.config, tags, overrides, self._study.ablation.seeds)
            self._add_series(search, series)

    def _plan_sensitivity(self) -> None:
        for key, values in self.cell.sensitivity_values.items():
            config, seed_count = self.cell.methods[self._study.subject_name].config, self.cell.sensitivity_seed_count
            for overrides in [{}, *({key: value} for value in values)]:
                tags = {"parameter": get_setting_column(key)}
                series = EvaluationSeries(Stage.SENSITIVITY, config, tags, overrides, seed_count, varied_key=key)
                self._add_series(self._get_subject_search(), series)

    def _plan_timing(self) -> None:
        if self.cell.fold:  # the first fold stands for all
            return
        for name, method in self.cell.methods.items():
            series = EvaluationSeries(Stage.TIMING, method.config, fixed_seed_count=1, role=Role.START)
            self._add_series(self._get_method_search(name), series)
            timed_run = PlannedRun(Stage.TIMING, Role.TIMED, method.config, dict(self.tags))
            self.start_runs_by_timed_run[timed_run] = series.runs[0]

    def _get_subject_search(self) -> HyperparameterSearch:
        return self._get_method_search(self._study.subject_name)

    def _get_method_search(self, method: str, noise: NoiseConfig = CLEAN) -> HyperparameterSearch:
        options = self._study.search if Stage.SEARCH in self._study.stages else replace(self._study.search, trials=0)
        key = method, noise if options.per_noise else CLEAN
        if key not in self._method_searches:
            self._method_searches[key] = self._add_search(
                replace(self.cell.methods[method].config, noise=key[1]), options, Stage.SEARCH, {}
            )
        return self._method_searches[key]

    def _add_search(
        self,
        config: RunConfig,
        options: SearchConfig,
        stage: Stage,
        tags: dict[str, Any],
        parent: HyperparameterSearch | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> HyperparameterSearch:
        qualifiers = self.cell.labels | ({} if self.cell.fold is None else {"fold": self.cell.fold}) | tags
        if config.noise != CLEAN:
            qualifiers[config.noise.kind] = f"{config.noise.level:g}"
        name = "/".join([config.method, *(f"{key}={value}" for key, value in qualifiers.items())])
        space = self.cell.methods[config.method].build_search_space(overrides)
        config = self._context.build_config(config, overrides or {})
        search = HyperparameterSearch(
            name, config, space, options, stage, self.tags | tags, self._context, parent, overrides
        )
        self.series_by_search[search] = []
        return search

    def _add_series(self, search: HyperparameterSearch, series: EvaluationSeries) -> None:
        self.series_by_search[search].append(series)
        self._add_missing_seeds(search, series)

    def _add_missing_seeds(self, search: HyperparameterSearch, series: EvaluationSeries) -> None:
        series_key = compute_hash(search.name, vars(series.base_config.noise), series.overrides)
        for seed in range(len(series.runs), series.fixed_seed_count or self.seed_count):
            config = replace(series.config or series.base_config, seed=seed)
            run = PlannedRun(series.stage, series.role, config, self.tags | series.tags, None, f"{series_key}-{seed}")
            series.runs.append(run)
            if series.config:
                self._tracker.schedule_run(run, config)

    def _schedule_evaluation_runs(self, search: HyperparameterSearch, best_params: dict[str, Any]) -> None:
        is_clean = search.base_config.noise == CLEAN
        tuned_on = "untuned" if not best_params else "given labels" if is_clean else "this noise"
        unique_series: list[EvaluationSeries] = []
        for series in self.series_by_search[search]:
            series.config = self._context.build_config(series.base_config, best_params | series.overrides)
            series.tags = series.tags | {"tuned_on": tuned_on}
            if series.varied_key:
                series.tags["parameter_value"] = json.dumps(get_run_value(series.config, series.varied_key))
                if any(series.tags == other.tags for other in unique_series):  # the sweep lists the best value itself
                    continue
            unique_series.append(series)
            for run in series.runs:
                run.tags |= series.tags
                self._tracker.schedule_run(run, replace(series.config, seed=run.config.seed))
        self.series_by_search[search] = unique_series

    def _resolve_timing(self) -> None:
        """Give the timed runs their IDs. Stored timings are used only if all come from one interleaved session."""
        self._is_timing_resolved, tracker, records = True, self._tracker, {}
        for timed_run, start_run in self.start_runs_by_timed_run.items():
            assert start_run.run_id
            run_id = compute_hash(start_run.run_id, self._hardware, self._study.timing.epochs)
            timed_run.config, timed_run.run_id = start_run.config, run_id
            if tracker.get_status(start_run) == Status.COMPLETED:
                records[run_id] = tracker.read_current_record(
                    replace(tracker.requests[start_run.run_id], run_id=run_id)
                )
            else:
                tracker.mark_crashed(run_id, "The run to start from failed.")
        if all(records.values()) and len({record.get("timing_session") for record in records.values() if record}) == 1:
            tracker.summaries |= {run_id: RunSummary.from_record(record or {}) for run_id, record in records.items()}
