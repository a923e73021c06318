"""Tests of what a fit assumes: that the state is enough, and that the chain does not change."""

from itertools import islice

import numpy as np

from markovkit.estimation.log import UNKNOWN, Log
from markovkit.estimation.memory import histories
from markovkit.numerics.arrays import Indices
from markovkit.numerics.independence import Verdict, independence


def markov_test(log: Log, order: int) -> Verdict | None:
    """Given the last `order` states, is the next one independent of the one before them?"""
    known = next(islice(histories(log), order - 1, None)).before
    further = np.where(log.age() >= order, np.roll(log.state, order), np.int32(UNKNOWN))
    return independence(known, further, _outcomes(log), log.weight)


def constancy_test(log: Log, periods: int) -> Verdict | None:
    """Given the state, is the next one independent of the period in which the step falls?"""
    time, outcomes = log.age() if log.time is None else log.time, _outcomes(log)
    if not len(of_steps := time[outcomes != UNKNOWN]):
        return None
    cuts = np.unique(np.quantile(of_steps, np.arange(1, periods) / periods, method="lower"))
    cuts = cuts[cuts < of_steps.max()]
    period = np.searchsorted(cuts, time) if len(cuts) else time >= of_steps.max()
    return independence(log.state, period.astype(np.int32), outcomes, log.weight)


def _outcomes(log: Log) -> Indices:
    """The next states, but for rows that the model has no use for."""
    return np.where(log.terminal[log.state], np.int32(UNKNOWN), log.next_state)
