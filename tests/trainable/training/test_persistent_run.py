"""Checkpoints, records, and the detection of stale ones."""

import json
import sys
import threading
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import trainable
from trainable import RunConfig, fit
from trainable.data.loading import compute_dataset_fingerprint, load_data
from trainable.errors import NodeSetupError
from trainable.methods import METHODS
from trainable.networks.backbones import SmallBackbone
from trainable.networks.weights import compute_file_fingerprint, compute_weights_fingerprint
from trainable.plugins import attach_plugins, load_plugin
from trainable.registry import OPTIMIZERS
from trainable.run_request import RunContext, RunRequest
from trainable.storage.run_store import RunStore, get_model_name
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors
from trainable.training import persistent_run
from trainable.training.code_fingerprint import CodeFingerprinter
from trainable.training.persistent_run import PersistentRun
from trainable.training.record_validation import RecordValidator, RequiredWork

RUN_ID = "0123456789abcdef"
IMPORTING_PLUGIN = """
from trainable.methods.pixel import Pixel

class Scaled(Pixel):
    name = "scaled"
    def loss(self, output, labels):
        import study_test_helpers
        return {"total": super().loss(output, labels)["total"] * study_test_helpers.FACTOR}
"""
METRIC_PLUGIN = """
from trainable import register_metric

@register_metric("peak")
def compute_peak(image):
    return {factor} * image.count_map.max()
"""


def build_request(train=None, model=None, **values):
    config = RunConfig.from_dict(
        {
            "data": {"synthetic": 12},
            "model": {"backbone": "small", "weights": "random", "head": "light", "width": 16} | (model or {}),
            "train": {"epochs": 2, "lr": 2e-3, "batch_size": 4, "crop": 64, "validate_every": 2} | (train or {}),
            "method": "pixel",
        }
        | values
    )
    fingerprints = compute_dataset_fingerprint(load_data(config.data)), compute_weights_fingerprint(config.model)
    return RunRequest(RUN_ID, attach_plugins(config), *fingerprints)


def build_context(directory, *plugin_sources):
    return RunContext(str(directory), "cpu", torch.get_num_threads(), 0, plugin_sources)


def complete_run(request, context):
    run = PersistentRun(request, context)
    while not run.trainer.result:
        run.run_epoch()
    return RunStore(context.output_directory).read_record(RUN_ID)


def get_required_work(request, record, plugin_sources=()):
    return RecordValidator(plugin_sources).get_required_work(request, record, lambda key: True)


@pytest.fixture(autouse=True)
def start_new_worker():
    """Returns a function that forgets what a worker process caches about the code."""
    yield persistent_run._get_validator.cache_clear
    persistent_run._get_validator.cache_clear()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resuming_after_every_epoch_is_bit_exact(tmp_path, optimizer):
    request = build_request({"epochs": 6, "average": 0.2, "select": "best", "optimiser": optimizer}, method="bm_count")
    for epoch in range(6):
        run = PersistentRun(request, build_context(tmp_path))
        assert len(run.trainer.history) == epoch
        run.run_epoch()
        run.close()
    expected, record = fit(request.config, "cpu"), RunStore(tmp_path).read_record(RUN_ID)
    assert record["predictions"] == json.loads(json.dumps(expected.predictions))
    assert [row["loss_total"] for row in record["history"]] == [row["loss_total"] for row in expected.history]
    assert not list((tmp_path / "checkpoints").iterdir())


def test_training_continues_during_checkpoint_write_and_record_waits_for_it(tmp_path, monkeypatch):
    may_write, written_names, write = threading.Event(), [], RunStore.write

    def write_when_allowed(store, name, content):
        if name.startswith("checkpoints/"):
            assert may_write.wait(60)
            written_names.append(f"epoch {len(deserialize_tensors(bytes(content), name)[1]['history'])}")
        else:
            written_names.append(name.partition("/")[0])
        write(store, name, content)

    monkeypatch.setattr(RunStore, "write", write_when_allowed)
    run = PersistentRun(build_request({"epochs": 4}), build_context(tmp_path))
    for _ in range(3):
        run.run_epoch()
    assert not written_names
    threading.Timer(1, may_write.set).start()
    run.run_epoch()
    assert written_names == ["epoch 1", "models", "records"] and not list((tmp_path / "checkpoints").iterdir())


def test_failed_checkpoint_write_is_raised(tmp_path):
    (tmp_path / "checkpoints").write_text("a file where the directory belongs")
    with pytest.raises(OSError):
        complete_run(build_request(), build_context(tmp_path))


def test_library_reads_tensors_of_every_type_and_layout():
    tensors = {
        "flag": torch.tensor([True, False, True]),
        "step": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "half": torch.randn(3).bfloat16(),
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).requires_grad_(),
    }
    torch.testing.assert_close(safetensors.torch.load(serialize_tensors(tensors, {"é": 1})), tensors, rtol=0, atol=0)


def test_changed_data_is_rejected(tmp_path):
    with pytest.raises(NodeSetupError, match=r"data\.path=None has the fingerprint .* but had another"):
        PersistentRun(replace(build_request(), data_fingerprint="another"), build_context(tmp_path))


def test_each_quick_replacement_of_a_file_changes_its_fingerprint(tmp_path):
    fingerprints = set()
    for index in range(20):  # several fall into one tick of the file system's clock
        safetensors.torch.save_file({"value": torch.tensor([index])}, path := tmp_path / "weights.safetensors")
        fingerprints.add(compute_file_fingerprint(path))
    assert len(fingerprints) == 20


def test_replaced_weights_file_is_rejected(tmp_path):
    safetensors.torch.save_file(SmallBackbone().state_dict(), path := tmp_path / "weights.safetensors")
    request = build_request(model={"weights": str(path)})
    safetensors.torch.save_file(SmallBackbone().state_dict(), path)
    with pytest.raises(NodeSetupError, match=r"model\.weights=.* but had"):
        PersistentRun(request, build_context(tmp_path))


@pytest.mark.parametrize("method", METHODS)
def test_probe_of_every_method_is_repeatable_and_leaves_rng_unchanged(method):
    config, rng_state = build_request(method=method).config, torch.get_rng_state()
    fingerprint = json.loads(json.dumps(CodeFingerprinter().compute(config), allow_nan=False))
    assert torch.equal(torch.get_rng_state(), rng_state) and all(fingerprint["probe"].values())
    torch.manual_seed(1)
    assert CodeFingerprinter().compute(config) == fingerprint


@pytest.mark.parametrize("factor, expected", [(1.01, RequiredWork.TRAINING), (1 + 1e-5, RequiredWork.NONE)])
def test_edit_to_builtin_loss_outdates_record_but_rounding_does_not(tmp_path, monkeypatch, factor, expected):
    record, loss = complete_run(request := build_request(), build_context(tmp_path)), trainable.pixel_loss
    monkeypatch.setattr(trainable, "pixel_loss", lambda *a, **k: {"total": loss(*a, **k)["total"] * factor})
    assert get_required_work(request, record) == expected
    del record["code"]  # as in format 1
    assert get_required_work(request, record) == RequiredWork.NONE


def test_edit_to_indirect_import_outdates_record_and_checkpoint(tmp_path, monkeypatch, start_new_worker):
    (tmp_path / "study_test_helpers.py").write_text("from study_test_constants import FACTOR")
    (tmp_path / "study_test_constants.py").write_text("FACTOR = 1")
    monkeypatch.syspath_prepend(tmp_path)
    request = build_request(method="scaled", plugin=IMPORTING_PLUGIN)
    record = complete_run(request, build_context(tmp_path / "finished"))
    (unfinished_run := PersistentRun(request, build_context(tmp_path / "unfinished"))).run_epoch()
    unfinished_run.close()
    assert set(record["code"]["imports"]) == {"study_test_helpers", "study_test_constants"}
    assert get_required_work(request, record) == RequiredWork.NONE

    (tmp_path / "study_test_constants.py").write_text("FACTOR = 2")  # not imported again, so the probe is unchanged
    start_new_worker()
    assert get_required_work(request, record) == RequiredWork.TRAINING
    assert PersistentRun(request, build_context(tmp_path / "unfinished")).trainer.history == []
    for name in record["code"]["imports"]:
        del sys.modules[name]


def test_deleted_model_is_rebuilt_identically(tmp_path):
    complete_run(request := build_request(), context := build_context(tmp_path))
    model_path = tmp_path / get_model_name(RUN_ID)
    content = model_path.read_bytes()
    assert PersistentRun.reuse_record(request, context)
    model_path.unlink()
    assert not PersistentRun.reuse_record(request, context)
    complete_run(request, context)
    assert model_path.read_bytes() == content


def test_deleted_frozen_backbone_is_restored_without_training(tmp_path):
    record = complete_run(request := build_request(model={"frozen": True}), context := build_context(tmp_path))
    backbone_path = tmp_path / get_model_name(record["backbone"])
    content = backbone_path.read_bytes()
    backbone_path.unlink()
    assert PersistentRun.reuse_record(request, context) and backbone_path.read_bytes() == content


def test_added_and_edited_metric_is_computed_from_stored_model(tmp_path):
    request = build_request({"average": 0.5}, noise={"kind": "jitter", "level": 0.05})
    original = complete_run(request, build_context(tmp_path / "later"))
    for factor in (1, 2):
        load_plugin(source := METRIC_PLUGIN.format(factor=factor))
        expected = complete_run(request, build_context(tmp_path / f"direct-{factor}", source))
        assert PersistentRun.reuse_record(request, build_context(tmp_path / "later", source))
        record = RunStore(tmp_path / "later").read_record(RUN_ID)
        assert record["predictions"] == expected["predictions"] and record["predictions"][-1]["peak"] > 0
        assert record["history"] == original["history"]  # with its times, so nothing was trained
        assert get_required_work(request, record, plugin_sources=[source]) == RequiredWork.NONE
