"""Feature vectors x(S): by tile coding (Sutton and Barto, section 9.5.4), or from a function.

Tilings are displaced by the odd numbers. Ours squash a variable that has no bounds into the tiles.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from markovkit.checks import LARGEST, checked_count
from markovkit.errors import ModelError
from markovkit.learning.state import Features
from markovkit.models.model import Model
from markovkit.models.names import plain
from markovkit.numerics.arrays import Floats, Indices, Offsets, frozen, offsets_from
from markovkit.numerics.jit import for_arguments, kernel, u64
from markovkit.simulation.process import check_memory

_MOST_TILES = 32_749  # of a tiling. Beyond this prime, tiles share weights
_UNBOUNDED = 1e30  # environments write the largest float32 for infinity
_DEVIATIONS = 3.0  # from the mean, within which lie 70% of an unbounded variable's tiles
_BLOCK = 100_000  # features that are written before their zeros are dropped
_ORIGIN, _SCALE, _IS_SQUASHED, _TILES = range(4)

Write: TypeAlias = Callable[[Any, int], None]  # puts an observation's features into a row


class Rows(NamedTuple):
    """A sparse matrix [state, feature]."""

    first: Offsets
    indices: Indices
    amounts: Floats
    size: int

    @classmethod
    def blank(cls, count: int, coder: "Coder") -> "Rows":
        each = coder.entries
        check_memory(12 * count * each, "The features", "Use fewer, or shorter episodes.")
        indices = np.tile(np.arange(each, dtype=np.int32), count)
        return cls(np.arange(count + 1) * each, indices, np.ones(count * each), coder.size)

    def with_weights(self, model: Model, width: int) -> Features:
        check_memory(28 * self.size * width, "The weights", "Use fewer features.")
        places = (frozen(x, np.int32) for x in (model.pairs.state_of_pair(), model.action_of_pair))
        return Features(*self[:3], *places, *np.zeros((2, self.size * width)))


@dataclass(frozen=True, kw_only=True)
class TileCoding:
    """Features from `tilings` grids, each a little displaced, with one active tile in each.

    `tiles`, `low` and `high` are each a number, or one for each variable. By default there are 8
    tiles along a variable, or fewer if there are over three, and the range is that of the task.
    """

    tilings: int = 16
    tiles: int | Sequence[int] | None = None
    low: float | Sequence[float] | None = None
    high: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        checked_count(self.tilings, "tilings= (--tilings)", most=1024)
        for count in [] if self.tiles is None else np.ravel(self.tiles).tolist():
            checked_count(count, "tiles= (--tiles)", most=1_000_000)

    def over(self, low: Floats, high: Floats, sample: Callable[[], Floats]) -> "Tiles":
        """`sample` gives some points, and is called only if a variable has no bounds."""
        usual = min(max(round(1500 ** (1 / len(low))), 2), 8)
        tiles = _by_variable(self.tiles, np.full(len(low), usual), "tiles")
        low, high = _by_variable(self.low, low, "low"), _by_variable(self.high, high, "high")
        if not (low <= high).all():
            raise ModelError(f"The tiles would reach from {low} to {high}. Give low= below high=.")
        is_squashed = np.maximum(abs(low), abs(high)) > _UNBOUNDED
        origin, span = low, np.where(is_squashed, 0, high) - np.where(is_squashed, 0, low)
        if is_squashed.any():
            points = sample()
            origin = np.where(is_squashed, points.mean(axis=0), low)
            span = np.where(is_squashed, _DEVIATIONS * points.std(axis=0), span)
        grid = np.array([origin, 1 / np.where(span > 0, span, 1), is_squashed, tiles], np.float64)
        return Tiles(grid, int(self.tilings), min(prod(int(n) + 1 for n in tiles), _MOST_TILES))


def _by_variable(given: Any, usual: Any, name: str) -> Floats:
    try:
        return np.broadcast_to(np.asarray(usual if given is None else given, float), usual.shape)
    except ValueError:
        raise ModelError(
            f"{name}= is {given!r:.60}. Give a number, or one for each of {len(usual)} variables."
        ) from None


@dataclass(frozen=True, eq=False)
class Tiles:
    grid: Floats  # [property, variable]
    entries: int  # one for each tiling
    per_tiling: int

    @property
    def size(self) -> int:
        return self.entries * self.per_tiling

    def writer(self, rows: Rows) -> Write:
        point, grid, per_tiling = np.zeros(self.grid.shape[1]), self.grid.copy(), self.per_tiling
        indices, shape = rows.indices.reshape(-1, self.entries), point.shape
        find = for_arguments(_find_tiles, point, grid, per_tiling, indices, 0)

        def write(observation: Any, row: int) -> None:
            is_flat = type(observation) is np.ndarray and observation.shape == shape
            numbers = observation if is_flat else numbers_in(observation)
            if fits := is_flat or numbers.shape == shape:
                point[:] = numbers
            if not (fits and find(point, grid, per_tiling, indices, row)):
                raise ModelError(
                    f"Tile coding met {plain(observation)!r:.60}. Make each observation "
                    f"{len(point)} finite numbers, or give a function as features=."
                )

        return write


@kernel
def _find_tiles(point: Floats, grid: Floats, per_tiling: int, indices: Indices, row: int) -> bool:
    for at in range(len(point)):
        if not abs(point[at]) <= LARGEST:
            return False
        share = (point[at] - grid[_ORIGIN, at]) * grid[_SCALE, at]
        if grid[_IS_SQUASHED, at]:
            share = (1 + share / np.hypot(1, share)) / 2
        point[at] = min(max(share, 0), 1) * grid[_TILES, at]
    tilings = indices.shape[1]
    for tiling in range(tilings):
        tile = u64(0)
        for at in range(len(point)):
            shift = tiling * (2 * at + 1) % tilings / tilings
            tile = u64(tile * u64(grid[_TILES, at] + 1) + u64(point[at] + shift))
        indices[row, tiling] = u64(tiling * per_tiling) + tile % u64(per_tiling)
    return True


def numbers_in(observation: Any) -> Floats:
    """All of them in a row, however they are nested."""
    if isinstance(observation, dict):
        observation = [observation[key] for key in sorted(observation)]
    if isinstance(observation, tuple | list):
        return np.concatenate([np.empty(0), *map(numbers_in, observation)])
    if (numbers := np.ravel(observation)).dtype.kind not in "biuf":
        raise ModelError(
            f"Tile coding needs numbers, and met {plain(observation)!r:.60}. Give a function as "
            "features=, which turns a state into a list of numbers."
        )
    return numbers.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Function:
    function: Callable[[Any], Any]
    size: int

    @classmethod
    def of(cls, function: Any, example: Any) -> "Function":
        if not callable(function) or isinstance(function, type):
            raise ModelError(
                f"features= is {function!r:.60}. Give mk.TileCoding(), or a function that turns a "
                "state into a list of numbers."
            )
        return cls(function, len(_vector(function, example, None)))

    @property
    def entries(self) -> int:
        return self.size

    def writer(self, rows: Rows) -> Write:
        amounts = rows.amounts.reshape(-1, self.size)

        def write(observation: Any, row: int) -> None:
            amounts[row] = _vector(self.function, observation, self.size)

        return write


Coder: TypeAlias = Tiles | Function


def _vector(function: Callable[[Any], Any], state: Any, size: int | None) -> Floats:
    given = function(state)
    vector = np.ravel(given) if isinstance(given, np.ndarray | list | tuple | float | int) else None
    if vector is not None and vector.dtype.kind in "biuf":
        vector = vector.astype(np.float64, copy=False)
        if len(vector) == (size or len(vector)) > 0 and abs(vector).max() <= LARGEST:
            return vector
    raise ModelError(
        f"The features of {plain(state)!r:.60} are {given!r:.60}. Make the function return a list "
        f"of {size or 'some'} finite numbers, as many for every state."
    )


def rows_of(model: Model, given: Any) -> Rows:
    """The features of each state's name. A terminal state has none."""
    live = np.flatnonzero(~model.terminal)
    names, counts = model.states.take(live), np.zeros(len(model.states), np.int64)
    coder: Coder
    if isinstance(given, TileCoding):
        coder, names = _tiles_of(names, given)
    else:
        coder = Function.of(given, names[0])
    size = min(_BLOCK // coder.entries + 1, len(live))
    block, indices, amounts = Rows.blank(size, coder), [], []
    write = coder.writer(block)
    for begin in range(0, len(live), size):
        for row, name in enumerate(names[begin : begin + size]):
            write(name, row)
        states = live[begin : begin + size]
        used = block.amounts[: len(states) * coder.entries].nonzero()[0]
        counts[states] = np.bincount(used // coder.entries, minlength=len(states))
        indices.append(block.indices[used])
        amounts.append(block.amounts[used])
    first = offsets_from(counts).astype(np.int64)
    return Rows(first, np.concatenate(indices), np.concatenate(amounts), coder.size)


def _tiles_of(names: list[Any], coding: TileCoding) -> tuple[Tiles, Any]:
    """With what to write for each name: its numbers, unless `write` is to refuse some name."""
    points: Any = np.empty(0, object)
    with suppress(ValueError):  # nested, or of several lengths
        points = np.array(names).reshape(len(names), -1)
    if points.dtype.kind not in "biuf":
        each = [numbers_in(name) for name in names]
        points = np.array([point for point in each if len(point) == len(each[0])])
    points = points.astype(np.float64)
    tiles = coding.over(points.min(axis=0), points.max(axis=0), lambda: points)
    return tiles, points if len(points) == len(names) and np.isfinite(points).all() else names
