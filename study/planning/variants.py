"""The methods of a study, with their initial settings and search ranges, and the subject's variations."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from analysis.run_tags import LEARNING_RATE_KEY
from study.config.overrides import apply_overrides, get_run_value, normalize_run_key
from study.config.plugins import load_study_plugins
from study.config.schema import StudyConfig, wrap_in_list
from study.search.spaces import build_search_space, parse_distribution
from trainable.config import DataConfig, RunConfig
from trainable.distributions import Distribution, FloatRange, SearchSpace
from trainable.errors import UserError
from trainable.methods import METHODS, build_method
from trainable.methods.base import Method
from trainable.plugins import Plugin, attach_plugins
from trainable.validation import format_suggestion, validate_config

FULL_VARIANT_NAME = "full"


@dataclass(frozen=True)
class MethodVariant:
    """A method as one study configures it."""

    method_class: type[Method]
    config: RunConfig  # on clean labels, with seed 0
    distributions: dict[str, Distribution | None]  # the study's own, where None fixes a setting

    @property
    def display_name(self) -> str:
        """The name in tables. An inherited one is followed by the method's own name, to tell it from its parent."""
        name, display_name = self.config.method, self.method_class.display_name
        is_inherited = "display_name" not in vars(self.method_class)
        return name if not display_name else f"{display_name} ({name})" if is_inherited else display_name

    def build_search_space(self, overrides: Mapping[str, Any] | None = None) -> SearchSpace:
        """Return the ranges to search with `overrides` fixed, without the settings that these switch off."""
        config = apply_overrides(self.config, overrides or {})
        switched_off_keys = build_method(self.config).search_space().keys() - build_method(config).search_space().keys()
        return build_search_space(config, self.distributions, {*switched_off_keys, *(overrides or ())})


def build_method_variants(study: StudyConfig, plugins: Sequence[Plugin] | None = None) -> dict[str, MethodVariant]:
    """Return the methods of `study` by name. By default its plug-ins are loaded. Raise UserError for an invalid key."""
    if plugins is None:
        plugins = load_study_plugins(study.plugins)
    method_classes = METHODS | {name: value for plugin in plugins for name, value in plugin.methods.items()}
    for key, names in (("methods", study.methods), ("settings", study.settings), ("search.space", study.search.space)):
        for name in names:
            if name not in method_classes:
                raise UserError(f"{key}: there is no method {name!r}. {format_suggestion(name, method_classes)}")
    return {name: _build_method_variant(study, name, method_classes[name], plugins) for name in study.methods}


def build_ablation_variants(study: StudyConfig, subject: MethodVariant) -> dict[str, dict[str, Any]]:
    """Return the overrides of each ablation variant, with the full method among them, or nothing without variants."""
    declared = subject.method_class.ablation_variants if study.ablation.variants is None else study.ablation.variants
    variants = {
        name: _validate_overrides(subject.config, overrides or {}, f"ablation.variants.{name}.")
        for name, overrides in declared.items()
    }
    if variants and find_full_variant(subject.config, variants) is None:
        if FULL_VARIANT_NAME in variants:
            raise UserError(f"ablation.variants.{FULL_VARIANT_NAME} names the unchanged method, but changes it.")
        variants[FULL_VARIANT_NAME] = {}
    return variants


def find_full_variant(config: RunConfig, variants: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return the name of the variant that leaves `config` unchanged."""
    return next((name for name, overrides in variants.items() if apply_overrides(config, overrides) == config), None)


def build_sensitivity_values(study: StudyConfig, subject: MethodVariant) -> dict[str, list[Any]]:
    """Return the values of each varied setting: the subject's own, updated with the study's.

    A setting that another built-in method varies is skipped, so that a preset stays valid for any subject.
    """
    other_keys = {key for method in METHODS.values() for key in method.sensitivity_values if "." not in key}
    skipped_keys = other_keys - {LEARNING_RATE_KEY, *subject.config.settings} | {"seeds"}
    declared = {**subject.method_class.sensitivity_values, **study.sensitivity}
    return {
        key: [_validate_overrides(subject.config, {key: value}, "sensitivity.")[key] for value in wrap_in_list(values)]
        for key, values in zip(map(normalize_run_key, declared), declared.values(), strict=True)
        if key not in skipped_keys and wrap_in_list(values)
    }


def _build_method_variant(
    study: StudyConfig, name: str, method_class: type[Method], plugins: Sequence[Plugin]
) -> MethodVariant:
    prefix = f"settings.{name}."
    overrides = {normalize_run_key(key): value for key, value in study.settings.get(name, {}).items()}
    own_settings = {key: value for key, value in overrides.items() if "." not in key and key != LEARNING_RATE_KEY}
    settings = asdict(validate_config(method_class, own_settings, prefix))
    config = RunConfig(DataConfig(**vars(study.data)), study.model, study.train, method=name, settings=settings)
    config = attach_plugins(config, plugins)
    config = attach_plugins(apply_overrides(config, _validate_overrides(config, overrides, prefix)), plugins)

    lr, lr_span = config.train.lr, study.search.lr_span
    distributions: dict[str, Distribution | None] = {
        LEARNING_RATE_KEY: FloatRange(lr / lr_span, lr * lr_span) if lr_span > 1 else None
    }
    prefix = f"search.space.{name}."
    for written_key, spec in study.search.space.get(name, {}).items():
        key = normalize_run_key(written_key)
        if spec is None:
            apply_overrides(config, {key: get_run_value(config, key)}, prefix)  # validates the key
        distributions[key] = None if spec is None else parse_distribution(config, key, spec, prefix)
    return MethodVariant(method_class, config, distributions)


def _validate_overrides(config: RunConfig, overrides: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return `overrides` with normalized keys, and with values of their settings' types."""
    overrides = {normalize_run_key(key): value for key, value in overrides.items()}
    config_with_overrides = apply_overrides(config, overrides, prefix)
    if replace(config_with_overrides.data, max_side=config.data.max_side) != config.data:
        key = next(key for key in overrides if key.startswith("data.") and key != "data.max_side")
        raise UserError(f"{prefix}{key} changes the dataset or its splits. Make it an axis of grid.")
    return {key: get_run_value(config_with_overrides, key) for key in overrides}
