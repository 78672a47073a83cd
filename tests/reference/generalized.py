"""The generalized loss the usual way: a loop over images, with log-domain Sinkhorn updates on the dense cost."""

import math

import torch

from tests.reference.maps import compute_squared_distances


def generalized_loss(density, points, *, blur=0.01, reach=0.5, tau=0.1, stride=8):
    _, height, width = density.shape
    length = stride * max(height, width)
    terms = dict.fromkeys(("transport", "pixel", "point"), 0)
    for image_density, image_points in zip(density, points, strict=True):
        mass = image_density.flatten()
        if len(image_points) == 0:
            terms = {name: value + mass.sum() for name, value in terms.items()}
            continue
        with torch.no_grad():
            cell_y = (torch.arange(height).to(mass) * stride + stride / 2).repeat_interleave(width)
            scales = 0.5 + 0.2 * (image_points[:, 1:].to(mass) + cell_y) / (2 * length)
            cost = (compute_squared_distances(image_points, image_density, stride).sqrt() / length / scales).exp() - 1
            f, g = solve_duals(mass.log(), cost, stride * math.hypot(height - 1, width - 1) / length, blur, reach)
        plan = ((f + g[:, None] - cost) / blur).exp() * mass
        transport = (mass * (1 - (-f / reach).exp())).sum() + (1 - (-g / reach).exp()).sum()
        terms["transport"] = terms["transport"] + (reach + blur / 2) * transport
        terms["pixel"] = terms["pixel"] + (plan.sum(0).detach() - mass).square().sum()
        terms["point"] = terms["point"] + (plan.sum(1) - 1).abs().sum()
    terms = {name: value / len(density) for name, value in terms.items()}
    return {"total": terms["transport"] + tau * (terms["pixel"] + terms["point"]), **terms}


def solve_duals(log_mass, cost, diameter, blur, reach):
    def update(f, g, epsilon):
        damping = -epsilon / (1 + epsilon / reach)
        by_cell = ((g[:, None] - cost) / epsilon).logsumexp(0)
        return damping * by_cell, damping * (log_mass + (f - cost) / epsilon).logsumexp(1)

    schedule = [diameter, *(diameter / 2**step for step in range(99) if diameter / 2**step > blur), blur]
    f, g = update(torch.zeros_like(log_mass), cost.new_zeros(len(cost)), diameter)
    for epsilon in schedule:
        new_f, new_g = update(f, g, epsilon)
        f, g = (f + new_f) / 2, (g + new_g) / 2
    return update(f, g, blur)
