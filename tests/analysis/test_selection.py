import pytest

from analysis.selection import select_best_run
from tests.analysis.results_builder import ResultsBuilder, build_grid_results
from trainable.errors import UserError


def test_best_run_is_chosen_by_validation_and_not_by_test(tmp_path):
    builder = ResultsBuilder([10])
    builder.add_run("bm_count", 0, [0], val_mae=9, test_mae=0)
    best_of_method = builder.add_run("bm_count", 1, [5], val_mae=8, test_mae=5)
    best = builder.add_run("pixel", 0, [9], val_mae=7, test_mae=9)
    for tags in (
        {"status": "failed"},
        {"noise_kind": "drop", "noise_level": 0.1},
        {"stage": "ablation"},
        {"role": "trial"},
    ):
        builder.add_run("bm_count", 2, val_mae=1, **tags)
    results = builder.load(tmp_path)
    assert (select_best_run(results), select_best_run(results, "bm_count")) == (best, best_of_method)
    with pytest.raises(UserError, match="It has: bm_count, pixel"):
        select_best_run(results, "dm_count")


def test_without_validation_scores_the_search_decides_and_then_the_method_order(tmp_path):
    builder = ResultsBuilder([10])
    runs = {(method, seed): builder.add_run(method, seed, [1]) for method in ("pixel", "bayesian") for seed in (1, 0)}
    assert select_best_run(builder.load(tmp_path)) == runs["pixel", 0]

    chosen = {"stage": "search", "chosen": True}
    builder.add_run("pixel", role="trial", val_mae=6, **chosen)
    builder.add_run("bayesian", role="trial", val_mae=5, **chosen)
    builder.add_run("pixel", role="trial", val_mae=1, noise_kind="drop", noise_level=0.1, **chosen)
    builder.add_run("pixel", role="trial", val_mae=1, stage="search", chosen=False)
    builder.add_run("dm_count", role="trial", val_mae=1, **chosen)  # it has no model
    assert select_best_run(builder.load(tmp_path)) == runs["bayesian", 0]

    builder.add_run("bayesian", role="confirm", val_mae=6.5, **chosen)
    assert select_best_run(builder.load(tmp_path)) == runs["pixel", 0]


def test_study_without_a_model_is_refused(tmp_path):
    with pytest.raises(UserError, match="no trained model"):
        select_best_run(ResultsBuilder([1]).load(tmp_path))


def test_scores_on_different_datasets_are_not_compared(tmp_path):
    results = build_grid_results({"a": {"x": 10, "y": 20}, "b": {"x": 90, "y": 80}}).load(tmp_path)
    with pytest.raises(UserError, match="--cell with one of 'a', 'b'"):
        select_best_run(results)
    assert select_best_run(results, cell="b") == results.cells["b"].clean.query("method == 'y'").run_id.iloc[0]
