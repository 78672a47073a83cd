"""Studies on a head with worker nodes."""

import json
import shlex
from types import SimpleNamespace

import pandas as pd
import pytest

import analysis
from study.execution import submit
from tests.study.commands import (
    ROOT,
    build_command,
    extract_code_blocks,
    get_record_mtimes,
    read_results_table,
    run_cli,
    start_background_process,
    wait_until,
    write_tiny_study,
)
from tests.study.local_cluster import LocalCluster, kill_process_tree
from tests.study.s3_server import SECRET, start_s3_server
from trainable.config import DataConfig
from trainable.data.loading import resolve_data_directory
from trainable.errors import UserError
from trainable.plugin_imports import BMCOUNT_PACKAGES
from trainable.storage.directory import StorageDirectory

STEP_LOGGING_PLUGIN = """
import json, os, platform, time
import ray
from trainable.methods.pixel import Pixel

class Logged(Pixel):
    name = "logged"
    def loss(self, output, labels):
        if len(output) != 3:  # which is the batch of the probe that detects edits
            resources = ray.get_runtime_context().get_assigned_resources()
            with open({log!r}, "a") as file:
                row = [time.time(), platform.node(), os.getpid(), resources.get("GPU"), resources["CPU"]]
                print(json.dumps(row), file=file)
            time.sleep(0.05)
        return super().loss(output, labels)
"""


@pytest.fixture(scope="module")
def client_directory(tmp_path_factory):
    """A directory that only the submitting machine sees."""
    return tmp_path_factory.mktemp("client")


def start_two_workers(cluster, **resources):
    for name in ("worker-1", "worker-2"):
        cluster.start_worker(name, **resources)


def write_step_logging_plugin(directory):
    (directory / "logged.py").write_text(STEP_LOGGING_PLUGIN.format(log=str(directory / "steps")))
    return {"plugins": directory / "logged.py", "methods": "logged"}


def test_submitted_study_runs_on_nodes_that_share_only_s3(client_directory, tmp_path, tmp_path_factory):
    data_directory = resolve_data_directory(DataConfig(synthetic=40))
    hidden_directories = [client_directory, data_directory, *(ROOT / name for name in BMCOUNT_PACKAGES)]
    with start_s3_server(tmp_path_factory.mktemp("s3")) as server:
        data, store = (StorageDirectory(server.get_uri(name)) for name in ("data", "study"))
        for path in data_directory.glob("*/*"):
            data.write(str(path.relative_to(data_directory)), path.read_bytes())
        (client_directory / "blocks.py").write_text(extract_code_blocks("docs/plugins.md")[0])
        overrides = {"plugins": "blocks.py", "methods": "[blocks, pixel]", "stages": "[search, compare, timing]"}
        overrides |= {
            "data__path": data,
            "search__trials": 3,
            "train__epochs": 30,
            "resources__checkpoint_seconds": 0.3,
        }

        with LocalCluster(tmp_path, hidden_directories) as cluster:
            cluster.start_head(has_dashboard=True)
            start_two_workers(cluster)
            arguments = ["submit", write_tiny_study(client_directory), "--address", cluster.url, "--out", store]
            assert "token" in run_cli(*arguments, env=cluster.env | {"RAY_AUTH_TOKEN": "wrong"}, status=1)
            output = run_cli(*arguments, cwd=client_directory, env=cluster.env, **overrides)
            follow_argv = next(shlex.split(line)[2:] for line in output.splitlines() if "follow:" in line)
            log = cluster.run_ray_cli(*follow_argv).stdout
            assert "succeeded" in log, log
            assert "worker-1: trained a step on cpu" in log and "worker-2: trained a step on cpu" in log
            ray_logs = [path.read_bytes() for path in cluster.ray_directory.rglob("*") if path.is_file()]

        runs = analysis.load(str(store)).runs
        assert runs.node.nunique() == 2 and set(runs[runs.stage != "search"].status) == {"completed"}
        assert len(list(tmp_path.glob("cache-worker-*/mirrors/*/data"))) == 2
        assert not list(tmp_path.glob("cache-head/mirrors"))
        assert "finished" in run_cli("status", store)
        assert store.exists("report/index.html") and store.exists("optuna/journal.log")
        assert len(store.list_files("tensorboard", recursive=True)) == runs[runs.role != "timed"].run_id.nunique()
        assert not store.list_files("checkpoints")
        stored = [store.read(info.path.removeprefix(f"{store.root}/")) for info in store.list_files(recursive=True)]
    assert not any(SECRET.encode() in content for content in [*stored, *ray_logs, (output + log).encode()])
    assert not any(b"worker-1" in content for content in stored)


@pytest.mark.parametrize("output, version", [("Python 3.10.19\n", "Python 3.10.19"), ("sh: not found", "no `python`")])
def test_submit_rejects_cluster_with_old_python(output, version):
    client = SimpleNamespace(
        submit_job=lambda entrypoint: "job",
        get_job_status=lambda job_id: SimpleNamespace(is_terminal=lambda: True),
        get_job_logs=lambda job_id: output,
        delete_job=lambda job_id: True,
    )
    with pytest.raises(UserError, match=f"has {version}.*needs Python 3.12"):
        submit._verify_python_version(client, "http://head:8265", 1)


@pytest.mark.cluster
def test_autoscaler_grows_from_zero_workers_and_study_survives_lost_node(tmp_path):
    overrides = write_step_logging_plugin(tmp_path) | {"seeds": 8, "train__epochs": 25}
    with LocalCluster(tmp_path) as cluster:
        cluster.start_autoscaling_head(max_worker_count=2)
        argv = build_command("run", write_tiny_study(tmp_path), "--address", cluster.address, **overrides)
        with start_background_process(argv, tmp_path / "log", cwd=tmp_path, env=cluster.env) as driver:

            def list_busy_raylets():
                assert driver.poll() is None, (tmp_path / "log").read_text()
                return {process.parent() for process in cluster.list_trial_processes()}

            wait_until(lambda: len(list_busy_raylets()) >= 2 and get_record_mtimes(tmp_path / "runs/tiny"))
            kill_process_tree(list_busy_raylets().pop())
            assert driver.wait(600) == 0, (tmp_path / "log").read_text()
    assert "Waiting up to 600 s for a node" in (tmp_path / "log").read_text()
    assert list(read_results_table(tmp_path / "runs/tiny").status) == ["completed"] * 8
    assert any("died" in path.read_text() for path in tmp_path.glob("runs/tiny/logs/*.txt"))


@pytest.mark.cluster
def test_node_that_joins_late_without_shared_storage_stops_study(tmp_path):
    (output_directory := tmp_path / "out").mkdir()
    overrides = write_step_logging_plugin(tmp_path) | {"seeds": 100, "train__epochs": 25}
    with LocalCluster(tmp_path) as cluster:
        cluster.start_head()
        cluster.start_worker("worker-1")
        arguments = ["run", write_tiny_study(tmp_path), "--address", cluster.address, "--out", output_directory]
        with start_background_process(
            build_command(*arguments, **overrides), tmp_path / "log", env=cluster.env
        ) as driver:
            wait_until(lambda: get_record_mtimes(output_directory) or driver.poll() is not None)
            cluster.start_worker("late", hidden_directories=[output_directory])
            assert driver.wait(300) == 1
    assert "is not shared with late" in (tmp_path / "log").read_text()
    assert "failed" not in set(read_results_table(output_directory).status)


@pytest.mark.cluster
def test_node_without_the_package_is_reported_before_training(tmp_path):
    with LocalCluster(tmp_path) as cluster:
        cluster.start_head()
        cluster.start_worker("bare", hidden_directories=[ROOT / "study"])
        arguments = ["run", write_tiny_study(tmp_path), "--address", cluster.address, "--out", tmp_path / "out"]
        output = " ".join(run_cli(*arguments, env=cluster.env, status=1).split())
    assert "The node bare cannot import what the study needs: No module named 'study" in output


@pytest.fixture(scope="module")
def gpu_cluster(client_directory, tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("gpus"), [client_directory]) as cluster:
        cluster.start_head()
        start_two_workers(cluster, cpu_count=3, gpu_count=1)
        yield cluster


@pytest.mark.cluster
def test_trials_share_logical_gpus_and_timing_is_exclusive(gpu_cluster, tmp_path):
    overrides = write_step_logging_plugin(tmp_path) | {"stages": "[compare, timing]", "seeds": 12, "train__epochs": 25}
    arguments = ["run", write_tiny_study(tmp_path), "--address", gpu_cluster.address]
    run_cli(*arguments, cwd=tmp_path, env=gpu_cluster.env, resources="{gpu: 0.5, device: cpu}", **overrides)
    rows = [json.loads(line) for line in (tmp_path / "steps").read_text().splitlines()]
    steps = pd.DataFrame(rows, columns=["time", "node", "pid", "gpu", "cpu"])
    training, timing = steps[steps.gpu == 0.5], steps[steps.gpu == 1]
    assert len(training) == 12 * 25 * 4 + 2 and len(timing) == 5 * 4  # each node also trains one step beforehand
    assert timing.time.min() > training.time.max() and set(timing.cpu) == {3}
    assert training.node.nunique() == 2
    for _, node_steps in training.groupby("node"):
        spans = node_steps.groupby("pid").time.agg(["min", "max"])
        concurrency = [((spans["min"] <= time) & (time <= spans["max"])).sum() for time in spans["min"]]
        assert max(concurrency) == 2  # of the three that the CPUs allow


@pytest.mark.cluster
@pytest.mark.parametrize("mistake", ["out", "data", "cpu", "cuda", "auto", "loss"])
def test_unusable_cluster_is_reported_before_training(gpu_cluster, client_directory, tmp_path, mistake):
    output_directory = (client_directory if mistake == "out" else tmp_path) / "out"
    (client_directory / "crowds").mkdir(exist_ok=True)
    (tmp_path / "broken.py").write_text(STEP_LOGGING_PLUGIN.format(log="/missing/steps"))
    overrides, message = {
        "out": ({"resources__device": "cpu"}, "is not shared"),
        "data": ({"data__path": client_directory / "crowds"}, "crowds"),
        "cpu": ({"resources": "{cpu: 64, wait_seconds: 1}"}, "within 1 s"),
        "cuda": ({"resources__device": "cuda"}, "finds no CUDA device"),
        "auto": ({}, "resources.device=auto selects a GPU"),
        "loss": (
            {"resources__device": "cpu", "plugins": tmp_path / "broken.py", "methods": "[pixel, logged]"},
            "first steps of the method logged on cpu raised FileNotFoundError",
        ),
    }[mistake]
    arguments = ["run", write_tiny_study(tmp_path), "--out", output_directory, "--address", gpu_cluster.address]
    assert message in run_cli(*arguments, env=gpu_cluster.env, status=1, **overrides)
    assert not (output_directory / "records").exists()
