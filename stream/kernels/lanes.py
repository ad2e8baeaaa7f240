"""Eight floats that are computed as one.

The rows of a triangular factor are too short for the compiler's own vectoriser to pay off. `Lanes`
has the arithmetic operators, so one function serves both floats and lanes. LLVM splits it to fit
the processor, and every processor gives the same bits.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from betatrail.stream.observations import Floats

LANES = 8
# Where some floats begin. Indexing one is quicker than indexing an array, which checks for
# negative indices; but it has no length.
Address = Any

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
_NUMBERS = _INDICES(list(range(LANES)))


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def aligned_zeros(rows: int, width: int) -> Floats:
    """A matrix that starts on a cache line, so that no load of lanes straddles two."""
    padded = np.zeros(rows * width + LANES)
    start = -padded.__array_interface__["data"][0] // 8 % LANES
    return padded[start : start + rows * width].reshape(rows, width)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, _INDICES(order))


def _spread(builder: Any, value: Any) -> Any:
    """Lanes as they are; a scalar in every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * LANES)


def _operation(build: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `build`, on floats if all operands are floats and on lanes otherwise."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        if signature.return_type == _lanes:
            operands = [_spread(builder, operand) for operand in operands]
        return build(builder, *operands)

    return generate


def _signature(*operands: Any) -> Any:
    result = _lanes if _lanes in operands else types.float64
    return result(*(kind if kind == _lanes else types.float64 for kind in operands))


def _define(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    apply = intrinsic(lambda typing, a, b: (_signature(a, b), _operation(instruction)))

    def implement(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if _lanes in (a, b) else None

    overload(symbol, jit_options={"forceinline": True}, strict=False)(implement)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


def _primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(definition)  # type: ignore[no-any-return]


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    name = f"llvm.fma.v{LANES}f64" if a.type == _VECTOR else "llvm.fma.f64"
    kind = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a, b, c])


@_primitive
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return _signature(a, b, c), _operation(_fused)


@_primitive
def fms(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b - c, rounded once."""
    return _signature(a, b, c), _operation(lambda to, a, b, c: _fused(to, a, b, to.fneg(c)))


@_primitive
def larger(typing: Any, a: Any, b: Any) -> Any:
    return _signature(a, b), _operation(lambda to, a, b: to.select(to.fcmp_ordered(">", a, b), a, b))


@_primitive
def exceeds(typing: Any, a: Any, b: Any) -> Any:
    """1 in the lanes where a > b, and 0 in the others."""
    return _signature(a, b), _operation(lambda to, a, b: to.uitofp(to.fcmp_ordered(">", a, b), _VECTOR))


@_primitive
def spread(typing: Any, value: Any) -> Any:
    return _lanes(types.float64), _operation(lambda builder, value: value)


def _address(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    start, kind = operands[0], signature.args[0]
    if isinstance(kind, types.Array):
        start = context.make_array(kind)(context, builder, start).data
    return builder.gep(start, [operands[1]])


def _vector_address(context: Any, builder: Any, *call: Any) -> Any:
    return builder.bitcast(_address(context, builder, *call), _VECTOR.as_pointer())


@_primitive
def at(typing: Any, floats: Any, index: Any) -> Any:
    """The address of a float in a contiguous array, or past another address."""
    return types.CPointer(types.float64)(floats, types.intp), _address


@_primitive
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_vector_address(context, builder, *call), align=8, typ=_VECTOR)

    return _lanes(array, types.intp), generate


@_primitive
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        builder.store(operands[2], _vector_address(context, builder, signature, operands), align=8)

    return types.void(array, types.intp, _lanes), generate


@_primitive
def after(typing: Any, value: Any, lane: Any) -> Any:
    """The lanes past `lane`, with zeros in the others."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        is_past = builder.icmp_signed(">", _NUMBERS, _spread(builder, operands[1]))
        return builder.select(is_past, operands[0], _VECTOR(None))

    return _lanes(_lanes, types.int32), generate


@_primitive
def replace(typing: Any, values: Any, lane: Any, value: Any) -> Any:
    """The lanes with `value` in `lane`, if that is one of them."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        is_it = builder.icmp_signed("==", _NUMBERS, _spread(builder, operands[1]))
        return builder.select(is_it, _spread(builder, operands[2]), operands[0])

    return _lanes(_lanes, types.int32, types.float64), generate


@_primitive
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        sums = operands[0]
        for distance in (4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, [i ^ distance for i in range(LANES)]))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(_lanes), generate
