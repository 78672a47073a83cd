"""Evaluation of the claims that were fixed when the study was planned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations

from analysis import epoch_timing
from analysis.claim_spec import ClaimSpec, Expectation, Measure, NoiseCondition, Scope
from analysis.comparisons import Comparison, Outcome, compare_quantities, correct_family
from analysis.contrasts import Quantity, get_run_index
from analysis.display_names import format_noise_levels, format_noise_name, format_setting_name, format_setting_value
from analysis.metrics import EPOCH_SECONDS
from analysis.reference import bm_count_paper
from analysis.results import Results, cache_per_results
from analysis.run_tags import Stage, get_setting_column
from analysis.statistics import ERROR_RATE, compute_probability_of_improvement, estimate_mean


class Verdict(StrEnum):
    """Whether the results support a claim."""

    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    UNDECIDED = "undecided"
    NOT_TESTED = "not tested"

    @property
    def label(self) -> str:
        """The verdict as it is displayed. CSV files have the enum's value."""
        return "not established" if self == Verdict.UNDECIDED else self.value


@dataclass(frozen=True)
class Contrast:
    """One planned comparison of a claim."""

    label: str  # what distinguishes it from the claim's other comparisons
    first: Quantity
    second: Quantity
    condition: str  # the compared quantity, such as "MAE on clean labels"
    margin_reference: Quantity | None = None
    published_effect: float | None = None


@dataclass(frozen=True)
class Evidence:
    """An evaluated comparison of a claim."""

    label: str
    condition: str
    comparison: Comparison

    @property
    def description(self) -> str:
        """The compared quantity and both sides."""
        operator = " ÷ " if self.comparison.is_log_ratio else " minus "
        return f"{self.condition}, {operator.join(self.comparison.names)}"


@dataclass(frozen=True)
class Claim:
    """A claim with its comparisons, which form one family under Holm's correction."""

    spec: ClaimSpec
    evidence: list[Evidence]

    @property
    def scope(self) -> Scope:
        """The scope that decides the verdict. Timings do not depend on test images."""
        return Scope.TEST_SET if self.spec.metric == EPOCH_SECONDS else Scope(self.spec.scope)

    def get_comparison_verdict(self, comparison: Comparison) -> Verdict:
        """Return whether one comparison supports the claim."""
        outcome = comparison.get_outcome(self.scope)
        if outcome == Outcome.NOT_TESTED:
            return Verdict.NOT_TESTED
        first_failed, second_failed = comparison.failed_seed_counts
        if first_failed == comparison.planned_seed_counts[0] > 1 and not second_failed:
            return Verdict.CONTRADICTED
        if self.spec.expect == Expectation.BETTER:
            verdicts = {Outcome.BETTER: Verdict.SUPPORTED, Outcome.WORSE: Verdict.CONTRADICTED}
            return verdicts.get(outcome, Verdict.UNDECIDED)
        estimate, margin = comparison.get_estimate(self.scope), comparison.margin
        if estimate.low > margin or estimate.high < -margin:
            return Verdict.CONTRADICTED
        is_within_margin = -margin <= estimate.low and estimate.high <= margin
        return Verdict.SUPPORTED if is_within_margin and not (first_failed or second_failed) else Verdict.UNDECIDED

    def describe_finding(self, comparison: Comparison, scope: Scope) -> str:
        """Return what one comparison establishes, in the terms of the claim."""
        estimate, margin = comparison.get_estimate(scope), comparison.margin
        is_different = comparison.get_outcome(scope) in (Outcome.BETTER, Outcome.WORSE)
        if (
            self.spec.expect == Expectation.EQUIVALENT
            and is_different
            and -margin <= estimate.low <= estimate.high <= margin
        ):
            return f"{comparison.describe_outcome(scope)}, but within ±{comparison.format_margin()}"
        return comparison.describe_outcome(scope)

    @property
    def verdict(self) -> Verdict:
        """Contradicted if any comparison is, supported or not tested if all are, and otherwise undecided."""
        verdicts = {self.get_comparison_verdict(evidence.comparison) for evidence in self.evidence}
        if Verdict.CONTRADICTED in verdicts:
            return Verdict.CONTRADICTED
        return verdicts.pop() if len(verdicts) == 1 else Verdict.UNDECIDED


@cache_per_results
def evaluate_claims(results: Results) -> list[Claim]:
    """Return each claim of the study with its evidence, for the results of one grid cell."""
    results.require_single_cell()
    claims = []
    for spec in results.claims:
        is_timing = spec.metric == EPOCH_SECONDS
        evidence = _compare_epoch_times(results, spec) if is_timing else _compare_test_metrics(results, spec)
        comparisons = correct_family(
            [entry.comparison for entry in evidence],
            ERROR_RATE if is_timing else results.error_rate,
            tests_equivalence=spec.expect == Expectation.EQUIVALENT,
        )
        pairs = zip(evidence, comparisons, strict=True)
        claims.append(Claim(spec, [replace(entry, comparison=comparison) for entry, comparison in pairs]))
    return claims


def get_claim_stage(spec: ClaimSpec) -> Stage:
    """Return the stage whose runs a claim compares."""
    if spec.metric == EPOCH_SECONDS:
        return Stage.TIMING
    return Stage.ABLATION if spec.variants else Stage.SENSITIVITY if spec.parameter else Stage.COMPARE


def describe_condition(results: Results, metric: str, noise: Sequence[NoiseCondition], measure: str) -> str:
    """Return the name of a compared quantity, such as `Rise in MAE under jitter 5%`."""
    name = results.metrics[metric].display_name
    if not any(noise):
        return f"{name} on clean labels"
    if len(noise) > 1:
        kind = next(iter(noise[0]))
        levels = format_noise_levels(kind, [condition[kind] for condition in noise], results.about)
    else:
        levels = format_noise_name(noise[0], results.about)
    if measure == Measure.AREA:
        return f"Area under the {name} curve for {levels}"
    change = "Change in " if results.metrics[metric].higher_is_better else "Rise in "
    return f"{change * (measure == Measure.RISE)}{name} under {levels}"


def build_contrasts(results: Results, spec: ClaimSpec) -> list[Contrast]:
    """Return the comparisons that a claim about a test metric consists of."""
    builders = {Stage.ABLATION: _build_variant_contrasts, Stage.SENSITIVITY: _build_sensitivity_contrasts}
    return builders.get(get_claim_stage(spec), _build_baseline_contrasts)(results, spec)


def compute_published_effect(
    results: Results, methods: tuple[str, str], metric: str, noise: Sequence[NoiseCondition], measure: str
) -> float | None:
    """Return the published difference between two methods on this benchmark, or None if there is none."""
    if measure == Measure.AREA or len(noise) > 1:
        return None

    def compute_difference(condition: NoiseCondition) -> float | None:
        benchmark = results.dataset.get("benchmark")
        return _subtract(*(bm_count_paper.get_published_value(benchmark, name, metric, condition) for name in methods))

    difference = compute_difference(noise[0] if noise else {})
    return _subtract(difference, compute_difference({})) if measure == Measure.RISE else difference


def _subtract(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second


def _build_baseline_contrasts(results: Results, spec: ClaimSpec) -> list[Contrast]:
    index, contrasts = get_run_index(results), []
    is_one_quantity = spec.measure == Measure.AREA or len(spec.noise) <= 1
    for noise in [spec.noise] if is_one_quantity else [[condition] for condition in spec.noise]:
        suffix = "" if is_one_quantity else f", {format_noise_name(noise[0], results.about)}"
        condition = describe_condition(results, spec.metric, noise, spec.measure)
        for baseline in spec.baselines:
            methods = results.subject, baseline
            first, second = (index.select_method(method, noise, spec.measure) for method in methods)
            published = compute_published_effect(results, methods, spec.metric, noise, spec.measure)
            contrasts.append(Contrast(f"vs {second.name}{suffix}", first, second, condition, None, published))
    return contrasts


def _build_variant_contrasts(results: Results, spec: ClaimSpec) -> list[Contrast]:
    index, contrasts = get_run_index(results), []
    full = replace(index.select_variant(results.full_variant), name="the full method")
    benchmark = results.dataset.get("benchmark") if results.subject == bm_count_paper.METHOD else None
    for variant in spec.variants:
        published = _subtract(
            *(
                bm_count_paper.ABLATION.get_value(benchmark, name, spec.metric)
                for name in (results.full_variant, variant)
            )
        )
        condition = results.metrics[spec.metric].display_name
        contrasts.append(Contrast(f"vs {variant}", full, index.select_variant(variant), condition, None, published))
    return contrasts


def _build_sensitivity_contrasts(results: Results, spec: ClaimSpec) -> list[Contrast]:
    """Compare the first value with each other one. Equivalence also requires each pair of the others."""
    column = get_setting_column(spec.parameter or "")
    reference, *others = (
        get_run_index(results).select_sensitivity_value(
            column, value, f"{format_setting_name(column)} = {format_setting_value(value)}"
        )
        for value in spec.values
    )
    condition = results.metrics[spec.metric].display_name
    if spec.expect == Expectation.BETTER:
        return [Contrast(f"vs {other.name}", reference, other, condition) for other in others]
    pairs = [*((other, reference) for other in others), *combinations(others, 2)]
    return [Contrast(f"{first.name} vs {second.name}", first, second, condition, reference) for first, second in pairs]


def _compare_test_metrics(results: Results, spec: ClaimSpec) -> list[Evidence]:
    evidence = []
    for contrast in build_contrasts(results, spec):
        comparison = compare_quantities(
            results,
            contrast.first,
            contrast.second,
            spec.metric,
            relative_margin=spec.margin,
            margin_reference=contrast.margin_reference,
        )
        comparison = replace(comparison, published_effect=contrast.published_effect)
        evidence.append(Evidence(contrast.label, contrast.condition, comparison))
    return evidence


def _compare_epoch_times(results: Results, spec: ClaimSpec) -> list[Evidence]:
    epochs = epoch_timing.get_timed_epochs(results).dropna(subset="seconds")
    evidence = []
    for baseline in spec.baselines:
        methods = results.subject, baseline
        names = results.format_method_name(results.subject), results.format_method_name(baseline)
        label = f"vs {names[1]}"
        template = Comparison(names, EPOCH_SECONDS, is_log_ratio=True, margin=math.log1p(spec.margin))
        times = [bm_count_paper.TIMING.get_value(results.dataset.get("benchmark"), name, "seconds") for name in methods]
        sessions = [rows for _, rows in epochs.groupby("session") if set(methods) <= set(rows.method)]
        for rows in sessions:
            first, second = epoch_timing.get_paired_log_times(rows, *methods)
            comparison = replace(
                template,
                estimates={Scope.TEST_SET: estimate_mean(first - second)},
                probability_of_improvement=compute_probability_of_improvement(first, second),
                published_effect=math.log(times[0] / times[1]) if times[0] and times[1] else None,
                untested_reason="" if rows.is_interleaved.all() else epoch_timing.UNVERIFIED_SESSION_NOTE,
            )
            condition = f"Epoch time of these implementations on {rows.hardware.iloc[0]}"
            evidence.append(Evidence(label, condition, comparison))
        if not sessions:
            reason = "the study has no timing session with both methods"
            evidence.append(Evidence(label, "Epoch time", replace(template, untested_reason=reason)))
    return evidence
