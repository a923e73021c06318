"""The evidence of normally distributed measurements, each column by itself."""

import math

import numpy as np

from markovkit.numerics.arrays import Floats, frozen
from markovkit.numerics.jit import inline, kernel
from markovkit.numerics.trellis.steps import FAINTEST, Evidence, Witness

_LOG_FAINTEST = math.log(FAINTEST)
_FURTHEST = 1e290  # of squared deviations, so that their sums stay finite
_LOWEST = -1e8  # of a log-density whose rounding still lets the states be compared


def normal_witness(means: Floats, deviations: Floats, values: Floats) -> Witness:
    """From arrays [state, column] and [step, column], where NaN is a missing value."""
    heights = -np.log(deviations * math.sqrt(2 * math.pi))
    shapes = [frozen(part, np.float64) for part in (means, 1 / deviations, heights)]

    def witness(part: slice, as_logs: bool) -> Evidence:
        seen = frozen(values[part], np.float64)
        table, shifts = np.empty((len(seen), len(means))), np.empty(len(seen))
        _log_densities(seen, shapes[0], shapes[1], shapes[2], table, shifts)
        if shifts.min() < _LOWEST:
            _compare_outliers(seen, shapes[0], shapes[1], shapes[2], table, shifts)
        if not as_logs:
            np.exp(np.maximum(table, _LOG_FAINTEST, out=table), out=table)
        return Evidence(table, frozen(np.arange(len(seen)), np.int32), shifts)

    return witness


@kernel
def _log_densities(
    values: Floats, means: Floats, sharpness: Floats, heights: Floats, table: Floats, shifts: Floats
) -> None:
    """Each step's largest is taken off, and kept in `shifts`."""
    for step in range(len(values)):
        largest = -np.inf
        for state in range(len(means)):
            total = 0.0
            for column in range(values.shape[1]):
                z = (values[step, column] - means[state, column]) * sharpness[state, column]
                if z == z:
                    total += heights[state, column] - 0.5 * min(z * z, _FURTHEST)
            table[step, state], largest = total, max(largest, total)
        for state in range(len(means)):
            table[step, state] -= largest
        shifts[step] = largest


@inline
def _log_ratio(
    seen: Floats, means: Floats, sharpness: Floats, heights: Floats, a: int, b: int
) -> float:
    """Of state a's density to b's, with the difference of squares as a product."""
    total = 0.0
    for c in range(len(seen)):
        y, z = (seen[c] - means[a, c]) * sharpness[a, c], (seen[c] - means[b, c]) * sharpness[b, c]
        is_alike = sharpness[a, c] == sharpness[b, c]
        gap = (means[b, c] - means[a, c]) * sharpness[a, c] if is_alike else y - z
        if z == z:
            squares = min(max(gap * (y + z), -_FURTHEST), _FURTHEST)
            total += heights[a, c] - heights[b, c] - 0.5 * squares
    return total


@kernel
def _compare_outliers(
    values: Floats, means: Floats, sharpness: Floats, heights: Floats, table: Floats, shifts: Floats
) -> None:
    """Redo the steps that are so far from every state that their squares round alike."""
    for step in range(len(values)):
        if shifts[step] < _LOWEST:
            seen, best = values[step], 0
            for state in range(1, len(means)):
                if _log_ratio(seen, means, sharpness, heights, state, best) > 0:
                    best = state
            for state in range(len(means)):
                table[step, state] = min(
                    _log_ratio(seen, means, sharpness, heights, state, best), 0
                )
