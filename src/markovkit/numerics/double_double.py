"""Double-double arithmetic (Dekker 1971), with a running bound on what is still lost."""

from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets, frozen
from markovkit.numerics.jit import fma, inline, kernel, u64
from markovkit.numerics.pairs import row_range
from markovkit.numerics.threads import parallel_map, partition

ROUNDOFF = 2.0**-53
_SUBNORMAL = 2.0**-1060
_NORMAL = 2.0**-1018

_IN_ORDER = frozen([], np.int32)


def flushes() -> bool:
    """Whether subnormals are taken for 0, as after a library built with -ffast-math has loaded."""
    return _SUBNORMAL * 3 == 0


def underflow() -> float:
    """More than the few operations on one outcome can lose to underflow."""
    return _NORMAL if flushes() else _SUBNORMAL


class DoubleDouble(NamedTuple):
    """Numbers that are `high + low`, give or take `roundings * ROUNDOFF**2 * sizes`.

    `high` is the nearest double. `sizes` is what each would be if none of its terms cancelled.
    """

    high: Floats
    low: Floats | None = None
    abs_sum: Floats | None = None
    roundings: float = 0.0

    @property
    def sizes(self) -> Floats:
        return np.abs(self.high) if self.abs_sum is None else self.abs_sum

    def cancellation_error(self) -> float:
        """The most that any `high` errs by, beyond two roundings of itself."""
        if self.abs_sum is None:
            return 0.0
        errors = self.roundings * ROUNDOFF**2 * self.abs_sum
        worst = errors.max(initial=0, where=errors > ROUNDOFF * np.abs(self.high))
        return float(worst + self.may_have_underflowed().any() * self.roundings * underflow())

    def may_have_underflowed(self) -> Mask:
        return (self.sizes > 0) & (self.sizes < underflow() / ROUNDOFF**2)

    def negated(self) -> "DoubleDouble":
        return self._replace(high=-self.high, low=None if self.low is None else -self.low)

    def take(self, which: Any) -> "DoubleDouble":
        low, sizes = (None if part is None else part[which] for part in self[1:3])
        return DoubleDouble(self.high[which], low, sizes, self.roundings)

    def plus(self, other: "DoubleDouble") -> "DoubleDouble":
        high, low = two_sum(self.high, other.high)
        high, low = two_sum(high, sum((x.low for x in (self, other) if x.low is not None), low))
        roundings = max(self.roundings, other.roundings) + 8
        return DoubleDouble(high, low, self.sizes + other.sizes, roundings)

    def times(self, factor: float) -> "DoubleDouble":
        if factor == 1:
            return self
        highs, lows = (frozen([] if part is None else part, np.float64) for part in self[:2])
        high, low = np.empty((2, len(self.high)))
        _multiply(float(factor), highs, lows, high, low)
        sizes = np.maximum(abs(factor) * self.sizes, _NORMAL * (self.sizes > 0) * (factor != 0))
        return DoubleDouble(high, low, sizes, self.roundings + 8)

    def means(
        self, offsets: Offsets, weights: Floats, which: Indices = _IN_ORDER, factor: float = 1.0
    ) -> "DoubleDouble":
        """`factor` times each group's weighted mean, with `factor` at most 1; 0 for an empty group.

        Item k has weight `weights[k]` and the number at `which[k]`, or at k by default.
        Each group's weights must sum to about one.
        """
        numbers = [frozen([] if part is None else part, np.float64) for part in self[:3]]
        groups = frozen(offsets, np.int64), frozen(weights, np.float64), frozen(which, np.int32)
        high, low, sizes = np.empty((3, len(offsets) - 1))
        longest = max(
            parallel_map(_means, partition(offsets), *groups, *numbers, factor, high, low, sizes)
        )
        return DoubleDouble(high, low, sizes, self.roundings + 8 * (longest + 2) ** 2)


def group_sums(offsets: Offsets, numbers: Floats) -> DoubleDouble:
    """Of numbers that are not negative."""
    high, low = np.empty((2, len(offsets) - 1))
    _sums(frozen(offsets, np.int64), frozen(numbers, np.float64), high, low)
    return DoubleDouble(high, low, high, 4.0 * float(np.diff(offsets).max(initial=0) + 1) ** 2)


def quotients(numbers: Floats, divisors: DoubleDouble) -> DoubleDouble:
    """The divisors are sums, and about 1."""
    high, low, sizes = np.empty((3, len(numbers)))
    _divide(frozen(numbers, np.float64), divisors.high, divisors.low, high, low, sizes)
    return DoubleDouble(high, low, sizes, divisors.roundings + 16)


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b)


inline_two_sum = inline(two_sum)


@kernel
def _means(
    begin: int,
    end: int,
    offsets: Offsets,
    weights: Floats,
    which: Indices,
    highs: Floats,
    lows: Floats,
    sizes: Floats,
    factor: float,
    mean_high: Floats,
    mean_low: Floats,
    mean_size: Floats,
) -> int:
    longest = 0
    for group in range(begin, end):
        longest = max(longest, offsets[group + 1] - offsets[group])
        total = total_low = mass = mass_low = size = 0.0
        for item in row_range(offsets, group):
            at = u64(which[item]) if len(which) else item
            weight = weights[item]
            product = weight * highs[at]
            total, lost = inline_two_sum(total, product)
            total_low += lost + fma(weight, highs[at], -product)
            if len(lows):
                total_low += weight * lows[at]
            if own_size := sizes[at] if len(sizes) else abs(highs[at]):
                size += max(weight * own_size, _NORMAL)
            mass, lost = inline_two_sum(mass, weight)
            mass_low += lost
        mean_size[group] = size
        if mass == 0:
            mean_high[group] = mean_low[group] = 0.0
            continue
        mean = total / mass
        rest = (fma(-mean, mass, total) + total_low - mean * mass_low) / mass
        scaled = factor * mean
        high, low = inline_two_sum(scaled, fma(factor, mean, -scaled) + factor * rest)
        mean_high[group], mean_low[group] = high, low
    return longest


@kernel
def _sums(offsets: Offsets, numbers: Floats, high: Floats, low: Floats) -> None:
    for group in range(len(high)):
        total = rest = 0.0
        for item in row_range(offsets, group):
            total, lost = inline_two_sum(total, numbers[item])
            rest += lost
        high[group], low[group] = inline_two_sum(total, rest)


@kernel
def _multiply(factor: float, highs: Floats, lows: Floats, high: Floats, low: Floats) -> None:
    for at, number in enumerate(highs):
        rest = fma(factor, number, -(factor * number)) + (factor * lows[at] if len(lows) else 0.0)
        high[at], low[at] = inline_two_sum(factor * number, rest)


@kernel
def _divide(
    numbers: Floats, by: Floats, by_low: Any, high: Floats, low: Floats, sizes: Floats
) -> None:
    for at, number in enumerate(numbers):
        rough = number / by[at]
        rest = (fma(-rough, by[at], number) - rough * by_low[at]) / by[at]
        high[at], low[at] = inline_two_sum(rough, rest)
        sizes[at] = max(abs(rough), _NORMAL) if number else 0.0
