"""The Bayesian loss's posterior, which distributes each cell over an image's points and its background."""

import numpy as np
import torch
from torch import Tensor

from trainable.acceleration import is_gpu_acceleration_enabled
from trainable.losses.inputs import PackedPoints, to_device, to_host
from trainable.losses.kernels.posterior_tiles import compute_tiled_error
from trainable.losses.kernels.triton_support import supports_triton

MAX_BAND_ELEMENTS = 2**24  # of the posterior, in memory at once
PADDING_COORDINATE = 1e9  # so far from every cell that its probability is 0


def compute_bayesian_error(
    density: Tensor, packed: PackedPoints, targets: np.ndarray, margins: np.ndarray, sigma: float, stride: int
) -> tuple[Tensor, Tensor]:
    """Return Σ|target - expected count| over the batch, and its gradient on the (B, H, W) `density`.

    `margins` has, for each image, the distance from the nearest point at which the background is likeliest.
    """
    if is_gpu_acceleration_enabled() and supports_triton(density.device):
        from trainable.losses.kernels.posterior_triton import compute_fused_error

        return compute_fused_error(density, packed, targets, margins, sigma, stride)
    if not density.is_cpu:
        return compute_banded_error(density, packed, targets, margins, sigma, stride)
    settings = targets, margins, float(sigma), float(stride)
    error, gradient = compute_tiled_error(to_host(density), packed.xy, packed.offsets, *settings)
    return density.new_full((), error), torch.from_numpy(gradient)


def compute_banded_error(
    density: Tensor, packed: PackedPoints, targets: np.ndarray, margins: np.ndarray, sigma: float, stride: int
) -> tuple[Tensor, Tensor]:
    """Compute `compute_bayesian_error` on any device, from the batch's dense posterior, a band of rows at a time."""
    batch_size, height, width = density.shape
    device = density.device
    x, y = to_device(packed.pad(packed.xy.astype(np.float32), PADDING_COORDINATE), device).split(1, dim=2)
    target_values = to_device(np.pad(packed.pad(targets, 0), ((0, 0), (0, 1))), device)  # the background comes last
    # Without points, the background is at the same distance as the padding, and takes everything.
    margin = to_device(np.where(packed.point_counts > 0, margins, PADDING_COORDINATE).astype(np.float32), device).view(
        -1, 1, 1, 1
    )
    centers = (torch.arange(max(height, width), device=device) + 0.5) * stride
    along_x, along_y = (x - centers[:width]).square(), (y - centers[:height]).square()

    def compute_posterior(band: slice) -> Tensor:
        squared = along_y[:, :, band, None] + along_x[:, :, None]
        background = (margin - squared.amin(1, keepdim=True).sqrt()).square()
        return torch.cat([squared, background], 1).div_(-2 * sigma**2).softmax(1)

    rows = max(MAX_BAND_ELEMENTS // (target_values.numel() * width), 1)
    bands = [slice(top, top + rows) for top in range(0, height, rows)]
    error = -target_values
    for band in bands:
        probabilities = compute_posterior(band)
        error += (probabilities * density[:, None, band]).sum((2, 3))
    sign = error.sign().view(batch_size, -1, 1, 1)
    gradient = [((compute_posterior(band) if len(bands) > 1 else probabilities) * sign).sum(1) for band in bands]
    return error.abs().sum(), torch.cat(gradient, 1)
