"""The Bayesian loss the usual way: a loop over images, each with a dense points × cells posterior."""

import torch

from tests.reference.maps import compute_squared_distances
from trainable.profiling.phase_timer import time_phase


def bayesian_loss(density, points, shorter_sides, targets=None, *, sigma=8.0, background_ratio=0.15, stride=8):
    total = density.new_zeros(())
    for image, image_points in enumerate(points):
        if len(image_points) == 0:
            total = total + density[image].sum().abs()
            continue
        with time_phase("assignment"):
            squared = compute_squared_distances(image_points, density[image], stride)
            background = (float(shorter_sides[image]) * background_ratio - squared.amin(0, keepdim=True).sqrt()) ** 2
            posterior = torch.cat([squared, background]).div_(-2 * sigma**2).softmax(0)
        expected = density.new_zeros(len(image_points) + 1)
        expected[:-1] = 1 if targets is None else targets[image]
        total = total + (expected - posterior @ density[image].flatten()).abs().sum()
    total = total / len(density)
    return {"total": total, "expected_count": total}
