"""A numba type for 64 single-precision numbers, one for each chain of a block, and the few operations on it.

It is an LLVM vector, which stays in the processor's SIMD registers, whatever their width. A loop over an array would
go through memory for each term of a sum. A *mask* is a uint64 with one bit for each lane.
"""

# mypy: allow-untyped-defs
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument

WIDTH = 64
_FLOATS, _INTEGERS, _BITS = (ir.VectorType(kind, WIDTH) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(1)))
_KEYS = [(lane * lane * 2654435761 + lane * 40503 * 2**10) % 2**25 * WIDTH + lane for lane in range(WIDTH)]
"""Scattered numbers that differ in their last six bits."""


class LanesType(types.Type):
    """The type of the values that this module's functions take and return."""


_LANES = LanesType("ttz_lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, _FLOATS)


def _spread(builder, scalar):
    vector = ir.VectorType(scalar.type, WIDTH)(ir.Undefined)
    first = builder.insert_element(vector, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, _INTEGERS(None))


def _as_lanes(context, builder, value, kind):
    return value if kind == _LANES else _spread(builder, context.cast(builder, value, kind, types.float32))


def _operands(context, builder, signature, values):
    return [_as_lanes(context, builder, value, kind) for value, kind in zip(values, signature.args, strict=True)]


def _define(function, instruction):
    """Give an arithmetic operator its meaning for lanes on the left, and lanes or a number on the right."""
    type_callable(function)(lambda context: lambda left, right: _LANES if left == _LANES else None)

    @lower_builtin(function, LanesType, types.Any)
    def lower(context, builder, signature, values):
        return getattr(builder, instruction)(*_operands(context, builder, signature, values), flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def full(typing, number):
    """The number in every lane."""
    return _LANES(number), lambda *call: _operands(*call)[0]


def _row_pointer(context, builder, kind, array, row):
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(cgutils.gep(builder, data, builder.mul(row, row.type(WIDTH))), _FLOATS.as_pointer())


@intrinsic
def load(typing, array, row):
    """A row of a C-ordered float32 array with 64 columns."""

    def lower(context, builder, signature, values):
        return builder.load(_row_pointer(context, builder, array, *values), align=4)

    return _LANES(array, types.intp), lower


@intrinsic
def store(typing, array, row, lanes):
    """Write a row of a C-ordered float32 array with 64 columns."""

    def lower(context, builder, signature, values):
        builder.store(values[2], _row_pointer(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, lanes), lower


@intrinsic
def where(typing, mask, chosen, other):
    """``chosen`` in the lanes whose bit is set, and ``other`` in the rest. Either may be a number."""

    def lower(context, builder, signature, values):
        both = (_as_lanes(context, builder, values[k], signature.args[k]) for k in (1, 2))
        return builder.select(builder.bitcast(values[0], _BITS), *both)

    return _LANES(types.uint64, chosen, other), lower


@intrinsic
def less(typing, left, right):
    """The mask of the lanes in which ``left < right``."""

    def lower(context, builder, signature, values):
        return builder.bitcast(
            builder.fcmp_ordered("<", *_operands(context, builder, signature, values)), ir.IntType(64)
        )

    return types.uint64(left, right), lower


@intrinsic
def maximum(typing, left, right):
    def lower(context, builder, signature, values):
        first, second = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", first, second), first, second)

    return _LANES(left, right), lower


@intrinsic
def uniform(typing, random_bits):
    """Numbers in [0, 1) from 64 random bits. Any two lanes are independent, to 26 bits.

    A lane gets (a * key + b) mod 2**32, for the halves a and b of the bits: Dietzfelbinger's multiply-shift hashing.
    The mean and the variance of a sum over the chains are thus those of independent chains.
    """

    def lower(context, builder, signature, values):
        halves = values[0], builder.lshr(values[0], ir.IntType(64)(32))
        a, b = (_spread(builder, builder.trunc(half, ir.IntType(32))) for half in halves)
        hashed = builder.add(builder.mul(a, _INTEGERS(_KEYS)), b)
        numbers = builder.sitofp(builder.lshr(hashed, _INTEGERS([1] * WIDTH)), _FLOATS)
        return builder.fmul(numbers, _FLOATS([2.0**-31 * (1 - 2.0**-24)] * WIDTH))

    return _LANES(types.uint64), lower


@intrinsic
def _power_of_two(typing, lanes):
    """The float whose exponent field is the last eight bits of the given one."""

    def lower(context, builder, signature, values):
        return builder.bitcast(builder.shl(builder.bitcast(values[0], _INTEGERS), _INTEGERS([23] * WIDTH)), _FLOATS)

    return _LANES(lanes), lower


_ROUNDER = np.float32(1.5 * 2**23 + 127)
"""Adding this rounds a small number to a whole one, and leaves that plus the exponent's bias in the last bits."""


@numba.njit(inline="always")
def exp(lanes):
    """For numbers up to 0, with a relative error of 3e-7 near 0. No result is below 2**-60, against underflow."""
    bits = maximum(lanes * 1.4426950408889634, -60.0)
    rounded = bits + _ROUNDER
    rest = bits - (rounded - _ROUNDER)
    series = (((rest * 1.3400432e-3 + 9.6760367e-3) * rest + 5.5503272e-2) * rest + 0.24022107) * rest + 0.69314719
    return (series * rest + 1.0) * _power_of_two(rounded)
