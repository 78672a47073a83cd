from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.trainable.configs import build_small_config
from trainable import fit
from trainable.data.loading import load_data
from trainable.methods import METHODS
from trainable.registry import OPTIMIZERS
from trainable.training.trainer import Trainer

PLUGIN = """
from trainable import Method

class Sink(Method):
    name = "sink"

    def count_map(self, output):
        return output[:, 0].relu()

    def loss(self, output, labels):
        return {"total": (output + 1).square().sum()}

class Broken(Method):
    name = "broken"

    def loss(self, output, labels):
        return {"total": output.sum() * float("nan")}
"""


def write_images(directory, counts, size):
    random = np.random.default_rng(0)
    for index, count in enumerate(counts):
        Image.fromarray(random.integers(0, 255, (size[1], size[0], 3), np.uint8)).save(directory / f"{index}.png")
        np.save(directory / f"{index}.npy", random.uniform(0, size, (count, 2)))


@pytest.mark.parametrize("method, reason", [("sink", "collapsed"), ("broken", "NaN")])
def test_diverged_run_fails_early_with_its_cause(method, reason):
    result = fit(
        build_small_config(
            method=method, plugin=PLUGIN, settings={"count_floor": 0}, train={"epochs": 500, "schedule": "constant"}
        )
    )
    assert result.status == "failed" and reason in result.error
    assert len(result.history) < 100 and result.test_mae is None


def test_run_above_its_limit_is_pruned_and_one_below_is_not():
    curve = fit(build_small_config(test=False)).history[1]["val_mae"]
    pruned = fit(build_small_config(test=False, stop_above=[[2, curve - 0.01]]))
    assert (pruned.status, len(pruned.history), pruned.val_mae) == ("pruned", 2, curve)
    assert fit(build_small_config(test=False, stop_above=[[2, curve + 0.01]])).status == "completed"


def test_best_epoch_is_chosen_on_validation():
    train = {"epochs": 12, "validate_every": 1, "schedule": "constant", "lr": 0.02}
    curve = [row["val_mae"] for row in fit(build_small_config(train=train)).history]
    train["epochs"] = max(index + 1 for index in range(1, 12) if curve[index] > min(curve[:index]))  # not the best
    best, last = fit(build_small_config(train=train | {"select": "best"})), fit(build_small_config(train=train))
    curve = [row["val_mae"] for row in last.history]
    assert best.val_mae == min(curve) < curve[-1] == last.val_mae
    shorter = fit(build_small_config(train=train | {"epochs": int(np.argmin(curve)) + 1}))
    assert best.test_mae == shorter.test_mae


def test_final_run_can_train_on_the_validation_images():
    config = build_small_config(train={"use_validation": True})
    data = load_data(config.data)
    names = {image.sample.name for image in Trainer(config, data, torch.device("cpu")).crop_loader.images}
    assert names == {sample.name for split in ("train", "val") for sample in data.splits[split]}
    assert fit(config).val_mae is None


def test_search_trial_needs_no_test_split():
    config = build_small_config(test=False)
    data = load_data(config.data)
    run = Trainer(
        config, replace(data, splits={key: data.splits[key] for key in ("train", "val")}), torch.device("cpu")
    )
    while not run.result:
        run.run_epoch()
    assert {row["split"] for row in run.result.predictions} == {"val"}


def test_validation_labels_get_the_noise_and_test_labels_do_not():
    clean, noisy = fit(build_small_config()), fit(build_small_config(noise={"kind": "drop", "level": 0.5}))

    def sum_true_counts(result, split):
        return sum(row["true_count"] for row in result.predictions if row["split"] == split)

    assert sum_true_counts(noisy, "test") == sum_true_counts(clean, "test")
    assert sum_true_counts(noisy, "val") == pytest.approx(sum_true_counts(clean, "val") / 2, rel=0.2)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_few_small_odd_and_empty_images_train(tmp_path, method, frozen):
    write_images(tmp_path, [0, 1, 2, 3, 0, 1], size=(45, 27))
    result = fit(
        build_small_config(method=method, data={"path": str(tmp_path)}, model={"frozen": frozen}, train={"lr": 1e-4})
    )
    assert result.status == "completed" and np.isfinite(result.test_mae)
    assert result.history[0]["loss_total"] != result.history[-1]["loss_total"]


def test_average_follows_the_weights():
    config = build_small_config(train={"average": 0.25, "epochs": 8})
    run = Trainer(config, load_data(config.data), torch.device("cpu"))
    start = run.network.output.weight.detach().clone()
    for _ in range(4):
        run.run_epoch()
    now, average = run.network.output.weight.detach(), run.get_evaluation_weights()["output.weight"]
    assert 0 < (average - now).norm() < (start - now).norm()


@pytest.mark.parametrize("method", ["pixel", "count_only", "dm_count", "bayesian", "noise_aware"])
@pytest.mark.parametrize("optimiser", OPTIMIZERS)
def test_epoch_never_reads_from_the_device(method, optimiser):
    """The meta device has no values, so anything that waits for one raises."""
    config = build_small_config(method=method, train={"average": 0.1, "optimiser": optimiser, "clip_norm": 1})
    means = Trainer(config, load_data(config.data), torch.device("meta")).enqueue_epoch(0)
    assert means["loss_total"].is_meta
