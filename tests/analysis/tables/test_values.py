"""Each table against plain loops over the rows of predictions.parquet."""

import math
import statistics

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import analysis
from analysis import tables
from tests.analysis.results_builder import FullResultsBuilder

METHODS = ("bm_count", "dm_count", "bayesian")
WIDENING = 1 + 6 / 3  # of the worse side of a cell's interval, at three seeds


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    builder = FullResultsBuilder(image_count=8, trial_count=8, epoch_count=3, benchmark="shanghai_a")
    return builder.add_stages(METHODS).write(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def results(directory):
    return analysis.load(directory)


@pytest.fixture(scope="module")
def select_runs(directory):
    """Return a function that gives, for each seed of the matching final runs, its rows of predictions."""
    runs, predictions = (
        pq.read_table(f"{directory}/results/{name}.parquet").to_pylist() for name in ("runs", "predictions")
    )

    def select(**tags):
        tags = {"role": "final", "stage": "compare", "noise_kind": "none"} | tags
        selected = [run for run in runs if tags.items() <= run.items()]
        assert [run["seed"] for run in selected] == [0, 1, 2]
        return [[row for row in predictions if row["run_id"] == run["run_id"]] for run in selected]

    return select


def get_error(row):
    return row["predicted_count"] - row["true_count"]


def compute_mae(rows):
    return statistics.mean(abs(get_error(row)) for row in rows)


def compute_rmse(rows):
    return math.sqrt(statistics.mean(get_error(row) ** 2 for row in rows))


def get_absolute_errors(runs):
    return np.array([[abs(get_error(row)) for row in run] for run in runs])


def assert_cell(row, key, seed_values, worse_side=None):
    values = list(seed_values)
    mean, (low, high) = statistics.mean(values), stats.ttest_1samp(values, 0).confidence_interval()
    if worse_side == "high":
        high = mean + WIDENING * (high - mean)
    elif worse_side == "low":
        low = mean - WIDENING * (mean - low)
    expected = mean, low, high, len(values), statistics.stdev(values)
    assert tuple(row[key + suffix] for suffix in ("", "_low", "_high", "_n", "_sd")) == pytest.approx(expected)


def get_records(table, expected_count):
    assert len(table.frame) == expected_count
    return table.frame.to_dict("records")


def get_tags(row):
    return {key: row[key] for key in ("method", "noise_kind", "noise_level")}


def compute_crossed_half_width(table, error_rate):
    """Return Satterthwaite's half-width from the sums of squares of a two-way analysis of variance."""
    seed_count, image_count = table.shape
    seed_squares = image_count * ((table.mean(axis=1) - table.mean()) ** 2).sum()
    image_squares = seed_count * ((table.mean(axis=0) - table.mean()) ** 2).sum()
    residual_squares = ((table - table.mean()) ** 2).sum() - seed_squares - image_squares
    seed_part = seed_squares / (seed_count - 1) / table.size
    image_part = max(0, image_squares - residual_squares / (seed_count - 1)) / (image_count - 1) / table.size
    df = (seed_part + image_part) ** 2 / (seed_part**2 / (seed_count - 1) + image_part**2 / (image_count - 1))
    return max(stats.t.isf(error_rate / 2, [df, seed_count - 1]) * np.sqrt([seed_part + image_part, seed_part]))


def test_accuracy_and_map_quality(results, select_runs):
    for row in get_records(tables.accuracy(results), 4)[:3]:
        runs = select_runs(method=row["method"])
        assert_cell(row, "mae", map(compute_mae, runs), "high")
        assert_cell(row, "rmse", map(compute_rmse, runs), "high")
        assert_cell(row, "signed_error", (statistics.mean(map(get_error, run)) for run in runs))
        relative_errors = get_absolute_errors(runs) / [image["true_count"] for image in runs[0]]
        assert_cell(row, "nae", relative_errors.mean(axis=1), "high")
        assert_cell(row, "game2", (statistics.mean(image["game2"] for image in run) for run in runs), "high")
        factor = math.exp(compute_crossed_half_width(get_absolute_errors(runs), 0.05) / row["mae"])
        assert (row["population_mae_low"], row["population_mae_high"]) == pytest.approx(
            (row["mae"] / factor, row["mae"] * factor)
        )
    for row in get_records(tables.map_quality(results), 3):
        for key in ("psnr", "ssim"):
            assert_cell(
                row,
                key,
                (statistics.mean(image[key] for image in run) for run in select_runs(method=row["method"])),
                "low",
            )


def test_crowd_size(results, select_runs):
    for row in get_records(tables.crowd_size(results), 3):
        runs = [sorted(run, key=lambda image: image["true_count"]) for run in select_runs(method=row["method"])]
        for start in (0, 2, 4, 6):
            low, high = (image["true_count"] for image in runs[0][start : start + 2])
            assert_cell(
                row, f"mae_{low:.0f}_to_{high:.0f}", (compute_mae(run[start : start + 2]) for run in runs), "high"
            )


def test_localisation_is_pooled_over_images(results, select_runs):
    for row in get_records(tables.localisation(results), 12):
        for radius in (4, 8):
            matched_counts, predicted_counts, true_counts = (
                np.array([sum(image[key] for image in run) for run in select_runs(**get_tags(row))])
                for key in (f"found_{radius}px", "predicted_points", "true_count")
            )
            precision, recall = 100 * matched_counts / predicted_counts, 100 * matched_counts / true_counts
            assert_cell(row, f"precision_{radius}px", precision, "low")
            assert_cell(row, f"recall_{radius}px", recall, "low")
            assert_cell(row, f"f1_{radius}px", stats.hmean([precision, recall]), "low")


def test_robustness(results, select_runs):
    by_level = tables.robustness_by_level(results).frame.set_index("method")
    for row in get_records(tables.robustness(results), 12):
        noisy, clean = select_runs(**get_tags(row)), select_runs(method=row["method"])
        assert_cell(row, "mae", map(compute_mae, noisy), "high")
        assert_cell(by_level.loc[row["method"]], row["noise"], map(compute_mae, noisy), "high")
        if row["noise_kind"] != "none":
            after, before = (get_absolute_errors(runs).mean(axis=1) for runs in (noisy, clean))
            assert_cell(row, "mae_rise", after - before)
            assert_cell(row, "mae_rise_percent", 100 * after / before - 100)
            assert_cell(row, "rmse_rise", np.subtract(list(map(compute_rmse, noisy)), list(map(compute_rmse, clean))))


def get_jitter_curve(select_runs, method):
    """Return the absolute errors, shape (levels, seeds, images), at jitter 0, 5% and 15%."""
    noisy = [select_runs(method=method, noise_kind="jitter", noise_level=level) for level in (0.05, 0.15)]
    return np.array(list(map(get_absolute_errors, [select_runs(method=method), *noisy])))


def compute_rise(curve):
    return curve[1:].mean(axis=0) - curve[0]


def compute_area(curve):
    return np.trapezoid(curve, [0, 0.05, 0.15], axis=0) / 0.15


def test_robustness_summary(results, select_runs):
    by_level = tables.robustness_by_level(results).frame.set_index("method")
    for row in get_records(tables.robustness_summary(results), 6)[3:]:
        curve = get_jitter_curve(select_runs, row["method"])
        assert row["noise"] == "jitter 5%, 15%"
        assert_cell(row, "mae_rise", compute_rise(curve).mean(axis=1))
        assert_cell(row, "mae_area", compute_area(curve).mean(axis=1), "high")
        assert by_level.loc[row["method"], "area, jitter"] == pytest.approx(row["mae_area"])


def test_ablation_and_sensitivity(results, select_runs):
    for row in get_records(tables.ablation(results), 5):
        assert_cell(row, "rmse", map(compute_rmse, select_runs(stage="ablation", variant=row["variant"])), "high")
    for row in get_records(tables.sensitivity(results), 15):
        runs = select_runs(stage="sensitivity", parameter=row["parameter"], **{row["parameter"]: row["value"]})
        assert_cell(row, "mae", map(compute_mae, runs), "high")


def assert_pair(row, differences, family_size):
    """Assert both scopes' intervals, each at one of the levels of Holm's procedure."""
    error_rates = 0.05 / np.arange(1, family_size + 1)
    seed_means = differences.mean(axis=1)
    assert row["difference"] == pytest.approx(differences.mean())
    test_set = [stats.ttest_1samp(seed_means, 0).confidence_interval(1 - rate) for rate in error_rates]
    assert any((row["test_set_low"], row["test_set_high"]) == pytest.approx(bounds) for bounds in test_set)
    half_widths = [compute_crossed_half_width(differences, rate) for rate in error_rates]
    assert np.isclose(row["new_images_high"] - row["difference"], half_widths).any()


def test_pairs(results, select_runs):
    def compute_differences(row, column="method", **tags):
        first, second = (
            get_absolute_errors(select_runs(**tags, **{column: row[side]})) for side in ("method", "rival")
        )
        return first - second

    for row in get_records(tables.accuracy_pairs(results), 3):
        assert_pair(row, compute_differences(row), 3)
    for row in get_records(tables.accuracy_pairs(results, "game3"), 3):
        assert_pair(row, 1.75 * compute_differences(row), 3)
    for row in get_records(tables.noise_pairs(results), 6)[:2]:
        assert_pair(row, compute_differences(row, noise_kind="drop"), 6)
    for row in get_records(tables.ablation_pairs(results), 4):
        assert_pair(row, compute_differences(row, "variant", stage="ablation"), 4)
    for build_table, summarize in ((tables.rise_pairs, compute_rise), (tables.area_pairs, compute_area)):
        for row in get_records(build_table(results), 4)[2:]:
            assert_pair(
                row,
                summarize(get_jitter_curve(select_runs, row["method"]) - get_jitter_curve(select_runs, row["rival"])),
                4,
            )


def test_label_shift_is_that_of_the_last_epoch(results, select_runs):
    shifts = results.history[results.history.epoch == 3].set_index("run_id").loss_shift
    for row in get_records(tables.label_shift(results), 9):
        sweep = {"stage": "sensitivity", "parameter": "method_lam"} if row["stage"] == "sensitivity" else {}
        runs = select_runs(**get_tags(row), **sweep, method_lam=row["method_lam"])
        assert_cell(row, "pixels", (shifts[run[0]["run_id"]] for run in runs))


def test_run_statistics(results, select_runs):
    key = "statistic_estimated_jitter_pixels"
    for row in get_records(tables.run_statistics(results), 4):
        assert_cell(
            row, key, (results.runs.set_index("run_id")[key][run[0]["run_id"]] for run in select_runs(**get_tags(row)))
        )


def test_published_figures_are_those_of_the_same_dataset(results):
    table = tables.accuracy(results)
    assert table.frame.published_mae[:3].tolist() == [57.3, 59.7, 62.8]
    assert "frozen resnet18 backbone instead of its fine-tuned VGG-19" in table.footnotes[-1]
    assert "published_mae" not in tables.robustness(results).frame
