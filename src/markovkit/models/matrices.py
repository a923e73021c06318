"""Drafts from dense or sparse arrays."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.assembly import NamingOptions
from markovkit.models.draft import Draft
from markovkit.models.names import Names, plain
from markovkit.models.rewards import Reward
from markovkit.models.selection import as_floats, number_per_state
from markovkit.numerics.arrays import Floats, Integers, group_of_each, offsets_from


def square_draft(transitions: Any, rewards: Any, options: NamingOptions) -> Draft:
    matrix = _as_array(transitions, "the transitions")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise _wrong_shape("transitions", matrix, "[state, next state], a square matrix")
    draft = _draft(matrix, np.arange(matrix.shape[0]), options)
    return with_rewards(draft, rewards, options)


def cube_draft(transitions: Any, rewards: Any, options: NamingOptions) -> Draft:
    cube = _as_array(transitions, "the transitions")
    if cube.ndim != 3 or cube.shape[0] != cube.shape[2]:
        form = "[state, action, next state]. For a matrix per action, use MDP.from_action_matrices"
        raise _wrong_shape("transitions", cube, form)
    n_states, n_actions, _ = cube.shape
    state_of_pair, action_of_pair = np.indices((n_states, n_actions)).reshape(2, -1)
    draft = _draft(cube.reshape((n_states * n_actions, n_states)), state_of_pair, options)
    draft = replace(draft, actions=Names(range(n_actions), "action"), action_of_pair=action_of_pair)
    return with_rewards(draft, rewards, options)


def action_matrices_draft(matrices: Any, rewards: Any, options: NamingOptions) -> Draft:
    if isinstance(matrices, Mapping):
        options.setdefault("actions", list(matrices))
        matrices = list(matrices.values())
    stacked, n_actions = _stack(matrices, "transitions")
    n_states = stacked.shape[1]
    action_of_pair, state_of_pair = np.indices((n_actions, n_states)).reshape(2, -1)
    draft = _draft(stacked, state_of_pair, options)
    draft = replace(draft, actions=Names(range(n_actions), "action"), action_of_pair=action_of_pair)

    def read(given: Any) -> Reward:
        if not _is_list_of_matrices(given):
            return _by_state_and_action(given, draft)
        per_outcome, _ = _stack(given, "rewards")
        if per_outcome.shape != stacked.shape:
            raise ModelError(f"Give {n_actions} reward matrices of shape {n_states, n_states}.")
        return _by_pair(per_outcome, draft)

    return with_rewards(draft, rewards, options, read)


def pairs_draft(
    transitions: Any, rewards: Any, state_of_pair: Any, action_of_pair: Any, options: NamingOptions
) -> Draft:
    matrix = _as_array(transitions, "the transitions")
    if matrix.ndim != 2:
        raise _wrong_shape("transitions", matrix, "[pair, next state]")
    n_pairs, n_states = matrix.shape
    states = _state_names(n_states, options)
    draft = _draft(matrix, _positions(state_of_pair, states, n_pairs), options)
    if (names := options.pop("actions", None)) is not None:
        actions = Names.checked(names, "action")
    elif action_of_pair is None or _are_integers(action_of_pair):
        actions = None
    else:
        actions = Names(list(dict.fromkeys(map(plain, action_of_pair))), "action")
    if action_of_pair is None:
        action_of_pair = _rank_within_state(draft.state_of_pair)
    if actions is None:
        actions = Names(range(int(np.max(action_of_pair, initial=-1)) + 1), "action")
    positions = _positions(action_of_pair, actions, n_pairs)
    draft = replace(draft, actions=actions, action_of_pair=positions)
    return with_rewards(draft, rewards, options, lambda given: _by_pair(given, draft))


def with_rewards(
    draft: Draft, rewards: Any, options: NamingOptions, read: Callable[[Any], Reward] | None = None
) -> Draft:
    """Attach one reward, or a mapping of named ones. A mapping to numbers is by state."""

    def is_by_state(given: Any) -> bool:
        return isinstance(given, Mapping) and all(isinstance(x, Real) for x in given.values())

    def reward_from(given: Any) -> Reward:
        if callable(given) or is_by_state(given):
            return Reward(of_state=number_per_state(given, draft.states, "the rewards"))
        return read(given) if read else _by_state_and_action(given, draft)

    if rewards is None:
        return replace(draft, rewards={})
    if not isinstance(rewards, Mapping) or is_by_state(rewards):
        rewards = {"cost" if options.get("costs") else "reward": rewards}
    return replace(draft, rewards={str(key): reward_from(given) for key, given in rewards.items()})


def _by_state_and_action(given: Any, draft: Draft) -> Reward:
    array, n_states = _as_array(given, "the rewards"), len(draft.states)
    shape, index = (n_states,), (draft.state_of_pair,)
    if array.shape == shape:
        return Reward(of_state=_entries(array, np.arange(n_states)))
    forms = f"{shape} by state"
    if draft.action_of_pair is not None:
        shape, index = (*shape, len(draft.actions)), (*index, draft.action_of_pair)  # type: ignore[assignment]
        if array.shape == shape:
            return Reward(of_pair=_entries(array, *index))
        forms += f", {shape} by state and action"
    if array.shape != (*shape, n_states):
        raise _wrong_shape(
            "rewards", array, f"{forms}, or {(*shape, n_states)} with the next state"
        )
    pair = group_of_each(draft.first_outcome)
    return Reward(of_outcome=_entries(array, *(axis[pair] for axis in index), draft.targets))


def _by_pair(given: Any, draft: Draft) -> Reward:
    array = _as_array(given, "the rewards")
    n_pairs, n_states = len(draft.state_of_pair), len(draft.states)
    if array.shape == (n_pairs,):
        return Reward(of_pair=array.toarray() if _is_sparse(array) else array)
    if array.shape == (n_pairs, n_states):
        return Reward(of_outcome=_entries(array, group_of_each(draft.first_outcome), draft.targets))
    form = f"({n_pairs},) by pair, or {n_pairs, n_states} with the next state"
    raise _wrong_shape("rewards", array, form)


def _draft(matrix: Any, state_of_pair: Integers, options: NamingOptions) -> Draft:
    states = _state_names(matrix.shape[1], options)
    if _is_sparse(matrix):
        rows = matrix.tocsr()
        return Draft(states, state_of_pair, rows.indptr, rows.indices, rows.data)
    present = matrix != 0
    targets = np.broadcast_to(np.arange(len(states), dtype=np.int32), matrix.shape)[present]
    first_outcome = offsets_from(np.count_nonzero(present, axis=1))
    return Draft(states, state_of_pair, first_outcome, targets, matrix[present])


def _state_names(count: int, options: NamingOptions) -> Names:
    given = options.get("states")
    if not isinstance(given, Names) or len(given) != count:
        given = Names(range(count)) if given is None else Names.checked(given, "state", count)
        options["states"] = given
    return given


def _is_sparse(given: Any) -> bool:
    return hasattr(given, "tocsr")  # asking SciPy would import it for every dense model


def _as_array(given: Any, what: str) -> Any:
    if _is_sparse(given):
        return given.astype(np.float64, copy=False)
    return as_floats(given, what)


def _entries(array: Any, *index: Integers) -> Floats:
    if not _is_sparse(array):
        return np.asarray(array[index])
    from scipy.sparse import coo_array, csr_array

    if array.ndim == 1:
        return np.asarray(array.toarray()[index])
    *leading, columns = array.shape
    rows = csr_array(coo_array(array).reshape((-1, columns)))
    wanted = np.ravel_multi_index(index[:-1], leading), index[-1]
    return np.asarray(rows[wanted]) if len(index[0]) else np.zeros(0)


def _is_list_of_matrices(given: Any) -> bool:
    if isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        return len(given) > 0 and _as_array(given[0], "the rewards").ndim == 2
    return bool(np.ndim(given) == 3)


def _stack(matrices: Any, what: str) -> tuple[Any, int]:
    """One matrix [action x state, next state], and the number of actions."""
    arrays = [_as_array(matrix, f"the {what}") for matrix in matrices]
    if not arrays:
        raise ModelError("The model is empty. Give a matrix for at least one action.")
    for action, array in enumerate(arrays):
        if array.shape != arrays[0].shape[:1] * 2:
            form = "[state, next state], square and of one size for all actions"
            raise _wrong_shape(f"{what} of action {action}", array, form)
    if any(map(_is_sparse, arrays)):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(array) for array in arrays], format="csr"), len(arrays)
    return np.concatenate(arrays), len(arrays)


def _are_integers(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.dtype.kind in "iu"
    return all(isinstance(item, int | np.integer) for item in given)


def _positions(given: Any, names: Names, n_pairs: int) -> Integers:
    """An integer array is by position. So is a list of integers, unless they are all names."""
    keyword = f"{names.kind}_of_pair"
    if not hasattr(given, "__len__") or len(given) != n_pairs or getattr(given, "ndim", 1) != 1:
        raise ModelError(f"{keyword} must have one entry for each of the {n_pairs} rows.")
    by_position = isinstance(given, np.ndarray) or names.are_positions
    if not (_are_integers(given) and (by_position or not all(name in names for name in given))):
        return np.array([names.index(name) for name in given], np.int64)
    positions = np.asarray(given, np.int64)
    if n_pairs and not 0 <= positions.min() <= positions.max() < len(names):
        row = int(np.argmax((positions < 0) | (positions >= len(names))))
        raise ModelError(
            f"{keyword}[{row}] is {positions[row]}, but the {names.kind}s are numbered from 0 to "
            f"{len(names) - 1}."
        )
    return positions


def _rank_within_state(state_of_pair: Integers) -> Integers:
    counts = np.bincount(state_of_pair)
    ranks: Integers = np.arange(len(state_of_pair)) - np.repeat(offsets_from(counts)[:-1], counts)
    if (state_of_pair[1:] < state_of_pair[:-1]).any():
        ranks[np.argsort(state_of_pair, kind="stable")] = ranks.copy()
    return ranks


def _wrong_shape(what: str, array: Any, expected: str) -> ModelError:
    if 0 in array.shape and what == "transitions":
        return ModelError("The model is empty. Give it at least one state.")
    return ModelError(f"The {what} have shape {array.shape}, but should be {expected}.")
