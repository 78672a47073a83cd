"""Half batches against whole ones."""

from dataclasses import dataclass

import pytest
import torch

from tests.trainable.configs import build_trainer
from trainable.methods import METHODS
from trainable.training.overlap import backpropagate_halves, can_split_batches

CUDA = pytest.param(
    "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("method", ["bm_count", "hungarian"])
@pytest.mark.parametrize("batch_size", [2, 7])
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_halves_give_the_terms_and_the_gradient_of_the_whole_batch(device, method, batch_size, is_sparse):
    trainer = build_trainer(device, method=method, train={"batch_size": batch_size, "mixed_precision": False})
    trainer.train_epoch(0, max_steps=3)
    network = trainer.network.eval()  # fixes the batch statistics
    inputs, labels = next(trainer.crop_loader.iter_epoch(1))
    if is_sparse:  # one half has no points
        labels.points[1:] = [points[:0] for points in labels.points[1:]]
    assert labels.point_count

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected_output = network(inputs)
        expected_terms = trainer.method.loss(expected_output, labels)
        expected_gradients = torch.autograd.grad(expected_terms["total"], list(network.parameters()))
        terms, output = backpropagate_halves(trainer.training_state, trainer.method, inputs, labels)

    assert list(terms) == list(expected_terms)
    torch.testing.assert_close(
        terms, {name: term.detach() for name, term in expected_terms.items()}, rtol=1e-4, atol=1e-6
    )
    torch.testing.assert_close(output.sum(0), expected_output.detach().sum(0), rtol=1e-4, atol=1e-4)
    for (name, parameter), expected in zip(network.named_parameters(), expected_gradients, strict=True):
        assert (parameter.grad - expected).norm() <= 1e-3 * expected.norm(), name


@pytest.mark.parametrize("method", ["bm_count", "hungarian"])
def test_training_in_halves_follows_training_in_whole_batches(method, monkeypatch):
    train = {"crop": 32, "batch_size": 5, "lr": 1e-5}  # the last batch has one crop
    changes = {
        "method": method,
        "model": {"frozen": True},
        "train": train,
        "settings": {"count_floor": 0},
        "data": {"synthetic": 10},
    }
    whole, split = build_trainer(**changes), build_trainer(**changes)
    assert len(split.crop_loader.images) == 6
    monkeypatch.setattr(split, "_should_split_batches", lambda: True)
    for epoch in range(2):
        assert split.train_epoch(epoch) == pytest.approx(whole.train_epoch(epoch), rel=1e-3)


def test_batches_stay_whole_where_a_layer_or_the_loss_may_mix_images():
    @dataclass(frozen=True)
    class MaximumLoss(METHODS["bm_count"]):
        def loss(self, output, labels):
            return {"total": output.max()}

    network = build_trainer().network
    assert not can_split_batches(network.train(), METHODS["bm_count"]())
    assert can_split_batches(network.eval(), METHODS["bm_count"]())
    assert not can_split_batches(network, MaximumLoss())
    assert not can_split_batches(network, METHODS["bm_count"](matching=False))
    assert not can_split_batches(network, METHODS["dm_count"]())
