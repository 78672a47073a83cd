"""The Bayesian loss (Ma et al., ICCV 2019): each point's expected count should be its target."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainable.losses.inputs import (
    PackedPoints,
    check_not_negative,
    check_positive,
    check_shape,
    nan_unless_finite,
    pack_points,
    to_host,
)
from trainable.losses.posterior import compute_bayesian_error
from trainable.profiling.phase_timer import time_phase


def bayesian_loss(
    density: Tensor,
    points: Sequence[Tensor],
    shorter_sides: Sequence[float] | Tensor,
    targets: Sequence[Tensor] | None = None,
    *,
    sigma: float = 8.0,
    background_ratio: float = 0.15,
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return Σ|target - expected count| over each image's points and its background, mean over images.

    `density` is (B, H, W). `shorter_sides` has each uncropped image's shorter side in pixels. `targets` has an (n,)
    tensor for each image, the fraction of each head that lies inside the crop, 1 by default. Points may lie outside.
    """
    check_shape("density", density, "B", "H", "W")
    check_positive(sigma=sigma, stride=stride)
    check_not_negative(background_ratio=background_ratio)
    batch_size = len(density)
    packed = pack_points(points, batch_size)
    sides = to_host(torch.as_tensor(shorter_sides)).astype(np.float64)
    if sides.shape != (batch_size,):
        raise ValueError(
            f"shorter_sides must hold a number for each of the {batch_size} images, but has shape {sides.shape}"
        )
    target_values = _pack_targets(targets, packed)
    is_finite = packed.is_finite and bool(np.isfinite(sides.sum() + target_values.sum()))

    density = density.float()
    detached = density.detach()
    with time_phase("assignment"):
        error, gradient = compute_bayesian_error(
            detached, packed, target_values, sides * background_ratio, sigma, stride
        )
    error = (error + ((density - detached) * gradient).sum()) / batch_size
    return {"total": nan_unless_finite(error, density, is_finite), "expected_count": error}


def _pack_targets(targets: Sequence[Tensor] | None, packed: PackedPoints) -> np.ndarray:
    if targets is None:
        return np.ones(len(packed.xy), np.float32)
    shapes, expected_shapes = (
        [tuple(tensor.shape) for tensor in targets],
        [(size,) for size in packed.point_counts.tolist()],
    )
    if shapes != expected_shapes:
        raise ValueError(f"targets must hold a number for each point, in shapes {expected_shapes}, but has {shapes}")
    return to_host(torch.cat(tuple(targets)))
