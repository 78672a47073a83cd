"""Faults planted in correct labels."""

import numpy as np

from analysis.audit import Reason

EXPECTED_REASONS = {
    "random omission": Reason.MISSED,
    "regional omission": Reason.MISSED,
    "doubling": Reason.DOUBLED,
    "shift": Reason.SHIFTED,
    "swap": Reason.SWAPPED,
    "other image": Reason.MISMATCHED,
}
MIN_POINT_COUNT = 3  # of an image that receives a fault


def plant_faults(points, sizes, seed, fraction=0.06):
    """Return the labels with equally many faults of each kind, and the kind by image index."""
    rng, sizes = np.random.default_rng(seed), np.asarray(sizes)
    candidates = [index for index, image_points in enumerate(points) if len(image_points) >= MIN_POINT_COUNT]
    indices = rng.choice(candidates, round(fraction * len(points)), replace=False).tolist()
    kinds = {index: list(EXPECTED_REASONS)[rank % len(EXPECTED_REASONS)] for rank, index in enumerate(indices)}
    faulty = list(points)
    for index, kind in kinds.items():
        original, size = points[index], sizes[index]
        kept_count = int(len(original) * rng.uniform(0.5, 0.7))
        if kind == "random omission":
            faulty[index] = rng.permutation(original)[:kept_count]
        elif kind == "regional omission":
            faulty[index] = original[np.argsort(original[:, rng.integers(2)] * rng.choice([-1, 1]))[:kept_count]]
        elif kind == "doubling":
            copies = rng.permutation(original)[: int(np.ceil(len(original) * rng.choice([0.5, 1])))]
            faulty[index] = np.vstack([original, copies + rng.normal(0, rng.choice([0, 1, 2]), copies.shape)])
        elif kind == "shift":
            angle, distance = rng.uniform(0, 2 * np.pi), max(8, rng.uniform(0.02, 0.05) * size[1])
            faulty[index] = (original + distance * np.array([np.cos(angle), np.sin(angle)])).clip(0, size)
        elif kind == "swap":
            faulty[index] = original[:, ::-1] * (size / size[::-1] if rng.random() < 0.5 else 1)
        else:
            other = rng.choice([candidate for candidate in candidates if candidate != index])
            faulty[index] = points[other] / sizes[other] * size
    return faulty, kinds
