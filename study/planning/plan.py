"""The runs of a whole study."""

from collections.abc import Iterator, Mapping
from typing import Any

from analysis.run_tags import Role, Stage, Status
from study.config.loader import dump_study_yaml
from study.config.overrides import apply_overrides
from study.config.schema import AdaptiveSeedsConfig
from study.planning.cell_plan import CellPlan
from study.planning.design import StudyDesign
from study.planning.hyperparameter_search import HyperparameterSearch, SearchContext
from study.planning.run_tracker import PlannedRun, RunTracker
from trainable.config import RunConfig
from trainable.errors import UserError
from trainable.plugins import attach_plugins

_STAGE_INDICES = {stage: index for index, stage in enumerate(Stage)}


class Plan:
    """Expands `design` into runs, and schedules each with `tracker` as soon as its settings are known.

    Args:
        design: A study whose folds are expanded.
        tracker: Receives the runs.
        hardware: The description of the device that the timing stage uses.
        stores_proposals: If False, nothing is written.
    """

    def __init__(self, design: StudyDesign, tracker: RunTracker, hardware: str, stores_proposals: bool = True) -> None:
        self.design, self.study, self.tracker, self.hardware = design, design.study, tracker, hardware
        context = SearchContext(tracker, design.objective, self._build_config, stores_proposals)
        self.cells = [CellPlan(cell, context, hardware) for cell in design.cells]
        if not any(self.iter_planned_runs()):
            raise UserError(
                f"stages={list(map(str, self.study.stages))} holds no run for the subject {self.study.subject_name}. "
                "Set search.trials, ablation.variants or sensitivity."
            )
        self._adaptive_groups: dict[tuple, list[CellPlan]] = {}  # the folds of each cell that may need more seeds
        for cell_plan in self.cells:
            if isinstance(cell_plan.cell.study.seeds, AdaptiveSeedsConfig):
                self._adaptive_groups.setdefault(tuple(cell_plan.cell.labels.values()), []).append(cell_plan)
        self._run_metrics: dict[str, dict[str, float]] = {}
        self.schedule_ready_runs()

    def iter_planned_runs(self) -> Iterator[PlannedRun]:
        for cell_plan in self.cells:
            yield from cell_plan.iter_planned_runs()

    def list_runs_by_stage(self) -> list[PlannedRun]:
        """Return the planned runs in the order of their stages."""
        return sorted(self.iter_planned_runs(), key=lambda run: _STAGE_INDICES[run.stage])

    def list_searches(self) -> list[HyperparameterSearch]:
        """Return the searches that have trials."""
        return [search for cell_plan in self.cells for search in cell_plan.series_by_search if search.trials]

    def count_runs(self) -> tuple[int, int]:
        """Return the number of runs that have ended, and of all. A run that two stages share counts once."""
        has_ended = {run.key: bool(self.tracker.get_summary(run)) for run in self.iter_planned_runs()}
        return sum(has_ended.values()), len(has_ended)

    def schedule_ready_runs(self) -> None:
        """Schedule every run that the results so far allow."""
        for cell_plan in self.cells:
            cell_plan.schedule_ready_runs()
        self._adaptive_groups = {key: folds for key, folds in self._adaptive_groups.items() if self._adapt_seeds(folds)}

    def _build_config(self, config: RunConfig, overrides: Mapping[str, Any]) -> RunConfig:
        return attach_plugins(apply_overrides(config, overrides), self.design.plugins)

    def _adapt_seeds(self, folds: list[CellPlan]) -> bool:
        """Add seeds to one cell while all of its final runs have ended. Return False once its seed count is final."""
        while True:
            runs = [run for fold in folds for run in fold.iter_planned_runs() if run.role == Role.FINAL]
            summaries = list(map(self.tracker.get_summary, runs))
            if not all(summaries):
                return True
            if not runs or any(summary and summary.is_retryable for summary in summaries):
                return False  # the next `bmcount run` decides, from complete results
            seed_count = self._compute_seed_count(folds[0], runs)
            if seed_count <= folds[0].seed_count:
                return False
            for fold in folds:
                fold.extend_seeds(seed_count)

    def _compute_seed_count(self, cell_plan: CellPlan, runs: list[PlannedRun]) -> int:
        from analysis.adaptive_seeds import get_seed_count  # these import pandas
        from analysis.aggregation import compute_run_metrics

        rows = []
        for run in runs:
            assert run.run_id
            status = self.tracker.get_status(run)
            if status == Status.COMPLETED and run.run_id not in self._run_metrics:
                predictions = self.tracker.store.read_record(run.run_id)["predictions"]
                self._run_metrics[run.run_id] = compute_run_metrics(predictions)
            rows.append(run.to_row() | {"status": str(status)} | self._run_metrics.get(run.run_id, {}))
        study, seeds = cell_plan.cell.study, cell_plan.cell.study.seeds
        assert isinstance(seeds, AdaptiveSeedsConfig)
        metadata = self.design.metadata | {"study_file": dump_study_yaml(study)}
        return get_seed_count(rows, metadata, minimum=seeds.min, maximum=seeds.max, half_width=seeds.half_width)
