"""A 1×1 convolution with its bias and ReLU, and its gradients, each in one pass over memory.

Pixels are copied a chunk at a time into buffers that stay in the processor's first cache. A buffer is padded with
zeros to whole vectors, so that the matrix products need no special case at an edge. The kernels are compiled for each
pair of channel counts, so that strides and masks are constants.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cache

import numpy as np

from trainable.networks.kernels import simd
from trainable.networks.kernels.simd import (
    LANES,
    MAX_LANES,
    add,
    allocate_aligned,
    broadcast,
    gate,
    load,
    multiply_add,
    store,
    zeros,
)

CHUNK_SIZE = 8  # pixels: few, so that memory requests alternate closely with arithmetic
TILE_ROWS, TILE_VECTORS = 4, 3  # twelve accumulators and their operands fill AVX2's sixteen registers


@dataclass(frozen=True)
class PointwiseLayer:
    """Maps are C-contiguous (B, H, W, C), in a type that `load_first` reads. A weight is (N, C, 1, 1)."""

    in_channels: int
    out_channels: int
    has_relu: bool

    def apply(self, inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        outputs = allocate_aligned((*inputs.shape[:3], self.out_channels))
        parameters = _copy_to_buffer(weight[:, :, 0, 0].T), _copy_to_buffer(bias[None])
        run_kernel = _build_forward_kernel(self, inputs.dtype)
        run_kernel(inputs, *parameters, *self._allocate_chunks(), outputs)
        return outputs

    def backpropagate(
        self, inputs: np.ndarray, weight: np.ndarray, outputs: np.ndarray, gradient: np.ndarray, reaches_inputs: bool
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """Return the gradients of `inputs` (if `reaches_inputs`), of the weight and of the bias."""
        input_gradient = allocate_aligned(inputs.shape) if reaches_inputs else None
        sums = (
            _allocate_buffer(_pad_length(self.in_channels), self.out_channels),
            _allocate_buffer(1, self.out_channels),
        )
        relu_outputs, padded_weight = outputs if self.has_relu else None, _copy_to_buffer(weight[:, :, 0, 0])
        run_kernel = _build_backward_kernel(self, inputs.dtype, reaches_inputs)
        run_kernel(inputs, padded_weight, relu_outputs, gradient, *self._allocate_chunks(), input_gradient, *sums)
        weight_gradient = sums[0][: self.in_channels, : self.out_channels].T.copy().reshape(weight.shape)
        return input_gradient, weight_gradient, sums[1][0, : self.out_channels]

    def _allocate_chunks(self) -> tuple[np.ndarray, np.ndarray]:
        return _allocate_buffer(CHUNK_SIZE, self.in_channels), _allocate_buffer(CHUNK_SIZE, self.out_channels)


def _pad_length(length: int) -> int:
    return length + -length % MAX_LANES


def _allocate_buffer(row_count: int, column_count: int) -> np.ndarray:
    return allocate_aligned((row_count, _pad_length(column_count)), np.zeros)


def _copy_to_buffer(matrix: np.ndarray) -> np.ndarray:
    buffer = _allocate_buffer(*matrix.shape)
    buffer[:, : matrix.shape[1]] = matrix
    return buffer


@cache
def _build_forward_kernel(layer: PointwiseLayer, input_type: np.dtype) -> Callable:
    in_channels, out_channels, has_relu = astuple(layer)
    out_width, in_width = _pad_length(out_channels), _pad_length(in_channels)

    @simd.compile_variant(*astuple(layer), input_type)
    def run_forward(
        inputs: np.ndarray,
        transposed_weight: np.ndarray,
        bias: np.ndarray,
        chunk: np.ndarray,
        products: np.ndarray,
        outputs: np.ndarray,
    ) -> None:
        pixel_count = inputs.size // in_channels
        for start in range(0, pixel_count, CHUNK_SIZE):
            row_count = min(CHUNK_SIZE, pixel_count - start)
            _read_rows(inputs, start, row_count, in_channels, chunk, in_width)
            _multiply(chunk, in_width, 1, transposed_weight, products, CHUNK_SIZE, in_channels, out_width, False)
            for row in range(row_count):
                for channel in range(0, out_channels, LANES):
                    value = add(load(products, row * out_width + channel), load(bias, channel))
                    value = gate(value, value) if has_relu else value
                    simd.store_first(outputs, (start + row) * out_channels + channel, value, out_channels - channel)

    return run_forward


@cache
def _build_backward_kernel(layer: PointwiseLayer, input_type: np.dtype, reaches_inputs: bool) -> Callable:
    in_channels, out_channels, _ = astuple(layer)
    out_width, in_width = _pad_length(out_channels), _pad_length(in_channels)

    @simd.compile_variant(*astuple(layer), input_type, reaches_inputs)
    def run_backward(
        inputs: np.ndarray,
        weight: np.ndarray,
        relu_outputs: np.ndarray | None,
        output_gradient: np.ndarray,
        chunk: np.ndarray,
        gradient: np.ndarray,
        input_gradient: np.ndarray | None,
        weight_sums: np.ndarray,
        bias_sums: np.ndarray,
    ) -> None:
        pixel_count = inputs.size // in_channels
        for start in range(0, pixel_count, CHUNK_SIZE):
            row_count = min(CHUNK_SIZE, pixel_count - start)
            for row in range(row_count):
                for channel in range(0, out_channels, LANES):
                    index, count = (start + row) * out_channels + channel, out_channels - channel
                    value = simd.load_first(output_gradient, index, count)
                    if relu_outputs is not None:
                        value = gate(value, simd.load_first(relu_outputs, index, count))
                    store(gradient, row * out_width + channel, value)
                    store(bias_sums, channel, add(load(bias_sums, channel), value))
            _read_rows(inputs, start, row_count, in_channels, chunk, in_width)
            _multiply(chunk, 1, in_width, gradient, weight_sums, in_width, row_count, out_width, True)
            if input_gradient is not None:
                _multiply(gradient, out_width, 1, weight, chunk, CHUNK_SIZE, out_channels, in_width, False)
                for row in range(row_count):
                    for channel in range(0, in_channels, LANES):
                        index, count = (start + row) * in_channels + channel, in_channels - channel
                        simd.store_first(input_gradient, index, load(chunk, row * in_width + channel), count)

    return run_backward


@simd.inline
def _read_rows(inputs: np.ndarray, start: int, row_count: int, channels: int, chunk: np.ndarray, width: int) -> None:
    for row in range(row_count):
        for channel in range(0, channels, LANES):
            value = simd.load_first(inputs, (start + row) * channels + channel, channels - channel)
            store(chunk, row * width + channel, value)


@simd.inline
def _multiply(
    left: np.ndarray,
    row_step: int,
    depth_step: int,
    right: np.ndarray,
    total: np.ndarray,
    row_count: int,
    depth_count: int,
    width: int,
    accumulates: bool,
) -> None:
    """Store or add left·right in the (row_count, width) `total`. The two steps are the strides of `left`."""
    for row in range(0, row_count, TILE_ROWS):
        for column in range(0, width, TILE_VECTORS * LANES):
            count = min(TILE_VECTORS, (width - column) // LANES)
            first = second = third = fourth = zeros(), zeros(), zeros()
            for depth in range(depth_count):
                vectors, index = _load_row(right, depth * width + column, count), row * row_step + depth * depth_step
                first = _multiply_add_row(broadcast(left, index), vectors, first, count)
                second = _multiply_add_row(broadcast(left, index + row_step), vectors, second, count)
                third = _multiply_add_row(broadcast(left, index + 2 * row_step), vectors, third, count)
                fourth = _multiply_add_row(broadcast(left, index + 3 * row_step), vectors, fourth, count)
            corner = row * width + column
            _store_row(total, corner, first, count, accumulates)
            _store_row(total, corner + width, second, count, accumulates)
            _store_row(total, corner + 2 * width, third, count, accumulates)
            _store_row(total, corner + 3 * width, fourth, count, accumulates)


# A tile's row is a tuple of TILE_VECTORS vectors, which stays in registers. Only the first `count` are used.


@simd.inline
def _load_row(array: np.ndarray, index: int, count: int) -> tuple:
    second = load(array, index + LANES) if count > 1 else zeros()
    return load(array, index), second, load(array, index + 2 * LANES) if count > 2 else zeros()


@simd.inline
def _multiply_add_row(factor: object, vectors: tuple, totals: tuple, count: int) -> tuple:
    second = multiply_add(factor, vectors[1], totals[1]) if count > 1 else totals[1]
    third = multiply_add(factor, vectors[2], totals[2]) if count > 2 else totals[2]
    return multiply_add(factor, vectors[0], totals[0]), second, third


@simd.inline
def _store_row(total: np.ndarray, start: int, vectors: tuple, count: int, accumulates: bool) -> None:
    for position in range(count):
        index = start + position * LANES
        store(total, index, add(load(total, index), vectors[position]) if accumulates else vectors[position])
