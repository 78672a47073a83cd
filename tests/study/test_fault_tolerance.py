"""Crashes and signals on one machine."""

import signal

import pandas as pd

from study import load_study, run_study
from tests.study.commands import (
    build_command,
    get_record_mtimes,
    read_results_table,
    run_cli,
    start_background_process,
    wait_until,
    write_tiny_study,
)

FAILING_PLUGIN_SOURCE = """
import os
from pathlib import Path
from trainable.methods.pixel import Pixel

def count_attempt(name, labels):
    if not os.environ.get("RAY_JOB_ID") or labels.progress != 0:  # not the first step of a trial
        return 0
    with open(Path(os.environ["ATTEMPTS"], name), "a") as file:
        file.write("x")
        return file.tell()

class Raises(Pixel):
    name = "raises"
    def loss(self, output, labels):
        if not Path(os.environ["ATTEMPTS"], "disabled").exists() and (count := count_attempt(self.name, labels)):
            raise KeyError(f"attempt {count}")
        return super().loss(output, labels)

class DiesOnce(Pixel):
    name = "dies_once"
    def loss(self, output, labels):
        if count_attempt(self.name, labels) == 1:
            os._exit(1)
        return super().loss(output, labels)

class Diverges(Pixel):
    name = "diverges"
    def loss(self, output, labels):
        return {"total": super().loss(output, labels)["total"] * (1 if self.sigma == 8 else float("nan"))}
"""


def test_crashes_are_retried_and_logged_and_divergence_in_search_is_a_result(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTEMPTS", str(tmp_path))
    (tmp_path / "failing.py").write_text(FAILING_PLUGIN_SOURCE)
    arguments, output_directory = ["run", write_tiny_study(tmp_path)], tmp_path / "runs/tiny"
    overrides = {
        "plugins": "failing.py",
        "methods": "[dies_once, raises, diverges]",
        "seeds": 1,
        "resources__retries": 1,
    }
    output = run_cli(*arguments, cwd=tmp_path, status=1, **overrides)
    runs = read_results_table(output_directory).set_index("method")
    assert runs.status.to_dict() == {"dies_once": "completed", "raises": "failed", "diverges": "completed"}
    assert (tmp_path / "raises").read_text() == (tmp_path / "dies_once").read_text() == "xx"
    assert "KeyError: 'attempt 2'" in output and "attempt 2" in (output_directory / "report/index.html").read_text()
    assert 'raise KeyError(f"attempt {count}")' in (output_directory / f"logs/{runs.run_id['raises']}.txt").read_text()

    (tmp_path / "disabled").touch()
    run_cli(*arguments, cwd=tmp_path, stages="[search, compare]", search="{trials: 2, finalists: 1}", **overrides)
    failed = read_results_table(output_directory).query("status == 'failed'")
    assert failed[["stage", "method"]].values.tolist() == [["search", "diverges"]] and "NaN" in failed.error.item()


def test_signals_lose_nothing_and_change_no_result(tmp_path, capsys):
    overrides = {"seeds": 8, "train__epochs": 60, "resources__checkpoint_seconds": 0.2}
    study_path, baseline_directory, directory = write_tiny_study(tmp_path), tmp_path / "baseline", tmp_path / "out"
    argv, finished_records = build_command("run", study_path, "--out", directory, **overrides), {}
    for number, expected_status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        with start_background_process(argv, tmp_path / "log") as driver:
            wait_until(
                lambda: (
                    len(get_record_mtimes(directory)) > len(finished_records) and list(directory.glob("checkpoints/*"))
                )
            )
            driver.send_signal(number)
            assert driver.wait(60) == expected_status
        assert finished_records.items() < get_record_mtimes(directory).items()
        finished_records.update(get_record_mtimes(directory))
    log = (tmp_path / "log").read_text()
    assert log.count("Interrupted") == 2 and "Traceback" not in log and "SIGTERM" not in log
    assert "stopped" in run_cli("status", directory)

    study = load_study(study_path, {key.replace("__", "."): value for key, value in overrides.items()})
    for output_directory in (baseline_directory, directory):
        run_study(study, output_directory, write_report=False)
    assert capsys.readouterr() == ("", "")
    assert finished_records.items() < get_record_mtimes(directory).items()
    assert not list(directory.glob("checkpoints/*")) and not list(directory.glob(".session-*"))
    for name, sort_column in (("predictions", "image"), ("history", "epoch")):
        expected, actual = (
            read_results_table(output_directory, name)
            .drop(columns="seconds", errors="ignore")
            .sort_values(["run_id", sort_column], ignore_index=True)
            for output_directory in (baseline_directory, directory)
        )
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
