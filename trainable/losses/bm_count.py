"""BM-Count's loss (Liu et al., IJCAI 2021): match the labels to the prediction, then rank, regress and count."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainable.config import OCCUPIED_FRACTION
from trainable.losses.activations import apply_activation
from trainable.losses.inputs import (
    check_not_negative,
    check_positive,
    check_shape,
    count_host_threads,
    nan_unless_finite,
    pack_points,
    to_device,
    to_host,
)
from trainable.losses.matching import match_arrays
from trainable.profiling.phase_timer import time_phase

DISTANCE_UNIT = 256  # pixels; moving a label this far costs λ


def bm_count_loss(
    logits: Tensor,
    points: Sequence[Tensor],
    *,
    lam: float = 2.0,
    alpha: float = 2.0,
    beta: float = 3.0,
    matching: bool = True,
    count_weight: float = 1.0,
    activation: str = "abs",
    stride: int = 8,
) -> dict[str, Tensor]:
    """Return total = count_weight·count + alpha·rank + beta·regression, with each term a mean over images.

    The term `shift` is the mean distance in pixels that the matching moved a label.

    Args:
        logits: The (B, K + 1, H, W) logits over the counts 0 to K.
        points: For each image, its (n, 2) labels as (x, y) pixels.
        lam: The matching's cost of moving a label by 256 pixels.
        alpha: The weight of the KL divergence from each cell's target distribution.
        beta: The weight of each cell's absolute error.
        matching: False leaves each label in its own cell.
        count_weight: The weight of the total's absolute error.
        activation: "abs" or "relu", which makes the calibrated count non-negative. Give `calibrated_count` the same.
        stride: The pixels along a cell's side.
    """
    _check_logits(logits)
    check_positive(stride=stride)
    check_not_negative(lam=lam)
    batch_size, classes, height, width = logits.shape
    packed = pack_points(points, batch_size)
    logits = logits.float()
    log_probability = logits.log_softmax(1)
    predicted = _compute_expected_count(log_probability.exp(), activation)

    counts, shift = packed.build_count_map(height, width, stride), 0.0
    if matching:
        with time_phase("assignment"):
            counts, shift = _move_labels(predicted, counts, lam * stride / DISTANCE_UNIT)
    target = to_device(counts, logits.device)

    tables, capped = _get_tables(classes, logits.device), target.clamp(max=classes - 1).view(batch_size, 1, -1)
    target_values = tables.distributions.expand(batch_size, -1, -1).gather(2, capped.expand(-1, classes, -1))
    rank = ((target_values * log_probability.flatten(2)).sum() + tables.entropies.take(capped).sum()) / -batch_size
    error = predicted - target
    regression = error.abs().sum() / batch_size
    count = error.sum((1, 2)).abs().mean()
    total = count_weight * count + alpha * rank + beta * regression
    return {
        "total": nan_unless_finite(total, logits, packed.is_finite),
        "count": count,
        "rank": rank,
        "regression": regression,
        "shift": logits.new_full((), shift * stride),
    }


def calibrated_count(logits: Tensor, activation: str = "abs") -> Tensor:
    """Return the (B, H, W) count map of (B, K + 1, H, W) logits. A count's target distribution gives that count."""
    _check_logits(logits)
    return _compute_expected_count(logits.float().softmax(1), activation)


def prior_logits(max_count: int) -> Tensor:
    """Return the output layer's initial (K + 1,) bias: most cells are empty, and the rest hold one object."""
    if max_count < 1:
        raise ValueError(f"max_count must be at least 1, but is {max_count}")
    empty, single = _compute_log_distributions(max_count + 1)[:2]
    return torch.from_numpy(
        np.logaddexp(np.log(1 - OCCUPIED_FRACTION) + empty, np.log(OCCUPIED_FRACTION) + single)
    ).float()


def _check_logits(logits: Tensor) -> None:
    check_shape("logits", logits, "B", "K + 1", "H", "W")
    if logits.shape[1] < 2:
        raise ValueError(f"logits must have a channel for each count from 0 to K ≥ 1, but has {logits.shape[1]}")


def _compute_log_distributions(classes: int) -> np.ndarray:
    """Return a matrix whose row c is the log of the target distribution for count c."""
    counts = np.arange(classes, dtype=np.float64)
    scores = -((counts[:, None] - counts) ** 2)
    return scores - np.log(np.exp(scores).sum(1, keepdims=True))


class _Tables(NamedTuple):
    distributions: Tensor  # column c is the target distribution for count c
    entropies: Tensor  # of each of those
    values: Tensor  # of each class, such that the distributions' expectations are 0, 1, ..., K


@cache
def _get_tables(classes: int, device: torch.device) -> _Tables:
    logs = _compute_log_distributions(classes)
    target_values = np.exp(logs)
    target_values[target_values < 1e-20] = 0  # denormal numbers are slow
    tables = target_values.T, -(target_values * logs).sum(1), np.linalg.solve(target_values, np.arange(classes))
    with torch.inference_mode(False):  # a first call during evaluation must not cache tensors that autograd refuses
        return _Tables(*(to_device(table.astype(np.float32, order="C"), device) for table in tables))


def _compute_expected_count(probability: Tensor, activation: str) -> Tensor:
    values = _get_tables(probability.shape[1], probability.device).values
    return apply_activation((probability * values[:, None, None]).sum(1), activation)


def _move_labels(predicted: Tensor, counts: np.ndarray, cost_per_cell: float) -> tuple[np.ndarray, float]:
    """Return the count map after matching, and the mean distance in cells that a label moved."""
    source, destination = match_arrays(to_host(predicted), counts, cost_per_cell, count_host_threads(predicted.device))
    labels = counts.ravel()[source]
    moved = np.zeros_like(counts)
    moved.ravel()[destination] = labels
    width = counts.shape[2]
    distance = np.hypot(source // width - destination // width, source % width - destination % width)
    return moved, float(distance @ labels) / max(int(labels.sum()), 1)
