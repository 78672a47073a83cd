"""The Bayesian posterior on a GPU: a program for each tile of cells, which never stores the points × cells matrix."""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as its own types.

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from trainable.losses.inputs import PackedPoints, to_device

TILE_SIDE = 8  # cells
BLOCK_SIZE = 64  # points that a program holds at once
WARP_COUNT = 4


def compute_fused_error(
    density: Tensor, packed: PackedPoints, targets: np.ndarray, margins: np.ndarray, sigma: float, stride: int
) -> tuple[Tensor, Tensor]:
    """Compute `compute_bayesian_error` in two launches: the expected counts, and then the gradient."""
    batch_size, height, width = density.shape
    # One upload. `errors` has an entry for each point and then for each image's background, and starts at -target.
    parts = packed.xy.ravel(), margins, np.concatenate([-targets, np.zeros(batch_size)])
    uploaded = to_device(np.concatenate(parts, dtype=np.float32), density.device)
    xy, margin_tensor, errors = uploaded.split([len(part) for part in parts])
    offsets = to_device(packed.offsets.astype(np.int32), density.device)
    normalizers, gradient = density.new_empty(3, *density.shape), density.new_empty(density.shape)
    grid = triton.cdiv(width, TILE_SIDE), triton.cdiv(height, TILE_SIDE), batch_size
    with torch.cuda.device_of(density):
        for is_gradient, values in ((False, density.contiguous()), (True, gradient)):
            _visit_tile[grid](
                values,
                normalizers,
                uploaded,  # `xy` starts there, and is no valid pointer itself when it is empty
                offsets,
                margin_tensor,
                errors,
                len(xy) // 2,
                height,
                width,
                1 / (2 * sigma**2),
                float(stride),
                TILE_SIDE,
                BLOCK_SIZE,
                is_gradient,
                num_warps=WARP_COUNT,
            )
    return errors.abs().sum(), gradient


@triton.jit
def _compute_squared_distances(xy, first, stop, cell_x, cell_y, POINTS: tl.constexpr):
    """Return the (points, cells) squared distances of a block of points. Those past `stop` are far from every cell."""
    point = first + tl.arange(0, POINTS)
    dx = tl.load(xy + 2 * point, point < stop, 1e9)[:, None] - cell_x[None, :]
    dy = tl.load(xy + 2 * point + 1, point < stop, 1e9)[:, None] - cell_y[None, :]
    return dx * dx + dy * dy


@triton.jit
def _compute_sign(values):
    return (values > 0).to(tl.float32) - (values < 0).to(tl.float32)


@triton.jit(do_not_specialize=["point_count", "height", "width"], do_not_specialize_on_alignment=["margins", "errors"])
def _visit_tile(
    values,
    normalizers,
    xy,
    offsets,
    margins,
    errors,
    point_count,
    height,
    width,
    precision,
    stride,
    TILE: tl.constexpr,
    POINTS: tl.constexpr,
    IS_GRADIENT: tl.constexpr,
):
    """Add the tile's density `values` to the expected counts in `errors`, or store their gradient in `values`.

    `normalizers` passes three maps from the first launch to the second: each cell's least squared distance, the
    reciprocal of its weights' sum, and the background's weight.
    """
    image = tl.program_id(2)
    row = tl.program_id(1) * TILE + tl.arange(0, TILE * TILE) // TILE
    column = tl.program_id(0) * TILE + tl.arange(0, TILE * TILE) % TILE
    cell, is_inside = (image * height + row) * width + column, (row < height) & (column < width)
    cell_x, cell_y = (column + 0.5) * stride, (row + 0.5) * stride
    start, stop = tl.load(offsets + image), tl.load(offsets + image + 1)
    map_size = tl.num_programs(2) * height * width

    if IS_GRADIENT:
        least = tl.load(normalizers + cell, is_inside, 0.0)
        background_weight = tl.load(normalizers + 2 * map_size + cell, is_inside, 0.0)
        signed = tl.zeros((POINTS, TILE * TILE), tl.float32)
        for first in range(start, stop, POINTS):
            point = first + tl.arange(0, POINTS)
            sign = _compute_sign(tl.load(errors + point, point < stop, 0.0))
            squared = _compute_squared_distances(xy, first, stop, cell_x, cell_y, POINTS)
            signed += sign[:, None] * tl.exp((least[None, :] - squared) * precision)
        gradient = tl.sum(signed, 0) + _compute_sign(tl.load(errors + point_count + image)) * background_weight
        tl.store(values + cell, gradient * tl.load(normalizers + map_size + cell, is_inside, 0.0), is_inside)
    else:
        minima = tl.full((POINTS, TILE * TILE), 1e18, tl.float32)
        for first in range(start, stop, POINTS):
            minima = tl.minimum(minima, _compute_squared_distances(xy, first, stop, cell_x, cell_y, POINTS))
        nearest = tl.min(minima, 0)
        background_distance = tl.load(margins + image) - tl.sqrt_rn(nearest)
        background = tl.where(stop > start, background_distance * background_distance, 0.0)
        least = tl.minimum(nearest, background)
        background_weight = tl.exp((least - background) * precision)

        weights = tl.zeros((POINTS, TILE * TILE), tl.float32)
        for first in range(start, stop, POINTS):
            squared = _compute_squared_distances(xy, first, stop, cell_x, cell_y, POINTS)
            weights += tl.exp((least[None, :] - squared) * precision)
        reciprocal = 1 / (tl.sum(weights, 0) + background_weight)
        tl.store(normalizers + cell, least, is_inside)
        tl.store(normalizers + map_size + cell, reciprocal, is_inside)
        tl.store(normalizers + 2 * map_size + cell, background_weight, is_inside)

        scaled_density = tl.load(values + cell, is_inside, 0.0) * reciprocal
        for first in range(start, stop, POINTS):
            point = first + tl.arange(0, POINTS)
            squared = _compute_squared_distances(xy, first, stop, cell_x, cell_y, POINTS)
            expected = tl.sum(tl.exp((least[None, :] - squared) * precision) * scaled_density[None, :], 1)
            tl.atomic_add(errors + point, expected, (point < stop) & (expected != 0), sem="relaxed")
        tl.atomic_add(errors + point_count + image, tl.sum(background_weight * scaled_density), sem="relaxed")
