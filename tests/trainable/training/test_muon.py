import pytest
import torch

from tests.trainable.configs import build_small_config
from trainable.data.loading import load_data
from trainable.training.muon import MOMENTUM, STEP_SIZE, Muon, is_muon_parameter
from trainable.training.trainer import Trainer


@pytest.mark.parametrize("shape", [(24, 40, 1, 1), (24, 20, 3, 3), (48, 20, 1, 1)])
def test_steps_equal_pytorchs_on_the_flattened_weight(shape):
    torch.manual_seed(0)
    actual = torch.zeros(shape).contiguous(memory_format=torch.channels_last)
    expected = torch.zeros(shape).flatten(1)
    tall = max(1, expected.shape[0] / expected.shape[1]) ** 0.5  # PyTorch scales the rate by this
    optimizers = Muon([actual], 0.01, 0), torch.optim.Muon([expected], 0.01 * STEP_SIZE / tall, 0, MOMENTUM)
    for _ in range(4):
        gradient = torch.randn(shape)
        actual.grad, expected.grad = torch.empty_like(actual).copy_(gradient), gradient.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual.flatten(1) - expected).norm() < 0.03 * expected.norm()  # theirs is in bfloat16


def test_every_weight_is_trained_by_one_optimizer():
    config = build_small_config(model={"width": 24, "depth": 2}, train={"optimiser": "muon"})
    trainer = Trainer(config, load_data(config.data), torch.device("cpu"))
    adam, muon = (optimizer.param_groups[0]["params"] for optimizer in trainer.training_state.optimizers.values())
    assert [tuple(weight.shape[:2]) for weight in muon] == [(32, 24), (24, 32), (24, 24), (24, 24)]
    before = [weight.detach().clone() for weight in trainer.network.parameters()]
    assert len(adam) + len(muon) == len(before)
    trainer.run_epoch()
    assert not any(map(torch.equal, before, trainer.network.parameters()))


def test_output_layer_is_left_to_adam_whatever_its_width():
    weight = torch.zeros(32, 32, 1, 1)
    assert is_muon_parameter("head.0.weight", weight) and not is_muon_parameter("output.weight", weight)
