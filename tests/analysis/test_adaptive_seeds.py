import numpy as np
import pytest

from analysis.adaptive_seeds import get_seed_count
from analysis.reference import resolve_claims

METHODS = {"new": "New", "old": "Old"}


def build_metadata(claims=None, **metadata):
    claims = resolve_claims(claims, subject="new", methods=METHODS, variants=["without"])
    return {"subject": "new", "full_variant": "full", "claims": claims} | metadata


def build_rows(seed_count, deviations, **tags):
    """Return the final runs of both methods, in which each metric has its own standard deviation over seeds."""
    return [
        {"stage": "compare", "role": "final", "method": method, "seed": seed, "status": "completed"}
        | {"noise_kind": "none", "noise_level": 0.0}
        | {
            metric: 50 + np.random.default_rng([index, seed]).normal(0, deviation)
            for metric, deviation in deviations.items()
        }
        | tags
        for index, method in enumerate(METHODS)
        for seed in range(seed_count)
    ]


def run_rule(deviations, metadata, seed_count=3):
    counts = [seed_count]
    while True:
        count = get_seed_count(build_rows(counts[-1], deviations), metadata, minimum=3, maximum=30, half_width=1.0)
        if count <= counts[-1]:
            return counts, count
        counts.append(count)


@pytest.mark.parametrize(("deviation", "expected"), [(0.01, [3]), (10, [3, 5, 8, 12, 18, 27, 30])])
def test_seed_count_grows_by_half_until_the_width_or_the_maximum(deviation, expected):
    assert run_rule({"mae": deviation}, build_metadata())[0] == expected


def test_only_the_claims_metrics_count():
    deviations = {"mae": 0.01, "game3": 10}
    assert run_rule(deviations, build_metadata([{"metric": "mae"}]))[1] == 3
    assert run_rule(deviations, build_metadata([{"metric": "game3"}]))[1] == 30


def test_result_is_the_same_if_more_seeds_are_already_stored():
    _, count = run_rule({"mae": 0.7}, build_metadata())
    assert 3 < count < 30
    assert run_rule({"mae": 0.7}, build_metadata(), seed_count=30)[1] == count


def test_stage_with_its_own_seed_count_adds_no_seeds():
    rows = [
        row | {"variant": {"new": "full", "old": "without"}[row["method"]]}
        for row in build_rows(3, {"mae": 10}, stage="ablation")
    ]
    counts = [
        get_seed_count(
            rows, build_metadata([{"variants": ["without"]}], study_file=text), minimum=3, maximum=9, half_width=1
        )
        for text in ("ablation: {seeds: 3}", "ablation: {seeds: null}")
    ]
    assert counts == [3, 5]


def test_runs_that_all_failed_add_no_seeds():
    assert get_seed_count(build_rows(3, {}, status="failed"), build_metadata(), minimum=3, maximum=9, half_width=1) == 3
