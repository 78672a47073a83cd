"""The device time that a plan's unfinished runs will take."""

from dataclasses import dataclass

from analysis.run_tags import Role, Stage
from study.config.schema import StudyConfig
from study.execution.session import StudySession
from study.planning.plan import Plan
from study.planning.run_tracker import PlannedRun
from study.search.pruning import estimate_epoch_fraction

RAY_SECONDS_PER_RUN = 0.1


@dataclass(frozen=True)
class CostEstimate:
    """Expected durations, from a few real steps of each method."""

    device_seconds: dict[Stage, float]  # of the unfinished runs; one that stages share counts in the first
    preparation_seconds: float  # on a node with an empty cache
    slot_count: int

    @property
    def wall_seconds(self) -> float:
        """The duration of the study, where the timing stage runs alone."""
        timing_seconds = self.device_seconds[Stage.TIMING]
        return (sum(self.device_seconds.values()) - timing_seconds) / self.slot_count + timing_seconds


def estimate_cost(plan: Plan, session: StudySession) -> CostEstimate:
    """Time a few steps on one of the session's devices, and return the estimate."""
    from trainable.profiling.duration_estimate import estimate_durations

    runs = {run: cell_plan.cell.study for cell_plan in plan.cells for run in cell_plan.iter_planned_runs()}
    unfinished_runs: dict[str | int, PlannedRun] = {}
    for run in plan.list_runs_by_stage():
        if not plan.tracker.get_summary(run):
            unfinished_runs.setdefault(run.key, run)
    configs = [run.config for run in unfinished_runs.values()]
    durations, preparation_seconds = session.backend.run_exclusively(estimate_durations, configs, session.context)
    device_seconds = dict.fromkeys(Stage, 0.0)
    for run, seconds in zip(unfinished_runs.values(), durations, strict=True):
        device_seconds[run.stage] += seconds * _estimate_run_fraction(run, runs[run]) + RAY_SECONDS_PER_RUN
    return CostEstimate(device_seconds, preparation_seconds, session.backend.wait_for_slots())


def _estimate_run_fraction(run: PlannedRun, study: StudyConfig) -> float:
    """Return the expected duration of `run`, as a fraction of a complete run with its config."""
    if run.role == Role.TIMED:
        return (2 * study.timing.epochs + 1) / run.config.train.epochs
    if run.role == Role.TRIAL:
        return estimate_epoch_fraction(study.search.active_scheduler, run.config.train, run.tags["trial"])
    return 1.0
