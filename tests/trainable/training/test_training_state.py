"""Optimizers, the backbone's learning rate, gradient clipping and exact resumption."""

import pytest
import torch

from tests.trainable.configs import build_trainer
from trainable import register_optimizer
from trainable.registry import OPTIMIZERS
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors

BUILTIN_OPTIMIZERS = list(OPTIMIZERS)


def compute_first_step(**train):
    """Return each parameter's change in one step."""
    trainer = build_trainer(train={"schedule": "constant", "weight_decay": 0} | train)
    initial = {name: value.detach().clone() for name, value in trainer.network.named_parameters()}
    trainer.train_epoch(0, max_steps=1)
    return {name: value.detach() - initial[name] for name, value in trainer.network.named_parameters()}


@pytest.mark.parametrize("name", BUILTIN_OPTIMIZERS)
def test_optimizer_lowers_the_loss_and_resumes_exactly(name):
    train = {"optimiser": name, "backbone_lr_factor": 0.5, "clip_norm": 5, "augment": {"scale": {}}, "average": 0.3}
    changes = {"method": "noise_aware", "model": {"width": 24}, "train": train}
    uninterrupted, resumed = build_trainer(**changes), build_trainer(**changes)
    initial_loss = build_trainer(**changes).train_epoch(0, max_steps=1)["loss_total"]
    uninterrupted.run_epoch()
    state, metadata = deserialize_tensors(
        serialize_tensors(uninterrupted.state_dict(), {"history": uninterrupted.history}), "checkpoint"
    )
    resumed.load_state_dict(state, metadata["history"])
    for trainer in (uninterrupted, resumed):
        while not trainer.result:
            trainer.run_epoch()
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    assert resumed.train_epoch(0, max_steps=1)["loss_total"] < initial_loss


def test_backbone_lr_factor_scales_only_the_backbones_step():
    full, reduced = compute_first_step(), compute_first_step(backbone_lr_factor=0.1)
    for name, step in full.items():
        torch.testing.assert_close(
            reduced[name], step * (0.1 if name.startswith("backbone.") else 1), atol=1e-6, rtol=0
        )


def test_clipping_bounds_the_step_of_a_registered_optimizer():
    register_optimizer("plain_sgd")(lambda parameters, lr, weight_decay: torch.optim.SGD(parameters.values(), lr))
    steps = compute_first_step(optimiser="plain_sgd", lr=0.5, clip_norm=0.02)
    assert float(torch.cat([step.flatten() for step in steps.values()]).norm()) == pytest.approx(0.01, rel=1e-3)
