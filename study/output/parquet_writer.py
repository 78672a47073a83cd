"""Construction of `results/` from the records of the current plan."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from analysis.redaction import redact_study_file, redact_text
from analysis.schema import SCHEMAS, STATISTIC_PREFIX, TRUTH_RUN_ID, write_results
from study.config.loader import dump_study_yaml
from study.output.setting_columns import escape_surrogates, flatten_settings
from study.planning.plan import Plan
from study.planning.run_tracker import PlannedRun, get_dataset_key
from trainable.config import DataConfig
from trainable.hardware import anonymize_host_name

if TYPE_CHECKING:
    from trainable.training.preflight import DatasetInfo

RECORD_COLUMNS = ("val_mae", "test_mae", "test_rmse", "seconds", "device", "hardware", "versions", "timing_session")


class ResultWriter:
    """Writes the results of `plan`. It reads each record once, however often it writes.

    Args:
        plan: The study's plan.
        datasets: The datasets of the plan's cells, by `get_dataset_key`.
    """

    def __init__(self, plan: Plan, datasets: Mapping[DataConfig, "DatasetInfo"]) -> None:
        self._plan, self._tracker = plan, plan.tracker
        datasets_by_id = {cell.dataset_id: datasets[get_dataset_key(cell.cell.data)] for cell in plan.cells}
        descriptions = {
            dataset_id: {"layout": dataset.layout, "benchmark": dataset.benchmark, "fingerprint": dataset.fingerprint}
            for dataset_id, dataset in datasets_by_id.items()
        }
        self._metadata = plan.design.metadata | {
            "study_file": redact_study_file(dump_study_yaml(plan.study)),
            "dataset": next(iter(descriptions.values())),
            "datasets": descriptions,
        }
        self._max_sides = {cell.dataset_id: cell.cell.data.max_side for cell in plan.cells}
        self._record_columns: dict[str, dict[str, Any]] = {}  # by run ID
        self._mapped_dataset_ids: set[str] = set()
        self._tables: dict[str, list[pa.Table]] = {name: [schema.empty_table()] for name, schema in SCHEMAS.items()}
        self._tables["splits"] += [
            _build_table("splits", [row | {"dataset_id": dataset_id} for row in dataset.splits])
            for dataset_id, dataset in datasets_by_id.items()
        ]

    def write(self) -> None:
        """Replace the files in `results/`."""
        runs = self._plan.list_runs_by_stage()
        for run in runs:
            summary = self._tracker.get_summary(run)
            if run.run_id and summary and not summary.is_retryable and run.run_id not in self._record_columns:
                self._read_record(run.run_id, run)
        for parts in self._tables.values():
            parts[:] = [pa.concat_tables(parts, promote_options="permissive").combine_chunks()]
        tables = {name: parts[0] for name, parts in self._tables.items()}
        tables["runs"] = _build_table("runs", [self._build_row(run) for run in runs])
        state = {"updated": datetime.now(UTC).isoformat(timespec="seconds")}
        is_finished = all(map(self._tracker.get_summary, runs))
        write_results(self._tracker.store, tables, self._metadata | state | {"finished": is_finished})

    def _read_record(self, run_id: str, run: PlannedRun) -> None:
        record = self._tracker.store.read_record(run_id)
        columns = {name: record.get(name) for name in RECORD_COLUMNS}
        columns["node"] = record.get("node") and anonymize_host_name(record["node"])  # format 1 stored host names
        columns["epochs_done"] = len(record.get("history") or record.get("timings") or ())
        columns |= {STATISTIC_PREFIX + name: value for name, value in record.get("statistics", {}).items()}
        self._record_columns[run_id] = columns

        for metric in record.get("metric_fingerprints", {}).keys() - self._plan.design.metadata["metrics"].keys():
            for row in record["predictions"]:  # of a plug-in that the study no longer has
                row.pop(metric, None)
        for name in ("history", "predictions", "timings"):
            if record.get(name):
                self._tables[name].append(_build_table(name, [{"run_id": run_id} | row for row in record[name]]))

        config, dataset_id = run.config, run.tags["dataset_id"]
        is_example = (
            config.seed == 0 and config.noise.kind == "none" and config.data.max_side == self._max_sides[dataset_id]
        )
        if record.get("maps") and is_example:
            owners = {"predicted": run_id} | ({} if dataset_id in self._mapped_dataset_ids else {"true": TRUTH_RUN_ID})
            rows = [
                {"run_id": owner, "dataset_id": dataset_id, "image": maps["image"]} | _flatten_map(maps[kind])
                for kind, owner in owners.items()
                for maps in record["maps"]
            ]
            self._tables["maps"].append(_build_table("maps", rows))
            self._mapped_dataset_ids.add(dataset_id)

    def _build_row(self, run: PlannedRun) -> dict[str, Any]:
        summary, settings = self._tracker.get_summary(run), flatten_settings(run.config)
        row = run.to_row() | (settings if run.run_id else dict.fromkeys(settings))
        row["status"] = str(self._tracker.get_status(run))
        if summary:
            row["error"] = summary.error and redact_text(summary.error)
            row["objective"] = None if run.config.test else summary.objective
        if value := row.get("parameter_value"):
            row["parameter_value"] = redact_text(value)
        return row | self._record_columns.get(run.run_id or "", {})


def _flatten_map(rows: list[list[float]]) -> dict[str, Any]:
    return {"height": len(rows), "width": len(rows[0]), "values": [value for row in rows for value in row]}


def _build_table(name: str, rows: list[dict]) -> pa.Table:
    """Return a table with the columns of the schema `name`, followed by any others that `rows` have."""
    types = {column.name: column.type for column in SCHEMAS[name]}
    names = dict.fromkeys([*types, *(key for row in rows for key in row)])
    return pa.table({key: _build_column([row.get(key) for row in rows], types.get(key)) for key in names})


def _build_column(values: list, data_type: pa.DataType | None) -> pa.Array:
    value_types = set(map(type, values)) - {type(None)}
    is_mixed = data_type is None and len(value_types) > 1 and value_types != {int, float}  # settings that share a name
    if is_mixed or str in value_types:
        values = [None if value is None else escape_surrogates(str(value)) for value in values]
    return pa.array(values, data_type)
