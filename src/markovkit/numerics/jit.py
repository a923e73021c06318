"""The one place that says how kernels are compiled.

Kernels are serial and release the GIL; `workers` spreads them over threads. `fastmath` is off
wherever a bound counts the roundings.
"""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts for kernels. An unsigned index spares each access a test for wrapping round, but mixed with
# a signed one it yields a float.
u32: Any = np.uint32
u64: Any = np.uint64
i64: Any = np.int64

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
    # Numba's cache misses an edit to a helper in another file, but its file names hold this name.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    compiled = numba.njit(
        function,
        nogil=True,
        fastmath=fastmath,
        error_model="numpy",
        no_cfunc_wrapper=True,
        **options,
    )
    with suppress(RuntimeError):  # raised where no cache folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing, and so need not count references to its arrays."""
    return _compiled(function, _nrt=False)


def rough_kernel(function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered, where no bound depends on their order."""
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
