"""Search spaces of every type, with every sampler."""

import json

import numpy as np
import pytest

from tests.study.simulation import select_runs, simulate_study

MIXED_SPACE = {
    "iterations": {"low": 10, "high": 200},
    "transport_weight": None,
    "variation_weight": None,
    "train.weight_decay": ["1e-6", "1e-2"],
    "train.average": {"low": 0, "high": 0.3, "log": False},
    "train.optimiser": {"choices": ["adam", "muon"]},
    "train.scales": {"choices": [[1], [0.5, 1]]},
    "train.crop": {"low": 32, "high": 96, "step": 16},
    "model.width": [8, 64],
}


def test_range_can_be_narrowed_or_fixed(tmp_path):
    plan, _ = simulate_study(tmp_path, "search.space.bm_count={lam: [1, 3], alpha: null}", "stages=search")
    settings = [run.config.settings for run in select_runs(plan, role="trial")]
    assert all(1 <= values["lam"] <= 3 and values["alpha"] == 2 for values in settings)


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc", "gp"])
def test_every_sampler_proposes_valid_values_of_every_type_across_restarts(tmp_path, sampler):
    overrides = [f"search.space.dm_count={json.dumps(MIXED_SPACE)}", f"search.sampler={sampler}", "search.trials=7"]
    overrides += ["methods=dm_count", "stages=[search, compare]"]
    simulate_study(tmp_path / "restarted", *overrides, max_run_count=3)
    plan, _ = simulate_study(tmp_path / "restarted", *overrides)
    configs = [run.config for run in select_runs(plan, "dm_count", role="trial")]
    assert {type(value) for c in configs for value in (c.settings["iterations"], c.model.width)} == {int}
    assert {config.train.optimiser for config in configs} == {"adam", "muon"}
    assert {config.train.scales for config in configs} == {(1.0,), (0.5, 1.0)}
    assert {32, 48, 64, 80, 96} >= {config.train.crop for config in configs} != {64}
    assert configs[0].train.average == 0 < max(config.train.average for config in configs) <= 0.3
    assert len({config.train.weight_decay for config in configs}) == 7

    (chosen,) = select_runs(plan, "dm_count", role="trial", chosen=True)
    final = select_runs(plan, "dm_count", role="final")[0].config
    assert (final.train, final.model, final.settings) == (
        chosen.config.train,
        chosen.config.model,
        chosen.config.settings,
    )
    direct_plan, _ = simulate_study(tmp_path / "direct", *overrides)
    assert [run.config for run in select_runs(direct_plan, "dm_count", role="trial")] == configs


def test_qmc_sampler_puts_one_trial_in_each_stratum(tmp_path):
    plan, _ = simulate_study(tmp_path, "methods=pixel", "stages=search", "search={trials: 9, sampler: qmc, lr_span: 3}")
    rates = np.array([run.config.train.lr for run in select_runs(plan, "pixel", role="trial")[1:]])
    assert sorted((8 * np.log(rates / (0.005 / 3)) / np.log(9)).astype(int)) == list(range(8))


def test_search_starts_from_first_choice_when_choices_exclude_given_value(tmp_path):
    space = "search.space.pixel.train.optimiser={choices: [muon, adamw]}"
    plan, _ = simulate_study(tmp_path, "methods=pixel", "stages=search", space)
    optimizers = [run.config.train.optimiser for run in select_runs(plan, "pixel")]
    assert optimizers[0] == "muon" and set(optimizers) == {"muon", "adamw"}


def test_setting_that_is_off_initially_can_be_searched(tmp_path):
    plan, _ = simulate_study(tmp_path, "methods=pixel", "stages=search", "search.space.pixel.train.clip_norm=[0.1, 9]")
    norms = [run.config.train.clip_norm for run in select_runs(plan, "pixel", role="trial")]
    assert norms[0] is None and all(0.1 <= norm <= 9 for norm in norms[1:])
