import pytest
import torch

from tests.reference import pixel as reference
from tests.trainable.losses.cases import assert_close, assert_same_loss, generate_densities, generate_points
from trainable import pixel_loss
from trainable.losses.pixel import build_gaussian_map


@pytest.mark.parametrize(("sigma", "stride"), [(0.01, 8), (2.0, 8), (8.0, 8), (8.0, 4), (300.0, 8)])
def test_loss_follows_whole_gaussians(sigma, stride):
    points = generate_points([50, 0, 3], 9, 23, beyond=30)
    assert_same_loss(pixel_loss, reference.pixel_loss, generate_densities(3, 9, 23), points, sigma=sigma, stride=stride)


@pytest.mark.parametrize("sigma", [1e-3, 8, 1e6])
def test_each_point_sums_to_one_wherever_it_is(sigma):
    points = torch.tensor([[0.0, 0], [56, 40], [24, 8], [-500, 3], [1e30, 1e30]])
    assert_close(build_gaussian_map(points.split(1), (5, 7), sigma, 8).sum((1, 2)), torch.ones(5))


def test_x_is_the_column():
    assert build_gaussian_map([torch.tensor([[44.0, 12]])], (5, 7), 4, 8).argmax() == 1 * 7 + 5
