"""The Python API, in the caller's Ray session."""

import logging
import os
import signal
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import ray
import yaml
from ray import tune

from study import load_study, plan_study, run_study
from tests.study.commands import TINY_STUDY, get_record_mtimes, wait_until
from tests.study.ray_session import start_ray

COMPONENTS_PLUGIN = """
import torch
from trainable import register_head, register_metric, register_noise

@register_head("linear")
def build_linear_head(channels, model):
    return torch.nn.Conv2d(channels, model.width, 1), model.width

@register_noise("mirror")
def mirror_points(points, size, level, rng):
    return points[:, ::-1].copy() if rng.random() < level else points
"""
METRIC_PLUGIN = """
from trainable import register_metric

@register_metric("total")
def compute_total(image):
    return image.count_map.sum(dtype="float64")
"""
OUT_OF_MEMORY_PLUGIN = """
import ray, torch
from trainable.methods.pixel import Pixel

class Large(Pixel):
    name = "large"
    def loss(self, output, labels):
        context = ray.get_runtime_context()
        if "Trainable" in repr(context.current_actor if context.get_actor_id() else ""):
            if context.get_assigned_resources()["GPU"] < 1:
                raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().loss(output, labels)
"""


class ResultCollector(tune.Callback):
    def __init__(self):
        self.results = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results.append(result)


def load_tiny_study(**overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_study(yaml.safe_load(TINY_STUDY), {"resources.device": "cpu"} | overrides)


def get_process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return environment, os.getcwd(), handlers, logging.getLogger("ray.tune").level


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with start_ray(num_cpus=2, num_gpus=1):
        yield


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Two searches for the best F1, of which the second ends early, so that a worker is idle in between."""
    directory, collector = tmp_path_factory.mktemp("search"), ResultCollector()
    study = load_tiny_study(
        name="tracked",
        methods=["pixel", "count_only"],
        stages=["search", "compare"],
        search={"trials": 6, "finalists": 1, "metric": "f1_8px", "scheduler": "asha"},
        search__space={"pixel": {"model.width": [8, 32]}, "count_only": {"lr": None}},
        tracking__mlflow=f"sqlite:///{directory}/mlflow.db",
    )
    state_before, plan_before = get_process_state(), plan_study(study, directory / "out")
    assert not (directory / "out").exists()
    outcome = run_study(study, directory / "out", tune_callbacks=[collector])
    assert get_process_state() == state_before and ray.is_initialized()
    return SimpleNamespace(study=study, outcome=outcome, plan_before=plan_before, results=collector.results)


def test_plan_counts_runs_before_and_after(search):
    before, after = search.plan_before, plan_study(search.study, search.outcome.output_directory)
    assert (before.finished_run_count, before.run_count, after.finished_run_count) == (0, 11, 11)
    assert before.runs.run_id.notna().sum() == 2
    assert list(after.runs.run_id) == list(search.outcome.results.runs.run_id)


def test_search_maximizes_metric_and_optuna_study_agrees(search):
    outcome = search.outcome
    trials = outcome.results.runs.query("method == 'pixel' and role == 'trial'")
    best = trials.loc[trials[trials.status == "completed"].objective.idxmax()]
    assert best.chosen and 0 < best.objective < 100 and not outcome.failed_runs
    assert outcome.best_params["pixel"] == {
        "sigma": best.method_sigma,
        "lr": best.train_lr,
        "model.width": best.model_width,
    }
    optuna_study = outcome.optuna_studies["pixel"]
    assert optuna_study.direction == optuna.study.StudyDirection.MAXIMIZE
    assert optuna_study.best_params == outcome.best_params["pixel"]
    assert [trial.value for trial in optuna_study.trials] == list(trials.objective)

    curves = outcome.results.history.query("epoch == 2").set_index("run_id").val_f1_8px[trials.run_id].to_numpy()
    expected_pruned = [number > 0 and curves[number] < np.quantile(curves[:number], 2 / 3) for number in range(6)]
    assert list(trials.status == "pruned") == expected_pruned and any(expected_pruned)


def test_callbacks_get_flat_results_and_idle_workers_are_reused(search):
    assert {result["config"]["run_id"] for result in search.results} == set(search.outcome.results.runs.run_id)
    assert all({"epoch", "val_mae", "loss_total"} <= result.keys() for result in search.results)
    assert len({result["pid"] for result in search.results}) == 2


def test_mlflow_has_each_run_with_params_and_curves(search, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    client, results = MlflowClient(search.study.tracking.mlflow), search.outcome.results
    mlflow_runs = client.search_runs([client.get_experiment_by_name("tracked").experiment_id])
    mlflow_runs = {run.data.tags["bmcount.run_id"]: run for run in mlflow_runs}
    assert mlflow_runs.keys() == set(results.runs.run_id)
    final = results.clean.iloc[0]
    run = mlflow_runs[final.run_id]
    assert (run.info.status, run.data.metrics["final/test_mae"]) == ("FINISHED", final.test_mae)
    assert float(run.data.params["train_lr"]) == final.train_lr
    curve = client.get_metric_history(run.info.run_id, "loss/total")
    assert [point.value for point in curve] == list(results.history.query("run_id == @final.run_id").loss_total)


def test_components_reach_workers_and_later_metric_needs_no_training(tmp_path):
    (tmp_path / "components.py").write_text(COMPONENTS_PLUGIN)
    (tmp_path / "metric.py").write_text(METRIC_PLUGIN)
    overrides = {"seeds": 1, "grid": {"model.head": ["light", "linear"]}, "noise": {"mirror": 0.5}}
    overrides |= {"resources__max_concurrent": 1}
    study = load_tiny_study(plugins=[tmp_path / "components.py"], **overrides)
    before = run_study(study, tmp_path / "out", write_report=False).results
    assert before.runs.test_mae.nunique() == 4

    study = load_tiny_study(plugins=[tmp_path / "components.py", tmp_path / "metric.py"], **overrides)
    after = run_study(study, tmp_path / "out", write_report=False).results
    assert after.history.equals(before.history) and after.runs.seconds.equals(before.runs.seconds)
    np.testing.assert_allclose(after.test_predictions.total, after.test_predictions.predicted_count)

    (tmp_path / "components.py").write_text(COMPONENTS_PLUGIN + "# an edit")
    runs = plan_study(study, tmp_path / "out").runs
    assert list(runs.status == "completed") == list((runs.grid_model_head == "light") & (runs.noise_kind == "none"))


def test_out_of_memory_is_retried_with_larger_gpu_fraction(tmp_path, caplog):
    (tmp_path / "large.py").write_text(OUT_OF_MEMORY_PLUGIN)
    overrides = {"resources__gpu": 0.5, "resources__retries": 0, "seeds": 3}
    study = load_tiny_study(plugins=[tmp_path / "large.py"], methods="large", **overrides)
    outcome = run_study(study, tmp_path / "out", write_report=False)
    assert list(outcome.results.runs.status) == ["completed"] * 3
    assert "ran out of GPU memory. Trials now request 1 CPU and 1 GPU" in caplog.text


def test_interrupt_releases_resources_of_callers_session(tmp_path):
    def interrupt_after_first_run(progress):
        if progress.finished_run_count:
            raise KeyboardInterrupt

    study = load_tiny_study(seeds=200, resources__max_concurrent=1)
    with pytest.raises(KeyboardInterrupt):
        run_study(study, tmp_path, on_progress=interrupt_after_first_run)
    wait_until(lambda: ray.available_resources().get("CPU") == 2, timeout_seconds=60)
    assert 0 < len(get_record_mtimes(tmp_path)) < 200
