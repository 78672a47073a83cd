"""Early stopping of trials.

Each scheduler is a function of the observed trials alone. It gives a new trial its thresholds before it starts, so the
outcome is independent of worker timing.
"""

import math
from collections.abc import Sequence

import numpy as np

from study.config.schema import SchedulerName
from study.search.trials import Objective, Trial
from trainable.config import TrainConfig

QUANTILE_RUNG_FRACTIONS = (1 / 6, 1 / 2)  # of a run's epochs
ASHA_REDUCTION_FACTOR = 3
PRUNING_QUANTILES = {"quantile": 1 / 3, "asha": 1 / ASHA_REDUCTION_FACTOR, "median": 1 / 2}
MIN_TRIALS_FOR_PRUNING = {"quantile": 2, "asha": 1, "median": 3}


def get_rung_epochs(scheduler: SchedulerName, train: TrainConfig) -> list[int]:
    """Return the validation epochs after which `scheduler` may stop a trial."""
    epochs = range(train.validate_every, train.epochs, train.validate_every)
    if scheduler == "none" or not epochs:
        return []
    if scheduler == "median":
        return list(epochs)
    if scheduler == "asha":
        powers = (epochs.start * ASHA_REDUCTION_FACTOR**exponent for exponent in range(len(epochs).bit_length()))
        return [epoch for epoch in powers if epoch in epochs]
    targets = [fraction * train.epochs for fraction in QUANTILE_RUNG_FRACTIONS]
    return sorted({min(epochs, key=lambda epoch: abs(epoch - target)) for target in targets})


def compute_pruning_thresholds(
    scheduler: SchedulerName, train: TrainConfig, trials: Sequence[Trial], objective: Objective
) -> list[tuple[int, float]]:
    """Return, for each rung's epoch, the loss above which a new trial stops: a quantile of the losses of `trials`."""
    thresholds = []
    for epoch in get_rung_epochs(scheduler, train):
        losses = [loss for trial in trials if (loss := objective.to_loss(trial.values_by_epoch.get(epoch))) < math.inf]
        if len(losses) >= MIN_TRIALS_FOR_PRUNING[scheduler]:
            thresholds.append((epoch, float(np.quantile(losses, PRUNING_QUANTILES[scheduler]))))
    return thresholds


def estimate_epoch_fraction(scheduler: SchedulerName, train: TrainConfig, trial_number: int) -> float:
    """Return the expected fraction of its epochs that a trial trains."""
    if scheduler == "none" or trial_number < MIN_TRIALS_FOR_PRUNING[scheduler]:
        return 1.0
    fraction, survival_probability, previous_epoch = 0.0, 1.0, 0
    for epoch in [*get_rung_epochs(scheduler, train), train.epochs]:
        fraction += survival_probability * (epoch - previous_epoch) / train.epochs
        # More trials pass a rung than its quantile, because the proposals improve.
        survival_probability *= 1.5 * PRUNING_QUANTILES[scheduler]
        previous_epoch = epoch
    return fraction
