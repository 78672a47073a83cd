"""`bmcount status`."""

from collections import Counter

from rich.table import Table

import analysis
from analysis.display_names import collapse_whitespace
from analysis.run_tags import Stage, Status
from study.cli.options import StudyFolder, console

MAX_LISTED_FAILURES = 10
# By whether a driver holds the study's lock. That is unknown on S3.
UNFINISHED_STATES = {True: "running", False: "stopped (the same `bmcount run` continues it)", None: "unfinished"}


def status(directory: StudyFolder) -> None:
    """Show how many runs of a study have each status."""
    from study.execution.lock import is_study_locked
    from trainable.storage.directory import StorageDirectory

    results = analysis.load(directory)
    runs, metadata = results.runs, results.about
    state = "finished" if metadata["finished"] else UNFINISHED_STATES[is_study_locked(StorageDirectory(directory))]
    console.print(collapse_whitespace(f"{results.name}: {state}, as of {metadata['updated']}"))
    counts = Counter(zip(runs.stage, runs.status, strict=True))
    table = Table("stage", *Status, box=None)
    for stage in Stage:
        if any(row := [counts[stage, run_status] for run_status in Status]):
            table.add_row(stage, *map(str, row))
    console.print(table)
    for run in runs[runs.status == Status.FAILED].head(MAX_LISTED_FAILURES).itertuples():
        console.print(collapse_whitespace(f"failed: {run.stage}, {run.method}, seed {run.seed}: {run.error}"))
