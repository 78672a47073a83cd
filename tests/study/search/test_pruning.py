"""The schedulers, against Ray Tune's and Optuna's own implementations."""

from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from ray.tune.schedulers import ASHAScheduler

from study.search.pruning import compute_pruning_thresholds
from study.search.sampling import propose_params
from study.search.trials import Objective, Trial
from trainable.config import TrainConfig
from trainable.distributions import FloatRange

TRAIN = TrainConfig(epochs=40, validate_every=2)
EPOCHS = range(2, 40, 2)


def generate_curves(trial_count=40):
    rng = np.random.default_rng(0)
    return [dict(zip(EPOCHS, rng.normal(rng.normal(), 0.2, len(EPOCHS)), strict=True)) for _ in range(trial_count)]


def run_scheduler(scheduler, curves, objective):
    """Return the epoch at which each trial stops, or None."""
    trials, stop_epochs = [], []
    for curve in curves:
        thresholds = compute_pruning_thresholds(scheduler, TRAIN, trials, objective)
        stop_epochs.append(next((e for e, limit in thresholds if objective.to_loss(curve[e]) > limit), None))
        trials.append(Trial({}, values_by_epoch={e: curve[e] for e in EPOCHS if e <= (stop_epochs[-1] or 40)}))
    return stop_epochs


@pytest.mark.parametrize("mode", ["min", "max"])
def test_asha_stops_same_trials_as_ray_tune(mode):
    reference = ASHAScheduler("epoch", "value", mode, max_t=40, grace_period=2, reduction_factor=3)
    expected = []
    for number, curve in enumerate(generate_curves()):
        reference.on_trial_add(None, trial := SimpleNamespace(trial_id=number))
        decisions = ((e, reference.on_trial_result(None, trial, {"epoch": e, "value": curve[e]})) for e in EPOCHS)
        expected.append(next((epoch for epoch, decision in decisions if decision == "STOP"), None))
    assert run_scheduler("asha", generate_curves(), Objective("value", mode == "max")) == expected
    assert len(set(expected)) >= 3


def test_median_threshold_matches_optuna():
    curves = generate_curves(9)
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=0))
    study.add_trials(optuna.trial.create_trial(value=0, intermediate_values=curve) for curve in curves)
    trials = [Trial({}, values_by_epoch=curve) for curve in curves]
    thresholds = compute_pruning_thresholds("median", TRAIN, trials, Objective("mae"))
    assert [epoch for epoch, _ in thresholds] == list(EPOCHS)
    for epoch, threshold in thresholds:
        for offset in (-1e-9, 1e-9):
            (trial := study.ask()).report(threshold + offset, epoch)
            assert trial.should_prune() == (offset > 0)


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_sampler_follows_direction_of_metric(higher_is_better):
    trials = [Trial({"x": x}, "completed", x) for x in np.linspace(0, 1, 30).tolist()]
    space, objective = {"x": FloatRange(0, 1, log=False)}, Objective("metric", higher_is_better)
    proposals = [propose_params("tpe", space, trials, objective, seed)["x"] for seed in range(9)]
    assert abs(np.median(proposals) - higher_is_better) < 0.25
