import pandas as pd
import pytest
import yaml

from analysis import figures, protocol, tables
from analysis.reporting.tuned_configs import build_tuned_configs
from analysis.searches import Distribution, rank_trials
from tests.analysis.results_builder import ResultsBuilder, add_typed_search


def test_pruned_trials_rank_behind_completed_ones_and_failed_ones_last():
    trials = pd.DataFrame(
        [("failed", 1, 9), ("pruned", 2, 3), ("pruned", 50, 6), ("completed", 90, 9), ("completed", 80, 9)],
        columns=["status", "objective", "epochs_done"],
    )
    assert rank_trials(trials).tolist() == [100, 75, 50, 25, 0]
    assert rank_trials(trials, higher_is_better=True).tolist() == [100, 75, 50, 0, 25]


@pytest.mark.parametrize(
    ("distribution", "value", "edge"),
    [
        (Distribution("float", 0.01, 100, log=True), 1, None),
        (Distribution("float", 0.01, 100), 1, "low"),
        (Distribution("float", 0.01, 100, log=True), 70, "high"),
        (Distribution("int", 1, 8), 8, "high"),
        (Distribution("int", 1, 8), 7, None),
        (Distribution("int", 0, 1), 1, None),
        (Distribution("categorical", choices=(1, 2)), 1, None),
        (Distribution(log=True), 1, None),
    ],
)
def test_edge_is_measured_on_the_ranges_own_scale(distribution, value, edge):
    assert distribution.get_edge(value) == edge


@pytest.mark.parametrize(("metric", "sign"), [("mae", 1), ("f1_8px", -1)])
def test_integer_linear_and_categorical_settings_keep_their_types(tmp_path, metric, sign):
    builder = ResultsBuilder([1], search_metric=metric)

    def objective(params):
        return 50 + sign * (20 * (params["train.optimiser"] != "muon") - params["side"] + params["train.average"])

    best = add_typed_search(builder, "blocks", objective, trial_count=60)
    results = builder.load(tmp_path)
    row = tables.chosen_settings(results).frame.iloc[0]
    assert row.settings == f"side = 8, train.average = {best['train.average']:.3g}, train.optimiser = muon"
    assert "side (high)" in row.at_edge and "blocks (side high" in protocol.describe_search_limits(results)
    settings = yaml.safe_load(build_tuned_configs(results)["clean"])["settings"]["blocks"]
    assert settings == best and type(settings["side"]) is int
    importances = tables.importance(results).frame.sort_values("importance")
    assert importances.setting.tolist() == ["train.average", "side", "train.optimiser"]
    (ax,) = figures.contours(results).axes
    assert ([label.get_text() for label in ax.get_xticklabels()], ax.get_ylabel()) == (["adam", "muon", "null"], "side")
    best_so_far = figures.search_progress(results).axes[0].lines[0].get_ydata()
    assert list(best_so_far)[-1] == pytest.approx(objective(best))


def test_fit_without_predictive_power_is_not_drawn(tmp_path):
    builder = ResultsBuilder([1])
    add_typed_search(builder, "blocks", lambda params: builder.rng.uniform(40, 50), trial_count=60)
    results = builder.load(tmp_path)
    assert tables.importance(results).frame.explained[0] < 0.25
    assert figures.contours(results) is None and figures.importance(results) is None


def test_chosen_settings_show_the_confirmation_runs(tmp_path):
    builder = ResultsBuilder([1])
    builder.defaults = {"stage": "search", "searched": "method_lam", "role": "trial"}
    builder.add_run("bm_count", trial=0, method_lam=2.0, val_mae=5)
    builder.add_run("bm_count", trial=1, method_lam=0.5, val_mae=6, chosen=True)
    builder.add_run("bm_count", trial=2, method_lam=9.0, status="failed")
    for seed, val_mae in ((7, 8), (8, 10)):
        builder.add_run("bm_count", seed, role="confirm", trial=1, method_lam=0.5, val_mae=val_mae, chosen=True)
    (row,) = tables.chosen_settings(builder.load(tmp_path)).format_rows()
    assert row == ["BM-Count", "clean", "λ = 0.5", "9.00 ± 1.41", "2", "3", "0", "1"]
