"""The Lagrangian bound (Altman 1999, Constrained Markov Decision Processes).

If a policy's totals V1, V2, ... reach their floors b, then for any prices p >= 0

    V0  <=  (the best total of r0 + p . r)  -  p . b.

Only that upper bound is needed, so the weighted reward is rounded upwards, and solved as it is.
"""

import math
from fractions import Fraction
from operator import mul

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.double_double import ROUNDOFF, underflow


def weighted_above(table: Floats, errors: Floats, weights: Floats) -> Floats:
    """At least the exact weighted sum of the rows, and 0 where all that count are.

    An entry errs by a few roundings of itself, and by its row's `errors`.
    """
    total, size = np.zeros((2, table.shape[1]))
    is_paid = np.zeros(len(total), np.bool_)
    for row, weight in zip(table, weights.tolist(), strict=True):
        if weight:
            total += (term := weight * row)
            size += np.abs(term)
            is_paid |= row != 0
    lost = 2 * float(weights @ errors) + is_paid * (len(table) * underflow())
    return np.asarray(total + (2 * (len(table) + 8) * ROUNDOFF * size + lost))


def dual_bound(best: float, weights: Floats, floors: Floats) -> float:
    """From an upper bound on the best weighted total. Without the objective, below 0 is a proof
    that the floors cannot be reached."""
    if not math.isfinite(best):
        return math.inf
    exact = Fraction(best) - sum(map(mul, map(Fraction, weights[1:]), map(Fraction, floors)))
    return math.nextafter(float(exact), math.inf) if float(exact) < exact else float(exact)
