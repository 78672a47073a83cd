"""`bmcount run`, with a Ray instance of its own."""

import ipaddress
import os
import shlex
import shutil
import signal
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
import torch
from optuna.storages.journal import JournalFileBackend
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from study import load_study, plan_study
from study.execution import ray_internals
from tests.study.commands import (
    build_command,
    extract_code_blocks,
    get_record_mtimes,
    read_results_table,
    run_cli,
    start_background_process,
    wait_until,
    write_tiny_study,
)
from trainable.config import DataConfig
from trainable.data.loading import resolve_data_directory
from trainable.errors import UserError

OVERRIDES = {
    "stages": "[search, compare, ablation, sensitivity, timing]",
    "search": "{trials: 4, finalists: 2, finalist_seeds: 1}",
    "noise": "{jitter: 0.1}",
    "ablation": "{trials: 1, seeds: 1}",
    "sensitivity": "{lam: [1], alpha: [], beta: [], seeds: 1}",
    "data__path": "crowds",
}


def copy_synthetic_data(directory):
    return shutil.copytree(resolve_data_directory(DataConfig(synthetic=40)), directory)


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    """The plug-in of the docs, run as printed, beside files that are named like bmcount's packages."""
    directory, home = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("home")  # Ray's first start there
    for name in ("analysis", "study", "trainable"):
        (directory / f"{name}.py").write_text("raise SystemExit('the user file was imported')")
    (directory / "blocks.py").write_text(extract_code_blocks("docs/plugins.md")[0])
    documented_options = shlex.split(extract_code_blocks("docs/plugins.md", "sh")[0])[3:]
    arguments = ["run", write_tiny_study(directory), *documented_options, "--set", "settings.bm_count.beta=0.3"]
    return SimpleNamespace(
        directory=directory,
        data_directory=copy_synthetic_data(directory / "crowds"),
        output_directory=directory / "runs/tiny",
        output=run_cli(*arguments, cwd=directory, env=os.environ | {"HOME": str(home)}, **OVERRIDES),
        home=home,
        run=lambda *options, **overrides: run_cli(*arguments, *options, cwd=directory, **OVERRIDES | overrides),
    )


def test_every_stage_leaves_its_results(finished_study):
    runs = read_results_table(finished_study.output_directory)
    assert list(runs.stage.unique()) == ["search", "compare", "ablation", "sensitivity", "timing"]
    finals = runs[runs.role == "final"]
    assert (finals.status == "completed").all() and (finals.tuned_on == "given labels").all()
    assert len(runs[runs.stage == "compare"]) == 2 * 2 * 2

    predictions = read_results_table(finished_study.output_directory, "predictions").query("split == 'test'")
    errors = (predictions.predicted_count - predictions.true_count).abs().groupby(predictions.run_id).mean()
    assert set(errors.index) == set(finals.run_id)
    np.testing.assert_allclose(errors[finals.run_id], finals.test_mae)

    timings = read_results_table(finished_study.output_directory, "timings")
    assert len(timings) == 2 * 2 and (timings.network_seconds > 0).all()
    assert runs[runs.role == "timed"].timing_session.nunique() == 1


def test_output_has_no_ray_log_lines(finished_study):
    assert finished_study.output.splitlines()[-1].startswith("Report: ")
    assert not [word for word in ("INFO", "WARNING", "pid=", "Ray ") if word in finished_study.output]


def test_first_study_creates_a_private_token(finished_study):
    (path,) = (finished_study.home / ".ray").iterdir()
    assert (path.name, path.stat().st_mode & 0o777, len(path.read_text())) == ("auth_token", 0o600, 64)


def test_shared_files_do_not_name_data_directory(finished_study):
    paths = [path for name in ("results", "report") for path in (finished_study.output_directory / name).rglob("*.*")]
    assert not [path for path in paths if str(finished_study.directory).encode() in path.read_bytes()]


def test_plugin_is_searched_and_reported(finished_study):
    trials = read_results_table(finished_study.output_directory).query("method == 'blocks' and role == 'trial'")
    assert trials.method_weight.nunique() == 4 and (trials.method_side == 2).all()
    assert read_results_table(finished_study.output_directory, "history").loss_blocks.notna().any()
    assert "Blocks" in (finished_study.output_directory / "report/index.html").read_text()


def test_tensorboard_reads_curves_and_hyperparameters(finished_study):
    run = read_results_table(finished_study.output_directory).query("role == 'final'").iloc[0]
    (directory,) = finished_study.output_directory.glob(f"tensorboard/*/*/*{run.run_id}")
    events = EventAccumulator(str(directory)).Reload()
    history = read_results_table(finished_study.output_directory, "history").query("run_id == @run.run_id")
    assert [point.step for point in events.Scalars("loss/total")] == [1, 2, 3, 4]
    np.testing.assert_allclose([point.value for point in events.Scalars("loss/total")], history.loss_total, rtol=1e-6)
    assert events.Scalars("final/test_mae")[0].value == pytest.approx(run.test_mae)
    content = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert HParamsPluginData.FromString(content).session_start_info.hparams["train_lr"].number_value == run.train_lr


def test_second_run_repeats_nothing(finished_study):
    output_directory = finished_study.output_directory
    record_mtimes, runs = get_record_mtimes(output_directory), read_results_table(output_directory)
    finished_study.run()
    assert get_record_mtimes(output_directory) == record_mtimes
    pd.testing.assert_frame_equal(read_results_table(output_directory), runs)


def test_tuned_study_file_plans_the_tuned_runs(finished_study):
    paths = {"data.path": finished_study.data_directory, "plugins": finished_study.directory / "blocks.py"}
    study = load_study(finished_study.output_directory / "report/studies/clean.yaml", paths)
    plan = plan_study(study, finished_study.output_directory)
    assert (plan.run_count, plan.finished_run_count) == (4, 4)


def test_dry_run_counts_remaining_runs_and_writes_nothing(finished_study):
    paths = sorted(finished_study.output_directory.rglob("*"))
    output = finished_study.run("--dry-run", seeds=3)
    assert next(line.split() for line in output.splitlines() if "compare" in line)[:3] == ["compare", "12", "8"]
    assert "4 runs to train" in output and sorted(finished_study.output_directory.rglob("*")) == paths


def test_test_labels_change_no_choice(finished_study, tmp_path):
    data_directory = copy_synthetic_data(tmp_path / "crowds")
    for path in data_directory.glob("test/*.npy"):
        np.save(path, np.load(path)[::3])
    finished_study.run("--out", tmp_path / "out", data__path=data_directory)
    before, after = read_results_table(finished_study.output_directory), read_results_table(tmp_path / "out")
    columns = before.columns.drop(["run_id", "dataset_id", "timing_session", "seconds", "test_mae", "test_rmse"])
    pd.testing.assert_frame_equal(before[columns], after[columns], check_exact=True)
    assert (before.test_mae != after.test_mae)[before.role == "final"].all()


def test_plugin_model_needs_its_file(finished_study, tmp_path):
    arguments = ["predict", finished_study.output_directory, finished_study.data_directory / "test"]
    arguments += ["--method", "blocks", "--out", tmp_path]
    assert "--plugin" in run_cli(*arguments, status=1)
    assert "10 of 10" in run_cli(*arguments, "--plugin", finished_study.directory / "blocks.py")


def test_running_study_is_private_observable_and_locked(tmp_path):
    """The study is inside its data directory, whose next reading must not take its output for data."""
    directory = copy_synthetic_data(tmp_path / "crowds")
    arguments, output_directory = ["run", write_tiny_study(tmp_path)], directory / "runs/tiny"
    overrides = {"data__path": ".", "stages": "[search, compare]", "search__trials": 4, "train__epochs": 20}
    with start_background_process(build_command(*arguments, **overrides), tmp_path / "log", cwd=directory) as driver:
        wait_until(lambda: get_record_mtimes(output_directory) or driver.poll() is not None)
        assert driver.poll() is None, (tmp_path / "log").read_text()
        processes, addresses = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)], []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                addresses += [item.laddr.ip for item in process.net_connections("inet") if item.status == "LISTEN"]
        environment = next(process for process in processes if process.name() == "gcs_server").environ()
        driver.send_signal(signal.SIGSTOP)  # so that it is still running, however quick it is
        assert "tiny: running" in run_cli("status", output_directory)
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(output_directory / "optuna/journal.log")))
        assert [name.split()[0] for name in optuna.get_all_study_names(storage)] == ["tiny/pixel"]
        assert "Another bmcount is running" in run_cli(*arguments, cwd=directory, status=1, **overrides)
        driver.send_signal(signal.SIGCONT)
        assert driver.wait(600) == 0, (tmp_path / "log").read_text()

    addresses = list(map(ipaddress.ip_address, addresses))
    assert addresses and all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    assert (environment["RAY_AUTH_MODE"], environment["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
    assert "0 runs to train" in run_cli(*arguments, "--dry-run", cwd=directory, **overrides)


def test_mistake_gets_short_message_before_any_training(tmp_path):
    output = run_cli("run", write_tiny_study(tmp_path), cwd=tmp_path, status=1, model__backbone="resnet81")
    assert "Did you mean resnet" in output and len(output.splitlines()) <= 2
    assert not get_record_mtimes(tmp_path / "runs/tiny")


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"data.path": "nowhere"}, "nowhere"),
        ({"data.synthetic": None}, "data.path"),
        ({"model.weights": "absent.safetensors"}, "does not exist"),
        ({"resources.gpu": 1}, "0 GPU that PyTorch can use"),
        ({}, "has 1 GPU, but PyTorch .* cannot use it"),
    ],
)
def test_unavailable_input_or_device_is_named(tmp_path, monkeypatch, overrides, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(ray_internals, "count_installed_gpus", lambda: int(not overrides))
    with pytest.raises(UserError, match=message):
        plan_study(load_study(write_tiny_study(tmp_path), overrides), tmp_path / "out")
