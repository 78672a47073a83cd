"""The forest plot of a study's claims."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.claim_spec import Scope
from analysis.claims import Claim, Evidence, evaluate_claims
from analysis.comparisons import Outcome
from analysis.figures.style import apply_style, create_subplots, format_label
from analysis.results import Results

OUTCOME_COLORS = {Outcome.BETTER: "#0072B2", Outcome.WORSE: "#B84A00"}
NEUTRAL_COLOR = "#66707b"
AXIS_LIMITS = (2, 5, 10, 20, 30, 50, 100)  # percent
MAX_ROW_COUNT = 150
ROW_HEIGHT = 0.2  # inches


@dataclass(frozen=True)
class ForestRow:
    """One comparison as the first side's gain, in percent of the baseline."""

    evidence: Evidence
    mean: float
    intervals: dict[Scope, tuple[float, float]]
    published: float | None
    color: str
    is_timing: bool


def build_forest_rows(claim: Claim) -> list[ForestRow]:
    """Return a row for each of the claim's comparisons that has an estimate or a failed seed."""
    rows = []
    for evidence in claim.evidence:
        comparison = evidence.comparison
        if not comparison.get_estimate().seed_count and not any(comparison.failed_seed_counts):
            continue
        intervals = {}
        for scope, estimate in comparison.estimates.items():
            low, high = sorted(map(comparison.to_relative_gain, (estimate.low, estimate.high)))
            if not math.isnan(low):
                intervals[scope] = low, high
        published = comparison.published_effect
        rows.append(
            ForestRow(
                evidence,
                comparison.to_relative_gain(comparison.get_estimate().mean),
                intervals,
                None if published is None else comparison.to_relative_gain(published),
                OUTCOME_COLORS.get(comparison.get_outcome(claim.scope), NEUTRAL_COLOR),
                comparison.is_log_ratio,
            )
        )
    return rows


def choose_axis_limit(rows: Iterable[ForestRow]) -> float:
    """Return the half-range in percent that holds every mean and most intervals. Timings do not widen it."""
    rows = [row for row in rows if not row.is_timing and math.isfinite(row.mean)]
    bounds = [max(map(abs, row.intervals.get(Scope.TEST_SET, (0,)))) for row in rows]
    extent = max([*(abs(row.mean) for row in rows), np.quantile(bounds, 0.75) if bounds else math.inf])
    return next((limit for limit in AXIS_LIMITS if limit >= extent), AXIS_LIMITS[-1])


@apply_style(
    "Each claim's comparisons, as the gain in percent of the baseline. The 95% intervals have Holm's correction within "
    "each claim, and are cut at the edge of the axis.",
    accepts_grid=True,
)
def forest(results: Results) -> Figure | None:
    """Return a forest plot with a row for each tested comparison of each claim, in each grid cell."""
    lines: list[str | ForestRow] = []
    for label, cell in results.cells.items():
        for claim in evaluate_claims(cell):
            if (rows := build_forest_rows(claim)) and len(lines) < MAX_ROW_COUNT:
                lines += [f"{f'{label}: ' * bool(label)}{claim.spec.statement} ({claim.verdict.label})", *rows]
    if not lines:
        return None
    rows_by_position = {position: line for position, line in enumerate(lines) if isinstance(line, ForestRow)}
    limit = choose_axis_limit(rows_by_position.values())
    legend = {
        "this test set": Line2D([], [], color=NEUTRAL_COLOR, lw=3.5),
        "new images": Line2D([], [], color=NEUTRAL_COLOR, lw=1),
    }
    if any(row.published is not None for row in rows_by_position.values()):
        legend["published"] = Line2D([], [], color="black", marker="D", mfc="none", ls="")
    panel_size = 7.0, 0.85 + ROW_HEIGHT * (len(lines) + 0.5)
    figure, (ax,) = create_subplots(1, legend, panel_size=panel_size, left_margin=2.0, right_margin=1.9)
    ax.axvline(0, color="black", lw=0.8)
    for scope, width in ((Scope.NEW_IMAGES, 1), (Scope.TEST_SET, 3.5)):
        drawn = {position: row for position, row in rows_by_position.items() if scope in row.intervals}
        lows, highs = ([row.intervals[scope][side] for row in drawn.values()] for side in (0, 1))
        ax.hlines(list(drawn), lows, highs, [row.color for row in drawn.values()], lw=width)
    for position, line in enumerate(lines):
        text_options: dict[str, Any] = {"y": position, "transform": ax.get_yaxis_transform(), "va": "center"}
        if isinstance(line, str):
            background = {"fc": "white", "ec": "none", "pad": 1}
            ax.text(-0.61, s=format_label(line, 92), weight="bold", size=8, bbox=background, **text_options)
            continue
        ax.text(-0.56, s=format_label(line.evidence.label, 28), size=8, **text_options)
        ax.text(1.03, s=line.evidence.comparison.format_effect(), size=8, **text_options)
        marker = "o" if abs(line.mean) <= limit else ">" if line.mean > 0 else "<"
        ax.plot(np.clip(line.mean, -limit, limit), position, marker, color=line.color, mec="white", ms=7, clip_on=False)
        if line.published is not None and abs(line.published) <= limit:
            ax.plot(line.published, position, "D", color="black", mfc="none", ms=4.5)
    ax.spines[:].set_visible(False)
    ax.set(xlim=(-limit, limit), ylim=(len(lines) - 0.4, -0.7), yticks=[], xlabel="gain, % of the baseline")
    return figure
