"""The pixel-wise loss the usual way: a loop over images, with a whole map for each point."""

import torch

from tests.reference.maps import compute_squared_distances


def pixel_loss(density, points, *, sigma=8.0, stride=8):
    _, height, width = density.shape
    corner = density.new_tensor([width, height]) * stride
    maps = []
    for image, image_points in enumerate(points):
        inside = image_points.to(density).clamp(min=0).minimum(corner)
        maps.append((compute_squared_distances(inside, density[image], stride) / (-2 * sigma**2)).softmax(1).sum(0))
    total = (density - torch.stack(maps).view_as(density)).square().sum() / len(density)
    return {"total": total, "squared_error": total}
