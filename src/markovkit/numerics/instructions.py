"""Vector and atomic instructions that Numba has no name for, and what they do in plain Python."""

import operator
from threading import Lock
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from markovkit.numerics.jit import instruction

LANES, LANE_BITS = 8, 3

_lock = Lock()


def _data(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    arrays = zip(signature.args[:count], arguments, strict=False)
    return [context.make_array(kind)(context, builder, array).data for kind, array in arrays]


def _add_lanes(
    _context: Any,
    windows: Any,
    columns: Any,
    weights: Any,
    x: Any,
    sums: Any,
    at: Any,
    begin: Any,
    end: Any,
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        windows, columns, weights, x, sums = _data(context, builder, signature, arguments, 5)
        index, word = cgutils.intp_t, cgutils.int32_t
        vector, words = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(word, LANES)

        def lanes(data: Any, at: Any) -> Any:
            return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())

        def item(data: Any, at: Any, offset: int = 0) -> Any:
            return builder.load(builder.gep(data, [builder.add(at, index(offset))]))

        def joined(kind: Any, items: list[Any]) -> Any:
            whole = kind(ir.Undefined)
            for lane, each in enumerate(items):
                whole = builder.insert_element(whole, each, word(lane))
            return whole

        def add(values: Any) -> None:
            terms = builder.fmul(builder.load(lanes(weights, entry), align=4), values)
            builder.store(builder.fadd(builder.load(total), terms), total)

        def gathered() -> Any:  # single loads beat the gather instruction of most processors
            wanted = (item(columns, entry, lane) for lane in range(LANES))
            return joined(vector, [item(x, builder.zext(column, index)) for column in wanted])

        def permuted(first: Any, offsets: Any) -> Any:
            kind = ir.FunctionType(vector, [vector, words])
            shifts = words([LANE_BITS * lane for lane in range(LANES)])
            permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permps")
            picks = builder.lshr(joined(words, [offsets] * LANES), shifts)
            return builder.call(permute, [builder.load(lanes(x, first), align=4), picks])

        place = lanes(sums, arguments[5])
        total = cgutils.alloca_once_value(builder, builder.load(place, align=4))
        with cgutils.for_range_slice(builder, *arguments[6:], index(LANES)) as (entry, _):
            if "+avx2" in context.codegen().magic_tuple()[2]:
                first = item(windows, window := builder.udiv(entry, index(LANES // 2)))
                with builder.if_else(builder.icmp_signed(">=", first, word(0))) as (near, far):
                    with near:
                        add(permuted(first, item(windows, window, 1)))
                    with far:
                        add(gathered())
            else:
                add(gathered())
        builder.store(builder.load(total), place, align=4)

    return types.void(windows, columns, weights, x, sums, *[types.int64] * 3), generate


def _plain_add_lanes(
    windows: Any, columns: Any, weights: Any, x: Any, sums: Any, at: int, begin: int, end: int
) -> None:
    """Add single-precision products, a row of lanes at a time, to the sums from `at` on.

    A row's window is its least column and each lane's offset from that, or else negative.
    """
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
