"""Sinkhorn's iterations between each image's points and its cells."""

import numpy as np
import torch
from torch import Tensor

from trainable.acceleration import is_gpu_acceleration_enabled
from trainable.losses.inputs import PackedPoints, to_device, to_host
from trainable.losses.kernels.sinkhorn_windows import EPSILON, compute_window_side, solve_windows
from trainable.losses.kernels.triton_support import supports_triton

MAX_CPU_WINDOW_SIDE = 24  # cells; wider ones take more time and memory than the products
MAX_GPU_WINDOW_SIDE = 32  # cells; a wider one does not fit in a GPU's registers
MAX_DENSE_MAP_SIDE = 64  # cells; the same limit for the kernel that holds the whole map


def solve_sinkhorn(
    probability: Tensor, packed: PackedPoints, regularisation: float, iterations: int, stride: int
) -> tuple[Tensor, Tensor]:
    """Return the cells' dual, (B, H, W) and 0 for an image without points, and the plans' total cost."""
    solve = solve_products
    if probability.is_cpu and compute_window_side(regularisation, stride) <= MAX_CPU_WINDOW_SIDE:
        solve = _solve_on_cpu
    elif supports_triton(probability.device):
        from trainable.losses.kernels.sinkhorn_triton import compute_tile_window_side, solve_tiles
        from trainable.losses.kernels.sinkhorn_triton_dense import solve_dense

        if is_gpu_acceleration_enabled() and compute_tile_window_side(regularisation, stride) <= MAX_GPU_WINDOW_SIDE:
            solve = solve_tiles
        elif max(probability.shape[1:]) <= MAX_DENSE_MAP_SIDE:
            solve = solve_dense
    scalings, cost = solve(probability, packed, regularisation, iterations, stride)
    return regularisation * (scalings + EPSILON).log(), cost


def _solve_on_cpu(
    probability: Tensor, packed: PackedPoints, regularisation: float, iterations: int, stride: int
) -> tuple[Tensor, Tensor]:
    settings = compute_window_side(regularisation, stride), float(regularisation), iterations, float(stride)
    scalings, cost = solve_windows(to_host(probability), packed.xy, packed.offsets, *settings)
    return torch.from_numpy(scalings), probability.new_full((), cost)


def solve_products(
    probability: Tensor, packed: PackedPoints, regularisation: float, iterations: int, stride: int
) -> tuple[Tensor, Tensor]:
    """Return the cells' scalings v as (B, H, W), 1 in an image without points, and the total cost, on any device.

    The kernel is a product of one factor in x and one in y, so applying it takes two thin matrix products.
    """
    _, height, width = probability.shape
    weights = 1 / packed.point_counts.repeat(packed.point_counts)
    labels = to_device(packed.pad(np.column_stack([packed.xy, weights]), 0), probability.device)
    x, y, weight = labels.split(1, dim=2)
    centers = (torch.arange(max(height, width), device=probability.device) + 0.5) * stride
    cost_x, cost_y = (x - centers[:width]).square(), (y - centers[:height]).square()
    # In float64, which neither autocast nor TF32 rounds.
    kernel_x, kernel_y = (cost_x / -regularisation).exp(), (cost_y / -regularisation).exp()
    u = weight
    for _ in range(iterations):
        v = probability / (kernel_y.mT @ (u * kernel_x) + EPSILON)
        by_column = (kernel_y @ v) * kernel_x
        u = weight / (by_column.sum(2, keepdim=True) + EPSILON)
    by_row = (kernel_x @ v.mT) * kernel_y
    cost = (u * by_column * cost_x).sum() + (u * by_row * cost_y).sum()
    return v.where(weight[:, :1] > 0, 1).float(), cost.float()
