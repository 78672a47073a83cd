"""The settings that the searches chose, as study files that train with them."""

import copy
from typing import Any

import yaml

from analysis.redaction import redact_config
from analysis.results import Results
from analysis.searches import SearchResults, get_searches

# These refer to runs or methods that a tuned study lacks.
REMOVED_KEYS = ("grid", "claims", "subject", "ablation", "sensitivity")
HEADER = "# Paths are reduced to their last component. Set data.path, plugins and a model.weights file before a run.\n"


def build_tuned_configs(results: Results) -> dict[str, str]:
    """Return a study file for each searched noise condition and fold of one grid cell, by label.

    Such a study takes the labels as given, and has only the compare stage.
    """
    configs: dict[str, dict[str, Any]] = {}
    for search in get_searches(results):
        if search.chosen.empty:
            continue
        label = _format_label(search)
        if label not in configs:
            configs[label] = _build_base_config(results, label, search.fold)
        configs[label]["methods"].append(search.method)
        configs[label].setdefault("settings", {}).setdefault(search.method, {}).update(search.best_params)
    return {
        label: HEADER + yaml.safe_dump(redact_config(config), sort_keys=False, allow_unicode=True)
        for label, config in configs.items()
    }


def _format_label(search: SearchResults) -> str:
    first = search.rows.iloc[0]
    is_single_kind = first.noise_kind != "none" and not isinstance(first.noise_levels, str)
    noise = f"{first.noise_kind} {first.noise_level:g}" if is_single_kind else search.noise
    return noise if search.fold is None else f"{noise} fold {search.fold}"


def _build_base_config(results: Results, label: str, fold: int | None) -> dict[str, Any]:
    config = copy.deepcopy(results.study_config)
    overrides: dict[str, Any] = {}
    for axis, column in results.grid_columns.items():
        overrides |= results.about["grid"][axis][results.runs[column].iloc[0]]
    if fold is not None:
        overrides["data.fold"] = fold
    for dotted_key, value in overrides.items():
        *sections, key = dotted_key.split(".")
        section = config
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = copy.deepcopy(value)
    config = {key: value for key, value in config.items() if key not in REMOVED_KEYS}
    if results.has_adaptive_seeds:
        config["seeds"] = int(results.scores.seed.nunique()) or config["seeds"]["min"]
    return config | {"name": f"{results.name} tuned on {label}", "stages": ["compare"], "noise": {}, "methods": []}
