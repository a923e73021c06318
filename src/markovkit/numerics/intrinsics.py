"""Single processor instructions that Numba has no name for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from markovkit.numerics.jit import i64, inline

AHEAD = 512  # items; among many streams the processor does not read far enough ahead by itself


def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _context, builder, _signature, arguments: builder.fma(*arguments)


def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, of_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(function, [address, read, keep, of_data])

    return types.void(array, types.int64), generate


fma = intrinsic(_fma)
prefetch = intrinsic(_prefetch)


@inline
def read_ahead(targets: Any, weights: Any, entry: Any, by: int = AHEAD) -> None:
    """For a loop that goes through rows in order, and has come to this entry."""
    prefetch(targets, i64(entry) + by)
    prefetch(weights, i64(entry) + by)
