"""The trained networks' counts, count maps and learning curves."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.display_names import CLEAN
from analysis.figures.style import (
    NotebookFigure,
    apply_style,
    build_legend_handles,
    create_subplots,
    format_label,
    get_method_style,
)
from analysis.results import Results
from analysis.run_tags import Stage, Status
from analysis.schema import TRUTH_RUN_ID

MAX_MAP_COUNT = 4
MAP_WIDTH = 1.5  # inches


def _get_completed_clean_runs(results: Results) -> pd.DataFrame:
    return results.clean[results.clean.status == Status.COMPLETED]


@apply_style("Predicted against true counts of the test images, for each method's first seed on clean labels.")
def counts(results: Results) -> Figure | None:
    """Return a scatter plot of predicted against true counts for each method."""
    runs = _get_completed_clean_runs(results).dropna(subset="mae")
    runs = runs[runs.seed == runs.groupby("method").seed.transform("min")]
    methods = [method for method in results.methods if method in set(runs.method)]
    if not methods:
        return None
    predictions = results.test_predictions[results.test_predictions.run_id.isin(runs.run_id)]
    limit = 1.05 * max(predictions.true_count.max(), predictions.predicted_count.max(), 1)
    figure, axes = create_subplots(len(methods))
    for ax, method in zip(axes, methods, strict=True):
        method_runs, style = runs[runs.method == method], get_method_style(results, method)
        rows = predictions[predictions.run_id.isin(method_runs.run_id)]
        ax.plot([0, limit], [0, limit], color="#999999", lw=0.8)
        ax.plot(rows.true_count, rows.predicted_count, ls="", ms=3.5, mew=0, alpha=0.65, **style)
        ax.set(xlim=(0, limit), ylim=(0, limit), xlabel="true count", ylabel="predicted count")
        ax.set_title(f"{format_label(results.format_method_name(method), 24)}, MAE {method_runs.mae.mean():.1f}")
    return figure


@apply_style(
    "Count maps of test images beside their labels, with their sums. A row shares one square-root color scale."
)
def density_maps(results: Results) -> Figure | None:
    """Return the labels' and each method's count maps of a few test images."""
    runs = _get_completed_clean_runs(results).sort_values(["fold", "seed"])
    runs = runs[runs.run_id.isin(results.maps.run_id)]
    if runs.empty:
        return None
    run_ids = (
        runs[runs.fold.isna() | (runs.fold == runs.fold.iloc[0])].drop_duplicates("method").set_index("method").run_id
    )
    columns = [(TRUTH_RUN_ID, "Labels")]
    columns += [
        (run_ids[method], results.format_method_name(method)) for method in results.methods if method in run_ids
    ]
    maps = {
        (row["run_id"], row["image"]): np.reshape(row["values"], (row["height"], row["width"]))
        for row in results.maps[results.maps.run_id.isin([run_id for run_id, _ in columns])].to_dict("records")
    }
    images = list(dict.fromkeys(image for run_id, image in maps if run_id != TRUTH_RUN_ID))[:MAX_MAP_COUNT]
    map_height = MAP_WIDTH * np.clip(
        np.median([values.shape[0] / values.shape[1] for values in maps.values()]), 0.5, 1.5
    )
    column_width, row_height = MAP_WIDTH + 0.1, map_height + 0.3
    width, height = column_width * len(columns) + 0.3, row_height * len(images) + 0.1
    figure = NotebookFigure((width, height))
    ax = figure.add_axes((0, 0, 1, 1))  # one Axes for all maps, since each Axes costs more than its image
    colormap = colormaps["magma"]
    for row, image in enumerate(images):
        present = {index: maps[run_id, image] for index, (run_id, _) in enumerate(columns) if (run_id, image) in maps}
        norm = PowerNorm(0.5, 0, max(1e-3, *(np.quantile(values, 0.995) for values in present.values())))
        top = row * row_height + 0.3
        name = format_label(image.rpartition("/")[2], 14)
        ax.text(0.17, top + map_height / 2, name, rotation=90, ha="center", va="center")
        for index, values in present.items():
            left, scale = 0.3 + index * column_width, min(MAP_WIDTH / values.shape[1], map_height / values.shape[0])
            extent = (left, left + scale * values.shape[1], top + scale * values.shape[0], top)
            ax.imshow(values, colormap, norm, extent=extent, interpolation="none")
            ax.text(left, top - 0.06, f"{format_label(columns[index][1], 15)}: {values.sum():.0f}", size=8.5)
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()
    return figure


def _aggregate_history(results: Results, runs: pd.DataFrame, column: str, is_relative: bool = False) -> pd.DataFrame:
    """Return the mean, minimum and maximum of a history column over `runs`, by method and epoch."""
    history = results.history.reindex(columns=["run_id", "epoch", column]).dropna().astype({"run_id": object})
    rows = history.merge(runs[["run_id", "method"]].drop_duplicates().astype({"run_id": object}))
    if is_relative:
        rows[column] /= rows.sort_values("epoch").groupby("run_id")[column].transform("first").abs()
    return (
        rows[np.isfinite(rows[column].astype(float))].groupby(["method", "epoch"])[column].agg(["mean", "min", "max"])
    )


@apply_style(
    "Training on clean labels: the mean over seeds, in a band from the lowest to the highest. If the final runs "
    "trained on the validation images, the validation curve is that of the search's chosen runs."
)
def learning_curves(results: Results) -> Figure | None:
    """Return each method's validation MAE and relative training loss by epoch."""
    runs, final = results.runs, _get_completed_clean_runs(results)
    validation = _aggregate_history(results, final, "val_mae")
    if validation.empty:
        is_chosen = runs.chosen & (runs.stage == Stage.SEARCH) & (runs.noise == CLEAN)
        validation = _aggregate_history(results, runs[is_chosen & (runs.status == Status.COMPLETED)], "val_mae")
    loss = _aggregate_history(results, final, "loss_total", is_relative=True)  # each loss has its own scale
    curves = {"validation MAE": validation, "training loss ÷ first epoch's": loss}
    curves = {y_label: curve for y_label, curve in curves.items() if not curve.empty}
    if not curves:
        return None
    methods = {method for curve in curves.values() for method in curve.index.unique("method")}
    figure, axes = create_subplots(len(curves), build_legend_handles(results, methods), panel_size=(4.2, 2.9))
    for ax, (y_label, curve) in zip(axes, curves.items(), strict=True):
        for method, rows in curve.reset_index().groupby("method"):
            style = get_method_style(results, method)
            ax.plot(rows.epoch, rows["mean"], markevery=max(1, len(rows) // 5), ms=3.5, lw=1.2, **style)
            ax.fill_between(rows.epoch, rows["min"], rows["max"], color=style["color"], alpha=0.13, lw=0)
        # The first epochs can be far above the others.
        ax.set_ylim(top=min(ax.get_ylim()[1], 4 * curve["mean"].groupby("method").median().abs().max()) or None)
        ax.set_ylim(bottom=max(ax.get_ylim()[0], min(0, curve["min"].min())))
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        ax.set(xlabel="epoch", ylabel=y_label)
    return figure
