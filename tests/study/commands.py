"""Helpers that run the installed command as a user would."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent

TINY_STUDY = """
data: {synthetic: 40}
model: {backbone: small, weights: random, head: light, width: 16}
train: {epochs: 4, lr: 1e-3, batch_size: 8, crop: 64, validate_every: 2}
methods: [pixel]
stages: [compare]
seeds: 2
timing: {epochs: 2}
"""


def build_command(*arguments, **overrides):
    """Return the argv of `bmcount`. Keywords become `--set`, with __ for a dot."""
    options = [part for key, value in overrides.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]
    return [str(BIN / "bmcount"), *map(str, arguments), *options]


def run_cli(*arguments, cwd=None, env=None, status=0, **overrides):
    """Run `bmcount`, assert its exit status and that it printed no traceback, and return its output."""
    process = subprocess.run(
        build_command(*arguments, **overrides), cwd=cwd, env=env, capture_output=True, text=True, timeout=900
    )
    output = process.stdout + process.stderr
    assert process.returncode == status and "Traceback" not in output, output
    return output


def write_tiny_study(directory):
    (directory / "tiny.yaml").write_text(TINY_STUDY)
    return directory / "tiny.yaml"


@contextmanager
def start_background_process(argv, log_path, **options):
    """Yield a process in a new process group, which is killed on exit."""
    with open(log_path, "ab") as log:
        process = subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True, **options)
    try:
        yield process
    finally:
        kill_process_group(process)


def kill_process_group(process):
    if process.returncode is None:  # after `wait`, its ID may belong to another process
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, timeout_seconds=300):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Condition not met within timeout_seconds={timeout_seconds}"
        time.sleep(0.05)
    return value


def read_results_table(output_directory, name="runs"):
    return pd.read_parquet(Path(output_directory) / "results" / f"{name}.parquet")


def get_record_mtimes(output_directory):
    return {path.name: path.stat().st_mtime_ns for path in Path(output_directory).glob("records/*.json")}


def extract_code_blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
