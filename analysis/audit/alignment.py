"""The agreement between an image's labels and its count map, and the search for a transform that restores it.

Lengths are in cells.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

_MAX_SHIFT_FRACTION = 0.25  # of each side


class Alignment(NamedTuple):
    """The transform of an image's labels that agrees best with its count map."""

    name: str  # "shift", "swap" or "mirror"
    agreement: float
    noise: float  # the standard deviation of the agreement over all shifts
    offset: tuple[float, float]  # (x, y) of the labels relative to the objects, for a shift


class AgreementMeter:
    """The correlation between the fine structure of a (rows, columns) count map and that of a set of points."""

    def __init__(self, count_map: np.ndarray, radius: float) -> None:
        self._radius = radius
        # Poisson weights, so that dense regions do not dominate.
        self._weights = 1 / np.sqrt(ndimage.gaussian_filter(count_map, 2 * radius) + 0.05 / radius**2)
        self._structure = _normalize(self._weights * self._filter_band(count_map))

    def measure(self, points: np.ndarray) -> float:
        """Return the agreement of the (n, 2) points, from -1 to 1."""
        return float(np.vdot(self._structure, self._compute_structure(points)))

    def find_best_alignment(self, points: np.ndarray, extent: np.ndarray) -> Alignment:
        """Try each shift, swapped axes and mirrored axes. ``extent`` is the image's (width, height)."""
        shape = self._structure.shape
        spectrum = fft.rfft2(self._compute_structure(points)) * np.conj(fft.rfft2(self._structure))
        offsets = [np.arange(-int(side * _MAX_SHIFT_FRACTION), int(side * _MAX_SHIFT_FRACTION) + 1) for side in shape]
        surface = fft.irfft2(spectrum, shape)[np.ix_(*offsets)]
        row, column = np.unravel_index(surface.argmax(), surface.shape)
        noise, steps = float(surface.std()) + 1e-3, np.array([-0.5, -0.25, 0, 0.25, 0.5])
        offset = np.array([offsets[1][column], offsets[0][row]], dtype=float)
        for axis in np.eye(2):
            offset += axis * max(steps, key=lambda step: self.measure(points - offset - step * axis))
        candidates = [
            ("shift", points - offset),
            ("swap", points[:, ::-1]),
            ("swap", (points / extent)[:, ::-1] * extent),
            *(("mirror", np.where(axes, extent - points, points)) for axes in ((1, 0), (0, 1), (1, 1))),
        ]
        alignments = [Alignment(name, self.measure(moved), noise, (offset[0], offset[1])) for name, moved in candidates]
        return max(alignments, key=lambda alignment: alignment.agreement)

    def _compute_structure(self, points: np.ndarray) -> np.ndarray:
        return _normalize(self._weights * self._filter_band(_rasterize_points(points, self._weights.shape)))

    def _filter_band(self, values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(values, 0.6 * self._radius) - ndimage.gaussian_filter(values, 2 * self._radius)


def _rasterize_points(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the map in which each point is spread bilinearly over four cells. Points outside are dropped."""
    rows, columns = shape
    shifted = points[((points >= 0) & (points <= (columns, rows))).all(axis=1)] + 0.5  # into a map with a border
    corners = shifted.astype(int)
    padded = np.zeros((rows + 2, columns + 2))
    for step in ((0, 0), (0, 1), (1, 0), (1, 1)):
        np.add.at(padded, tuple((corners + step).T[::-1]), (1 - np.abs(shifted - corners - step)).prod(axis=1))
    return padded[1:-1, 1:-1]


def _normalize(values: np.ndarray) -> np.ndarray:
    return values / max(float(np.linalg.norm(values)), 1e-9)
