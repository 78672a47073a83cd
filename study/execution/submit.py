"""Submission of a study to a cluster through the Ray Jobs API."""

import logging
import re
import shlex
import shutil
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from study.config.loader import dump_study_yaml
from study.config.schema import StudyConfig
from study.execution.backend import get_forwarded_environment
from study.execution.process_state import set_log_level
from trainable.errors import UserError
from trainable.plugin_imports import BMCOUNT_PACKAGES
from trainable.storage.directory import StorageDirectory

MIN_PYTHON_VERSION = (3, 12)


def submit_study(study: StudyConfig, address: str, output_directory: str) -> str:
    """Start `study` as a job of the cluster whose dashboard is at `address`, and return the job's ID.

    The job gets bmcount's code, the study and its plug-in files. It gets no credentials from the environment.
    """
    output_directory = str(StorageDirectory(output_directory))
    if not address.startswith(("http://", "https://")):
        raise UserError(f"--address takes the dashboard's URL, such as http://127.0.0.1:8265, not {address}.")

    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    entrypoint = shlex.join(
        ["python", "-m", "study", "run", "study.yaml", "--address", "auto", "--out", output_directory]
    )
    with (
        tempfile.TemporaryDirectory(prefix="bmcount-") as staging_directory,
        set_log_level("ray.dashboard.modules.dashboard_sdk", logging.WARNING),
        set_log_level("ray._private.runtime_env.packaging", logging.WARNING),
        set_log_level("ray", logging.WARNING),
    ):
        _stage_job_files(study, Path(staging_directory))
        try:
            client = JobSubmissionClient(address)
            _verify_python_version(client, address, study.resources.wait_seconds)
            runtime_env = {"working_dir": staging_directory, "env_vars": get_forwarded_environment()}
            return client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env)
        except AuthenticationError:
            raise UserError(
                f"{address} requires its token. Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to the cluster's."
            ) from None
        except (OSError, RuntimeError) as error:
            raise UserError(f"Cannot submit to {address}: {error}") from None


def _stage_job_files(study: StudyConfig, directory: Path) -> None:
    for package in BMCOUNT_PACKAGES:
        source = Path(find_spec(package).origin).parent  # type: ignore[union-attr, arg-type]
        shutil.copytree(source, directory / package, ignore=shutil.ignore_patterns("__pycache__"))
    plugin_names = tuple(f"plugin_{index}.py" for index in range(len(study.plugins)))
    for path, name in zip(study.plugins, plugin_names, strict=True):
        shutil.copyfile(path, directory / name)
    (directory / "study.yaml").write_text(dump_study_yaml(replace(study, plugins=plugin_names)), encoding="utf-8")


def _verify_python_version(client: Any, address: str, timeout_seconds: float) -> None:
    """Raise UserError unless the cluster's `python` can run bmcount. The dashboard has no endpoint for its version."""
    job_id = client.submit_job(entrypoint="python --version")
    deadline = time.monotonic() + timeout_seconds
    while not client.get_job_status(job_id).is_terminal():
        if time.monotonic() > deadline:
            raise UserError(f"{address} started no job within resources.wait_seconds={timeout_seconds:g}.")
        time.sleep(0.2)
    output = client.get_job_logs(job_id)
    client.delete_job(job_id)
    match = re.search(r"^Python (\d+)\.(\d+)\S*", output, re.MULTILINE)
    if not match or (int(match[1]), int(match[2])) < MIN_PYTHON_VERSION:
        raise UserError(
            f"The cluster at {address} has {match[0] if match else 'no `python` command'}, but bmcount needs Python "
            f"{'.'.join(map(str, MIN_PYTHON_VERSION))} or later. Build the nodes' image from bmcount's Dockerfile."
        )
