"""Sinkhorn's iterations in one GPU launch: a program for each image, which holds the whole map in registers."""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as its own types.

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainable.losses.inputs import PackedPoints, to_device
from trainable.losses.kernels.sinkhorn_windows import EPSILON

CHUNK_SIZE = 16  # more spill registers on the largest maps
WARP_COUNT = 8


def solve_dense(
    probability: Tensor, packed: PackedPoints, regularisation: float, iterations: int, stride: int
) -> tuple[Tensor, Tensor]:
    """Return the cells' scalings v as (B, H, W), 1 in an image without points, and the plans' total cost."""
    batch_size, height, width = probability.shape
    rows, columns = (max(triton.next_power_of_2(side), 16) for side in (height, width))
    scalings, costs = probability.new_empty(probability.shape), probability.new_empty(batch_size)
    with torch.cuda.device_of(probability):
        _iterate[(batch_size,)](
            probability.contiguous(),
            to_device(packed.xy.astype("float32"), probability.device),
            to_device(packed.offsets.astype("int32"), probability.device),
            scalings,
            costs,
            height,
            width,
            float(regularisation),
            iterations,
            float(stride),
            EPSILON,
            rows,
            columns,
            CHUNK_SIZE,
            num_warps=WARP_COUNT,
        )
    return scalings, costs.sum()


@triton.jit(do_not_specialize=["height", "width", "iterations"])
def _iterate(
    probabilities,
    xy,
    offsets,
    scalings,
    costs,
    height,
    width,
    regularisation,
    iterations,
    stride,
    EPSILON: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    POINTS: tl.constexpr,
):
    image = tl.program_id(0)
    start, stop = tl.load(offsets + image), tl.load(offsets + image + 1)
    row, column = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    cell = (image * height + row[:, None]) * width + column[None, :]
    inside = (row[:, None] < height) & (column[None, :] < width)
    probability = tl.load(probabilities + cell, inside, 0.0)
    weight = 1.0 / tl.maximum(stop - start, 1).to(tl.float32)
    v = tl.zeros((ROWS, COLUMNS), tl.float32)
    cost = tl.zeros((POINTS,), tl.float32)

    # A pass over the points turns v into u and u into the next v, so u is never stored. The first pass offsets from
    # the uniform u, and the last one adds up the plan's cost.
    for iteration in range(iterations + 1):
        cell_sums = tl.zeros((ROWS, COLUMNS), tl.float32)
        for first in range(start, stop, POINTS):
            point = first + tl.arange(0, POINTS)
            real = point < stop
            dx = tl.load(xy + 2 * point, real, 0.0)[:, None] - (column[None, :] + 0.5) * stride
            dy = tl.load(xy + 2 * point + 1, real, 0.0)[:, None] - (row[None, :] + 0.5) * stride
            cost_x, cost_y = dx * dx, dy * dy
            kernel_x, kernel_y = tl.exp(cost_x * (-1 / regularisation)), tl.exp(cost_y * (-1 / regularisation))
            by_column = tl.dot(kernel_y, v, input_precision="ieee") * kernel_x
            u = tl.where(real, weight / tl.where(iteration == 0, 1.0, tl.sum(by_column, 1) + EPSILON), 0.0)
            if iteration < iterations:
                cell_sums = tl.dot(tl.trans(kernel_y), u[:, None] * kernel_x, cell_sums, input_precision="ieee")
            else:
                row_costs = tl.dot(kernel_y * cost_y, v, input_precision="ieee") * kernel_x
                cost += u * tl.sum(by_column * cost_x + row_costs, 1)
        if iteration < iterations:
            v = probability / (cell_sums + EPSILON)

    tl.store(scalings + cell, tl.where(stop > start, v, 1.0), inside)
    tl.store(costs + image, tl.sum(cost))
