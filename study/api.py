"""The Python API. It prints nothing, logs through `logging`, and leaves the process's state as it found it."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.run_tags import Stage, Status
from study.config import loader
from study.config.schema import StudyConfig
from study.execution.process_state import patch_environment
from study.execution.throttle import Throttle
from study.planning.design import build_design
from trainable.process import freeze_imports

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from analysis.results import Results
    from study.execution.cost_estimate import CostEstimate
    from study.execution.session import StudySession
    from study.output.publisher import ResultPublisher
    from study.output.tracking import Tracker
    from study.planning.plan import Plan

PROGRESS_INTERVAL_SECONDS = 1
PUBLISH_INTERVAL_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyProgress:
    """The state of a running study."""

    stage: Stage | None  # the first with an unfinished run
    finished_run_count: int
    run_count: int  # an upper bound, until the searches have ended
    best_validation: tuple[float, str] | None  # the best value of `search.metric` on clean labels, and its method


@dataclass(frozen=True)
class StudyPlan:
    """What `run_study` would do.

    Attributes:
        runs: A row for each planned run, with the identifying columns of `runs.parquet` and its `status`. `run_id` is
            null where a search has yet to choose the settings.
        run_count: The number of distinct runs. A run that two stages share has two rows, and counts once.
        finished_run_count: How many of them have a current record.
        hardware: The device that trains them.
        cost: The expected durations, if they were requested.
    """

    runs: pd.DataFrame = field(repr=False)
    run_count: int
    finished_run_count: int
    hardware: str
    cost: CostEstimate | None = None


@dataclass(frozen=True)
class FailedRun:
    """A run that crashed, or that diverged outside a search."""

    run_id: str
    stage: Stage
    method: str
    seed: int
    error: str


@dataclass(frozen=True)
class StudyOutcome:
    """The outcome of `run_study`.

    Attributes:
        output_directory: The study's directory or URI.
        best_params: The chosen settings of each search, by its name. That is the method's name, followed by any grid
            labels, fold, variant and noise, as in "bm_count/dataset=a/variant=count".
        failed_runs: The runs that had to succeed and did not. Divergence in a search is an ordinary result.
        optuna_studies: The `optuna.Study` of each search, by its name.
        report_path: The report's `index.html`, if it was written.
    """

    output_directory: str
    best_params: dict[str, dict[str, Any]]
    failed_runs: list[FailedRun]
    optuna_studies: dict[str, optuna.Study] = field(repr=False)
    report_path: str | None = None

    @cached_property
    def results(self) -> Results:
        """The study's Parquet files, as `analysis.load` returns them."""
        from analysis.results import load

        return load(self.output_directory)


def load_study(source: str | Path | Mapping[str, Any], overrides: loader.Overrides = ()) -> StudyConfig:
    """Read and validate a study. This executes its plug-ins, but reads no data.

    Args:
        source: A study file, the name of a preset, or a dict with the keys of a study file.
        overrides: Values by dotted key, such as `{"train.epochs": 5}`, or strings as `--set` takes them.

    Raises:
        UserError: If a key or a plug-in is invalid. It is a ValueError.
    """
    study = loader.load_study(source, overrides)
    build_design(study)
    return study


@patch_environment({})
def plan_study(
    study: StudyConfig,
    output_directory: str | Path | None = None,
    *,
    address: str | None = None,
    estimate_cost: bool = False,
) -> StudyPlan:
    """Return the runs of `study`, and how many have finished. Nothing is written to the output directory.

    Args:
        study: The result of `load_study`.
        output_directory: A directory or an s3:// URI. By default `runs/NAME`.
        address: As for `run_study`.
        estimate_cost: Whether to time a few steps of each method, to estimate the durations.
    """
    with ExitStack() as stack:
        session = _open_session(study, output_directory, address, stack)

        import pandas as pd

        from study.execution import cost_estimate

        plan = session.build_plan(stores_proposals=False)
        rows = [run.to_row() | {"status": str(plan.tracker.get_status(run))} for run in plan.list_runs_by_stage()]
        finished_run_count, run_count = plan.count_runs()
        cost = cost_estimate.estimate_cost(plan, session) if estimate_cost else None
        return StudyPlan(pd.DataFrame(rows), run_count, finished_run_count, plan.hardware, cost)


@patch_environment({})  # Ray sets variables, and so do some libraries when they are imported
def run_study(
    study: StudyConfig,
    output_directory: str | Path | None = None,
    *,
    address: str | None = None,
    tune_callbacks: Sequence[Any] = (),
    on_progress: Callable[[StudyProgress], object] | None = None,
    overwrite: bool = False,
    write_report: bool = True,
) -> StudyOutcome:
    """Train the runs of `study` that the output directory lacks, and write its results.

    Args:
        study: The result of `load_study`.
        output_directory: A directory or an s3:// URI. By default `runs/NAME`.
        address: A Ray cluster to join: "auto" or "HOST:PORT". By default a Ray instance is started on this machine,
            and stopped again. If the caller has initialized Ray, that session is used instead, and left running.
        tune_callbacks: `ray.tune.Callback` objects, which receive the events of every trial.
        on_progress: Called about once a second while runs are training.
        overwrite: Whether to replace results that have no records, and report files that were edited.
        write_report: Whether to write `report/`.

    Raises:
        UserError: If the study cannot run. A failed run raises nothing, and is listed in `failed_runs`.
    """
    with ExitStack() as stack:
        session = _open_session(study, output_directory, address, stack)

        with freeze_imports():
            from study.execution.lock import acquire_study_lock
            from study.output.existing_results import protect_existing_results
            from study.output.publisher import ResultPublisher
            from trainable.storage.run_store import STUDY_MARKER

        store = session.store
        is_only_driver = stack.enter_context(acquire_study_lock(store))
        protect_existing_results(store, overwrite)
        store.write(STUDY_MARKER, b"")
        stack.enter_context(session.publish_session_marker(is_only_driver))
        plan = session.build_plan(stores_proposals=True)
        trackers = _create_trackers(session, stack) if plan.tracker.pending_run_ids else []
        publisher = ResultPublisher(plan, session.node.datasets)
        _execute_plan(session, plan, publisher, trackers, tune_callbacks, on_progress)

    report_path = None
    if write_report:
        from analysis.reporting import report

        report_path = report.write_report([str(store)], overwrite=overwrite)
    best_params = {search.name: dict(search.best_params or {}) for search in plan.list_searches()}
    return StudyOutcome(str(store), best_params, _list_failed_runs(plan), publisher.optuna_studies, report_path)


def _open_session(
    study: StudyConfig, output_directory: str | Path | None, address: str | None, stack: ExitStack
) -> StudySession:
    from study.execution.session import StudySession, create_backend
    from trainable.storage.run_store import RunStore

    design = build_design(study)
    store = RunStore(output_directory or "runs/" + re.sub(r"[^\w-]+", "_", study.name))
    backend = create_backend(design, address)
    stack.enter_context(backend.connect())
    return StudySession(design, store, backend)


def _create_trackers(session: StudySession, stack: ExitStack) -> list[Tracker]:
    from study.output.mlflow_tracker import MLFLOW_ENVIRONMENT, MLflowTracker
    from study.output.tensorboard import TensorBoardTracker

    study = session.design.study
    trackers: list[Tracker] = [TensorBoardTracker(session.store)]
    if study.tracking.mlflow:
        stack.enter_context(patch_environment(MLFLOW_ENVIRONMENT))
        trackers.append(MLflowTracker(study.tracking.mlflow, study.name))
    return trackers


def _execute_plan(
    session: StudySession,
    plan: Plan,
    publisher: ResultPublisher,
    trackers: Sequence[Tracker],
    tune_callbacks: Sequence[Any],
    on_progress: Callable[[StudyProgress], object] | None,
) -> None:
    tracker = plan.tracker
    finished_run_count, run_count = plan.count_runs()
    if tracker.outdated_run_ids:
        logger.info(
            "%d records are outdated, by an edit to the code or a missing model or metric.",
            len(tracker.outdated_run_ids),
        )
    if tracker.pending_run_ids:
        logger.info("Preparing the images.")
        session.prepare_nodes(plan)
    slot_count = session.backend.count_trial_slots()
    message = "%s: %d runs at most, %d done. %d at a time on %s."
    logger.info(message, plan.study.name, run_count, finished_run_count, slot_count, plan.hardware)

    report_progress = Throttle(lambda: on_progress and on_progress(_get_progress(plan)), PROGRESS_INTERVAL_SECONDS)
    publish_results = Throttle(publisher.publish, PUBLISH_INTERVAL_SECONDS)

    def handle_tick() -> None:
        report_progress()
        publish_results()

    try:
        if tracker.pending_run_ids:
            handle_tick()
            session.train_pending_runs(plan, trackers, tune_callbacks, handle_tick)
        report_progress()
        session.time_methods(plan)
        tracker.store.remove_stale_files(
            {key for key, summary in tracker.summaries.items() if not summary.is_retryable}
        )
    finally:
        tracker.running_run_ids.clear()
        publisher.publish()


def _get_progress(plan: Plan) -> StudyProgress:
    summaries = {run: plan.tracker.get_summary(run) for run in plan.list_runs_by_stage()}
    stage = next((run.stage for run, summary in summaries.items() if not summary), None)
    validations = [
        (summary.objective, run.config.method)
        for run, summary in summaries.items()
        if summary and summary.status == Status.COMPLETED and summary.objective is not None
        if run.config.noise.kind == "none"
    ]
    best = min(validations, key=lambda validation: plan.design.objective.to_loss(validation[0]), default=None)
    return StudyProgress(stage, *plan.count_runs(), best)


def _list_failed_runs(plan: Plan) -> list[FailedRun]:
    failed_runs: dict[str, FailedRun] = {}
    for run in plan.list_runs_by_stage():
        summary = plan.tracker.get_summary(run)
        if run.run_id and summary and summary.status == Status.FAILED and (summary.is_retryable or run.config.test):
            failed_run = FailedRun(run.run_id, run.stage, run.config.method, run.config.seed, summary.error or "")
            failed_runs.setdefault(run.run_id, failed_run)
    return list(failed_runs.values())
