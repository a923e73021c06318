"""Many steps of a reversible chain from few products, by the formula of Carne and Varopoulos.

P ** t is the mean of the Chebyshev polynomial T_k(P), where k is how far t tosses of a fair coin
stray. That is rarely more than a few times the root of t.
"""

from math import isqrt
from typing import Any

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.balance.reversible import detailed_balance
from markovkit.numerics.balance.wide import shares

_DEVIATIONS = 8  # a walk strays further with a chance of 1e-15
_LARGEST_NORM = 1e4


def degree(steps: int) -> int:
    return min(steps, _DEVIATIONS * (isqrt(steps) + 1))


def leap(matrix: Any, mass: Floats, steps: int) -> Floats | None:
    """The distribution after some steps, or None if the polynomials might grow large on it."""
    from scipy.stats import binom

    if (weights := detailed_balance(matrix.sorted_indices())) is None:
        return None
    held = mass > 0
    limit = shares(weights, np.zeros(len(mass), np.int32))[held]
    # No polynomial lengthens a vector in this norm, which is at least the sum of its entries.
    if limit.min() < 1e-300 or (mass[held] ** 2 / limit).sum() > _LARGEST_NORM**2:
        return None
    strays = np.arange(steps % 2, degree(steps) + 1, 2)
    chances = binom.pmf((steps + strays) // 2, steps, 0.5) * np.where(strays, 2, 1)
    twice = 2 * matrix.T.tocsr()
    stepped = twice @ mass / 2
    before, current = (mass, stepped) if steps % 2 else (stepped, mass)
    total = np.zeros(len(mass))
    for chance in chances:
        total += chance * current
        before = twice @ current - before
        current = twice @ before - current
    total = total.clip(min=0)
    return total / total.sum()  # type: ignore[no-any-return]
