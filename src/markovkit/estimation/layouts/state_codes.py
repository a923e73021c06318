"""Number a log's states in sorted order, so that the order of its rows changes nothing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.log import UNKNOWN
from markovkit.models.names import Names, all_plain
from markovkit.models.observed import is_blank
from markovkit.numerics.arrays import Indices, Mask
from markovkit.numerics.jit import kernel, u32

_DECIMAL = re.compile(r"-?[0-9]*[.,][0-9]+(e[-+]?[0-9]+)?")
_MOST_GRADES = 30


def are_measurements(names: Names) -> bool:
    """Whether these are many numbers with decimals, which were hardly meant to be names."""
    if len(names) <= _MOST_GRADES or names.are_positions:
        return False
    some = names[:: len(names) // 1000 + 1]
    return 2 * sum(bool(_DECIMAL.fullmatch(str(name))) for name in some) > len(some)


def code_array(values: NDArray[Any], *, overwrite: bool = False) -> tuple[Names, Indices]:
    if isinstance(values, np.ma.MaskedArray):
        codes = np.full(len(values), UNKNOWN, np.int32)
        states, codes[~np.ma.getmaskarray(values)] = code_array(values.compressed())
        return states, codes
    if values.dtype.kind in "iu" and len(values):
        return _code_integers(values, overwrite)
    if values.dtype.kind != "f":
        return code_objects(values.tolist())
    distinct, inverse = np.unique(values, return_inverse=True)
    names = [int(value) if value.is_integer() else value for value in distinct.tolist()]
    states, positions = _in_order(names)
    return states, positions[inverse]


def code_objects(values: Sequence[Any]) -> tuple[Names, Indices]:
    code_of: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_of.__getitem__, values), np.int32, len(values))
    except TypeError as error:
        raise ModelError(
            f"A state must be hashable ({error}). Give a list of states, or a list of such lists."
        ) from None
    states, positions = _in_order(all_plain(code_of))
    return states, positions[codes]


def _in_order(names: Sequence[Any]) -> tuple[Names, Indices]:
    """The names that are not blank, sorted, and where each went."""
    positions = np.full(len(names), UNKNOWN, np.int32)
    kept = list(range(len(names)))
    if not set(map(type, names)) <= {int, str} or "" in names:  # or else none is blank
        kept = [at for at in kept if not is_blank(names[at])]
    try:
        kept = sorted(kept, key=names.__getitem__)
    except TypeError:
        kept.sort(key=lambda at: _mixed_key(names[at]))
    positions[kept] = np.arange(len(kept))
    return Names([names[at] for at in kept]), positions


def _code_integers(values: NDArray[Any], overwrite: bool) -> tuple[Names, Indices]:
    low, high = int(values.min()), int(values.max())
    if low < 0 or high > min(2 * len(values) + 1000, 2**31 - 2):
        distinct = np.unique(values)
        return Names(distinct.tolist()), np.searchsorted(distinct, values).astype(np.int32)
    is_seen = np.zeros(high + 1, np.bool_)
    codes = values.astype(np.int32, copy=not overwrite)
    _mark(codes, is_seen)
    if is_seen.all():
        return Names(range(high + 1)), codes
    _renumber(codes, is_seen.cumsum(dtype=np.int32) - 1)
    return Names(np.flatnonzero(is_seen).tolist()), codes


@kernel
def _mark(codes: Indices, is_seen: Mask) -> None:
    for code in codes:
        is_seen[u32(code)] = True


@kernel
def _renumber(codes: Indices, positions: Indices) -> None:
    for at in range(len(codes)):
        codes[at] = positions[u32(codes[at])]


def _mixed_key(name: Any) -> tuple[bool, Any]:
    return (False, name) if isinstance(name, Real) else (True, str(name))
