"""Exact least-cost assignment of targets to candidates in the plane, without a cost matrix.

Each has a position and a value, and a pair costs |difference of values| + distance_cost·distance, in float32.

Targets join one at a time, each along a shortest augmenting path, as in the Jonker-Volgenant method. A taken candidate
has a price, and every target keeps a candidate for which its cost + price is least. Two facts make the paths cheap:
- A path ends at the first free candidate, so a target needs to know only its cheapest free one.
- Candidates are grouped in tiles, and a bound on a tile's costs rules out most tiles unseen.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import uint64  # an unsigned index needs no check for wrapping around, so its loop vectorises

from trainable.losses.kernels.intrinsics import LANES, fast_max, fast_min, kernel

TILE_SIZE = 256  # candidates, on average
MAX_INPUT = 1e15  # inputs are clipped to this, so that no cost overflows float32
COORDINATE_SENTINEL = np.float32(1e18)  # more than any input
INFINITE_COST = 1e300


class Tiles(NamedTuple):
    """The candidates, sorted into slots by tile. Tile t has its taken ones in first[t]:free[t], then its free ones."""

    x: np.ndarray  # for each slot
    y: np.ndarray
    value: np.ndarray
    price: np.ndarray  # INFINITE_COST while free, so that a scan of taken slots may run on into free ones
    candidate: np.ndarray
    slot: np.ndarray  # for each candidate
    tile: np.ndarray
    first: np.ndarray  # for each tile
    free: np.ndarray
    box: np.ndarray  # (4, tiles): left, right, top, bottom
    best_free: np.ndarray  # no less than any free candidate's value
    best_taken: np.ndarray  # no less than any taken candidate's value - price


def solve_assignment(
    targets: np.ndarray, offsets: np.ndarray, candidates: np.ndarray, distance_cost: float, thread_count: int = 1
) -> np.ndarray:
    """Return each target's candidate, or -1 for those left over in an image with more targets than candidates.

    `targets` is (N, 3) and `candidates` is (B, Q, 3), both finite float32 (x, y, value). Image b has the targets
    offsets[b]:offsets[b + 1]. Up to `thread_count` images are solved at once, which does not change the result.
    """
    targets, candidates = targets.clip(-MAX_INPUT, MAX_INPUT), candidates.clip(-MAX_INPUT, MAX_INPUT)
    weight = np.float32(min(distance_cost, MAX_INPUT))
    assigned = np.full(len(targets), -1)

    def assign_image(image: int) -> None:
        start, stop = offsets[image], offsets[image + 1]
        if stop - start > candidates.shape[1]:  # the cost is symmetric, so the roles can be swapped
            assigned[start + _solve_image(candidates[image], targets[start:stop], weight)] = np.arange(
                candidates.shape[1]
            )
        elif stop > start:
            assigned[start:stop] = _solve_image(targets[start:stop], candidates[image], weight)

    largest_first = np.diff(offsets).argsort()[::-1].tolist()
    list((map if thread_count == 1 else _get_thread_pool(thread_count).map)(assign_image, largest_first))
    return assigned


_get_thread_pool = cache(ThreadPoolExecutor)


@kernel
def _solve_image(targets: np.ndarray, candidates: np.ndarray, weight: np.float32) -> np.ndarray:
    count, tiles = len(targets), _sort_into_tiles(candidates)
    slot_of_target, target_of_slot = (
        np.full(count, -1),
        np.full(len(candidates), -1),
    )  # each target's slot, and each slot's target
    # Each target's cheapest free candidate. Once that is taken, its cost still bounds the next one's.
    best_free_candidate, best_free_cost = np.full(count, -1), np.zeros(count)
    # Dijkstra's search: the shortest known path to each slot and into each tile.
    length, tile_length = np.full(len(candidates), INFINITE_COST), np.full(len(tiles.free), INFINITE_COST)
    # For each of its steps: the target reached, the path's length less the cost and price that the target pays now,
    # and that price less the path's length.
    visited, offsets, dual_updates = np.empty(count, np.int64), np.empty(count), np.empty(count)
    gaps, costs = np.empty(len(tiles.free), np.float32), np.empty(len(candidates), np.float32)

    for new_target in _build_permutation(count):
        target, offset, left_tile = new_target, 0.0, -1
        shortest, last_step = INFINITE_COST, 0  # of the paths to a free candidate
        for step in range(count):
            visited[step], offsets[step] = target, offset
            current = _load_target(targets, target, weight)
            _compute_gaps(tiles, current, gaps)
            if offset + best_free_cost[target] < shortest:
                if best_free_candidate[target] < 0 or target_of_slot[tiles.slot[best_free_candidate[target]]] >= 0:
                    best_free_candidate[target], best_free_cost[target] = _find_cheapest_free(
                        tiles, current, gaps, costs
                    )
                if offset + best_free_cost[target] < shortest:
                    shortest, last_step = offset + best_free_cost[target], step

            nearest, nearest_tile = shortest, -1
            for tile in range(len(gaps)):
                bound = offset + gaps[tile] + fast_max(current[2] - tiles.best_taken[tile], 0)
                if bound < shortest or tile == left_tile:  # that tile's shortest path has just been used up
                    tile_length[tile] = _relax_tile(tiles, tile, current, offset, length)
                if tile_length[tile] < nearest:
                    nearest, nearest_tile = tile_length[tile], tile
            if nearest_tile < 0:
                break

            slot = _find_slot(length, nearest, tiles.first[nearest_tile], _get_scan_end(tiles, nearest_tile))
            target, left_tile = target_of_slot[slot], nearest_tile
            dual_updates[step + 1] = tiles.price[slot] - nearest
            offset = -dual_updates[step + 1] - _compute_cost(tiles, slot, _load_target(targets, target, weight))
            tiles.price[slot] = length[slot] = INFINITE_COST  # keeps the search from coming back

        for earlier in range(1, step + 1):
            tiles.price[slot_of_target[visited[earlier]]] = dual_updates[earlier] + shortest
        slot = _take_candidate(tiles, best_free_candidate[visited[last_step]])
        for tile in range(len(gaps)):
            if tile_length[tile] < INFINITE_COST or tile == tiles.tile[tiles.candidate[slot]]:
                _reset_tile(tiles, tile, length)
                tile_length[tile] = INFINITE_COST
        _augment_path(tiles, targets, weight, visited, offsets, last_step, slot, slot_of_target, target_of_slot)

    for target in range(count):
        slot_of_target[target] = tiles.candidate[slot_of_target[target]]
    return slot_of_target


@kernel
def _augment_path(
    tiles: Tiles,
    targets: np.ndarray,
    weight: np.float32,
    visited: np.ndarray,
    offsets: np.ndarray,
    step: int,
    slot: int,
    slot_of_target: np.ndarray,
    target_of_slot: np.ndarray,
) -> None:
    """Give `slot` to the target of `step`, that target's old slot to the one before it on the path, and so on back."""
    while True:
        target = visited[step]
        target_of_slot[slot] = target
        slot_of_target[target], slot = slot, slot_of_target[target]
        if step == 0:
            return
        minimum = INFINITE_COST
        for earlier in range(step):  # finding a predecessor again is cheaper than recording every one
            path_length = offsets[earlier] + _compute_cost(tiles, slot, _load_target(targets, visited[earlier], weight))
            if path_length < minimum:
                minimum, step = path_length, earlier


@kernel
def _load_target(targets: np.ndarray, target: int, weight: np.float32) -> tuple:
    """Return the inputs of a target's costs: x, y, its value, and the cost of a unit of distance."""
    return targets[target, 0], targets[target, 1], targets[target, 2], weight


@kernel
def _compute_cost(tiles: Tiles, slot: int, target: tuple) -> float:
    x, y, value, weight = target
    position = uint64(slot)
    return abs(tiles.value[position] - value) + weight * np.sqrt(
        (tiles.x[position] - x) ** 2 + (tiles.y[position] - y) ** 2
    )


@kernel
def _compute_gaps(tiles: Tiles, target: tuple, gaps: np.ndarray) -> None:
    """Fill `gaps` with the cost of the distance to each tile."""
    x, y, _, weight = target
    for tile in range(len(gaps)):
        dx = fast_max(fast_max(tiles.box[0, tile] - x, x - tiles.box[1, tile]), 0)
        dy = fast_max(fast_max(tiles.box[2, tile] - y, y - tiles.box[3, tile]), 0)
        gaps[tile] = weight * np.sqrt(dx**2 + dy**2)


@kernel
def _find_cheapest_free(tiles: Tiles, target: tuple, gaps: np.ndarray, costs: np.ndarray) -> tuple[int, np.float32]:
    nearest_tile = 0
    for tile in range(len(gaps)):
        if gaps[tile] < gaps[nearest_tile]:
            nearest_tile = tile
    cheapest, cheapest_tile = COORDINATE_SENTINEL * COORDINATE_SENTINEL, nearest_tile
    for visit in range(len(gaps)):
        tile = nearest_tile + visit if nearest_tile + visit < len(gaps) else nearest_tile + visit - len(gaps)
        if gaps[tile] + fast_max(target[2] - tiles.best_free[tile], 0) < cheapest:
            minimum, best = cheapest, -COORDINATE_SENTINEL
            for slot in range(uint64(tiles.free[tile]), uint64(tiles.first[tile + 1])):
                costs[slot] = cost = _compute_cost(tiles, slot, target)
                minimum, best = fast_min(minimum, cost), fast_max(best, tiles.value[slot])
            tiles.best_free[tile] = best
            if minimum < cheapest:
                cheapest, cheapest_tile = minimum, tile
    return tiles.candidate[
        _find_slot(costs, cheapest, tiles.free[cheapest_tile], tiles.first[cheapest_tile + 1])
    ], cheapest


@kernel
def _relax_tile(tiles: Tiles, tile: int, target: tuple, offset: float, length: np.ndarray) -> float:
    """Shorten the paths to a tile's taken slots by going through `target`. Returns the shortest."""
    minimum = INFINITE_COST
    for slot in range(uint64(tiles.first[tile]), uint64(_get_scan_end(tiles, tile))):
        length[slot] = shorter = fast_min(length[slot], offset + tiles.price[slot] + _compute_cost(tiles, slot, target))
        minimum = fast_min(minimum, shorter)
    return minimum


@kernel
def _get_scan_end(tiles: Tiles, tile: int) -> int:
    """Return the end of a tile's taken slots, rounded up to whole vectors."""
    return min(tiles.free[tile] + (tiles.first[tile] - tiles.free[tile]) % LANES, tiles.first[tile + 1])


@kernel
def _find_slot(values: np.ndarray, value: float, start: int, stop: int) -> np.int64:
    index = np.int32(start)
    for slot in range(uint64(start), uint64(stop)):
        index = max(index, np.int32(slot) if values[slot] == value else np.int32(0))
    return np.int64(index)


@kernel
def _take_candidate(tiles: Tiles, candidate: int) -> int:
    """Move a free candidate to the end of its tile's taken ones. Returns its new slot."""
    old, new = tiles.slot[candidate], tiles.free[tiles.tile[candidate]]
    tiles.free[tiles.tile[candidate]] += 1
    for column in (tiles.x, tiles.y, tiles.value):
        column[old], column[new] = column[new], column[old]
    other = tiles.candidate[new]
    tiles.candidate[old], tiles.slot[other] = other, old
    tiles.candidate[new], tiles.slot[candidate] = candidate, new
    tiles.price[new] = 0
    return new


@kernel
def _reset_tile(tiles: Tiles, tile: int, length: np.ndarray) -> None:
    """Clear a search's paths into a tile, and tighten its bound to the new prices."""
    best = -INFINITE_COST
    for slot in range(uint64(tiles.first[tile]), uint64(tiles.free[tile])):
        length[slot] = INFINITE_COST
        best = fast_max(best, tiles.value[slot] - tiles.price[slot])
    tiles.best_taken[tile] = best


@kernel
def _sort_into_tiles(candidates: np.ndarray) -> Tiles:
    count = len(candidates)
    left, right, top, bottom = COORDINATE_SENTINEL, -COORDINATE_SENTINEL, COORDINATE_SENTINEL, -COORDINATE_SENTINEL
    for index in range(count):
        left, right = fast_min(left, candidates[index, 0]), fast_max(right, candidates[index, 0])
        top, bottom = fast_min(top, candidates[index, 1]), fast_max(bottom, candidates[index, 1])
    width, height, tile_fraction = float(right - left), float(bottom - top), TILE_SIZE / count
    # A little more than is needed, so that the far edge does not open a tile of its own.
    per_unit = 0.97 / max(math.sqrt(width * height * tile_fraction), max(width, height) * tile_fraction, 1e-30)
    columns, rows = int(width * per_unit) + 1, int(height * per_unit) + 1

    tile, first = np.empty(count, np.uint32), np.zeros(rows * columns + 1, np.int64)
    for index in range(count):
        column, row = (
            np.int32((candidates[index, 0] - left) * per_unit),
            np.int32((candidates[index, 1] - top) * per_unit),
        )
        tile[index] = min(int(row), rows - 1) * columns + min(int(column), columns - 1)
    for index in range(count):
        first[tile[index] + 1] += 1
    for index in range(rows * columns):
        first[index + 1] += first[index]

    x, y, value = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    candidate, slot, filled = np.empty(count, np.int64), np.empty(count, np.int64), first[:-1].copy()
    for index in range(count):
        slot[index] = position = uint64(filled[tile[index]])
        filled[tile[index]] += 1
        x[position], y[position], value[position], candidate[position] = (
            candidates[index, 0],
            candidates[index, 1],
            candidates[index, 2],
            index,
        )

    box, best_free = np.empty((4, len(filled)), np.float32), np.empty(len(filled), np.float32)
    for index in range(len(filled)):
        left, right, top, bottom, best = (
            COORDINATE_SENTINEL,
            -COORDINATE_SENTINEL,
            COORDINATE_SENTINEL,
            -COORDINATE_SENTINEL,
            -COORDINATE_SENTINEL,
        )
        for position in range(uint64(first[index]), uint64(first[index + 1])):
            left, right, top, bottom = (
                fast_min(left, x[position]),
                fast_max(right, x[position]),
                fast_min(top, y[position]),
                fast_max(bottom, y[position]),
            )
            best = fast_max(best, value[position])
        box[0, index], box[1, index], box[2, index], box[3, index], best_free[index] = left, right, top, bottom, best
    price, best_taken = np.full(count, INFINITE_COST), np.full(len(filled), -INFINITE_COST)
    return Tiles(x, y, value, price, candidate, slot, tile, first, first[:-1].copy(), box, best_free, best_taken)


@kernel
def _build_permutation(count: int) -> np.ndarray:
    """Return a fixed permutation of 0..count - 1. Targets added in raster order have longer augmenting paths."""
    order, state = np.zeros(count, np.int64), 1
    for index in range(count):
        state = state * 48271 % 2147483647
        other = state % (index + 1)
        order[index], order[other] = order[other], index
    return order
