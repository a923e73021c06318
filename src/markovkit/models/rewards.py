"""One named reward of a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from markovkit.numerics.arrays import Floats, Integers, frozen
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs

LARGEST_REWARD = 1e250  # sums over any horizon or discount stay far from overflow
_PARTS = ("of_state", "of_pair", "of_outcome")


@dataclass(frozen=True, eq=False)
class Reward:
    """The numbers as they were given. A step earns the sum of the parts that are present."""

    of_state: Floats | None = None
    of_pair: Floats | None = None
    of_outcome: Floats | None = None

    @classmethod
    def simplest(cls, of_outcome: Floats, first: Integers, of_state: Floats | None = None) -> Self:
        """By pair, if each pair's outcomes all earn the same."""
        of_pair = common_values(of_outcome, first)
        return cls(of_state, of_pair, of_outcome if of_pair is None else None)

    def parts(self) -> dict[str, Floats]:
        return {name: part for name in _PARTS if (part := getattr(self, name)) is not None}

    def terms(self) -> tuple[tuple[float, "Reward"], ...]:
        """The weights and the stored rewards whose exact sum this is."""
        return ((1.0, self),)

    def frozen(self) -> "Reward":
        return Reward(**{name: frozen(part, np.float64) for name, part in self.parts().items()})

    def take(self, pairs: Integers | slice, outcomes: Integers | slice) -> "Reward":
        return Reward(
            self.of_state,
            None if self.of_pair is None else self.of_pair[pairs],
            None if self.of_outcome is None else self.of_outcome[outcomes],
        )

    def without_outcomes(self) -> "Reward":
        return WeightedReward.of((w, Reward(x.of_state, x.of_pair)) for w, x in self.terms())

    def by_pair(self, first_pair: Integers) -> Floats:
        """The sum of the parts that do not depend on the outcome."""
        amounts = np.zeros(first_pair[-1]) if self.of_pair is None else self.of_pair.copy()
        if self.of_state is not None:
            amounts += np.repeat(self.of_state, np.diff(first_pair))
        return amounts

    def expected(self, pairs: Pairs) -> DoubleDouble:
        """What each pair earns on average."""
        parts = []
        if self.of_state is not None:
            own = self.of_state
            if pairs.has_choices:
                own = np.repeat(own, np.diff(pairs.first_pair))
            parts.append(DoubleDouble(own))
        if self.of_pair is not None:
            parts.append(DoubleDouble(self.of_pair))
        if self.of_outcome is not None:
            of_row = DoubleDouble(self.of_outcome).means(pairs.first_outcome, pairs.probabilities)
            parts.append(of_row.take(pairs.row_of_pair))
        return reduce(DoubleDouble.plus, parts) if parts else DoubleDouble(np.zeros(pairs.n_pairs))


@dataclass(frozen=True, eq=False)
class WeightedReward(Reward):
    """Its own parts are rounded sums. Bounds rest on `expected` and `terms`, which are not."""

    _terms: tuple[tuple[float, Reward], ...] = ()

    @classmethod
    def of(cls, terms: Iterable[tuple[float, Reward]]) -> Self:
        terms, sums = tuple(terms), dict[str, Any]()
        for weight, reward in terms:
            for name, part in reward.parts().items():
                sums[name] = frozen(sums.get(name, 0.0) + weight * part, np.float64)
        return cls(**sums, _terms=terms)

    def terms(self) -> tuple[tuple[float, Reward], ...]:
        return self._terms

    def take(self, pairs: Integers | slice, outcomes: Integers | slice) -> Reward:
        return self.of((weight, one.take(pairs, outcomes)) for weight, one in self._terms)

    def expected(self, pairs: Pairs) -> DoubleDouble:
        means = (one.expected(pairs).times(weight) for weight, one in self._terms)
        return reduce(DoubleDouble.plus, means)


def common_values(values: Floats, first: Integers) -> Floats | None:
    """The value of each group, unless some group holds several. That of an empty group is zero."""
    sizes = np.diff(first)
    leading = np.zeros(len(sizes))
    leading[sizes > 0] = values[first[:-1][sizes > 0]]
    return leading if np.array_equal(np.repeat(leading, sizes), values) else None
