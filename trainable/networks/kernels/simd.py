"""A vector of float32 numbers for Numba, which does not keep a loop's accumulators in vector registers by itself.

Arrays are C-contiguous, and indices are flat and unchecked.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

from trainable.losses.kernels.intrinsics import emit_broadcast, emit_multiply_add, intrinsic

# Without fast-math, so that a NaN reaches the loss.
inline: Any = njit(forceinline=True, error_model="numpy")

PREFETCH_BYTES = 4096
MAX_LANES = 16
LANES = MAX_LANES if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    pass


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_VECTOR = _VectorType(f"float32x{LANES}")


def compile_variant(*variant: object) -> Callable[[Callable], Callable]:
    """Return a decorator that compiles a closure. `variant` must identify its constants and its arguments' types.

    Each variant gets a cache file of its own. Numba numbers the entries of a shared one without a lock, so processes
    that compile two variants at once could store the code of one under the key of the other.
    """

    def compile_closure(function: Callable) -> Callable:
        function.__qualname__ = "_".join(map(str, [function.__name__, LANES, *variant]))
        return njit(cache=True, nogil=True, error_model="numpy")(function)

    return compile_closure


def allocate_aligned(shape: tuple[int, ...], allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """Return a float32 array from `allocate` that starts at a cache line, so that no vector spans two."""
    size = math.prod(shape)
    memory = allocate(size + MAX_LANES, np.float32)
    offset = -memory.__array_interface__["data"][0] // 4 % MAX_LANES
    return memory[offset : offset + size].reshape(shape)


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any, target_type: Any) -> Any:
    """Return the address of `arguments[0][arguments[1]]` as a pointer to `target_type`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), target_type.as_pointer())


def _build_mask(builder: Any, count: Any) -> Any:
    counts = emit_broadcast(builder, builder.trunc(count, ir.IntType(32)), LANES)
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), counts)


def _prefetch_ahead(builder: Any, address: Any) -> None:
    """Request the memory that a sequential pass reaches next, so that it arrives while the processor multiplies."""
    byte_address = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [ir.IntType(64)(PREFETCH_BYTES)])
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), byte_address, *map(ir.IntType(32), (0, 2, 1)))  # read, L2, data


def _call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def zeros(context: Any) -> Any:
    return _VECTOR(), lambda *_: _FLOATS(None)


@intrinsic
def prefetch_ahead(context: Any, array: Any, index: Any) -> Any:
    """Request the memory some way past `index`, as `load_first` and `store_first` do."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch_ahead(builder, _get_address(context, builder, signature, arguments, _FLOATS))

    return types.void(array, types.intp), generate


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """Return the LANES numbers that start at `index`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, arguments, _FLOATS), align=4)

    return _VECTOR(array, types.intp), generate


@intrinsic
def load_first(context: Any, array: Any, index: Any, count: Any) -> Any:
    """Return up to `count` numbers from `index` on, then zeros. An int16 array holds float16, which Numba lacks."""
    is_half = array.dtype == types.int16
    stored = ir.VectorType(ir.HalfType(), LANES) if is_half else _FLOATS

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, name = _get_address(context, builder, signature, arguments, stored), f"v{LANES}f{array.dtype.bitwidth}"
        _prefetch_ahead(builder, address)
        operands = address, ir.IntType(32)(2), _build_mask(builder, arguments[2]), stored(None)
        values = _call(builder, f"llvm.masked.load.{name}.p0", stored, *operands)
        return builder.fpext(values, _FLOATS) if is_half else values

    return _VECTOR(array, types.intp, types.intp), generate


@intrinsic
def broadcast(context: Any, array: Any, index: Any) -> Any:
    """Return the number at `index` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments, ir.FloatType())
        return emit_broadcast(builder, builder.load(address), LANES)

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` where `load` reads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_address(context, builder, signature, arguments, _FLOATS), align=4)

    return types.void(array, types.intp, _VECTOR), generate


@intrinsic
def store_first(context: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Write up to `count` lanes of `vector` from `index` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _get_address(context, builder, signature, arguments, _FLOATS)
        _prefetch_ahead(builder, address)
        operands = arguments[2], address, ir.IntType(32)(4), _build_mask(builder, arguments[3])
        _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)

    return types.void(array, types.intp, _VECTOR, types.intp), generate


@intrinsic
def add(context: Any, first: Any, second: Any) -> Any:
    return _VECTOR(_VECTOR, _VECTOR), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@intrinsic
def multiply_add(context: Any, first: Any, second: Any, total: Any) -> Any:
    """Return first·second + total."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_multiply_add(builder, *arguments)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


@intrinsic
def gate(context: Any, values: Any, condition: Any) -> Any:
    """Return `values`, with 0 in each lane where `condition` is 0 or less. gate(x, x) is the ReLU."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", arguments[1], _FLOATS(None)), _FLOATS(None), arguments[0])

    return _VECTOR(_VECTOR, _VECTOR), generate
