"""Chains of order k, as chains on tuples of the last k states; and the choice of k by BIC.

BIC = parameters * log(n) - 2 log L (Schwarz 1978, Estimating the dimension of a model).
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from markovkit.estimation.counting import count_pairs
from markovkit.estimation.log import UNKNOWN, Log
from markovkit.models.names import Names
from markovkit.numerics.arrays import Indices, Mask

HIGHEST_ORDER = 50


class Histories(NamedTuple):
    """The runs of up to some number of states. They are shorter early in an episode."""

    before: Indices  # for each row, the history that ends in its state
    after: Indices  # and the one that ends in its next state
    earlier: Indices  # for each history, the rest of it among the order below, or UNKNOWN
    last: Indices  # and its last state


class Score(NamedTuple):
    order: int
    parameters: int
    log_likelihood: float
    bic: float


def histories(log: Log) -> Iterator[Histories]:
    """Of order 1, 2, 3 and so on. A terminal state forgets how it was reached."""
    size, firsts = len(log.states), log.first_row[:-1]
    each = np.arange(size, dtype=np.int32)
    level = Histories(log.state, log.next_state, np.full_like(each, UNKNOWN), each)
    while True:
        yield level
        earlier = np.where(log.terminal[log.next_state], np.int32(0), level.before + 1)
        rows = np.concatenate([earlier, np.zeros(len(firsts), np.int32)])
        columns = np.concatenate([log.next_state, log.state[firsts]])
        seen = count_pairs(rows, columns, (len(level.last) + 1, size))
        after, openings = np.split(seen.cells(rows, columns), [len(earlier)])
        before = np.roll(after, 1)
        before[firsts] = openings
        level = Histories(before, after, seen.rows() - 1, seen.columns)


def lifted_log(log: Log, order: int) -> Log:
    """The log whose states are tuples of the last `order`. A terminal state keeps its name."""
    if order == 1:
        return log
    names: list[Any] = []
    for level in islice(histories(log), order):
        shorter = [*names, ()]
        parts = zip(level.earlier.tolist(), log.states.take(level.last), strict=True)
        names = [(*shorter[earlier], last) for earlier, last in parts]
    terminal = log.terminal[level.last]
    names = [name[-1] if ends else name for name, ends in zip(names, terminal, strict=True)]
    return replace(
        log,
        states=Names(names),
        state=level.before,
        next_state=level.after,
        terminal=terminal,
        start=None if log.start is None else log.start[level.last] * (level.earlier == UNKNOWN),
    )


def possible_steps(states: Names, terminal: Mask, order: int) -> tuple[Mask, int]:
    """Which states of a lifted log may follow which, and the number of plain states.

    Where a step would make a history that the log lacks, any that ends alike stands in for it.
    """
    if order == 1:
        return np.ones((len(states),) * 2, np.bool_), len(states)
    runs = [(name,) if ends else name for name, ends in zip(states, terminal, strict=True)]

    def numbered(keys: list[Any]) -> Indices:
        numbers = dict[Any, int]()
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)

    last = numbered([run[-1] for run in runs])
    parts = numbered([run[1 - order :] for run in runs] + [run[:-1] for run in runs])
    suffix, prefix = np.split(parts, 2)
    is_known = np.zeros((parts.max() + 1, last.max() + 1), np.bool_)
    is_known[prefix, last] = True
    return (suffix[:, None] == prefix) | ~is_known[suffix][:, last], is_known.shape[1]


def bic_scores(log: Log, highest: int) -> list[Score]:
    """For each order, on the same steps. The lowest is the best.

    A history has a parameter for each successor, but one, that its last state was ever seen to
    have. So a sparse chain does not pay for transitions that it cannot make.
    """
    found = []
    for order, level in enumerate(islice(histories(log), highest), start=1):
        rows = log.with_action(level.before)
        seen = count_pairs(rows, log.next_state, (int(rows.max()) + 1, len(log.states)), log.weight)
        if order == 1:
            free = (np.diff(seen.first_cell, append=0) - 1).astype(np.int32)[rows]
        departures = seen.row_sums()
        free_of_row = np.zeros(len(departures) + 1, np.int64)
        free_of_row[rows] = free
        parameters = int(free_of_row[:-1][departures > 0].sum())
        likelihood = float(seen.counts @ np.log(seen.counts / departures[seen.rows()]))
        bic = parameters * float(np.log(departures.sum())) - 2 * likelihood
        found.append(Score(order, parameters, likelihood, bic))
    return found
