"""Propose bounds for a folded component without choices, whose cycles a few states cut.

A feedback state is one that an earlier state leads to. One pass writes every value in terms of
theirs, and they are then eliminated from all rows.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.cycles import Cycle
from markovkit.numerics.jit import inline, u32, u64
from markovkit.numerics.pairs import span

_LOW, _HIGH, _STEPS, _CONSTANTS = range(4)
_WIDEST = 32  # columns; beyond this, sweeps are likely to cost less
_MOST_STATES = 1000  # so that the table stays in the cache


class Table(NamedTuple):
    """A row for each state: its constants, and then the weight of each feedback state."""

    column: Indices  # of each state, or 0
    cells: Floats

    @classmethod
    def room(cls, states: int) -> "Table":
        rows = min(states, _MOST_STATES)
        return cls(np.empty(rows, np.int32), np.empty(rows * _WIDEST))


@inline
def solve_by_feedback(cycle: Cycle, size: int, slack: float, table: Table) -> bool:
    """Set the cycle's values, widened by at most `slack` of each. False if it does not suit."""
    if size > len(table.column) or cycle.first_pair[size] > size:
        return False
    width = _assign_columns(cycle, size, table.column)
    if width > _WIDEST:
        return False
    cells = table.cells
    for cell in range(size * width):
        cells[cell] = 0.0
    for state in range(size):
        row = u64(state * width)
        cells[row + u64(_LOW)] = cycle.constants[u32(2 * state)]
        cells[row + u64(_HIGH)] = cycle.constants[u32(2 * state + 1)]
        cells[row + u64(_STEPS)] = 1.0
        for outcome in span(cycle.first_outcome, state):
            target, weight = cycle.targets[outcome], cycle.weights[outcome]
            if target < state:
                _add_row(cells, row, weight, u64(target * width), width)
            else:
                cells[row + u64(table.column[u32(target)])] += weight
    for state in range(size - 1, -1, -1):
        if table.column[state]:
            _eliminate(cells, size, width, state, table.column[state])
    # A bound that is moved by a multiple of the steps left gains that much room at every step.
    room = np.inf
    for row in range(0, size * width, width):
        room = min(room, slack * abs(cells[u32(row + _LOW)]) / cells[u32(row + _STEPS)])
    for state in range(size):
        margin = room * cells[u32(state * width + _STEPS)]
        cycle.values[u32(2 * state)] = cells[u32(state * width + _LOW)] - margin
        cycle.values[u32(2 * state + 1)] = cells[u32(state * width + _HIGH)] + margin
    return True


@inline
def _assign_columns(cycle: Cycle, size: int, column: Indices) -> int:
    """Number the feedback states in order, after the constants. Returns the width of a row."""
    for state in range(size):
        column[state] = 0
    width = _CONSTANTS
    for state in range(size):
        if column[state]:
            column[state], width = width, width + 1
        for outcome in span(cycle.first_outcome, state):
            column[u32(cycle.targets[outcome])] |= cycle.targets[outcome] > state
    return width


@inline
def _eliminate(cells: Floats, size: int, width: int, state: int, column: int) -> None:
    """Substitute this state's row for its column, which is the last that is left."""
    own = u64(state * width)
    visits = 1 / (1 - cells[own + u64(column)])
    for row in range(u64(0), u64(size * width), u64(width)):
        if row != own:
            _add_row(cells, row, visits * cells[row + u64(column)], own, column)
    for cell in range(own, own + u64(column)):
        cells[cell] *= visits


@inline
def _add_row(cells: Floats, row: Any, weight: float, other: Any, width: int) -> None:
    for at in range(u64(width)):
        cells[row + at] += weight * cells[other + at]
