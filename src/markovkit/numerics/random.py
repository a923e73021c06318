"""Random numbers, and draws from weighted rows, as steps for kernels to inline.

A stream is one 64-bit counter (SplitMix64), so each episode can have its own at no cost:

    stream = open_stream(key, episode)
    stream, bits = draw(stream)
    outcome, _ = pick(slots, row_of(pairs, pair), bits)

Rows are drawn from by the alias method; normal and gamma draws follow Marsaglia and Tsang (2000).
"""

from math import erfc, exp, log, pi, sqrt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Floats, Indices, Integers, Offsets, frozen
from markovkit.numerics.jit import allocating_kernel, inline, prefetch, u32, u64
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map, partition

Words: TypeAlias = NDArray[np.uint64]

# The columns of an alias table. The last holds the bits in which a slot's alias differs from it.
_THRESHOLD, _ALIAS_LINK, _OWN_LINK, _ITEM_CHANGE = range(4)
_SIZE_BITS = 31  # a row is one word: its first item, and below that its size
_STRIDE = 0x9E3779B97F4A7C15  # from one count of a stream to the next
_CACHE_LINE = 64
_BELOW_ONE = 1 - 2.0**-53
_LAYERS, _TAIL = 256, 3.654152885361009  # with the tail from here, the last layer ends at the top


@inline
def _scramble(word: Any) -> Any:
    word = u64((word ^ (word >> u64(30))) * u64(0xBF58476D1CE4E5B9))
    word = u64((word ^ (word >> u64(27))) * u64(0x94D049BB133111EB))
    return word ^ (word >> u64(31))


@inline
def draw(stream: Any) -> tuple[Any, Any]:
    """The stream moved on, and 64 random bits."""
    stream = u64(stream + u64(_STRIDE))
    return stream, _scramble(stream)


def skipped(streams: Words, draws: Integers) -> Words:
    """The streams as they will be after so many draws."""
    return streams + draws.astype(np.uint64) * np.uint64(_STRIDE)


@inline
def open_stream(key: Any, number: Any) -> Any:
    return _scramble(draw(u64(key) ^ _scramble(u64(number)))[1])


@inline
def uniform(bits: Any) -> Any:
    """A number in [0, 1)."""
    return (bits >> u64(11)) * 2.0**-53


@inline
def below(count: Any, bits: Any) -> Any:
    """An unsigned number below `count`: the upper word of the product of the two."""
    carry = ((bits & u64(0xFFFFFFFF)) * u64(count)) >> u64(32)
    return ((bits >> u64(32)) * u64(count) + carry) >> u64(32)


@inline
def row_at(offsets: Offsets, group: Any) -> Any:
    first = u64(offsets[u32(group)])
    return (first << u64(_SIZE_BITS)) | (u64(offsets[u32(group + 1)]) - first)


@inline
def row_of(pairs: Pairs, pair: Any) -> Any:
    return row_at(pairs.first_outcome, pairs.row_of_pair[u32(pair)])


@inline
def size_of(row: Any) -> Any:
    return row & u64(2**_SIZE_BITS - 1)


@inline
def _slot(row: Any, bits: Any) -> Any:
    return (row >> u64(_SIZE_BITS)) + below(size_of(row), bits)


@inline
def pick(slots: Words, row: Any, bits: Any) -> tuple[Any, Any]:
    """An item of a row that is not empty, and its link. Any row takes one look at one slot."""
    slot = _slot(row, bits)
    # A shift and an index, since a mask is compiled to a branch that cannot be predicted.
    is_own = u64(u64(bits * size_of(row)) < slots[slot, _THRESHOLD])
    change = slots[slot, _ITEM_CHANGE] >> (u64(63) * is_own)
    return slot ^ change, slots[slot, u64(_ALIAS_LINK) + is_own]


@inline
def prepare_pick(slots: Words, row: Any, stream: Any) -> None:
    """Send for the slot that the stream's next draw will need, and do not wait for it."""
    prefetch(slots, _slot(row, draw(stream)[1]) * u64(4))  # a slot is four words


def alias_table(
    offsets: Integers, weights: Floats, links: Integers, threads: int | None = None
) -> Words:
    """The slots from which `pick` draws each row's items in proportion to their weights."""
    words = np.empty(4 * len(weights) + _CACHE_LINE // 8, np.uint64)
    gap = -words.ctypes.data % _CACHE_LINE // 8  # so that no slot lies across two lines
    slots = words[gap : gap + 4 * len(weights)].reshape(-1, 4)
    rows = frozen(offsets, np.int64), frozen(weights, np.float64), frozen(links, np.uint64)
    parallel_map(_fill, partition(offsets, threads), *rows, slots)
    return frozen(slots, np.uint64)


def outcome_table(pairs: Pairs, threads: int | None = None) -> Words:
    """The alias table of a model. An outcome links to the row of its target's first pair.

    So a step of a chain waits for memory only once, and an empty link means a terminal state.
    """
    rows = pairs.row_of_pair[pairs.first_pair[:-1]]
    first = pairs.first_outcome[rows]
    links = (first << _SIZE_BITS | pairs.first_outcome[rows + 1] - first).view(np.uint64)
    return alias_table(pairs.first_outcome, pairs.probabilities, links[pairs.targets], threads)


@allocating_kernel
def _fill(
    begin: int, end: int, offsets: Offsets, weights: Floats, links: Words, slots: Words
) -> None:
    """Walker's method: each item that is lighter than the mean is topped up from a heavier one."""
    longest = 0
    for row in range(begin, end):
        longest = max(longest, offsets[row + 1] - offsets[row])
    shares, order = np.empty(longest), np.empty(longest, np.int32)
    for row in range(begin, end):
        first, size, total = offsets[row], offsets[row + 1] - offsets[row], 0.0
        for at in range(size):
            total += weights[u64(first + at)]
        scale = size / total
        for at in range(size):
            shares[at] = weights[u64(first + at)] * scale
        heavy = _put_light_first(shares, order, size)
        for place in range(size):
            # A heavy item that has become light is next in line. What rounding leaves over at the
            # end of the row is its own alias, so no draw can leave the row.
            own, donor = u32(order[place]), u32(order[min(max(heavy, place), size - 1)])
            heavy = max(heavy, place + 1)
            item, alias = u64(first + own), u64(first + donor)
            slots[item, _THRESHOLD] = u64(min(max(shares[own], 0.0), _BELOW_ONE) * 2.0**64)
            slots[item, _OWN_LINK] = links[item]
            slots[item, _ALIAS_LINK] = links[alias]
            slots[item, _ITEM_CHANGE] = item ^ alias
            shares[donor] = (shares[donor] + shares[own]) - 1
            heavy += own != donor and shares[donor] < 1 and heavy < size - 1


@inline
def _put_light_first(shares: Floats, order: Indices, size: int) -> int:
    """List the items in `order`, and say where the heavy ones start."""
    light, heavy = 0, size - 1
    for at in range(size):
        order[u32(light)] = order[u32(heavy)] = at
        light += shares[at] < 1
        heavy -= shares[at] >= 1
    return light


def _ziggurat() -> tuple[Floats, Floats]:
    """The widths and floors of boxes of equal area that cover the bell. The first has the tail."""
    floor = exp(-(_TAIL**2) / 2)
    area = _TAIL * floor + sqrt(pi / 2) * erfc(_TAIL / sqrt(2))
    widths, floors = [area / floor, _TAIL], [0.0, floor]
    while len(widths) < _LAYERS:
        floors.append(floors[-1] + area / widths[-1])
        widths.append(sqrt(-2 * log(floors[-1])))
    return np.array([*widths, 0.0]), np.array([*floors, 1.0])


_WIDTHS, _FLOORS = _ziggurat()


@inline
def normal(stream: Any) -> tuple[Any, float]:
    """A point in a random box. Nearly always it is under the next box, and so under the bell."""
    while True:
        stream, bits = draw(stream)
        layer = bits & u64(_LAYERS - 1)
        point = (2 * uniform(bits) - 1) * _WIDTHS[layer]
        if abs(point) < _WIDTHS[layer + u64(1)]:
            return stream, point
        if layer == 0:
            stream, far = _tail(stream)
            return stream, far if point > 0 else -far
        stream, bits = draw(stream)
        floor, ceiling = _FLOORS[layer], _FLOORS[layer + u64(1)]
        if floor + uniform(bits) * (ceiling - floor) < exp(-point * point / 2):
            return stream, point


@inline
def _tail(stream: Any) -> tuple[Any, float]:
    while True:
        stream, bits = draw(stream)
        excess = -log(1 - uniform(bits)) / _TAIL
        stream, bits = draw(stream)
        if excess * excess < -2 * log(1 - uniform(bits)):
            return stream, _TAIL + excess


@inline
def gamma(shape: float, stream: Any) -> tuple[Any, float]:
    """The cube of a normal draw, thinned by rejection. The shape is at least 1."""
    centre = shape - 1 / 3
    scale = 1 / sqrt(9 * centre)
    while True:
        stream, point = normal(stream)
        stream, bits = draw(stream)
        root, level, square = 1 + scale * point, 1 - uniform(bits), point * point
        cube = root * root * root
        if cube > 0 and (
            level < 1 - 0.0331 * square * square
            or log(level) < square / 2 + centre * (1 - cube + log(cube))
        ):
            return stream, centre * cube
