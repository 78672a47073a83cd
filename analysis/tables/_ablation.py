"""The contribution of the subject's components and settings."""

import math
from typing import Any

import pandas as pd

from analysis import aggregation, protocol
from analysis.contrasts import get_run_index, get_sensitivity_values, get_value_key
from analysis.display_names import format_setting_name, format_setting_value
from analysis.reference import bm_count_paper
from analysis.results import Results
from analysis.run_tags import Stage, Status
from analysis.tables._accuracy import get_main_metrics
from analysis.tables._common import (
    METHOD,
    NOISE,
    NOISE_KEYS,
    PUBLISHED_MAE,
    PUBLISHED_RMSE,
    SEEDS,
    add_published_values,
    add_ranks,
    build_metric_column,
    describe_cells,
    for_each_cell,
    summarize_runs,
)
from analysis.tables.table import Column, Table

LAMBDA_COLUMN = "method_lam"


@for_each_cell
def ablation(results: Results) -> Table:
    """Return the main metrics of each variant of the subject."""
    rows, metrics = results.get_stage_runs(Stage.ABLATION), get_main_metrics(results)
    frame = summarize_runs(results, rows, ["variant"], metrics)
    frame = frame.sort_values("variant", key=lambda variants: variants.map(results.variants.index), ignore_index=True)
    add_ranks(results, frame, list(map(get_run_index(results).select_variant, frame.variant)), metrics)
    notes = [describe_cells(results, frame, rows)]
    if results.subject == bm_count_paper.METHOD and results.full_variant in bm_count_paper.VARIANTS:
        source = add_published_values(frame, results, bm_count_paper.ABLATION, frame.variant)
        notes = [f"{bm_count_paper.VARIANT_NOTE} {notes[0]}", source]
    columns = [Column("variant", "Variant"), SEEDS, *(build_metric_column(results, metric) for metric in metrics)]
    title = f"Ablation of {results.format_method_name(results.subject)}"
    return Table("ablation", title, frame, [*columns, PUBLISHED_MAE, PUBLISHED_RMSE], notes)


def is_number(value: Any) -> bool:
    """Return whether a setting's value is a number, as opposed to a category."""
    return isinstance(value, int | float) and not isinstance(value, bool)


@for_each_cell
def sensitivity(results: Results) -> Table:
    """Return the subject's main metrics at each value of each varied setting."""
    rows, metrics = results.get_stage_runs(Stage.SENSITIVITY), get_main_metrics(results)
    values = get_sensitivity_values(rows)
    value_by_key = {get_value_key(value): value for value in values}
    rows = rows.assign(value_key=[get_value_key(value) for value in values])
    frame = summarize_runs(results, rows, ["parameter", "value_key"], metrics)
    values = [value_by_key[key] for key in frame.pop("value_key")]
    frame.insert(1, "value", pd.Series(values, dtype=float if all(map(is_number, values)) else object))
    frame["setting"] = frame.parameter.map(format_setting_name)
    frame["value_text"] = ["" if value != value else format_setting_value(value) for value in values]
    quantities = [
        get_run_index(results).select_sensitivity_value(column, value, "")
        for column, value in zip(frame.parameter, values, strict=True)
    ]
    add_ranks(results, frame, quantities, metrics, by="parameter")
    parameters = list(rows.parameter.unique())
    sort_keys = [
        (parameters.index(column), value if is_number(value) and value == value else math.inf)
        for column, value in zip(frame.parameter, values, strict=True)
    ]
    frame = frame.iloc[sorted(range(len(frame)), key=sort_keys.__getitem__)].reset_index(drop=True)
    columns = [Column("setting", "Setting"), Column("value_text", "Value"), SEEDS]
    columns += [build_metric_column(results, metric) for metric in metrics]
    note = f"One setting varies, and the others are as in the compare stage. {describe_cells(results, frame, rows)}"
    return Table("sensitivity", f"Sensitivity of {results.format_method_name(results.subject)}", frame, columns, [note])


@for_each_cell
def label_shift(results: Results) -> Table:
    """Return the mean distance that a matching loss moves labels in the last epoch, by λ and by noise."""
    title, rows = "How far the matching moves labels", results.scores
    if "loss_shift" not in results.history or LAMBDA_COLUMN not in rows:
        return Table("label_shift", title, pd.DataFrame())
    last_shifts = results.history.sort_values("epoch").groupby("run_id").loss_shift.last()
    rows = rows[(rows.stage == Stage.COMPARE) | (rows.parameter == LAMBDA_COLUMN)]
    rows = rows.assign(pixels=rows.run_id.map(last_shifts).where(rows.status == Status.COMPLETED))
    rows = rows[rows.method.isin(rows.method[rows.pixels.notna()])]
    if results.fold_count > 1:  # each fold has its own chosen λ
        rows = rows.assign(**{LAMBDA_COLUMN: rows[LAMBDA_COLUMN].mask(rows.stage == Stage.COMPARE)})
    keys = ["stage", *NOISE_KEYS, LAMBDA_COLUMN]
    frame = aggregation.sort_rows(summarize_runs(results, rows, [*keys, "method"], ["pixels"]), results.methods, keys)
    columns = [Column("stage", "Stage"), METHOD, NOISE, Column(LAMBDA_COLUMN, "λ", ".3g"), SEEDS]
    columns.append(Column("pixels", "Mean shift, pixels", ".2f"))
    note = f"In the last epoch; mean ± standard deviation over seeds. {protocol.describe_tuning(results, rows)}"
    return Table("label_shift", title, frame, columns, [note])
