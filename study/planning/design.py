"""A study's design: everything about it that is known, and validated, without reading data or importing PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from analysis.metrics import build_metrics
from analysis.redaction import redact_config
from analysis.reference import resolve_claims
from analysis.run_tags import Stage
from study.config.grid import expand_grid, format_cell_prefix, parse_grid
from study.config.overrides import apply_overrides
from study.config.plugins import load_study_plugins
from study.config.schema import StudyConfig, validate_seed_count
from study.planning.variants import (
    MethodVariant,
    build_ablation_variants,
    build_method_variants,
    build_sensitivity_values,
    find_full_variant,
)
from study.search.spaces import list_extreme_params
from study.search.trials import Objective
from trainable.config import DataConfig, RunConfig
from trainable.errors import UserError
from trainable.plugins import Plugin, attach_plugins, list_unshippable_components
from trainable.registry import METRICS
from trainable.validation import format_suggestion


@dataclass(frozen=True)
class Cell:
    """One cell of the grid, or one fold of a cell."""

    labels: dict[str, str]  # by axis
    study: StudyConfig
    methods: dict[str, MethodVariant]
    ablation_variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    sensitivity_values: dict[str, list[Any]] = field(default_factory=dict)
    sensitivity_seed_count: int | None = None
    fold: int | None = None

    @property
    def data(self) -> DataConfig:
        return replace(next(iter(self.methods.values())).config.data, max_side=self.study.data.max_side)

    def select_fold(self, fold: int) -> "Cell":
        """Return the cell whose test split is `fold`."""
        methods = {
            name: replace(method, config=replace(method.config, data=replace(method.config.data, fold=fold)))
            for name, method in self.methods.items()
        }
        return replace(self, methods=methods, fold=fold)

    def list_extreme_configs(self, plugins: Sequence[Plugin]) -> list[RunConfig]:
        """Return configs that together use every input, component and network size of the cell's runs."""
        stages, configs = self.study.stages, []
        for name, method in self.methods.items():
            search_params = list_extreme_params(method.build_search_space()) if Stage.SEARCH in stages else []
            variations: list[dict[str, Any]] = [{}]
            if name == self.study.subject_name and Stage.ABLATION in stages:
                variations += self.ablation_variants.values()
            if name == self.study.subject_name and Stage.SENSITIVITY in stages:
                variations += [{key: value} for key, values in self.sensitivity_values.items() for value in values]
            configs += [
                attach_plugins(apply_overrides(method.config, params | overrides), plugins)
                for params in [{}, *filter(None, search_params)]
                for overrides in variations
            ]
        return [replace(config, test=stages != (Stage.SEARCH,)) for config in configs]


@dataclass(frozen=True)
class StudyDesign:
    """A validated study.

    Attributes:
        metadata: The entries of the results' metadata that do not depend on the data.
    """

    study: StudyConfig
    plugins: list[Plugin]
    cells: list[Cell]
    objective: Objective
    metadata: dict[str, Any]

    @property
    def plugin_sources(self) -> tuple[str, ...]:
        return tuple(plugin.source for plugin in self.plugins)

    def expand_folds(self, count_folds: Callable[[DataConfig], int]) -> "StudyDesign":
        """Return the design in which each cross-validated cell is replaced by its folds."""
        cells: list[Cell] = []
        for cell in self.cells:
            cells += map(cell.select_fold, range(count_folds(cell.data))) if cell.study.is_cross_validated else [cell]
        return replace(self, cells=cells)


def build_design(study: StudyConfig) -> StudyDesign:
    """Load the plug-ins of `study`, and expand its grid. Raise UserError for any invalid key."""
    plugins, cells = load_study_plugins(study.plugins), []
    for labels, cell_study in expand_grid(study):
        try:
            cells.append(_build_cell(labels, cell_study, plugins))
        except UserError as error:
            raise UserError(f"{format_cell_prefix(labels)}{error}") from None
    metadata = _build_metadata(study, plugins, cells)
    metrics = {
        name: metric
        for name, metric in build_metrics(metadata["metrics"]).items()
        if metric.higher_is_better is not None
    }
    if (name := study.search.metric) not in metrics:
        raise UserError(f"search.metric: there is no metric {name!r} to optimize. {format_suggestion(name, metrics)}")
    return StudyDesign(study, plugins, cells, Objective(name, bool(metrics[name].higher_is_better)), metadata)


def _build_cell(labels: dict[str, str], study: StudyConfig, plugins: Sequence[Plugin]) -> Cell:
    cell = Cell(labels, study, build_method_variants(study, plugins))
    if subject := cell.methods.get(study.subject_name):
        seed_count = study.sensitivity.get("seeds")
        cell = replace(
            cell,
            ablation_variants=build_ablation_variants(study, subject),
            sensitivity_values=build_sensitivity_values(study, subject),
            sensitivity_seed_count=None if seed_count is None else validate_seed_count(seed_count, "sensitivity."),
        )
    configs = cell.list_extreme_configs(plugins)
    for config in (*configs, *(replace(configs[0], noise=noise) for noise in study.list_noise_conditions())):
        config.check_components()
        for kind, name in list_unshippable_components(config, plugins):
            raise UserError(f"Workers cannot load the {kind} {name!r}. Name the file that registers it under plugins.")
    return cell


def _build_metadata(study: StudyConfig, plugins: Sequence[Plugin], cells: Sequence[Cell]) -> dict[str, Any]:
    subject = study.subject_name
    display_names = {name: method.display_name for cell in cells for name, method in cell.methods.items()}
    if subject not in display_names:
        raise UserError(f"subject={subject!r} is not in methods. {format_suggestion(subject, display_names)}")
    subject_cell = next(cell for cell in cells if subject in cell.methods)
    variants = {name: overrides for cell in cells for name, overrides in cell.ablation_variants.items()}
    full_variant = find_full_variant(subject_cell.methods[subject].config, subject_cell.ablation_variants)
    metrics = {
        name: {"display_name": METRICS[name].display_name, "higher_is_better": METRICS[name].higher_is_better}
        for plugin in plugins
        for name in plugin.list_component_names(METRICS)
    }
    noise_conditions = dict.fromkeys(noise for cell in cells for noise in cell.study.list_noise_conditions()[1:])
    claims = resolve_claims(
        study.claims,
        subject=subject,
        methods=display_names,
        variants=[name for name in variants if name != full_variant],
        sensitivity=redact_config({key: values for cell in cells for key, values in cell.sensitivity_values.items()}),
        noise=[dict(noise.parse_terms()) for noise in noise_conditions],
        metrics=metrics,
    )
    return {
        "name": study.name,
        "subject": subject,
        "methods": {name: {"display_name": display_name} for name, display_name in display_names.items()},
        "variants": redact_config(variants),
        "full_variant": full_variant,
        "metrics": metrics,
        "search_metric": study.search.metric,
        "grid": redact_config(parse_grid(study.grid)),
        "claims": claims,
    }
