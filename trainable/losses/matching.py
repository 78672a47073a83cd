"""BM-Count's matching of occupied target cells to predicted cells."""

import numpy as np
import torch
from torch import Tensor

from trainable.losses.inputs import check_not_negative, check_shape, count_host_threads, to_device, to_host
from trainable.losses.kernels.assignment import solve_assignment
from trainable.profiling.phase_timer import time_phase


def match_cells(predicted: Tensor, target: Tensor, cost_per_cell: float) -> tuple[Tensor, Tensor]:
    """Give each occupied cell of `target` a cell of its own in `predicted`. Both are (B, H, W).

    The total of |predicted - target| + cost_per_cell·distance is the least possible. Returns flat indices into B·H·W,
    on `predicted`'s device: the occupied cells in ascending order, and the cell that each is matched to. If either map
    holds a NaN or an infinity, every cell is matched to itself.
    """
    check_shape("predicted", predicted, "B", "H", "W")
    if target.shape != predicted.shape:
        raise ValueError(f"target must have predicted's shape {tuple(predicted.shape)}, but has {tuple(target.shape)}")
    check_not_negative(cost_per_cell=cost_per_cell)
    with time_phase("assignment"):
        if target.device == predicted.device != torch.device("cpu"):
            maps = tuple(to_host(torch.stack([predicted.float(), target.float()])))  # one transfer for both
        else:
            maps = to_host(predicted), to_host(target)
        source, destination = to_device(
            np.stack(match_arrays(maps[0], maps[1], cost_per_cell, count_host_threads(predicted.device))),
            predicted.device,
        )
    return source, destination


def match_arrays(
    predicted: np.ndarray, target: np.ndarray, cost_per_cell: float, thread_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Compute `match_cells` on host arrays."""
    batch_size, height, width = predicted.shape
    cells = height * width
    source = np.flatnonzero(target != 0)
    counts = target.ravel()[source]
    if not (np.isfinite(predicted).all() and np.isfinite(counts).all()):
        return source, source
    candidates = np.empty((batch_size, height, width, 3), np.float32)
    candidates[0, :, :, 0], candidates[0, :, :, 1] = np.arange(width), np.arange(height)[:, None]
    candidates[1:] = candidates[0]
    candidates[..., 2] = predicted
    targets = candidates.reshape(-1, 3).take(source, axis=0)
    targets[:, 2] = counts
    offsets = source.searchsorted(np.arange(batch_size + 1) * cells)
    assigned = solve_assignment(targets, offsets, candidates.reshape(batch_size, cells, 3), cost_per_cell, thread_count)
    return source, source // cells * cells + assigned
