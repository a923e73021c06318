"""The array types that kernels are compiled for, and small operations on offsets."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.int32]  # of states, actions, pairs and rows
Offsets: TypeAlias = NDArray[np.int64]  # where each group starts in a longer array
Integers: TypeAlias = NDArray[np.integer[Any]]

MAX_INDEX = 2**31 - 2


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


def offsets_from(sizes: Integers) -> Offsets:
    """Where each of the groups with these sizes starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def group_of_each(offsets: Integers) -> Indices:
    """The group that each item belongs to."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def members(offsets: Integers, groups: Integers) -> tuple[Offsets, Offsets]:
    """The items of these groups end to end, and the offsets of the groups among them."""
    sizes = offsets[groups + 1] - offsets[groups]
    packed = offsets_from(sizes)
    return np.repeat(offsets[groups] - packed[:-1], sizes) + np.arange(packed[-1]), packed


def largest_magnitude(array: Floats) -> float:
    return float(max(array.max(initial=0.0), -array.min(initial=0.0)))
