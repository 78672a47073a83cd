"""Axis-aligned shapes in any number of dimensions, written as (centre..., size...)."""

import torch
from torch import Tensor


def compute_iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU of (..., 2·dims) shapes, which broadcast against each other.

    A negative size counts as 0. A ratio of two zero volumes is 0, so both results are always finite.
    """
    (low, high), (other_low, other_high) = _corners(first), _corners(second)
    intersection = _volume(torch.maximum(low, other_low), torch.minimum(high, other_high))
    union = _volume(low, high) + _volume(other_low, other_high) - intersection
    hull = _volume(torch.minimum(low, other_low), torch.maximum(high, other_high))
    iou = _divide_safely(intersection, union)
    return iou, iou - _divide_safely(hull - union, hull)


def _corners(shapes: Tensor) -> tuple[Tensor, Tensor]:
    centre, size = shapes.chunk(2, dim=-1)
    half = size.clamp(min=0) / 2
    return centre - half, centre + half


def _volume(low: Tensor, high: Tensor) -> Tensor:
    volume, *sides = (high - low).clamp(min=0).unbind(-1)
    for side in sides:  # the gradient of Tensor.prod waits for the device, to look for zeros
        volume = volume * side
    return volume


def _divide_safely(numerator: Tensor, denominator: Tensor) -> Tensor:
    return numerator / torch.where(denominator > 0, denominator, 1)
