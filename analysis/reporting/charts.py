"""The geometry of the page's inline SVG charts, which are cheap enough to draw for every metric."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from analysis.figures._sweeps import get_noise_curves, summarize_metric_by_noise
from analysis.figures.style import get_method_style
from analysis.results import Results

# The plot area within the template's 340 × 240 view box.
X_RANGE = (50, 328)
Y_RANGE = (200, 10)


@dataclass(frozen=True)
class Curve:
    """One method's line. `points` are (x, y, tooltip), and `band` is a polygon's `points` attribute."""

    color: str
    points: list[tuple[float, float, str]]
    band: str


@dataclass(frozen=True)
class Chart:
    """One metric against one kind of noise. Ticks are (position, label)."""

    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    curves: list[Curve]


def _get_ticks(low: float, high: float) -> np.ndarray:
    """Return round values that span `low` to `high`."""
    locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10])
    return np.asarray(locator.tick_values(*locator.nonsingular(low, high)))


def _scale(values: np.ndarray, ticks: np.ndarray, pixel_range: tuple[int, int]) -> list[float]:
    return np.interp(values, ticks[[0, -1]], pixel_range).round(1).tolist()


def build_robustness_charts(results: Results, metric: str) -> list[Chart]:
    """Return a chart of one grid cell's `metric` for each kind of noise, with bands of ± one standard deviation."""
    charts = []
    for x_label, frame in get_noise_curves(results, summarize_metric_by_noise(results, metric)).items():
        levels, means = frame.level.to_numpy(float), frame[metric].to_numpy(float)
        deviations, methods = frame[f"{metric}_sd"].fillna(0).to_numpy(), frame.method.to_numpy()
        padding = np.median(deviations)
        x_ticks, y_ticks = _get_ticks(0, levels.max()), _get_ticks(means.min() - padding, means.max() + padding)
        curves = []
        for method in dict.fromkeys(methods):
            rows, name = methods == method, results.format_method_name(method)
            x, values = _scale(levels[rows], x_ticks, X_RANGE), means[rows]
            y, lower, upper = (_scale(values + sign * deviations[rows], y_ticks, Y_RANGE) for sign in (0, -1, 1))
            outline = [*zip(x, lower, strict=True), *zip(x[::-1], upper[::-1], strict=True)]
            points = list(zip(x, y, (f"{name}: {value:.4g}" for value in values), strict=True))
            band = " ".join(f"{x},{y}" for x, y in outline)
            curves.append(Curve(get_method_style(results, method)["color"], points, band))
        x_marks, y_marks = (
            list(zip(_scale(ticks, ticks, pixel_range), (f"{tick:.4g}" for tick in ticks), strict=True))
            for ticks, pixel_range in ((x_ticks, X_RANGE), (y_ticks, Y_RANGE))
        )
        charts.append(Chart(x_label, results.metrics[metric].heading, x_marks, y_marks, curves))
    return charts
