"""Tables of studies with failures, folds, grids and several timing sessions."""

import json

import numpy as np
import pytest

from analysis import figures, tables
from tests.analysis.results_builder import ResultsBuilder, build_grid_results


def test_only_completed_final_runs_and_test_images_count(tmp_path):
    builder = ResultsBuilder([0, 10])
    run_id = builder.add_run("pixel", 0, [2, -4])
    builder.add_predictions(run_id, ["val/1.jpg"], [900.0], split="val", true_count=[1.0])
    builder.add_run("pixel", 0, run_id=run_id, stage="timing", role="start")
    builder.add_run("pixel", 1, [50, 50], status="failed", error="diverged")
    builder.add_run("pixel", 2, run_id=None, status="pending")
    builder.add_run("pixel", 3, [70, 70], stage="search", role="confirm")
    builder.add_run("dm_count", 0, status="failed", error="NaN")
    builder.add_splits(train=[2, 6], val=[99], test=[0, 10])
    results = builder.load(tmp_path)
    assert [row[:6] for row in tables.accuracy(results).format_rows()] == [
        ["Pixel-wise", "1 of 3", "3.00", "3.16", "−1.00", "0.400"],
        ["DM-Count", "0 of 1", "–", "–", "–", "–"],
        ["Training mean", "–", "5.00", "5.10", "−1.00", "0.600"],
    ]
    listed = tables.problems(results).frame[["status", "method", "which"]].to_numpy().tolist()
    assert listed == [["failed", "pixel", "seed 1"], ["failed", "dm_count", "seed 0"], ["pending", "pixel", "seed 2"]]
    counts = tables.run_counts(results).frame.iloc[0]
    assert (counts.stage, counts.completed, counts.failed, counts.pending) == ("compare", 1, 2, 1)


def test_best_and_tied_marks_exclude_methods_with_failed_seeds(tmp_path):
    builder = ResultsBuilder(np.full(20, 500))
    for method, mae, failed_seeds in (("close", 50.1, ()), ("best", 49.9, ()), ("far", 70, ()), ("unstable", 10, (2,))):
        builder.add_seeds(method, mae, 1.0, failed_seeds=failed_seeds)
    results = builder.load(tmp_path)
    assert tables.main(results).frame.mae_rank.tolist() == ["tied", "best", "", ""]
    leader = tables.leaders(results).frame.iloc[0]
    assert (leader.method, leader.finding) == (
        "best",
        "better than far; not distinguishable from close; unstable had failed seeds",
    )


def test_published_robustness_appears_only_at_the_papers_noise(tmp_path):
    builder = ResultsBuilder([10, 20], benchmark="ucf_qnrf")
    for kind, level in (("none", 0), ("jitter", 0.05), ("jitter", 0.1), ("drop", 0.05)):
        builder.add_run("bm_count", 0, [1, 2], noise_kind=kind, noise_level=level)
    rows = tables.robustness(builder.load(tmp_path)).frame.dropna(subset="published_mae")
    assert rows[["noise", "published_mae"]].to_numpy().tolist() == [["jitter 5%", 96.1]]


def test_rise_pairs_seeds_and_the_summary_needs_every_level(tmp_path):
    builder = ResultsBuilder([100])
    for level, maes in {0: [None, 20, 30], 0.1: [11, 22, 33], 0.2: [15, 26, None]}.items():
        for seed, mae in enumerate(maes):
            noise = {"noise_kind": "drop" if level else "none", "noise_level": level}
            builder.add_run("pixel", seed, mae and [mae], status="completed" if mae else "failed", **noise)
    results = builder.load(tmp_path)
    assert "+2.50 ± 0.71 (n = 2)" in tables.robustness(results).format_rows()[1]
    row = tables.robustness_summary(results).frame.iloc[0]
    assert (row.seeds, row.mae, row.mae_rise, row.mae_rise_n, row.mae_area, row.mae_area_n) == (2, 18.5, 4, 1, 22.5, 1)


def test_timing_sessions_are_never_pooled(tmp_path):
    builder = ResultsBuilder([1])
    builder.add_timed_run("bm_count", [2, 4, 6], "first")
    builder.add_timed_run("pixel", [500], "first", status="failed")
    builder.add_timed_run("bm_count", [40], "second")
    results = builder.load(tmp_path)
    table = tables.timing(results)
    rows = table.frame.dropna(subset="seconds")
    assert rows[["session", "seconds", "network_seconds"]].to_numpy() == pytest.approx(
        np.array([[1, 4, 1.2], [2, 40, 12]])
    )
    assert "only within a session" in table.footnotes[0]
    assert tables.timing_by_study({"x": results, "y": results}).frame.seconds.dropna().tolist() == [4, 40] * 2


def test_sensitivity_handles_integers_and_categories(tmp_path):
    builder = ResultsBuilder([500, 500])
    for parameter, values in {
        "method_side": [8, 2, 4],
        "train_optimiser": ["muon", "adam"],
        "train_flip": [True, False],
    }.items():
        for index, value in enumerate(values):
            tags = {"stage": "sensitivity", "parameter": parameter, "parameter_value": json.dumps(value)}
            builder.add_seeds("blocks", 10 + 10 * index, 0.01, **tags)
    results = builder.load(tmp_path)
    table = tables.sensitivity(results)
    assert table.title == "Sensitivity of blocks"
    assert [(row.setting, row.value_text, round(row.mae), row.mae_rank) for row in table.frame.itertuples()] == [
        *(("side", "2", 20, ""), ("side", "4", 30, ""), ("side", "8", 10, "best")),
        *(("train.optimiser", "muon", 10, "best"), ("train.optimiser", "adam", 20, "")),
        *(("train.flip", "true", 10, "best"), ("train.flip", "false", 20, "")),
    ]
    labels = [[label.get_text() for label in ax.get_xticklabels()] for ax in figures.sensitivity(results).axes[1:]]
    assert labels == [["muon", "adam"], ["true", "false"]]


def test_folds_are_averaged_within_each_seed(tmp_path):
    builder = ResultsBuilder([])
    for fold, image_count in enumerate((1, 3)):  # unequal, so that pooling the images would give another mean
        builder.images, builder.true_counts = (
            [f"{fold}/{index}" for index in range(image_count)],
            np.full(image_count, 100.0),
        )
        builder.defaults = {"fold": fold, "dataset_id": str(fold)}
        builder.add_splits(str(fold), train=[100 + 10 * fold], test=builder.true_counts)
        for seed in range(3):
            builder.add_run("new", seed, np.full(image_count, 10 + 20 * fold + seed))
            is_failed = (fold, seed) == (1, 2)
            builder.add_run("old", seed, np.full(image_count, 50), status="failed" if is_failed else "completed")
            builder.add_run("new", seed, np.full(image_count, 40), noise_kind="drop", noise_level=0.1)
    results = builder.load(tmp_path)
    frame = tables.accuracy(results).frame
    assert frame[["mae", "seeds", "planned"]][:2].to_numpy().tolist() == [[21, 3, 3], [50, 2, 3]]
    assert (frame.mae_sd[0], frame.mae[2], frame.population_mae[0]) == pytest.approx((1, 5, 21))
    row = tables.accuracy_pairs(results).frame.iloc[0]
    assert (row.difference, row.new_images, row.seeds, row.rival_failed_seeds) == pytest.approx((-29.5, -29.5, 2, 1))
    assert tables.robustness(results).frame.mae_rise.dropna().tolist() == [19]
    assert tables.robustness_summary(results).frame[["mae_rise", "seeds"]].to_numpy().tolist() == [[19, 3]]


def test_grid_table_has_a_column_for_each_cell_and_average_ranks(tmp_path):
    maes = {"a": {"x": 10, "y": 20, "z": 30}, "bb": {"x": 300, "y": 100, "z": 200}}
    results = build_grid_results(maes).load(tmp_path)
    frame = tables.grid(results).frame
    assert frame[["cell a", "cell bb"]].to_numpy() == pytest.approx(
        np.array([[10, 300], [20, 100], [30, 200]]), abs=0.2
    )
    assert frame.average_rank.tolist() == [2, 1.5, 2.5]
    assert frame["cell bb_rank"].tolist() == ["", "best", ""]


def test_other_tables_stack_the_cells_without_pooling(tmp_path):
    results = build_grid_results({"a": {"x": 10, "y": 20}, "bb": {"x": 300, "y": 100}}).load(tmp_path)
    frame = tables.accuracy(results).frame
    assert frame.grid_dataset.tolist() == ["a"] * 3 + ["bb"] * 3
    assert frame.mae.tolist() == pytest.approx([10, 20, 1, 300, 100, 2], abs=0.2)
    verdicts = tables.verdicts(results).frame.query("metric == 'mae'")
    assert verdicts[["cell", "verdict"]].to_numpy().tolist() == [["a", "supported"], ["bb", "contradicted"]]


def test_metric_without_a_direction_is_refused(tmp_path):
    with pytest.raises(ValueError, match="metric='signed_error' cannot be compared"):
        tables.accuracy_pairs(build_grid_results({"a": {"x": 1, "y": 2}}).load(tmp_path), "signed_error")
