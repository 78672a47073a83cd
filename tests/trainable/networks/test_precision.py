import numpy as np
import pytest
import torch

from tests.trainable.configs import build_small_config
from trainable import fit
from trainable.data.loading import load_data
from trainable.networks import precision
from trainable.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.fixture(params=[False, True], ids=["trainable", "frozen"])
def build_config(request, monkeypatch):
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda: True)  # emulated where the processor lacks it
    return lambda name: build_small_config(model={"frozen": request.param, "precision": name})


def get_test_counts(result):
    return np.array([row["predicted_count"] for row in result.predictions if row["split"] == "test"])


def test_bfloat16_changes_counts_only_by_rounding(build_config):
    config = build_config("float32")
    data = load_data(config.data)
    exact, mixed = Trainer(config, data, CPU), Trainer(build_config("bfloat16"), data, CPU)
    while not exact.result:
        exact.run_epoch()
    mixed.load_evaluation_weights(exact.get_evaluation_weights())
    counts, expected = (
        [row["predicted_count"] for row in mixed.evaluate_split("test").predictions],
        get_test_counts(exact.result),
    )
    assert not np.array_equal(counts, expected)
    np.testing.assert_allclose(counts, expected, rtol=0.02)


def test_bfloat16_is_float32_on_a_processor_without_it(build_config, monkeypatch):
    fit(build_config("bfloat16"), "cpu")  # its cached features must not be reused below
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda: False)
    counts, expected = (get_test_counts(fit(build_config(name), "cpu")) for name in ("bfloat16", "float32"))
    np.testing.assert_array_equal(counts, expected)


def test_bfloat16_run_resumes_exactly_and_its_model_repeats_its_counts(build_config):
    config = build_config("bfloat16")
    data, expected = load_data(config.data), fit(config, "cpu")
    first, second = Trainer(config, data, CPU), Trainer(config, data, CPU)
    first.run_epoch()
    second.load_state_dict(first.state_dict(), first.history)
    while not second.result:
        second.run_epoch()
    np.testing.assert_array_equal(get_test_counts(second.result), get_test_counts(expected))
    counts = [expected.model.predict(sample.open()).count for sample in data.splits["test"]]
    np.testing.assert_allclose(counts, get_test_counts(expected), rtol=1e-6)
