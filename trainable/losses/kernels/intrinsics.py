"""How the CPU kernels are compiled, and the operations that Numba would not otherwise vectorise."""

from typing import Any

from llvmlite import ir
from numba import extending, njit, types

intrinsic: Any = extending.intrinsic  # its own annotation counts `context` among the caller's arguments

LANES = 8  # float32 numbers in a vector

# A NaN or an infinity gives a kernel an arbitrary result, so callers check whatever an index or a loop depends on.
kernel: Any = njit(cache=True, nogil=True, error_model="numpy", fastmath=True)


def _define_selection(comparison: str) -> Any:
    @intrinsic
    def choose(context: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *pair, flags=["fast"]), *pair, flags=["fast"])

        return first(first, first), generate

    return choose


# `min` and `max` for floats, in the first one's type. The built-in ones care for NaN, which keeps a loop scalar.
fast_min, fast_max = _define_selection("<"), _define_selection(">")


def _load_block_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> list[tuple[Any, Any]]:
    """For arguments (cells, corner, pitch, blocks, index): each row's address in the cells, and its weights."""
    vector = ir.VectorType(ir.FloatType(), LANES).as_pointer()
    cells, blocks = (
        context.make_array(signature.args[index_position])(context, builder, arguments[index_position]).data
        for index_position in (0, 3)
    )
    corner, pitch, index = arguments[1], arguments[2], arguments[4]
    weights = builder.gep(builder.bitcast(blocks, vector), [builder.mul(index, index.type(LANES))])
    return [
        (
            builder.bitcast(builder.gep(cells, [builder.add(corner, builder.mul(pitch, pitch.type(row)))]), vector),
            builder.load(builder.gep(weights, [index.type(row)]), align=4),
        )
        for row in range(LANES)
    ]


def emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    """Emit the IR of a vector with the scalar `value` in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, lane_count)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lane_count)(None))


def emit_multiply_add(builder: Any, first: Any, second: Any, total: Any) -> Any:
    """Emit the IR of first·second + total, which LLVM may fuse."""
    return builder.fadd(builder.fmul(first, second, flags=["contract"]), total, flags=["contract"])


_BLOCK = (types.float32[::1], types.intp, types.intp, types.float32[:, :, ::1], types.intp, types.float32)


@intrinsic
def add_block(context: Any, cells: Any, corner: Any, pitch: Any, blocks: Any, index: Any, scale: Any) -> Any:
    """Add scale·blocks[index] to the LANES × LANES square at `corner` of a flat map whose rows are `pitch` long."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        scales = emit_broadcast(builder, arguments[5], LANES)
        for address, weights in _load_block_rows(context, builder, signature, arguments):
            builder.store(emit_multiply_add(builder, weights, scales, builder.load(address, align=4)), address, align=4)

    return types.void(*_BLOCK), generate


@intrinsic
def dot_block(context: Any, cells: Any, corner: Any, pitch: Any, blocks: Any, index: Any, start: Any) -> Any:
    """start + the sum of blocks[index] times the square that `add_block` would add to."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Sharing `start` out over the lanes keeps them from turning denormal, which is slow on some processors.
        sums = emit_broadcast(builder, builder.fmul(arguments[5], ir.FloatType()(1 / LANES)), LANES)
        for address, weights in _load_block_rows(context, builder, signature, arguments):
            sums = emit_multiply_add(builder, weights, builder.load(address, align=4), sums)
        for distance in (4, 2, 1):
            partners = ir.VectorType(ir.IntType(32), LANES)([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(*_BLOCK), generate
