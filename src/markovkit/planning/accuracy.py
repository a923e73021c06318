"""Bounds on every state's value, and whether they are as tight as was asked."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.jit import kernel
from markovkit.numerics.precise import Precise
from markovkit.planning.settings import OutOfTime, Progress, Settings

DEFAULT_RTOL = 1e-6
SMALLEST_ATOL = 1e-300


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


class Verdict(NamedTuple):
    bounds: Bounds
    error: float  # the most that any value may be off by
    excess: float  # the largest ratio of a value's error to its tolerance

    @property
    def converged(self) -> bool:
        return self.excess <= 1


class Accuracy(NamedTuple):
    """Every value must be within `max(atol, rtol * |value|)` of the truth."""

    rewards: Precise
    rtol: float
    atol: float | None
    share: float = 1.0  # of that tolerance, where other parts of the work need the rest
    other_stake: float = 0.0  # the largest amount that is paid beside `rewards`

    @classmethod
    def of(cls, settings: Settings, rewards: Precise, atol: float | None = None) -> "Accuracy":
        """Without any `atol`, it follows from the values and the rewards collected."""
        rtol = DEFAULT_RTOL if settings.rtol is None else min(float(settings.rtol), 1e6)
        return cls(rewards, rtol, atol if settings.atol is None else float(settings.atol))

    def times(self, share: float) -> "Accuracy":
        return self._replace(share=self.share * share)

    def for_rewards(self, rewards: Precise) -> "Accuracy":
        return self._replace(rewards=rewards)

    def negligible(self, largest: float) -> float:
        """The size below which a value needs no digits of its own, beside this largest one."""
        atol = 1e-9 * largest if self.atol is None else self.atol
        return min(atol / self.rtol, largest) if self.rtol else largest

    def judge(self, bounds: Bounds) -> Verdict:
        # The tolerance is relative to the truth, which may be smaller than the estimate.
        shrink, atol = 0.999 / (1 + self.rtol), self.atol
        if atol is None:
            stake = self.rewards.take(bounds.choices[bounds.choices >= 0]).sizes.max(
                initial=self.other_stake
            )
            atol = shrink * max(1e-9 * _largest_finite(bounds.values), 1e-12 * stake, SMALLEST_ATOL)
        return Verdict(
            bounds, *_measure(*bounds[:3], self.share * shrink * self.rtol, self.share * atol)
        )


def converge(verdicts: Iterable[Verdict], settings: Settings) -> Verdict:
    """The first verdict that is good enough, or else the best one. The first must come quickly."""
    best: Verdict | None = None
    with suppress(OutOfTime):
        for verdict in verdicts:
            if best is None or verdict.converged or verdict.error <= best.error:
                best = verdict
            settings.reached = Progress(settings.reached.rounds + 1, best.error)
            if verdict.converged:
                break
            settings.pulse()
    assert best is not None
    return best


@kernel
def _midpoints(lower: Floats, upper: Floats, values: Floats) -> None:
    for state in range(len(values)):
        low, high = lower[state], upper[state]
        middle = low + (high - low) / 2 if high - low < np.inf else min(max(0.0, low), high)
        short = np.float64(np.float32(middle))  # so that 13 steps do not read 13.000000000000004
        is_noise = low <= short <= high and abs(short - middle) <= 1e-13 * abs(middle)
        values[state] = short if is_noise else middle


@kernel
def _largest_finite(values: Floats) -> float:
    largest = 0.0
    for value in values:
        if largest < abs(value) < np.inf:
            largest = abs(value)
    return largest


@kernel
def _measure(
    values: Floats, lower: Floats, upper: Floats, rtol: float, atol: float
) -> tuple[float, float]:
    widest = excess = 0.0
    for state in range(len(values)):
        if lower[state] == upper[state]:
            continue
        error = max(upper[state] - values[state], values[state] - lower[state])
        if not (error < np.inf and lower[state] <= values[state] <= upper[state]):
            return np.inf, np.inf
        widest = max(widest, error)
        excess = max(excess, error / max(atol, rtol * abs(values[state])))
    return widest, excess
