"""`CountingTrainable` in a user's own Tuner."""

import math
import shutil

import pytest
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

from tests.study.commands import extract_code_blocks
from tests.study.ray_session import start_ray
from trainable import fit
from trainable.config import DataConfig
from trainable.data.loading import load_data, resolve_data_directory
from trainable.tune import CountingTrainable

CONFIG = {
    "data": {"synthetic": 40},
    "model": {"backbone": "small", "weights": "random", "head": "light", "width": 16},
    "train": {"epochs": 6, "lr": 2e-3, "batch_size": 8, "crop": 64, "validate_every": 2},
    "method": "pixel",
}


def with_lr(lr, **train):
    return CONFIG | {"train": CONFIG["train"] | {"lr": lr} | train}


@pytest.fixture(scope="module", autouse=True)
def working_directory(tmp_path_factory):
    """The directory in which Ray starts. Tune's results go there too, instead of the home directory."""
    directory = tmp_path_factory.mktemp("tune")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr("ray.train.constants.DEFAULT_STORAGE_PATH", str(directory))
        with start_ray(num_cpus=2):
            yield directory


def test_documented_tuner_reports_mae_of_its_checkpoint():
    exec(extract_code_blocks("docs/python-api.md")[1], example := {})
    results = example["tuner"].get_results()
    assert not results.errors and 2 <= min(result.metrics["epoch"] for result in results) < 8
    assert all("loss_total" in result.metrics and "test_mae" not in result.metrics for result in results)
    samples = load_data(DataConfig(synthetic=40)).splits["val"]
    errors = [abs(example["model"].predict(sample.image).count - len(sample.points)) for sample in samples]
    assert sum(errors) / len(errors) == pytest.approx(example["best"].metrics["val_mae"], rel=1e-4)


def test_trials_match_fit_and_report_divergence_and_errors(working_directory):
    shutil.copytree(resolve_data_directory(DataConfig(synthetic=40)), working_directory / "crowds")
    config = with_lr(tune.grid_search([2e-3, 1e30, -1])) | {"data": {"path": "crowds"}, "test": True}
    tune_config = tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1)
    completed, diverged, invalid = tune.Tuner(CountingTrainable, param_space=config, tune_config=tune_config).fit()
    expected = fit(CONFIG, "cpu")
    assert (completed.metrics["val_mae"], completed.metrics["test_mae"]) == (expected.val_mae, expected.test_mae)
    assert list(completed.metrics_dataframe.epoch) == [2, 4, 6]
    assert (diverged.error, diverged.metrics["status"], diverged.metrics["val_mae"]) == (None, "failed", math.inf)
    assert "train.lr must be above 0, not -1" in str(invalid.error)


def test_population_based_training_continues_from_checkpoint_with_new_hyperparameters():
    """The clone gets a rate at which Adam changes no weight, so its model must stay that of the checkpoint."""
    scheduler = PopulationBasedTraining(
        time_attr="epoch",
        perturbation_interval=4,
        hyperparam_mutations={"train": {"lr": [1e-30]}},
        quantile_fraction=0.5,
        resample_probability=1,
        synch=True,
    )
    config = with_lr(tune.grid_search([5e-3, 1e-6])) | {"model": CONFIG["model"] | {"frozen": True}}
    tune_config = tune.TuneConfig(metric="val_mae", mode="min", scheduler=scheduler, reuse_actors=True)
    source, clone = tune.Tuner(CountingTrainable, param_space=config, tune_config=tune_config).fit()
    history = fit(config | {"train": with_lr(5e-3)["train"]}, "cpu").history
    assert (clone.config["train"]["lr"], clone.metrics["epoch"]) == (1e-30, 6)
    assert clone.metrics["val_mae"] == pytest.approx(history[3]["val_mae"], rel=1e-12)
    assert source.metrics["val_mae"] == history[5]["val_mae"] != history[3]["val_mae"]  # it was paused and resumed
