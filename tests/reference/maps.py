"""Cells and points, for the reference losses."""

import torch


def build_count_map(points, like, stride):
    """The number of points in each cell, with the shape, type and device of the (B, H, W) tensor `like`."""
    _, height, width = like.shape
    maps = []
    for image_points in points:
        x, y = (image_points.to(like.device) // stride).long().T
        cells = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
        maps.append(like.new_zeros(height * width).index_add_(0, cells, like.new_ones(len(cells))))
    return torch.stack(maps).view(like.shape)


def compute_squared_distances(points, like, stride):
    """From each point to each cell centre of the (H, W) tensor `like`: (n, H·W)."""
    x, y = points.to(like).T
    rows, columns = ((torch.arange(cells, device=like.device) + 0.5) * stride for cells in like.shape)
    return ((y[:, None] - rows).square()[:, :, None] + (x[:, None] - columns).square()[:, None]).flatten(1)
