import numpy as np
import pandas as pd
import pytest

from analysis.aggregation import aggregate_run_metrics, compute_image_effects, compute_run_metrics


def test_run_metrics_match_a_worked_example():
    rows = [
        {"split": "test", "true_count": 10, "predicted_count": 13, "predicted_points": 12, "found_8px": 9, "own": 1.0},
        {"split": "test", "true_count": 0, "predicted_count": 4, "predicted_points": 3, "found_8px": 0, "own": 2.0},
        {"split": "val", "true_count": 0, "predicted_count": 900},
    ]
    metrics = compute_run_metrics(rows)
    expected = {
        "mae": 3.5,
        "rmse": 12.5**0.5,
        "nae": 0.3,
        "precision_8px": 60,
        "recall_8px": 90,
        "f1_8px": 72,
        "own": 1.5,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert np.isnan(metrics["psnr"])


@pytest.mark.parametrize("metric", ["mae", "rmse", "nae", "psnr", "f1_8px", "precision_8px"])
def test_image_effects_match_the_jackknife(metric):
    rng, count = np.random.default_rng(0), 300
    true_counts = rng.integers(0, 30, count).astype(float)
    predictions = pd.DataFrame({"run_id": "a", "true_count": true_counts, "predicted_points": true_counts + 3})
    predictions["predicted_count"] = true_counts + rng.uniform(-4, 4, count)
    predictions["found_8px"] = rng.binomial(true_counts.astype(int), 0.7)
    predictions["psnr"] = np.where(true_counts > 0, rng.normal(30, 2, count), np.nan)
    effects = compute_image_effects(predictions, metric, np.zeros(count, int), np.arange(count))[0]
    whole = aggregate_run_metrics(predictions, [metric]).iloc[0, 0]
    left_out = [aggregate_run_metrics(predictions.drop(index), [metric]).iloc[0, 0] for index in range(20)]
    assert effects[:20] == pytest.approx((count - 1) * (whole - np.array(left_out)), rel=0.02, abs=0.01)
    assert effects.sum() == pytest.approx(0, abs=1e-6)
