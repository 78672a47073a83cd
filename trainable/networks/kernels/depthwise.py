"""A depthwise 3×3 convolution that keeps the map's size, and its gradients, each in one pass over memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from trainable.networks.kernels import simd
from trainable.networks.kernels.simd import LANES, add, allocate_aligned, load, multiply_add, store, zeros

TAP_COUNT = 9


@dataclass(frozen=True)
class DepthwiseLayer:
    """Maps are C-contiguous float32 (B, H, W, C), where MAX_LANES divides C. A weight is (C, 1, 3, 3)."""

    in_channels: int
    dilation: int

    @property
    def out_channels(self) -> int:
        return self.in_channels

    def apply(self, inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        outputs = allocate_aligned(inputs.shape)
        _build_kernels(self.in_channels)[0](inputs, _to_taps(weight), bias, self.dilation, outputs)
        return outputs

    def backpropagate(
        self, inputs: np.ndarray, weight: np.ndarray, outputs: np.ndarray, gradient: np.ndarray, reaches_inputs: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gradients of `inputs`, of the weight and of the bias."""
        input_gradient, sums = allocate_aligned(inputs.shape), allocate_aligned((TAP_COUNT + 1, len(weight)), np.zeros)
        _build_kernels(self.in_channels)[1](inputs, _to_taps(weight), self.dilation, gradient, input_gradient, sums)
        return input_gradient, sums[:TAP_COUNT].T.copy().reshape(weight.shape), sums[TAP_COUNT]


def _to_taps(weight: np.ndarray) -> np.ndarray:
    taps = allocate_aligned((TAP_COUNT, len(weight)))
    taps[:] = weight.reshape(-1, TAP_COUNT).T
    return taps


@cache
def _build_kernels(channels: int) -> tuple[Callable, Callable]:
    @simd.compile_variant(channels)
    def run_forward(inputs: np.ndarray, taps: np.ndarray, bias: np.ndarray, dilation: int, outputs: np.ndarray) -> None:
        batch_size, height, width, _ = inputs.shape
        for row in range(batch_size * height):
            y = row % height
            for x in range(width):
                for channel in range(0, channels, LANES):
                    center, total = (row * width + x) * channels + channel, load(bias, channel)
                    simd.prefetch_ahead(inputs, center + dilation * width * channels)
                    for tap in range(TAP_COUNT):
                        dy, dx = (tap // 3 - 1) * dilation, (tap % 3 - 1) * dilation
                        if 0 <= y + dy < height and 0 <= x + dx < width:
                            neighbor = load(inputs, center + (dy * width + dx) * channels)
                            total = multiply_add(neighbor, load(taps, tap * channels + channel), total)
                    simd.store_first(outputs, center, total, LANES)

    @simd.compile_variant(channels)
    def run_backward(
        inputs: np.ndarray,
        taps: np.ndarray,
        dilation: int,
        output_gradient: np.ndarray,
        input_gradient: np.ndarray,
        sums: np.ndarray,
    ) -> None:
        batch_size, height, width, _ = inputs.shape
        for row in range(batch_size * height):
            y = row % height
            for x in range(width):
                for channel in range(0, channels, LANES):
                    center = (row * width + x) * channels + channel
                    value, total = simd.load_first(inputs, center, LANES), zeros()
                    simd.prefetch_ahead(output_gradient, center + dilation * width * channels)
                    for tap in range(TAP_COUNT):
                        dy, dx, index = (1 - tap // 3) * dilation, (1 - tap % 3) * dilation, tap * channels + channel
                        if 0 <= y + dy < height and 0 <= x + dx < width:
                            gradient = load(output_gradient, center + (dy * width + dx) * channels)
                            total = multiply_add(gradient, load(taps, index), total)
                            store(sums, index, multiply_add(gradient, value, load(sums, index)))
                    simd.store_first(input_gradient, center, total, LANES)
                    index = TAP_COUNT * channels + channel
                    store(sums, index, add(load(sums, index), load(output_gradient, center)))

    return run_forward, run_backward
