import subprocess
import sys

import pytest
import torch

from trainable.registry import OPTIMIZERS


@pytest.mark.parametrize(("name", "reference_class"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_updates_and_state_equal_those_of_pytorch(name, reference_class):
    torch.manual_seed(0)
    expected = [torch.randn(4, 3, requires_grad=True), torch.randn(5, requires_grad=True)]
    actual = {str(index): value.detach().clone().requires_grad_() for index, value in enumerate(expected)}
    reference, optimizer = (
        reference_class(expected, 0.1, weight_decay=0.2, fused=True),
        OPTIMIZERS[name](actual, 0.1, 0.2),
    )
    for step in range(6):
        if step == 3:  # continues from the state that PyTorch's optimizer stores
            optimizer = OPTIMIZERS[name](actual, 0.1, 0.2)
            optimizer.load_state_dict(reference.state_dict())
        for stepper, parameters in ((reference, expected), (optimizer, list(actual.values()))):
            stepper.param_groups[0]["lr"] = 0.1 / (1 + step)
            sum(value.sin().sum() for value in parameters[: 1 + step % 2]).backward()  # one has no gradient at times
            stepper.step()
            stepper.zero_grad()
        torch.testing.assert_close(list(actual.values()), expected, rtol=0, atol=0)
    torch.testing.assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"], rtol=0, atol=0)


def test_training_on_a_cpu_does_not_import_the_compiler():
    code = "from tests.trainable.configs import *; build_trainer().run_epoch(); import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch.optim" in modules
    assert "torch._dynamo" not in modules
