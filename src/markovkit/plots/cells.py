"""Where states lie on a grid, and which way each action moves."""

from itertools import chain, product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.space import Space
from markovkit.numerics.arrays import Floats, Integers
from markovkit.plots.moves import sampled_moves

_COMPASS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1), "stay": (0, 0)}
_SPARSEST = 20  # cells for each state
_MOVES_READ = 50_000
_MOST_ARROWS, _SHORT_MOVES, _CLEAR_DRIFT = 9, 0.6, 0.15


class Cells(NamedTuple):
    """`states[row, column]` is a position or -1, and `corner` is the name of the first cell."""

    states: Integers
    corner: tuple[int, int] = (0, 0)
    arrows: Any = None  # each action's direction, where the user has given them
    axes: tuple[str, ...] = ("row", "column")

    def places(self, count: int) -> Integers:
        """[state, (row, column)], and far away for a state that is not on the grid."""
        places = np.full((count, 2), -9)
        places[self.states[self.states >= 0]] = np.argwhere(self.states >= 0)
        return places


def cells_of(states: Names, shape: Any = None) -> Cells | None:
    """From a shape, or from names like (row, column). One more state, such as "end", may follow."""
    if shape is not None:
        return _filled(len(states), shape)
    count = len(states) - (not _is_cell(states[-1]))
    if count < 2 or not _is_cell(states[0]):
        return None
    names = states[:count]
    if set(map(type, names)) != {tuple} or set(map(len, names)) != {2}:
        return None
    if set(map(type, chain.from_iterable(names))) != {int}:
        return None
    places = np.fromiter(chain.from_iterable(names), np.float64, 2 * count).reshape(count, 2)
    corner, sides = places.min(axis=0), np.ptp(places, axis=0) + 1
    if sides.prod() > _SPARSEST * count:
        return None
    grid = np.full(sides.astype(int), -1)
    grid[tuple((places - corner).astype(int).T)] = np.arange(count)
    cells = Cells(grid, (int(corner[0]), int(corner[1])))
    return cells._replace(axes=tuple(states.variables)) if isinstance(states, Space) else cells


def _is_cell(name: Any) -> bool:
    return type(name) is tuple and len(name) == 2


def _filled(count: int, shape: Any) -> Cells:
    is_pair = isinstance(shape, tuple | list) and len(shape) == 2
    if not (is_pair and all(isinstance(side, Integral) and int(side) > 0 for side in shape)):
        raise ModelError(f"shape= is (rows, columns), such as (4, 12), not {shape!r:.60}.")
    if not 0 <= count - (size := shape[0] * shape[1]) <= 1:
        raise ModelError(
            f"shape={tuple(shape)} has {size:,} cells, but there are {count:,} states. "
            "Give a cell for each."
        )
    return Cells(np.arange(size).reshape(shape))


def _as_given(arrows: Any, count: int) -> Floats:
    is_list = isinstance(arrows, list | tuple) and len(arrows) == count
    if not (is_list and all(str(arrow) in _COMPASS for arrow in arrows)):
        raise ModelError(
            f"arrows= takes one of {listing(list(_COMPASS))} for each of the {count} actions, "
            f"not {arrows!r:.60}."
        )
    return np.array([_COMPASS[arrow] for arrow in arrows], np.float64)


def directions(model: Model, cells: Cells) -> Floats | None:
    """[action, (down, across)], read from the transitions; None unless the actions are moves."""
    if cells.arrows is not None:
        return _as_given(cells.arrows, len(model.actions))
    if not 0 < len(model.actions) <= _MOST_ARROWS:
        return None
    moves, places = sampled_moves(model, _MOVES_READ), cells.places(len(model.states))
    origins = places[moves.sources]
    steps = places[moves.targets] - origins
    if moves.chances @ (np.abs(steps).max(axis=1) <= 1) <= _SHORT_MOVES * moves.chances.sum():
        return None
    drift = np.zeros((len(model.actions), 2))
    for step in product((-1, 0, 1), repeat=2):
        # Only where the edge is not in the way, or a slippery move would seem to lean.
        ahead = origins + step
        is_open = ((ahead >= 0) & (ahead < cells.states.shape)).all(axis=1)
        tried, taken = (
            np.bincount(moves.actions, moves.chances * counted, len(drift))
            for counted in (is_open, (steps == step).all(axis=1))
        )
        drift += np.outer(taken / tried.clip(1e-300), step)
    angles = np.round(np.arctan2(*drift.T) / (np.pi / 4)) * (np.pi / 4)
    arrows = np.column_stack([np.sin(angles), np.cos(angles)]).round(3) + 0.0
    arrows[np.hypot(*drift.T) < _CLEAR_DRIFT] = 0
    return arrows if len(np.unique(arrows, axis=0)) == len(arrows) else None
