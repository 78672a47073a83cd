"""The Parquet writer, and the protection of existing results."""

import os
import platform
import shutil
from collections import defaultdict

import pytest

import analysis
from study.config.loader import load_study
from study.output.existing_results import protect_existing_results
from study.output.parquet_writer import ResultWriter
from tests.study.simulation import BASE_STUDY, build_plan, build_record, complete_plan
from trainable.errors import UserError
from trainable.storage.run_store import RunStore
from trainable.training.preflight import DatasetInfo

LATIN_1_NAME = os.fsdecode("café".encode("latin-1"))


def write_results(directory, record_fields=None, **overrides):
    plan = build_plan(directory, load_study(BASE_STUDY, {"stages": "compare"} | overrides))
    complete_plan(plan, lambda config: build_record(config, 1.0) | (record_fields or {}))
    dataset = DatasetInfo("layout", None, "fingerprint", [{"image": f"{LATIN_1_NAME}.jpg", "split": "test"}], [])
    ResultWriter(plan, defaultdict(lambda: dataset)).write()
    return analysis.load(directory)


def test_results_hold_no_directory_path_or_host_name(tmp_path):
    record_fields = {"node": platform.node(), "error": "Cannot read /home/alice/crowds/a.jpg"}
    overrides = {
        "data.path": "/home/alice/crowds",
        "grid.model.weights": ["/home/alice/a.safetensors", "/home/alice/b.safetensors"],
        "search.storage": "sqlite:////home/alice/optuna.db",
    }
    results = write_results(tmp_path, record_fields, **overrides)
    assert set(results.runs.data_path) == {"crowds"} and set(results.runs.grid_model_weights) == {
        "a.safetensors",
        "b.safetensors",
    }
    assert results.runs.node.str.fullmatch("node-[0-9a-f]{8}").all()
    assert "alice" not in results.runs.to_csv() + str(results.about)


def test_latin_1_names_and_statistics_reach_parquet(tmp_path):
    results = write_results(tmp_path, {"statistics": {"jitter": 2.5}}, **{"data.path": f"/data/{LATIN_1_NAME}"})
    assert set(results.splits.image) == {r"caf\xe9.jpg"} and set(results.runs.data_path) == {r"caf\xe9"}
    assert set(results.runs.statistic_jitter) == {2.5}


def test_copied_results_are_not_replaced_without_overwrite(tmp_path):
    write_results(tmp_path)
    shutil.rmtree(tmp_path / "records")
    with pytest.raises(UserError, match=r"results of 8 runs.*--overwrite"):
        protect_existing_results(RunStore(tmp_path), overwrite=False)
    protect_existing_results(RunStore(tmp_path), overwrite=True)


def test_results_are_backed_up_only_when_some_records_are_missing(tmp_path):
    expected_runs = write_results(tmp_path).runs
    protect_existing_results(RunStore(tmp_path), overwrite=False)
    assert not list(tmp_path.glob("results/backup-*"))
    next(tmp_path.glob("records/*")).unlink()
    protect_existing_results(RunStore(tmp_path), overwrite=False)
    assert analysis.load(next(tmp_path.glob("results/backup-*"))).runs.equals(expected_runs)


def test_foreign_file_is_not_replaced(tmp_path):
    RunStore(tmp_path).write("results/runs.parquet", b"mine")
    with pytest.raises(UserError, match="not written by bmcount"):
        protect_existing_results(RunStore(tmp_path), overwrite=False)
