"""DM-Count's loss (Wang et al., NeurIPS 2020): count, optimal transport and total variation."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from trainable.losses.inputs import check_positive, check_shape, nan_unless_finite, pack_points, to_device
from trainable.losses.sinkhorn import solve_sinkhorn
from trainable.profiling.phase_timer import time_phase


def dm_count_loss(
    density: Tensor,
    points: Sequence[Tensor],
    *,
    transport_weight: float = 0.1,
    variation_weight: float = 0.01,
    regularisation: float = 10.0,
    iterations: int = 100,
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return total = count + transport_weight·transport + variation_weight·variation.

    `transport` has the value of the plan's cost, summed over images, and the gradient that the dual gives.

    Args:
        density: The (B, H, W) non-negative predicted counts.
        points: For each image, its (n, 2) labels as (x, y) pixels.
        transport_weight: The weight of the optimal-transport term.
        variation_weight: The weight of the total variation between the normalized maps.
        regularisation: Sinkhorn's entropic regularization, in squared pixels.
        iterations: The number of Sinkhorn iterations.
        stride: The pixels along a cell's side.
    """
    check_shape("density", density, "B", "H", "W")
    check_positive(regularisation=regularisation, iterations=iterations, stride=stride)
    batch_size, height, width = density.shape
    packed = pack_points(points, batch_size)
    density = density.float()
    target = to_device(packed.build_count_map(height, width, stride).astype(np.float32), density.device)
    point_count = target.sum((1, 2), keepdim=True)
    mass = density.sum((1, 2), keepdim=True)
    probability = density / (mass + 1e-6)

    count = (mass - point_count).abs().mean()
    variation = (point_count * (probability - target / (point_count + 1e-6)).abs()).sum() / batch_size

    with time_phase("assignment"):
        dual, cost = solve_sinkhorn(probability.detach(), packed, regularisation, iterations, stride)
    detached, detached_mass = density.detach(), mass.detach()
    gradient = (dual * detached_mass - (detached * dual).sum((1, 2), keepdim=True)) / (detached_mass.square() + 1e-8)
    transport = cost + ((density - detached) * gradient).sum()

    total = count + transport_weight * transport + variation_weight * variation
    return {
        "total": nan_unless_finite(total, density, packed.is_finite),
        "count": count,
        "transport": transport,
        "variation": variation,
    }
