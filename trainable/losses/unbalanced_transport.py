"""The generalized loss's transport plan.

One implementation serves NumPy on a CPU, where its many small operations cost a fraction of PyTorch's, and PyTorch on
other devices. `xp` is that module, and `Array` its array type.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainable.losses.kernels.intrinsics import kernel as compile_kernel

type Array = Any

PERSPECTIVE_RANGE = 0.5, 0.7  # the cost's length scale at the top and at the bottom of the map
TINY = 1e-300  # keeps the logarithm of an empty sum finite
MAX_EXPONENT = 600.0  # float64 overflows at 709


def solve_unbalanced(
    mass: Tensor, labels: Tensor, shape: tuple[int, int], blur: float, reach: float
) -> tuple[Tensor, ...]:
    """Return the cells' (B, Q) and the points' (B, n) dual potentials, and the (B, n, Q) plan for a unit of mass.

    Args:
        mass: The (B, Q) predicted counts.
        labels: (B, n, 3): x and y in units of the map's longer side, then 1 for a real point and 0 for padding.
        shape: The map's rows and columns.
        blur: The entropic regularization ε.
        reach: The weight ρ of the marginals' KL divergences.
    """
    if not mass.is_cpu:
        return _run_sinkhorn(torch, mass.detach(), labels, shape, blur, reach)
    with np.errstate(all="ignore"):  # the caller reports non-finite inputs
        return tuple(
            map(torch.from_numpy, _run_sinkhorn(np, mass.detach().numpy(), labels.numpy(), shape, blur, reach))
        )


def _compute_cost(xp: Any, labels: Array, height: int, width: int) -> Array:
    """Return the (B, n, H·W) cost from each point to each cell. That of padding is large."""
    length = max(height, width)
    centers = (xp.arange(length, dtype=xp.float32, device=labels.device) + 0.5) / length
    x, y, is_real = labels[..., :1], labels[..., 1:2], labels[..., 2:]
    top, bottom = PERSPECTIVE_RANGE
    scales = top + (bottom - top) * (y + centers[:height]) / 2
    dx2, dy2 = (x - centers[:width]) ** 2, (y - centers[:height]) ** 2 + 4 * (1 - is_real)
    cost = dy2[..., None] + dx2[:, :, None]
    xp.sqrt(cost, out=cost)
    cost /= scales[..., None]
    xp.exp(cost, out=cost)
    cost -= 1
    return cost.reshape(*labels.shape[:2], -1)


def _run_sinkhorn(
    xp: Any, mass: Array, labels: Array, shape: tuple[int, int], blur: float, reach: float
) -> tuple[Array, ...]:
    """Run symmetric Sinkhorn updates while ε halves from the map's diameter to `blur`.

    Halving ε squares the kernel exp(-cost / ε), so no update needs an exponential of the matrix. The kernel is in
    float64, relative to each cell's least cost, so that it does not underflow.
    """
    diameter = max(math.hypot(shape[0] - 1, shape[1] - 1) / max(shape), blur)
    cost = _compute_cost(xp, labels, *shape)
    least_cost = xp.amin(cost, 1)
    cost -= least_cost[:, None]
    mass, weights, least_cost, kernel = (
        xp.asarray(values, dtype=xp.float64) for values in (mass, labels[..., 2], least_cost, xp.exp(cost / -diameter))
    )
    multiply = _multiply_on_host if xp is np else _multiply_on_device

    def compute_scalings(cell_duals: Array, point_duals: Array, epsilon: float) -> tuple[Array, Array]:
        cell_scalings = xp.exp(((cell_duals - least_cost) / epsilon).clip(max=MAX_EXPONENT))
        return cell_scalings, weights * xp.exp(point_duals * weights / epsilon)

    def update_duals(duals: tuple[Array, Array], epsilon: float, squares_kernel: bool = False) -> tuple[Array, Array]:
        damping = epsilon / (1 + epsilon / reach)
        cell_scalings, point_scalings = compute_scalings(*duals, epsilon)
        by_cell, by_point = multiply(kernel, mass * cell_scalings, point_scalings, squares_kernel)
        point_duals = (-damping * xp.log(by_point + TINY)).clip(max=MAX_EXPONENT * blur)
        return damping * (least_cost / epsilon - xp.log(by_cell + TINY)), point_duals

    duals = update_duals((xp.zeros_like(mass), xp.zeros_like(weights)), diameter)
    halvings = [diameter / 2**step for step in range(math.ceil(math.log2(diameter / blur)))]
    for step, epsilon in enumerate([diameter, *halvings, blur]):
        if epsilon == blur:
            kernel[...] = cost
            kernel *= -1 / blur
            xp.exp(kernel, out=kernel)
        cell_duals, point_duals = update_duals(duals, epsilon, step > 1 and epsilon != blur)
        duals = (duals[0] + cell_duals) / 2, (duals[1] + point_duals) / 2
    duals = update_duals(duals, blur)
    cell_scalings, point_scalings = compute_scalings(*duals, blur)
    kernel *= cell_scalings[:, None]
    kernel *= point_scalings[..., None]
    cell_duals, point_duals, plan = (xp.asarray(values, dtype=xp.float32) for values in (*duals, kernel))
    return cell_duals, point_duals, xp.clip(plan, None, 1e10, out=plan)


def _multiply_on_device(kernel: Tensor, cells: Tensor, points: Tensor, squares_kernel: bool) -> tuple[Tensor, Tensor]:
    """Return `points`·`kernel` and `kernel`·`cells`, after squaring the (B, n, Q) `kernel` in place if requested."""
    if squares_kernel:
        kernel.square_()
    return (points[:, None] @ kernel)[:, 0], (cells[:, None] @ kernel.mT)[:, 0]


@compile_kernel
def _multiply_on_host(
    kernel: np.ndarray, cells: np.ndarray, points: np.ndarray, squares_kernel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """As `_multiply_on_device`, in one pass over the kernel."""
    by_cell, by_point = np.zeros(cells.shape), np.empty(points.shape)
    for image, point in np.ndindex(*points.shape):
        row, scalings, sums = kernel[image, point], cells[image], by_cell[image]
        weight, total = points[image, point], 0.0
        if squares_kernel:
            for cell in range(len(row)):
                row[cell] *= row[cell]
        for cell in range(len(row)):
            sums[cell] += weight * row[cell]
            total += row[cell] * scalings[cell]
        by_point[image, point] = total
    return by_cell, by_point
