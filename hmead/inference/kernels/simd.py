"""A Numba type for a SIMD vector of `LANE_COUNT` float32 values, with arithmetic operators.

Numba's auto-vectoriser keeps accumulators in memory; this type keeps them in registers. LLVM maps
it to the vector unit of the host processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hmead.inference.kernels.compilation import FAST_MATH, jit_helper

LANE_COUNT = 32
_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INTEGERS = ir.VectorType(ir.IntType(32), LANE_COUNT)

_intrinsic: Callable[[Callable], Any] = intrinsic  # callers omit the typing context
Vector = Any  # for annotations: the values exist only inside kernels


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _emit_broadcast(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANE_COUNT))


def _register_binary_operator(functions: tuple[Callable, ...], emit: Callable) -> None:
    """Register `emit` as the lowering of binary `functions` with at least one vector operand."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_emit_broadcast(context, builder, *pair) for pair in pairs))

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
        for pair in [(_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)]:
            lower_builtin(function, *pair)(lower)


_register_binary_operator(
    (operator.add, operator.iadd), lambda ir, a, b: ir.fadd(a, b, flags=FAST_MATH)
)
_register_binary_operator(
    (operator.sub, operator.isub), lambda ir, a, b: ir.fsub(a, b, flags=FAST_MATH)
)
_register_binary_operator(
    (operator.mul, operator.imul), lambda ir, a, b: ir.fmul(a, b, flags=FAST_MATH)
)
_register_binary_operator((operator.truediv,), lambda ir, a, b: ir.fdiv(a, b, flags=FAST_MATH))
# Comparisons give 1 or 0.
_register_binary_operator(
    (operator.lt,), lambda ir, a, b: ir.uitofp(ir.fcmp_ordered("<", a, b), _FLOATS)
)
_register_binary_operator(
    (operator.gt,), lambda ir, a, b: ir.uitofp(ir.fcmp_ordered(">", a, b), _FLOATS)
)
_register_binary_operator((max,), lambda ir, a, b: ir.select(ir.fcmp_ordered(">", a, b), a, b))
_register_binary_operator((min,), lambda ir, a, b: ir.select(ir.fcmp_ordered("<", a, b), a, b))


def _call_llvm_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f32"
    )
    return builder.call(function, args, fastmath=("reassoc",))


def _get_element_pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    pairs = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in pairs]
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(first, vector.as_pointer())


@_intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _VECTOR(scalar), lambda context, ir, _, args: _emit_broadcast(
        context, ir, args[0], scalar
    )


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at `array[index]`. A uint16 array holds bfloat16 values."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(
                _get_element_pointer(context, builder, signature, args, _FLOATS), align=4
            )
        bfloat_type = ir.VectorType(ir.IntType(16), LANE_COUNT)
        high_bits = builder.load(
            _get_element_pointer(context, builder, signature, args, bfloat_type), align=2
        )
        bits = builder.shl(builder.zext(high_bits, _INTEGERS), _INTEGERS([16] * LANE_COUNT))
        return builder.bitcast(bits, _FLOATS)

    return (_VECTOR(array, index), lower) if array.dtype in (types.float32, types.uint16) else None


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the cache. The index may be out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # read access, moderate locality, data cache
        hints = [ir.IntType(32)(hint) for hint in (0, 2, 1)]
        values = [_get_element_pointer(context, builder, signature, args, ir.IntType(8)), *hints]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch"), values
        )

    return types.void(array, index), lower


@_intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """Return `array.flat[indices]`, for integer-valued `indices` below 2^24 in a C array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = context.make_array(array)(context, builder, args[0]).data
        offsets, values = builder.fptosi(args[1], _INTEGERS), _FLOATS(ir.Undefined)
        for lane in map(ir.IntType(32), range(LANE_COUNT)):
            value = builder.load(builder.gep(start, [builder.extract_element(offsets, lane)]))
            values = builder.insert_element(values, value, lane)
        return values

    is_supported = array.dtype == types.float32 and array.layout == "C"
    return (_VECTOR(array, _VECTOR), lower) if is_supported else None


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector, starting at `array[index]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _get_element_pointer(context, builder, signature, args, _FLOATS), align=4
        )

    return (types.void(array, index, _VECTOR), lower) if array.dtype == types.float32 else None


@_intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Return the sum over the lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm_intrinsic(
            builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), args[0]
        )

    return types.float32(_VECTOR), lower


@_intrinsic
def reduce_max(_: Any, value: Any) -> Any:
    """Return the maximum over the lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm_intrinsic(builder, "vector.reduce.fmax", ir.FloatType(), args[0])

    return types.float32(_VECTOR), lower


@_intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _VECTOR(_VECTOR), lambda context, ir, _, args: _call_llvm_intrinsic(
        ir, "sqrt", _FLOATS, args[0]
    )


@_intrinsic
def floor(_: Any, value: Any) -> Any:
    return _VECTOR(_VECTOR), lambda context, ir, _, args: _call_llvm_intrinsic(
        ir, "floor", _FLOATS, args[0]
    )


@_intrinsic
def _compute_power_of_two(_: Any, integer: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exponent = builder.add(builder.fptosi(args[0], _INTEGERS), _INTEGERS([127] * LANE_COUNT))
        return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANE_COUNT)), _FLOATS)

    return _VECTOR(_VECTOR), lower


@jit_helper
def exp(x: Vector) -> Vector:
    """Return e^x, to a few parts in a million. `x` is clamped to ±30, to avoid subnormals."""
    x = min(max(x, -30.0), 30.0)
    integer = floor(x * 1.4426950408889634 + 0.5)
    r = x - integer * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _compute_power_of_two(integer)


@_intrinsic
def _extract_exponent(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], _INTEGERS), _INTEGERS([23] * LANE_COUNT))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * LANE_COUNT)), _FLOATS)

    return _VECTOR(_VECTOR), lower


@jit_helper
def log1p(x: Vector) -> Vector:
    """ln(1 + x) for x from 0 to 1."""
    s = x / (2 + x)
    q = s * s
    return s * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11))))))


@jit_helper
def log(x: Vector) -> Vector:
    """ln x for positive x."""
    integer = _extract_exponent(x)
    return integer * 0.6931471805599453 + log1p(x * _compute_power_of_two(0 - integer) - 1)


def allocate_aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """Allocate zeros aligned to a 64-byte cache line. Unaligned vectors load at half the speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def pad_to_lanes(values: np.ndarray) -> np.ndarray:
    """Return an aligned float32 copy, its last axis zero-padded to a multiple of `LANE_COUNT`."""
    copy = allocate_aligned((*values.shape[:-1], -(-values.shape[-1] // LANE_COUNT) * LANE_COUNT))
    copy[..., : values.shape[-1]] = values
    return copy
