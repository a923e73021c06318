"""The compiled loop. Each run has its own stream, so the threads change nothing."""

from math import inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from markovkit.learning.bandits.variates import gamma, normal
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import i64, inline, kernel, u64
from markovkit.numerics.sampling import Words, below, draw, open_stream, uniform

COIN = -1.0  # in the place of the noise, where an arm pays 0 or 1
_PULLS, _PAID, _MEAN, _WIDTH = range(4)  # of an arm; its width is 1 / sqrt(pulls)


class Rule(NamedTuple):
    epsilon: float = 0.0
    first_guess: float = 0.0
    weight_of_guess: float = 0.0
    bonus: float = 0.0
    tries_all: bool = False
    samples: bool = False


class Runs(NamedTuple):
    """How far each run has come."""

    streams: Words
    arms: Floats  # [run, arm, what is known of it]
    regrets: Floats
    last_gaps: Floats

    @classmethod
    def of(cls, count: int, n_arms: int, rule: Rule, key: int) -> "Runs":
        arms = np.zeros((count, n_arms, 4))
        arms[..., _MEAN] = rule.first_guess
        runs = cls(np.empty(count, np.uint64), arms, np.zeros(count), np.zeros(count))
        _open(runs.streams, u64(key))
        return runs

    @property
    def pulls(self) -> Any:
        return self.arms[..., _PULLS].astype(np.int64)


@kernel
def _open(streams: Words, key: int) -> None:
    for run in range(len(streams)):
        streams[run] = open_stream(key, run)


@kernel
def play(
    begin: int, end: int, runs: Runs, rule: Rule, means: Floats, noise: float, first: int, stop: int
) -> None:
    """Take the runs from step `first` to step `stop`."""
    for run in range(begin, end):
        own, arms = means[run if len(means) > 1 else 0], runs.arms[run]
        stream, regret, best, gap = runs.streams[run], runs.regrets[run], -inf, 0.0
        for mean in own:
            best = max(best, mean)
        for step in range(first, stop):
            stream, arm = _choose(arms, rule, noise, step, stream)
            stream, reward = _pay(own[arm], noise, stream)
            _note(arms[arm], rule, reward)
            gap = best - own[arm]
            regret += gap
        runs.streams[run], runs.regrets[run], runs.last_gaps[run] = stream, regret, gap


@inline
def _choose(arms: Floats, rule: Rule, noise: float, step: int, stream: Any) -> tuple[Any, Any]:
    if rule.epsilon > 0:
        stream, bits = draw(stream)
        if uniform(bits) < rule.epsilon:
            stream, bits = draw(stream)
            return stream, i64(below(len(arms), bits))
    bonus = rule.bonus * sqrt(log(step + 1)) if rule.bonus else 0.0
    chosen, highest, ties = 0, -inf, 0
    for arm in range(len(arms)):
        known = arms[arm]
        if rule.tries_all and step < len(arms):
            score = -known[_PULLS]
        elif rule.samples:
            stream, score = _believe(known, noise, stream)
        else:
            score = known[_MEAN] + bonus * known[_WIDTH]
        if score > highest:
            chosen, highest, ties = arm, score, 1
        elif score == highest:
            stream, bits = draw(stream)
            ties += 1
            chosen = chosen if below(ties, bits) else arm
    return stream, chosen


@inline
def _note(known: Floats, rule: Rule, reward: float) -> None:
    known[_PULLS] += 1
    known[_PAID] += reward
    imagined = rule.first_guess * rule.weight_of_guess
    known[_MEAN] = (known[_PAID] + imagined) / (known[_PULLS] + rule.weight_of_guess)
    known[_WIDTH] = 1 / sqrt(known[_PULLS])


@inline
def _pay(mean: float, noise: float, stream: Any) -> tuple[Any, float]:
    if noise == COIN:
        stream, bits = draw(stream)
        return stream, 1.0 if uniform(bits) < mean else 0.0
    stream, error = normal(stream)
    return stream, mean + noise * error


@inline
def _believe(known: Floats, noise: float, stream: Any) -> tuple[Any, float]:
    """A draw from the posterior of an arm's mean: a beta or a normal distribution."""
    if noise == COIN:
        stream, wins = gamma(1 + known[_PAID], stream)
        stream, losses = gamma(1 + known[_PULLS] - known[_PAID], stream)
        return stream, wins / (wins + losses)
    stream, error = normal(stream)
    return stream, known[_MEAN] + noise * known[_WIDTH] * error
