"""What was observed, step by step, whatever layout it came in."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.counting import SparseCounts, count_pairs
from markovkit.models.build.draft import no_actions
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, Offsets
from markovkit.numerics.read_only import ReadOnly, owned

UNKNOWN = -1
END = "end"
UNSEEN = "unseen"  # the stand-in action of a state that was never left


@dataclass(frozen=True, eq=False, repr=False)
class Log(ReadOnly):
    """Episodes end to end, a row to a step. Within one, a row's next state is the next row's state.

    A row whose next state is UNKNOWN is censored, and no step. An episode has ended if it
    stops in a terminal state, and was cut off otherwise.
    """

    states: Names
    state: Indices
    next_state: Indices
    first_row: Offsets  # of each episode
    terminal: Mask  # of each state
    start: Floats | None  # how many episodes begin in each state, where the log shows it
    reward: Floats | None = None  # NaN only in a censored row
    weight: Integers | None = None  # how often each row happened, if not once
    sampling_weight: Floats | None = None  # what each row stands for, though seen only once
    time: NDArray[Any] | None = None
    costs: bool = False
    conversion: Any = None  # the ending that is one, in a table of paths
    action: Indices | None = None  # UNKNOWN only in a censored row, or in a terminal state
    actions: Names = field(default_factory=no_actions)

    @property
    def mass(self) -> NDArray[Any] | None:
        """What each row counts for in an estimate. Tests of significance go by `weight`."""
        return self.weight if self.sampling_weight is None else self.sampling_weight

    def pairs(self, given: Indices) -> tuple[SparseCounts, Indices]:
        """The actions that were tried with each of these codes, and the pair of each row."""
        assert self.action is not None
        tried = np.where(self.next_state == UNKNOWN, np.int32(UNKNOWN), self.action)
        size = max(len(self.states), int(given.max()) + 1)
        seen = count_pairs(given, tried, (size, len(self.actions)), self.mass)
        return seen, seen.cells(given, tried)

    def with_action(self, given: Indices) -> Indices:
        """Codes that also tell the actions apart, if the log has any."""
        return given if self.action is None else self.pairs(given)[1]

    def age(self) -> Indices:
        """How many rows of its episode come before each row."""
        firsts = np.repeat(self.first_row[:-1].astype(np.int32), np.diff(self.first_row))
        return np.arange(len(self.state), dtype=np.int32) - firsts

    def begins(self) -> Mask:
        """Which rows are the first of their episode."""
        is_first = np.zeros(len(self.state), np.bool_)
        is_first[self.first_row[:-1]] = True
        return is_first

    def last_seen(self, rows: Integers | slice) -> Indices:
        """The next state of each of these rows, or its own where that is unknown."""
        return np.where(self.next_state[rows] == UNKNOWN, self.state[rows], self.next_state[rows])

    def are_left(self) -> Mask:
        left = np.zeros(len(self.states), np.bool_)
        left[self.state[self.next_state != UNKNOWN]] = True
        return left

    def __repr__(self) -> str:
        rows, episodes = len(self.state), len(self.first_row) - 1
        return f"<Log: {rows:,} rows, {episodes:,} episodes, {len(self.states):,} states>"


def log_of(
    states: Names,
    state: Indices,
    begins: Mask,
    *,
    next_state: Indices | None = None,
    terminated: Mask | None = None,
    **columns: Any,
) -> Log:
    """From rows in order, of which `begins` marks each episode's first. `columns` are the Log's.

    An episode is cut where a state is UNKNOWN or a row does not go on from the one before, so that
    no step is counted that was not seen.
    """
    if terminated is not None:
        restarts = terminated[:-1].copy()
        if next_state is not None:  # a terminal state may have a last row, for its reward
            restarts &= (next_state[1:] != UNKNOWN) | (state[1:] != next_state[:-1])
        begins[1:] |= restarts
    mass = columns.get("sampling_weight", columns.get("weight"))
    start = _start(len(states), state, begins, mass)
    if next_state is None:
        next_state = np.empty_like(state)
        next_state[:-1], next_state[-1:] = state[1:], UNKNOWN
        next_state[:-1][begins[1:]] = UNKNOWN
    else:
        begins[1:] |= next_state[:-1] != state[1:]
    if state.min(initial=0) == UNKNOWN:
        known = state != UNKNOWN
        begins[1:] |= ~known[:-1]
        state, next_state, begins = state[known], next_state[known], begins[known]
        terminated = None if terminated is None else terminated[known]
        columns = {name: None if cells is None else cells[known] for name, cells in columns.items()}
    # A view may be of the caller's own frame, which could change before the model is built.
    columns = {name: owned(cells) for name, cells in columns.items()}
    first_row = np.append(np.flatnonzero(begins), len(state))
    terminal = np.zeros(len(states), np.bool_)
    log = Log(states, state, next_state, first_row, terminal, start, **columns)
    return log if terminated is None else _with_endings(log, np.flatnonzero(terminated))


def with_states(log: Log, states: Names) -> Log:
    """The same log among these states, which include its own."""
    found = states.find_all(log.states)
    if (found < 0).any():
        name = log.states[int(found.argmin())]
        raise ModelError(
            f"The log has the state {name!r}, but states= does not. Add it there.",
            unmatched=states.take(np.setdiff1d(np.arange(len(states)), found)),
        )
    positions = np.append(found, UNKNOWN).astype(np.int32)

    def moved(of_state: NDArray[Any]) -> NDArray[Any]:
        result = np.zeros(len(states), of_state.dtype)
        result[positions[:-1]] = of_state
        return result

    return replace(
        log,
        states=states if states.titles else Names(states[:], titles=log.states.titles),
        state=positions[log.state],
        next_state=positions[log.next_state],
        terminal=moved(log.terminal),
        start=None if log.start is None else moved(log.start),
    )


def with_new_name(names: Names, name: str) -> Names:
    while name in names:
        name += "_"
    return Names([*names, name], names.kind, names.titles)


def _start(count: int, state: Indices, begins: Mask, weight: NDArray[Any] | None) -> Floats:
    """An episode starts in the first of its states that is known."""
    rows = np.flatnonzero(begins)
    if (state[rows] == UNKNOWN).any():
        known = np.append(np.flatnonzero(state != UNKNOWN), len(state))
        rows = np.unique(known[np.searchsorted(known, rows)])
        rows = rows[rows < len(state)]
    return np.bincount(state[rows], None if weight is None else weight[rows], count).astype(float)


def _with_endings(log: Log, rows: Integers) -> Log:
    """A state that episodes end in is terminal. If others go on from it, they end in END."""
    last, is_left = log.last_seen(rows), log.are_left()
    if log.action is not None:  # to act in a state is to leave it, if only for the end
        acts = (log.next_state[rows] == UNKNOWN) & (log.action[rows] != UNKNOWN)
        is_left[last[acts]] = True
    goes_on = is_left[last]
    terminal = log.terminal.copy()
    terminal[last[~goes_on]] = True
    if not goes_on.any():
        return replace(log, terminal=terminal)
    log = with_states(log, with_new_name(log.states, END))
    next_state = log.next_state.copy()
    next_state[rows[goes_on]] = len(log.states) - 1
    return replace(log, next_state=next_state, terminal=np.append(terminal, True))
