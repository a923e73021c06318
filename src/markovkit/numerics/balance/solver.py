"""Choose between detailed balance, elimination and iteration."""

from functools import partial
from typing import Any

import numpy as np

from markovkit.numerics.arrays import Indices, Integers, Mask
from markovkit.numerics.balance.direct import by_elimination, system_of
from markovkit.numerics.balance.fronts import by_fronts
from markovkit.numerics.balance.iterative import by_iteration
from markovkit.numerics.balance.reversible import detailed_balance
from markovkit.numerics.balance.wide import Wide
from markovkit.numerics.levels import breadth_first
from markovkit.numerics.linear.factoring import sparing_order
from markovkit.numerics.matrices import rows_of
from markovkit.numerics.workers import interruptibly

_THIN = 12  # operations for each entry
_DEAREST = 1e11
_HUB = 50  # times the usual number of ways in and out
# The widest level of a search is about the size of the block that elimination fills in.
_NARROW, _WIDEST = 1500, 12_000
_LARGEST_BAND = 200_000_000  # states times that width, beyond which sparse factors grow large


def balance(moves: Any, classes: Indices) -> Wide | None:
    """Stationary weights, on a scale of its own for each class; None if they cannot be found.

    `moves` is a sorted CSR array of rates with an empty diagonal. Its classes, numbered from 0,
    are closed and communicate.
    """
    if (weights := detailed_balance(moves)) is not None:
        return weights
    size = len(classes)
    degrees = np.diff(moves.indptr) + np.bincount(moves.indices, minlength=size)
    is_hub = degrees > _HUB * degrees.mean()
    hubs_last = np.argsort(is_hub, kind="stable")
    if (weights := by_elimination(moves, hubs_last, _THIN * moves.nnz + 1e6)) is not None:
        return weights
    rest = moves[~is_hub][:, ~is_hub] if is_hub.any() else moves
    _, width = breadth_first(rows_of(rest), np.zeros(rest.shape[0], np.int32))
    if width > _NARROW:
        weights = _iterated(moves, classes)
        if weights is not None or width > _WIDEST:
            return weights
    order = _sparing(rest, is_hub)
    if (weights := by_fronts(moves, order)) is None and _LARGEST_BAND / size < width <= _NARROW:
        weights = _iterated(moves, classes)
    return by_elimination(moves, order, _DEAREST) if weights is None else weights


def _iterated(moves: Any, classes: Indices) -> Wide | None:
    found = by_iteration(moves, classes)
    return None if found is None else found.astype(np.complex128)


def _sparing(rest: Any, is_hub: Mask) -> Integers:
    """Hubs go last, and are kept from the search for an order, which they would make quadratic."""
    order = interruptibly(partial(sparing_order, system_of(rest)), lambda: None)
    return np.append(np.flatnonzero(~is_hub)[order], np.flatnonzero(is_hub))
