"""Packs of numbers that compiled loops hold in vector registers.

The compiler vectorizes a plain loop by itself, but it does not keep a filter's sums or a
generator's state in registers. With packs, a kernel says so. LLVM maps a pack onto whatever
registers the processor has.

A pack holds 128 bytes: 16 complex samples as 32 interleaved rails, or 32 int32, or 16 uint64.
Operators work lane by lane, and a number on their right stands for a pack that is full of it.
These functions exist only inside kernels, and they check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from dsp.kernels import inlined

WIDTH = 32
"""A pack has this many rails, which fill four of AVX2's sixteen registers."""
_INDEX = ir.IntType(32)
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
_OPERATORS = {
    # For floats, for signed and for unsigned integers.
    operator.add: ("fadd", "add", "add"),
    operator.sub: ("fsub", "sub", "sub"),
    operator.mul: ("fmul", "mul", "mul"),
    operator.truediv: ("fdiv", None, None),
    operator.and_: (None, "and_", "and_"),
    operator.or_: (None, "or_", "or_"),
    operator.xor: (None, "xor", "xor"),
    operator.lshift: (None, "shl", "shl"),
    operator.rshift: (None, "ashr", "lshr"),
}


class _Pack(types.Type):
    def __init__(self, dtype: Any, rails: int = WIDTH) -> None:
        self.dtype, self.lanes = dtype, rails * 32 // dtype.bitwidth
        super().__init__(f"Pack({self.lanes} x {dtype})")


@extending.register_model(_Pack)
class _PackModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Pack) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        vector = ir.VectorType(lane, kind.lanes)
        super().__init__(manager, kind, vector)  # type: ignore[no-untyped-call]


_RAILS, _HALF, _INTEGERS = (
    _Pack(types.float32),
    _Pack(types.float32, WIDTH // 2),
    _Pack(types.int32),
)


def _shuffled(builder: Any, first: Any, second: Any, place_of: Callable[[int], int]) -> Any:
    """Return the vector whose lanes come from these places in the two vectors, end to end."""
    places = list(map(place_of, range(first.type.count)))
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(places))(places))


def _repeated(builder: Any, kind: Any, numbers: list[Any]) -> Any:
    vector = kind(ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, _INDEX(lane))
    return _shuffled(builder, vector, vector, lambda lane: lane % len(numbers))


def _address(context: Any, builder: Any, signature: Any, values: Any, pack: _Pack) -> Any:
    """Return where the pack lies, for a call that begins with an array and a flat index."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    vector = context.get_value_type(pack)
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _loading(rails: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, signature.return_type)
        return builder.load(address, align=4)

    def load(_: Any, array: Any, at: Any) -> Any:
        return (_Pack(array.dtype, rails)(array, types.intp), emit) if array.layout == "C" else None

    return intrinsic(load)


load, load_half = _loading(WIDTH), _loading(WIDTH // 2)
"""They return the pack, or the half of one, that begins at a flat index of a contiguous array."""


@intrinsic
def store(_: Any, array: Any, at: Any, pack: Any) -> Any:
    """Write a pack into a contiguous array, from this flat index on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, pack), align=4)

    fits = array.layout == "C" and array.mutable and array.dtype == pack.dtype
    return (types.none(array, types.intp, pack), emit) if fits else None


@intrinsic
def pointer_to(_: Any, address: Any) -> Any:
    """Return an address as a pointer to float32, from which ``numba.carray`` makes an array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.int64), emit


@intrinsic
def spread(_: Any, real: Any, imag: Any) -> Any:
    """Return the pack in which every sample has these two rails."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeated(builder, context.get_value_type(_RAILS), values)

    return _RAILS(types.float32, types.float32), emit


@intrinsic
def interleaved(_: Any, first: Any, second: Any) -> Any:
    """Return the two packs of samples that have these real and these imaginary parts."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def half(at: int) -> Any:
            return _shuffled(builder, values[0], values[1], lambda n: at + n // 2 + n % 2 * WIDTH)

        return context.make_tuple(builder, signature.return_type, [half(0), half(WIDTH // 2)])

    return types.UniTuple(_RAILS, 2)(_RAILS, _RAILS), emit


def _unary(result: _Pack, argument: _Pack, make: Callable[[Any, Any, Any], Any]) -> Any:
    """Return the function that ``make(builder, pack, result's type)`` writes the code of."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return make(builder, values[0], context.get_value_type(result))

    return intrinsic(lambda _, pack: (result(argument), emit))


def _rearranging(place_of: Callable[[int], int]) -> Any:
    return _unary(_RAILS, _RAILS, lambda builder, pack, _: _shuffled(builder, pack, pack, place_of))


def _calling(name: str) -> Any:
    def make(builder: Any, pack: Any, kind: Any) -> Any:
        declared = ir.FunctionType(kind, [kind]), f"llvm.{name}.v{WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, *declared), [pack])

    return _unary(_RAILS, _RAILS, make)


swapped = _rearranging(lambda rail: rail ^ 1)
"""This exchanges the two rails of each sample."""
_reals, _imags = _rearranging(lambda rail: rail & ~1), _rearranging(lambda rail: rail | 1)
sqrt, absolute = _calling("sqrt"), _calling("fabs")
to_float = _unary(_RAILS, _INTEGERS, ir.IRBuilder.sitofp)
bits_of = _unary(_INTEGERS, _RAILS, ir.IRBuilder.bitcast)
from_bits = _unary(_RAILS, _INTEGERS, ir.IRBuilder.bitcast)


@intrinsic
def half_of_zeros(_: Any) -> Any:
    """Return half a pack of zeros."""
    return _HALF(), lambda context, *_: context.get_value_type(_HALF)(None)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Return the larger of each two lanes, or NaN where either is."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        larger = builder.select(builder.fcmp_ordered(">", left, right), left, right)
        return builder.select(builder.fcmp_unordered("uno", left, left), left, larger)

    return first(first, first), emit


@intrinsic
def where_equal(_: Any, first: Any, second: Any, chosen: Any) -> Any:
    """Return the lanes of ``chosen`` at which the first two packs are equal, and else zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, pack = values
        return builder.select(builder.fcmp_ordered("==", left, right), pack, pack.type(None))

    return first(first, first, first), emit


@inlined
def product(first: Any, second: Any) -> Any:
    """Return the complex product of two packs of samples."""
    return first * _reals(second) + swapped(first) * _imags(second) * spread(-1, 1)


def _define(symbol: Any, floats: str | None, signed: str | None, unsigned: str | None) -> None:
    def instruction(kind: _Pack) -> str | None:
        return floats if kind.dtype == types.float32 else signed if kind.dtype.signed else unsigned

    def result(left: Any, right: Any) -> Any:
        fits = isinstance(left, _Pack) and (right == left or isinstance(right, types.Number))
        return left if fits and instruction(left) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (kind, other), (left, right) = signature.args, values
        if other != kind:
            right = _repeated(builder, left.type, [context.cast(builder, right, other, kind.dtype)])
        flags = ["contract"] * (kind.dtype == types.float32)  # which allows a fused multiply-add
        return getattr(builder, instruction(kind) or "")(left, right, flags=flags)

    extending.type_callable(symbol)(lambda _: result)
    extending.lower_builtin(symbol, _Pack, types.Any)(emit)


for _symbol, _instructions in _OPERATORS.items():
    _define(_symbol, *_instructions)
