"""Proposals from Optuna's samplers.

A proposal is a function of the seed and of the observed trials alone, so a search has no state besides its records.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from analysis.run_tags import Status
from study.config.schema import SamplerName
from study.search.optuna_conversion import convert_space, convert_trial, decode_params, get_direction, silence_optuna
from study.search.trials import Objective, Trial
from trainable.distributions import SearchSpace

STARTUP_TRIAL_COUNT = 4  # random trials before a sampler has a model, including the initial params


def propose_params(
    sampler_name: SamplerName, space: SearchSpace, trials: Sequence[Trial], objective: Objective, seed: int
) -> dict[str, Any]:
    """Return the params of the trial after `trials`, in which those that are not yet observed are running."""
    if sampler_name == "qmc":
        return _draw_sobol_params(space, len(trials), seed)
    # One seed for each trial: a sampler that is rebuilt with the same seed would repeat its first draws.
    trial_seed = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
    with silence_optuna():
        study = optuna.create_study(
            sampler=_build_sampler(sampler_name, trial_seed), direction=get_direction(objective)
        )
        for trial in _impute_incomplete_trials(trials, objective) if sampler_name == "gp" else trials:
            if trial.has_crashed:
                continue
            if trial.status == Status.RUNNING:
                study.add_trial(convert_trial(trial, space, TrialState.RUNNING))
            elif trial.status == Status.FAILED or objective.to_loss(trial.value) == math.inf:
                # TPE ranks pruned trials below completed ones, and those without intermediate values last.
                study.add_trial(convert_trial(Trial(trial.params), space, TrialState.PRUNED))
            else:
                state = TrialState.COMPLETE if trial.status == Status.COMPLETED else TrialState.PRUNED
                study.add_trial(convert_trial(trial, space, state))
        return decode_params(study.ask(convert_space(space)).params, space)


def _build_sampler(name: SamplerName, seed: int) -> optuna.samplers.BaseSampler:
    if name == "random":
        return optuna.samplers.RandomSampler(seed=seed)
    if name == "gp":
        return optuna.samplers.GPSampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=seed)
    return optuna.samplers.TPESampler(
        n_startup_trials=STARTUP_TRIAL_COUNT, seed=seed, multivariate=True, constant_liar=True
    )


def _draw_sobol_params(space: SearchSpace, index: int, seed: int) -> dict[str, Any]:
    """Return point `index` of the scrambled Sobol sequence, counted from 1."""
    with silence_optuna():
        study = optuna.create_study(sampler=optuna.samplers.QMCSampler(scramble=True, seed=seed))
        distributions = convert_space(space)
        study.tell(study.ask(distributions), 0.0)  # the sampler infers its space from a finished trial
        for _ in range(index):
            trial = study.ask(distributions)
        return decode_params(trial.params, space)


def _impute_incomplete_trials(trials: Sequence[Trial], objective: Objective) -> list[Trial]:
    """Give pruned and diverged trials the worst completed value. The GP would otherwise propose them again."""
    values = [trial.value for trial in trials if trial.status == Status.COMPLETED and trial.value is not None]
    if not values:
        return list(trials)
    worst_value = max(values, key=objective.to_loss)
    return [
        replace(trial, status=Status.COMPLETED, value=worst_value)
        if trial.status in (Status.PRUNED, Status.FAILED)
        else trial
        for trial in trials
    ]
