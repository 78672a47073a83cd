"""The suspicion score and the reason of each image, and its suspect points."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import xlogy

from analysis.audit.alignment import AgreementMeter
from analysis.audit.peaks import (
    Peaks,
    calibrate_peaks,
    compute_nearest_distances,
    estimate_match_radius,
    find_peaks,
    sum_windows,
)

SUSPECT_SCORE = 3.0
MIN_MISSED_PROBABILITY = 0.8  # that a peak like this one has a label elsewhere in the dataset
MAX_UNSUPPORTED_MASS = 0.1  # the predicted count around a label at which it has no object
_CONFIDENCE_EXPONENT = 6  # confident peaks vary least between correctly labelled images
_DOUBLED_DISTANCE_RATIO = 0.25  # of the distance to the nearest label to that to the fourth nearest
_DOUBLED_RADIUS_FRACTION = 0.6
_MIN_DOUBLED_SURPLUS = 0.7  # with less, the model sees both objects of a close pair
_MAX_LOCATED_DISTANCE = 2.0  # cells


class Reason(StrEnum):
    """What is probably wrong with an image's labels."""

    NONE = "none"
    MISSED = "missed objects"
    EXTRA = "extra points"
    DOUBLED = "doubled points"
    SHIFTED = "shifted coordinates"
    SWAPPED = "swapped coordinates"
    MIRRORED = "mirrored coordinates"
    MISMATCHED = "another image's labels"


_ALIGNMENT_REASONS = {"shift": Reason.SHIFTED, "swap": Reason.SWAPPED, "mirror": Reason.MIRRORED}


class PointFinding(NamedTuple):
    """A suspect label, or a probable object without a label."""

    x: float
    y: float
    finding: str  # "missed object", "doubled point" or "no object"
    score: float  # from 0 to 1

    @property
    def is_label(self) -> bool:
        """Whether the position is that of an existing label."""
        return self.finding != "missed object"


@dataclass(frozen=True)
class ImageAudit:
    """The findings for one image."""

    score: float  # robust standard deviations from the dataset's typical image, in the worst test
    reason: Reason
    detail: str
    predicted_count: float
    located_count: int  # the labels on which the model has a peak that is more often labelled than not
    points: list[PointFinding]

    @property
    def is_suspect(self) -> bool:
        """Whether the score reaches SUSPECT_SCORE."""
        return self.reason != Reason.NONE


@dataclass
class _Evidence:
    """The measurements of one image. Lengths are in cells."""

    points: np.ndarray
    count_map: np.ndarray
    peaks: Peaks
    is_peak_labelled: np.ndarray
    label_masses: np.ndarray  # the predicted count around each label
    label_surpluses: np.ndarray  # the number of labels around each label, minus that count
    duplicate_scores: np.ndarray  # above 0 for the later label of a close pair
    agreement: float

    @classmethod
    def measure(cls, points: np.ndarray, count_map: np.ndarray, radius: float) -> "_Evidence":
        peaks, upper = find_peaks(count_map, radius), np.array(count_map.shape[::-1]) - 1
        columns, rows = points.clip(0, upper).astype(int).T
        is_inside = ((points > -radius) & (points < upper + 1 + radius)).all(axis=1)
        masses = sum_windows(count_map, 2 * round(radius) + 1)[rows, columns] * is_inside
        label_map = np.zeros_like(count_map)
        np.add.at(label_map, (rows, columns), 1)
        surpluses = sum_windows(label_map, 2 * round(radius) + 1)[rows, columns] - masses
        is_labelled = compute_nearest_distances(peaks.positions, points) < radius
        agreement = AgreementMeter(count_map, radius).measure(points)
        return cls(
            points, count_map, peaks, is_labelled, masses, surpluses, _score_duplicates(points, radius), agreement
        )


def audit_labels(
    points: Sequence[np.ndarray], count_maps: Sequence[np.ndarray], image_sizes: np.ndarray, cell_sizes: np.ndarray
) -> list[ImageAudit]:
    """Compare each image's labels with its out-of-fold count map. Most images must be labelled correctly.

    Args:
        points: Each image's (n, 2) labels as (x, y) pixels.
        count_maps: Each image's (rows, columns) predicted counts.
        image_sizes: The (image_count, 2) widths and heights in pixels.
        cell_sizes: The (image_count, 2) width and height of a map's cell in pixels.
    """
    maps = [np.maximum(count_map, 0, dtype=np.float64) for count_map in count_maps]
    cell_points = [image_points / cell_size for image_points, cell_size in zip(points, cell_sizes, strict=True)]
    radius = estimate_match_radius(maps, cell_points)
    evidence = [_Evidence.measure(*pair, radius) for pair in zip(cell_points, maps, strict=True)]
    probabilities = calibrate_peaks([item.peaks for item in evidence], [item.is_peak_labelled for item in evidence])
    scores = _compute_scores(evidence, probabilities)
    typical_agreement = float(np.median([item.agreement for item in evidence if len(item.points)] or [0]))

    audits = []
    for index, (item, cell_size) in enumerate(zip(evidence, cell_sizes, strict=True)):
        image_scores = {reason: float(values[index]) for reason, values in scores.items()}
        score, reason, detail = max(0.0, *image_scores.values()), Reason.NONE, ""
        if score >= SUSPECT_SCORE:
            extent = image_sizes[index] / cell_size
            reason, detail = _choose_reason(item, image_scores, typical_agreement, radius, extent, cell_size)
        distances = compute_nearest_distances(item.points, item.peaks.positions[probabilities[index] > 0.5])
        located_count = int(np.count_nonzero(distances < min(radius, _MAX_LOCATED_DISTANCE)))
        findings = _list_point_findings(item, probabilities[index], cell_size)
        audits.append(ImageAudit(score, reason, detail, float(item.count_map.sum()), located_count, findings))
    return audits


def _compute_scores(evidence: list[_Evidence], probabilities: list[np.ndarray]) -> dict[Reason, np.ndarray]:
    """Return each test's z-score of each image."""
    label_counts = np.array([len(item.points) for item in evidence])
    predicted_counts = np.array([item.count_map.sum() for item in evidence])
    inverse_counts = np.divide(1, label_counts, out=np.full(len(evidence), np.inf), where=label_counts > 0)
    shortfalls = np.array([_measure_shortfall(*pair) for pair in zip(evidence, probabilities, strict=True)])
    count_scores = _standardize(np.log((predicted_counts + 1) / (label_counts + 1)), 0.3 / (predicted_counts + 1), 0.03)
    agreements = np.array([item.agreement for item in evidence])
    unsupported_counts = np.array([(item.label_masses < MAX_UNSUPPORTED_MASS).sum() for item in evidence])
    doubled_counts = np.array([np.count_nonzero(item.duplicate_scores) for item in evidence])
    # The count supports another test, but is too inaccurate to be one.
    return {
        Reason.MISSED: 0.8 * _standardize(shortfalls[:, 0], shortfalls[:, 1], 0.02) + 0.4 * count_scores,
        Reason.EXTRA: 0.8 * _score_proportions(unsupported_counts, label_counts, 0.06) - 0.4 * count_scores,
        Reason.DOUBLED: _score_proportions(doubled_counts, label_counts, 0.01),
        Reason.MISMATCHED: _standardize(-agreements, 0.03 * inverse_counts, 0.04),
    }


def _measure_shortfall(item: _Evidence, probabilities: np.ndarray) -> tuple[float, float]:
    """Return the fraction of the expected labels at confident, isolated peaks that are absent, and its variance."""
    weights = probabilities**_CONFIDENCE_EXPONENT * np.exp(-item.peaks.masses)
    expected = weights @ probabilities
    if expected < 1e-12:
        return 0.0, np.inf
    return 1 - weights @ item.is_peak_labelled / expected, weights**2 @ (
        probabilities * (1 - probabilities)
    ) / expected**2


def _estimate_spread(values: np.ndarray, variances: np.ndarray, min_spread: float) -> tuple[float, float]:
    """Return the median of ``values``, and their robust standard deviation beyond the sampling ``variances``."""
    is_measured = np.isfinite(variances)
    if not is_measured.any():
        return 0.0, min_spread
    center = float(np.median(values[is_measured]))
    total_variance = (1.4826 * np.median(np.abs(values[is_measured] - center))) ** 2
    return center, float(np.sqrt(max(total_variance - np.median(variances[is_measured]), min_spread**2)))


def _standardize(values: np.ndarray, variances: np.ndarray, min_spread: float) -> np.ndarray:
    center, spread = _estimate_spread(values, variances, min_spread)
    return (values - center) / np.sqrt(variances + spread**2)


def _score_proportions(counts: np.ndarray, totals: np.ndarray, min_spread: float) -> np.ndarray:
    """Return z-scores of rare events, for which the normal approximation fails in an image with few labels."""
    sizes = np.maximum(totals, 1)
    proportions = counts / sizes
    is_typical = proportions <= np.quantile(proportions, 0.9)
    rate = (counts[is_typical].sum() + 1) / (totals[is_typical].sum() + 2)
    spread = _estimate_spread(proportions, np.where(totals, rate / sizes, np.inf), min_spread)[1]
    expected, excess = rate * sizes, np.maximum(proportions - rate, 1e-9)
    deviance = np.maximum(2 * (xlogy(counts, counts / expected) - counts + expected), 1e-9)
    # Both the Poisson deviance and the spread between images bound the score.
    return 1 / np.sqrt(1 / deviance + (spread / excess) ** 2)


def _score_duplicates(points: np.ndarray, radius: float) -> np.ndarray:
    if len(points) < 2:
        return np.zeros(len(points))
    distances, indices = KDTree(points).query(points, k=5)
    limits = np.minimum(_DOUBLED_DISTANCE_RATIO * distances[:, 4], _DOUBLED_RADIUS_FRACTION * radius) + 1e-9
    has_earlier_neighbor = indices[:, :2].min(axis=1) < np.arange(len(points))
    return np.maximum(1 - distances[:, 1] / limits, 0) * has_earlier_neighbor


def _choose_reason(
    item: _Evidence,
    scores: dict[Reason, float],
    typical_agreement: float,
    radius: float,
    extent: np.ndarray,
    cell_size: np.ndarray,
) -> tuple[Reason, str]:
    """Displaced labels also look like missed objects and extra points, so they are tested first."""
    if len(item.points) >= 3:
        best = AgreementMeter(item.count_map, radius).find_best_alignment(item.points, extent)
        is_gain = best.agreement - item.agreement > max(0.25 * typical_agreement, 2 * best.noise)
        if is_gain and best.agreement > max(0.55 * typical_agreement, 5 * best.noise):
            x, y = best.offset * cell_size
            detail = f"the labels are {x:+.0f} pixels off in x and {y:+.0f} in y" if best.name == "shift" else ""
            return _ALIGNMENT_REASONS[best.name], detail
    if len(item.points) and item.agreement < 0.35 * typical_agreement:
        return Reason.MISMATCHED, ""
    reason = max((Reason.MISSED, Reason.EXTRA, Reason.DOUBLED), key=scores.__getitem__)
    return reason, f"{np.count_nonzero(item.duplicate_scores)} close pairs" if reason == Reason.DOUBLED else ""


def _list_point_findings(item: _Evidence, probabilities: np.ndarray, cell_size: np.ndarray) -> list[PointFinding]:
    is_missed = ~item.is_peak_labelled & (probabilities >= MIN_MISSED_PROBABILITY)
    scores = {
        "missed object": (item.peaks.positions, probabilities * is_missed),
        "doubled point": (item.points, item.duplicate_scores * (item.label_surpluses > _MIN_DOUBLED_SURPLUS)),
        "no object": (item.points, 1 - item.label_masses / MAX_UNSUPPORTED_MASS),
    }
    return [
        PointFinding(x, y, finding, score)
        for finding, (positions, values) in scores.items()
        for (x, y), score in zip((positions[values > 0] * cell_size).tolist(), values[values > 0].tolist(), strict=True)
    ]
