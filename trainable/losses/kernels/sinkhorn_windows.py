"""Sinkhorn's iterations on the CPU, with each point's kernel cut down to the window of cells that it reaches."""

import math

import numpy as np

from trainable.losses.kernels.intrinsics import LANES, add_block, dot_block, kernel

EPSILON = 1e-16
# The scalings stay below 1 / EPSILON, so a smaller kernel entry adds about a millionth of EPSILON at most.
# It is also where float32 turns denormal.
NEGLIGIBLE = 1.2e-38


def compute_kernel_radius(regularisation: float) -> float:
    """Return the distance in pixels past which a point's kernel is negligible."""
    return math.sqrt(-math.log(NEGLIGIBLE) * regularisation)


def compute_window_side(regularisation: float, stride: int) -> int:
    """Return the cells along a side of a window, rounded up to whole blocks. It is 8 at the defaults."""
    return math.ceil(2 * compute_kernel_radius(regularisation) / stride / LANES) * LANES


@kernel
def solve_windows(
    probability: np.ndarray,
    xy: np.ndarray,
    offsets: np.ndarray,
    side: int,
    regularisation: float,
    iterations: int,
    stride: float,
) -> tuple[np.ndarray, float]:
    """Return the cells' scalings v as (B, H, W), 1 in an image without points, and the plans' total cost."""
    batch, height, width = probability.shape
    row_count, pitch = max(height, side), max(width, side)  # the cells that this adds have no mass
    cells, epsilon = row_count * pitch, np.float32(EPSILON)
    mass, v, cell_sums = np.zeros(cells, np.float32), np.empty(cells, np.float32), np.empty(cells, np.float32)
    scalings, cost = np.ones((batch, height, width), np.float32), 0.0

    for image in range(batch):
        point_count = offsets[image + 1] - offsets[image]
        if point_count == 0:
            continue
        for row in range(height):
            for column in range(width):
                mass[row * pitch + column] = probability[image, row, column]
        points = xy[offsets[image] : offsets[image + 1]]
        point_indices, corners, kernels, costs = _build_blocks(points, row_count, pitch, side, regularisation, stride)
        weight = np.float32(1 / point_count)
        u = np.full(point_count, weight)

        for _ in range(iterations):
            for cell in range(cells):
                cell_sums[cell] = epsilon
            for block in range(len(point_indices)):
                add_block(cell_sums, corners[block], pitch, kernels, block, u[point_indices[block]])
            for cell in range(cells):
                v[cell] = mass[cell] / cell_sums[cell]
            for point in range(point_count):
                u[point] = epsilon
            for block in range(len(point_indices)):
                u[point_indices[block]] = dot_block(v, corners[block], pitch, kernels, block, u[point_indices[block]])
            for point in range(point_count):
                u[point] = weight / u[point]

        for block in range(len(point_indices)):
            cost += u[point_indices[block]] * dot_block(v, corners[block], pitch, costs, block, np.float32(0))
        for row in range(height):
            for column in range(width):
                scalings[image, row, column] = v[row * pitch + column]
    return scalings, cost


@kernel
def _build_blocks(
    points: np.ndarray, row_count: int, pitch: int, side: int, regularisation: float, stride: float
) -> tuple:
    """Split the windows into blocks. Return each one's point, first cell, kernel and kernel × squared distance."""
    count = len(points) * (side // LANES) ** 2
    point_indices, corners = np.empty(count, np.uint32), np.empty(count, np.int64)
    kernels, costs = np.empty((count, LANES, LANES), np.float32), np.empty((count, LANES, LANES), np.float32)
    squared, factors, first = np.empty((2, side)), np.empty((2, side)), np.empty(2, np.int64)
    block = 0
    for point in range(len(points)):
        for axis, cells in enumerate((pitch, row_count)):
            first[axis] = int(min(max(points[point, axis] / stride - side / 2 + 0.5, 0.0), cells - side))
            for step in range(side):
                squared[axis, step] = ((first[axis] + step + 0.5) * stride - points[point, axis]) ** 2
                factors[axis, step] = math.exp(-squared[axis, step] / regularisation)
        for top in range(0, side, LANES):
            for left in range(0, side, LANES):
                point_indices[block], corners[block] = point, (first[1] + top) * pitch + first[0] + left
                for row in range(LANES):
                    for column in range(LANES):
                        entry = factors[1, top + row] * factors[0, left + column]
                        entry = entry if entry >= NEGLIGIBLE else 0.0
                        kernels[block, row, column] = entry
                        costs[block, row, column] = entry * (squared[1, top + row] + squared[0, left + column])
                block += 1
    return point_indices, corners, kernels, costs
