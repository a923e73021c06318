"""The grid worlds of Sutton and Barto 2018. States are (row, column), from the top left."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovkit.checks import checked_count
from markovkit.examples.building import check_transitions, regular_draft
from markovkit.models.build.draft import Draft
from markovkit.models.mdp import MDP
from markovkit.numerics.arrays import Integers

_STEPS = {
    "north": (-1, 0),
    "east": (0, 1),
    "south": (1, 0),
    "west": (0, -1),
    "northeast": (-1, 1),
    "southeast": (1, 1),
    "southwest": (1, -1),
    "northwest": (-1, -1),
}
_COMPASS = list(_STEPS)[:4]
_CLIFF_ROWS = 4
_WIND = np.array([0, 0, 0, 1, 1, 1, 2, 2, 1, 0])
_WALLS = [1, 2, 3, 4, 0, 1, 2], [2, 2, 2, 5, 7, 7, 7]  # rows and columns


def grid_world(size: int = 5, *, discount: float | None = 0.9) -> MDP:
    """Example 3.5. States are (row, column), and walking off the edge pays -1.

    Any move from the cell labelled A pays 10 and jumps to the bottom row; from B it pays 5 and
    jumps to the middle row.
    """
    size = checked_count(size, "size=", least=4)
    actions = ["north", "south", "east", "west"]
    targets, cells = _neighbours(size, size, actions), np.arange(size * size)
    rewards = np.where(targets == cells[:, None], -1.0, 0.0)
    a, b = 1, size - 2
    targets[a], rewards[a] = (size - 1) * size + a, 10
    targets[b], rewards[b] = size // 2 * size + b, 5
    draft = _draft(_cells(size, size), actions, targets, rewards)
    return MDP._from_draft(draft, discount=discount, labels={"A": cells == a, "B": cells == b})


def small_grid(size: int = 4, *, discount: float | None = 1.0) -> MDP:
    """Example 4.1. States are (row, column). A step pays -1, until one of two opposite corners."""
    size = checked_count(size, "size=", least=2)
    targets, states = _neighbours(size, size, _COMPASS), _cells(size, size)
    draft = _draft(states, _COMPASS, targets, -1)
    return MDP._from_draft(draft, terminal=[states[0], states[-1]], discount=discount)


def windy_grid(*, diagonals: bool = False, gusts: bool = False, discount: float | None = 1) -> MDP:
    """Example 6.5. States are (row, column). A step pays -1, from (3, 0) to the "goal" at (3, 7).

    The columns' winds carry whoever leaves them north by 0, 0, 0, 1, 1, 1, 2, 2, 1 and 0 cells.
    `diagonals` allows a king's moves. With `gusts`, a wind is as often one more or one less.
    """
    actions, changes = list(_STEPS) if diagonals else _COMPASS, (-1, 0, 1) if gusts else (0,)
    winds = (np.tile(_WIND + change * (_WIND > 0), 7)[:, None] for change in changes)
    targets = np.dstack([_neighbours(7, len(_WIND), actions, wind) for wind in winds])
    draft = _draft(_cells(7, len(_WIND)), actions, targets, -1)
    return _to_goal(draft.merged(), (3, 0), (3, 7), discount)


def cliff(size: int = 12, *, discount: float | None = 1.0) -> MDP:
    """Example 6.6. States are (row, column) in four rows of `size`. A step pays -1.

    The start and the "goal" are at the ends of the bottom row, with the "cliff" between them. A
    step onto it pays -100, and leads back to the start.
    """
    size = checked_count(size, "size=", least=3)
    targets, states = _neighbours(_CLIFF_ROWS, size, _COMPASS), _cells(_CLIFF_ROWS, size)
    start, is_cliff = len(states) - size, np.zeros(len(states), np.bool_)
    is_cliff[start + 1 : -1] = True
    falls = is_cliff[targets]
    draft = _draft(states, _COMPASS, np.where(falls, start, targets), np.where(falls, -100, -1))
    return _to_goal(draft, states[start], states[-1], discount, cliff=is_cliff)


def dyna_maze(size: int = 1, *, discount: float | None = 0.95) -> MDP:
    """Example 8.1. States are the (row, column) that are no walls. Reaching the "goal" pays 1.

    Each of the book's 6 by 9 cells is cut into `size` by `size`.
    """
    size = checked_count(size, "size=")
    height, width = 6 * size, 9 * size
    targets, plan = _neighbours(height, width, _COMPASS), np.ones((6, 9), np.bool_)
    plan[_WALLS] = False
    is_open = plan.repeat(size, axis=0).repeat(size, axis=1).ravel()
    targets = np.where(is_open[targets], targets, np.arange(len(targets))[:, None])[is_open]
    states = [divmod(cell, width) for cell in np.flatnonzero(is_open).tolist()]
    draft = _draft(states, _COMPASS, (np.cumsum(is_open) - 1)[targets], targets == width - 1)
    return _to_goal(draft, (2 * size, 0), (0, width - 1), discount)


def _cells(height: int, width: int) -> list[tuple[int, int]]:
    return list(product(range(height), range(width)))


def _neighbours(height: int, width: int, directions: Sequence[str], wind: Any = 0) -> Integers:
    """The cell that each step [cell, direction] leads to. The edges stop it."""
    check_transitions(height * width * len(directions))
    row, column = np.divmod(np.arange(height * width)[:, None], width)
    down, across = np.transpose([_STEPS[direction] for direction in directions])
    row, column = (row + down - wind).clip(0, height - 1), (column + across).clip(0, width - 1)
    return np.asarray(row * width + column)


def _draft(states: Sequence[Any], actions: list[str], targets: Integers, paid: ArrayLike) -> Draft:
    """`targets` are [cell, action], or [cell, action, outcome] with equal chances."""
    outcomes, variables = np.atleast_3d(targets), ("row", "column")
    return regular_draft(
        outcomes, 1 / outcomes.shape[2], paid, actions=actions, states=states, variables=variables
    )


def _to_goal(draft: Draft, start: Any, goal: Any, discount: float | None, **labels: Any) -> MDP:
    labels["goal"] = [goal]
    return MDP._from_draft(draft, start=start, terminal=[goal], labels=labels, discount=discount)
