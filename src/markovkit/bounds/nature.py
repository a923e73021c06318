"""Nature's best reply within an ambiguity set (Nilim and El Ghaoui 2005).

It fills the outcomes in the order of their values, so all below a pivot get their most and all
above their least. Ours never sorts: one pass checks the last pivot, and quickselect finds
a new one. What is left for the pivot counts as nothing if it is within rounding of that.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.models.uncertainty import Ambiguity
from markovkit.numerics.arrays import Floats, Indices, frozen
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.jit import i64, inline, kernel, subroutine, u32, u64
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map

NOTHING = frozen([], np.float64)


class Nature(NamedTuple):
    """The arrays of an `Ambiguity`. It seeks the least mean if `side` is 1, and the most if -1."""

    lower: Floats
    room: Floats
    spare: Floats
    loose: Floats
    least_scale: float  # of the roundings in `spare`
    side: float

    @classmethod
    def of(cls, sets: Ambiguity, side: float) -> "Nature":
        lower, room, spare, loose = (frozen(x, np.float64) for x in sets[1:5])
        return cls(lower, room, spare, loose, float(sets.is_typed), side)

    def with_rows(self, chances: Floats, count: int) -> "Nature":
        """With so many more rows, which hold these chances and leave it no choice."""
        none = np.zeros(count)
        more = chances, 0 * chances, none, none[: count * bool(len(self.loose))]
        arrays = (frozen(np.append(*x), np.float64) for x in zip(self[:4], more, strict=True))
        return Nature._make((*arrays, *self[4:]))

    def rounding(self, pairs: Pairs) -> float:
        """Of a mean, relative to its terms and to the pivot's value times `spare`."""
        return (16 * pairs.longest_row() + 32) * ROUNDOFF

    def means(
        self, pairs: Pairs, values: Floats, paid: Floats = NOTHING, chances: Floats | None = None
    ) -> Floats:
        """Of `paid` by outcome plus the next state's value, by pair. It fills in any `chances`."""
        means, pivots = np.empty(pairs.n_pairs), np.zeros(pairs.n_pairs, np.int32)
        given = frozen(paid, np.float64), 1.0, frozen(values, np.float64)
        results = pivots, means, np.empty(0) if chances is None else chances

        def in_block(begin: int, end: int) -> None:
            replies(begin, end, pairs, self, *given, *results, np.empty(pairs.longest_row()))

        parallel_map(in_block, pairs.blocks())
        return means


@kernel
def replies(
    begin: int,
    end: int,
    pairs: Pairs,
    nature: Nature,
    paid: Floats,
    discount: float,
    values: Floats,
    pivots: Indices,
    means: Floats,
    chances: Floats,
    keys: Floats,
) -> float:
    """Returns the most by which a pivot's value times `spare` exceeds its mean, as a factor."""
    worst, factor = 0.0, nature.side * discount
    for pair in range(u64(pairs.first_pair[begin]), u64(pairs.first_pair[end])):
        row = u32(pairs.row_of_pair[pair])
        first, count = extent(pairs, row)
        size = 0.0
        for at in range(count):
            keys[at] = factor * values[u32(pairs.targets[first + at])]
            size += abs(keys[at])
        if len(paid):
            for at in range(count):
                keys[at] += nature.side * paid[first + at]
        elif size == 0 and not len(chances):  # no value has come so far yet
            means[pair] = 0.0
            continue
        mean, pivots[pair], extra = least_mean(nature, row, first, count, keys, pivots[pair])
        means[pair] = nature.side * mean
        if (abs(keys[u32(pivots[pair])]) * nature.spare[row] > worst * abs(mean)) & (extra > 0):
            worst = abs(keys[u32(pivots[pair])] * nature.spare[row] / mean)
        if len(chances):
            write_reply(nature, row, first, count, keys, pivots[pair], extra, chances)
    return worst


@inline
def extent(pairs: Pairs, row: Any) -> tuple[Any, Any]:
    """Where a row's outcomes begin, and how many they are."""
    first = pairs.first_outcome[u32(row)]
    return u64(first), u64(pairs.first_outcome[u32(row + 1)] - first)


@inline
def least_mean(
    nature: Nature, row: Any, first: Any, count: Any, keys: Floats, hint: Any
) -> tuple[float, int, float]:
    """The least mean of the keys, its pivot, and what that and its equals get beyond `lower`."""
    if not count:
        return 0.0, 0, 0.0
    spare, pivot, under, over = nature.spare[row], i64(hint), -np.inf, np.inf
    noise = 4 * ROUNDOFF * i64(count) * max(spare, nature.least_scale)
    while True:
        level, mean, filled, tied = keys[u32(pivot)], 0.0, 0.0, 0.0
        for at in range(count):
            key, room = keys[at], nature.room[first + at]
            taken = room if key < level else 0.0
            tied += room if key == level else 0.0
            filled, mean = filled + taken, mean + (nature.lower[first + at] + taken) * key
        extra = spare - filled
        if (-noise <= extra) & (extra <= tied + noise):
            break
        under, over = (under, level) if extra < 0 else (level, over)
        other = _middle_one(count, keys, under, over)
        if other < 0:
            break
        pivot = other
    # Limits as typed need not add up exactly, but only an outcome that can be cut off shows it.
    if nature.lower[first + u64(pivot)] > 0:
        noise = 0.0
    extra = min(extra, tied) if extra > noise else 0.0
    if len(nature.loose):
        mean += nature.loose[row] * keys[_lowest(count, keys)]
    return mean + extra * level, pivot, extra


@inline
def write_reply(
    nature: Nature,
    row: Any,
    first: Any,
    count: Any,
    keys: Floats,
    pivot: Any,
    extra: float,
    chances: Floats,
) -> None:
    """The chances behind what `least_mean` found."""
    if not count:
        return
    level, tied = keys[u32(pivot)], 0.0
    for at in range(count):
        tied += nature.room[first + at] if keys[at] == level else 0.0
    share = extra / tied if extra else 0.0
    for at in range(count):
        taken = 1.0 if keys[at] < level else share if keys[at] == level else 0.0
        chances[first + at] = nature.lower[first + at] + taken * nature.room[first + at]
    if len(nature.loose):
        chances[first + _lowest(count, keys)] += nature.loose[row]


@subroutine
def _middle_one(count: Any, keys: Floats, under: float, over: float) -> int:
    """Of the keys strictly between the two, in their stored order; -1 if there is none."""
    left = 0
    for at in range(count):
        left += (under < keys[at]) & (keys[at] < over)
    left //= 2
    for at in range(count):
        left -= (under < keys[at]) & (keys[at] < over)
        if left < 0:
            return int(i64(at))
    return -1


@inline
def _lowest(count: Any, keys: Floats) -> Any:
    lowest = u64(0)
    for at in range(count):
        lowest = at if keys[at] < keys[lowest] else lowest
    return lowest
