"""The array types that kernels are compiled for, and small operations on offsets."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.int32]  # of states, actions, pairs and rows
Offsets: TypeAlias = NDArray[np.int64]  # where each group starts in a longer array
Integers: TypeAlias = NDArray[np.integer[Any]]

MAX_INDEX = 2**31 - 2
_HUGE_PAGE = 2**21  # bytes


def frozen(array: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """A contiguous, read-only view. Any other layout would compile each kernel again."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def thawed(array: NDArray[Any]) -> NDArray[Any]:
    """A writable view of a `frozen` array, for the one who made it."""
    view = array.view()
    view.setflags(write=True)
    return view


def paged(size: int, dtype: DTypeLike, make: Any = np.empty) -> NDArray[Any]:
    """A new array. A large one lies on whole huge pages, which NumPy asks Linux for from 4 MiB on.

    For an array that is written once, the faults on small pages cost more than the writing.
    """
    if size < _HUGE_PAGE // 16:
        return make(size, dtype)  # type: ignore[no-any-return]
    length = size * np.dtype(dtype).itemsize
    room: NDArray[np.uint8] = make(length + 2 * _HUGE_PAGE, np.uint8)
    return room[-room.ctypes.data % _HUGE_PAGE :][:length].view(dtype)


def offsets_from(sizes: Integers | Mask) -> Offsets:
    """Where each of the groups with these sizes starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def spread_sample(count: int, most: int) -> Offsets:
    """All places, or so many in steps of the golden ratio, which fall in with no pattern."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * ((5**0.5 - 1) / 2) % 1 * count).astype(np.int64)


def row_indices(offsets: Integers) -> Indices:
    """The group that each item belongs to."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def gather_ranges(offsets: Integers, groups: Integers) -> tuple[Offsets, Offsets]:
    """The items of these groups end to end, and the offsets of the groups among them."""
    sizes = offsets[groups + 1] - offsets[groups]
    packed = offsets_from(sizes)
    return np.repeat(offsets[groups] - packed[:-1], sizes) + np.arange(packed[-1]), packed


def largest_magnitude(array: Floats) -> float:
    return float(max(array.max(initial=0.0), -array.min(initial=0.0)))


class Permutation(NamedTuple):
    states: Indices  # in their new order
    rank: Indices  # each state's place in it

    @classmethod
    def of(cls, states: Integers) -> "Permutation":
        rank = np.empty(len(states), np.int32)
        rank[states] = np.arange(len(states), dtype=np.int32)
        return cls(frozen(states, np.int32), frozen(rank, np.int32))

    def apply(self, by_state: NDArray[Any]) -> NDArray[Any]:
        return by_state.take(self.states) if len(self.states) else by_state

    def place_of(self, states: Integers) -> Integers:
        return self.rank[states] if len(self.rank) else states

    def restore(self, in_order: NDArray[Any]) -> NDArray[Any]:
        return in_order.take(self.rank) if len(self.rank) else in_order


IDENTITY = Permutation.of(np.zeros(0, np.int32))  # it lists no states, and so costs nothing
