"""Inputs and comparisons that the tests of the losses share."""

import json

import torch
from hypothesis import settings
from hypothesis import strategies as st

from tests.shared import shared

examples = settings(deadline=None, derandomize=True, database=None, max_examples=60)
seeds = st.integers(0, 2**31)


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def generate_points(sizes, height, width, seed=0, beyond=0):
    """A clustered crowd of each size, on an (H, W) map of 8-pixel cells and up to `beyond` pixels outside it."""
    extent, rng = torch.tensor([width, height]) * 8 + 2 * beyond, create_generator(seed)
    return [torch.rand(size, 2, generator=rng) ** 2 * extent - beyond for size in sizes]


def generate_densities(batch, height, width, seed=0):
    """Maps that are zero in half of their cells, as after a ReLU."""
    return torch.randn(batch, height, width, generator=create_generator(seed)).relu() / 4


def load_golden_losses(name):
    """The file's values, its maps, and its points."""
    values = json.loads(shared(f"golden/losses_{name}.json").read_text())
    points = [torch.tensor(tensor).reshape(-1, 2) for tensor in values["points"]]
    return values, torch.tensor(values["density"], requires_grad=True), points


def compute_gradient(value, tensor):
    return torch.autograd.grad(value, tensor, retain_graph=True)[0]


def assert_close(actual, expected, tolerance=1e-5, floor=1e-30):
    """Relative to the largest expected value, or to `floor`."""
    actual, expected = (torch.as_tensor(tensor).detach().cpu().double() for tensor in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * max(expected.abs().max(), floor))


def assert_same_loss(loss_function, reference, output, *labels, tolerance=1e-5, **settings):
    """Every term, and the total's gradient on `output`, against the reference in float64."""
    single, double = output.clone().requires_grad_(), output.cpu().double().requires_grad_()
    actual, expected = loss_function(single, *labels, **settings), reference(double, *labels, **settings)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, floor=1)
    assert_close(
        compute_gradient(actual["total"], single), compute_gradient(expected["total"], double), tolerance, floor=1
    )
