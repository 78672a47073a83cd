"""The effect of label noise on each method."""

from dataclasses import replace

import numpy as np
import pandas as pd

from analysis import aggregation, protocol
from analysis.claim_spec import Measure
from analysis.comparisons import rank_quantities
from analysis.contrasts import get_run_index
from analysis.display_names import CLEAN, format_noise_levels, get_noise_kind
from analysis.metrics import Metric
from analysis.reference import bm_count_paper
from analysis.results import Results
from analysis.run_tags import Stage
from analysis.schema import STATISTIC_PREFIX
from analysis.statistics import Skew, estimate_mean
from analysis.tables._accuracy import summarize_by_noise
from analysis.tables._common import (
    METHOD,
    NOISE,
    NOISE_KEYS,
    PUBLISHED_MAE,
    PUBLISHED_RMSE,
    SEEDS,
    add_published_values,
    build_metric_column,
    describe_cells,
    for_each_cell,
    get_skew,
    get_table_name,
    summarize_runs,
)
from analysis.tables.table import Column, Table

RISE_COLUMNS = [
    Column("mae_rise", "MAE rise", "+.2f"),
    Column("mae_rise_percent", "MAE rise, %", "+.1f"),
    Column("rmse_rise", "RMSE rise", "+.2f"),
]
RISE_NOTE = "A rise is relative to the same seed's run on clean labels. Test labels are always clean."
AREA_NOTE = "Area: under the curve from clean labels to the highest level, divided by that level."
ESTIMATED_JITTER = STATISTIC_PREFIX + "estimated_jitter_pixels"
STATISTIC_HEADINGS = {ESTIMATED_JITTER: "Estimated jitter σ, px"}


def _get_runs_with_rises(results: Results) -> pd.DataFrame:
    """Return the compare stage's rows with the columns of `RISE_COLUMNS`, or no rows if it has no noise."""
    rows = results.get_stage_runs(Stage.COMPARE)
    keys = ["method", "seed", *["fold"] * (results.fold_count > 1)]
    clean = results.clean.set_index(keys)[["mae", "rmse"]].reindex(pd.MultiIndex.from_frame(rows[keys]))
    clean = clean.set_axis(rows.index).where(rows.noise != CLEAN)
    rows = rows.assign(
        mae_rise=rows.mae - clean.mae,
        mae_rise_percent=100 * (rows.mae / clean.mae - 1),
        rmse_rise=rows.rmse - clean.rmse,
    )
    return rows if (rows.noise != CLEAN).any() else rows[:0]


@for_each_cell
def robustness(results: Results) -> Table:
    """Return the counting errors and their rises, with a row for each noise condition and method."""
    rows = _get_runs_with_rises(results)
    columns = [*(build_metric_column(results, metric) for metric in ("mae", "rmse", "signed_error")), *RISE_COLUMNS]
    frame = summarize_by_noise(results, rows, [column.key for column in columns], ["mae", "rmse"])
    is_published = (frame.noise_kind == "jitter") & np.isclose(frame.noise_level.astype(float), bm_count_paper.JITTER)
    notes = [
        f"{describe_cells(results, frame, rows)} {RISE_NOTE} {protocol.describe_tuning(results, rows)}",
        add_published_values(frame, results, bm_count_paper.ROBUSTNESS, frame.method.where(is_published)),
    ]
    columns = [NOISE, METHOD, SEEDS, *columns, PUBLISHED_MAE, PUBLISHED_RMSE]
    return Table("robustness", "Robustness to label noise", frame, columns, notes)


@for_each_cell
def robustness_by_level(results: Results, metric: str = "mae") -> Table:
    """Return one metric in a paper's shape: methods × noise levels, with the area under each kind's curve."""
    index, rows = get_run_index(results), results.get_stage_runs(Stage.COMPARE)
    methods = [method for method in results.methods if method in set(rows.method)]
    selections = {label: ([condition], Measure.VALUE) for label, condition in results.noise_conditions.items()}
    for kind, levels in results.noise_levels.items():
        if len(levels) > 1:
            heading = f"area, {get_noise_kind(kind, results.about).short_name}"
            selections[f"area, {kind}" if heading in selections else heading] = (
                [{kind: level} for level in levels],
                Measure.AREA,
            )
    seed_count = rows.seed.nunique()
    records = [{"method": method, "metric": metric, "seeds": seed_count, "planned": seed_count} for method in methods]
    for label, (noise, measure) in selections.items():
        quantities = [index.select_method(method, noise, measure) for method in methods]
        ranks = rank_quantities(results, quantities, metric).ranks
        for record, quantity, rank in zip(records, quantities, ranks, strict=True):
            estimate = estimate_mean(
                index.compute_seed_values(quantity, metric), results.error_rate, get_skew(results, metric)
            )
            record |= aggregation.estimate_to_columns(label, estimate) | {f"{label}_rank": str(rank)}
    frame = pd.DataFrame(records) if records else pd.DataFrame(columns=["method", "seeds", "planned"])
    column = build_metric_column(results, metric)
    notes = [describe_cells(results, frame, rows), AREA_NOTE * (len(selections) > len(results.noise_conditions))]
    return Table(
        get_table_name("robustness_by_level", metric),
        f"Test {column.heading} by the noise in the training labels",
        frame,
        [METHOD, *(Column(label, label, column.format) for label in selections)],
        [" ".join([*notes, protocol.describe_tuning(results, rows)])],
    )


@for_each_cell
def robustness_summary(results: Results) -> Table:
    """Return a row for each noise kind and method: the area under its MAE curve, and its means over the levels."""
    rows, index = _get_runs_with_rises(results), get_run_index(results)
    columns = [build_metric_column(results, "mae"), build_metric_column(results, "rmse"), *RISE_COLUMNS]
    keys = [column.key for column in columns]
    by_seed = rows[rows.noise_kind.isin(list(results.noise_levels))].groupby(["noise_kind", "method", "seed"])[keys]
    # A seed that lacks a level would be averaged over other noise than the rest.
    means = by_seed.mean().where(by_seed.count().eq(by_seed.size(), axis=0)).reset_index()
    skews = {key: get_skew(results, key) for key in keys}
    frame = aggregation.summarize_groups(means, ["noise_kind", "method"], skews, results.error_rate)
    frame = aggregation.sort_rows(frame, results.methods, ["noise_kind"])
    records = []
    for kind, group in frame.groupby("noise_kind", sort=False):
        levels = results.noise_levels[kind]
        areas = [
            index.select_method(method, [{kind: level} for level in levels], Measure.AREA) for method in group.method
        ]
        for area, rank in zip(areas, rank_quantities(results, areas, "mae").ranks, strict=True):
            estimate = estimate_mean(index.compute_seed_values(area, "mae"), results.error_rate, Skew.HIGH)
            labels = {"noise": format_noise_levels(kind, levels, results.about), "mae_area_rank": str(rank)}
            records.append(labels | aggregation.estimate_to_columns("mae_area", estimate))
    frame = frame.join(pd.DataFrame(records))
    note = f"{AREA_NOTE} The other columns are means over the levels, of the seeds that have all. {RISE_NOTE}"
    return Table(
        "robustness_summary",
        "Robustness, summarized over the levels of each kind of noise",
        frame,
        [NOISE, METHOD, SEEDS, replace(columns[0], key="mae_area", heading="MAE area"), *columns],
        [f"{describe_cells(results, frame, rows)} {note}"],
    )


@for_each_cell
def run_statistics(results: Results) -> Table:
    """Return what methods estimate about their training labels, such as the jitter, at each noise condition."""
    title = "The methods' statistics of their training labels"
    rows = results.get_stage_runs(Stage.COMPARE)
    names = sorted(column for column in rows if column.startswith(STATISTIC_PREFIX) and rows[column].notna().any())
    if not names:
        return Table("run_statistics", title, pd.DataFrame())
    rows = rows[rows.method.isin(rows.method[rows[names].notna().any(axis=1)])]
    frame = aggregation.sort_rows(
        summarize_runs(results, rows, [*NOISE_KEYS, "method"], names), results.methods, NOISE_KEYS
    )
    columns = [
        Column(
            name,
            STATISTIC_HEADINGS.get(name) or name.removeprefix(STATISTIC_PREFIX).replace("_", " ").capitalize(),
            f".{Metric(name).get_decimals(10 * rows[name].abs().max())}f",
        )
        for name in names
    ]
    note = "An estimated jitter is a standard deviation along each axis, and includes the original labels' own."
    notes = [f"{describe_cells(results, frame, rows)} {note * (ESTIMATED_JITTER in names)}"]
    return Table("run_statistics", title, frame, [METHOD, NOISE, SEEDS, *columns], notes)
