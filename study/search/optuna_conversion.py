"""Conversion of search spaces and trials to Optuna's types."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from study.search.trials import Objective, Trial
from trainable.distributions import Choices, Distribution, FloatRange, IntRange, SearchSpace


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Suppress Optuna's log lines, and its warnings about experimental samplers."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def get_direction(objective: Objective) -> Literal["minimize", "maximize"]:
    return "maximize" if objective.higher_is_better else "minimize"


def convert_space(space: SearchSpace) -> dict[str, BaseDistribution]:
    return {key: _convert_distribution(distribution) for key, distribution in space.items()}


def convert_trial(trial: Trial, space: SearchSpace, state: TrialState, **attributes: Any) -> FrozenTrial:
    """Return `trial` in `state`, without any initial param that lies outside its distribution."""
    params = {key: _encode_choice(value) for key, value in trial.params.items() if value in space[key]}
    return optuna.trial.create_trial(
        state=state,
        params=params,
        distributions=convert_space({key: space[key] for key in params}),
        value=trial.value if state in (TrialState.COMPLETE, TrialState.PRUNED) else None,
        intermediate_values=dict(trial.values_by_epoch),
        user_attrs=attributes,
    )


def decode_params(params: dict[str, Any], space: SearchSpace) -> dict[str, Any]:
    """Return the settings' values for the `params` of an Optuna trial."""
    return {
        key: next(choice for choice in distribution.choices if _encode_choice(choice) == params[key])
        if isinstance(distribution, Choices)
        else params[key]
        for key, distribution in space.items()
    }


def _convert_distribution(distribution: Distribution) -> BaseDistribution:
    match distribution:
        case FloatRange(low, high, log):
            return FloatDistribution(low, high, log=log)
        case IntRange(low, high, log, step):
            return IntDistribution(low, high, log=log, step=step)
        case Choices(choices):
            return CategoricalDistribution(list(map(_encode_choice, choices)))


def _encode_choice(value: Any) -> Any:
    """Optuna stores only scalar choices."""
    return json.dumps(value) if isinstance(value, list | tuple | dict) else value
