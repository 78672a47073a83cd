"""The runs that a study needs, and the state of each."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from analysis.run_tags import Role, Stage, Status
from trainable.config import DataConfig, ModelConfig, RunConfig
from trainable.run_id import compute_run_id
from trainable.run_request import DEFAULT_OBJECTIVE, RunRequest
from trainable.storage.run_store import RunStore

type RecordPredicate = Callable[[RunRequest, dict[str, Any]], bool]


@dataclass(frozen=True)
class RunSummary:
    """How a run ended."""

    status: Status
    error: str | None = None
    objective: float | None = None  # the search's metric on validation
    objective_by_epoch: dict[int, float] = field(default_factory=dict)
    is_retryable: bool = False  # a crash has no record, so the next `bmcount run` tries again

    @classmethod
    def from_record(cls, record: Mapping[str, Any], metric: str = DEFAULT_OBJECTIVE) -> "RunSummary":
        key = f"val_{metric}"
        values_by_epoch = {row["epoch"]: row[key] for row in record.get("history", ()) if row.get(key) is not None}
        objective = record.get("objectives", {}).get(metric, record.get(key))
        return cls(Status(record["status"]), record.get("error"), objective, values_by_epoch)


@dataclass(eq=False)
class PlannedRun:
    """A row of `runs.parquet`: one run in one stage's use. It has no ID until its settings are known."""

    stage: Stage
    role: Role
    config: RunConfig
    tags: dict[str, Any] = field(default_factory=dict)  # further columns
    run_id: str | None = None
    deduplication_key: str | None = None  # equal for planned runs that are certain to get the same ID

    @property
    def key(self) -> str | int:
        """Identifies the run for counting, with or without an ID."""
        return self.run_id or self.deduplication_key or id(self)

    def to_row(self) -> dict[str, Any]:
        """Return the columns that identify the run."""
        noise_levels = dict(self.config.noise.parse_terms())
        return self.tags | {
            "run_id": self.run_id,
            "stage": str(self.stage),
            "role": str(self.role),
            "method": self.config.method,
            "seed": self.config.seed,
            "noise_kind": "+".join(noise_levels) or "none",
            "noise_level": self.config.noise.level,
            "noise_levels": json.dumps(noise_levels) if len(noise_levels) > 1 else None,
        }


@dataclass(frozen=True)
class InputFingerprints:
    """The fingerprints of a study's datasets and weights."""

    datasets: Mapping[DataConfig, str]  # by `get_dataset_key`
    weights: Mapping[ModelConfig, str]  # by `get_weights_key`


def get_dataset_key(data: DataConfig) -> DataConfig:
    """Return the part of `data` that its fingerprint depends on."""
    return data if data.max_side is None else replace(data, max_side=None)


def get_weights_key(model: ModelConfig) -> ModelConfig:
    """Return the part of `model` that the fingerprint of its weights depends on."""
    return ModelConfig(backbone=model.backbone, weights=model.weights)


class RunTracker:
    """Assigns run IDs, reads the records that exist, and queues the other runs.

    Args:
        store: The study's output directory.
        fingerprints: Those of every input that a scheduled run may use.
        objective: The metric that summaries report.
        is_record_current: Whether a stored record can stand for its run. If not, the run is queued.
    """

    def __init__(
        self,
        store: RunStore,
        fingerprints: InputFingerprints,
        objective: str = DEFAULT_OBJECTIVE,
        is_record_current: RecordPredicate = lambda request, record: True,
    ) -> None:
        self.store, self.fingerprints, self._objective = store, fingerprints, objective
        self._is_record_current = is_record_current
        self.stored_run_ids = store.list_run_ids("records")  # at the start
        self.outdated_run_ids: set[str] = set()
        self.requests: dict[str, RunRequest] = {}
        self.summaries: dict[str, RunSummary] = {}
        self.pending_run_ids: deque[str] = deque()
        self.running_run_ids: set[str] = set()

    def build_request(self, config: RunConfig) -> RunRequest:
        """Return the request for `config`, with its run ID."""
        data_fingerprint = self.fingerprints.datasets[get_dataset_key(config.data)]
        weights_fingerprint = self.fingerprints.weights[get_weights_key(config.model)]
        run_id = compute_run_id(config, data_fingerprint, weights_fingerprint)
        objective = DEFAULT_OBJECTIVE if config.test else self._objective
        return RunRequest(run_id, config, data_fingerprint, weights_fingerprint, objective)

    def schedule_run(self, run: PlannedRun, config: RunConfig, is_urgent: bool = False) -> None:
        """Give `run` its `config` and its ID, and queue it unless it has a current record or is queued already."""
        request = self.build_request(config)
        run.config, run.run_id = config, request.run_id
        if request.run_id in self.requests:
            return
        self.requests[request.run_id] = request
        if record := self.read_current_record(request):
            self.summaries[request.run_id] = RunSummary.from_record(record, self._objective)
        elif is_urgent:
            self.pending_run_ids.appendleft(request.run_id)
        else:
            self.pending_run_ids.append(request.run_id)

    def read_current_record(self, request: RunRequest) -> dict[str, Any] | None:
        """Return the record that was stored before this session, unless it is missing or outdated."""
        if request.run_id not in self.stored_run_ids:
            return None
        record = self.store.read_record(request.run_id)
        if self._is_record_current(request, record):
            return record
        self.outdated_run_ids.add(request.run_id)
        return None

    def mark_finished(self, run_id: str) -> None:
        """Read the record that the run has just stored."""
        self.summaries[run_id] = RunSummary.from_record(self.store.read_record(run_id), self._objective)

    def mark_crashed(self, run_id: str, error: str) -> None:
        """Mark the run as failed for this session only."""
        self.summaries[run_id] = RunSummary(Status.FAILED, error, is_retryable=True)

    def get_summary(self, run: PlannedRun) -> RunSummary | None:
        """Return None unless `run` has ended."""
        return self.summaries.get(run.run_id or "")

    def get_status(self, run: PlannedRun) -> Status:
        if summary := self.get_summary(run):
            return summary.status
        return Status.RUNNING if run.run_id in self.running_run_ids else Status.PENDING
