"""Tests of what a fit assumes: that the state is enough, and that the chain does not change."""

from itertools import islice

import numpy as np

from markovkit.estimation.log import UNKNOWN, Log
from markovkit.estimation.memory import histories
from markovkit.numerics.arrays import Indices, offsets_from
from markovkit.numerics.independence import Verdict, independence
from markovkit.numerics.tallies import tally


def markov_test(log: Log, order: int) -> Verdict | None:
    """Given the last `order` states, is the next one independent of the one before them?"""
    known = next(islice(histories(log), order - 1, None)).before
    further = np.where(log.age() >= order, np.roll(log.state, order), np.int32(UNKNOWN))
    return independence(log.with_action(known), further, _outcomes(log), log.weight)


def constancy_test(log: Log, periods: int) -> Verdict | None:
    """Given the state, is the next one independent of the period in which the step falls?

    Each state's departures are cut into equal parts. Cuts at fixed times would give a sticky
    state periods whose sizes depend on its outcomes, and the test would reject far too often.
    """
    outcomes = _outcomes(log)
    state = np.where(outcomes == UNKNOWN, np.int32(UNKNOWN), log.with_action(log.state))
    time = log.age() if log.time is None else np.searchsorted(np.unique(log.time), log.time)
    seen = tally(state, time, (int(state.max()) + 1, int(time.max()) + 1), log.weight)
    sizes, row = seen.row_sums(), seen.rows()
    middles = seen.counts.cumsum() - seen.counts / 2 - offsets_from(sizes)[row]
    period = np.append(periods * middles // sizes[row], UNKNOWN).astype(np.int32)
    return independence(state, period[seen.cells(state, time)], outcomes, log.weight)


def _outcomes(log: Log) -> Indices:
    """The next states, but for rows that the model has no use for."""
    return np.where(log.terminal[log.state], np.int32(UNKNOWN), log.next_state)
