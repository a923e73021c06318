"""Where the states lie on a grid, and which way each action moves among them."""

from itertools import chain, islice, product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, gather_ranges

_COMPASS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1), "stay": (0, 0)}
_SPARSEST = 20  # cells for each state
_MOST_PANELS, _MOST_OTHERS = 4, 3  # the others are states that follow those of the grid
_TRANSITIONS_READ, _MOST_ARROWS = 50_000, 9
_LEAST_LOCAL_SHARE = 0.6  # of the probability, which must go no further than a neighbouring cell
_LEAST_DRIFT = 0.15  # cells a step; an action with less is drawn as staying


class Cells(NamedTuple):
    """`states[row, column]` is a position or -1, and `corner` is the name of the first cell."""

    states: Integers
    corner: tuple[int, int] = (0, 0)
    arrows: Any = None  # each action's direction, where the user has given them
    axes: tuple[str, ...] = ("row", "column")
    caption: str = ""  # of one panel among several

    def places(self, count: int) -> Integers:
        """[state, (row, column)], and far away for a state that is not on the grid."""
        places = np.full((count, 2), -9)
        places[self.states[self.states >= 0]] = np.argwhere(self.states >= 0)
        return places


def cells_of(states: Names, shape: Any = None) -> Cells | None:
    """From a shape, or from names like (row, column). A few states such as "end" may follow."""
    if shape is not None:
        return _filled(len(states), shape)
    if (places := _coordinates(states, 2)) is None:
        return None
    grid, corner = _laid_out(places, np.arange(len(places)))
    return Cells(grid, (corner[0], corner[1]), axes=states.titles or ("row", "column"))


def panels_of(states: Names, shape: Any, is_known: Mask) -> list[Cells]:
    """One grid or, for three variables, one for each value of the variable that has the fewest.

    Panels are cut down to the states that are known.
    """
    if (cells := cells_of(states, shape)) is not None:
        return [cells]
    places = _coordinates(states, 3)
    if places is None or not len(shown := np.flatnonzero(is_known[: len(places)])):
        return []
    block, corner = _laid_out(places[shown], shown)
    across = 2 - int(np.argmin(block.shape[::-1]))
    if block.shape[across] > _MOST_PANELS:
        return []
    titles = list(states.titles or ("first variable", "second variable", "third variable"))
    title, first = titles.pop(across), corner.pop(across)
    return [
        Cells(grid, (corner[0], corner[1]), axes=tuple(titles), caption=f"{title} = {value}")
        for value, grid in enumerate(np.moveaxis(block, across, 0), start=first)
    ]


def _coordinates(states: Names, width: int) -> Floats | None:
    """[state, variable], if the names are tuples of integers that lie close together."""
    last = islice(reversed(states), _MOST_OTHERS + 1)
    others = next((at for at, name in enumerate(last) if _has_width(name, width)), len(states))
    if (count := len(states) - others) < 2 or not _has_width(states[0], width):
        return None
    names = states[:count]
    if set(map(type, names)) != {tuple} or set(map(len, names)) != {width}:
        return None
    if not set(map(type, chain.from_iterable(names))) <= {int, bool}:
        return None
    places = np.fromiter(chain.from_iterable(names), np.float64, width * count).reshape(count, -1)
    return places if (np.ptp(places, axis=0) + 1).prod() <= _SPARSEST * count else None


def _laid_out(places: Floats, states: Integers) -> tuple[Integers, list[int]]:
    corner = places.min(axis=0)
    grid = np.full((np.ptp(places, axis=0) + 1).astype(int), -1)
    grid[tuple((places - corner).astype(int).T)] = states
    return grid, list(map(int, corner))


def _has_width(name: Any, width: int) -> bool:
    return type(name) is tuple and len(name) == width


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


def directions(model: Model, cells: Cells) -> Floats | None:
    """[action, (down, across)], read from the transitions; None unless the actions are moves."""
    if cells.arrows is not None:
        return _as_given(cells.arrows, len(model.actions))
    if not 0 < len(model.actions) <= _MOST_ARROWS:
        return None
    sample = sample_transitions(model, _TRANSITIONS_READ, by_state=True)
    places = cells.places(len(model.states))
    origins = places[sample.sources]
    steps, weights = places[sample.targets] - origins, sample.probabilities * (origins[:, 0] >= 0)
    if weights @ (np.abs(steps).max(axis=1) <= 1) <= _LEAST_LOCAL_SHARE * weights.sum():
        return None
    if (is_calm := _is_calm(sample, steps, len(model.actions))).any():
        weights = weights * is_calm
    drift = np.zeros((len(model.actions), 2))
    for step in product((-1, 0, 1), repeat=2):
        # Count a step only where the edge allows it, or a slippery move would seem to lean.
        ahead = origins + step
        is_open = ((ahead >= 0) & (ahead < cells.states.shape)).all(axis=1)
        tried, taken = (
            np.bincount(sample.actions, weights * counted, len(drift))
            for counted in (is_open, (steps == step).all(axis=1))
        )
        drift += np.outer(taken / tried.clip(1e-300), step)
    angles = np.round(np.arctan2(*drift.T) / (np.pi / 4)) * (np.pi / 4)
    arrows = np.column_stack([np.sin(angles), np.cos(angles)]).round(3) + 0.0
    arrows[np.hypot(*drift.T) < _LEAST_DRIFT] = 0
    return arrows if len(np.unique(arrows, axis=0)) == len(arrows) else None


def _is_calm(sample: "TransitionSample", steps: Integers, n_actions: int) -> Mask:
    """The transitions of the cells where the actions go different ways, and those cancel.

    No wind blows there, so they show what the actions themselves do.
    """
    states, owners = np.unique(sample.sources, return_inverse=True)
    means = np.zeros((len(states), n_actions), np.complex128)
    np.add.at(means, (owners, sample.actions), sample.probabilities * (steps @ [1, 1j]))
    alike = (np.abs(means[:, :, None] - means[:, None]) < _LEAST_DRIFT).sum(axis=(1, 2))
    return np.asarray((np.abs(means.sum(axis=1)) < _LEAST_DRIFT) & (alike == n_actions))[owners]


def _as_given(arrows: Any, count: int) -> Floats:
    is_list = isinstance(arrows, list | tuple) and len(arrows) == count
    if not (is_list and all(str(arrow) in _COMPASS for arrow in arrows)):
        raise ModelError(
            f"arrows= takes one of {listing(list(_COMPASS))} for each of the {count} actions, "
            f"not {arrows!r:.60}."
        )
    return np.array([_COMPASS[arrow] for arrow in arrows], np.float64)


class TransitionSample(NamedTuple):
    sources: Indices
    actions: Indices
    targets: Indices
    probabilities: Floats
    is_whole: bool
    figures: Floats  # the probabilities, or the rates


def sample_transitions(
    model: Model, most: int = 500_000, by_state: bool = False
) -> TransitionSample:
    """Those of all pairs or, past `most` transitions, of a fixed random sample of the pairs.

    `by_state` takes all the pairs of a state, or none.
    """
    model._require_all_rows()
    pairs = model.pairs
    wanted = max(int(pairs.n_pairs * most / max(pairs.n_transitions(), 1)), 1)
    is_whole = wanted >= pairs.n_pairs
    rng = np.random.default_rng(0)
    chosen = np.arange(pairs.n_pairs) if is_whole else rng.integers(pairs.n_pairs, size=wanted)
    if by_state and not is_whole:
        states = rng.integers(pairs.n_states, size=1 + wanted * pairs.n_states // pairs.n_pairs)
        chosen = gather_ranges(pairs.first_pair, np.unique(states))[0]
    chosen.sort()
    found = pairs.transitions(chosen)
    owners = found.sources
    sources = np.searchsorted(pairs.first_pair, chosen, side="right").astype(np.int32) - 1
    sources, actions = sources[owners], model.action_of_pair[chosen][owners]
    figures = found.probabilities if model.rates is None else model.rates[found.outcomes]
    return TransitionSample(sources, actions, found.targets, found.probabilities, is_whole, figures)
