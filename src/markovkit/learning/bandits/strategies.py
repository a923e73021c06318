"""Multi-armed bandits (Sutton and Barto 2018, chapter 2), and Thompson sampling.

Each strategy scores the arms and takes the highest, breaking ties at random.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovkit.checks import LARGEST, checked_number, checked_share
from markovkit.errors import ModelError
from markovkit.models.build.coerce import as_floats
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, frozen
from markovkit.numerics.read_only import ReadOnly


@dataclass(frozen=True, eq=False)
class Bandit(ReadOnly):
    """`means` is [arm], or [run, arm] where each run has a problem of its own."""

    means: Floats
    noise: float | None  # None where an arm pays 0 or 1


class BernoulliBandit(Bandit):
    """Arm a pays 1 with probability `chances[a]`, or else 0. A table has a row for each run."""

    def __init__(self, chances: ArrayLike) -> None:
        means = _checked_means(chances, "chances")
        if len(wrong := means[(means < 0) | (means > 1)]):
            raise ModelError(
                f"An arm's chance is {wrong[0]:g}. Give chances from 0 to 1, "
                "or use mk.GaussianBandit for other rewards."
            )
        super().__init__(means, None)


class GaussianBandit(Bandit):
    """Arm a pays `means[a]` plus normal noise with the standard deviation `noise`."""

    def __init__(self, means: ArrayLike, *, noise: float = 1.0) -> None:
        super().__init__(_checked_means(means, "means"), checked_number(noise, "noise=", 0))


def as_bandit(given: Any) -> Bandit:
    """A bandit as it is, or the one that a model with a single state describes."""
    if isinstance(given, Bandit):
        return given
    if isinstance(given, Model) and len(given.states) == 1 and not given.costs:
        given._require_chances("A bandit")
        given._require_steps("A bandit")
        reward = given.reward()
        paid, others = reward.of_outcome, len(reward.parts()) - 1
        if paid is not None and not others and np.isin(paid, (0, 1)).all():
            return BernoulliBandit(reward.expected(given.pairs).high.clip(0, 1))
    raise ModelError(
        f"{given!r:.60} is not a bandit. Give mk.BernoulliBandit(chances), "
        "mk.GaussianBandit(means), or a model with one state whose outcomes pay 0 or 1."
    )


def _checked_means(given: ArrayLike, name: str) -> Floats:
    means = as_floats(given, f"the {name}")
    if means.ndim not in (1, 2) or not means.size or not (abs(means) <= LARGEST).all():
        raise ModelError(
            f"The {name} must be a list with a number within +-{LARGEST:g} for each arm, "
            "or a table with such a row for each run."
        )
    return frozen(means.copy(), np.float64)


class Scoring(NamedTuple):
    epsilon: float = 0.0
    prior_mean: float = 0.0
    prior_weight: float = 0.0
    bonus: float = 0.0
    tries_all: bool = False
    samples: bool = False
    step_size: float = 0.0  # or 0 for plain means
    is_softmax: bool = False
    has_baseline: bool = False


class BanditStrategy(ABC):
    @abstractmethod
    def rule(self, bandit: Bandit) -> Scoring:
        """The checked settings, as the compiled loop takes them."""


@dataclass(frozen=True)
class Greedy(BanditStrategy):
    """Take the arm with the best mean so far. One that has not been tried counts as 0."""

    def rule(self, bandit: Bandit) -> Scoring:
        return Scoring()


@dataclass(frozen=True)
class EpsilonGreedy(BanditStrategy):
    """As `Greedy`, but with probability `epsilon` take any arm.

    With a `step_size`, each reward moves its arm's estimate by that share of the difference.
    """

    epsilon: float = 0.1
    _: KW_ONLY
    step_size: float | None = None

    def rule(self, bandit: Bandit) -> Scoring:
        epsilon = checked_share(self.epsilon, "epsilon=")
        return Scoring(epsilon=epsilon, step_size=_checked_step_size(self.step_size))


@dataclass(frozen=True)
class OptimisticStart(BanditStrategy):
    """As `Greedy`, but as if each arm had already paid `value`, `weight` times.

    With a `step_size`, estimates start at `value` and move by that share, whatever the weight.
    """

    value: float
    _: KW_ONLY
    weight: float = 5
    step_size: float | None = None

    def rule(self, bandit: Bandit) -> Scoring:
        value = checked_number(self.value, "value=")
        weight = checked_number(self.weight, "weight=", 0)
        step_size = _checked_step_size(self.step_size)
        return Scoring(prior_mean=value, prior_weight=weight, step_size=step_size)


@dataclass(frozen=True)
class UCB(BanditStrategy):
    """Try each arm once, then score it `mean + exploration * sqrt(log(step) / pulls)`.

    `exploration` is by default the square root of 2, times the noise of a Gaussian bandit.
    """

    exploration: float | None = None

    def rule(self, bandit: Bandit) -> Scoring:
        usual = sqrt(2) * (1 if bandit.noise is None else bandit.noise)
        given = usual if self.exploration is None else self.exploration
        return Scoring(bonus=checked_number(given, "exploration=", 0), tries_all=True)


@dataclass(frozen=True)
class ThompsonSampling(BanditStrategy):
    """Score each arm with a draw from the posterior of its mean, under a flat prior."""

    def rule(self, bandit: Bandit) -> Scoring:
        return Scoring(samples=True, tries_all=bandit.noise is not None)


@dataclass(frozen=True)
class GradientBandit(BanditStrategy):
    """Draw from a softmax of preferences, which follow the gradient of the mean reward.

    With a `baseline`, a reward counts by how far it is above the mean of those before it.
    """

    step_size: float = 0.1
    _: KW_ONLY
    baseline: bool = True

    def rule(self, bandit: Bandit) -> Scoring:
        step_size = checked_number(self.step_size, "step_size=", 0)
        return Scoring(step_size=step_size, is_softmax=True, has_baseline=bool(self.baseline))


def _checked_step_size(given: float | None) -> float:
    if given == 0:
        raise ModelError("With step_size=0 nothing is learnt. Leave it out for plain means.")
    return 0.0 if given is None else checked_share(given, "step_size=")
