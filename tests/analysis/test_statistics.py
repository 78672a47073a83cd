import math

import numpy as np
import pytest
from scipy import stats

from analysis.statistics import (
    MeanEstimate,
    Skew,
    adjust_p_values,
    apply_holm_correction,
    choose_seed_count,
    compute_probability_of_improvement,
    estimate_mean,
    over_seeds_and_images,
)
from tests.analysis import simulation

STUDY_COUNT = 1500
# 1.5 standard errors of a simulated rate near 5%. docs/statistics.md has the rates from more studies.
TOLERANCE = 1.5 * math.sqrt(0.05 * 0.95 / STUDY_COUNT)
INTERVALS = ("cell", "MAE on new images", "test_set", "new_images")


def test_interval_and_p_value_match_scipy():
    values = [2.1, -0.4, 3.0, 1.2]
    estimate, expected = estimate_mean([*values, math.nan]), stats.ttest_1samp(values, 0)
    assert estimate.seed_count == 4
    assert (estimate.low, estimate.high, estimate.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_skew_widens_only_its_own_side():
    symmetric, skewed = estimate_mean([1, 2, 3]), estimate_mean([1, 2, 3], skew=Skew.LOW)
    assert (skewed.low, skewed.high) == pytest.approx((2 - 3 * symmetric.half_width, symmetric.high))


def test_one_seed_has_no_interval():
    for estimate in (estimate_mean([3.0]), over_seeds_and_images([[1.0, 2.0, 6.0]])):
        assert estimate.mean == 3
        assert math.isnan(estimate.low) and math.isnan(estimate.p_value) and not estimate.is_decided()


@pytest.mark.parametrize("axis", [0, 1])
def test_one_source_of_variance_gives_the_paired_t_interval(axis):
    values = np.array([1.0, 4.0, -2.0, 3.5, 0.5])
    estimate = over_seeds_and_images(np.stack([values] * 3, axis=axis), comparisons=5)
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(0.99))


def test_degrees_of_freedom_match_welchs_test():
    estimate = MeanEstimate(mean=2.0, seed_count=5, seed_variance=4.0, image_count=40, image_variance=90.0)
    expected = stats.ttest_ind_from_stats(2.0, 2.0, 5, 0.0, math.sqrt(90), 40, equal_var=False)
    assert estimate.p_value == pytest.approx(expected.pvalue)


def test_new_images_interval_contains_the_test_set_interval():
    fixed_images = MeanEstimate(0.0, 3, 9.0)
    assert MeanEstimate(0.0, 3, 9.0, image_count=100, image_variance=50.0).high == fixed_images.high


def test_image_variance_is_recovered():
    rng = np.random.default_rng(0)
    table = rng.normal(0, 2, 20000) + rng.normal(0, 5, (4, 20000))
    assert over_seeds_and_images(table).image_variance == pytest.approx(4, rel=0.1)


def test_adjusted_p_values_match_a_worked_example():
    adjusted = adjust_p_values([0.04, math.nan, 0.01, 0.03, 0.005])
    assert adjusted == pytest.approx([0.06, math.nan, 0.03, 0.06, 0.02], nan_ok=True)


def test_corrected_intervals_exclude_zero_exactly_if_holm_rejects():
    rng, rejection_counts = np.random.default_rng(0), set()
    for _ in range(200):
        samples = rng.normal(rng.uniform(0, 3, (4, 1)), 1, (4, 5))
        expected = adjust_p_values(stats.ttest_1samp(samples, 0, axis=1).pvalue) < 0.05
        corrected = apply_holm_correction([*map(estimate_mean, samples), estimate_mean([1.0])])
        assert [estimate.low > 0 or estimate.high < 0 for estimate in corrected[:4]] == expected.tolist()
        rejection_counts.add(expected.sum())
    assert rejection_counts == {0, 1, 2, 3, 4}


def test_probability_of_improvement_matches_mann_whitney():
    first, second = [1.0, 3.0, 3.0, math.inf], [2.0, 3.0, 5.0]
    expected = stats.mannwhitneyu(second, first).statistic / 12
    assert compute_probability_of_improvement([*first, math.nan], second) == pytest.approx(expected)


@pytest.mark.parametrize("seed_count", [3, 5, 20])
def test_detectable_effect_has_about_80_percent_power(seed_count):
    estimate = MeanEstimate(0.0, seed_count, 4.0)
    standard_error = 2 / math.sqrt(seed_count)
    power = stats.nct.sf(
        estimate.half_width / standard_error, seed_count - 1, estimate.detectable_effect / standard_error
    )
    assert power == pytest.approx(0.8, abs=0.04)


def test_seeds_to_settle_is_the_first_count_that_decides():
    seed_count = MeanEstimate(-2.0, 3, 9.0).seeds_to_settle()
    assert MeanEstimate(-2.0, seed_count, 9.0).high < 0 <= MeanEstimate(-2.0, seed_count - 1, 9.0).high
    assert MeanEstimate(-2.0, 3, 9.0, image_count=100, image_variance=121.0).seeds_to_settle() == math.inf


def test_adaptive_rule_depends_on_width_and_not_on_significance():
    differences = np.random.default_rng(0).normal(0, 1, (1, 40))
    counts = [choose_seed_count([differences + shift], 3, 40, half_width=0.7) for shift in (0, 0.5, 100)]
    assert counts[0] == counts[1] == counts[2] > 3
    assert choose_seed_count([differences], 3, 40, half_width=50) == 3
    assert choose_seed_count([differences], 3, 40, half_width=1e-6) == 40


def test_methods_tied_with_the_sample_best_include_the_true_best():
    rng, miss_count = np.random.default_rng(0), 0
    for _ in range(STUDY_COUNT):
        values = rng.normal(size=(6, 5))  # the worst case: method 0 is best by an infinitesimal lead
        best = values.mean(axis=1).argmax()
        others = [index for index in range(len(values)) if index != best]
        leads = apply_holm_correction([estimate_mean(values[best] - values[index]) for index in others])
        miss_count += best != 0 and leads[0].low > 0
    assert miss_count / STUDY_COUNT <= 0.05


def assert_error_rates_hold(rates):
    assert {name: rates[name] for name in INTERVALS if rates[name] < 0.93} == {}
    assert max(rates["test_set family-wise error"], rates["new_images family-wise error"]) <= 0.05 + TOLERANCE


@pytest.mark.parametrize("seed_count", [3, 5, 10])
@pytest.mark.parametrize("regime", simulation.REGIMES)
def test_coverage_is_at_least_93_percent_and_family_wise_error_at_most_5(regime, seed_count):
    assert_error_rates_hold(simulation.simulate_fixed_seeds(simulation.REGIMES[regime], seed_count, STUDY_COUNT))


@pytest.mark.parametrize("regime", ["noise dominates", "skewed and failing seeds"])
def test_error_rates_hold_under_the_adaptive_rule(regime):
    assert_error_rates_hold(simulation.simulate_adaptive_seeds(simulation.REGIMES[regime], STUDY_COUNT, 10))


def test_coverage_with_one_skewed_side_is_as_documented():
    rates = simulation.simulate_fixed_seeds(simulation.ONE_SIDED_SKEW, 5, STUDY_COUNT)
    assert rates["test_set"] == pytest.approx(0.87, abs=0.025)


@pytest.mark.parametrize("regime", ["mixed", "images dominate", "noise dominates", "skewed seeds"])
def test_power_at_five_seeds_is_twice_that_of_the_first_release(regime):
    powers = simulation.simulate_power(simulation.REGIMES[regime], STUDY_COUNT // 2, former_powers=(0.1, 0.3))
    assert all(power >= 2 * former_power for former_power, power in powers.items())


def test_stratified_bootstrap_covers_less_at_three_seeds():
    rates = simulation.simulate_bootstrap(simulation.REGIMES["mixed"], 3, 200)
    assert rates["image tasks"] < rates["one task"] < 0.92
