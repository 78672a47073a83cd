"""Inference on an image of any size in bounded memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from trainable.config import STRIDE

TILE_SIDE = 1088  # pixels, margins included
MARGIN = 160  # pixels of context around the part that is kept: more than VGG-19's or ResNet-18's receptive radius


def predict_tiled(
    network: Callable[[Tensor], Tensor],
    array: np.ndarray | Tensor,
    device: torch.device,
    stride: int = 1,
    output_device: torch.device | str = "cpu",
) -> Tensor:
    """Return the (1, C, rows, columns) output for an (H, W, C) array whose entries are `stride` pixels apart."""
    entries_per_cell = STRIDE // stride
    rows = []
    for input_rows, kept_rows in _iter_tile_slices(array.shape[0], entries_per_cell):
        parts = []
        for input_columns, kept_columns in _iter_tile_slices(array.shape[1], entries_per_cell):
            tile = array[None, input_rows, input_columns]
            tile = tile.contiguous() if isinstance(tile, Tensor) else torch.from_numpy(tile.copy())
            parts.append(network(tile.to(device))[:, :, kept_rows, kept_columns].to(output_device))
        rows.append(_concatenate(parts, dim=3))
    return _concatenate(rows, dim=2)


def _concatenate(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def _iter_tile_slices(length: int, entries_per_cell: int) -> Iterator[tuple[slice, slice]]:
    """Yield, along an axis of `length` entries, each tile's input entries and the output cells to keep of it."""
    cell_count, tile, margin, covered = -(-length // entries_per_cell), TILE_SIDE // STRIDE, MARGIN // STRIDE, 0
    while covered < cell_count:
        start = max(0, covered - margin)
        end = cell_count if start + tile >= cell_count else start + tile - margin
        yield slice(start * entries_per_cell, (start + tile) * entries_per_cell), slice(covered - start, end - start)
        covered = end
