"""Bounds on every state's value, and whether they are as tight as was asked."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, frozen
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.jit import kernel, u32
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import Options

DEFAULT_RTOL = 1e-6
SMALLEST_ATOL = 1e-300
NEGLIGIBLE = 1e-9  # times the largest value, the `atol` where none is given


class Bounds(NamedTuple):
    """The optimum, and what `choices` earn, both lie between `lower` and `upper`."""

    values: Floats
    lower: Floats
    upper: Floats
    choices: Indices

    @classmethod
    def between(cls, lower: Floats, upper: Floats, choices: Indices) -> "Bounds":
        """With each value midway, or as near to zero as an infinite bound allows."""
        values = np.empty(len(lower))
        _midpoints(lower, upper, values)
        return cls(values, lower, upper, choices)

    def within(self, least: Floats, most: Floats) -> "Bounds":
        """Narrowed by other bounds that hold too."""
        lower, upper = np.maximum(self.lower, least), np.minimum(self.upper, most)
        return Bounds(self.values.clip(lower, upper), lower, upper, self.choices)

    def plus(self, base: Floats) -> "Bounds":
        lower, upper = (
            np.nextafter(base + self.lower, -np.inf),
            np.nextafter(base + self.upper, np.inf),
        )
        exact = (self.lower == 0) & (self.upper == 0)
        values = base + self.values
        return Bounds(
            values, np.where(exact, base, lower), np.where(exact, base, upper), self.choices
        )


class Check(NamedTuple):
    bounds: Bounds
    error: float  # the most that any value may be off by
    error_ratio: float  # the largest ratio of a value's error to its tolerance
    mixture: PolicyWeights | None = None  # in place of the choices, where the best policy is random
    worst: int = 0  # the state that has that ratio

    @property
    def converged(self) -> bool:
        return self.error_ratio <= 1


class Tolerance(NamedTuple):
    """Every value must be within `max(atol, rtol * |value|)` of the truth."""

    rewards: DoubleDouble
    rtol: float
    atol: float | None
    share: float = 1.0  # of that tolerance, where other parts of the work need the rest
    other_scale: float = 0.0  # the largest amount that is paid beside `rewards`

    @classmethod
    def of(cls, options: Options, rewards: DoubleDouble, atol: float | None = None) -> "Tolerance":
        """Without any `atol`, it follows from the values and the rewards collected."""
        rtol = DEFAULT_RTOL if options.rtol is None else min(float(options.rtol), 1e6)
        return cls(rewards, rtol, atol if options.atol is None else float(options.atol))

    def times(self, share: float) -> "Tolerance":
        return self._replace(share=self.share * share)

    def for_rewards(self, rewards: DoubleDouble) -> "Tolerance":
        return self._replace(rewards=rewards)

    def negligible(self, largest: float) -> float:
        """The size below which a value needs no digits of its own, beside this largest one."""
        atol = NEGLIGIBLE * largest if self.atol is None else self.atol
        return min(atol / self.rtol, largest) if self.rtol else largest

    def check(self, bounds: Bounds, mixture: PolicyWeights | None = None) -> Check:
        # The tolerance is relative to the truth, which may be smaller than the estimate.
        shrink, atol = 0.999 / (1 + self.rtol), self.atol
        if atol is None:
            sizes = self.rewards.abs_sum
            sizes = frozen(self.rewards.high if sizes is None else sizes, np.float64)
            largest, reward_scale = _scales(bounds.values, sizes, frozen(bounds.choices, np.int32))
            reward_scale = max(reward_scale, self.other_scale)
            atol = shrink * max(NEGLIGIBLE * largest, 1e-12 * reward_scale, SMALLEST_ATOL)
        rtol = self.share * shrink * self.rtol
        error, error_ratio, worst = _measure(*bounds[:3], rtol, self.share * atol)
        return Check(bounds, error, error_ratio, mixture, worst)


@kernel
def _midpoints(lower: Floats, upper: Floats, values: Floats) -> None:
    for state in range(len(values)):
        low, high = lower[state], upper[state]
        middle = low + (high - low) / 2 if high - low < np.inf else min(max(0.0, low), high)
        short = np.float64(np.float32(middle))  # so that 13 steps do not read 13.000000000000004
        is_noise = low <= short <= high and abs(short - middle) <= 1e-13 * abs(middle)
        values[state] = short if is_noise else middle


@kernel
def _scales(values: Floats, rewards: Floats, choices: Indices) -> tuple[float, float]:
    """The sizes of the largest finite value and of the largest reward that is chosen."""
    largest = reward_scale = 0.0
    for state in range(len(values)):
        size = abs(values[state])
        largest = max(largest, size if size < np.inf else 0.0)
    for choice in choices:
        if choice >= 0:
            reward_scale = max(reward_scale, abs(rewards[u32(choice)]))
    return largest, reward_scale


@kernel
def _measure(
    values: Floats, lower: Floats, upper: Floats, rtol: float, atol: float
) -> tuple[float, float, int]:
    widest, error_ratio, worst = 0.0, 0.0, 0
    for state in range(len(values)):
        if lower[state] == upper[state]:
            continue
        error = max(upper[state] - values[state], values[state] - lower[state])
        if not (error < np.inf and lower[state] <= values[state] <= upper[state]):
            return np.inf, np.inf, state
        ratio = error / max(atol, rtol * abs(values[state]))
        worst = state if ratio > error_ratio else worst
        widest, error_ratio = max(widest, error), max(error_ratio, ratio)
    return widest, error_ratio, worst
