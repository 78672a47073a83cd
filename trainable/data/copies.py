"""Detection of re-encoded and resized copies of an image.

Thumbnails select candidate pairs. Frames from a fixed camera have similar thumbnails too, so a pair counts as a copy
only if the two images also agree in a window around the labelled points of both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image, ImageFilter

from trainable.data.dataset import Sample

MIN_THUMBNAIL_CORRELATION = 0.97  # of the intensity gradients
MIN_WINDOW_CORRELATION = 0.7
MIN_AGREEING_WINDOW_FRACTION = 0.95
CANDIDATES_PER_IMAGE = 2  # bounds the work for a video, in which all thumbnails are similar
MAX_COMPARISON_SIDE = 2048  # pixels
MAX_WINDOW_COUNT = 200  # per image
WINDOW_RADIUS = 8  # pixels
_NOISE_VARIANCE = 4.0  # grey levels squared; two flat windows agree, whatever their compression noise
_SIGNATURE_LENGTH = 64
_BLOCK_ROW_COUNT = 256


def mark_copies(samples: Sequence[Sample], thumbnails: Sequence[np.ndarray]) -> list[Sample]:
    """Return ``samples``, with ``original_digest`` set on each copy of an earlier sample.

    Args:
        samples: All of a dataset's samples.
        thumbnails: A square greyscale array for each sample, all of one size.
    """
    first_indices: dict[str, int] = {}
    for index, sample in enumerate(samples):
        if sample.points is not None:
            first_indices.setdefault(sample.digest, index)
    indices = list(first_indices.values())
    if len(indices) < 2:
        return list(samples)
    parents = list(range(len(samples)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    open_grey = lru_cache(maxsize=4)(lambda index: samples[index].open().convert("L"))
    for row, column in sorted(set(_iter_candidate_pairs(np.stack([thumbnails[index] for index in indices])))):
        pair = indices[row], indices[column]
        roots = find_root(pair[0]), find_root(pair[1])
        points = np.concatenate([_select_relative_points(samples[index]) for index in pair])
        # Without any object, two frames of one scene cannot be told from a copy.
        if roots[0] != roots[1] and len(points) and _agree_at_points(open_grey(pair[0]), open_grey(pair[1]), points):
            parents[max(roots)] = min(roots)
    originals = {digest: samples[find_root(index)].digest for digest, index in first_indices.items()}
    return [
        sample
        if (original := originals.get(sample.digest, sample.digest)) == sample.digest
        else replace(sample, original_digest=original)
        for sample in samples
    ]


def _iter_candidate_pairs(thumbnails: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the (lower, higher) indices of similar thumbnails, given as (image_count, side, side)."""
    pixels = thumbnails.astype(np.float32)
    gradients = np.hstack([np.diff(pixels, axis=axis).reshape(len(pixels), -1) for axis in (1, 2)])
    gradients = _normalize_rows(gradients)
    # A random projection preserves high correlations, and makes the comparison of all pairs cheap.
    projection = np.random.default_rng(0).standard_normal((gradients.shape[1], _SIGNATURE_LENGTH), np.float32)
    signatures = _normalize_rows(gradients @ projection)
    for start in range(0, len(signatures), _BLOCK_ROW_COUNT):
        is_similar = signatures[start : start + _BLOCK_ROW_COUNT] @ signatures.T > 0.9
        for offset in np.flatnonzero(np.count_nonzero(is_similar, axis=1) > 1):
            row = start + int(offset)
            columns = np.setdiff1d(np.flatnonzero(is_similar[offset]), row, assume_unique=True)
            correlations = gradients[columns] @ gradients[row]
            for rank in np.argsort(-correlations, kind="stable")[:CANDIDATES_PER_IMAGE]:
                if correlations[rank] >= MIN_THUMBNAIL_CORRELATION:
                    yield min(row, int(columns[rank])), max(row, int(columns[rank]))


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def _select_relative_points(sample: Sample) -> np.ndarray:
    """Return at most MAX_WINDOW_COUNT of the sample's points, as fractions of its width and height."""
    points = sample.get_points()
    return points[:: len(points) // MAX_WINDOW_COUNT + 1] / sample.size


def _agree_at_points(first: Image.Image, second: Image.Image, relative_points: np.ndarray) -> bool:
    size = np.minimum(first.size, second.size)
    size = np.maximum(1, size * min(1, MAX_COMPARISON_SIDE / size.max())).astype(int)
    offsets = np.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1)
    columns, rows = (
        ((relative_points[:, axis, None] * size[axis]).astype(int) + offsets).clip(0, size[axis] - 1) for axis in (0, 1)
    )
    windows = []
    for image in (first, second):
        blurred = image.resize(tuple(size), Image.Resampling.BILINEAR).filter(ImageFilter.BoxBlur(1))
        values = np.asarray(blurred)[rows[:, :, None], columns[:, None, :]].reshape(len(rows), -1).astype(np.float32)
        windows.append(values - values.mean(axis=1, keepdims=True))
    # The contrast and structure terms of SSIM.
    covariance = (windows[0] * windows[1]).mean(axis=1)
    similarity = (2 * covariance + _NOISE_VARIANCE) / (
        windows[0].var(axis=1) + windows[1].var(axis=1) + _NOISE_VARIANCE
    )
    return bool(np.mean(similarity >= MIN_WINDOW_CORRELATION) >= MIN_AGREEING_WINDOW_FRACTION)
