"""Samples whose image files are never opened."""

from pathlib import Path

import numpy as np

from trainable.data.dataset import Sample


def build_sample(points, size=(400, 200), number=1):
    return Sample(f"{number}.png", Path("unread"), size, f"{number:016x}", np.array(points, float).reshape(-1, 2))


def build_samples(counts):
    return [build_sample(np.ones((count, 2)), number=number) for number, count in enumerate(counts)]
