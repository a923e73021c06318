"""Arrays by position from what people give: numbers in any container, and sets of states."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, TypeGuard

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.names import Names, listing, plain
from markovkit.numerics.arrays import Floats, Mask
from markovkit.tables.header import title_key
from markovkit.tables.name_text import name_from_text

Labels = Mapping[str, Mask]

_FEW = 8  # names, which are found sooner one by one
TUPLE_HINT = "A tuple is one state; use a list for several."


def is_sparse(given: Any) -> bool:
    return hasattr(given, "tocsr")  # asking SciPy would import it for every dense model


def is_mapping(given: Any) -> TypeGuard[Mapping[Any, Any]]:
    if type(given) is np.ndarray:  # the usual case, which spares an abstract class its slow test
        return False
    return isinstance(given, Mapping) and not is_sparse(given)  # a DOK matrix is a dict


def as_floats(given: Any, what: str) -> Floats:
    """A dense array of real numbers, or an error that says what `what` should have been."""
    if type(given) is np.ndarray and given.dtype == np.float64:
        return given
    if is_mapping(given) or callable(given):
        raise ModelError(f"Give {what} as an array or a list, not as a {type(given).__name__}.")
    try:
        array = np.asarray(given.toarray() if is_sparse(given) else given)
        if array.dtype.kind in "cmM":
            raise TypeError(f"they are {array.dtype}")
        numbers = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(
            f"Cannot read {what} as numbers: {error}. Give real numbers, in rows of equal length."
        ) from None
    return np.where(given.mask, np.nan, numbers) if hasattr(given, "filled") else numbers


def as_array(given: Any, what: str) -> Any:
    """Like `as_floats`, but sparse stays sparse."""
    if not is_sparse(given):
        return as_floats(given, what)
    if given.dtype.kind == "c":
        raise ModelError(f"Cannot read {what} as numbers: they are complex. Give real numbers.")
    if given.dtype == np.float64:
        return given
    # `astype` would first add up repeated entries, in the owner's matrix and in its narrow type.
    wide = given.copy() if given.format in ("csr", "csc", "coo") else given.tocoo(copy=True)
    wide.data = wide.data.astype(np.float64)
    return wide


def axis_labels(given: Any) -> list[list[Any] | None]:
    """For each axis of a data frame or a pandas series, the labels that someone gave it."""
    if hasattr(given, "iloc"):
        return [_unless_counting(axis.tolist()) for axis in given.axes]
    if hasattr(given, "get_columns"):  # Polars, whose rows have no labels
        unnamed = given.columns == [f"column_{at}" for at in range(given.width)]
        return [None, None if unnamed else given.columns]
    return []


def is_labelled_series(given: Any, names: Names) -> bool:
    """Whether `given` is a pandas series that is to be read by name, like a mapping."""
    if not (hasattr(given, "iloc") and given.ndim == 1):
        return False
    if not given.index.is_unique:
        repeated = plain(given.index[given.index.duplicated()][0])
        raise ModelError(f"A series has the label {repeated!r} twice. Give each state once.")
    if axis_labels(given)[0] is not None:
        return True
    return not names.are_positions and all(label in names for label in range(len(given)))


def aligned(given: Any, axes: list[Names | None], what: str) -> Any:
    """Like `as_array`, with each labelled axis put in the order of the model's names."""
    array = as_array(given, what)
    if type(given) is np.ndarray:
        return array
    for axis, (labels, names) in enumerate(zip(axis_labels(given), axes, strict=False)):
        if names is not None and len(names) == array.shape[axis]:
            order = label_order(labels, names, what)
            array = array if order is None else array.take(order, axis)
    return array


def _unless_counting(labels: list[Any]) -> list[Any] | None:
    return None if labels == list(range(len(labels))) else labels


def _text(label: Any) -> str:
    """One missing value makes pandas turn the label 3 into 3.0."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def label_order(labels: list[Any] | None, names: Names, what: str) -> list[int] | None:
    """Where each name stands among the labels; None if they are to be taken as they stand."""
    if labels is None and names.are_positions:
        return None
    # As text, because a header that is read from a file turns the state 3 into "3".
    place = {_text(label): at for at, label in enumerate(labels or range(len(names)))}
    missing = [name for name in names if _text(name) not in place]
    if not missing and len(place) == len(names):
        return [place[_text(name)] for name in names]
    if labels is None or (names.are_positions and len(missing) == len(names)):
        return None
    raise ModelError(
        f"The labels of {what} are {listing(labels)}, but the {names.kind}s are {listing(names)}. "
        "Make them agree, or pass .to_numpy() to go by position."
    )


def select_states(which: Any, states: Names, labels: Labels, *, is_start: bool = False) -> Mask:
    """The mask of a state, a label, a list or set of them, a NumPy array or a predicate."""
    which = _as_mask_if_boolean(which, states)
    if isinstance(which, np.ndarray) and which.dtype.kind not in "OU":
        return _select_by_position(which, len(states))
    if callable(which) and which not in states:
        return np.fromiter((bool(which(state)) for state in states), np.bool_, len(states))
    mask = np.zeros(len(states), np.bool_)
    names = list(which) if _is_several(which, states) else [which]
    _refuse_zeros_and_ones(names, len(states))
    if len(names) > _FEW:
        positions = states.find_all(names)
        mask[positions[positions >= 0]] = True
        others = [names[at] for at in np.flatnonzero(positions < 0)]
    else:
        others = []
        for name in names:
            if (position := states.find(name)) is None:
                others.append(name)
            else:
                mask[position] = True
    suspects = labels if len(others) < len(names) else ()
    both = [label for label in suspects if label in states and mask[states.index(label)]]
    if both:
        raise ModelError(f"{both[0]!r} is both a label and a state. Rename one of them.")
    for name in others:
        if isinstance(name, str) and name in labels:
            mask |= labels[name]
        elif (found := _by_part(name, states, is_start)).any():
            mask |= found
        else:
            raise _unknown(name, states, labels)
    return mask


def _by_part(name: Any, states: Names, is_start: bool) -> Mask:
    """The tuples in which a variable has this value, or the histories that end in this state."""
    if not states.titles:
        # Only the histories of a chain with memory are tuples of length one and longer ones.
        lengths = {len(state) for state in states if type(state) is tuple}
        if 1 not in lengths or len(lengths) == 1:
            return np.zeros(len(states), np.bool_)
        last = slice(None if is_start else -1, None)  # at the start, nothing came before
        return np.array([type(s) is tuple and s[last] == (plain(name),) for s in states])
    columns = states.columns() if isinstance(name, str | int) else {}
    parts = name.split(",") if isinstance(name, str) and name.count("=") > 1 else [name]
    return np.asarray(np.all([_with_value(one, columns, len(states)) for one in parts], axis=0))


def _with_value(name: Any, columns: Mapping[str, Any], count: int) -> Mask:
    """For "wear=dead", or for "dead" alone."""
    title, is_named, text = str(name).partition("=")
    named = [one for one in columns if is_named and title_key(one) == title_key(title)]
    value, found = name_from_text(text) if named else name, {}
    for one in named or columns:
        cells = columns[one]
        cells = cells if isinstance(cells, np.ndarray) else np.fromiter(cells, object)
        if isinstance(value, int | str) and (has_it := np.asarray(cells == value)).any():
            found[one] = has_it
    if len(found) > 1:
        options = " or ".join(repr(f"{one}={value}") for one in found)
        raise ModelError(f"{value!r} is a value of several variables. Write {options}.")
    return next(iter(found.values()), np.zeros(count, np.bool_))


def _unknown(name: Any, states: Names, labels: Labels) -> ModelError:
    hints = [states.suggest(name, labels)]
    if states.titles and not states.is_one_variable:
        example = ",".join(f"{title}={cells[0]}" for title, cells in states.columns().items())
        hints.append(f"Variables pick them too, as in {example!r}.")
    if labels:
        hints.append(f"The labels are {', '.join(map(repr, labels))}.")
    if isinstance(name, tuple) and any(part in states or part in list(labels) for part in name):
        hints.append(TUPLE_HINT)
    kind = "state or label" if labels else "state"
    return ModelError(f"There is no {kind} {plain(name)!r}. {' '.join(hints)}", unmatched=[name])


def number_per_state(given: Any, states: Names, what: str) -> Floats:
    """From an array, a function of the state, or a mapping in which missing states get zero."""
    if is_labelled_series(given, states):
        given = given.to_dict()
    elif isinstance(getattr(given, "states", None), Names) and given.states != states:
        given = {state: number for state, number in given.items() if number}  # another's result
    if is_mapping(given):
        numbers = np.zeros(len(states))
        values = as_floats(list(given.values()), what)
        if values.ndim != 1:
            raise ModelError(f"In {what}, each state must map to one number.")
        numbers[states.index_all(list(given))] = values
        return numbers
    numbers = as_floats([given(state) for state in states] if callable(given) else given, what)
    if numbers.shape != (len(states),):
        raise ModelError(
            f"The shape of {what} is {numbers.shape}, but the model has {len(states)} states. "
            "Give one number for each, or a mapping from states to numbers."
        )
    return numbers.copy()


def start_distribution(start: Any, states: Names, labels: Labels) -> Floats:
    """From a state, several equally likely ones, a mapping to weights or an array of weights."""
    is_array = getattr(start, "shape", ()) != () and np.asarray(start).dtype.kind not in "OU"
    if isinstance(start, Mapping) or is_array or _is_list_of_weights(start, states):
        weights = number_per_state(start, states, "start=")
    else:
        weights = select_states(start, states, labels, is_start=True).astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ModelError(
            f"start= gives state {states[bad[0]]!r} the weight {weights[bad[0]]}. "
            "Weights must be finite and not negative."
        )
    total = weights.sum()
    if total == 0:
        raise ModelError("start= gives no state any weight. Name at least one state.")
    return weights if abs(total - 1) < 1e-14 else weights / total


def _as_mask_if_boolean(which: Any, states: Names) -> Any:
    """Booleans in a list or a series are a mask, though True and False equal the names 1 and 0."""
    if isinstance(which, list):
        are_booleans = which and all(isinstance(item, (bool, np.bool_)) for item in which)
        return np.array(which) if are_booleans else which
    if isinstance(which, np.ndarray) and which.ndim == 0:
        return which.item()
    if hasattr(which, "to_numpy") and which.to_numpy().dtype.kind == "b":
        if is_labelled_series(which, states):
            return number_per_state(which, states, "the mask") != 0
        return which.to_numpy()
    return which


def _refuse_zeros_and_ones(items: Any, count: int) -> None:
    if len(items) == count > 2 and all(isinstance(x, Real) and x in (0, 1) for x in items):
        raise ModelError(
            f"These {count} zeros and ones look like a mask, but numbers pick states 0 and 1. "
            "Give booleans, or list the states."
        )


def _is_several(which: Any, states: Names) -> bool:
    is_collection = isinstance(which, Iterable) and not isinstance(which, (str, bytes, tuple))
    return is_collection and which not in states


def _is_list_of_weights(start: Any, states: Names) -> bool:
    """[0.5, 0.5] and [1, 0, 0] cannot be lists of distinct states."""
    if not (isinstance(start, list) and all(isinstance(item, Real) for item in start)):
        return False
    are_states = all(item in states and type(plain(item)) is type(states[0]) for item in start)
    are_states = are_states and len(set(start)) == len(start)
    if are_states and len(states) == 2 and sorted(start) == [0, 1]:
        raise ModelError(
            f"start={start} could be two weights or two states. "
            "Name one state, or give a mapping from states to weights."
        )
    return len(start) == len(states) and not are_states


def _select_by_position(array: Any, count: int) -> Mask:
    if array.dtype.kind == "b" and array.shape == (count,):
        return np.array(array)
    are_positions = array.dtype.kind in "iu" and array.ndim <= 1
    if array.size and not (are_positions and array.min() >= 0 and array.max() < count):
        raise ModelError(
            f"An array picks states by position, but this one is {array.dtype} of shape "
            f"{array.shape}. Give {count} booleans, or integers from 0 to {count - 1}."
        )
    _refuse_zeros_and_ones(array.ravel(), count)
    mask = np.zeros(count, np.bool_)
    mask[array.astype(np.intp)] = True
    return mask
