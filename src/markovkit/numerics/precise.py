"""Arithmetic on numbers held as the sum of two doubles, with a bound on what is still lost."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from markovkit.numerics.arrays import Floats, Indices, Offsets, frozen, largest_magnitude
from markovkit.numerics.jit import inline, kernel
from markovkit.numerics.pairs import span
from markovkit.numerics.workers import split, spread

ROUNDOFF = 2.0**-53
UNDERFLOW = 2.0**-1060  # more than the few operations on one outcome can lose to underflow

_IN_ORDER = frozen([], np.int32)
_NO_REMAINDER = frozen([], np.float64)


class Precise(NamedTuple):
    """Each true number is within `error` of `high + low`, and `high` is that sum rounded."""

    high: Floats
    low: Floats | None = None
    error: float = 0.0

    def negated(self) -> "Precise":
        return Precise(-self.high, None if self.low is None else -self.low, self.error)

    def take(self, which: Any) -> "Precise":
        return Precise(self.high[which], None if self.low is None else self.low[which], self.error)

    def plus(self, other: "Precise") -> "Precise":
        high, low = two_sum(self.high, other.high)
        remainders = [part for part in (self.low, other.low) if part is not None]
        sizes = sum(map(largest_magnitude, [low, *remainders])) if remainders else 0.0
        error = self.error + other.error + 4 * ROUNDOFF * sizes
        return Precise(*two_sum(high, sum(remainders, low)), error)

    def means(
        self, offsets: Offsets, weights: Floats, which: Indices = _IN_ORDER, factor: float = 1.0
    ) -> "Precise":
        """`factor` times each group's weighted mean, with `factor` at most 1; 0 for an empty group.

        Item k has weight `weights[k]` and the number at `which[k]`, or at k by default.
        Each group's weights must sum to about one.
        """
        high, low = np.empty((2, len(offsets) - 1))
        numbers = (
            frozen(self.high, np.float64),
            _NO_REMAINDER if self.low is None else frozen(self.low, np.float64),
        )
        groups = frozen(offsets, np.int64), frozen(weights, np.float64), frozen(which, np.int32)
        longest = max(spread(_means, split(offsets), *groups, *numbers, factor, high, low))
        size = largest_magnitude(self.high)
        lost = 8 * (longest + 2) ** 2 * ROUNDOFF**2 * size + (longest + 2) * UNDERFLOW * (size > 0)
        return Precise(high, low, self.error + lost)


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b)


_two_sum = inline(two_sum)


def _fused_multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _context, builder, _signature, arguments: builder.fma(*arguments)


fma = intrinsic(_fused_multiply_add)


@kernel
def _means(
    begin: int,
    end: int,
    offsets: Offsets,
    weights: Floats,
    which: Indices,
    highs: Floats,
    lows: Floats,
    factor: float,
    mean_high: Floats,
    mean_low: Floats,
) -> int:
    longest = 0
    for group in range(begin, end):
        longest = max(longest, offsets[group + 1] - offsets[group])
        total = total_low = mass = mass_low = 0.0
        for item in span(offsets, group):
            at = np.uint64(which[item]) if len(which) else item
            weight = weights[item]
            product = weight * highs[at]
            total, lost = _two_sum(total, product)
            total_low += lost + fma(weight, highs[at], -product)
            if len(lows):
                total_low += weight * lows[at]
            mass, lost = _two_sum(mass, weight)
            mass_low += lost
        if mass == 0:
            mean_high[group] = mean_low[group] = 0.0
            continue
        mean = total / mass
        rest = (fma(-mean, mass, total) + total_low - mean * mass_low) / mass
        scaled = factor * mean
        high, low = _two_sum(scaled, fma(factor, mean, -scaled) + factor * rest)
        mean_high[group], mean_low[group] = high, low
    return longest
