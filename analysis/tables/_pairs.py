"""Exploratory paired comparisons. Each table is one family under Holm's correction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import pandas as pd

from analysis.claim_spec import Measure, NoiseCondition, Scope
from analysis.claims import compute_published_effect
from analysis.comparisons import Comparison, Outcome, compare_quantities, correct_family
from analysis.contrasts import Quantity, get_run_index
from analysis.display_names import CLEAN, format_count, format_noise_levels
from analysis.results import Results
from analysis.run_tags import Stage
from analysis.tables._common import NOISE, SEEDS, build_metric_column, for_each_cell, get_table_name
from analysis.tables.table import Column, Table


@dataclass(frozen=True)
class _Pair:
    labels: dict[str, str]  # method and rival, and possibly noise
    first: Quantity
    second: Quantity
    published_effect: float | None = None


def comparison_to_columns(comparison: Comparison) -> dict[str, Any]:
    """Return the columns that the verdicts and the paired tables share, with a group for each scope."""
    published = comparison.published_effect
    columns: dict[str, Any] = {
        "metric": comparison.metric,
        "margin": comparison.to_effect_unit(comparison.margin),
        "probability_of_improvement": comparison.probability_of_improvement,
        "failed_seeds": comparison.failed_seed_counts[0],
        "rival_failed_seeds": comparison.failed_seed_counts[1],
        "published_effect": None if published is None else comparison.to_effect_unit(published),
    }
    for scope in Scope:
        estimate = comparison.get_estimate(scope)
        columns |= {
            f"{scope}_low": comparison.to_effect_unit(estimate.low),
            f"{scope}_high": comparison.to_effect_unit(estimate.high),
            f"{scope}_verdict": comparison.describe_outcome(scope),
            f"{scope}_p_value": comparison.p_values.get(scope),
            f"{scope}_detectable_effect": comparison.to_effect_unit(estimate.detectable_effect),
            f"{scope}_contains_published": comparison.contains_published_effect(scope),
        }
    return columns | {"remark": comparison.remark}


def _build_table(results: Results, name: str, title: str, metric: str, pairs: Sequence[_Pair]) -> Table:
    comparisons = [
        replace(compare_quantities(results, pair.first, pair.second, metric), published_effect=pair.published_effect)
        for pair in pairs
    ]
    records = []
    for pair, comparison in zip(pairs, correct_family(comparisons, results.error_rate), strict=True):
        estimate, new_images = comparison.get_estimate(), comparison.get_estimate(Scope.NEW_IMAGES)
        winners = {Outcome.BETTER: pair.labels["method"], Outcome.WORSE: pair.labels["rival"]}
        winner = winners.get(comparison.get_outcome())
        records.append(
            pair.labels
            | {"seeds": estimate.seed_count, "planned": min(comparison.planned_seed_counts)}
            | {"difference": estimate.mean, "difference_low": estimate.low, "difference_high": estimate.high}
            | {"difference_n": estimate.seed_count, "winner": winner, "finding": comparison.describe_outcome()}
            | {"seeds_to_settle": None if winner else estimate.seeds_to_settle(), "new_images": new_images.mean}
            | comparison_to_columns(comparison)
        )
    number_format = build_metric_column(results, metric).format
    columns = [
        *(NOISE, Column("method", "A"), Column("rival", "B"), SEEDS),
        Column("difference", "A minus B, this test set", f"+{number_format}", spread="bounds"),
        Column("finding", "Finding about A", is_prose=True),
        Column("new_images", "A minus B, new images", f"+{number_format}", spread="bounds"),
        Column("new_images_verdict", "Finding on new images", is_prose=True),
        Column("probability_of_improvement", "P(A beats B)", ".0%"),
        Column("test_set_detectable_effect", "Detectable effect", number_format),
        Column("published_effect", "Published", f"+{number_format}"),
    ]
    note = (
        "Exploratory: these comparisons are not claims of the study. The 95% intervals are paired by seed, with Holm's "
        f"correction for this table's {format_count(len(pairs), 'comparison')}. The detectable effect is the smallest "
        "that this test set's interval finds with 80% probability."
    )
    if any(record["remark"] for record in records):
        note += " The CSV's remark column qualifies some rows."
    return Table(get_table_name(name, metric), title, pd.DataFrame(records), columns, [note])


def _pair_methods(
    results: Results,
    methods: tuple[str, str],
    metric: str,
    noise: Sequence[NoiseCondition] = (),
    measure: str = Measure.VALUE,
    noise_label: str = "",
) -> _Pair:
    first, second = (get_run_index(results).select_method(method, noise, measure) for method in methods)
    published = compute_published_effect(results, methods, metric, noise, measure)
    labels = {"noise": noise_label} if noise_label else {}
    return _Pair(labels | {"method": methods[0], "rival": methods[1]}, first, second, published)


def _get_compared_methods(results: Results) -> list[str]:
    present = set(results.get_stage_runs(Stage.COMPARE).method)
    return [method for method in results.methods if method in present]


def _get_subject_pairs(results: Results) -> list[tuple[str, str]]:
    """Return the subject against each baseline. All pairs at all levels would make the correction too strict."""
    return [(results.subject, method) for method in _get_compared_methods(results) if method != results.subject]


@for_each_cell
def accuracy_pairs(results: Results, metric: str = "mae") -> Table:
    """Return the difference in one metric for every pair of methods on clean labels."""
    pairs = [_pair_methods(results, methods, metric) for methods in combinations(_get_compared_methods(results), 2)]
    title = f"Differences in {results.metrics[metric].display_name} on clean labels"
    return _build_table(results, "accuracy_pairs", title, metric, pairs)


@for_each_cell
def noise_pairs(results: Results, metric: str = "mae") -> Table:
    """Return the subject's difference from each baseline at each noise condition."""
    pairs = [
        _pair_methods(results, methods, metric, [condition], noise_label=label)
        for label, condition in results.noise_conditions.items()
        if label != CLEAN
        for methods in _get_subject_pairs(results)
    ]
    title = f"Differences in {results.metrics[metric].display_name} under noise"
    return _build_table(results, "noise_pairs", title, metric, pairs)


def _pair_by_kind(results: Results, metric: str, measure: Measure) -> list[_Pair]:
    return [
        _pair_methods(
            results,
            methods,
            metric,
            [{kind: level} for level in levels],
            measure,
            noise_label=format_noise_levels(kind, levels, results.about),
        )
        for kind, levels in results.noise_levels.items()
        for methods in _get_subject_pairs(results)
    ]


@for_each_cell
def area_pairs(results: Results, metric: str = "mae") -> Table:
    """Return the subject's difference from each baseline in the area under each degradation curve."""
    title = f"Differences in the area under the {results.metrics[metric].display_name} curve"
    return _build_table(results, "area_pairs", title, metric, _pair_by_kind(results, metric, Measure.AREA))


@for_each_cell
def rise_pairs(results: Results, metric: str = "mae") -> Table:
    """Return the subject's difference from each baseline in the change from clean labels, averaged over the levels."""
    title = f"Differences in the change in {results.metrics[metric].display_name} from clean labels"
    table = _build_table(results, "rise_pairs", title, metric, _pair_by_kind(results, metric, Measure.RISE))
    return replace(table, notes=[*table.notes, "A method that starts worse can change less. Compare the areas too."])


@for_each_cell
def ablation_pairs(results: Results, metric: str = "mae") -> Table:
    """Return the full method's difference from each ablation variant."""
    index, full = get_run_index(results), results.full_variant
    pairs = [
        _Pair({"method": full, "rival": variant}, index.select_variant(full), index.select_variant(variant))
        for variant in results.variants
        if variant != full and full in results.variants
    ]
    title = f"Differences in {results.metrics[metric].display_name} between the full method and its variants"
    return _build_table(results, "ablation_pairs", title, metric, pairs)
