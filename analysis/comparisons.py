"""Paired comparisons of two quantities: their intervals in each scope, and what those establish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from analysis.claim_spec import EQUIVALENCE_MARGIN, Scope
from analysis.contrasts import Quantity, get_run_index
from analysis.display_names import format_number
from analysis.results import Results
from analysis.statistics import (
    MeanEstimate,
    adjust_p_values,
    apply_holm_correction,
    compute_probability_of_improvement,
    estimate_mean,
    over_seeds_and_images,
)

UNEQUAL_SPREAD_RATIO = 3.0  # of two standard deviations over seeds, above which a paired interval may be too short
MAX_LOG_RATIO = 700  # exp() overflows above it


class Outcome(StrEnum):
    """What a comparison establishes about its first side."""

    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"
    BOUNDED = "bounded"  # the interval includes 0, and limits the gain and the loss
    FAILED_SEEDS = "failed seeds"  # the completed seeds favor a side that has failed ones
    NO_INTERVAL = "no interval"
    NOT_TESTED = "not tested"


class Rank(StrEnum):
    """The mark of a value in a table's column."""

    BEST = "best"
    TIED = "tied"  # not distinguishable from the best
    OTHER = ""


@dataclass(frozen=True)
class Comparison:
    """The first side's metric minus the second's, or the logarithm of their ratio if `is_log_ratio`."""

    names: tuple[str, str]
    metric: str
    estimates: dict[Scope, MeanEstimate] = field(default_factory=dict)
    p_values: dict[Scope, float] = field(default_factory=dict)  # with Holm's correction
    higher_is_better: bool = False
    is_log_ratio: bool = False
    decimals: int = 2
    baseline_magnitude: float = math.nan  # what relative effects refer to
    margin: float = math.nan  # of equivalence, in the unit of the estimates
    probability_of_improvement: float = math.nan
    planned_seed_counts: tuple[int, int] = (0, 0)
    failed_seed_counts: tuple[int, int] = (0, 0)
    published_effect: float | None = None  # in the unit of the estimates
    caveats: tuple[str, ...] = ()
    untested_reason: str = ""  # if set, no outcome is derived from the estimates

    def get_estimate(self, scope: Scope = Scope.TEST_SET) -> MeanEstimate:
        """Return the estimate in one scope. It has no seeds if the scope does not apply."""
        return self.estimates.get(scope) or estimate_mean([])

    def get_gain_interval(self, scope: Scope = Scope.TEST_SET) -> tuple[float, float, float]:
        """Return the mean and the bounds, signed so that a positive value favors the first side."""
        estimate = self.get_estimate(scope)
        if self.higher_is_better:
            return estimate.mean, estimate.low, estimate.high
        return -estimate.mean, -estimate.high, -estimate.low

    def get_outcome(self, scope: Scope = Scope.TEST_SET) -> Outcome:
        """Return what the interval establishes. A side with failed seeds is never better or equivalent."""
        if self.untested_reason or scope not in self.estimates:
            return Outcome.NOT_TESTED
        _, low, high = self.get_gain_interval(scope)
        first_failed, second_failed = self.failed_seed_counts
        if math.isnan(low):
            if first_failed or second_failed:
                return Outcome.FAILED_SEEDS
            return Outcome.NO_INTERVAL if self.estimates[scope].seed_count else Outcome.NOT_TESTED
        if low > 0:
            return Outcome.FAILED_SEEDS if first_failed else Outcome.BETTER
        if high < 0:
            return Outcome.FAILED_SEEDS if second_failed else Outcome.WORSE
        if -self.margin <= low and high <= self.margin:
            return Outcome.FAILED_SEEDS if first_failed or second_failed else Outcome.EQUIVALENT
        return Outcome.BOUNDED

    def describe_outcome(self, scope: Scope = Scope.TEST_SET) -> str:
        """Return the outcome as a phrase about the first side, such as `rules out a gain above 4.80`."""
        match outcome := self.get_outcome(scope):
            case Outcome.EQUIVALENT:
                return f"equivalent within ±{self.format_margin()}"
            case Outcome.BOUNDED:
                mean, low, high = self.get_gain_interval(scope)
                loss = f", a loss above {self._format_gain(low)}" if mean > 0 else ""
                return f"rules out a gain above {self._format_gain(high)}{loss}"
            case Outcome.FAILED_SEEDS:
                return f"not established: {self.describe_failures()}"
            case Outcome.NO_INTERVAL:
                unit = "timed epoch" if self.is_log_ratio else "seed"
                return f"one {unit if self.estimates[scope].seed_count == 1 else 'test image'} gives no interval"
        return outcome.value

    def _format_gain(self, gain: float) -> str:
        return f"{abs(self.to_relative_gain(-gain)):.0f}%" if self.is_log_ratio else f"{abs(gain):.{self.decimals}f}"

    def describe_failures(self) -> str:
        """Return the failed seed counts of both sides as text, which is empty if there are none."""
        sides = zip(self.names, self.failed_seed_counts, self.planned_seed_counts, strict=True)
        return " and ".join(
            f"{failed} of {planned} seeds of {name} failed" for name, failed, planned in sides if failed
        )

    @property
    def remark(self) -> str:
        """Why the comparison was not tested, or what limits it."""
        failures = "" if self.get_outcome() == Outcome.FAILED_SEEDS else self.describe_failures()
        no_seeds = "no seed is completed on both sides" if self.get_outcome() == Outcome.NOT_TESTED else ""
        return "; ".join(filter(None, [self.untested_reason or no_seeds, failures, *self.caveats]))

    def to_effect_unit(self, value: float) -> float:
        """Convert from the unit of the estimates to the reported one: a difference, or a ratio."""
        return float(np.exp(np.clip(value, -MAX_LOG_RATIO, MAX_LOG_RATIO))) if self.is_log_ratio else value

    def to_relative_gain(self, value: float) -> float:
        """Convert from the unit of the estimates to the first side's gain, in percent of the baseline."""
        if self.is_log_ratio:
            return 100 * (1 - self.to_effect_unit(value))
        return (100 if self.higher_is_better else -100) * value / (self.baseline_magnitude or math.nan)

    def format_value(self, value: float) -> str:
        """Return a value in the unit of the estimates as a signed difference, or as a ratio."""
        return format_number(self.to_effect_unit(value), "#.3g" if self.is_log_ratio else f"+.{self.decimals}f")

    def format_margin(self) -> str:
        """Return the equivalence margin as text."""
        return f"{math.expm1(self.margin):.0%}" if self.is_log_ratio else f"{self.margin:.{self.decimals}f}"

    def format_effect(self, scope: Scope = Scope.TEST_SET) -> str:
        """Return the effect with its interval, such as `−3.00 [−4.10, −1.90]`, or an empty string without seeds."""
        estimate = self.get_estimate(scope)
        if not estimate.seed_count:
            return ""
        mean, low, high = map(self.format_value, (estimate.mean, estimate.low, estimate.high))
        return mean + "×" * self.is_log_ratio + ("" if math.isnan(estimate.low) else f" [{low}, {high}]")

    def contains_published_effect(self, scope: Scope = Scope.TEST_SET) -> bool | None:
        """Return whether the published effect lies in the interval, or None if either is missing."""
        estimate = self.get_estimate(scope)
        if self.published_effect is None or math.isnan(estimate.low):
            return None
        return estimate.low <= self.published_effect <= estimate.high

    def describe_published_effect(self, scope: Scope = Scope.TEST_SET) -> str:
        """Return where the published effect lies, or an empty string if there is none or no interval."""
        is_contained = self.contains_published_effect(scope)
        if is_contained is None or self.published_effect is None or self.untested_reason:
            return ""
        effect = self.format_value(self.published_effect) + "×" * self.is_log_ratio
        return f"the published {effect} is {'inside' if is_contained else 'outside'} the interval"


def compare_quantities(
    results: Results,
    first: Quantity,
    second: Quantity,
    metric: str,
    *,
    relative_margin: float = EQUIVALENCE_MARGIN,
    margin_reference: Quantity | None = None,
) -> Comparison:
    """Compare two quantities on the seeds that both have completed, without correction.

    Args:
        results: The results of one grid cell.
        first: The side that outcomes are about.
        second: The baseline.
        metric: A test metric with a direction.
        relative_margin: The equivalence margin, as a fraction of the mean of `margin_reference`.
        margin_reference: By default `second`.
    """
    index, higher_is_better = get_run_index(results), is_higher_better(results, metric)
    sides = first, second
    values = [index.compute_seed_values(side, metric) for side in sides]
    failed = [index.get_failed_seeds(side) for side in sides]
    is_paired = np.isfinite(values[0] - values[1])
    first_table, second_table = (index.compute_image_values(side, metric, is_paired) for side in sides)
    estimates = {
        Scope.TEST_SET: estimate_mean(values[0] - values[1]),
        Scope.NEW_IMAGES: over_seeds_and_images(first_table - second_table),
    }
    costs = [
        np.where(mask, np.inf, -side if higher_is_better else side) for side, mask in zip(values, failed, strict=True)
    ]
    magnitude = index.compute_magnitude(margin_reference or second, metric)
    comparison = Comparison(
        names=(first.name, second.name),
        metric=metric,
        estimates=estimates,
        higher_is_better=higher_is_better,
        decimals=results.metrics[metric].get_decimals(magnitude),
        baseline_magnitude=magnitude,
        margin=relative_margin * magnitude,
        probability_of_improvement=compute_probability_of_improvement(*costs),
        planned_seed_counts=(first.planned_seed_count, second.planned_seed_count),
        failed_seed_counts=(int(failed[0].sum()), int(failed[1].sum())),
    )
    if absent := [side.name for side in sides if not side.planned_seed_count]:
        return replace(comparison, untested_reason=f"the study has no such runs of {' or '.join(absent)}")
    caveats = []
    if len(hardware := index.get_hardware(first) | index.get_hardware(second)) > 1:
        caveats.append(f"the runs come from {len(hardware)} kinds of hardware")
    if is_paired.sum() > 1:
        leader, other = sorted(range(2), key=lambda side: costs[side][is_paired].mean())
        if costs[leader][is_paired].std() > UNEQUAL_SPREAD_RATIO * costs[other][is_paired].std() > 0:
            caveats.append(f"{sides[leader].name} varies far more between seeds, so the interval may be too short")
    return replace(comparison, caveats=tuple(caveats))


def is_higher_better(results: Results, metric: str) -> bool:
    """Return the direction of a metric. Raise `ValueError` if the study has no such metric with a direction."""
    directed = {name: entry for name, entry in results.metrics.items() if entry.higher_is_better is not None}
    if metric not in directed:
        raise ValueError(f"metric={metric!r} cannot be compared. Choices: {', '.join(directed)}.")
    return bool(directed[metric].higher_is_better)


def correct_family(
    comparisons: Sequence[Comparison], error_rate: float, *, tests_equivalence: bool = False
) -> list[Comparison]:
    """Return the comparisons with Holm's correction applied in each scope, as one family."""
    corrected = [replace(comparison, estimates={}, p_values={}) for comparison in comparisons]
    for scope in Scope:
        members = [index for index, comparison in enumerate(comparisons) if scope in comparison.estimates]
        estimates = [comparisons[index].estimates[scope] for index in members]
        margins = [comparisons[index].margin for index in members] if tests_equivalence else None
        p_values = adjust_p_values([estimate.p_value for estimate in estimates])
        estimates = apply_holm_correction(estimates, error_rate, margins)
        for index, estimate, p_value in zip(members, estimates, p_values, strict=True):
            corrected[index].estimates[scope], corrected[index].p_values[scope] = estimate, float(p_value)
    return corrected


@dataclass(frozen=True)
class Ranking:
    """Quantities ordered by their means, with each one's comparison against the best."""

    order: list[int]  # indices of the quantities that have a mean, best first
    means: list[float]
    ranks: list[Rank]
    leads: dict[int, MeanEstimate]  # the best one's gain over each other quantity


def rank_quantities(results: Results, quantities: Sequence[Quantity], metric: str) -> Ranking:
    """Rank quantities on this test set, with Holm's correction over the comparisons with the best one.

    The best and tied quantities then include the truly best one with a probability of at least 95%. Quantities with
    failed seeds are ordered after all others, and are never tied with the best.
    """
    index, sign = get_run_index(results), 1 if is_higher_better(results, metric) else -1
    gains = [sign * index.compute_seed_values(quantity, metric) for quantity in quantities]
    means = [estimate_mean(values).mean for values in gains]
    has_failed = [bool(index.get_failed_seeds(quantity).any()) for quantity in quantities]
    present = [position for position, mean in enumerate(means) if not math.isnan(mean)]
    order = sorted(present, key=lambda position: (has_failed[position], -means[position]))
    estimates = [estimate_mean(gains[order[0]] - gains[position]) for position in order[1:]]
    leads = dict(zip(order[1:], apply_holm_correction(estimates, results.error_rate), strict=True))
    ranks = [Rank.OTHER] * len(quantities)
    if len(order) > 1 and not has_failed[order[0]]:
        ranks[order[0]] = Rank.BEST
        for position, lead in leads.items():
            if not has_failed[position] and not lead.low > 0:
                ranks[position] = Rank.TIED
    return Ranking(order, [sign * mean for mean in means], ranks, leads)
