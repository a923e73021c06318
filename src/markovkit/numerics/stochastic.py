"""Copy rows of probabilities, checking and rescaling them in the same pass."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Offsets, frozen
from markovkit.numerics.jit import rough_kernel, u32, u64
from markovkit.numerics.pairs import span
from markovkit.numerics.precise import ROUNDOFF
from markovkit.numerics.workers import split, spread

_RUN = 2048  # outcomes


class CheckedRows(NamedTuple):
    targets: Indices
    probabilities: Floats
    sums: Floats  # before rescaling; NaN for a row with a negative entry or an unknown target
    has_zeros: bool


def check_rows(
    first_outcome: Offsets, targets: Indices, probabilities: Floats, n_states: int
) -> CheckedRows:
    """Rows that sum to one up to rounding stay as they are, so checking twice changes nothing."""
    given = (
        frozen(first_outcome, np.int64),
        frozen(targets, np.int32),
        frozen(probabilities, np.float64),
    )
    copies = np.empty(len(targets), np.int32), np.empty(len(targets))
    sums = np.empty(len(first_outcome) - 1)
    zeros = spread(_check_rows, split(first_outcome), *given, n_states, *copies, sums)
    return CheckedRows(*copies, sums, any(zeros))


def row_rounding(longest_row: int) -> float:
    """How far a computed mean over a checked row may be from the exact one, relative to its terms.

    For n terms, the products and their sum account for n roundings, and the row's distance from
    summing to exactly one for 3n. The rest covers rows that a stochastic policy has mixed.
    """
    return (4 * longest_row + 8) * ROUNDOFF


@rough_kernel  # the bound on a sum's rounding holds in any order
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
) -> bool:
    has_zeros = False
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
            row_outcomes, total = span(first_outcome, row), 0.0
            for outcome in row_outcomes:
                total += probabilities[outcome]
            sums[row] = total
            if total > 0 and abs(total - 1) > 2 * len(row_outcomes) * ROUNDOFF:
                for outcome in row_outcomes:
                    new_probabilities[outcome] /= total
            if not is_plain:
                for outcome in row_outcomes:
                    is_possible = probabilities[outcome] > 0 and u32(targets[outcome]) < n_states
                    if not (is_possible or probabilities[outcome] == 0):
                        sums[row] = np.nan
        has_zeros, begin = has_zeros or not is_plain, stop
    return has_zeros
