"""Confidence intervals, multiple-comparison correction and the adaptive seed rule, as pure functions of arrays."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

ERROR_RATE = 0.05
# A rule that stops at a narrow interval favors samples whose variance is too low. At this nominal rate the simulated
# error rate is at most ERROR_RATE.
ADAPTIVE_ERROR_RATE = 0.04
SEED_GROWTH_FACTOR = 1.5
DETECTION_POWER = 0.8
# With n seeds, the long-tailed side of an interval is widened by the factor 1 + SKEW_ALLOWANCE / n. This keeps the
# coverage for a chi-squared distribution with one degree of freedom: that of an error which grows with the square of a
# seed's counting bias.
SKEW_ALLOWANCE = 6.0
SAMPLE_SIZE_SEARCH_LIMIT = 1_000_000


class Skew(IntEnum):
    """The side on which a distribution may have a long tail."""

    LOW = -1
    NONE = 0
    HIGH = 1


@dataclass(frozen=True)
class MeanEstimate:
    """A mean over seeds, and optionally over images, with its confidence interval `low` to `high`.

    The bounds are NaN with fewer than two seeds.
    """

    mean: float
    seed_count: int
    seed_variance: float  # of one seed's mean
    image_count: int = 0  # 0 if the test images are fixed
    image_variance: float = 0.0  # of one image's effect
    error_rate: float = ERROR_RATE
    skew: Skew = Skew.NONE

    def _get_t_distributions(self, seed_count: int) -> list[tuple[float, float]]:
        """Return the (standard error, degrees of freedom) pairs whose widest interval is reported."""
        if seed_count < 2:
            return [(math.nan, 1)]
        seed_part = self.seed_variance / seed_count
        distributions: list[tuple[float, float]] = [(math.sqrt(seed_part), seed_count - 1)]
        if self.image_variance > 0:
            # Satterthwaite's interval alone can be narrower than the one for fixed images, which it must contain.
            image_part = self.image_variance / self.image_count
            seed_fraction = seed_part / (seed_part + image_part)
            inverse = seed_fraction**2 / (seed_count - 1) + (1 - seed_fraction) ** 2 / (self.image_count - 1)
            distributions.append((math.sqrt(seed_part + image_part), 1 / inverse))
        return distributions

    def _compute_half_width(self, seed_count: int) -> float:
        quantile = 1 - self.error_rate / 2
        return max(error * float(stdtrit(df, quantile)) for error, df in self._get_t_distributions(seed_count))

    def _get_skew_factor(self, side: Skew) -> float:
        return 1 + SKEW_ALLOWANCE / max(self.seed_count, 1) if self.skew == side else 1.0

    @cached_property
    def half_width(self) -> float:
        """Half the width of the symmetric interval."""
        return self._compute_half_width(self.seed_count)

    @property
    def low(self) -> float:
        """The lower confidence bound."""
        return self.mean - self.half_width * self._get_skew_factor(Skew.LOW)

    @property
    def high(self) -> float:
        """The upper confidence bound."""
        return self.mean + self.half_width * self._get_skew_factor(Skew.HIGH)

    @property
    def p_value(self) -> float:
        """The two-sided p-value for a true mean of 0, uncorrected."""
        return max(
            2 * float(stdtr(df, -abs(self.mean) / error)) if error else float(self.mean == 0)
            for error, df in self._get_t_distributions(self.seed_count)
        )

    @property
    def detectable_effect(self) -> float:
        """The smallest true mean for which the interval excludes 0 with a probability of about `DETECTION_POWER`."""
        distributions = self._get_t_distributions(self.seed_count)
        return self.half_width + max(error * float(stdtrit(df, DETECTION_POWER)) for error, df in distributions)

    def is_decided(self, margin: float = 0.0) -> bool:
        """Return whether the interval lies wholly above, below or within ±`margin`."""
        return self.low > margin or self.high < -margin or -margin < self.low <= self.high < margin

    def get_log_scale_interval(self) -> tuple[float, float]:
        """Return the interval on a log scale, for a mean of absolute errors that a few dense images skew."""
        factor = math.exp(min(self.half_width / (self.mean or 1.0), 700))
        fixed_images = replace(self, image_count=0, image_variance=0.0)
        return self.mean / factor, float(np.maximum(self.mean * factor, fixed_images.high))

    def seeds_to_settle(self, margin: float = 0.0) -> float:
        """Return the smallest seed count that would decide the comparison, given the measured mean and variances.

        The result is infinite if no count would, and NaN without an interval. It is a post-hoc estimate, and unreliable
        from few seeds.
        """
        if math.isnan(self.half_width):
            return math.nan
        distance = abs(abs(self.mean) - margin)
        counts = range(self.seed_count, SAMPLE_SIZE_SEARCH_LIMIT)
        index = bisect_left(counts, True, key=lambda count: self._compute_half_width(count) < distance)
        return counts[index] if index < len(counts) else math.inf


def estimate_mean(values: ArrayLike, error_rate: float = ERROR_RATE, skew: Skew = Skew.NONE) -> MeanEstimate:
    """Return the mean of one value for each seed, with Student's interval. Non-finite values are ignored.

    Args:
        values: Shape (seeds,). Pass paired differences to compare two methods on a fixed test set.
        error_rate: One minus the confidence level.
        skew: The side on which single runs may be far from the typical one. That side of the interval is widened.
    """
    finite = np.asarray(values, dtype=float)
    finite = finite[np.isfinite(finite)]
    count = len(finite)
    mean = float(finite.sum()) / count if count else math.nan
    variance = float(np.square(finite - mean).sum()) / (count - 1) if count > 1 else math.nan
    return MeanEstimate(mean, count, variance, error_rate=error_rate, skew=skew)


def over_seeds_and_images(values: ArrayLike, comparisons: int = 1) -> MeanEstimate:
    """Return the mean of a table, with seeds and images as crossed random effects.

    Args:
        values: Errors or their paired differences, shape (seeds, images).
        comparisons: The number of intervals that must hold together (Bonferroni's correction).
    """
    table = np.asarray(values, dtype=float)
    seed_count, image_count = table.shape
    error_rate = ERROR_RATE / comparisons
    if seed_count < 2 or image_count < 2:
        return MeanEstimate(float(table.mean()) if table.size else math.nan, seed_count, math.nan)
    seed_means = table.mean(axis=1)
    centered = table - seed_means[:, None]
    image_effects = centered.mean(axis=0)
    residual_variance = np.square(centered - image_effects).sum() / ((seed_count - 1) * (image_count - 1))
    # The variance of the seed means includes the residual, so it is subtracted from that of the image means.
    image_variance = max(float(image_effects.var(ddof=1) - residual_variance / seed_count), 0.0)
    return replace(estimate_mean(seed_means, error_rate), image_count=image_count, image_variance=image_variance)


def apply_holm_correction(
    estimates: Sequence[MeanEstimate], error_rate: float = ERROR_RATE, margins: Sequence[float] | None = None
) -> list[MeanEstimate]:
    """Return each estimate at the confidence level at which Holm's step-down procedure tests it.

    An interval then excludes 0 exactly if Holm's procedure rejects at the family-wise `error_rate`. With `margins`, an
    estimate is decided against its ±margin instead of 0. Estimates without an interval are not part of the family.
    """
    corrected = list(estimates)
    remaining = [index for index, estimate in enumerate(estimates) if not math.isnan(estimate.seed_variance)]
    while remaining:
        for index in remaining:
            corrected[index] = replace(estimates[index], error_rate=error_rate / len(remaining))
        undecided = [index for index in remaining if not corrected[index].is_decided(margins[index] if margins else 0)]
        if len(undecided) == len(remaining):
            break
        remaining = undecided
    return corrected


def adjust_p_values(p_values: ArrayLike) -> np.ndarray:
    """Return Holm's adjusted p-values. NaN entries stay NaN, and are not part of the family."""
    adjusted = np.array(p_values, dtype=float)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def compute_probability_of_improvement(first: ArrayLike, second: ArrayLike) -> float:
    """Return the probability that a random run of `first` has a lower value than one of `second`. Ties count half.

    Pass infinity for a failed run. NaN values are ignored, and the result is NaN if either side has none left.
    """
    first, second = (np.sort(values[~np.isnan(values)]) for values in (np.asarray(first), np.asarray(second)))
    if not first.size or not second.size:
        return math.nan
    wins = np.searchsorted(first, second, "left") + np.searchsorted(first, second, "right")
    return float(wins.sum() / (2 * first.size * second.size))


def choose_seed_count(families: Sequence[ArrayLike], minimum: int, maximum: int, half_width: float) -> int:
    """Return the seed count that the adaptive rule requires, given the seeds that have ended.

    The count starts at `minimum` and grows by half until every interval has at most `half_width`. The rule reads only
    variances, never whether an interval excludes 0.

    Args:
        families: For each claim its paired differences, shape (comparisons, ended seeds). NaN marks a failed seed.
        minimum: The first seed count.
        maximum: The last seed count.
        half_width: The target, in the unit of the differences.
    """
    tables = [np.asarray(family, dtype=float) for family in families]
    ended_count = min((table.shape[1] for table in tables), default=0)
    count = minimum
    while count < maximum and count <= ended_count:
        # The strictest level of Holm's procedure is used, because the others depend on significance.
        widths = [
            estimate_mean(differences[:count], ADAPTIVE_ERROR_RATE / len(table)).half_width
            for table in tables
            for differences in table
        ]
        if count > 1 and not any(width > half_width for width in widths):
            break
        count = min(maximum, math.ceil(count * SEED_GROWTH_FACTOR))
    return count
