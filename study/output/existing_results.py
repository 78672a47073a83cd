"""Protection of results that the records in their directory cannot reproduce."""

import logging
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from trainable.errors import UserError
from trainable.storage.run_store import RunStore

RUNS_FILE = "results/runs.parquet"

logger = logging.getLogger(__name__)


def protect_existing_results(store: RunStore, overwrite: bool) -> None:
    """Make it safe to replace `results/`, or raise UserError.

    If none of the runs in it has a record, it was copied from elsewhere, and only `overwrite` allows the study to run.
    If some lack one, the files are first copied to `results/backup-TIME/`.
    """
    if overwrite or not store.exists(RUNS_FILE):
        return
    recorded_run_ids = store.list_run_ids("records")
    try:
        result_run_ids = _read_finished_run_ids(store)
    except (pa.ArrowException, OSError, KeyError):
        if recorded_run_ids:  # a damaged file, which the records rebuild
            return
        raise UserError(
            f"{store.get_path(RUNS_FILE)} was not written by bmcount. Choose another --out, or add --overwrite."
        ) from None
    missing_count = len(result_run_ids - recorded_run_ids)
    if missing_count and missing_count == len(result_run_ids):
        raise UserError(
            f"{store} holds the results of {missing_count} runs, but none of their records, so running would replace "
            "them. Copy records/ too, choose another --out, or add --overwrite. `bmcount report` needs only results/."
        )
    if missing_count:
        backup_name = f"results/backup-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        for info in store.list_files("results"):
            store.write(f"{backup_name}/results/{info.base_name}", store.read(f"results/{info.base_name}"))
        logger.warning(
            "%d runs in results/ have no record. The previous results are in %s.", missing_count, backup_name
        )


def _read_finished_run_ids(store: RunStore) -> set[str]:
    """A crashed run is also listed as failed, but has no `epochs_done`, and never had a record."""
    table = pq.ParquetFile(pa.BufferReader(store.read(RUNS_FILE))).read(columns=["run_id", "epochs_done"])
    return {
        run_id
        for run_id, count in zip(table["run_id"].to_pylist(), table["epochs_done"].to_pylist(), strict=True)
        if count is not None
    }
