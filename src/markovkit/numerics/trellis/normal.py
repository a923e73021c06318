"""The evidence of normally distributed measurements, each column by itself."""

import math

import numpy as np

from markovkit.numerics.arrays import Floats, frozen
from markovkit.numerics.jit import kernel
from markovkit.numerics.trellis.steps import FAINTEST, Evidence, Witness

_LOG_FAINTEST = math.log(FAINTEST)
_FURTHEST = 1e290  # of squared deviations, so that their sums stay finite


def normal_witness(means: Floats, deviations: Floats, values: Floats) -> Witness:
    """From arrays [state, column] and [step, column], where NaN is a missing value."""
    heights = -np.log(deviations * math.sqrt(2 * math.pi))
    shapes = [frozen(part, np.float64) for part in (means, 1 / deviations, heights)]

    def witness(part: slice, as_logs: bool) -> Evidence:
        seen = frozen(values[part], np.float64)
        table, shifts = np.empty((len(seen), len(means))), np.empty(len(seen))
        _log_densities(seen, shapes[0], shapes[1], shapes[2], table, shifts)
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
