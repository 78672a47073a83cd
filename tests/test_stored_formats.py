"""`stored/format-1` was written by the first release. Every later one must open it. Never regenerate it."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import analysis
from analysis import tables
from study import load_study
from study.execution.session import StudySession, create_backend
from study.output.model_export import open_model
from study.planning.design import build_design
from trainable.config import RunConfig
from trainable.data.loading import load_data
from trainable.run_request import RunContext, RunRequest
from trainable.storage.run_store import RunStore, get_model_name
from trainable.storage.safetensors_io import deserialize_tensors
from trainable.training.persistent_run import PersistentRun

STORED = Path(__file__).parent / "stored/format-1"
FINAL_RUN_ID = "4bb8c44c476685c1"


@pytest.fixture
def study():
    """The stored study, with the value that format 1 had for each setting whose default has changed."""
    return load_study(
        STORED / "study.yaml",
        {"settings.bm_count.activation": "relu", "settings.bm_count.count_floor": 0, "resources.device": "cpu"},
    )


def test_results_give_their_table():
    results = analysis.load(STORED)
    assert tables.accuracy(results).frame.mae.iloc[0] == pytest.approx(results.clean.test_mae.mean())
    assert len(results.history) and len(results.timings) and len(results.maps)


def test_records_and_proposals_finish_plan_with_same_ids(study):
    stored_runs, design = analysis.load(STORED).runs, build_design(study)
    session = StudySession(design, RunStore(STORED), create_backend(design, None))
    session.node = replace(session.node, hardware=stored_runs.hardware[0])  # a timing's ID includes it
    plan = session.build_plan(stores_proposals=False)
    assert [run.run_id for run in plan.list_runs_by_stage()] == list(stored_runs.run_id)
    assert plan.count_runs() == (4, 4) and FINAL_RUN_ID in plan.tracker.summaries


def test_model_counts_as_it_did(study):
    stored = analysis.load(STORED).test_predictions.iloc[0]
    sample = load_data(study.data).splits["test"][0]
    count = open_model(str(STORED), None, None).predict(sample.image).count
    assert count == pytest.approx(stored.predicted_count, rel=0.002)


def test_checkpoint_continues_to_stored_model(study, tmp_path):
    shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
    config = RunConfig.from_stored_dict(RunStore(STORED).read_record(FINAL_RUN_ID)["config"])
    request = RunRequest(FINAL_RUN_ID, config, analysis.load(STORED).dataset["fingerprint"], "random")
    run = PersistentRun(request, RunContext(str(tmp_path)))
    assert len(run.trainer.history) == 3
    run.run_epoch()
    name = get_model_name(FINAL_RUN_ID)
    actual, expected = (deserialize_tensors((root / name).read_bytes(), name)[0] for root in (tmp_path, STORED))
    # Without the optimizer's state, the steps would differ by about train.lr = 1e-3.
    torch.testing.assert_close(
        *({key: weights[key] for key in expected if "backbone" not in key} for weights in (actual, expected)),
        rtol=0,
        atol=2e-5,
    )
