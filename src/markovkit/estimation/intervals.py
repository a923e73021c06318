"""Clopper and Pearson's exact interval for each transition's probability."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.counts import Counts
from markovkit.numerics.arrays import Floats, Integers

if TYPE_CHECKING:
    import polars as pl


class Interval(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True, eq=False)
class Intervals:
    """`intervals[state, next_state]` is (lower, upper), for a transition never seen too."""

    counts: Counts
    confidence: float

    __iter__ = None

    def __post_init__(self) -> None:
        if not (isinstance(self.confidence, Real) and 0 < self.confidence < 1):
            raise ModelError(f"confidence= lies between 0 and 1, as 0.95, not {self.confidence!r}.")

    @property
    def lower(self) -> Floats:
        """A dense array [state, next state]."""
        return self._limits(self.counts.toarray(), self.counts.departures[:, None])[0]

    @property
    def upper(self) -> Floats:
        """A dense array [state, next state]."""
        return self._limits(self.counts.toarray(), self.counts.departures[:, None])[1]

    @property
    def upper_if_never_seen(self) -> Floats:
        """For each state, the upper limit of a transition that was never seen from it."""
        return self._limits(np.zeros(1, np.int64), self.counts.departures)[1]

    def to_frame(self) -> "pl.DataFrame":
        """A row for each transition that was seen, with its share of the state's departures."""
        seen = self.counts.tally.counts
        trials = self.counts.departures[self.counts.tally.rows()]
        lower, upper = self._limits(seen, trials)
        return self.counts.to_frame().with_columns(
            probability=seen / trials, lower=lower, upper=upper
        )

    def __getitem__(self, transition: tuple[Any, Any]) -> Interval:
        seen = np.array([self.counts[transition]])
        trials = self.counts.departures[[self.counts.states.index(transition[0])]]
        return Interval(*(limit.item() for limit in self._limits(seen, trials)))

    def _limits(self, seen: Integers, trials: Integers) -> tuple[Floats, Floats]:
        from scipy.special import betainccinv, betaincinv

        # The inverses are slow, and a large sparse log repeats a few small counts.
        pairs, which = np.unique(seen + 1j * (trials - seen), return_inverse=True)
        hits, misses, tail = pairs.real, pairs.imag, (1 - self.confidence) / 2
        lower = np.where(hits > 0, betaincinv(hits.clip(1), misses + 1, tail), 0.0)
        upper = np.where(misses > 0, betainccinv(hits + 1, misses.clip(1), tail), 1.0)
        return lower[which], upper[which]
