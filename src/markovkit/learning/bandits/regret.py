"""Play a bandit many times over, and measure the regret of not knowing the best arm.

One compiled loop plays every strategy. Each run has its own stream, so threads change nothing.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import exp, inf, log, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from markovkit.checks import checked_count, checked_steps
from markovkit.errors import ModelError
from markovkit.learning.bandits.strategies import Bandit, BanditStrategy, Scoring, as_bandit
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Integers
from markovkit.numerics.jit import i64, inline, kernel, u64
from markovkit.numerics.random import Words, below, draw, gamma, normal, open_stream, uniform
from markovkit.numerics.read_only import ReadOnly
from markovkit.numerics.threads import Blocks, parallel_map, partition
from markovkit.simulation.intervals import checked_confidence
from markovkit.simulation.process import check_memory, key_of

if TYPE_CHECKING:
    import polars

_SCORES_PER_CHUNK = 3_000_000
_BYTES_PER_ARM = 48
_BERNOULLI = -1.0  # in the place of the noise, where an arm pays 0 or 1
_PULLS, _REWARDS, _MEAN, _WIDTH = range(4)  # of an arm; its width is 1 / sqrt(pulls)
_PREFERENCE, _CHANCE = _MEAN, _WIDTH  # in their places, under a softmax


@dataclass(frozen=True, eq=False, repr=False)
class Regret(ReadOnly):
    """The regret after each of `steps`: the best arm's mean less the chosen one's, summed.

    `lower` and `upper` are Student's interval for the `mean` over the runs, point by point.
    """

    steps: Integers
    mean: Floats
    lower: Floats
    upper: Floats
    best_share: Floats  # of the runs, that took a best arm at that step
    reward: Floats  # what the arms taken at that step pay, on average
    final: Floats  # [run]
    pulls: Integers  # [run, arm]
    confidence: float

    def to_frame(self) -> "polars.DataFrame":
        import polars

        names = "mean", "lower", "upper", "best_share", "reward"
        curves = {name: getattr(self, name) for name in names}
        return polars.DataFrame({"step": self.steps} | curves)

    def __repr__(self) -> str:
        return (
            f"<Regret {self.mean[-1]:.4g} after {self.steps[-1]:,} steps of {len(self.final):,} "
            f"runs, {self.confidence * 100:g}% interval "
            f"{self.lower[-1]:.4g} to {self.upper[-1]:.4g}>"
        )


def regret(
    bandit: Bandit | Model,
    strategy: BanditStrategy,
    *,
    steps: int = 1000,
    runs: int | None = None,
    points: int = 200,
    seed: Any = None,
    confidence: float = 0.95,
    threads: int | None = None,
) -> Regret:
    """Play `runs` independent runs: by default 1000, or one for each row of the bandit's table.

    The curves have up to so many evenly spaced `points`. A `seed` fixes each run, however many
    other runs and `threads` there are.
    """
    from scipy.special import stdtrit

    bandit = as_bandit(bandit)
    if not isinstance(strategy, BanditStrategy):
        raise ModelError(
            f"{strategy!r:.60} is not a strategy. Give mk.Greedy(), mk.EpsilonGreedy(), "
            "mk.OptimisticStart(value), mk.UCB(), mk.GradientBandit() or mk.ThompsonSampling()."
        )
    steps = checked_steps(steps, "steps=", least=1)
    confidence = checked_confidence(confidence, "confidence=")
    threads = None if threads is None else checked_count(threads, "threads=")
    count, rule, means = _count(bandit, runs), strategy.rule(bandit), np.atleast_2d(bandit.means)
    n_arms, noise = means.shape[1], _BERNOULLI if bandit.noise is None else bandit.noise
    check_memory(count * n_arms * _BYTES_PER_ARM, f"{count:,} runs", "Ask for fewer.")

    points = min(steps, checked_count(points, "points=", most=1_000_000))
    played = _BanditRuns.of(count, n_arms, rule, key_of(seed))
    marks, found = np.arange(points + 1) * steps // points, []
    stride = max(1, _SCORES_PER_CHUNK // (count * n_arms))
    batches = _batches(count, n_arms * min(stride, steps // points), rule, threads)
    for first, stop in pairwise(marks.tolist()):
        for step in range(first, stop, stride):
            chunk = step, min(step + stride, stop)
            for blocks in batches:
                parallel_map(_play, blocks, played, rule, means, noise, chunk)
        regrets, gaps = played.regrets, played.last_gaps
        found.append((regrets.mean(), regrets.std(ddof=1), (gaps == 0).mean(), gaps.mean()))

    mean, deviation, best_share, gap = np.transpose(found)
    reward = means.max(axis=1).mean() - gap
    margin = stdtrit(count - 1, (1 + confidence) / 2) * deviation / np.sqrt(count)
    lower, upper = (mean - margin).clip(0), mean + margin
    return Regret(
        marks[1:], mean, lower, upper, best_share, reward, played.regrets, played.pulls, confidence
    )


def _batches(count: int, scores_each: int, rule: Scoring, threads: int | None) -> list[Blocks]:
    """Cut the runs into batches, between which Ctrl-C is heard, and each batch into blocks."""
    size, batches = max(1, _SCORES_PER_CHUNK // scores_each), []
    for first in range(0, count, size):
        runs = min(size, count - first)
        work = runs * scores_each * (20 if rule.samples or rule.is_softmax else 2)
        blocks = partition(np.arange(runs + 1), threads, work)
        batches.append([(first + begin, first + end) for begin, end in blocks])
    return batches


def _count(bandit: Bandit, runs: int | None) -> int:
    rows = len(np.atleast_2d(bandit.means))
    count = checked_count((rows if rows > 1 else 1000) if runs is None else runs, "runs=", least=2)
    if rows not in (1, count):
        raise ModelError(f"The bandit has a row for each of {rows:,} runs. Leave out runs=.")
    return count


class _BanditRuns(NamedTuple):
    """How far each run has come."""

    streams: Words
    arms: Floats  # [run, arm, statistic]
    regrets: Floats
    last_gaps: Floats

    @classmethod
    def of(cls, count: int, n_arms: int, rule: Scoring, key: int) -> "_BanditRuns":
        arms = np.zeros((count, n_arms, 4))
        arms[..., _MEAN] = rule.prior_mean
        runs = cls(np.empty(count, np.uint64), arms, np.zeros(count), np.zeros(count))
        _open_streams(runs.streams, u64(key))
        return runs

    @property
    def pulls(self) -> Any:
        return self.arms[..., _PULLS].astype(np.int64)


@kernel
def _play(
    begin: int, end: int, runs: _BanditRuns, rule: Scoring, means: Floats, noise: float, steps: Any
) -> None:
    """Take the runs from one of the two `steps` to the other."""
    for run in range(begin, end):
        own, arms = means[run if len(means) > 1 else 0], runs.arms[run]
        stream, regret, best, gap = runs.streams[run], runs.regrets[run], -inf, 0.0
        for mean in own:
            best = max(best, mean)
        for step in range(steps[0], steps[1]):
            stream, arm = _choose(arms, rule, noise, step, stream)
            stream, reward = _sample_reward(own[arm], noise, stream)
            if rule.is_softmax:
                _ascend(arms, rule, arm, reward, step)
            _update(arms[arm], rule, reward)
            gap = best - own[arm]
            regret += gap
        runs.streams[run], runs.regrets[run], runs.last_gaps[run] = stream, regret, gap


@kernel
def _open_streams(streams: Words, key: int) -> None:
    for run in range(len(streams)):
        streams[run] = open_stream(key, run)


@inline
def _choose(arms: Floats, rule: Scoring, noise: float, step: int, stream: Any) -> tuple[Any, Any]:
    if rule.is_softmax:
        stream, bits = draw(stream)
        return stream, _sample_softmax(arms, uniform(bits))
    if rule.epsilon > 0:
        stream, bits = draw(stream)
        if uniform(bits) < rule.epsilon:
            stream, bits = draw(stream)
            return stream, i64(below(len(arms), bits))
    bonus = rule.bonus * sqrt(log(step + 1)) if rule.bonus else 0.0
    chosen, highest, ties = 0, -inf, 0
    for arm in range(len(arms)):
        stats = arms[arm]
        if rule.tries_all and step < len(arms):
            score = -stats[_PULLS]
        elif rule.samples:
            stream, score = _sample_posterior(stats, noise, stream)
        else:
            score = stats[_MEAN] + bonus * stats[_WIDTH]
        if score > highest:
            chosen, highest, ties = arm, score, 1
        elif score == highest:
            stream, bits = draw(stream)
            ties += 1
            chosen = chosen if below(ties, bits) else arm
    return stream, chosen


@inline
def _update(stats: Floats, rule: Scoring, reward: float) -> None:
    stats[_PULLS] += 1
    stats[_REWARDS] += reward
    if rule.is_softmax:
        return
    if rule.step_size:
        stats[_MEAN] += rule.step_size * (reward - stats[_MEAN])
    else:
        prior = rule.prior_mean * rule.prior_weight
        stats[_MEAN] = (stats[_REWARDS] + prior) / (stats[_PULLS] + rule.prior_weight)
    stats[_WIDTH] = 1 / sqrt(stats[_PULLS])


@inline
def _sample_softmax(arms: Floats, level: float) -> int:
    top, total, chosen = -inf, 0.0, 0
    for arm in range(len(arms)):
        top = max(top, arms[arm, _PREFERENCE])
    for arm in range(len(arms)):
        arms[arm, _CHANCE] = exp(arms[arm, _PREFERENCE] - top)
        total += arms[arm, _CHANCE]
    for arm in range(len(arms)):
        arms[arm, _CHANCE] /= total
        chosen = arm if level >= 0 else chosen
        level -= arms[arm, _CHANCE]
    return chosen


@inline
def _ascend(arms: Floats, rule: Scoring, taken: int, reward: float, step: int) -> None:
    """H(a) += alpha (R - baseline) [1(a = A) - pi(a)]  (Sutton and Barto, section 2.8)"""
    earned = 0.0
    for arm in range(len(arms)):
        earned += arms[arm, _REWARDS]
    advantage = reward - rule.has_baseline * (earned / step if step else reward)
    for arm in range(len(arms)):
        arms[arm, _PREFERENCE] += rule.step_size * advantage * ((arm == taken) - arms[arm, _CHANCE])


@inline
def _sample_reward(mean: float, noise: float, stream: Any) -> tuple[Any, float]:
    if noise == _BERNOULLI:
        stream, bits = draw(stream)
        return stream, 1.0 if uniform(bits) < mean else 0.0
    stream, error = normal(stream)
    return stream, mean + noise * error


@inline
def _sample_posterior(stats: Floats, noise: float, stream: Any) -> tuple[Any, float]:
    """A draw from the posterior of an arm's mean: a beta or a normal distribution."""
    if noise == _BERNOULLI:
        stream, wins = gamma(1 + stats[_REWARDS], stream)
        stream, losses = gamma(1 + stats[_PULLS] - stats[_REWARDS], stream)
        return stream, wins / (wins + losses)
    stream, error = normal(stream)
    return stream, stats[_MEAN] + noise * stats[_WIDTH] * error
