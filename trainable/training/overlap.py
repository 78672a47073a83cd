"""A training step in two half batches, so that a GPU works on one half while the host matches the other's labels.

    network's stream   forward, sparse   forward, dense    backward, sparse   backward, dense
    host                                 match, sparse     match, dense

The dense half has the longer matching, so it gets the backward pass to hide behind. The gradient is the whole batch's.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainable.data.targets import BatchTargets
from trainable.losses.inputs import to_device
from trainable.methods.base import Method
from trainable.profiling.phase_timer import time_phase
from trainable.training.training_state import TrainingState


def can_split_batches(network: nn.Module, method: Method) -> bool:
    """Return whether `method` gains from half batches, and no layer of the training `network` mixes its images."""
    mixes_images = any(
        isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training for layer in network.modules()
    )
    return method.supports_partial_loss() and not mixes_images


def backpropagate_halves(
    state: TrainingState, method: Method, inputs: Tensor, labels: BatchTargets
) -> tuple[dict[str, Tensor], Tensor]:
    """Accumulate the gradient of a batch of two or more crops.

    Returns:
        The terms of `method.loss`, and the network's output in the order of the crops' point counts.
    """
    order = np.argsort([len(points) for points in labels.points], kind="stable")
    halves = np.array_split(order, 2)
    backend = torch.get_device_module(inputs.device)
    network_stream, loss_stream = backend.current_stream(), _get_loss_stream(inputs.device)
    passes = []
    with time_phase("network"):
        for index, half in enumerate(inputs[to_device(order, inputs.device)].split(list(map(len, halves)))):
            output = state.forward(half, graph_index=index)
            passes.append((output, output.detach().requires_grad_(), network_stream.record_event()))

    # `passes` keeps each tensor that crosses streams allocated until the network's stream has waited for both losses.
    partial_terms = []
    for half, (output, leaf, forward_end) in zip(halves, passes, strict=True):
        loss_stream.wait_event(forward_end)
        with time_phase("loss"), backend.stream(loss_stream):
            terms = method.compute_partial_loss(leaf, labels.select(half), labels)
            state.backpropagate(terms["total"])
            partial_terms.append(torch.stack([term.detach() for term in terms.values()]))
        network_stream.wait_stream(loss_stream)
        with time_phase("backward"):
            output.backward(leaf.grad)
    totals = partial_terms[0] + partial_terms[1]
    return dict(zip(terms, totals, strict=True)), torch.cat([output.detach() for output, _, _ in passes])


@cache
def _get_loss_stream(device: torch.device) -> Any:
    # With priority, so that the loss's small kernels do not queue behind the network's.
    return torch.get_device_module(device).Stream(priority=-1)
