"""Stages, searches and run IDs."""

from collections import Counter

import pytest

from tests.study.simulation import SimulatedCrashError, quadratic_objective, select_runs, simulate_study


def list_run_ids(plan):
    return [run.run_id for run in plan.iter_planned_runs()]


def test_methods_get_equal_budgets_and_start_from_their_own_values(tmp_path):
    plan, _ = simulate_study(tmp_path)
    bm_count, pixel = (select_runs(plan, method, stage="search", role="trial") for method in ("bm_count", "pixel"))
    assert len(bm_count) == len(pixel) == 8
    assert [bm_count[0].config.settings[name] for name in ("lam", "alpha", "beta")] == [2, 2, 3]
    assert bm_count[0].tags["searched"] == "method_lam,method_alpha,method_beta,train_lr"
    assert len({run.config.train.lr for run in pixel}) == 8


def test_only_final_runs_use_test_split_and_their_seeds_are_fresh(tmp_path):
    plan, _ = simulate_study(tmp_path)
    seeds = {}
    for run in plan.iter_planned_runs():
        assert run.config.test == (run.role not in ("trial", "confirm"))
        assert not run.config.stop_above or run.role == "trial"
        seeds.setdefault(run.role, set()).add(run.config.seed)
    assert len(seeds["trial"] | seeds["confirm"] | seeds["final"]) == 1 + 2 + 2


def test_search_improves_on_random_startup_trials_and_prunes(tmp_path):
    plan, _ = simulate_study(tmp_path, "search.trials=40", "stages=[search, compare]", "methods=[bm_count]")
    trials = select_runs(plan, role="trial")
    assert Counter(map(plan.tracker.get_status, trials))["pruned"] > 15
    best_startup_mae = min(quadratic_objective(run.config) for run in trials[:4])
    assert quadratic_objective(select_runs(plan, role="final")[0].config) < 10.1 < best_startup_mae


def test_confirmation_seeds_overrule_trial_that_won_by_its_seed(tmp_path):
    def seed_biased_objective(config):
        is_initial = config.train.lr == 0.005
        return quadratic_objective(config) + (-5 if config.seed == 10_000 else 50) * is_initial

    plan, _ = simulate_study(tmp_path, "search.early_stopping=false", objective=seed_biased_objective)
    assert 0 in {run.tags["trial"] for run in select_runs(plan, stage="search", role="confirm")}
    (chosen,) = select_runs(plan, stage="search", role="trial", chosen=True)
    assert chosen.tags["trial"] != 0
    assert {run.config.train.lr for run in select_runs(plan, stage="compare")} == {chosen.config.train.lr}


def test_sampler_learns_to_avoid_divergence(tmp_path):
    def diverge_above_lr_threshold(config):
        return None if config.train.lr > 0.004 else quadratic_objective(config)

    overrides = "search.trials=40", "methods=[count_only]", "stages=search"
    plan, _ = simulate_study(tmp_path, *overrides, objective=diverge_above_lr_threshold)
    late_trials = select_runs(plan, "count_only", role="trial")[10:]
    assert Counter(map(plan.tracker.get_status, late_trials))["failed"] < 0.4 * len(late_trials)  # 60% at random


def test_given_settings_are_used_when_every_trial_diverges(tmp_path):
    plan, _ = simulate_study(tmp_path, objective=lambda config: 1.0 if config.test else None)
    finals = select_runs(plan, role="final")
    assert {(run.tags["tuned_on"], run.config.train.lr) for run in finals} == {("untuned", 0.005)}


@pytest.mark.parametrize("parallel", [1, 3])
def test_completion_order_and_restarts_do_not_change_study(tmp_path, parallel):
    override = f"search.parallel={parallel}"
    _, expected_ids = simulate_study(tmp_path / "uninterrupted", override)
    _, first_ids = simulate_study(tmp_path / "restarted", override, order_seed=1, max_run_count=7)
    _, remaining_ids = simulate_study(tmp_path / "restarted", override, order_seed=2)
    assert sorted(first_ids + remaining_ids) == sorted(expected_ids)
    assert simulate_study(tmp_path / "restarted", override)[1] == []


@pytest.mark.parametrize("parallel", [1, 3])
def test_transient_crash_has_no_lasting_effect_on_search(tmp_path, parallel):
    def crash_at_initial_params(config):
        if config.train.lr == 0.005 and not config.test:
            raise SimulatedCrashError
        return quadratic_objective(config)

    overrides = f"search.parallel={parallel}", "stages=[search, compare]", "search.trials=10"
    expected_plan, _ = simulate_study(tmp_path / "undisturbed", *overrides)
    disturbed_plan, _ = simulate_study(tmp_path / "disturbed", *overrides, objective=crash_at_initial_params)
    assert list_run_ids(disturbed_plan) != list_run_ids(expected_plan)
    assert list_run_ids(simulate_study(tmp_path / "disturbed", *overrides)[0]) == list_run_ids(expected_plan)


def test_changing_parallel_keeps_stored_proposals(tmp_path):
    simulate_study(tmp_path, "search.parallel=2")
    assert simulate_study(tmp_path, "search.parallel=1")[1] == simulate_study(tmp_path, "search.parallel=4")[1] == []


def test_run_shared_by_stages_is_trained_once(tmp_path):
    plan, trained_ids = simulate_study(tmp_path)
    assert len(trained_ids) == len(set(trained_ids))
    compared_ids = {run.run_id for run in select_runs(plan, stage="compare", noise_kind="none")}
    assert {run.run_id for run in select_runs(plan, variant="count, reg+, rank+")} == compared_ids
    assert compared_ids < {run.run_id for run in select_runs(plan, parameter="method_lam")}
    assert select_runs(plan, role="start")[0].run_id in compared_ids


@pytest.mark.parametrize(
    "override, is_new",
    [
        ("seeds=3", lambda config: config.seed == 2),
        ("methods=[dm_count, bm_count, pixel]", lambda config: config.method == "dm_count"),
        ("noise.drop=[0.2]", lambda config: config.noise.kind == "drop"),
        ("grid.model.width=[32, 16]", lambda config: config.model.width == 16),
    ],
)
def test_larger_study_trains_only_new_runs(tmp_path, override, is_new):
    simulate_study(tmp_path)
    plan, trained_ids = simulate_study(tmp_path, override)
    assert trained_ids and all(is_new(plan.tracker.requests[run_id].config) for run_id in trained_ids)


def test_longer_search_continues_from_earlier_trials(tmp_path):
    short_plan, _ = simulate_study(tmp_path / "extended")
    extended_plan, trained_ids = simulate_study(tmp_path / "extended", "search.trials=14")
    assert not set(list_run_ids(short_plan)) & set(trained_ids)
    assert list_run_ids(extended_plan) == list_run_ids(simulate_study(tmp_path / "direct", "search.trials=14")[0])


def test_run_id_depends_exactly_on_what_affects_result(tmp_path):
    def get_ids(*overrides, **options):
        return set(list_run_ids(simulate_study(tmp_path, "stages=compare", *overrides, **options)[0]))

    assert get_ids() == get_ids("data.path=/moved", "name=other", "resources.retries=9", "settings.bm_count.lam=2")
    assert get_ids() == get_ids("search.metric=game3")
    changes = "train.epochs=21", "model.width=8", "data.max_side=64", "model.depth=2", "train.optimiser=muon"
    for override in changes:
        assert not get_ids() & get_ids(override)
    assert not get_ids() & get_ids(dataset_content="relabelled")


def test_per_noise_search_tunes_on_each_noise_level(tmp_path):
    plan, _ = simulate_study(tmp_path, "search.per_noise=true", "stages=[search, compare]")
    assert Counter(run.config.noise.kind for run in select_runs(plan, role="trial")) == {"none": 8, "jitter": 8}
    tuned_on = {run.config.noise.kind: run.tags["tuned_on"] for run in select_runs(plan, role="final")}
    assert tuned_on == {"none": "given labels", "jitter": "this noise"}


def test_combined_noise_is_tagged_with_each_level(tmp_path):
    plan, _ = simulate_study(tmp_path, "stages=compare", "noise={}", "noise.jitter+drop(0.2)=[0.05]")
    row = select_runs(plan)[-1].to_row()
    assert (row["noise_kind"], row["noise_levels"]) == ("jitter+drop", '{"jitter": 0.05, "drop": 0.2}')


def test_adding_method_times_all_methods_together(tmp_path):
    def time_methods(methods, session):
        plan, _ = simulate_study(tmp_path, "stages=timing", f"methods={methods}")
        timed_runs = list(plan.cells[0].list_unfinished_timing_runs())
        for run in timed_runs:
            plan.tracker.store.write_record(run.run_id, {"status": "completed", "timing_session": session})
        return [run.config.method for run in timed_runs]

    assert time_methods("[pixel, bm_count]", "first") == ["pixel", "bm_count"]
    assert time_methods("[pixel]", "unused") == []
    assert time_methods("[pixel, bayesian]", "second") == ["pixel", "bayesian"]
    assert time_methods("[pixel, bm_count]", "third") == ["pixel", "bm_count"]  # they have records of two sessions
    assert time_methods("[pixel, bm_count]", "unused") == []
