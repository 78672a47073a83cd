"""A network's compiled forward and backward passes, each replayed as one CUDA graph."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from trainable.networks.network import Network, compute_hidden_features

WARMUP_STEP_COUNT = 2  # compilation and cuDNN's algorithm selection must not happen during capture


@cache
def _compile_hidden_features() -> Callable[..., Tensor]:
    # The modules are arguments, so later runs in this process reuse the code. Other processes find it on disk.
    return torch.compile(compute_hidden_features, dynamic=False)


class GraphedNetwork:
    """Captures `network` on batches of one shape. The loss stays outside the graphs, since its shapes vary."""

    def __init__(self, network: Network, inputs: Tensor, autocast: Callable[[], AbstractContextManager]) -> None:
        self.inputs = inputs.clone()
        compute_hidden = _compile_hidden_features()

        def compute_output() -> Tensor:
            with autocast():
                return network.compute_output(compute_hidden(network.backbone, network.head, self.inputs))

        buffers = [buffer.clone() for buffer in network.buffers()]
        stream = _get_capture_stream(inputs.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_STEP_COUNT):
                compute_output().sum().backward()
                network.zero_grad()
            for buffer, initial in zip(network.buffers(), buffers, strict=True):  # the warm-up moved batch statistics
                buffer.copy_(initial)
        torch.cuda.current_stream().wait_stream(stream)

        self._forward_graph, self._backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # "thread_local" lets another thread use the device meanwhile, such as one that writes a checkpoint.
        with torch.cuda.graph(self._forward_graph, stream=stream, capture_error_mode="thread_local"):
            output = compute_output()
        self._output, self._output_gradient = output.detach(), torch.empty_like(output)
        pool = self._forward_graph.pool()
        with torch.cuda.graph(self._backward_graph, pool, stream, capture_error_mode="thread_local"):
            output.backward(self._output_gradient)
        self._gradients = [(value, value.grad) for value in network.parameters() if value.grad is not None]
        network.zero_grad()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the network's output. Backpropagating through it accumulates the parameters' `grad`."""
        return _GraphReplay.apply(self, inputs, torch.empty(0, device=inputs.device, requires_grad=True))

    def replay_forward(self, inputs: Tensor) -> Tensor:
        self.inputs.copy_(inputs)
        self._forward_graph.replay()
        return self._output.clone()

    def replay_backward(self, output_gradient: Tensor) -> None:
        self._output_gradient.copy_(output_gradient)
        self._backward_graph.replay()
        earlier = [(value.grad, gradient) for value, gradient in self._gradients if value.grad is not None]
        if earlier:
            torch._foreach_add_(*map(list, zip(*earlier, strict=True)))  # type: ignore[call-overload]
        for parameter, gradient in self._gradients:
            if parameter.grad is None:
                parameter.grad = gradient


class _GraphReplay(torch.autograd.Function):
    """`trigger` requires a gradient, so that autograd calls `backward` although no parameter is an argument."""

    @staticmethod
    def forward(context: Any, graphed: GraphedNetwork, inputs: Tensor, trigger: Tensor) -> Tensor:
        context.graphed = graphed
        return graphed.replay_forward(inputs)

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[None, None, None]:
        context.graphed.replay_backward(output_gradients[0])
        return None, None, None


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    # One for the process, since cuBLAS keeps a workspace for every stream that it has seen.
    return torch.cuda.Stream(device)
