"""The result files in `DIR/results/`: their columns, and how they are written."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainable.storage.directory import StorageDirectory

FORMAT_VERSION = 2
METADATA_KEY = b"bmcount"
TIMING_PHASES = ("data", "network", "assignment", "loss", "backward")
STATISTIC_PREFIX = "statistic_"
TRUTH_RUN_ID = "truth"  # the run_id of the labels' own count maps


# docs/results.md describes each column. Format 1 has exactly these, so every results file must have them.
REQUIRED_COLUMNS: dict[str, dict[str, pa.DataType]] = {
    # Also data_*, model_*, train_* and method_* for each setting, grid_<axis> and statistic_<name>.
    "runs": {
        "run_id": pa.string(),
        "stage": pa.string(),
        "role": pa.string(),
        "method": pa.string(),
        "variant": pa.string(),
        "parameter": pa.string(),
        "trial": pa.int64(),
        "searched": pa.string(),
        "chosen": pa.bool_(),
        "tuned_on": pa.string(),
        "seed": pa.int64(),
        "noise_kind": pa.string(),
        "noise_level": pa.float64(),
        "status": pa.string(),
        "error": pa.string(),
        "val_mae": pa.float64(),
        "test_mae": pa.float64(),
        "test_rmse": pa.float64(),
        "epochs_done": pa.int64(),
        "seconds": pa.float64(),
        "device": pa.string(),
        "hardware": pa.string(),
        "node": pa.string(),
        "versions": pa.string(),
    },
    # Also loss_<term> for each term of each method's loss.
    "history": {"run_id": pa.string(), "epoch": pa.int64(), "seconds": pa.float64(), "val_mae": pa.float64()},
    # Also one column for each plug-in metric.
    "predictions": {
        "run_id": pa.string(),
        "split": pa.string(),
        "image": pa.string(),
        "true_count": pa.float64(),
        "predicted_count": pa.float64(),
        "game1": pa.float64(),
        "game2": pa.float64(),
        "game3": pa.float64(),
        "psnr": pa.float64(),
        "ssim": pa.float64(),
        "predicted_points": pa.int64(),
        "found_4px": pa.int64(),
        "found_8px": pa.int64(),
    },
    "timings": {"run_id": pa.string(), "epoch": pa.int64(), "device": pa.string(), "seconds": pa.float64()}
    | {f"{phase}_seconds": pa.float64() for phase in TIMING_PHASES},
    "maps": {
        "run_id": pa.string(),
        "image": pa.string(),
        "height": pa.int64(),
        "width": pa.int64(),
        "values": pa.list_(pa.float32()),
    },
    "splits": {"image": pa.string(), "split": pa.string(), "true_count": pa.float64()},
}

# Added by format 2. A column that a file lacks is read as null.
OPTIONAL_COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "runs": {
        "fold": pa.int64(),
        "dataset_id": pa.string(),
        "noise_levels": pa.string(),
        "search_space": pa.string(),
        "params": pa.string(),
        "objective": pa.float64(),
        "parameter_value": pa.string(),
        "timing_session": pa.string(),
    },
    "maps": {"dataset_id": pa.string()},
    "splits": {"dataset_id": pa.string()},
}

SCHEMAS = {name: pa.schema(columns | OPTIONAL_COLUMNS.get(name, {})) for name, columns in REQUIRED_COLUMNS.items()}


def write_results(directory: StorageDirectory, tables: dict[str, pa.Table], metadata: dict[str, Any]) -> None:
    """Write each table to `results/NAME.parquet`, with `metadata` as JSON.

    `runs` is written last, so that it never refers to a run that the other files lack.
    """
    file_metadata = {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION} | metadata)}
    for name in sorted(tables, key=lambda name: name == "runs"):
        sink = pa.BufferOutputStream()
        pq.write_table(tables[name].replace_schema_metadata(file_metadata), sink, compression="zstd")
        directory.write(f"results/{name}.parquet", sink.getvalue().to_pybytes())
