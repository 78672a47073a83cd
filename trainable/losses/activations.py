"""The functions that make a network's output a non-negative count."""

import torch
from torch import Tensor

ACTIVATIONS = {"abs": torch.abs, "softplus": torch.nn.functional.softplus, "relu": torch.relu}


def apply_activation(values: Tensor, activation: str) -> Tensor:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, but is {activation!r}")
    return ACTIVATIONS[activation](values)  # type: ignore[operator]
