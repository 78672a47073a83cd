"""The searches on clean labels: their progress, and which settings matter."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from analysis import tables
from analysis.display_names import format_setting_name, format_setting_value
from analysis.figures.style import apply_style, create_subplots, format_label, get_method_style, set_log_ticks
from analysis.importance import UNIT_GRID
from analysis.results import Results
from analysis.run_tags import Status, get_setting_column
from analysis.searches import MIN_R_SQUARED, Distribution, get_clean_searches

TRIAL_MARKERS: dict[str, dict[str, Any]] = {
    Status.COMPLETED: {"marker": "o", "ls": ""},
    Status.PRUNED: {"marker": "o", "ls": "", "mfc": "none"},
    Status.FAILED: {"marker": "x", "ls": ""},
}
CHOSEN_MARKER: dict[str, Any] = {"marker": "*", "ls": "", "ms": 12, "mfc": "white", "mec": "black"}


def _build_trial_legend() -> dict[str, Line2D]:
    markers = TRIAL_MARKERS | {"chosen": CHOSEN_MARKER}
    return {str(name): Line2D([], [], color="black", **marker) for name, marker in markers.items()}


def _plot_trials(ax: Axes, trials: pd.DataFrame, x: pd.Series, y: pd.Series, color: str) -> None:
    for status, marker in TRIAL_MARKERS.items():
        if (has_status := trials.status == status).any():
            ax.plot(x[has_status], y[has_status], color=color, clip_on=False, **marker)
    if trials.chosen.any():
        ax.plot(x[trials.chosen], y[trials.chosen], clip_on=False, **CHOSEN_MARKER)


@apply_style(
    "Each trial's validation score, and the best completed so far. A pruned trial shows its last score. Failed trials, "
    "and those off the scale, are on the worst edge."
)
def search_progress(results: Results) -> Figure | None:
    """Return each search's objective against the trial number."""
    searches = [
        search
        for search in get_clean_searches(results)
        if search.trials.objective[search.trials.status == Status.COMPLETED].notna().any()
    ]
    if not searches:
        return None
    figure, axes = create_subplots(len(searches), _build_trial_legend(), panel_size=(3.3, 2.4))
    for ax, search in zip(axes, searches, strict=True):
        trials, color = search.trials, get_method_style(results, search.method)["color"]
        sign = -1 if search.higher_is_better else 1
        costs = sign * trials.objective.mask(trials.status == Status.FAILED)
        best = costs.where(trials.status == Status.COMPLETED).cummin().ffill()
        worst = min(costs.max(), best.min() + 2 * abs(best.min()))
        worst += 0.05 * abs(worst) or 1.0
        ax.step(trials.trial, sign * best, where="post", color=color, lw=1.2)
        _plot_trials(ax, trials, trials.trial, sign * costs.fillna(worst).clip(upper=worst), color)
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        ax.set_title(format_label(results.format_method_name(search.method), 30))
        ax.set(xlabel="trial", ylabel=format_label(f"validation {results.metrics[results.search_metric].heading}"))
        ax.set_ylim(*sorted([sign * (costs.min() - 0.1 * (worst - costs.min())), sign * worst]))
    return figure


@apply_style(
    f"Each setting's fraction of the variance in the trials' ranks, for fits with R² of at least {MIN_R_SQUARED}."
)
def importance(results: Results) -> Figure | None:
    """Return a bar for each searched setting's importance."""
    frame = tables.importance(results).frame
    if not frame.empty:
        has_several_settings = frame.groupby("method").setting.transform("size") > 1
        frame = frame[has_several_settings & (frame.explained >= MIN_R_SQUARED)]
    if frame.empty:
        return None
    figure, (ax,) = create_subplots(1, panel_size=(6.0, 1.0 + 0.2 * len(frame)), left_margin=2.4, right_margin=0.3)
    positions = range(len(frame))
    ax.barh(positions, frame.importance, color=[get_method_style(results, method)["color"] for method in frame.method])
    labels = [
        f"{format_label(results.format_method_name(method), 14)}: {format_label(setting, 18)}"
        for method, setting in zip(frame.method, frame.setting, strict=True)
    ]
    ax.set_yticks(positions, labels)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="fraction of the variance", xlim=(0, 1), ylim=(len(frame) - 0.4, -0.6))
    ax.grid(False, axis="y")
    return figure


def _set_up_axis(
    ax: Axes, name: str, key: str, values: pd.Series, distribution: Distribution
) -> tuple[np.ndarray, pd.Series]:
    """Configure the "x" or "y" axis for a setting, and return the positions of the fit's grid and of the trials."""
    axis = getattr(ax, f"{name}axis")
    axis.set_label_text(format_label(format_setting_name(get_setting_column(key)), 24))
    if distribution.is_categorical:
        codes, _ = pd.factorize(values.map(repr))
        labels = {
            code: format_label(format_setting_value(value), 10) for code, value in zip(codes, values, strict=True)
        }
        axis.set_ticks(list(labels), list(labels.values()))
        return np.arange(len(labels)), pd.Series(codes, values.index)
    values = values.astype(float)
    grid = (np.geomspace if distribution.log else np.linspace)(values.min(), values.max(), len(UNIT_GRID))
    if distribution.type == "int":
        grid = np.unique(values)
        axis.set_major_locator(MaxNLocator(4, integer=True))
    if distribution.log:
        ax.set(**{f"{name}scale": "log"})
        set_log_ticks(axis, grid)
    return grid, values


@apply_style(
    "The fitted rank of a trial over each method's two most important settings, averaged over its others. Fits with R² "
    f"below {MIN_R_SQUARED} are not drawn."
)
def contours(results: Results) -> Figure | None:
    """Return each search's surrogate over two settings, with its trials."""
    fitted = [
        (search, surrogate)
        for search in get_clean_searches(results)
        if (surrogate := search.surrogate)
        and surrogate.params.shape[1] > 1
        and surrogate.fit.loo_r_squared >= MIN_R_SQUARED
    ]
    if not fitted:
        return None
    colormap = LinearSegmentedColormap.from_list("rank", ["#7f8fa6", "#f0f1f2"])
    shades = list(map(tuple, colormap(np.linspace(0, 1, 10))))
    legend = {"better": Patch(color=shades[0]), "worse": Patch(color=shades[-1])} | _build_trial_legend()
    figure, axes = create_subplots(len(fitted), legend)
    for ax, (search, surrogate) in zip(axes, fitted, strict=True):
        indices = np.argsort(-surrogate.fit.compute_importances())[:2]
        keys = surrogate.params.columns[indices]
        (x_grid, x), (y_grid, y) = (
            _set_up_axis(ax, name, key, surrogate.params[key], search.space[key])
            for name, key in zip("xy", keys, strict=True)
        )
        ranks = surrogate.fit.predict_plane(*indices).clip(0, 100)
        if any(search.space[key].is_categorical for key in keys):  # there are no values between categories
            ax.pcolormesh(x_grid, y_grid, ranks, cmap=colormap, vmin=0, vmax=100, rasterized=True)
        else:
            ax.contourf(x_grid, y_grid, ranks, levels=np.linspace(0, 100, len(shades) + 1), colors=shades)
        _plot_trials(ax, surrogate.trials, x, y, get_method_style(results, search.method)["color"])
        ax.tick_params(axis="y", labelrotation=90)
        ax.set_title(
            f"{format_label(results.format_method_name(search.method), 22)}, R² {surrogate.fit.loo_r_squared:.2f}"
        )
        ax.grid(False)
    return figure
