"""The noise-aware loss: the labels' Poisson likelihood under a learned noise kernel.

Jittered labels are a sample of the true density convolved with the jitter's kernel. With that kernel in the loss, the
prediction itself can stay sharp. This is forward loss correction, for points.
"""

from collections.abc import Sequence
from functools import cache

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

KERNEL_SIGMAS = (0.35, 0.7, 1.4, 2.8, 5.6)  # cells, of the mixture's Gaussians
MIN_RATE = 1e-4  # labels in a cell where nothing is predicted, which bounds an outlier's cost


def noise_aware_loss(
    density: Tensor,
    points: Sequence[Tensor],
    kernel_logits: Tensor,
    *,
    count_weight: float = 0.1,
    region_weight: float = 1.0,
    region_sigma: float = 2.0,
    label_ratio: float = 1.0,
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return total = likelihood + region_weight·region + count_weight·count. Each term is a mean over images.

    Args:
        density: The (B, H, W) non-negative predicted counts.
        points: For each image, its (n, 2) labels as (x, y) pixels.
        kernel_logits: The learned logits of the Gaussians of `KERNEL_SIGMAS`, as (5,) or for each image as (B, 5).
        count_weight: The weight of the total's absolute error.
        region_weight: The weight of the absolute error after a blur, which no jitter below `region_sigma` changes.
        region_sigma: That blur's standard deviation, in cells.
        label_ratio: The expected number of labels for each object: 0.8 where a fifth of them are missing.
        stride: The pixels along a cell's side.
    """
    check_shape("density", density, "B", "H", "W")
    check_positive(region_sigma=region_sigma, label_ratio=label_ratio, stride=stride)
    check_not_negative(count_weight=count_weight, region_weight=region_weight)
    batch_size, height, width = density.shape
    if kernel_logits.shape not in ((len(KERNEL_SIGMAS),), (batch_size, len(KERNEL_SIGMAS))):
        raise ValueError(f"kernel_logits must have shape (5,) or (B, 5), but has {tuple(kernel_logits.shape)}")
    packed = pack_points(points, batch_size)
    target = to_device(packed.build_count_map(height, width, stride).astype(np.float32), density.device)
    density = density.float()
    expected = density * label_ratio

    with disable_autocast(density.device):
        weights = kernel_logits.float().softmax(-1)[..., None, None]
        rate = (weights * blur_maps(expected, KERNEL_SIGMAS)).sum(1) + MIN_RATE
        likelihood = (rate - target * rate.log()).sum() / batch_size
        region = blur_maps(rate - target, (region_sigma,)).abs().sum() / batch_size
    count = (expected - target).sum((1, 2)).abs().mean()
    total = likelihood + region_weight * region + count_weight * count
    return {
        "total": nan_unless_finite(total, density, packed.is_finite),
        "likelihood": likelihood,
        "region": region,
        "count": count,
    }


def blur_maps(maps: Tensor, sigmas: tuple[float, ...]) -> Tensor:
    """Return (B, H, W) `maps` blurred by a Gaussian of each of `sigmas` cells, as (B, len(sigmas), H, W).

    Each output cell is a weighted mean of the cells inside the map, so a constant map stays constant at the borders.
    """
    _, height, width = maps.shape
    vertical, horizontal = (_build_blur_matrices(length, sigmas, maps.device) for length in (height, width))
    return vertical @ maps[:, None] @ horizontal.mT


@cache
def _build_blur_matrices(length: int, sigmas: tuple[float, ...], device: torch.device) -> Tensor:
    offsets = np.arange(length)[:, None] - np.arange(length)
    matrices = np.exp(-0.5 * (offsets / np.array(sigmas)[:, None, None]) ** 2)
    matrices[matrices < 1e-12] = 0  # denormal products are slow
    with torch.inference_mode(False):  # a first call during evaluation must not cache tensors that autograd refuses
        return to_device((matrices / matrices.sum(2, keepdims=True)).astype(np.float32), device)
