"""Clopper and Pearson's exact interval for each transition's probability."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from markovkit.estimation.counts import Counts
from markovkit.numerics.arrays import Floats, Integers
from markovkit.simulation.settings import checked_confidence

if TYPE_CHECKING:
    import polars as pl


class Interval(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True, eq=False)
class Intervals:
    """Indexed as the counts are, it gives (lower, upper), if the count is 0 too."""

    counts: Counts
    confidence: float

    __iter__ = None

    def __post_init__(self) -> None:
        checked_confidence(self.confidence)

    @property
    def lower(self) -> Floats:
        """A dense array, in the shape of `counts.toarray()`."""
        return self._dense()[0]

    @property
    def upper(self) -> Floats:
        """A dense array, in the shape of `counts.toarray()`."""
        return self._dense()[1]

    @property
    def upper_if_never_seen(self) -> Floats:
        """For each state, or tried pair, the upper limit of a transition never seen from it."""
        return self._limits(np.zeros(1, np.int64), self.counts.trials)[1]

    def to_frame(self) -> "pl.DataFrame":
        """A row for each transition that was seen, with its share of its row."""
        seen = self.counts.tally.counts
        trials = self.counts.trials[self.counts.tally.rows()]
        lower, upper = self._limits(seen, trials)
        return self.counts.to_frame().with_columns(
            probability=seen / trials, lower=lower, upper=upper
        )

    def __getitem__(self, transition: tuple[Any, ...]) -> Interval:
        seen = np.array([self.counts[transition]])
        trials = np.array([self.counts.trials_of(*transition[:-1])])
        return Interval(*(limit.item() for limit in self._limits(seen, trials)))

    def _dense(self) -> tuple[Floats, Floats]:
        seen = self.counts.toarray()
        return self._limits(seen, seen.sum(axis=-1, keepdims=True))

    def _limits(self, seen: Integers, trials: Integers) -> tuple[Floats, Floats]:
        from scipy.special import betainccinv, betaincinv

        # The inverses are slow, and a large sparse log repeats a few small counts.
        pairs, which = np.unique(seen + 1j * (trials - seen), return_inverse=True)
        hits, misses, tail = pairs.real, pairs.imag, (1 - self.confidence) / 2
        lower = np.where(hits > 0, betaincinv(hits.clip(1), misses + 1, tail), 0.0)
        upper = np.where(misses > 0, betainccinv(hits + 1, misses.clip(1), tail), 1.0)
        return lower[which], upper[which]
