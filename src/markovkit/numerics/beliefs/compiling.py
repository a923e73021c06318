"""Ways to compile the search's inner functions, whose many arguments make compiling slow."""

from typing import cast

import numba

from markovkit.numerics.jit import Function, _compiled


def subroutine(function: Function) -> Function:
    """Compile a `kernel` that only kernels call, and so needs no wrapper for Python."""
    return _compiled(function, _nrt=False, no_cpython_wrapper=True)


def pasted(function: Function) -> Function:
    """Compile a function as part of its one caller.

    Each level of calls optimises all the levels below it anew, and this saves one.
    """
    return cast(Function, numba.njit(function, inline="always"))
