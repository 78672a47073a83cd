"""Parsing of `search.space`, and the search space of a config."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from study.config.overrides import apply_overrides, get_run_value
from trainable.config import RunConfig
from trainable.distributions import Choices, Distribution, FloatRange, IntRange, SearchSpace
from trainable.errors import UserError
from trainable.methods import build_method
from trainable.settings import BaseConfig, setting
from trainable.validation import validate_config

MAX_CHOICE_COMBINATIONS = 1000  # that are validated and inspected before training


@dataclass(frozen=True)
class _RangeSpec(BaseConfig):
    low: float
    high: float
    log: bool | None = None
    step: int = setting(1, least=1)


def parse_distribution(config: RunConfig, key: str, spec: Any, prefix: str) -> Distribution:
    """Return the distribution that `spec` states for the setting `key` of `config`. Raise UserError if it is invalid.

    `spec` is `[low, high]`, `{low, high, log, step}` or `{choices}`. `prefix` is "search.space.METHOD.".
    """

    def validate_value(value: Any) -> Any:
        return get_run_value(apply_overrides(config, {key: value}, prefix), key)

    if key.startswith("data.") or key == "model.weights":
        raise UserError(f"{prefix}{key} cannot be searched, since it selects the inputs. Make it an axis of grid.")
    if isinstance(spec, Mapping) and "choices" in spec:
        if len(spec) > 1 or not isinstance(spec["choices"], list) or not spec["choices"]:
            raise UserError(f"{prefix}{key} must be {{choices: [a, b]}} with no other key, not {spec!r:.60}.")
        choices = list(map(validate_value, spec["choices"]))
        return Choices(tuple(choice for index, choice in enumerate(choices) if choice not in choices[:index]))

    if isinstance(get_run_value(config, key), bool | str | tuple):
        raise UserError(f"{prefix}{key} is not a number, so it needs {{choices: [a, b]}}, not {spec!r:.60}.")
    if isinstance(spec, list) and len(spec) == 2:
        spec = {"low": spec[0], "high": spec[1], "log": True}
    if not isinstance(spec, Mapping):
        raise UserError(f"{prefix}{key} must be [low, high], {{low, high}}, {{choices}} or null, not {spec!r:.60}.")
    bounds = validate_config(_RangeSpec, spec, f"{prefix}{key}.")
    low, high = validate_value(bounds.low), validate_value(bounds.high)  # in the type of the setting's annotation
    is_integer = isinstance(low, int)
    log = not is_integer if bounds.log is None else bounds.log
    if not low < high:
        raise UserError(f"{prefix}{key} must be [low, high] with low below high, not [{low}, {high}].")
    if log and low <= 0:
        raise UserError(f"{prefix}{key} has a log scale, so low must be above 0, not {low}. Add log: false.")
    if bounds.step > 1 and (log or not is_integer or (high - low) % bounds.step):
        raise UserError(f"{prefix}{key}.step={bounds.step} needs an integer setting, no log, and to divide the range.")
    distribution = IntRange(low, high, log, bounds.step) if is_integer else FloatRange(low, high, log)
    for value in distribution.list_extremes():
        validate_value(value)
    return distribution


def build_search_space(
    config: RunConfig, distributions: Mapping[str, Distribution | None], fixed_keys: Collection[str] = ()
) -> SearchSpace:
    """Return the method's own ranges, updated with `distributions`, each widened to contain its value in `config`.

    A setting is omitted if its distribution is None, if it is in `fixed_keys`, or if it is 0 and has no distribution.
    """
    own_ranges = build_method(config).search_space()
    space: dict[str, Distribution | None] = {
        key: IntRange(int(low), int(high), log=True) if type(value) is int else FloatRange(low, high)
        for key, (low, high) in own_ranges.items()
        if (value := config.settings[key]) and low < high
    }
    return {
        key: distribution.widen(get_run_value(config, key))
        for key, distribution in (space | dict(distributions)).items()
        if distribution is not None and key not in fixed_keys
    }


def get_initial_params(config: RunConfig, space: SearchSpace) -> dict[str, Any]:
    """Return the first trial's params: the values in `config`, or the first choice where the choices exclude one."""
    params = {key: get_run_value(config, key) for key in space}
    return params | {
        key: distribution.choices[0]
        for key, distribution in space.items()
        if isinstance(distribution, Choices) and params[key] not in distribution
    }


def list_extreme_params(space: SearchSpace) -> list[dict[str, Any]]:
    """Return each combination of the choices, at the high end of every integer range. These need the most memory."""
    values = {
        key: distribution.choices if isinstance(distribution, Choices) else [distribution.high]
        for key, distribution in space.items()
        if not isinstance(distribution, FloatRange)
    }
    combinations = list(itertools.islice(itertools.product(*values.values()), MAX_CHOICE_COMBINATIONS + 1))
    if len(combinations) > MAX_CHOICE_COMBINATIONS:
        raise UserError(
            f"search.space: the choices of {list(values)} have over {MAX_CHOICE_COMBINATIONS} combinations."
        )
    return [dict(zip(values, combination, strict=True)) for combination in combinations]
