"""Sparse LU without subtraction: GTH (Grassmann, Taksar and Heyman 1985).

Each pivot is the sum of what leaves its state, so every entry of the factors keeps its relative
accuracy however rarely a state is left. `gth_error` counts these very operations: change both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovkit.bounds.m_matrix import MMatrix, above, below
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.jit import i64, inline, kernel, trailing_zeros, u32, u64
from markovkit.numerics.pairs import row_range

Bits = NDArray[np.uint64]

_WORK_PER_CALL = 20_000_000
_LONG_ROW = 12


def gth_factor(
    system: MMatrix, budget: float = np.inf, check_deadline: Callable[[], None] = lambda: None
) -> MMatrix | None:
    """The factors, or None as soon as they look like costing more than `budget` operations.

    They are held as a system whose lower entries are multipliers, and whose diagonal is the pivots.
    """
    size = system.size
    factors = MMatrix.empty(size, 8 * system.entries + size)  # untouched room costs nothing
    scratch = (
        np.zeros(size),
        np.empty(size),
        np.zeros(size, np.bool_),
        np.zeros(size // 64 + 1, np.uint64),
        np.zeros(size // 4096 + 1, np.uint64),
    )
    row = spent = 0
    while row < size:
        if factors.first[row] + size > len(factors.rates):
            factors = factors._replace(
                columns=_doubled(factors.columns), rates=_doubled(factors.rates)
            )
        allowed = budget * (0.1 + row / size) - spent
        if allowed < 0:
            return None
        row, work = eliminate(
            system, factors, row, min(allowed + 1.0, float(_WORK_PER_CALL)), *scratch
        )
        spent += work
        check_deadline()
    return factors


def _doubled(array: NDArray[Any]) -> NDArray[Any]:
    grown = np.empty(2 * len(array), array.dtype)
    grown[: len(array)] = array
    return grown


@kernel
def forward_substitute(factors: MMatrix, b: Floats, x: Floats) -> None:
    for row in range(len(x)):
        x[row] = b[row] + below(factors, row, x)


@kernel
def lu_solve(factors: MMatrix, b: Floats, x: Floats) -> None:
    forward_substitute(factors, b, x)
    for step in range(len(x)):
        row = len(x) - 1 - step
        x[row] = (x[row] + above(factors, row, x)) / factors.diagonal[row]


@kernel
def eliminate(
    system: MMatrix,
    factors: MMatrix,
    row: int,
    allowed: float,
    rates: Floats,
    packed: Floats,
    is_nested: Mask,
    words: Bits,
    pages: Bits,
) -> tuple[int, int]:
    """Go on from `row` until the work or the room runs out.

    `rates` is the current row, dense. `words` has a bit for each of its columns, and `pages` one
    for each word, so that the columns come out in rising order while more are filled in.

    A pivot `is_nested` if the row of its first column has just its other columns, as in a
    supernode. Along such pivots, the entries that they change stay side by side in `packed`.
    """
    size, work = len(rates), 0
    while row < size and work < allowed and factors.first[row] + size <= len(factors.rates):
        lowest, highest = size, 0
        for entry in row_range(system.first, row):
            column = system.columns[entry]
            rates[column] += system.rates[entry]
            _mark(words, pages, column)
            lowest, highest = min(lowest, column), max(highest, column)
        end = middle = factors.first[row]
        leak, leaving, page = system.leak[row], 0.0, lowest >> 12
        base = held = last = pivot = 0  # the factors' entries whose columns are packed
        while page <= highest >> 12:
            if not pages[page]:
                page += 1
                continue
            column = _take_lowest(words, pages, page)
            if held < last:
                if column < row and column == factors.columns[held] and is_nested[pivot]:
                    rates[column], held = packed[held - base], held + 1
                else:
                    for entry in range(u64(held), u64(last)):
                        rates[u32(factors.columns[entry])] = packed[entry - u64(base)]
                    held = last
            rate, rates[column] = rates[column], 0.0
            if column < row:
                rate /= factors.diagonal[column]
                leak += rate * factors.leak[column]
                begin, stop = factors.middle[column], factors.first[column + 1]
                if held < last:
                    into, source = u64(held - base), u64(begin)
                    for at in range(u64(stop - begin)):
                        packed[into + at] += rate * factors.rates[source + at]
                else:
                    for entry in range(u64(begin), u64(stop)):
                        onward = u32(factors.columns[entry])
                        if rates[onward] == 0:
                            _mark(words, pages, onward)
                            highest = max(highest, onward)
                        total = rates[onward] + rate * factors.rates[entry]
                        rates[onward] = packed[entry - u64(begin)] = total
                    if stop - begin >= _LONG_ROW and is_nested[column]:
                        base, held, last = begin, begin, stop
                work += stop - begin + 4
                middle, pivot = middle + 1, column
            elif column > row:
                leaving += rate
            else:
                continue
            factors.columns[end], factors.rates[end] = column, rate
            end += 1
        factors.middle[row], factors.first[row + 1] = middle, end
        for entry in range(u64(factors.first[row]), u64(middle)):
            earlier = u32(factors.columns[entry])  # it has passed all its columns on to this row
            begin = factors.middle[earlier]
            if factors.first[earlier + 1] - begin == end - middle + 1:
                is_nested[earlier] |= factors.columns[begin] == row
        factors.leak[row], factors.diagonal[row] = leak, leak + leaving
        row += 1
    return row, work


@inline
def _mark(words: Bits, pages: Bits, column: int) -> None:
    words[column >> 6] |= u64(1) << u64(column & 63)
    pages[column >> 12] |= u64(1) << u64((column >> 6) & 63)


@inline
def _take_lowest(words: Bits, pages: Bits, page: int) -> int:
    word = 64 * page + i64(trailing_zeros(pages[page]))
    column = 64 * word + i64(trailing_zeros(words[word]))
    words[word] &= words[word] - u64(1)
    if not words[word]:
        pages[page] &= pages[page] - u64(1)
    return int(column)
