"""Compressed rows from blocks of plain arrays, which are copied and checked in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Integers, Offsets, frozen, paged, row_indices
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.jit import fastmath_kernel, inline, kernel, prefetch_stream, u64
from markovkit.numerics.pairs import row_range

Csr = tuple[Offsets, Indices, Floats]

_NEAR = 128  # entries to read ahead, in a block that may be short


class Packer:
    """Takes up to `rows` rows. The `room` for their entries grows where it must."""

    def __init__(self, rows: int, room: int) -> None:
        self._first = paged(rows + 1, np.int64)
        self._targets, self._entries = paged(room, np.int32), paged(room, np.float64)
        self._first[0] = self.n_rows = 0
        self.are_stochastic = True  # no row has a zero, and `check_rows` would change none

    def add_dense(self, array: Floats) -> None:
        """The entries that are not 0, in rows along the last axis."""
        matrix = frozen(array.reshape(-1, array.shape[-1]), np.float64)
        self.are_stochastic &= _pack_dense(matrix, self.n_rows, *self._with_room(matrix.size))
        self.n_rows += len(matrix)

    @classmethod
    def of_sparse(
        cls, blocks: Sequence[tuple[Integers, Integers, Floats]], width: int
    ) -> Self | None:
        """None unless each block holds the compressed rows of a square matrix of that width."""
        packer = cls(len(blocks) * width, sum([len(block[2]) for block in blocks]))
        first, targets, entries = packer._first, packer._targets, packer._entries
        for offsets, columns, numbers in blocks:
            is_valid, are_stochastic = _pack_sparse(
                offsets, columns, numbers, width, packer.n_rows, first, targets, entries
            )
            if not is_valid:
                return None
            packer.are_stochastic &= are_stochastic
            packer.n_rows += width
        return packer

    def _with_room(self, more: int) -> Csr:
        if (end := self._first.item(self.n_rows)) + more > len(self._entries):
            targets, entries = paged(2 * end + more, np.int32), paged(2 * end + more, np.float64)
            targets[:end], entries[:end] = self._targets[:end], self._entries[:end]
            self._targets, self._entries = targets, entries
        return self._first, self._targets, self._entries

    def rows(self) -> Csr:
        first = self._first[: self.n_rows + 1]
        targets, entries = self._targets[: first[-1]], self._entries[: first[-1]]
        if 4 * len(entries) < len(self._entries):  # or the spare room would be kept
            return first.copy(), targets.copy(), entries.copy()
        return first, targets, entries

    def kept(self, array: Floats) -> "Packed":
        """`add_dense`, for an array that may be needed again."""
        begin = self.n_rows
        self.add_dense(array)
        return Packed(self, begin, self.n_rows, array.shape)


@dataclass(eq=False)
class Packed:
    """Stands for an array that a packer holds, so that no second copy is made unless asked for."""

    packer: Packer
    begin: int
    end: int
    shape: tuple[int, ...]

    @cached_property
    def array(self) -> Floats:
        first, targets, entries = self.packer._with_room(0)
        first = first[self.begin : self.end + 1]
        matrix, own = np.zeros((len(first) - 1, self.shape[-1])), slice(first[0], first[-1])
        matrix[row_indices(first), targets[own]] = entries[own]
        return matrix.reshape(self.shape)


def unpacked(item: Any) -> Any:
    return item.array if type(item) is Packed else item


@fastmath_kernel  # the bound on a sum's rounding holds in any order
def _pack_dense(
    matrix: Floats, begin: int, first: Offsets, targets: Indices, entries: Floats
) -> bool:
    end, are_stochastic = first[begin], True
    for row in range(len(matrix)):
        count, total, lowest, highest = 0, 0.0, matrix.shape[1], -1
        for column in range(matrix.shape[1]):  # this loop is vectorised, and serves a full row
            targets[u64(end + column)] = column
            entries[u64(end + column)] = entry = matrix[row, column]
            count += entry > 0
            total += entry
            lowest = min(lowest, column if entry != 0 else matrix.shape[1])
            highest = max(highest, column if entry != 0 else -1)
        positive = count
        if positive < matrix.shape[1]:
            count = 0
            # A zero is overwritten, which needs no branch.
            for column in range(u64(lowest), u64(highest + 1)):
                targets[u64(end + count)], entries[u64(end + count)] = column, matrix[row, column]
                count += matrix[row, column] != 0
        are_stochastic &= (count == positive) & _is_one(total, count)
        first[begin + row + 1] = end = end + count
    return are_stochastic


@kernel
def _pack_sparse(
    offsets: Any,  # of 32 or 64 bits, as are the columns
    columns: Integers,
    numbers: Floats,
    width: int,
    begin: int,
    first: Offsets,
    targets: Indices,
    entries: Floats,
) -> tuple[bool, bool]:
    end, are_stochastic = first[begin], True
    if len(offsets) != width + 1:
        return False, False
    is_valid = offsets[0] == 0 and offsets[-1] == len(numbers) == len(columns)
    for row in range(len(offsets) - 1):
        is_valid &= offsets[row] <= offsets[row + 1]
        first[u64(begin + row + 1)] = end + offsets[row + 1]
    if not is_valid:
        return False, False
    for row in range(len(offsets) - 1):
        prefetch_stream(columns, numbers, offsets[row], _NEAR)
        prefetch_stream(targets, entries, end + offsets[row], 2 * _NEAR)
        total = 0.0
        for at in row_range(offsets, row):
            column, number = columns[at], numbers[at]
            targets[u64(end) + at], entries[u64(end) + at] = column, number
            is_valid &= u64(column) < u64(width)  # a negative one wraps round
            are_stochastic &= number > 0
            total += number
        are_stochastic &= _is_one(total, offsets[row + 1] - offsets[row])
    return is_valid, are_stochastic


@inline
def _is_one(total: float, terms: int) -> bool:
    return abs(total - 1) <= 2 * terms * ROUNDOFF
