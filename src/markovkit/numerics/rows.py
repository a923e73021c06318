"""Rows of probabilities: merge equal outcomes, and check and rescale rows as they are copied."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Integers, Offsets, frozen, paged
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.jit import fastmath_kernel, inline, kernel, u32, u64
from markovkit.numerics.pairs import row_range
from markovkit.numerics.threads import parallel_map, partition

_RUN = 2048  # outcomes
_GOLDEN = 0x9E3779B97F4A7C15  # for hashing by multiplication (Knuth)


class Rows(NamedTuple):
    first_outcome: Offsets
    targets: Indices
    numbers: tuple[Floats, ...]  # the probabilities, and then each reward by outcome

    @classmethod
    def of(cls, first_outcome: Integers, targets: Integers, numbers: Iterable[Floats]) -> "Rows":
        columns = tuple(frozen(column, np.float64) for column in numbers)
        return cls(frozen(first_outcome, np.int64), frozen(targets, np.int32), columns)


def merged(rows: Rows) -> Rows:
    """Without outcomes of probability 0, and with those of equal target and rewards as one."""
    first_outcome, targets = np.zeros_like(rows.first_outcome), np.empty_like(rows.targets)
    kept = Rows(first_outcome, targets, tuple(map(np.empty_like, rows.numbers)))
    longest = int(np.diff(rows.first_outcome).max(initial=0))
    _merge(rows, kept, np.full(4 << longest.bit_length(), -1))
    end = first_outcome[-1]
    return Rows(first_outcome, targets[:end], tuple(column[:end] for column in kept.numbers))


@kernel
def _merge(rows: Rows, kept: Rows, table: Offsets) -> None:
    """`table` hashes the row's outcomes to their places. Those of earlier rows count as gaps."""
    given, sums, end, width = rows.numbers[0], kept.numbers[0], 0, len(rows.numbers)
    for row in range(len(rows.first_outcome) - 1):
        begin = end
        for outcome in row_range(rows.first_outcome, row):
            if given[outcome] == 0:
                continue
            target, is_known = rows.targets[outcome], False
            mark = u64(u32(target))
            for column in range(1, width):
                mark = mixed(mark) + bits_of(rows.numbers[column][outcome])
            slot = mixed(mark) & u64(len(table) - 1)
            while table[slot] >= begin:
                place = u64(table[slot])
                # What is no probability stays apart, for the check to find.
                is_known = (
                    (kept.targets[place] == target) & (given[outcome] > 0) & (sums[place] > 0)
                )
                for column in range(1, width):
                    is_known &= kept.numbers[column][place] == rows.numbers[column][outcome]
                if is_known:
                    sums[place] += given[outcome]
                    break
                slot = (slot + u64(1)) & u64(len(table) - 1)
            if not is_known:
                table[slot], kept.targets[u64(end)] = end, target
                for column in range(width):
                    kept.numbers[column][u64(end)] = rows.numbers[column][outcome]
                end += 1
        kept.first_outcome[row + 1] = end


@inline
def bits_of(number: float) -> Any:
    return np.float64(number).view(np.uint64)


@inline
def mixed(word: Any) -> Any:
    """Thirty-two bits that depend on all those of the word."""
    word = u64(word)  # a sum wraps round
    return u64((word ^ (word >> u64(32))) * u64(_GOLDEN)) >> u64(32)


def some_rows(
    first_outcome: Integers, targets: Indices, probabilities: Floats, chosen: Offsets
) -> tuple[Offsets, Indices, Floats]:
    """A copy of these rows. They must be distinct, so that their room is known beforehand."""
    given = frozen(first_outcome, np.int64), frozen(targets, np.int32)
    first, room = np.empty(len(chosen) + 1, np.int64), len(targets)
    copies = paged(room, np.int32), paged(room, np.float64)
    end = _copy_some(*given, frozen(probabilities, np.float64), chosen, first, *copies)
    return first, copies[0][:end], copies[1][:end]


@kernel
def _copy_some(
    first_outcome: Offsets,
    targets: Indices,
    probabilities: Floats,
    chosen: Offsets,
    first: Offsets,
    new_targets: Indices,
    new_probabilities: Floats,
) -> int:
    first[0], end = 0, u64(0)
    for place, row in enumerate(chosen):
        for outcome in row_range(first_outcome, row):
            new_targets[end], new_probabilities[end] = targets[outcome], probabilities[outcome]
            end += u64(1)
        first[place + 1] = end
    return int(first[-1])


class CheckedRows(NamedTuple):
    targets: Indices
    probabilities: Floats
    sums: Floats  # before rescaling; NaN for a row with a negative entry or an unknown target
    has_zeros: bool
    gap: float  # the most that a sum is from 1, if that is more than rounding; infinite for a NaN


def check_rows(
    first_outcome: Offsets, targets: Indices, probabilities: Floats, n_states: int
) -> CheckedRows:
    """Rows that sum to one up to rounding stay as they are, so checking twice changes nothing."""
    given = (
        frozen(first_outcome, np.int64),
        frozen(targets, np.int32),
        frozen(probabilities, np.float64),
    )
    copies = paged(len(targets), np.int32), paged(len(targets), np.float64)
    sums = np.empty(len(first_outcome) - 1)
    found = parallel_map(_check_rows, partition(first_outcome), *given, n_states, *copies, sums)
    zeros, gaps = zip(*found, strict=True)
    return CheckedRows(*copies, sums, any(zeros), max(gaps))


def row_rounding(longest_row: int) -> float:
    """How far a computed mean over a checked row may be from the exact one, relative to its terms.

    For n terms, the products and their sum account for n roundings, and the row's distance from
    summing to exactly one for 3n. The rest covers rows that a stochastic policy has mixed.
    """
    return (4 * longest_row + 8) * ROUNDOFF


@fastmath_kernel  # the bound on a sum's rounding holds in any order
def _check_rows(
    begin: int,
    end: int,
    first_outcome: Offsets,
    targets: Indices,
    probabilities: Floats,
    n_states: int,
    new_targets: Indices,
    new_probabilities: Floats,
    sums: Floats,
) -> tuple[bool, float]:
    has_zeros, gap = False, 0.0
    while begin < end:
        stop = begin + 1  # of a run of rows that stays in the cache between its two loops
        while stop < end and first_outcome[stop] - first_outcome[begin] < _RUN:
            stop = min(stop + 8, end)
        is_plain = True
        for outcome in range(u64(first_outcome[begin]), u64(first_outcome[stop])):
            new_targets[outcome] = target = targets[outcome]
            new_probabilities[outcome] = probability = probabilities[outcome]
            is_plain &= (probability > 0) & (u32(target) < u32(n_states))
        for row in range(begin, stop):
            row_outcomes, total = row_range(first_outcome, row), 0.0
            for outcome in row_outcomes:
                total += probabilities[outcome]
            sums[row] = total
            if abs(total - 1) > 2 * len(row_outcomes) * ROUNDOFF:
                gap = max(gap, abs(total - 1))
                if total > 0:
                    for outcome in row_outcomes:
                        new_probabilities[outcome] /= total
            if not is_plain:
                for outcome in row_outcomes:
                    is_possible = probabilities[outcome] > 0 and u32(targets[outcome]) < n_states
                    if not (is_possible or probabilities[outcome] == 0):
                        sums[row], gap = np.nan, np.inf
        has_zeros, begin = has_zeros or not is_plain, stop
    return has_zeros, gap
