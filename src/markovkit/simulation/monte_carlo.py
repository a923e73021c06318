"""A value from sampled returns, with a confidence interval that needs no normal approximation."""

import math
from collections import deque
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np

from markovkit.checks import MAX_STEPS, checked_count, checked_discount, checks_keywords
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.read_only import ReadOnly
from markovkit.planning.solution import Estimate
from markovkit.simulation.intervals import (
    IntervalEstimate,
    betting_interval,
    checked_confidence,
    tail_interval,
)
from markovkit.simulation.pomdp import process_of
from markovkit.simulation.process import Process, SamplingOptions, check_memory, key_of
from markovkit.simulation.returns import discount_of, horizon_for, lost_spread, return_variance

if TYPE_CHECKING:
    from gymnasium import Env

_TRUNCATED_SHARE = 1e-7  # of the largest possible return


@dataclass(frozen=True, eq=False, repr=False)
class MonteCarlo(IntervalEstimate, ReadOnly):
    """The mean of `returns`. With at least `confidence`, `lower` to `upper` holds the truth.

    In an environment that is only approximately so.
    """

    returns: Floats  # one for each episode
    steps: int | None  # after which episodes were cut off
    truncation: float  # the most that a cut which was not asked for changes a return
    possible: tuple[float, float]  # no return lies outside
    costs: bool  # whether the highest returns are the worst
    _rounding: float  # the most that it changes a return
    _moments: tuple[float, float] | None  # the solved mean and variance, where `possible` is all
    _has_mean_rewards: bool

    @property
    def standard_error(self) -> float:
        """The textbook's figure. It is too small if something rare and large was not seen."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / count**0.5 if count > 1 else math.inf

    def quantile(self, level: float) -> Estimate:
        """The least return that a share `level` of episodes do not exceed, with its interval."""
        from scipy.stats import binom

        level, count = checked_confidence(level, "The level"), len(self.returns)
        below, above = binom.interval(self.confidence, count, level)
        ranks = [int(below), int(above) + 1]
        lower, upper = np.partition(np.append(self.returns, self.possible), ranks)[ranks].tolist()
        value = float(np.quantile(self.returns, level, method="inverted_cdf"))
        return Estimate(value, lower - self.truncation, upper + self.truncation)

    def cvar(self, level: float, *, minimize: bool | None = None) -> Estimate:
        """The mean return of the worst share `level` of episodes, with its interval.

        This is the conditional value at risk, or expected shortfall. The worst are the lowest, or
        for costs the highest; `minimize` overrules the model's `costs`.
        """
        if self._has_mean_rewards:
            raise lost_spread("cvar (--cvar) would come out too mild")
        if self._moments is None and math.isinf(self.possible[0]):
            raise ModelError(
                "Nothing limits the worst returns in an environment, so cvar has no interval. "
                "Use quantile, or sample from a model."
            )
        sign = -1 if (self.costs if minimize is None else minimize) else 1

        def extremes(share: float) -> tuple[float, float]:
            least, most = self.possible
            if self._moments is not None:  # by Cauchy and Schwarz
                mean, radius = self._moments[0], math.sqrt(self._moments[1] / share)
                least, most = mean - radius, mean + radius
            return (least, most) if sign > 0 else (-most, -least)

        found = tail_interval(sign * self.returns, checked_tail(level), extremes, self.confidence)
        value, *ends = (sign * number + 0.0 for number in found)
        slack = self.truncation + self._rounding
        lower, upper = min(ends) - slack, max(ends) + slack
        return Estimate(min(max(value, lower), upper), lower, upper)

    def __repr__(self) -> str:
        interval = f"{100 * self.confidence:g}% interval {self.lower:.6g} to {self.upper:.6g}"
        return f"<MonteCarlo: {self.value:.6g}, {interval}, {len(self.returns):,} episodes>"


def checked_tail(level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) <= 1):
        raise ModelError(
            f"The share for cvar (--cvar) is {level!r:.60}. Give a number above 0 and at most 1, "
            "such as 0.05 for the worst 5% of episodes."
        )
    return float(level)


@checks_keywords
def monte_carlo(
    model: "Model | POMDP | Env[Any, Any]",
    policy: Any = None,
    episodes: int = 1000,
    steps: int | None = None,
    seed: Any = None,
    *,
    discount: float | None = None,
    confidence: float = 0.95,
    **options: Unpack[SamplingOptions],
) -> MonteCarlo:
    """Estimate the value at the start from the episodes of `simulate`, keeping only their returns.

    The return sums all rewards, or the first `steps`. They are discounted by `discount`, or else as
    the model says, or else not at all. Under a discount, episodes need not end.

    In an environment, `policy` is what `run_episode` takes, and the interval is Student's.
    """
    count, key = checked_count(episodes, "episodes="), key_of(seed)
    confidence = checked_confidence(confidence)
    if not isinstance(model, Model | POMDP) and hasattr(model, "unwrapped"):
        return _in_environment(model, policy, count, steps, key, discount, confidence, options)
    process = process_of(cast(Model | POMDP, model), policy, options)
    model = process.model
    model._require_steps("monte_carlo, unlike simulate(...).returns(),")
    model.reward(options.get("reward"))  # a chain has no value
    discount = discount_of(model, discount)
    limit, truncation = _truncation(process, steps, discount)
    rollouts = process.reset(key, count)
    deque(process.run(rollouts, limit, discount), maxlen=0)
    returns = rollouts["total"] + rollouts["weight"] * process.closing_rewards(rollouts, limit)
    value, moments = float(returns.mean()), None
    if limit is None:
        possible, moments = (-math.inf, math.inf), _moments(process, discount)
        radius = math.sqrt(moments[1] / (count * (1 - confidence)))  # Chebyshev
        lower, upper = value - radius, value + radius
    else:
        possible = _possible_returns(process, limit, discount)
        lower, upper = betting_interval(returns, *possible, confidence)
    rounding = 4 * ROUNDOFF * (int(rollouts["steps"].max()) + 16) * largest_magnitude(returns)
    lower, upper = lower - truncation - rounding, upper + truncation + rounding
    for_tails = (
        possible,
        model.costs,
        rounding,
        moments,
        model.mean_rewards or model.averaged_rewards,
    )
    return MonteCarlo(value, lower, upper, confidence, returns, limit, truncation, *for_tails)


def _in_environment(
    env: Any,
    agent: Any,
    count: int,
    steps: int | None,
    key: int,
    discount: float | None,
    confidence: float,
    options: SamplingOptions,
) -> MonteCarlo:
    """Nothing limits the returns here, so the interval has to rest on the normal approximation."""
    from scipy.special import stdtrit

    from markovkit.simulation.run_episode import run_episode

    for name in "start", "reward", "threads":
        if options.get(name) is not None:
            raise ModelError(f"In an environment, monte_carlo takes no {name}=. Leave it out.")
    source = getattr(env.unwrapped, "model", None)
    if isinstance(source, Model):
        discount = discount_of(source, discount)
    discount = 1.0 if discount is None else checked_discount(discount)
    check_memory(8 * count, f"{count:,} episodes", "Ask for fewer.")
    rng, returns, taken = np.random.default_rng(key), np.empty(count), 0
    for at in range(count):
        episode = run_episode(env, agent, steps=steps, seed=rng)
        returns[at], taken = episode.total(discount), taken + len(episode)
        if not math.isfinite(returns[at]):
            raise ModelError(f"Episode {at + 1:,} returned {returns[at]}. Make rewards finite.")
        if (progress := options.get("progress")) is not None:
            progress(taken)
    value, radius = float(returns.mean()), math.inf
    if count > 1:
        radius = float(stdtrit(count - 1, (1 + confidence) / 2) * returns.std(ddof=1) / count**0.5)
    for_tails = (-math.inf, math.inf), False, 0.0, None, False
    return MonteCarlo(
        value, value - radius, value + radius, confidence, returns, steps, 0.0, *for_tails
    )


def _truncation(process: Process, steps: Any, discount: float) -> tuple[int | None, float]:
    """Where to stop episodes, and by how much that can change the return that was asked for."""
    if discount < 1 and process.asked(steps) is None:
        limit = horizon_for(_TRUNCATED_SHARE / (1 - discount), discount)
        if limit <= MAX_STEPS:
            parts = process.reward.parts() | {"of_outcome": process.outcome_rewards}
            largest = sum(map(largest_magnitude, parts.values()))
            return limit, discount**limit * largest / (1 - discount)
    return process.limit(steps), 0.0


def _moments(process: Process, discount: float) -> tuple[float, float]:
    """The mean and the variance of the return."""
    model, policy = process.model.replace(start=process.start), process.policy
    if process.endless.any():  # no episode gets there, and the return from there may not exist
        model = model.replace(terminal=process.endless)
    # The episodes earn the stored rewards, even if those are means.
    model = model._from_fields(model._fields() | {"mean_rewards": False, "averaged_rewards": False})
    reward = process.options.get("reward")
    found = return_variance(model, policy, discount=discount, reward=reward)
    return float(process.start @ np.where(process.start > 0, found.means, 0)), found.start or 0.0


def _possible_returns(process: Process, limit: int, discount: float) -> tuple[float, float]:
    """Limits on the return, from the extremes of the rewards."""
    model, sampler = process.model, process.sampler
    is_last = model.terminal[model.pairs.state_of_pair()]

    def extremes(rewards: Floats, among: Any) -> Floats:
        found = rewards[among] if len(rewards) else rewards
        return np.array([found.min(), found.max()]) if len(found) else np.zeros(2)

    by_pair = extremes(sampler.pair_rewards, process.used_pairs & ~is_last)
    may_end = may_go_on = np.ones(len(process.outcome_rewards), np.bool_)
    if len(may_end) and model.pairs.shift_of_pair is None:
        may_go_on = ~(may_end := model.terminal[model.pairs.targets])
    going_on = by_pair + extremes(process.outcome_rewards, may_go_on)
    weight = limit if discount == 1 else (1 - discount**limit) / (1 - discount)
    if not is_last.any():
        return float(weight * going_on[0]), float(weight * going_on[1])
    ending = by_pair + extremes(process.outcome_rewards, may_end)
    parts = np.array([weight * going_on, ending, extremes(sampler.pair_rewards, is_last)])
    return float(parts[:, 0].clip(max=0).sum()), float(parts[:, 1].clip(min=0).sum())
