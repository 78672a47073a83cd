"""Sinkhorn's iterations on a GPU, over the window of cells that each point's kernel reaches.

Points are grouped into chunks that lie in one tile of cells, and a program handles one chunk on its tile's window.
An iteration is one launch. All launches are replayed as one CUDA graph, which costs the host a single call.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as its own types.

from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from trainable.cells import compute_cell_indices
from trainable.losses.inputs import PackedPoints, to_device
from trainable.losses.kernels.sinkhorn_windows import EPSILON, compute_kernel_radius

TILE_SIDE = 8  # cells
CHUNK_SIZE = 32  # points
HEADER_SIZE = 4  # of a chunk's row: its image, its window's top and left, and the weight of each point
PADDING_COORDINATE = -1e6  # so far from every cell that its kernel is 0
WARP_COUNT = 4


def compute_tile_window_side(regularisation: float, stride: int) -> int:
    """Return the cells along a window that holds the kernel of every point in a tile. It is 16 at the defaults."""
    margin = int(np.ceil(compute_kernel_radius(regularisation) / stride - 0.5))
    return max(16, triton.next_power_of_2(TILE_SIDE + 2 * margin))


def solve_tiles(
    probability: Tensor, packed: PackedPoints, regularisation: float, iterations: int, stride: int
) -> tuple[Tensor, Tensor]:
    """Return the cells' scalings v as (B, H, W), 1 in an image without points, and the plans' total cost."""
    window_side = compute_tile_window_side(regularisation, stride)
    chunks = to_device(_build_chunks(packed, probability.shape, window_side, stride), probability.device)
    has_points = to_device(packed.point_counts[:, None, None] > 0, probability.device)
    settings = window_side, float(regularisation), iterations, float(stride)
    if probability.is_cuda:
        with torch.cuda.device_of(probability):
            solver = _get_graphed_solver(probability.shape, chunks.shape, probability.device, settings)
            scalings, costs = solver.solve(probability, chunks)
    else:  # Triton's interpreter
        scalings, costs = _launch_iterations(probability.contiguous(), chunks, *settings)
    return scalings.where(has_points, 1), costs.sum()


def _build_chunks(packed: PackedPoints, shape: torch.Size, window_side: int, stride: int) -> np.ndarray:
    """Return a float32 row for each chunk: its header, then its x and its y. Unused rows have the weight 0."""
    batch_size, rows, columns = shape[0], -(-shape[1] // TILE_SIDE), -(-shape[2] // TILE_SIDE)
    tiles = packed.image_indices * (rows * columns) + compute_cell_indices(
        packed.xy, (rows, columns), stride * TILE_SIDE
    )
    point_counts = np.bincount(tiles, minlength=batch_size * rows * columns)
    chunk_counts = -(-point_counts // CHUNK_SIZE)
    chunk_tiles = np.arange(len(point_counts)).repeat(chunk_counts)
    # A power of two above the tile count, so that one graph serves nearly every batch of a run.
    capacity = triton.next_power_of_2(max(len(chunk_tiles), len(point_counts) + 1))
    chunks = np.full((capacity, HEADER_SIZE + 2 * CHUNK_SIZE), PADDING_COORDINATE, np.float32)
    chunks[:, :HEADER_SIZE] = 0

    images, tile_rows, tile_columns = np.unravel_index(chunk_tiles, (batch_size, rows, columns))
    margin = (window_side - TILE_SIDE) // 2
    header = images, tile_rows * TILE_SIDE - margin, tile_columns * TILE_SIDE - margin, 1 / packed.point_counts[images]
    chunks[: len(chunk_tiles), :HEADER_SIZE] = np.stack(header, axis=1)

    padding = chunk_counts * CHUNK_SIZE - point_counts
    slots = np.arange(len(tiles)) + (padding.cumsum() - padding).repeat(point_counts)
    chunk_indices, positions = np.divmod(slots, CHUNK_SIZE)
    x, y = packed.xy[tiles.argsort()].T
    chunks[chunk_indices, HEADER_SIZE + positions] = x
    chunks[chunk_indices, HEADER_SIZE + CHUNK_SIZE + positions] = y
    return chunks


def _launch_iterations(
    probability: Tensor, chunks: Tensor, window_side: int, regularisation: float, iterations: int, stride: float
) -> tuple[Tensor, Tensor]:
    """Return the (B, H, W) scalings and each chunk's cost."""
    _, height, width = probability.shape
    # Kᵀu in three rotating buffers: a launch reads the previous one, adds to the current one and clears the next one.
    sums, costs = probability.new_zeros(3, *probability.shape), probability.new_zeros(len(chunks))
    for iteration in range(iterations + 1):
        _iterate[(len(chunks),)](
            probability,
            chunks,
            sums[(iteration - 1) % 3],
            sums[iteration % 3],
            sums[(iteration + 1) % 3],
            costs,
            height,
            width,
            regularisation,
            stride,
            EPSILON,
            window_side,
            CHUNK_SIZE,
            HEADER_SIZE,
            iteration == 0,
            iteration == iterations,
            num_warps=WARP_COUNT,
        )
    return probability / (sums[(iterations - 1) % 3] + EPSILON), costs


class _GraphedSolver:
    def __init__(self, shape: torch.Size, chunks_shape: torch.Size, device: torch.device, settings: tuple) -> None:
        with torch.inference_mode(False):
            self._probability, self._chunks = (
                torch.zeros(shape, device=device),
                torch.zeros(chunks_shape, device=device),
            )
            _launch_iterations(self._probability, self._chunks, *settings)  # compiles, which a capture does not allow
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._outputs = _launch_iterations(self._probability, self._chunks, *settings)

    def solve(self, probability: Tensor, chunks: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `_launch_iterations` does, in tensors that the next call overwrites."""
        self._probability.copy_(probability)
        self._chunks.copy_(chunks)
        self._graph.replay()
        return self._outputs


_get_graphed_solver = lru_cache(maxsize=16)(_GraphedSolver)


@triton.jit(do_not_specialize=["height", "width"])
def _iterate(
    probabilities,
    chunks,
    previous_sums,
    current_sums,
    next_sums,
    costs,
    height,
    width,
    regularisation,
    stride,
    EPSILON: tl.constexpr,
    WINDOW: tl.constexpr,
    POINTS: tl.constexpr,
    HEADER: tl.constexpr,
    IS_FIRST: tl.constexpr,
    IS_LAST: tl.constexpr,
):
    """Compute a chunk's u from the previous v, then add its part of Kᵀu, or in the last launch store its cost."""
    chunk = chunks + tl.program_id(0) * (HEADER + 2 * POINTS)
    weight = tl.load(chunk + 3)
    if weight > 0:
        row = tl.load(chunk + 1).to(tl.int32) + tl.arange(0, WINDOW)
        column = tl.load(chunk + 2).to(tl.int32) + tl.arange(0, WINDOW)
        cell = (tl.load(chunk).to(tl.int32) * height + row[:, None]) * width + column[None, :]
        is_inside = ((row >= 0) & (row < height))[:, None] & ((column >= 0) & (column < width))[None, :]
        dx = tl.load(chunk + HEADER + tl.arange(0, POINTS))[:, None] - (column[None, :] + 0.5) * stride
        dy = tl.load(chunk + HEADER + POINTS + tl.arange(0, POINTS))[:, None] - (row[None, :] + 0.5) * stride
        kernel_x, kernel_y = tl.exp(dx * dx * (-1 / regularisation)), tl.exp(dy * dy * (-1 / regularisation))
        if IS_FIRST:
            u = tl.zeros((POINTS,), tl.float32) + weight
        else:
            v = tl.load(probabilities + cell, is_inside, 0.0) / (
                tl.load(previous_sums + cell, is_inside, 1.0) + EPSILON
            )
            by_column = tl.dot(kernel_y, v, input_precision="ieee") * kernel_x
            u = weight / (tl.sum(by_column, 1) + EPSILON)
        if IS_LAST:
            row_costs = tl.dot(kernel_y * dy * dy, v, input_precision="ieee") * kernel_x
            tl.store(costs + tl.program_id(0), tl.sum(u * tl.sum(by_column * dx * dx + row_costs, 1)))
        else:
            part = tl.dot(tl.trans(kernel_y), u[:, None] * kernel_x, input_precision="ieee")
            tl.atomic_add(current_sums + cell, part, is_inside & (part > 0), sem="relaxed")
            tl.store(next_sums + cell, tl.zeros((WINDOW, WINDOW), tl.float32), is_inside)
