"""Grids, cross-validation and adaptive seeds."""

import random
from collections import Counter

import pytest

from tests.study.simulation import quadratic_objective, select_runs, simulate_study

GRID = "grid={model.width: [8, 16], dataset: {a: {}, b: {data.synthetic: 60, train: {crop: 32}}}}"


def test_every_stage_runs_in_each_cell_with_its_own_search(tmp_path):
    plan, _ = simulate_study(tmp_path, GRID, "search.trials=3")
    cell_ids = []
    for width in (8, 16):
        for dataset, expected in (("a", (40, 64)), ("b", (60, 32))):
            runs = select_runs(plan, grid_model_width=str(width), grid_dataset=dataset)
            assert len({run.stage for run in runs}) == 5
            configs = [run.config for run in runs]
            assert {(c.model.width, c.data.synthetic, c.train.crop, c.train.epochs) for c in configs} == {
                (width, *expected, 18)
            }
            cell_ids += {run.run_id for run in runs}
    assert len(cell_ids) == len(set(cell_ids))
    assert len({cell.dataset_id for cell in plan.cells}) == 2
    assert plan.list_searches()[0].name == "bm_count/model.width=8/dataset=a"


def test_cross_validation_searches_within_each_fold_and_times_once(tmp_path):
    overrides = "data.fold=all", "data.test_share=0.25", "stages=[search, compare, timing]", "search.trials=2"
    plan, _ = simulate_study(tmp_path, *overrides)
    assert all(run.tags["fold"] == run.config.data.fold for run in plan.iter_planned_runs())
    assert Counter(run.tags["fold"] for run in select_runs(plan, role="trial")) == dict.fromkeys(range(4), 2)
    assert len({run.run_id for run in select_runs(plan, stage="compare", seed=0, noise_kind="none")}) == 4
    assert [run.tags["fold"] for run in select_runs(plan, role="timed")] == [0]


def simulate_adaptive_study(directory, deviation, **options):
    def add_seed_noise(config):
        return quadratic_objective(config) + random.Random(f"{config.method} {config.seed}").gauss(0, deviation)

    claims = "claims=[{statement: Better, metric: mae}]"
    overrides = "stages=compare", "noise={}", "seeds={min: 3, max: 30, half_width: 0.8}", claims
    return simulate_study(directory, *overrides, objective=add_seed_noise, **options)


@pytest.mark.parametrize("deviation, expected", [(0.01, range(3, 7)), (1, range(7, 30)), (3, [30])])
def test_adaptive_seed_count_grows_with_variance_up_to_max(tmp_path, deviation, expected):
    plan, _ = simulate_adaptive_study(tmp_path, deviation)
    assert (seed_count := plan.cells[0].seed_count) in expected
    for method in ("bm_count", "pixel"):
        assert [run.config.seed for run in select_runs(plan, method)] == list(range(seed_count))


def test_adaptive_seed_count_is_independent_of_restarts(tmp_path):
    _, expected_ids = simulate_adaptive_study(tmp_path / "uninterrupted", 1)
    _, first_ids = simulate_adaptive_study(tmp_path / "restarted", 1, order_seed=1, max_run_count=9)
    _, remaining_ids = simulate_adaptive_study(tmp_path / "restarted", 1, order_seed=2)
    assert sorted(first_ids + remaining_ids) == sorted(expected_ids)
