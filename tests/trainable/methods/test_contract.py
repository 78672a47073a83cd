"""One contract for every method."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.trainable.configs import build_small_config, build_trainer, drop_timings
from tests.trainable.scenes import write_scenes
from trainable import fit
from trainable.data.loading import load_data
from trainable.methods import METHODS
from trainable.methods.bm_count import BMCount
from trainable.methods.hungarian import Hungarian

LONGER = {"data": {"synthetic": 120}, "model": {"width": 32}, "train": {"epochs": 20, "validate_every": 20}}


def compute_mean_baseline_mae(config):
    splits = load_data(config.data).splits
    mean = np.mean([len(sample.points) for sample in splits["train"]])
    return np.mean([abs(len(sample.points) - mean) for sample in splits["test"]])


@pytest.mark.parametrize("name", METHODS)
def test_method_gives_a_loss_a_count_map_and_heads(name):
    trainer = build_trainer(method=name, train={"batch_size": 7})  # in an even batch the count errors' signs can cancel
    inputs, labels = next(trainer.crop_loader.iter_epoch(0))
    labels.parameters = trainer.network.loss_parameters
    output = trainer.network(inputs)
    terms = trainer.method.loss(output, labels)
    assert all(term.shape == () and term.isfinite() for term in terms.values())
    terms["total"].backward()
    without_gradient = [key for key, parameter in trainer.network.named_parameters() if not parameter.grad.any()]
    # The synthetic images have one height, so the kernel's dependence on it gets no gradient.
    assert without_gradient == (["loss_parameters.height_slopes"] if name == "noise_aware" else [])

    count_map = trainer.method.count_map(output.detach())
    assert count_map.shape == (7, 8, 8) and count_map.min() >= 0
    assert trainer.method.locate(output.detach()[:1]).shape == (round(float(count_map[0].sum())), 2)
    for setting, (low, high) in trainer.method.search_space().items():
        assert 0 < low <= getattr(trainer.method, setting) <= high


@pytest.mark.parametrize("name", METHODS)
def test_seed_gives_the_same_numbers_twice(name):
    config = build_small_config(method=name, noise={"kind": "jitter", "level": 0.05}, train={"epochs": 2})
    first = fit(config, "cpu")
    assert first.status == "completed"
    assert drop_timings(first) == drop_timings(fit(config, "cpu"))


def test_another_seed_gives_other_numbers():
    assert fit(build_small_config(seed=0)).test_mae != fit(build_small_config(seed=1)).test_mae


@pytest.mark.parametrize("name", METHODS)
def test_method_beats_the_mean_count(name):
    config = build_small_config(method=name, **LONGER)
    assert fit(config).test_mae < 0.75 * compute_mean_baseline_mae(config)


@pytest.mark.parametrize(
    "name, variant", [(name, variant) for name, method in METHODS.items() for variant in method.ablation_variants]
)
def test_ablation_variant_beats_the_mean_count(name, variant):
    config = build_small_config(method=name, settings=METHODS[name].ablation_variants[variant], **LONGER)
    assert fit(config).test_mae < compute_mean_baseline_mae(config)


@pytest.mark.parametrize("name", METHODS)
def test_training_recovers_from_an_output_that_is_negative_everywhere(name):
    """A ReLU would return no gradient from here. BM-Count's count is negative where class 0 dominates."""
    trainer = build_trainer(method=name, train={"epochs": 30, "lr": 0.01})
    trainer.network.output.bias.data[0] += 3 if name == "bm_count" else -3
    inputs, labels = next(trainer.crop_loader.iter_epoch(0))
    labels.parameters, output = trainer.network.loss_parameters, trainer.network(inputs)
    (count_gradient,) = torch.autograd.grad(trainer.method.count_map(output).sum(), output)
    assert count_gradient.abs().sum(1).min() > 0
    for _ in range(12):
        trainer.run_epoch()
    assert trainer.result is None and trainer.history[-1]["counted_share"] > 0.1


@pytest.mark.parametrize("name", ["bm_count", "bayesian"])
def test_absolute_error_loss_does_not_collapse_on_sparse_jittered_labels(name, tmp_path):
    """Zero is these losses' best prediction here. Without the count floor they reach it and fail."""
    data, noise = write_scenes(tmp_path, "sparse", 60), {"kind": "jitter", "level": 0.1}
    config = build_small_config(
        method=name, data=data, noise=noise, train={"epochs": 60, "lr": 0.01, "validate_every": 60}
    )
    result = fit(config)
    assert result.status == "completed" and min(row["counted_share"] for row in result.history[-5:]) > 0.01
    assert fit(replace(config, settings={"count_floor": 0})).history[-1]["counted_share"] < 0.01


def test_relu_output_that_is_negative_everywhere_gets_no_gradient():
    output = torch.full((1, 1, 2, 2), -1.0, requires_grad=True)
    assert not torch.autograd.grad(METHODS["pixel"](activation="relu").count_map(output).sum(), output)[0].any()


def test_all_methods_get_the_same_labels_crops_and_start():
    tensors_by_method = []
    for name in METHODS:
        trainer = build_trainer(method=name, seed=3, noise={"kind": "jitter", "level": 0.1})
        batches = list(trainer.crop_loader.iter_epoch(1))
        tensors_by_method.append(
            [inputs for inputs, _ in batches]
            + [points for _, labels in batches for points in labels.points]
            + [*trainer.network.backbone.parameters(), *trainer.network.head.parameters()]
        )
    for other in tensors_by_method[1:]:
        assert all(torch.equal(expected, actual) for expected, actual in zip(tensors_by_method[0], other, strict=True))
    clean = build_trainer(seed=3)
    assert not torch.equal(next(clean.crop_loader.iter_epoch(1))[1].points[0], batches[0][1].points[0])


@pytest.mark.parametrize("term", ["count", "rank", "regression"])
def test_switch_takes_its_term_out_of_the_total(term):
    trainer = build_trainer(method="bm_count")
    inputs, labels = next(trainer.crop_loader.iter_epoch(0))
    terms = BMCount(**{term: False}, warmup=0).loss(trainer.network(inputs).detach(), labels)
    weights = {"count": 1, "rank": 2, "regression": 3}
    assert terms["total"] == pytest.approx(sum(weights[name] * terms[name] for name in weights if name != term))


def test_setting_that_is_switched_off_is_not_searched():
    assert set(BMCount(rank=False).search_space()) == {"lam", "beta"}
    assert set(BMCount(matching=False).search_space()) == {"alpha", "beta"}
    assert not BMCount(rank=False, regression=False).search_space()


def test_candidate_lies_in_its_cell():
    output = torch.zeros(1, 12, 3, 5)
    output[:, :4] = -20
    output[0, 1, 2, 4], output[0, 6:8, 2, 4] = 20, torch.tensor([0.75, 0.25])
    assert Hungarian().locate(output).tolist() == [[4 * 8 + 6, 2 * 8 + 2]]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", METHODS)
def test_method_learns_on_a_gpu_with_mixed_precision(name):
    config = build_small_config(method=name, **LONGER)
    assert fit(config, "cuda").test_mae < 0.75 * compute_mean_baseline_mae(config)
