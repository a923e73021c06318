"""Copy rows of probabilities, checking and rescaling them in the same pass."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Offsets, frozen
from markovkit.numerics.jit import kernel, u32
from markovkit.numerics.pairs import span
from markovkit.numerics.precise import ROUNDOFF
from markovkit.numerics.workers import split, spread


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


@kernel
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
    for row in range(begin, end):
        total, valid = 0.0, True
        for outcome in span(first_outcome, row):
            new_targets[outcome] = target = targets[outcome]
            new_probabilities[outcome] = probability = probabilities[outcome]
            total += probability
            if not (probability > 0 and u32(target) < n_states):
                has_zeros = True
                valid &= probability == 0
        sums[row] = total if valid else np.nan
        length = first_outcome[row + 1] - first_outcome[row]
        if total > 0 and abs(total - 1) > 2 * length * ROUNDOFF:
            for outcome in span(first_outcome, row):
                new_probabilities[outcome] /= total
    return has_zeros
