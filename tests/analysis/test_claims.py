import json

import numpy as np
import pytest
from scipy import stats

from analysis import tables
from analysis.claims import evaluate_claims
from tests.analysis.results_builder import ResultsBuilder

ACCURACY, ROBUSTNESS, SPEED, MATCHING, RANK, LAMBDA = range(6)


@pytest.fixture
def builder():
    return ResultsBuilder(np.full(40, 500))


def get_verdicts(builder, directory):
    return [claim.verdict for claim in evaluate_claims(builder.load(directory))]


def get_rows(builder, directory):
    return tables.verdicts(builder.load(directory)).frame.to_dict("records")


@pytest.mark.parametrize(("lead", "expected"), [(10, "supported"), (-10, "contradicted"), (0, "undecided")])
def test_paper_verdicts_follow_the_known_effect(builder, tmp_path, lead, expected):
    for method, extra in (("bm_count", 0), ("dm_count", lead), ("bayesian", lead)):
        builder.add_seeds(method, 80 + extra)
        builder.add_seeds(method, 95 + 2 * extra, noise_kind="jitter", noise_level=0.05)
        builder.add_seeds(method, 150 - 4 * extra, noise_kind="jitter", noise_level=0.3)  # not the paper's level
        builder.add_timed_run(method, builder.rng.normal(20 + extra, 0.1, 3))
    for variant, extra in (("count, reg+, rank+", 0), ("count, reg, rank", lead), ("count, reg+", lead)):
        builder.add_seeds("bm_count", 80 + extra, stage="ablation", variant=variant)
    assert get_verdicts(builder, tmp_path)[:6] == [expected] * 5 + ["not tested"]


def test_each_ablation_claim_uses_its_own_variant(builder, tmp_path):
    for variant, mae in (("count, reg+, rank+", 80), ("count, reg, rank", 90), ("count, reg+", 70)):
        builder.add_seeds("bm_count", mae, stage="ablation", variant=variant)
    assert get_verdicts(builder, tmp_path)[MATCHING : RANK + 1] == ["supported", "contradicted"]


@pytest.mark.parametrize(
    ("maes", "deviation", "expected"),
    [
        ({1: 102, 2: 100, 4: 103, 8: 200}, 0.5, "supported"),  # significant, but within the margin
        ({1: 100, 2: 100, 4: 108}, 0.5, "contradicted"),
        ({1: 96, 2: 100, 4: 104}, 0.5, "contradicted"),
        ({1: 100, 2: 100, 4: 100}, 25, "undecided"),
        ({1: 100, 2: 100}, 0.5, "undecided"),
        ({0.5: 100, 8: 100}, 0.5, "not tested"),
    ],
)
def test_equivalence_requires_an_interval_within_the_margin(builder, tmp_path, maes, deviation, expected):
    for lam, mae in maes.items():
        builder.add_seeds(
            "bm_count", mae, deviation, stage="sensitivity", parameter="method_lam", method_lam=float(lam)
        )
    assert get_verdicts(builder, tmp_path)[LAMBDA] == expected


@pytest.mark.parametrize(("bayesian_mae", "expected"), [(70, "contradicted"), (None, "undecided")])
def test_support_requires_every_baseline(builder, tmp_path, bayesian_mae, expected):
    builder.add_seeds("bm_count", 80)
    builder.add_seeds("dm_count", 90)
    if bayesian_mae:
        builder.add_seeds("bayesian", bayesian_mae)
    assert get_verdicts(builder, tmp_path)[ACCURACY] == expected


def test_one_seed_decides_nothing(builder, tmp_path):
    builder.add_seeds("bm_count", 10, seed_count=1)
    builder.add_seeds("dm_count", 400, seed_count=1)
    row = get_rows(builder, tmp_path)[0]
    assert (row["outcome"], row["test_set_verdict"]) == ("undecided", "one seed gives no interval")


@pytest.mark.parametrize(
    ("subject_failures", "baseline_failures", "verdict", "finding", "probability"),
    [
        ((), (), "supported", "better", 1),
        ((0, 3), (), "undecided", "not established: 2 of 5 seeds of new failed", 0.6),
        ((), (1,), "supported", "better", 1),
        (range(5), (), "contradicted", "not established: 5 of 5 seeds of new failed", 0),
        ((), range(5), "undecided", "not established: 5 of 5 seeds of old failed", 1),
    ],
)
def test_failed_seeds_count_against_a_claim(
    builder, tmp_path, subject_failures, baseline_failures, verdict, finding, probability
):
    builder.add_seeds("new", 50, failed_seeds=subject_failures)
    builder.add_seeds("old", 90, failed_seeds=baseline_failures)
    builder.set_claims("new", [{}])
    (row,) = get_rows(builder, tmp_path)
    assert (row["verdict"], row["test_set_verdict"], row["new_images_verdict"]) == (verdict, finding, finding)
    assert row["probability_of_improvement"] == pytest.approx(probability)
    assert ("seeds of old failed" in row["remark"] + finding) == bool(baseline_failures)


def test_seeds_are_paired_whatever_their_row_order(tmp_path):
    builder = ResultsBuilder([500, 500])
    for seed in (0, 1, 2):
        builder.add_run("bm_count", seed, [100 * seed] * 2)
    for seed in (2, 1):
        builder.add_run("dm_count", seed, [100 * seed + 3] * 2)
    row = get_rows(builder, tmp_path)[0]
    assert (row["effect_text"], row["seeds"]) == ("−3.00 [−3.00, −3.00]", 2)


@pytest.mark.parametrize(
    ("differences", "finding"),
    [
        ([-0.1, 0, 0.1], "equivalent within ±5.00"),
        ([-2, 1, 4], "rules out a gain above 6.45"),
        ([-4, -1, 2], "rules out a gain above 8.45, a loss above 6.45"),
        ([9, 10, 11], "worse"),
    ],
)
def test_finding_states_what_the_interval_establishes(tmp_path, differences, finding):
    builder = ResultsBuilder([500])
    for seed, difference in enumerate(differences):
        builder.add_run("new", seed, [100 + difference])
        builder.add_run("old", seed, [100])
    assert get_rows(builder, tmp_path)[0]["test_set_verdict"] == finding


@pytest.mark.parametrize(("scope", "verdict"), [("test_set", "supported"), ("new_images", "undecided")])
def test_difference_from_one_image_holds_only_on_this_test_set(builder, tmp_path, scope, verdict):
    builder.add_seeds("new", 80)
    builder.add_seeds("old", 80 + 200 * np.eye(40)[0])
    builder.set_claims("new", [{"scope": scope}])
    (row,) = get_rows(builder, tmp_path)
    assert (row["verdict"], row["test_set_verdict"]) == (verdict, "better")
    assert row["new_images_low"] < row["test_set_low"] < row["test_set_high"] < 0 < row["new_images_high"]


def test_claim_is_corrected_for_its_own_comparisons_only(builder, tmp_path):
    for method in ("new", "a", "b", "c"):
        builder.add_seeds(method, 80)
    builder.set_claims("new", [{"baselines": ["a", "b"]}, {"baselines": ["c"]}])
    results = builder.load(tmp_path)
    maes = results.clean.pivot(index="seed", columns="method", values="mae")
    for row, baseline, level in zip(
        tables.verdicts(results).frame.itertuples(), "abc", (0.975, 0.975, 0.95), strict=True
    ):
        expected = stats.ttest_rel(maes.new, maes[baseline]).confidence_interval(level)
        assert (row.test_set_low, row.test_set_high) == pytest.approx(expected)


def test_method_that_starts_worse_wins_the_rise_but_not_the_area(builder, tmp_path):
    for method, maes in (("new", (100, 101, 104)), ("old", (60, 70, 90))):
        for level, mae in zip((0, 0.05, 0.2), maes, strict=True):
            builder.add_seeds(method, mae, 0.01, noise_kind="jitter" if level else "none", noise_level=level)
    claims = [
        {"noise": {"jitter": [0.2, 0.05]}, "measure": measure, "statement": measure} for measure in ("rise", "area")
    ]
    builder.set_claims("new", claims, noise=[{"jitter": 0.05}, {"jitter": 0.2}])
    rows = get_rows(builder, tmp_path)
    area = np.trapezoid([40, 31, 14], [0, 0.05, 0.2]) / 0.2
    assert [row["effect"] for row in rows] == pytest.approx([-26, -9, area], abs=0.01)
    assert [row["verdict"] for row in rows] == ["supported", "supported", "contradicted"]


def test_claim_selects_a_combination_of_noise_kinds(builder, tmp_path):
    conditions = [{"jitter": 0.05, "drop": drop} for drop in (0.1, 0.2)]
    for condition, lead in zip(conditions, (5, -7), strict=True):
        tags = {"noise_kind": "jitter+drop", "noise_level": 0.05, "noise_levels": json.dumps(condition)}
        builder.add_seeds("new", 80, 0.01, **tags)
        builder.add_seeds("old", 80 + lead, 0.01, **tags)
    builder.set_claims("new", [{"noise": {"drop": 0.2, "jitter": 0.05}}], noise=conditions)
    assert get_rows(builder, tmp_path)[0]["effect"] == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize(("higher_is_better", "verdict"), [(True, "supported"), (False, "contradicted")])
def test_plugin_metric_is_compared_in_its_own_direction(tmp_path, higher_is_better, verdict):
    builder = ResultsBuilder([5, 5], metrics={"own": {"display_name": "Own", "higher_is_better": higher_is_better}})
    for seed in range(3):
        builder.add_run("new", seed, [1, 1], {"own": [0.5 + seed / 1000, 0.7]})
        builder.add_run("old", seed, [1, 1], {"own": [0.3, 0.5]})
    builder.set_claims("new", [{"metric": "own"}])
    (row,) = get_rows(builder, tmp_path)
    assert (row["metric"], row["verdict"], row["effect_text"][:7]) == ("own", verdict, "+0.2005")


@pytest.mark.parametrize(("lead", "is_contained"), [(2.4, True), (-3, False)])
def test_published_effect_is_located_relative_to_the_interval(tmp_path, lead, is_contained):
    builder = ResultsBuilder(np.full(40, 500), benchmark="shanghai_a")
    builder.add_seeds("bm_count", 80)
    builder.add_seeds("dm_count", 80 + lead)
    row = get_rows(builder, tmp_path)[0]
    assert row["published_effect"] == pytest.approx(57.3 - 59.7)
    assert row["test_set_contains_published"] is is_contained


def test_epoch_times_are_paired_by_turn_within_each_session(builder, tmp_path):
    drifting_seconds = np.array([4, 5, 90])
    for session, factor in (("a", 0.5), ("b", 3.0)):
        builder.add_timed_run("bm_count", factor * drifting_seconds, session)
        builder.add_timed_run("dm_count", drifting_seconds, session)
    rows = [row for row in get_rows(builder, tmp_path) if row["metric"] == "epoch_seconds"]
    assert [row["effect"] for row in rows] == pytest.approx([0.5, 3])
    assert rows[0]["verdict"] == "contradicted"


@pytest.mark.parametrize("sessions", [("first", "later"), (None, None)])
def test_timings_not_known_to_be_interleaved_give_no_verdict(builder, tmp_path, sessions):
    builder.add_timed_run("dm_count", [10, 10.1, 9.9], sessions[0])
    builder.add_timed_run("bm_count", [3, 3.1, 2.9], sessions[1])
    assert get_verdicts(builder, tmp_path)[SPEED] == "not tested"


def test_much_larger_variation_of_the_leader_is_remarked(builder, tmp_path):
    builder.add_seeds("new", 50, deviation=10)
    builder.add_seeds("old", 90)
    assert "new varies far more between seeds" in get_rows(builder, tmp_path)[0]["remark"]
