"""BM-Count's matching the usual way: a dense cost matrix for each image, and SciPy's solver."""

import torch
from scipy.optimize import linear_sum_assignment


def match_cells(predicted, target, cost_per_cell):
    _, height, width = predicted.shape
    cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).to(predicted)
    sources, destinations = [], []
    for image, (values, counts) in enumerate(zip(predicted.detach().flatten(1), target.flatten(1), strict=True)):
        occupied = counts.nonzero()[:, 0]
        cost = torch.cdist(cells[occupied], cells).mul_(cost_per_cell).add_((counts[occupied, None] - values).abs_())
        _, chosen = linear_sum_assignment(cost.cpu().numpy())
        sources.append(occupied + image * len(cells))
        destinations.append(torch.as_tensor(chosen, device=cells.device) + image * len(cells))
    return torch.cat(sources), torch.cat(destinations)
