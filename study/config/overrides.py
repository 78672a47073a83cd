"""Overrides by dotted key, of a study file's values and of a run's config."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from analysis.run_tags import LEARNING_RATE_KEY
from study.config.schema import StudyConfig
from trainable.config import RunConfig
from trainable.errors import UserError
from trainable.methods import build_method
from trainable.storage.uri import reject_uri_credentials
from trainable.validation import validate_config

RUN_SECTIONS = ("data", "model", "train")

# Sections whose own keys may contain dots, each with the number of parts before such a key.
_DOTTED_KEY_DEPTHS = {("sensitivity",): 1, ("settings",): 2, ("search", "space"): 3, ("ablation", "variants"): 3}
_DISTRIBUTION_KEYS = ("low", "high", "log", "step", "choices")


def set_study_value(values: dict[str, Any], key: str, value: Any) -> None:
    """Set the dotted `key` in a study file's `values`, and create the sections that it lacks."""
    _set_nested_value(values, _split_study_key(key), value, key)


def normalize_run_key(key: str) -> str:
    """Return the one name of a run's setting: "lr" for "train.lr", and "lam" for "settings.lam"."""
    return LEARNING_RATE_KEY if key == "train.lr" else str(key).removeprefix("settings.")


def apply_overrides(config: RunConfig, overrides: Mapping[str, Any], prefix: str = "") -> RunConfig:
    """Return a validated copy of `config` with `overrides`.

    Args:
        config: A run's config.
        overrides: Values by key: a setting of the method, "lr", or a dotted key under `data`, `model` or `train`.
        prefix: The place of `overrides` in the study file, for error messages.
    """
    sections: dict[str, dict[str, Any]] = {}
    for key, value in overrides.items():
        section, *path = _split_run_key(key)
        if section != "settings" and section not in RUN_SECTIONS:
            raise UserError(f"{prefix}{key} must be a setting of the method, or start with data., model. or train.")
        if section not in sections:
            sections[section] = dict(config.settings) if section == "settings" else asdict(getattr(config, section))
        _set_nested_value(sections[section], path, value, f"{prefix}{key}")
    changes: dict[str, Any] = {}
    for section, values in sections.items():
        if section == "settings":
            changes[section] = asdict(validate_config(type(build_method(config)), values, prefix))
        else:
            section_prefix = prefix if LEARNING_RATE_KEY in overrides and section == "train" else f"{prefix}{section}."
            changes[section] = validate_config(type(getattr(config, section)), values, section_prefix)
    config = replace(config, **changes)
    reject_uri_credentials(config.model.weights)
    return config


def get_run_value(config: RunConfig, key: str) -> Any:
    """Return the value of a key of `apply_overrides`, or None if `config` does not set it."""
    section, *path = _split_run_key(key)
    value = config.settings if section == "settings" else vars(getattr(config, section))
    for part in path:
        value = (value or {}).get(part)
    return value


def _split_run_key(key: str) -> list[str]:
    key = normalize_run_key(key)
    return ["train", "lr"] if key == LEARNING_RATE_KEY else key.split(".") if "." in key else ["settings", key]


def _split_study_key(key: str) -> list[str]:
    """Split at dots, except within a dotted key of `grid`, `sensitivity`, `settings`, a space or a variant."""
    parts = key.strip().split(".")
    if parts[0] == "noise":  # a kind may contain a level, as in jitter+drop(0.2)
        return key.strip().split(".", 1)
    if parts[0] == "grid" and len(parts) > 1:
        depth = 1 if parts[1] in (field.name for field in fields(StudyConfig)) else 3
    else:
        depths = [depth for section, depth in _DOTTED_KEY_DEPTHS.items() if tuple(parts[: len(section)]) == section]
        if not depths or len(parts) <= depths[0] or parts[depths[0]] not in RUN_SECTIONS:
            return parts
        depth = depths[0]
    end = len(parts) - (parts[0] == "search" and parts[-1] in _DISTRIBUTION_KEYS)
    return [*parts[:depth], *filter(None, [".".join(parts[depth:end])]), *parts[end:]]


def _set_nested_value(values: dict[str, Any], path: list[str], value: Any, key: str) -> None:
    for section in path[:-1]:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise UserError(f"Cannot set {key}: {section} is one value, not a section of keys.")
    values[path[-1]] = copy.deepcopy(value)
