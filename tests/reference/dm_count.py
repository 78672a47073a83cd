"""DM-Count's loss the usual way: a loop over images, each with a dense points × cells kernel."""

import torch

from tests.reference.maps import build_count_map, compute_squared_distances
from trainable.profiling.phase_timer import time_phase


def dm_count_loss(
    density, points, *, transport_weight=0.1, variation_weight=0.01, regularisation=10.0, iterations=100, stride=8
):
    target = build_count_map(points, density, stride)
    point_count, mass = target.sum((1, 2), keepdim=True), density.sum((1, 2), keepdim=True)
    probability = density / (mass + 1e-6)
    count = (mass - point_count).abs().mean()
    variation = (point_count * (probability - target / (point_count + 1e-6)).abs()).sum() / len(density)

    transport = density.new_zeros(())
    for image, image_points in enumerate(points):
        if len(image_points) == 0:
            continue
        with time_phase("assignment"), torch.no_grad():
            cost = compute_squared_distances(image_points, density[image], stride)
            kernel = (cost / -regularisation).exp_()
            cells = probability[image].flatten()
            u = weights = density.new_full((len(image_points),), 1 / len(image_points))
            for _ in range(iterations):
                v = cells / (u @ kernel + 1e-16)
                u = weights / (kernel @ v + 1e-16)
            plan_cost = u @ (kernel * cost) @ v
            dual = regularisation * (v + 1e-16).log().view_as(density[image])
            gradient = (dual * mass[image] - (density[image] * dual).sum()) / (mass[image] ** 2 + 1e-8)
        pull = (density[image] * gradient).sum()
        transport = transport + plan_cost + (pull - pull.detach())

    total = count + transport_weight * transport + variation_weight * variation
    return {"total": total, "count": count, "transport": transport, "variation": variation}
