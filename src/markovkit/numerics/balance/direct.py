"""The weights from an elimination without subtraction, right entry by entry.

Nothing leaks, so the last state of each class has no pivot. It gets the weight 1, and the
multipliers hand weight back to the states before it.
"""

from typing import Any

import numpy as np

from markovkit.numerics.arrays import Integers
from markovkit.numerics.balance.wide import Wide, over, plus, times, widen
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.linear.elimination import eliminate
from markovkit.numerics.linear.system import System, policy_system
from markovkit.numerics.matrices import rows_of
from markovkit.numerics.ordering import AS_GIVEN, Order
from markovkit.numerics.pairs import span

_SAFE_PRODUCT = 1e-300
_WORK_PER_CALL = 10_000_000


def system_of(moves: Any, order: Order = AS_GIVEN) -> System:
    """The equations of a CSR array of rates."""
    states = np.arange(moves.shape[0], dtype=np.int32)
    return policy_system(rows_of(moves), states, 1.0, order)


def by_elimination(moves: Any, states: Integers, budget: float) -> Wide | None:
    """Remove the states in this order. None if that takes more than `budget` operations."""
    order = Order.of(states)
    system = system_of(moves, order)
    if (factors := eliminate(system, budget)) is None:
        return None
    weights, rates = np.zeros(system.size, np.complex128), factors.rates[: factors.entries]
    wide = np.empty(0, np.complex128)
    if not (rates.min(initial=1.0) > _SAFE_PRODUCT**0.5 and rates.max(initial=1.0) < np.inf):
        del rates
        factors = factors._replace(rates=np.empty(0))
        wide = np.empty(factors.entries, np.complex128)
        (current, pivots), row = np.zeros((2, system.size), np.complex128), 0
        while row < system.size:
            row = _eliminate_widely(system, factors, row, wide, current, pivots)
    _hand_back(factors, wide, weights)
    return weights[order.rank]


@kernel
def _hand_back(factors: System, wide: Wide, weights: Wide) -> None:
    for row in range(len(weights) - 1, -1, -1):
        if factors.middle[row] == factors.first[row + 1]:
            weights[row] = 1
        for entry in range(u64(factors.first[row]), u64(factors.middle[row])):
            multiplier = wide[entry] if len(wide) else widen(factors.rates[entry], 0.0)
            _add_product(weights, factors.columns[entry], weights[row], multiplier)


@kernel
def _eliminate_widely(
    system: System, factors: System, row: int, wide: Wide, current: Wide, pivots: Wide
) -> int:
    """Where doubles may have underflowed, work out the entries of the same factors again."""
    work = 0
    while row < len(pivots) and work < _WORK_PER_CALL:
        for entry in span(system.first, row):
            current[system.columns[entry]] = widen(system.rates[entry], 0.0)
        for entry in span(factors.first, row):
            column = factors.columns[entry]
            rate, current[column] = current[column], 0
            if column < row:
                rate = over(rate, pivots[column])
                for onward in range(u64(factors.middle[column]), u64(factors.first[column + 1])):
                    _add_product(current, factors.columns[onward], rate, wide[onward])
                    work += 1
            else:
                pivots[row] = plus(pivots[row], rate)
            wide[entry] = rate
        current[row] = 0
        row += 1
    return row


@inline
def _add_product(totals: Wide, at: int, a: complex, b: complex) -> None:
    totals[u32(at)] = plus(totals[u32(at)], times(a, b))
