"""Sixteen floats as one Numba value, with ordinary operators.

These are LLVM's generic vectors: one AVX-512 register, two of AVX2 or four of NEON. A number that meets a vector is
rounded to float32 and repeated in every lane. Memory is addressed by flat index into C-contiguous arrays.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from perceptual_laga.compute.cpu.jit import inline

LANES = 16
Lanes = Any
"""For annotations: a vector in compiled code."""

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_REGISTER = 16 if "+avx512f" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
"""The floats in one of this processor's registers."""

_I32 = ir.IntType(32)
_FLOATS, _INTS, _FLAGS = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), _I32, ir.IntType(1)))


class _Vector(types.Type):
    def __init__(self, layout: ir.VectorType) -> None:
        self.layout = layout
        super().__init__(str(layout))


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.layout)


_floats, _flags, _tally = _Vector(_FLOATS), _Vector(_FLAGS), _Vector(ir.VectorType(ir.FloatType(), _REGISTER))


def _shuffle(builder: Any, a: Any, b: Any, order: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), [int(lane) for lane in order]))


def _repeat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _I32(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `emit(builder, *vectors)`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            arg if isinstance(kind, _Vector) else _repeat(builder, context.cast(builder, arg, kind, types.float32))
            for arg, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return build


def _binary(function: Callable[..., Any], result: _Vector, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: result if isinstance(a, _Vector) or isinstance(b, _Vector) else None)
    for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *pair)(_lanewise(emit))


def _unary(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: _floats if a == _floats else None)
    lower_builtin(function, _Vector)(_lanewise(emit))


def minimum(a: Lanes, b: Lanes) -> Lanes:
    """`b` where either is NaN."""


def maximum(a: Lanes, b: Lanes) -> Lanes:
    """`b` where either is NaN."""


def sqrt(a: Lanes) -> Lanes:
    """Correctly rounded."""


for _function in (operator.add, operator.iadd):
    _binary(_function, _floats, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
for _function in (operator.sub, operator.isub):
    _binary(_function, _floats, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_binary(operator.mul, _floats, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_binary(operator.truediv, _floats, lambda builder, a, b: builder.fdiv(a, b))
_binary(operator.lt, _flags, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_binary(operator.gt, _flags, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_binary(operator.and_, _flags, lambda builder, a, b: builder.and_(a, b))
_binary(minimum, _floats, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_binary(maximum, _floats, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_unary(operator.neg, lambda builder, a: builder.fneg(a))
_unary(abs, lambda builder, a: _call(builder, "fabs.v16f32", _FLOATS, a))
_unary(sqrt, lambda builder, a: _call(builder, "sqrt.v16f32", _FLOATS, a))


@intrinsic
def full(_: Any, value: Any) -> Any:
    return _floats(value), _lanewise(lambda builder, vector: vector)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return _floats(), _lanewise(lambda builder: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)]))


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _floats(value), _lanewise(lambda builder, a: _call(builder, "floor.v16f32", _FLOATS, a))


@intrinsic
def where(_: Any, flags: Any, a: Any, b: Any) -> Any:
    return _floats(flags, a, b), _lanewise(lambda builder, flags, a, b: builder.select(flags, a, b))


@intrinsic
def bits(_: Any, flags: Any) -> Any:
    """A comparison's result as an integer, lane 0 in the lowest bit."""
    return types.int64(flags), _lanewise(
        lambda builder, flags: builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))
    )


@intrinsic
def tally(_: Any) -> Any:
    """A running sum, at zero. It is one register, since sixteen lanes of each would not fit where those are narrow."""
    return _tally(), _lanewise(lambda builder: ir.Constant(_tally.layout, None))


@intrinsic
def add_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        for part in np.arange(LANES).reshape(-1, _REGISTER):
            product = builder.fmul(_shuffle(builder, a, a, part), _shuffle(builder, b, b, part), flags=["contract"])
            total = builder.fadd(total, product, flags=["contract"])
        return total

    return _tally(total, a, b), _lanewise(emit)


@intrinsic
def sums(_: Any, tallies: Any) -> Any:
    """Lane i holds the sum of `tallies[i]`, for up to 16 of them: 15 additions in all, where one by one takes 64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        level = cgutils.unpack_tuple(builder, args[0]) + [ir.Constant(_tally.layout, None)] * (LANES - len(tallies))
        lane = np.arange(_REGISTER)
        for step in (1, 2, 4, 8):
            kept = np.where(lane & step, _REGISTER + lane, lane)
            level = [
                builder.fadd(_shuffle(builder, a, b, kept), _shuffle(builder, a, b, kept ^ step))
                if step < _REGISTER
                else _shuffle(builder, a, b, range(2 * step))
                for a, b in zip(level[::2], level[1::2], strict=True)
            ]
        return level[0]

    return _floats(tallies), build


def _address(context: Any, builder: Any, signature: Any, args: Any, count: Any) -> tuple[Any, Any]:
    """Where `args[0].flat[args[1]]` is, and flags for the first `count` lanes. Obeys NUMBA_BOUNDSCHECK."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    if context.enable_boundscheck:
        used = builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))
        with builder.if_then(builder.icmp_signed(">", used, used.type(0))):
            for index in (args[1], builder.add(args[1], builder.sub(used, used.type(1)))):
                with builder.if_then(builder.icmp_unsigned(">=", index, array.nitems)):
                    context.call_conv.return_user_exc(builder, IndexError, ("a vector is out of bounds",))
    flags = builder.icmp_signed(
        "<", ir.Constant(_INTS, list(range(LANES))), _repeat(builder, builder.trunc(count, _I32))
    )
    return builder.bitcast(builder.gep(array.data, [args[1]]), _FLOATS.as_pointer()), flags


@intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """The first `count` lanes from `array.flat[index:]`, and zeros after them."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, flags = _address(context, builder, signature, args, args[2])
        return _call(builder, "masked.load.v16f32.p0", _FLOATS, address, _I32(4), flags, ir.Constant(_FLOATS, None))

    return _floats(array, types.intp, types.intp), build


@intrinsic
def store_some(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Writes the first `count` lanes to `array.flat[index:]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, flags = _address(context, builder, signature, args, args[3])
        _call(builder, "masked.store.v16f32.p0", ir.VoidType(), args[2], address, _I32(4), flags)

    return types.void(array, types.intp, vector, types.intp), build


@inline
def load(array: Any, index: int) -> Lanes:
    return load_some(array, index, LANES)


@inline
def store(array: Any, index: int, vector: Lanes) -> None:
    store_some(array, index, vector, LANES)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring `array.flat[index]` into the cache. It never faults."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        _call(builder, "prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), build


@intrinsic(prefer_literal=True)
def on_stack(_: Any, dtype: Any, *sides: Any) -> Any:
    """An uninitialised array in the caller's frame, with sides that are constants."""
    kind, shape = types.Array(dtype.instance_type, len(sides), "C"), [side.literal_value for side in sides]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_data_type(kind.dtype), size=math.prod(shape))
        memory.align = 64
        model, array = np.empty(shape, kind.dtype.name), context.make_array(kind)(context, builder)
        lengths, strides = ([cgutils.intp_t(n) for n in numbers] for numbers in (model.shape, model.strides))
        context.populate_array(
            array, data=memory, shape=lengths, strides=strides, itemsize=model.itemsize, meminfo=None
        )
        return array._getvalue()

    return kind(dtype, types.StarArgTuple.from_types(sides)), build


def _fit(function: Callable[..., Any], degree: int, low: float, high: float) -> tuple[float, ...]:
    near_minimax = np.polynomial.Chebyshev.interpolate(function, degree, [low, high])
    return tuple(near_minimax.convert(kind=np.polynomial.Polynomial).coef)


_EXP2 = _fit(np.exp2, 4, -0.5, 0.5)
_LOG2 = _fit(lambda x: np.log2(1 + x), 7, 0.0, 1.0)
_ROUNDER = 1.5 * 2**23  # Adding this leaves a float's nearest integer in its low bits.
LOG2_E = math.log2(math.e)


@intrinsic
def _scale(_: Any, vector: Any, rounded: Any) -> Any:
    def emit(builder: Any, vector: Any, rounded: Any) -> Any:
        exponent = builder.shl(builder.bitcast(rounded, _INTS), ir.Constant(_INTS, 23))
        return builder.bitcast(builder.add(builder.bitcast(vector, _INTS), exponent), _FLOATS)

    return _floats(vector, rounded), _lanewise(emit)


@intrinsic
def _exponent(_: Any, vector: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.lshr(builder.bitcast(vector, _INTS), ir.Constant(_INTS, 23))
        return builder.sitofp(builder.sub(biased, ir.Constant(_INTS, 127)), _FLOATS)

    return _floats(vector), _lanewise(emit)


@inline
def exp2(x: Lanes) -> Lanes:
    """2^x to a relative 4e-6, for |x| < 125."""
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    return _scale(_EXP2[0] + f * (_EXP2[1] + f * (_EXP2[2] + f * (_EXP2[3] + f * _EXP2[4]))), rounded)


@inline
def exp(x: Lanes) -> Lanes:
    """e^x, held between 2^-100 and 2^100. NaN stays NaN."""
    return exp2(maximum(minimum(x * LOG2_E, 100), -100)) + 0 * x


@inline
def log2(x: Lanes) -> Lanes:
    """To an absolute 1e-6, for positive normal x."""
    exponent = _exponent(x)
    f = _scale(x, _ROUNDER - exponent) - 1
    series = full(_LOG2[7])
    for power in range(6, -1, -1):
        series = series * f + _LOG2[power]
    return exponent + series
