"""Which runs ended, which did not, and what is needed to repeat the study."""

import pandas as pd

from analysis import protocol
from analysis.aggregation import get_unique_values
from analysis.redaction import redact_text
from analysis.results import Results
from analysis.run_tags import Role, Status
from analysis.tables._common import METHOD, NOISE, NOISE_KEYS, for_each_cell
from analysis.tables.table import Column, Table


@for_each_cell
def run_counts(results: Results) -> Table:
    """Return the number of runs with each status, by stage and role."""
    runs, statuses = results.runs, list(map(str, Status))
    counts = pd.get_dummies(runs.status).reindex(columns=statuses, fill_value=False)
    frame = counts.groupby([runs.stage, runs.role], sort=False).sum().reset_index()
    columns = [Column("stage", "Stage"), Column("role", "Role")]
    columns += [Column(status, status.capitalize(), ".0f") for status in statuses]
    return Table("run_counts", "Runs", frame, columns, ["A run that serves several stages counts in each."])


@for_each_cell
def problems(results: Results) -> Table:
    """Return every failed or unfinished run. Runs that differ only in their seed, fold or trial share a row."""
    runs = results.runs[results.runs.status.isin([Status.FAILED, Status.RUNNING, Status.PENDING])]
    paths = [path for column in ("data_path", "model_weights") for path in get_unique_values(results.runs, column)]
    hosts = get_unique_values(results.runs, "node") if results.about.get("format_version") == 1 else []
    runs = runs.assign(error=runs.error.map(lambda error: redact_text(error, paths, hosts), na_action="ignore"))
    keys = ["status", "stage", "role", "method", "variant", "parameter", *NOISE_KEYS, "error"]
    records = [
        dict(zip(keys, values, strict=True))
        | {"runs": len(rows), "which": _describe_indices(rows), "run_ids": " ".join(rows.run_id.dropna())}
        for values, rows in runs.groupby(keys, sort=False, dropna=False)
    ]
    frame = pd.DataFrame(records, columns=[*keys, "runs", "which", "run_ids"])
    columns = [
        *(Column("status", "Status"), Column("stage", "Stage"), Column("role", "Role"), METHOD),
        *(Column("variant", "Variant"), Column("parameter", "Setting"), NOISE, Column("runs", "Runs", ".0f")),
        *(Column("which", "Which", is_prose=True), Column("error", "Reason", is_prose=True)),
    ]
    notes = ["None of these runs is in any mean. Divergence is an ordinary outcome for a search trial."]
    frame = frame.sort_values("status", kind="stable", ignore_index=True)
    return Table("problems", "Failed and unfinished runs", frame, columns, notes)


def _describe_indices(rows: pd.DataFrame) -> str:
    indices = {
        column: sorted(get_unique_values(rows, column))
        for column in ("trial" if rows.role.iloc[0] == Role.TRIAL else "seed", "fold")
    }
    return "; ".join(f"{column} {', '.join(map(str, values))}" for column, values in indices.items() if values)


@for_each_cell
def provenance(results: Results) -> Table:
    """Return the set-up, data fingerprint, hardware and library versions."""
    splits = sorted(results.splits.split.unique())
    facts = [
        ("Study", results.name),
        ("Updated", results.about.get("updated")),
        ("Set-up", protocol.describe_setup(results)),
        ("Data fingerprint", results.dataset.get("fingerprint")),
        ("Images", ", ".join(f"{protocol.count_images(results, split)} {split}" for split in splits)),
        *(("Hardware", value) for value in get_unique_values(results.runs, "hardware")),
        *(("Versions", value) for value in get_unique_values(results.runs, "versions")),
        ("Result format", results.about.get("format_version")),
    ]
    frame = pd.DataFrame([(item, str(value)) for item, value in facts if value], columns=["item", "value"])
    return Table("provenance", "Provenance", frame, [Column("item", "Item"), Column("value", "Value", is_prose=True)])
