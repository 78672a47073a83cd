"""The generalized loss (Wan, Liu and Chan, CVPR 2021): unbalanced optimal transport from the cells to the points."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainable.losses.inputs import (
    check_not_negative,
    check_positive,
    check_shape,
    disable_autocast,
    nan_unless_finite,
    pack_points,
    to_device,
)
from trainable.losses.unbalanced_transport import solve_unbalanced
from trainable.profiling.phase_timer import time_phase


def generalized_loss(
    density: Tensor,
    points: Sequence[Tensor],
    *,
    blur: float = 0.01,
    reach: float = 0.5,
    tau: float = 0.1,
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return total = transport + tau·(pixel + point). Each term is a mean over images.

    Lengths are in units of the map's longer side. Moving mass a distance d costs exp(d / s) - 1, where s grows from the
    top of the map to the bottom. Memory follows points × cells.

    Args:
        density: The (B, H, W) non-negative predicted counts.
        points: For each image, its (n, 2) labels as (x, y) pixels.
        blur: The entropic regularization ε.
        reach: The weight ρ of the marginals' KL divergences.
        tau: The weight of the plan's marginals against the density (squared) and against 1 for each point (absolute).
        stride: The pixels along a cell's side.
    """
    check_shape("density", density, "B", "H", "W")
    check_positive(blur=blur, reach=reach, stride=stride)
    check_not_negative(tau=tau)
    batch_size, height, width = density.shape
    packed = pack_points(points, batch_size)
    density = density.float()
    mass, length = density.flatten(1), max(height, width)
    # Columns: x and y, then 1 for a real point and 0 for padding.
    labels = np.column_stack([packed.xy / (stride * length), np.ones(len(packed.xy))]).astype(np.float32)
    has_points = to_device((packed.point_counts[:, None] > 0).astype(np.float32), density.device)

    empty_mass = (mass * (1 - has_points)).sum()
    transport, pixel, point = empty_mass, empty_mass, empty_mass
    for images, group in packed.iter_padded_groups(labels, density.device):
        own_mass, weights = mass[images] * has_points[images], group[..., 2]
        with time_phase("assignment"), torch.no_grad():
            cell_duals, point_duals, kernel = solve_unbalanced(own_mass, group, (height, width), blur, reach)
        scale = reach + blur / 2
        transport = transport + scale * (own_mass * -torch.expm1(cell_duals / -reach)).sum()
        transport = transport + scale * (weights * -torch.expm1(point_duals / -reach)).sum()
        # The plan is `kernel` times each cell's mass.
        pixel = pixel + (own_mass.detach() * kernel.sum(1) - own_mass).square().sum()
        with disable_autocast(density.device):
            point = point + ((own_mass[:, None] @ kernel.mT)[:, 0] - weights).abs().sum()
    terms = {"transport": transport / batch_size, "pixel": pixel / batch_size, "point": point / batch_size}
    total = terms["transport"] + tau * (terms["pixel"] + terms["point"])
    return {"total": nan_unless_finite(total, density, packed.is_finite), **terms}
