"""How well each method counts, maps and localizes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis import aggregation, protocol
from analysis.contrasts import describe_hardware, get_run_index
from analysis.metrics import GAME_LEVELS, LOCALIZATION_RADII
from analysis.reference import bm_count_paper
from analysis.results import Results
from analysis.run_tags import Stage, Status
from analysis.statistics import Skew, over_seeds_and_images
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

TRAINING_MEAN = "Training mean"
COUNT_METRICS = ["mae", "rmse", "signed_error", "nae"]


def summarize_clean_runs(results: Results, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row for each method on clean labels, with the estimates and ranks of `metrics`."""
    frame = aggregation.sort_rows(summarize_runs(results, results.clean, ["method"], metrics), results.methods)
    directed = [metric for metric in metrics if results.metrics[metric].higher_is_better is not None]
    add_ranks(results, frame, list(map(get_run_index(results).select_method, frame.method)), directed)
    return frame


def get_main_metrics(results: Results) -> list[str]:
    """Return the metrics of a paper's main table: MAE and RMSE, and those of the claims."""
    return list(dict.fromkeys(["mae", "rmse", *results.headline_metrics]))


@for_each_cell
def main(results: Results) -> Table:
    """Return a paper's main table: methods × MAE, RMSE and the claims' metrics, on clean labels."""
    metrics = get_main_metrics(results)
    frame = summarize_clean_runs(results, metrics)
    columns = [METHOD, *(build_metric_column(results, metric) for metric in metrics)]
    if (frame.seeds < frame.planned).any():
        columns.insert(1, SEEDS)
    return Table(
        "main", "Test results, trained on clean labels", frame, columns, [describe_cells(results, frame, results.clean)]
    )


@for_each_cell
def accuracy(results: Results) -> Table:
    """Return every counting metric on clean labels, beside the published figures and a constant baseline."""
    metrics = [*COUNT_METRICS, *(f"game{level}" for level in GAME_LEVELS)]
    frame = summarize_clean_runs(results, metrics)
    columns = [build_metric_column(results, metric) for metric in metrics]
    columns = [replace(column, format=".1f") if column.key.startswith("game") else column for column in columns]
    notes = [f"{describe_cells(results, frame, results.clean)} {protocol.describe_tuning(results, results.clean)}"]
    frame = frame.join(_estimate_population_mae(results, frame.method))
    if (frame.seeds > 1).any():
        columns.append(Column("population_mae", "MAE on new images", ".1f", spread="bounds"))
        notes.append("MAE on new images: a 95% interval that also counts the sampling of the test images.")
    baseline = _evaluate_training_mean(results)
    if not frame.empty and not baseline.empty:
        frame = pd.concat([frame, baseline], ignore_index=True)
        notes.append(f"{TRAINING_MEAN}: predicts the training images' mean count for every image.")
    notes.append(add_published_values(frame, results, bm_count_paper.ACCURACY, frame.method))
    columns = [METHOD, SEEDS, *columns[:2], PUBLISHED_MAE, PUBLISHED_RMSE, *columns[2:]]
    return Table("accuracy", "Test accuracy, trained on clean labels", frame, columns, notes)


def _estimate_population_mae(results: Results, methods: pd.Series) -> pd.DataFrame:
    index, records = get_run_index(results), []
    for quantity in map(index.select_method, methods):
        is_completed = np.isfinite(index.compute_seed_values(quantity, "mae"))
        estimate = over_seeds_and_images(index.compute_image_values(quantity, "mae", is_completed))
        estimate = replace(estimate, error_rate=results.error_rate, skew=Skew.HIGH)
        records.append((estimate.mean, *estimate.get_log_scale_interval()))
    return pd.DataFrame(records, columns=["population_mae", "population_mae_low", "population_mae_high"])


def _evaluate_training_mean(results: Results) -> pd.DataFrame:
    """Return one row with the metrics of predicting each fold's training mean, or no rows without `splits`."""
    splits = results.splits.assign(run_id=results.splits.dataset_id.fillna(""))
    means = splits[splits.split.isin(protocol.get_training_splits(results))].groupby("run_id").true_count.mean()
    test = splits[splits.split == "test"]
    if test.empty or means.empty:
        return pd.DataFrame()
    by_fold = aggregation.aggregate_run_metrics(test.assign(predicted_count=test.run_id.map(means)), COUNT_METRICS)
    return by_fold.mean().to_frame().T.assign(method=TRAINING_MEAN)


@for_each_cell
def crowd_size(results: Results) -> Table:
    """Return the MAE in each quartile of the test images' true counts."""
    title = "Test MAE by crowd size"
    predictions = results.test_predictions[results.test_predictions.run_id.isin(results.clean.run_id.dropna())]
    if predictions.empty:
        return Table("crowd_size", title, pd.DataFrame())
    counts = predictions.groupby("image").true_count.first()
    # Images are pooled over folds, since a fold may have none in a quartile.
    runs = results.clean.dropna(subset="run_id").drop_duplicates("run_id")[["run_id", "method", "seed"]]
    errors = predictions.assign(error=abs(predictions.predicted_count - predictions.true_count)).merge(runs)
    by_seed = aggregation.average_folds(results.clean, ["method"], ["mae"], results.fold_count)
    by_seed, columns = by_seed.set_index(["method", "seed"])[["mae"]], []
    for _, group in counts.groupby(np.searchsorted(np.quantile(counts, [0.25, 0.5, 0.75]), counts)):
        key = f"mae_{group.min():.0f}_to_{group.max():.0f}"
        by_seed[key] = errors[errors.image.isin(group.index)].groupby(["method", "seed"]).error.mean()
        by_seed[key] = by_seed[key].where(by_seed.mae.notna())
        columns.append(Column(key, f"{group.min():.0f}–{group.max():.0f} points ({len(group)} images)", ".2f"))
    skews = {column.key: Skew.HIGH for column in columns}
    frame = aggregation.summarize_groups(by_seed.reset_index(), ["method"], skews, results.error_rate)
    frame = aggregation.sort_rows(frame, results.methods)
    notes = [
        "The test images are split at the quartiles of their true counts.",
        describe_cells(results, frame, results.clean),
    ]
    return Table("crowd_size", title, frame, [METHOD, SEEDS, *columns], notes)


@for_each_cell
def map_quality(results: Results) -> Table:
    """Return the PSNR and SSIM of the predicted count maps on clean labels."""
    frame = summarize_clean_runs(results, ["psnr", "ssim"])
    procedure = "On images with points, with both maps blurred by one cell and divided by the peak of the labels' map."
    notes = [f"{procedure} {describe_cells(results, frame, results.clean)}"]
    if source := add_published_values(frame, results, bm_count_paper.MAP_QUALITY, frame.method):
        notes.append(
            f"{source} The paper does not define either metric, so compare the methods' order, not the values."
        )
    columns = [METHOD, SEEDS, build_metric_column(results, "psnr"), build_metric_column(results, "ssim")]
    columns += [Column("published_psnr", "Published PSNR", ".2f"), Column("published_ssim", "Published SSIM", ".4f")]
    return Table("map_quality", "Quality of the predicted maps", frame, columns, notes)


def summarize_by_noise(
    results: Results, rows: pd.DataFrame, keys: Sequence[str], ranked: Sequence[str]
) -> pd.DataFrame:
    """Return a row for each noise condition and method, with the metrics in `ranked` ranked within each condition."""
    frame = aggregation.sort_rows(
        summarize_runs(results, rows, [*NOISE_KEYS, "method"], keys), results.methods, NOISE_KEYS
    )
    quantities = [
        get_run_index(results).select_method(method, [results.noise_conditions[noise]])
        for method, noise in zip(frame.method, frame.noise, strict=True)
    ]
    add_ranks(results, frame, quantities, ranked, by="noise")
    return frame


@for_each_cell
def localisation(results: Results) -> Table:
    """Return F1, precision and recall at each radius and noise condition."""
    metrics = [f"{name}_{radius}px" for radius in LOCALIZATION_RADII for name in ("f1", "precision", "recall")]
    rows = results.get_stage_runs(Stage.COMPARE)
    frame = summarize_by_noise(results, rows, metrics, [f"f1_{radius}px" for radius in LOCALIZATION_RADII])
    columns = [NOISE, METHOD, SEEDS, *(build_metric_column(results, metric) for metric in metrics)]
    note = "From a one-to-one matching of predicted to true points within the radius, pooled over the test set."
    return Table("localisation", "Localization", frame, columns, [f"{note} {describe_cells(results, frame, rows)}"])


@for_each_cell
def hardware(results: Results) -> Table:
    """Return the MAE on each kind of hardware separately. It is empty if all final runs used the same."""
    rows = results.get_stage_runs(Stage.COMPARE)
    rows = rows[rows.status == Status.COMPLETED] if protocol.describe_mixed_hardware(results.scores) else rows[:0]
    keys = [*NOISE_KEYS, "method", "hardware", *["fold"] * (results.fold_count > 1)]
    frame = aggregation.summarize_groups(rows.assign(hardware=describe_hardware(rows)), keys, {"mae": Skew.HIGH})
    columns = [NOISE, METHOD, Column("fold", "Fold", ".0f"), Column("hardware", "Hardware", is_prose=True), SEEDS]
    columns.append(build_metric_column(results, "mae"))
    note = "Hardware and precision change a run's rounding, and so its result. Other tables average over these rows."
    return Table(
        "hardware", "Test MAE by hardware", aggregation.sort_rows(frame, results.methods, NOISE_KEYS), columns, [note]
    )
