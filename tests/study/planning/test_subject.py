"""The ablation, the sensitivity sweep and the claims of a study's subject."""

import pytest

from tests.study.simulation import select_runs, simulate_study

SUBCLASS_PLUGIN = """
from trainable.methods.bm_count import BMCount

class Mine(BMCount):
    name = "mine"
"""


def test_ablation_retunes_lr_when_inherited_lr_diverges(tmp_path):
    def diverge_without_rank_loss(config):
        return None if not config.settings["rank"] and config.train.lr >= 0.005 else 1.0

    overrides = "stages=ablation", "ablation.trials=6", "methods=bm_count"
    plan, _ = simulate_study(tmp_path, *overrides, objective=diverge_without_rank_loss)
    assert {plan.tracker.get_status(run) for run in select_runs(plan, role="final")} == {"completed"}
    assert len({run.tags["variant"] for run in select_runs(plan, role="final")}) == 5


def test_subclass_inherits_variants_sensitivity_and_display_name(tmp_path):
    (tmp_path / "mine.py").write_text(SUBCLASS_PLUGIN)
    overrides = f"plugins={tmp_path}/mine.py", "methods=[bm_count, mine]", "subject=mine", "sensitivity={}"
    plan, _ = simulate_study(tmp_path, *overrides, "stages=[compare, ablation, sensitivity]", "ablation.trials=0")
    assert len({run.tags["variant"] for run in select_runs(plan, "mine", stage="ablation")}) == 5
    assert len({run.tags["parameter"] for run in select_runs(plan, "mine", stage="sensitivity")}) == 3
    assert {run.stage for run in select_runs(plan, "bm_count")} == {"compare"}
    metadata = plan.design.metadata
    assert [method["display_name"] for method in metadata["methods"].values()] == ["BM-Count", "BM-Count (mine)"]
    assert {tuple(claim["baselines"]) for claim in metadata["claims"]} == {("bm_count",)}


def test_variant_keeps_its_overrides_fixed_while_other_settings_are_retuned(tmp_path):
    variants = "ablation.variants={no_transport: {transport_weight: 0}, narrow: {model.width: 8, lr: 1e-3}}"
    plan, _ = simulate_study(tmp_path, "methods=[dm_count]", "sensitivity={}", variants)
    no_transport, narrow = (select_runs(plan, "dm_count", variant=name) for name in ("no_transport", "narrow"))
    assert {run.config.settings["transport_weight"] for run in no_transport} == {0}
    assert no_transport[0].tags["searched"] == "method_variation_weight,train_lr"
    assert {(run.config.model.width, run.config.train.lr) for run in narrow} == {(8, 0.001)}
    full_ids = [run.run_id for run in select_runs(plan, "dm_count", variant="full")]
    assert full_ids == [run.run_id for run in select_runs(plan, "dm_count", stage="compare", noise_kind="none")]


@pytest.mark.parametrize(
    "key, values, column, expected",
    [
        ("train.crop", "[32, 64]", "train_crop", ["64", "32"]),  # 64 is the study's own value, and is listed once
        ("train.optimiser", "[muon]", "train_optimiser", ['"adam"', '"muon"']),
        ("train.lr", "[1e-3]", "train_lr", ["0.005", "0.001"]),
        ("sigma", "[4]", "method_sigma", ["8.0", "4.0"]),
    ],
)
def test_sensitivity_varies_any_setting(tmp_path, key, values, column, expected):
    overrides = "methods=pixel", "stages=sensitivity", "sensitivity={seeds: 1}", f"sensitivity.{key}={values}"
    runs = select_runs(simulate_study(tmp_path, *overrides)[0], "pixel")
    assert [(run.tags["parameter"], run.tags["parameter_value"]) for run in runs] == [(column, x) for x in expected]
    assert len({run.run_id for run in runs}) == 2
