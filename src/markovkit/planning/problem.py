"""The numbers that a solver maximises over: a model's, or those that a policy leaves of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markovkit.numerics.arrays import Indices
from markovkit.numerics.bellman import Bellman
from markovkit.numerics.mixtures import Mixture, mixed_pairs
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.precise import Precise
from markovkit.numerics.team import ALONE, Team


@dataclass(frozen=True, eq=False)
class Problem:
    pairs: Pairs
    rewards: Precise
    # Mixing rounds the probabilities, so precise work goes back to the rows that were mixed.
    unmixed: tuple["Problem", Mixture] | None = None
    team: Team = ALONE  # on a rank, only the own states' rows are there

    def under(self, mixture: Mixture) -> "Problem":
        """What is left when a policy makes the choices."""
        unmixed = None if mixture.is_deterministic else (self, mixture)
        return Problem(
            mixed_pairs(self.pairs, mixture), mixture.mean(self.rewards), unmixed, self.team
        )

    def bellman(self, discount: float, threads: int | None) -> Bellman:
        return Bellman(self.pairs, self.rewards, discount, threads, self.team)

    @cached_property
    def terminal(self) -> Indices:
        self.team.share(is_terminal := self.pairs.terminal())
        return np.flatnonzero(is_terminal).astype(np.int32)

    def advantages(self, values: Precise, discount: float) -> Precise:
        """What each pair and then `values` earn, less its state's value, to twice the precision.

        With these as rewards, every policy is worth what it was less `values`.
        """
        if self.unmixed is not None:
            source, mixture = self.unmixed
            return mixture.mean(source.advantages(values, discount))
        pairs = self.pairs
        ahead = values.means(pairs.first_outcome, pairs.probabilities, pairs.targets, discount)
        here = values.negated().take(pairs.state_of_pair())
        advantages = self.rewards.plus(ahead.take(pairs.row_of_pair)).plus(here)
        return self.team.share_by_pair(advantages, pairs.first_pair)
