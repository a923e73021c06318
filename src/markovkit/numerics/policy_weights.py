"""A policy as numbers: the pairs that each state uses, and how often."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Integers, Offsets, frozen
from markovkit.numerics.double_double import DoubleDouble, underflow
from markovkit.numerics.pairs import Pairs

_MOST_REMEMBERED = 1000  # states


class PolicyWeights(NamedTuple):
    """State s takes `pairs[k]` with probability `weights[k]`, for k in `offsets[s:s + 2]`."""

    offsets: Offsets
    pairs: Indices
    weights: Floats

    @classmethod
    def of(cls, offsets: Integers, pairs: Integers, weights: Floats) -> "PolicyWeights":
        return cls(frozen(offsets, np.int64), frozen(pairs, np.int32), frozen(weights, np.float64))

    @classmethod
    def deterministic(cls, pair_of_state: Integers) -> "PolicyWeights":
        count = len(pair_of_state)
        offsets, ones = (_small_frame if count <= _MOST_REMEMBERED else _frame)(count)
        return cls(offsets, frozen(pair_of_state, np.int32), ones)

    @property
    def is_deterministic(self) -> bool:
        return len(self.pairs) == len(self.offsets) - 1

    def equals(self, other: "PolicyWeights") -> bool:
        return np.array_equal(self.pairs, other.pairs) and np.array_equal(
            self.weights, other.weights
        )

    def mean(self, of_pair: DoubleDouble) -> DoubleDouble:
        """Each state's mean of a number that is given for every pair."""
        if self.is_deterministic:
            return of_pair.take(self.pairs)
        return of_pair.take(self.pairs).means(self.offsets, self.weights)


def _frame(count: int) -> tuple[Offsets, Floats]:
    """The offsets and weights of every deterministic policy."""
    return frozen(np.arange(count + 1), np.int64), frozen(np.ones(count), np.float64)


_small_frame = lru_cache(maxsize=8)(_frame)


def induced_chain(pairs: Pairs, mixture: PolicyWeights) -> Pairs:
    """One row for each state: the rows of its pairs end to end, each scaled by its weight."""
    if mixture.is_deterministic and pairs.shift_of_pair is not None:
        return pairs.select(mixture.pairs)
    taken = pairs.take(mixture.pairs)
    if mixture.is_deterministic:
        return taken
    scaled = taken.probabilities * np.repeat(mixture.weights, np.diff(taken.first_outcome))
    # What is possible must stay possible, though the product may underflow.
    possible = scaled.clip(underflow())
    return Pairs.of(taken.first_outcome[mixture.offsets], taken.targets, possible)
