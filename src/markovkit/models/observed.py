"""Sequences of observations as users give them: one or many, with blanks where none was made."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.models.names import Names, plain
from markovkit.numerics.arrays import Floats, Integers, Offsets
from markovkit.numerics.trellis.steps import MISSING

LARGEST_VALUE = 1e100


def is_blank(name: Any) -> bool:
    try:
        return bool(name is None or name is np.ma.masked or name != name or name == "")
    except TypeError:  # pandas' NA is neither equal nor unequal to itself
        return True


def items_of(sequence: Any) -> Any:
    if hasattr(sequence, "to_numpy"):
        return sequence.to_numpy()
    return sequence if isinstance(sequence, list | np.ndarray) else list(sequence)


def times_going_back(given: Any) -> tuple[NDArray[Any], bool] | None:
    """What `falling_times` says of the index, if this is a series or a frame of pandas."""
    if not hasattr(given, "iloc"):
        return None
    index = given.index
    if (kind := index.dtype.kind) in "iufMm":
        only_numbers_rows = kind in "iuf" and index.name is None
        if only_numbers_rows or index.is_monotonic_increasing:
            return None
    from markovkit.tables.times import falling_times  # which needs Polars

    return falling_times(index)


def is_sequence(item: Any) -> bool:
    """A tuple is one state, or one observation."""
    return isinstance(item, list | range) or (hasattr(item, "shape") and len(item.shape) > 0)


def sequences_in(seen: Any, columns: int = 1) -> tuple[list[Any], bool]:
    """The sequences, and whether a collection of them was given. A step has so many `columns`."""
    if isinstance(seen, str | Mapping | Set) or not isinstance(seen, Iterable):
        raise ModelError(f"Give a list or an array of observations, or several, not {seen!r:.60}.")
    is_frame, items = hasattr(seen, "columns"), items_of(seen)
    if is_frame and items.shape[1] != columns:
        raise ModelError(f"This frame has {items.shape[1]} columns. Select the {columns} observed.")
    are_many = len(items) > 0 and is_sequence(items[0])
    if are_many and columns > 1:
        first = items_of(items[0])
        are_many = len(first) > 0 and np.ndim(first[0]) > 0
    elif isinstance(items, np.ndarray) and items.shape[1:] == (1,):
        are_many = False
    if are_many and not all(isinstance(item, tuple) or is_sequence(item) for item in items):
        raise ModelError("These are sequences and single observations. Make each sequence a list.")
    if any(map(times_going_back, items if are_many else [seen])):  # answers go by row
        raise ModelError(
            "The index of these observations goes back in time. Sort them, as with "
            ".sort_index(), or give .to_numpy() to keep the rows' own order."
        )
    sequences = [items_of(item) for item in items] if are_many else [items]
    if not all(map(len, sequences)):
        raise ModelError("A sequence is empty. Give each at least one observation.")
    return [s[:, 0] if getattr(s, "shape", ())[1:] == (1,) else s for s in sequences], are_many


def joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def place_of(step: int, first_step: Offsets) -> str:
    number = int(np.searchsorted(first_step, step, "right")) - 1
    return f"Sequence {number}: " * (len(first_step) > 2) + f"Step {step - first_step[number]}"


def codes_of(sequence: Any, names: Names) -> Integers:
    """The position of each observation among the names, or MISSING."""
    if isinstance(sequence, np.ndarray) and sequence.ndim > 1:
        raise ModelError(f"A sequence of symbols has the shape {sequence.shape}. Give a flat one.")
    if type(sequence) is np.ndarray and sequence.dtype.kind in "iuf":
        is_plain = sequence.dtype.kind != "f" and names.are_positions
        if is_plain and sequence.min() >= 0 and sequence.max() < len(names):
            return sequence if sequence.dtype.kind == "i" else sequence.astype(np.int32)
        distinct = np.unique(sequence)
        if all(value in names or is_blank(value) for value in distinct.tolist()):
            return names.find_all(distinct.tolist())[np.searchsorted(distinct, sequence)]
    items = sequence.tolist() if isinstance(sequence, np.ndarray) else sequence
    codes = names.find_all(items)
    for step in np.flatnonzero(codes == MISSING).tolist():
        if not is_blank(name := plain(items[step])):
            raise ModelError(
                f"Step {step}: the observation {name!r:.60} is impossible, since the model does "
                f"not know it. {names.suggest(name)} Write None for one that is missing."
            )
    return codes


def values_of(sequence: Any, columns: int | None = None) -> Floats:
    """Measurements [step, column], with NaN for a blank."""
    try:
        if isinstance(sequence, np.ma.MaskedArray):
            sequence = np.ma.filled(sequence.astype(np.float64), np.nan)
        try:
            values = np.asarray(sequence, np.float64)
        except (TypeError, ValueError):  # a blank may stand for a whole step
            blank = np.full(columns, np.nan) if columns and columns > 1 else np.nan
            rows = [blank if not is_sequence(row) and is_blank(row) else row for row in sequence]
            values = np.asarray(rows, np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"Gaussian observations are numbers, or None ({error}).") from None
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or columns not in (None, values.shape[1]):
        raise ModelError(
            f"The observations have the shape {values.shape}. Give [step, column], with "
            f"{columns or 'the same'} column{'s' * (columns != 1)} throughout."
        )
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_VALUE:
        step, column = np.argwhere(np.abs(values) > LARGEST_VALUE)[0]
        raise ModelError(
            f"Step {step}: the observation {values[step, column]:g} is impossible. Give a number "
            f"within +-{LARGEST_VALUE:g}, or NaN for one that is missing."
        )
    return values
