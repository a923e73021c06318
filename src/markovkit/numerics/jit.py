"""The decorators that make kernels, and the few things that only kernels use.

Kernels are serial and release the GIL; `threads` spreads them over threads. `fastmath` is off
wherever a bound counts the roundings. `dispatch` decides when they are compiled. Under
NUMBA_DISABLE_JIT=1 they are left as they are written, for a debugger.
"""

import math
import sys
import zlib
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from markovkit.numerics import dispatch, interpreter

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts for kernels. An unsigned index spares each access a test for wrapping round, but mixed with
# a signed one it yields a float.
u32: Any = np.uint32
u64: Any = np.uint64
i32: Any = np.int32
i64: Any = np.int64

AHEAD = 512  # items; among many streams the processor does not read far enough ahead by itself

_IS_OFF = bool(numba.config.DISABLE_JIT)
_WITH_KERNELS = {__name__}


@cache
def _fingerprint(module: str) -> int:
    """A checksum of a module's source, and of the kernels' modules that it imports from."""
    names = vars(sys.modules[module])
    origins = _WITH_KERNELS.intersection(str(getattr(x, "__module__", "")) for x in names.values())
    _WITH_KERNELS.add(module)
    inherited = sorted(_fingerprint(origin) for origin in origins - {module})
    return zlib.crc32(Path(names["__file__"]).read_bytes() + repr(inherited).encode())


def _compiled(function: Function, fastmath: Any = False, **options: bool) -> Function:
    if _IS_OFF:
        return np.errstate(all="ignore")(function)
    # Numba's cache misses an edit to a helper in another file, but its file names hold this name.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    usual = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    reorders = fastmath or dispatch.reordering_steps(function)
    kind = dispatch.ReorderingKernel if reorders else dispatch.Kernel
    return cast(Function, kind(function, targetoptions=usual | options | {"fastmath": fastmath}))


def kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing, and so need not count references to its arrays."""
    return _compiled(function, _nrt=False)


def fastmath_kernel(function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered, where no bound depends on their order.

    They are left in order if no array that Python passes is long, and only then is it interpreted.
    That goes for a kernel that calls it too, which must stand below it.
    """
    return _compiled(function, {"reassoc", "contract"}, _nrt=False)


def allocating_kernel(function: Function) -> Function:
    """Compile a loop that makes arrays of its own.

    Return one array or only numbers: Ctrl-C while a tuple of arrays is boxed is a SystemError.
    """
    return _compiled(function, _nrt=True)


def inline(function: Function) -> Function:
    """Compile a step of an inner loop, to be called from kernels only."""
    return _compiled(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def subroutine(function: Function) -> Function:
    """Compile a `kernel` that only kernels call, and so needs no wrapper for Python."""
    return _compiled(function, _nrt=False, no_cpython_wrapper=True)


def pasted(function: Function) -> Function:
    """Compile a function as part of its one caller.

    Each level of calls optimises all the levels below it anew, and this saves one.
    """
    _fingerprint(function.__module__)  # so that the checksums of its callers take this module in
    return cast(Function, numba.njit(function, inline="always"))


def in_both(function: Function) -> Function:
    """Leave a function as it is for Python, and let kernels call it too."""
    interpreter.BODIES[function] = function
    return cast(Function, extending.register_jitable(_nrt=False, forceinline=True)(function))


def compiled_as(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Give a Python function another body, for when a kernel calls it."""
    overload = extending.overload(function, {"_nrt": False, "forceinline": True}, strict=False)

    def register(body: Callable[..., Any]) -> Any:
        interpreter.BODIES[function] = body
        return overload(lambda *_: body)

    return register


def specialised(loop: Function, **steps: Any) -> Function:
    """A `kernel` that is a copy of the loop, with these compiled steps among its globals.

    Numba cannot cache a loop that has them as arguments or in a closure.
    """
    copy = FunctionType(loop.__code__, loop.__globals__ | steps)
    # The name keys the cache, and those of the steps hold checksums of their sources.
    names = "".join(step.__module__ + step.__qualname__ for step in steps.values())
    copy.__qualname__ += f"_{zlib.crc32(names.encode()):08x}"
    return kernel(cast(Function, copy))


def record(fields: list[tuple[str, Any]], align: bool = False) -> Any:
    """A dtype whose fields are attributes in plain Python too."""
    return np.dtype((np.record, np.dtype(fields, align)))


def for_arguments(function: Any, *examples: Any) -> Any:
    """A kernel's entry point for such arguments, which does not work out their types each time."""
    return function if _IS_OFF else function.for_arguments(examples)


def available_threads() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS where that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)


# Single processor instructions that Numba has no name for, and what they do in plain Python.


def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _context, builder, _signature, arguments: builder.fma(*arguments)


def _plain_fma(a: float, b: float, c: float) -> float:
    """a * b + c, rounded once."""
    product = a * b
    if 1e-140 < abs(a) < 1e140 and 1e-140 < abs(b) < 1e140 and abs(c) < 1e300:
        # Dekker's product, whose error is exact in this range.
        wide_a, wide_b = a * (2**27 + 1), b * (2**27 + 1)
        high_a, high_b = wide_a - (wide_a - a), wide_b - (wide_b - b)
        low_a, low_b = a - high_a, b - high_b
        error = high_a * high_b - product + high_a * low_b + low_a * high_b + low_a * low_b
        return math.fsum((product, error, c))
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return product + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _trailing_zeros(_context: Any, word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


def _plain_trailing_zeros(word: Any) -> int:
    """Of a word that is not 0."""
    return (int(word) & -int(word)).bit_length() - 1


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


def instruction(compiled: Callable[..., Any], plain: Function, by_numpy: bool = False) -> Function:
    """An intrinsic, and what it does in Python. `by_numpy` if that works on whole arrays."""
    _fingerprint(compiled.__module__)  # so that the checksums of its callers take this module in
    intrinsic = extending.intrinsic(compiled)
    interpreter.STAND_INS[intrinsic] = partial(interpreter.by_numpy, plain) if by_numpy else plain
    return plain if _IS_OFF else cast(Function, intrinsic)


fma = instruction(_fma, _plain_fma)
trailing_zeros = instruction(_trailing_zeros, _plain_trailing_zeros)
prefetch: Any = instruction(_prefetch, lambda *_: None)


@inline
def prefetch_stream(targets: Any, weights: Any, entry: Any, by: int = AHEAD) -> None:
    """For a loop that goes through rows in order, and has come to this entry."""
    prefetch(targets, i64(entry) + by)
    prefetch(weights, i64(entry) + by)
