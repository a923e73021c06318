"""Algebraic multigrid (AMG) by pairwise aggregation (Notay 2010), for policies that diffuse.

States that lead to each other are merged about four at a time, level under level, and each coarse
system is visited twice: in a K-cycle, with GCR steps, or in a plain W-cycle. A large
level is smoothed in two halves at once, each with the other's values held (hybrid Gauss-Seidel).
"""

from functools import partial

import numpy as np

from markovkit.bounds.gth import gth_factor, lu_solve
from markovkit.bounds.m_matrix import MMatrix, above, close_row, multiply
from markovkit.linalg.gauss_seidel import backward_gauss_seidel, forward_gauss_seidel
from markovkit.linalg.gcr import FlexibleGCR, Preconditioner, squared_norm
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.jit import allocating_kernel, inline, kernel, u32, u64
from markovkit.numerics.pairs import row_range
from markovkit.numerics.parallel import RowBlocks, even_blocks

_COARSEST, _WORTH_TRYING = 300, 3000  # rows to eliminate at any cost, or if it is cheap
_CHEAP = 150  # operations for each entry
_STRONG = 0.25  # of a row's largest rate
_OVERSHOOT = 1.3  # a correction that is flat on each group falls short of a smooth error
_LARGE_LEVEL, _THIN_BORDER = 150_000, 0.02  # entries; of those
_SHORT_ROW = 16
_LEFT_OUT = -1


class Multigrid:
    """A preconditioner for `system`.

    A K-cycle weighs each coarse correction by the residual that it leaves, which suits a
    strong drift. Where little leaks, the right correction raises the residual, and it stalls.
    """

    def __init__(self, system: MMatrix, is_k_cycle: bool, threads: int | None = 1) -> None:
        self._system, self.rows = system, RowBlocks.of_one(system.size)
        self._border = np.zeros((2, 0), np.int64)  # rows and entries that lead to the other half
        if system.entries >= _LARGE_LEVEL:
            room = np.empty((2, int(_THIN_BORDER * system.entries)), np.int64)
            if (crossing := _find_border(system, system.size // 2, room)) < room.shape[1]:
                self._border = room[:, :crossing].copy()
                self.rows = RowBlocks(even_blocks(slice(0, system.size), 2), threads)
        pairs, halved = _coarsen(system)
        quads, self._coarse = _coarsen(halved)
        self._group = np.append(quads, np.int32(_LEFT_OUT))[pairs]
        size = self._coarse.size
        # A right side for each half. The last place serves those left out.
        self._b, self._x = np.empty((len(self.rows.blocks), size + 1)), np.empty(size + 1)
        self._more = np.empty(size)
        budget = np.inf if size <= _COARSEST else _CHEAP * self._coarse.entries
        factors = gth_factor(self._coarse, budget) if size <= _WORTH_TRYING else None
        self._inner: Preconditioner
        if factors is None:
            self._inner = inner = Multigrid(self._coarse, is_k_cycle, threads)
            self._coarse_rows: RowBlocks = inner.rows
        else:
            self._inner, self._coarse_rows = partial(lu_solve, factors), RowBlocks.of_one(size)
        # Two visits a level pay only while the levels shrink by more than half.
        self._visits = 2 if factors is None and self._coarse.entries < 0.45 * system.entries else 1
        self._krylov = FlexibleGCR(size, self._visits, deflates=False) if is_k_cycle else None

    def __call__(self, b: Floats, x: Floats) -> None:
        system, rows, (sources, entries) = self._system, self.rows, self._border
        rows.run(forward_gauss_seidel, system, b, x)
        rows.run(_restrict, system, x, self._group, self._b)
        coarse_b, is_halved = self._b[0], len(rows.blocks) > 1
        if is_halved:
            coarse_b += self._b[1]
            skipped = self._across(x) * (entries < system.middle[sources])
            np.add.at(coarse_b, self._group[sources], skipped)
        self._x.fill(0.0)
        self._correct(coarse_b[:-1], self._x[:-1])
        rows.run(_prolong, self._x, self._group, x)
        if is_halved:
            kept = b[sources]
            np.add.at(b, sources, self._across(x))
        rows.run(backward_gauss_seidel, system, b, x)
        if is_halved:
            b[sources] = kept

    def _across(self, x: Floats) -> Floats:
        entries = self._border[1]
        terms: Floats = self._system.rates[entries] * x[self._system.columns[entries]]
        return terms

    def _correct(self, residual: Floats, x: Floats) -> None:
        if self._krylov is not None:
            wanted = 0.25 * squared_norm(0, len(x), residual) ** 0.5
            self._krylov.improve(
                self._coarse,
                self._inner,
                residual,
                x,
                lambda norm: norm <= wanted,
                self._coarse_rows,
            )
            return
        self._inner(residual, x)
        if self._visits == 2:
            self._coarse_rows.run(multiply, self._coarse, x, self._more)
            residual -= self._more
            self._inner(residual, self._more)
            x += self._more
        x *= _OVERSHOOT


def _coarsen(system: MMatrix) -> tuple[Indices, MMatrix]:
    group = np.empty(system.size, np.int32)
    coarse = MMatrix.empty(_pairwise_aggregate(system, group), system.entries)
    _galerkin_product(system, group, coarse)
    return group, coarse


@kernel
def _pairwise_aggregate(system: MMatrix, group: Indices) -> int:
    """Pair each state with a free one that it often moves to, or else add it to such a group."""
    free, groups = -2, 0
    for row in range(len(group)):
        group[row] = _LEFT_OUT if system.leak[row] >= 0.6 * system.diagonal[row] else free
    # Rows come after those that they lead to, so from the last row a partner is still free.
    for row in range(len(group) - 1, -1, -1):
        if group[row] != free:
            continue
        largest = largest_free = 0.0
        partner = nearest = row
        for entry in row_range(system.first, row):
            column, rate = system.columns[entry], system.rates[entry]
            if len(row_range(system.first, row)) <= _SHORT_ROW:
                rate += _rate(system, column, row)  # or groups stretch out along the flow
            if rate > largest:
                largest, nearest = rate, column
            if rate > largest_free and group[column] == free:
                largest_free, partner = rate, column
        if largest_free >= _STRONG * largest:
            group[row] = group[partner] = groups
            groups += 1
        else:
            group[row] = group[nearest]
    for row in range(len(group)):
        if group[row] != _LEFT_OUT:
            group[row] = groups - 1 - group[row]
    return groups


@inline
def _rate(system: MMatrix, row: int, column: int) -> float:
    total = 0.0
    if len(row_range(system.first, row)) <= _SHORT_ROW:
        for entry in row_range(system.first, row):
            total += system.rates[entry] * (system.columns[entry] == column)
    return total


@allocating_kernel
def _galerkin_product(system: MMatrix, group: Indices, coarse: MMatrix) -> None:
    """Add up the rows, and the columns, of each group."""
    size = len(coarse.leak)
    first_member, next_member = np.full(size + 1, -1, np.int32), np.empty(len(group), np.int32)
    for row in range(len(group)):
        next_member[row], first_member[group[row]] = first_member[group[row]], row
    place_of = np.full(size, -1, np.int64)
    for merged in range(size):
        begin = end = coarse.first[merged]
        leak, row = 0.0, first_member[merged]
        while row >= 0:
            leak += system.leak[row]
            for entry in row_range(system.first, row):
                column, rate = group[u32(system.columns[entry])], system.rates[entry]
                if column == _LEFT_OUT:
                    leak += rate
                elif place_of[column] >= begin:
                    coarse.rates[place_of[column]] += rate
                elif column != merged:
                    place_of[column], coarse.columns[end], coarse.rates[end] = end, column, rate
                    end += 1
            row = next_member[row]
        coarse.leak[merged], coarse.first[merged + 1] = leak, end
        close_row(coarse, merged, end)


@kernel
def _find_border(system: MMatrix, half: int, border: Offsets) -> int:
    """It stops when the room is full."""
    found = 0
    for row in range(len(system.leak)):
        for entry in row_range(system.first, row):
            if (system.columns[entry] < half) != (row < half) and found < border.shape[1]:
                border[0, found], border[1, found] = row, entry
                found += 1
    return found


@kernel
def _restrict(
    begin: int, end: int, system: MMatrix, x: Floats, group: Indices, halves: Floats
) -> None:
    coarse_b = halves[min(begin, 1)]
    for merged in range(len(coarse_b)):
        coarse_b[merged] = 0.0
    for row in range(u64(begin), u64(end)):
        coarse_b[group[row]] += above(system, row, x)  # all that the forward sweep left


@kernel
def _prolong(begin: int, end: int, coarse_x: Floats, group: Indices, x: Floats) -> None:
    for row in range(u64(begin), u64(end)):
        x[row] += coarse_x[group[row]]
