"""The numbers that a solver maximises over: a model's, or those that a policy leaves of them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from operator import mul
from typing import ClassVar

import numpy as np

from markovkit.bounds.bellman import Bellman
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import SERIAL, RowDistribution
from markovkit.numerics.policy_weights import PolicyWeights, induced_chain

Row = tuple[Fraction, dict[int, Fraction]]  # a pair's mean reward, and the chance of each target


@dataclass(frozen=True, eq=False)
class Problem:
    pairs: Pairs
    rewards: DoubleDouble
    # Mixing rounds the probabilities, so precise work goes back to the rows that were mixed.
    unmixed: tuple["Problem", PolicyWeights] | None = None
    comm: RowDistribution = SERIAL  # on a rank, only the own states' rows are there
    source: Callable[[int], Row] | None = None  # of exact rows, unless the numbers here are so
    weights: Floats | None = None  # of the outcomes, exactly, where the probabilities are rounded
    is_linear: ClassVar[bool] = True  # so that it has exact rows

    def under(self, mixture: PolicyWeights) -> "Problem":
        """What is left when a policy makes the choices."""
        unmixed = None if mixture.is_deterministic else (self, mixture)
        pairs, rewards = induced_chain(self.pairs, mixture), mixture.mean(self.rewards)
        return Problem(pairs, rewards, unmixed, self.comm, partial(self._mixed_row, mixture))

    def without_rewards(self) -> "Problem":
        return Problem(
            self.pairs, DoubleDouble(np.zeros(self.pairs.n_pairs)), source=self._unpaid_row
        )

    def closed_part(self, states: Indices, chosen: Indices) -> "Problem":
        """These rising states with these rising pairs, which never leave them."""
        rows, place = self.pairs.take(chosen), np.zeros(self.pairs.n_states, np.int32)
        place[states] = np.arange(len(states))
        first_pair = np.append(np.searchsorted(chosen, self.pairs.first_pair[states]), len(chosen))
        pairs = Pairs.of(
            rows.first_outcome, place[rows.targets], rows.probabilities, first_pair=first_pair
        )

        def source(pair: int) -> Row:
            reward, moves = self.exact_row(int(chosen[pair]))
            return reward, {int(place[target]): share for target, share in moves.items()}

        return Problem(pairs, self.rewards.take(chosen), source=source)

    def exact_row(self, pair: int) -> Row:
        if self.source is None:
            return stored_row(self.pairs, Reward(of_pair=self.rewards.high), 1, pair)
        return self.source(pair)

    def _unpaid_row(self, pair: int) -> Row:
        return Fraction(0), self.exact_row(pair)[1]

    def _mixed_row(self, mixture: PolicyWeights, state: int) -> Row:
        used = slice(*mixture.offsets[state : state + 2])
        reward, moves = Fraction(0), defaultdict[int, Fraction](Fraction)
        for pair, share in zip(
            mixture.pairs[used], exact_shares(mixture.weights[used]), strict=True
        ):
            earned, onward = self.exact_row(int(pair))
            reward += share * earned
            for target, probability in onward.items():
                moves[target] += share * probability
        return reward, moves

    @cached_property
    def signed_rewards(self) -> DoubleDouble:
        """To tell gains from losses: a mean that underflowed is its size, with its true sign."""
        rewards = self.rewards
        if rewards.abs_sum is None or not (lost := rewards.may_have_underflowed()).any():
            return rewards
        high, pairs = rewards.high.copy(), np.flatnonzero(lost)
        exact = (self.exact_row(pair)[0] for pair in pairs.tolist())
        high[pairs] = rewards.abs_sum[pairs] * [(mean > 0) - (mean < 0) for mean in exact]
        return rewards._replace(high=high)

    def bellman(self, discount: float, threads: int | None) -> Bellman:
        return Bellman(self.pairs, self.rewards, discount, threads, self.comm)

    def is_stationary(self, discount: float) -> bool:
        """Whether every step has the same backup."""
        return True

    def keeps_signs(self) -> bool:
        """Whether a backup only adds `rewards` to a mean of the values."""
        return True

    def pair_values(self, values: Floats, discount: float, step: int = 0) -> Floats:
        return self.rewards.high + discount * self.pairs.expect(values)

    @cached_property
    def terminal(self) -> Indices:
        self.comm.allgather_rows(is_terminal := self.pairs.terminal())
        return is_terminal.nonzero()[0].astype(np.int32)

    def less(self, base: Floats, discount: float) -> "Problem":
        """The problem in which every policy is worth what it was, less `base`."""
        return Problem(self.pairs, self.advantages(DoubleDouble(base), discount), comm=self.comm)

    def advantages(self, values: DoubleDouble, discount: float) -> DoubleDouble:
        """What each pair and then `values` earn, less its state's value, to twice the precision."""
        if self.unmixed is not None:
            source, mixture = self.unmixed
            return mixture.mean(source.advantages(values, discount))
        pairs = self.pairs.unshifted()
        weights = pairs.probabilities if self.weights is None else self.weights
        ahead = values.means(pairs.first_outcome, weights, pairs.targets, discount)
        here = values.negated().take(pairs.state_of_pair())
        advantages = self.rewards.plus(ahead.take(pairs.row_of_pair)).plus(here)
        return self.comm.allgather_by_pair(advantages, pairs.first_pair)


def stored_row(pairs: Pairs, reward: Reward, sign: int, pair: int) -> Row:
    """The numbers that the bounds refer to: those stored, with the row divided by its sum."""
    outcomes, targets, weights = pairs.row(pair)
    probabilities, moves = exact_shares(weights), defaultdict[int, Fraction](Fraction)
    for target, probability in zip(targets.tolist(), probabilities, strict=True):
        moves[target] += probability
    earned, state = Fraction(0), np.searchsorted(pairs.first_pair, pair, "right") - 1
    for weight, one in reward.terms():
        amount = Fraction(0 if one.of_pair is None else one.of_pair[pair])
        amount += Fraction(0 if one.of_state is None else one.of_state[state])
        if one.of_outcome is not None:
            amount += sum(map(mul, probabilities, map(Fraction, one.of_outcome[outcomes])))
        earned += Fraction(weight) * amount
    return sign * earned, moves


def exact_shares(weights: Floats) -> list[Fraction]:
    exact = list(map(Fraction, weights.tolist()))
    total = sum(exact)
    return [weight / total for weight in exact]
