"""The Bayesian posterior on the CPU, a tile of cells at a time, over the points whose weight is not negligible."""

import math

import numpy as np

from trainable.losses.kernels.intrinsics import fast_max, fast_min, kernel

TILE = 8  # cells along a side
NEGLIGIBLE_EXPONENT = 18.0  # a weight under exp(-18) of the nearest point's is below float32's precision
CACHED_ROW_COUNT = 2**14  # of an image's weights, 4 MB; the gradient computes any others again


def compute_tiled_error(
    density: np.ndarray,
    xy: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    margins: np.ndarray,
    sigma: float,
    stride: float,
) -> tuple[float, np.ndarray]:
    """Compute `compute_bayesian_error` on host arrays."""
    unit = 1 / (math.sqrt(2) * sigma)  # in these units, a point's weight is exp(-distance²)
    return _compute_error(
        density, (xy - stride / 2) * unit, offsets, targets, margins * unit, stride * unit, CACHED_ROW_COUNT
    )


@kernel
def _compute_error(
    density: np.ndarray,
    xy: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    margins: np.ndarray,
    spacing: float,
    cached_row_count: int,
) -> tuple[float, np.ndarray]:
    """The first cell's centre is at (0, 0), and cells are `spacing` apart."""
    batch, height, width = density.shape
    total, gradient = 0.0, np.empty((batch, height, width), np.float32)
    corners = [(top, left) for top in range(0, height, TILE) for left in range(0, width, TILE)]
    cells, values = np.empty((2, TILE * TILE), np.float32), np.empty(TILE * TILE, np.float32)
    for cell in range(TILE * TILE):
        cells[0, cell], cells[1, cell] = cell % TILE * spacing, cell // TILE * spacing
    # A row of `weights` belongs to one tile and to the point in `point_indices`. Tile t has the rows firsts[t]:ends[t].
    capacity = cached_row_count + len(xy) + 1
    point_indices, weights = np.empty(capacity, np.int64), np.empty((capacity, TILE * TILE), np.float32)
    firsts, ends = np.empty(len(corners), np.int64), np.empty(len(corners), np.int64)
    scales = np.empty((len(corners), TILE * TILE), np.float32)

    for image in range(batch):
        points, margin = xy[offsets[image] : offsets[image + 1]], margins[image]
        error, used = np.zeros(len(points) + 1), 0  # the background comes last
        for point in range(len(points)):
            error[point] = -targets[offsets[image] + point]

        for tile, (top, left) in enumerate(corners):
            corner = left * spacing, top * spacing
            end = used + _compute_tile_weights(
                points, corner, cells, margin, point_indices[used:], weights[used:], scales[tile]
            )
            for cell in range(len(values)):
                values[cell] = 0
            for row in range(min(TILE, height - top)):
                for column in range(min(TILE, width - left)):
                    cell = row * TILE + column
                    values[cell] = density[image, top + row, left + column] * scales[tile, cell]
            for entry in range(used, end):
                expected = np.float32(0)
                for cell in range(len(values)):
                    expected += weights[entry, cell] * values[cell]
                error[point_indices[entry]] += expected
            firsts[tile], ends[tile] = used, end
            if end <= cached_row_count:
                used = end

        for tile, (top, left) in enumerate(corners):
            first = firsts[tile]
            if ends[tile] > cached_row_count:
                first, corner = used, (left * spacing, top * spacing)
                _compute_tile_weights(points, corner, cells, margin, point_indices[used:], weights[used:], scales[tile])
            for cell in range(len(values)):
                values[cell] = 0
            for entry in range(first, first + ends[tile] - firsts[tile]):
                sign = np.float32(np.sign(error[point_indices[entry]]))
                for cell in range(len(values)):
                    values[cell] += sign * weights[entry, cell]
            for row in range(min(TILE, height - top)):
                for column in range(min(TILE, width - left)):
                    cell = row * TILE + column
                    gradient[image, top + row, left + column] = values[cell] * scales[tile, cell]
        for point_error in error:
            total += abs(point_error)
    return total, gradient


@kernel
def _compute_tile_weights(
    points: np.ndarray,
    corner: tuple[float, float],
    cells: np.ndarray,
    margin: float,
    point_indices: np.ndarray,
    weights: np.ndarray,
    scale: np.ndarray,
) -> int:
    """Fill `point_indices` with a tile's relevant points, then the background, and `weights` with a row for each.

    Returns their number. `scale` gets, for each cell, the factor that turns its weights into probabilities.
    """
    size, half = len(scale), np.float64(cells[0, -1]) / 2
    middle_x, middle_y = corner[0] + half, corner[1] + half
    # No cell is further from its nearest point than some one point is from the tile's far corner.
    max_nearest_squared = 1e30
    for point in range(len(points)):
        dx, dy = abs(points[point, 0] - middle_x), abs(points[point, 1] - middle_y)
        max_nearest_squared = fast_min(max_nearest_squared, (dx + half) ** 2 + (dy + half) ** 2)
    count = 0
    for point in range(len(points)):
        dx, dy = abs(points[point, 0] - middle_x), abs(points[point, 1] - middle_y)
        point_indices[np.uint64(count)] = point
        count += fast_max(dx - half, 0) ** 2 + fast_max(dy - half, 0) ** 2 <= max_nearest_squared + NEGLIGIBLE_EXPONENT
    point_indices[count] = len(points)

    minimum = np.full(size, 1e30, np.float32)
    for entry in range(count):
        x, y = (
            np.float32(points[point_indices[entry], 0] - corner[0]),
            np.float32(points[point_indices[entry], 1] - corner[1]),
        )
        for cell in range(size):
            weights[entry, cell] = squared = (cells[0, cell] - x) ** 2 + (cells[1, cell] - y) ** 2
            minimum[cell] = fast_min(minimum[cell], squared)
    for cell in range(size):
        weights[count, cell] = (np.float32(margin) - np.sqrt(minimum[cell])) ** 2
        minimum[cell], scale[cell] = fast_min(minimum[cell], weights[count, cell]), 0

    for entry in range(count + 1):
        for cell in range(size):
            weights[entry, cell] = weight = _approximate_negative_exp(weights[entry, cell] - minimum[cell])
            scale[cell] += weight
    for cell in range(size):
        scale[cell] = np.float32(1) / scale[cell]
    return count + 1


_TAYLOR = tuple(np.float32((-math.log(2)) ** power / math.factorial(power)) for power in range(6, -1, -1))


@kernel
def _approximate_negative_exp(value: np.float32) -> np.float32:
    """Return exp(-value) for value ≥ 0, to 2e-7 and never below 2⁻⁶⁴. Unlike a call of `exp`, it vectorizes."""
    halvings = fast_min(value * np.float32(1 / math.log(2)), np.float32(64))
    exponent = np.rint(halvings)
    result = np.float32(0)
    for coefficient in _TAYLOR:
        result = result * (halvings - exponent) + coefficient
    return result * np.int32((127 - np.int32(exponent)) << 23).view(np.float32)
