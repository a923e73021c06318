"""The ways to choose an arm. Each takes the highest score, and breaks ties at random."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from math import sqrt

from markovkit.learning.bandits.arms import Bandit
from markovkit.learning.bandits.pulls import Rule
from markovkit.learning.checks import checked_number, checked_share


class Strategy(ABC):
    @abstractmethod
    def rule(self, bandit: Bandit) -> Rule:
        """The checked settings, as the compiled loop takes them."""


@dataclass(frozen=True)
class Greedy(Strategy):
    """Take the arm with the best mean so far. One that has not been tried counts as 0."""

    def rule(self, bandit: Bandit) -> Rule:
        return Rule()


@dataclass(frozen=True)
class EpsilonGreedy(Strategy):
    """As `Greedy`, but with probability `epsilon` take any arm."""

    epsilon: float = 0.1

    def rule(self, bandit: Bandit) -> Rule:
        return Rule(epsilon=checked_share(self.epsilon, "epsilon="))


@dataclass(frozen=True)
class OptimisticStart(Strategy):
    """As `Greedy`, but as if each arm had already paid `value`, `weight` times."""

    value: float
    _: KW_ONLY
    weight: float = 5

    def rule(self, bandit: Bandit) -> Rule:
        value = checked_number(self.value, "value=")
        weight = checked_number(self.weight, "weight=", 0)
        return Rule(first_guess=value, weight_of_guess=weight)


@dataclass(frozen=True)
class UCB(Strategy):
    """Try each arm once, then score it `mean + exploration * sqrt(log(step) / pulls)`.

    `exploration` is by default the square root of 2, times the noise of a Gaussian bandit.
    """

    exploration: float | None = None

    def rule(self, bandit: Bandit) -> Rule:
        usual = sqrt(2) * (1 if bandit.noise is None else bandit.noise)
        given = usual if self.exploration is None else self.exploration
        return Rule(bonus=checked_number(given, "exploration=", 0), tries_all=True)


@dataclass(frozen=True)
class ThompsonSampling(Strategy):
    """Score each arm with a draw from the posterior of its mean, under a flat prior."""

    def rule(self, bandit: Bandit) -> Rule:
        return Rule(samples=True, tries_all=bandit.noise is not None)
