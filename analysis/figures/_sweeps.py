"""Figures of the tables' values against noise and settings, and of epoch times."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from analysis import tables
from analysis.display_names import format_setting_name, get_noise_kind
from analysis.figures.style import (
    apply_style,
    build_legend_handles,
    create_subplots,
    format_label,
    get_method_style,
    set_log_ticks,
)
from analysis.results import Results
from analysis.run_tags import Stage
from analysis.schema import TIMING_PHASES
from analysis.tables._ablation import LAMBDA_COLUMN, is_number
from analysis.tables._accuracy import summarize_by_noise
from analysis.tables._robustness import ESTIMATED_JITTER

BAND_NOTE = "Bands are ± one standard deviation over seeds."
MIN_LOG_SCALE_RATIO = 8  # of the largest to the smallest value


def _plot_curves(ax: Axes, results: Results, frame: pd.DataFrame, x: str, y: str) -> None:
    """Draw a line for each method, in a band if the frame has the column `<y>_sd`."""
    for method, rows in frame.sort_values(x).groupby("method", sort=False):
        style = get_method_style(results, method)
        ax.plot(rows[x], rows[y], ms=5.5, mew=0, **style)
        if f"{y}_sd" in rows:
            low, high = rows[y] - rows[f"{y}_sd"], rows[y] + rows[f"{y}_sd"]
            ax.fill_between(rows[x], low, high, color=style["color"], alpha=0.13, lw=0)
    # A wide band must not flatten the lines.
    minimum, maximum = frame[y].min(), frame[y].max()
    padding = max(maximum - minimum, 0.25 * abs(maximum)) or 1.0
    ax.set_ylim(max(ax.get_ylim()[0], minimum - padding), min(ax.get_ylim()[1], maximum + padding))


def get_noise_curves(results: Results, frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the clean and noisy rows of each noise kind by its axis label, with the displayed `level`.

    Combinations of kinds are left to the tables, since they have no single level.
    """
    curves = {}
    for kind in [kind for kind in frame.noise_kind.unique() if kind != "none" and "+" not in kind]:
        display, rows = get_noise_kind(kind, results.about), frame[frame.noise_kind.isin(["none", kind])]
        curves[display.axis_label] = rows.assign(level=rows.noise_level * display.scale)
    return curves


def summarize_metric_by_noise(results: Results, metric: str) -> pd.DataFrame:
    """Return one metric's estimates for each noise condition and method that has completed runs."""
    return summarize_by_noise(results, results.get_stage_runs(Stage.COMPARE), [metric], []).dropna(subset=metric)


def _plot_against_noise(results: Results, frame: pd.DataFrame, y: str, y_label: str) -> Figure | None:
    if not (curves := get_noise_curves(results, frame)):
        return None
    figure, axes = create_subplots(len(curves), build_legend_handles(results, frame.method), panel_size=(3.6, 3.1))
    for ax, (x_label, rows) in zip(axes, curves.items(), strict=True):
        _plot_curves(ax, results, rows, "level", y)
        ax.set(xlabel=format_label(x_label), ylabel=format_label(y_label))
    return figure


def _set_x_scale(ax: Axes, values: pd.Series) -> None:
    if values.min() > 0 and values.max() / values.min() >= MIN_LOG_SCALE_RATIO:
        ax.set_xscale("log")
        set_log_ticks(ax.xaxis, values)
    elif values.nunique() <= MIN_LOG_SCALE_RATIO and (values % 1 == 0).all():
        ax.set_xticks(values.unique())


@apply_style(f"Test results against each kind of noise in the training labels. {BAND_NOTE}")
def robustness(results: Results, metric: str = "mae") -> Figure | None:
    """Return each method's test metric against the level of each kind of noise."""
    frame = summarize_metric_by_noise(results, metric)
    return _plot_against_noise(results, frame, metric, f"test {results.metrics[metric].heading}")


@apply_style(f"The label jitter that a method estimates, against the noise that was added. {BAND_NOTE}")
def estimated_jitter(results: Results) -> Figure | None:
    """Return the estimated jitter in pixels against the level of each kind of noise."""
    frame = tables.run_statistics(results).frame
    if ESTIMATED_JITTER not in frame:
        return None
    return _plot_against_noise(
        results, frame.dropna(subset=ESTIMATED_JITTER), ESTIMATED_JITTER, "estimated jitter σ, pixels"
    )


@apply_style(f"The subject's test result as one setting varies. {BAND_NOTE} Categories have bars instead.")
def sensitivity(results: Results, metric: str | None = None) -> Figure | None:
    """Return one of the sensitivity table's metrics, by default the primary one, against each varied setting."""
    metric = metric or results.headline_metrics[0]
    frame = tables.sensitivity(results).frame.dropna(subset=metric).assign(method=results.subject)
    if frame.empty:
        return None
    figure, axes = create_subplots(frame.parameter.nunique())
    for ax, (parameter, rows) in zip(axes, frame.groupby("parameter", sort=False), strict=True):
        if all(map(is_number, rows.value.tolist())):
            _plot_curves(ax, results, rows.astype({"value": float}), "value", metric)
            _set_x_scale(ax, rows.value.astype(float))
        else:
            positions, style = range(len(rows)), get_method_style(results, results.subject)
            ax.errorbar(positions, rows[metric], rows[f"{metric}_sd"].fillna(0), ls="", **style)
            ax.set_xticks(positions, [format_label(text, max(4, 32 // len(rows))) for text in rows.value_text])
            ax.set_xlim(-0.5, len(rows) - 0.5)
        y_label = f"test {results.metrics[metric].heading}"
        ax.set(xlabel=format_label(format_setting_name(parameter)), ylabel=format_label(y_label))
    return figure


@apply_style(f"How far the matching moves a label in the last epoch, against λ and the noise. {BAND_NOTE}")
def label_shift(results: Results) -> Figure | None:
    """Return the mean label shift in pixels against λ and against each kind of noise."""
    table = tables.label_shift(results)
    if table.empty:
        return None
    frame = table.frame.dropna(subset="pixels")
    sweep = frame[frame.stage == Stage.SENSITIVITY]
    curves = {} if sweep.empty else {"λ": sweep.assign(level=sweep[LAMBDA_COLUMN])}
    curves |= get_noise_curves(results, frame[frame.stage == Stage.COMPARE])
    if not curves:
        return None
    figure, axes = create_subplots(len(curves), build_legend_handles(results, frame.method))
    for ax, (x_label, rows) in zip(axes, curves.items(), strict=True):
        _plot_curves(ax, results, rows, "level", "pixels")
        ax.set(xlabel=format_label(x_label), ylabel="mean shift, pixels")
    if not sweep.empty:
        _set_x_scale(axes[0], sweep[LAMBDA_COLUMN])
    return figure


@apply_style("The λ that the search chose at each level of noise. Each point is one search, so it has no band.")
def best_lambda(results: Results) -> Figure | None:
    """Return the chosen λ against each kind of noise, for a study that searches at each level."""
    frame = tables.chosen_settings(results).frame
    if LAMBDA_COLUMN not in frame:
        return None
    frame = frame[frame.variant.isna() & frame[LAMBDA_COLUMN].notna() & (frame.fold.isna() | (frame.fold == 0))]
    return _plot_against_noise(results, frame, LAMBDA_COLUMN, "chosen λ")


@apply_style("Seconds for an epoch. Left: whole epochs, ± one standard deviation. Right: by phase.")
def timing(results: Results) -> Figure | None:
    """Return each method's epoch time, with a row of panels for each timing session."""
    frame = tables.timing(results).frame.dropna(subset="seconds")
    if frame.empty:
        return None
    grays = colormaps["bone_r"](np.linspace(0, 1, len(TIMING_PHASES) + 2)[1:-1])  # hues are methods
    shades = dict(zip(TIMING_PHASES, map(tuple, grays), strict=True))
    legend = {phase: Patch(color=shade) for phase, shade in shades.items()}
    panel_size = 4.8, 1.1 + 0.3 * frame.method.nunique()
    figure, axes = create_subplots(2 * frame.session.nunique(), legend, 2, panel_size, left_margin=1.4)
    for whole_ax, phase_ax, (_, rows) in zip(axes[::2], axes[1::2], frame.groupby("session"), strict=True):
        positions = range(len(rows))
        colors = [get_method_style(results, method)["color"] for method in rows.method]
        whole_ax.barh(positions, rows.seconds, xerr=rows.seconds_sd.fillna(0), color=colors)
        phases = rows[[f"{phase}_seconds" for phase in TIMING_PHASES]].fillna(0)
        starts = phases.cumsum(axis=1) - phases
        for column, shade in zip(phases, shades.values(), strict=True):
            phase_ax.barh(positions, phases[column], left=starts[column], color=shade, lw=0.3)
        whole_ax.set_title(format_label(rows.hardware.iloc[0], 90), loc="left")
        for ax, x_label in ((whole_ax, "seconds, whole epoch"), (phase_ax, "seconds, by phase")):
            ax.set_yticks(positions, [format_label(results.format_method_name(method), 18) for method in rows.method])
            ax.set(xlabel=x_label, xlim=(0, None), ylim=(len(rows) - 0.4, -0.6))
            ax.grid(False, axis="y")
    return figure
