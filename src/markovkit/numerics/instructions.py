"""Vector and atomic instructions that Numba has no name for, and what they do in plain Python."""

import operator
from threading import Lock
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from markovkit.numerics.jit import instruction

LANES = 8

_lock = Lock()


def _data(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    arrays = zip(signature.args[:count], arguments, strict=False)
    return [context.make_array(kind)(context, builder, array).data for kind, array in arrays]


def _add_lanes(
    _context: Any, columns: Any, weights: Any, x: Any, sums: Any, at: Any, begin: Any, end: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, weights, x, sums = _data(context, builder, signature, arguments, 4)
        vector, index = ir.VectorType(ir.FloatType(), LANES), cgutils.intp_t

        def lanes(data: Any, at: Any) -> Any:
            return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())

        place = lanes(sums, arguments[4])
        total = cgutils.alloca_once_value(builder, builder.load(place, align=4))
        with cgutils.for_range_slice(builder, *arguments[5:], index(LANES)) as (entry, _):
            gathered = vector(ir.Undefined)
            for lane in range(LANES):  # single loads beat the gather instruction of most processors
                column = builder.load(builder.gep(columns, [builder.add(entry, index(lane))]))
                item = builder.load(builder.gep(x, [builder.zext(column, index)]))
                gathered = builder.insert_element(gathered, item, cgutils.int32_t(lane))
            terms = builder.fmul(builder.load(lanes(weights, entry), align=4), gathered)
            builder.store(builder.fadd(builder.load(total), terms), total)
        builder.store(builder.load(total), place, align=4)

    return types.void(columns, weights, x, sums, *[types.int64] * 3), generate


def _plain_add_lanes(
    columns: Any, weights: Any, x: Any, sums: Any, at: int, begin: int, end: int
) -> None:
    """Add single-precision products, a row of lanes at a time, to the sums from `at` on."""
    for terms in np.reshape(weights[begin:end] * x[columns[begin:end]], (-1, LANES)):
        sums[at : at + LANES] += terms


def _atomic(operation: str, plain: Any) -> Any:
    """Apply an operation to array[index] at one stroke, and return what was there."""

    def compiled(_context: Any, array: Any, index: Any, operand: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place = builder.gep(*_data(context, builder, signature, arguments, 1), [arguments[1]])
            return builder.atomic_rmw(operation, place, arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), generate

    def in_python(array: Any, index: int, operand: int) -> Any:
        with _lock:
            old, array[index] = array[index], plain(array[index], operand)
        return old

    return instruction(compiled, in_python)


def _atomic_load(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.gep(*_data(context, builder, signature, arguments, 1), [arguments[1]])
        return builder.load_atomic(place, "acquire", 8)

    return types.int64(array, types.int64), generate


add_lanes = instruction(_add_lanes, _plain_add_lanes, by_numpy=True)
fetch_add, fetch_max = _atomic("add", operator.add), _atomic("max", max)
atomic_load: Any = instruction(_atomic_load, operator.getitem)
