"""A barrier that keeps a network's total count away from zero."""

from torch import Tensor


def compute_count_floor_penalty(count_map: Tensor, min_count: float) -> Tensor:
    """Return min_count·log(min_count / total) for each image on average, or 0 where the batch's total is above that.

    An absolute-error loss is least at each cell's median, which is zero until the network can tell objects apart. A
    network that gets there stops learning. The barrier's gradient grows as the total falls, so no loss outweighs it.

    Args:
        count_map: The (B, H, W) predicted counts.
        min_count: The positive total of the batch below which the barrier acts.
    """
    return (count_map.sum() / min_count + 1e-6).log().clamp(max=0) * (-min_count / len(count_map))
