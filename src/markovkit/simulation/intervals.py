"""Confidence intervals: for a tail's mean, and by hedged capital for that of bounded numbers.

Waudby-Smith and Ramdas 2024, Estimating means of bounded random variables by betting. Bet, sample
by sample, that the mean is above m. Were it not, the capital would grow k-fold with probability at
most 1 / k, so a large win rules m out. This holds for any number of samples and any distribution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import kernel

_MOST_RISKED = 0.75  # the share of the capital that one sample can cost
_FACTORS_PER_LOGARITHM = 32
_MOST_RANKS = 400  # more would each cost confidence, and add little to the band


@dataclass(frozen=True, eq=False, repr=False)
class IntervalEstimate:
    """A value from a sample, and its confidence interval."""

    value: float
    lower: float
    upper: float
    confidence: float

    def __float__(self) -> float:
        return self.value


def checked_confidence(confidence: Any, name: str = "confidence= (--confidence)") -> float:
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise ModelError(
            f"{name} is {confidence!r:.60}. Give a number between 0 and 1, such as 0.95."
        )
    return float(confidence)


def betting_interval(
    samples: Floats, least: float, most: float, confidence: float
) -> tuple[float, float]:
    """`samples` are independent, in the order drawn, and cannot lie outside `least` to `most`."""
    if least == most:
        return least, most
    span, log_win = most - least, math.log(2 / (1 - confidence))
    shares, bets = ((samples - least) / span).clip(0, 1), np.empty(len(samples))
    _size_bets(shares, log_win, bets)
    lower, upper = (_lower_limit(side, bets, log_win) for side in (shares, 1 - shares))
    return least + span * lower, most - span * upper


def tail_interval(
    samples: Floats,
    level: float,
    extremes: Callable[[float], tuple[float, float]],
    confidence: float,
) -> tuple[float, float, float]:
    """The mean of the lowest share `level` of the samples, and limits on that of their source.

    It is the mean of the quantile function Q up to `level`. The k-th lowest sample is Q(U) for a
    U from Beta(k, n + 1 - k), atoms or not, so limits on those U give a band around Q (Thomas and
    Learned-Miller 2019, Concentration inequalities for conditional value at risk; their band is
    DKW's, which is wide in the tails). The ranks share the risk, by Bonferroni's inequality.
    Beyond the samples, `extremes(p)` must enclose the mean of any share p of the source.
    """
    from scipy.stats import beta, binom

    ordered, count, risk = np.sort(samples), len(samples), (1 - confidence) / 2

    def ranks_up_to(last: float) -> Any:
        roots = np.linspace(1, math.sqrt(min(last, count)), _MOST_RANKS)
        return np.unique(np.rint(roots**2)).astype(np.int64)

    def mean(steps: Floats, heights: Floats) -> float:
        """Of the function that takes these heights in turn, and changes at the steps."""
        shares = np.diff(steps.clip(max=level), prepend=0, append=level) / level
        return float(shares @ heights)

    ranks = ranks_up_to(math.ceil(level * count))
    latest = beta.isf(risk / len(ranks), ranks, count + 1 - ranks)
    least = min(extremes(min(latest[0], level))[0], ordered[0])
    lower = mean(latest, np.append(least, ordered[ranks - 1]))
    ranks = ranks_up_to(binom.isf(risk / _MOST_RANKS, count, level) + 1)
    earliest = beta.ppf(risk / len(ranks), ranks, count + 1 - ranks)
    most = max(extremes(1 - earliest[-1])[1], ordered[-1])
    upper = mean(earliest, np.append(ordered[ranks - 1], most))
    return mean(np.arange(1, count) / count, ordered), lower, upper


def _lower_limit(shares: Floats, bets: Floats, log_win: float) -> float:
    """By bisection, about the highest mean that is ruled out as too low."""
    mean = float(shares.mean())
    low, high = 0.0, mean
    while high - low > max(1e-3 * (mean - low), 1e-15):
        middle = (low + high) / 2
        if _log_capital(shares, bets, middle) >= log_win:
            low = middle
        else:
            high = middle
    return low


@kernel
def _size_bets(shares: Floats, log_win: float, bets: Floats) -> None:
    """The best bet for the variance so far. To be fair, it must not look at its own sample."""
    total, squares = 0.5, 0.25
    for at in range(len(shares)):
        bets[at] = math.sqrt(2 * log_win * (at + 1) / (len(shares) * squares))
        total += shares[at]
        squares += (shares[at] - total / (at + 2)) ** 2


@kernel
def _log_capital(shares: Floats, bets: Floats, mean: float) -> float:
    logarithm, product, largest_bet = 0.0, 1.0, _MOST_RISKED / mean
    for at in range(len(shares)):
        product *= 1 + min(bets[at], largest_bet) * (shares[at] - mean)
        if at % _FACTORS_PER_LOGARITHM == 0:
            logarithm, product = logarithm + math.log(product), 1.0
    return logarithm + math.log(product)
