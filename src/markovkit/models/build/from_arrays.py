"""Drafts from dense or sparse arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.assembly import NamingOptions, named_ends
from markovkit.models.build.coerce import (
    aligned,
    as_array,
    as_floats,
    axis_labels,
    is_mapping,
    is_sparse,
    label_order,
    number_per_state,
)
from markovkit.models.build.draft import NO_ACTION, Draft
from markovkit.models.build.packer import Packer
from markovkit.models.build.reward_arrays import by_pair, by_state_and_action, entries, with_rewards
from markovkit.models.build.timing import by_name, with_durations, with_reward_rates
from markovkit.models.names import Names, all_plain, listing, renamed
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import (
    MAX_INDEX,
    Floats,
    Indices,
    Integers,
    Mask,
    Offsets,
    frozen,
)
from markovkit.numerics.jit import i64, kernel, u64
from markovkit.numerics.read_only import changed

_ROOM = 2**25  # entries that are set aside at first for a dense matrix, most of which may be 0


def square_draft(transitions: Any, rewards: Any, options: NamingOptions) -> Draft:
    if _is_list(transitions) and any(is_sparse(x) and x.shape[0] > 1 for x in transitions[:1]):
        raise ModelError(
            "The transitions should be one matrix. For one for each step, use by_step."
        )
    matrix = _square(transitions, "the transitions", options)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        form = "[state, next state], a square matrix"
        if axis_labels(transitions):
            form += ". For a table, or a cross-tabulation that lacks some states, use from_table"
        raise _wrong_shape("transitions", matrix, form)
    draft = _draft(matrix, np.arange(matrix.shape[0]), options)
    return with_rewards(draft, rewards, options)


def cube_draft(transitions: Any, rewards: Any, options: NamingOptions) -> Draft:
    form = "[state, action, next state]. For a matrix per action, use MDP.from_action_matrices"
    if is_mapping(transitions) or (_is_list(transitions) and any(map(is_sparse, transitions))):
        raise ModelError(f"The transitions should be one array {form}.")
    cube = as_array(transitions, "the transitions")
    if cube.ndim != 3 or cube.shape[0] != cube.shape[2]:
        raise _wrong_shape("transitions", cube, form)
    n_states, n_actions, _ = cube.shape
    rows = cube.reshape((n_states * n_actions, n_states))
    return with_rewards(_draft_of_all_pairs(rows, n_actions, options), rewards, options)


def action_matrices_draft(matrices: Any, rewards: Any, options: NamingOptions) -> Draft:
    if is_mapping(matrices):
        given = options.get("actions")
        options["actions"] = names = Names.checked(matrices if given is None else given, "action")
        matrices = _in_order_of(names, matrices)
    rows, n_actions = _interleaved(matrices, "transitions", options)
    draft = _draft_of_all_pairs(rows, n_actions, options)

    def is_by_action(given: Any) -> bool:
        if not is_mapping(given) or given.keys() != set(draft.actions):
            return False
        could_be_by_state = all(key in draft.states and np.isscalar(given[key]) for key in given)
        return not could_be_by_state

    def read(given: Any) -> Reward:
        if is_by_action(given):
            given = _in_order_of(draft.actions, given)
            if not _is_list_of_matrices(given):
                columns = [_for_each_state(item, draft.states) for item in given]
                return Reward(of_pair=np.column_stack(columns).ravel())
        if not _is_list_of_matrices(given):
            return by_state_and_action(given, draft)
        per_outcome, _ = _interleaved(given, "rewards", options)
        if per_outcome.shape != rows.shape:
            raise ModelError(f"Give {n_actions} reward matrices of shape {(rows.shape[1],) * 2}.")
        return by_pair(per_outcome, draft)

    return with_rewards(draft, rewards, options, read, is_by_action)


def pairs_draft(
    transitions: Any,
    rewards: Any,
    state_of_pair: Any,
    action_of_pair: Any,
    row_of_pair: Any,
    options: NamingOptions,
) -> Draft:
    _name_states_as(axis_labels(transitions)[1:], options)
    matrix = as_array(transitions, "the transitions")
    if matrix.ndim != 2:
        raise _wrong_shape("transitions", matrix, "[pair, next state]")
    n_pairs, n_states = matrix.shape
    if row_of_pair is not None:
        n_rows, n_pairs = n_pairs, np.size(row_of_pair)
        row_of_pair = _positions(row_of_pair, Names(range(n_rows), "row"), n_pairs)
    states = _state_names(n_states, options)
    if axis_labels(transitions):
        matrix = aligned(transitions, [None, states], "the transitions")
    draft = _draft(matrix, _positions(state_of_pair, states, n_pairs), options)
    draft, names = changed(draft, row_of_pair=row_of_pair), options.pop("actions", None)
    ends = np.zeros(n_pairs, np.bool_)
    positions: Integers
    if action_of_pair is None and names is None:
        positions, count = _rank_within_state(draft)
        actions = Names(range(count), "action")
    else:
        given = _rank_within_state(draft)[0] if action_of_pair is None else action_of_pair
        actions, positions, ends = _actions_of_pairs(draft, given, names)
    draft = changed(draft, actions=actions, action_of_pair=positions)
    if np.count_nonzero(ends):
        options["terminal"] = named_ends(states, options).copy()
        options["terminal"][draft.state_of_pair[ends]] = True

    def read(given: Any) -> Reward:
        reward = by_pair(given, draft) if row_of_pair is None else _by_pair_or_row(given, draft)
        return changed(reward, of_state=_earned_at_the_end(given, draft, ends))

    draft = with_rewards(draft, rewards, options, read)
    return _with_timing_by_pair(draft, ends, options)


def _actions_of_pairs(draft: Draft, given: Any, names: Any) -> tuple[Names, Integers, Mask]:
    """The actions, each pair's position among them, and the pairs that end the process."""
    n_pairs = len(draft.state_of_pair)
    _check_length(given, "action_of_pair", n_pairs)
    least, ends = 0, np.zeros(n_pairs, np.bool_)
    if are_integers := _are_integers(given):
        least = np.asarray(given).min(initial=0)
    if least == NO_ACTION and (ends := _ending_pairs(draft, given)).any():
        given = np.where(ends, 0, given)  # any will do, as these are dropped
        least = given.min()
    if names is not None:
        actions = Names.checked(names, "action")
    elif are_integers and least >= 0:
        if (count := int(np.asarray(given).max()) + 1 if n_pairs else 0) > MAX_INDEX:
            raise ModelError(f"Actions are numbered up to {MAX_INDEX:,}. Name them with actions=.")
        return Names(range(count), "action"), np.asarray(given, np.int32), ends
    else:
        given = all_plain(given)
        actions = Names(list(dict.fromkeys(given)), "action")
    return actions, _positions(given, actions, n_pairs), ends


def _with_timing_by_pair(draft: Draft, ends: Mask, options: NamingOptions) -> Draft:
    """Here an array of one axis goes by pair, as the rewards do."""

    def is_by_pair(given: Any) -> bool:
        return not (is_mapping(given) or callable(given)) and np.ndim(given) == 1

    def read(given: Any, keyword: str) -> Floats:
        _check_length(given, keyword, len(ends))
        return np.where(ends, 0.0, as_floats(given, keyword))

    if options.get("durations") is not None and is_by_pair(options["durations"]):
        draft = with_durations(draft, read(options.pop("durations"), "durations="))
    if options.get("rates") and (given := options.get("reward_rate")) is not None:
        named = by_name(given, draft, "cost" if options.get("costs") else "reward")
        listed = {name: read(x, "reward_rate=") for name, x in named.items() if is_by_pair(x)}
        if listed:
            options["reward_rate"] = {n: x for n, x in named.items() if n not in listed} or None
            draft = with_reward_rates(draft, listed)
    return draft


def _ending_pairs(draft: Draft, actions: Any) -> Mask:
    """A state's only pair makes it terminal if it has the action -1 and no outcomes."""
    sizes, owners = np.diff(draft.first_outcome), draft.state_of_pair
    ends: Mask = (sizes if draft.row_of_pair is None else sizes[draft.row_of_pair]) == 0
    ends &= (np.asarray(actions) == NO_ACTION) & (np.bincount(owners)[owners] == 1)
    return ends


def _earned_at_the_end(given: Any, draft: Draft, ends: Mask) -> Floats | None:
    """By state. Among rewards by next state, an ending pair's stands in its state's column."""
    if not len(pairs := ends.nonzero()[0]):
        return None
    array, states = as_array(given, "the rewards"), draft.state_of_pair[pairs]
    amounts = np.zeros(len(draft.states))
    if array.ndim == 1:
        amounts[states] = as_floats(array, "the rewards")[pairs]
    else:
        rows = pairs if draft.row_of_pair is None else draft.row_of_pair[pairs]
        amounts[states] = entries(array, rows, states)
    return amounts if amounts.any() else None


def _by_pair_or_row(given: Any, draft: Draft) -> Reward:
    array, n_pairs = as_array(given, "the rewards"), len(draft.state_of_pair)
    by_row = (len(draft.first_outcome) - 1, len(draft.states))
    if array.shape not in ((n_pairs,), by_row):
        raise _wrong_shape("rewards", array, f"({n_pairs},) by pair, or {by_row} [row, next state]")
    if array.shape == by_row:
        draft = replace(draft, state_of_pair=np.zeros(by_row[0], np.int32))
    return by_pair(given, draft)


def _draft_of_all_pairs(rows: Any, n_actions: int, options: NamingOptions) -> Draft:
    """From a row for each state and action, those of a state side by side."""
    count = rows.shape[0]
    state_of_pair, action_of_pair = np.empty(count, np.int64), np.empty(count, np.int32)
    _number_pairs(n_actions, state_of_pair, action_of_pair)
    if (names := options.pop("actions", None)) is None:
        actions = Names(range(n_actions), "action")
    else:
        actions = Names.checked(names, "action", n_actions)
    draft = _draft(rows, state_of_pair, options)
    return changed(draft, actions=actions, action_of_pair=action_of_pair, has_all_pairs=True)


@kernel
def _number_pairs(n_actions: int, states: Offsets, actions: Indices) -> None:
    state = action = 0
    for pair in range(len(states)):
        states[pair], actions[pair] = state, action
        state, action = (state + 1, 0) if action + 1 == n_actions else (state, action + 1)


def _draft(matrix: Any, state_of_pair: Integers, options: NamingOptions) -> Draft:
    states = _state_names(matrix.shape[1], options)
    if is_sparse(matrix):
        rows = matrix.tocsr()
        if (rows.indptr[1:] < rows.indptr[:-1]).any():
            raise ModelError("The sparse matrix is damaged: its indptr must never fall.")
        return Draft(states, state_of_pair, rows.indptr, rows.indices, rows.data, is_matrix=True)
    packer = Packer(len(matrix), min(matrix.size, _ROOM))
    step = _ROOM // 16 // (len(states) + 1) + 1
    for begin in range(0, len(matrix) if matrix.size else 0, step):
        packer.add_dense(matrix[begin : begin + step])
    packed = packer.rows()
    checked = packed[2] if packer.are_stochastic and matrix.size else None
    return Draft(states, state_of_pair, *packed, is_matrix=True, checked=checked)


def _state_names(count: int, options: NamingOptions) -> Names:
    given = options.get("states")
    if given is None or not isinstance(given, Names) or len(given) != count:
        given = Names(range(count)) if given is None else renamed(given, "state", count)
        options["states"] = given
    return given


def _name_states_as(axes: list[list[Any] | None], options: NamingOptions) -> None:
    labels = next(filter(None, axes), None)
    if labels is None or options.get("states") is not None:
        return
    if set(labels) != set(map(str, range(len(labels)))):  # a header that only counts names nothing
        options["states"] = Names.checked(labels, "state")


def _square(given: Any, what: str, options: NamingOptions) -> Any:
    """A data frame's labels name the states, and its rows and columns are matched by name."""
    if not (axes := axis_labels(given)) or given.shape != given.shape[:1] * 2:
        return as_array(given, what)
    _name_states_as(axes, options)
    states = _state_names(len(given), options)
    if axes[0] is None and axes[1] is not None:  # unlabelled rows follow the columns
        order = label_order(axes[1], states, what)
        counted = set(states) == set(range(len(states))) and hasattr(given, "iloc")
        if order is not None and not counted:
            return as_array(given, what)[np.ix_(order, order)]
    return aligned(given, [states, states], what)


def _in_order_of(actions: Names, by_action: Mapping[Any, Any]) -> list[Any]:
    if by_action.keys() != set(actions):
        raise ModelError(
            f"The matrices are for {listing(list(by_action))}, but actions= is {actions}. "
            "Make them agree, or leave actions= out."
        )
    return [by_action[action] for action in actions]


def _for_each_state(given: Any, states: Names) -> Any:
    if isinstance(given, Real):
        return np.full(len(states), float(given))
    return number_per_state(given, states, "the rewards")


def _is_list(given: Any) -> bool:
    has_objects = getattr(given, "dtype", None) == np.dtype(object)
    return isinstance(given, list | tuple) or (has_objects and given.ndim > 0)


def _is_list_of_matrices(given: Any) -> bool:
    if _is_list(given):
        return len(given) > 0 and as_array(next(iter(given)), "the rewards").ndim == 2
    return bool(np.ndim(given) == 3)


def _interleaved(matrices: Any, what: str, options: NamingOptions) -> tuple[Any, int]:
    """One matrix [state x action, next state], and the number of actions."""
    if not isinstance(matrices, Iterable) or len(getattr(matrices, "shape", ())) == 2:
        raise ModelError(f"Give the {what} as a list with a matrix for each action.")
    arrays = [_square(matrix, f"the {what}", options) for matrix in matrices]
    if not arrays:
        raise ModelError("The model is empty. Give a matrix for at least one action.")
    for action, array in enumerate(arrays):
        if array.ndim != 2 or array.shape != arrays[0].shape[:1] * 2:
            form = "[state, next state], square and of one size for all actions"
            raise _wrong_shape(f"{what} of action {action}", array, form)
    n_states, n_actions = arrays[0].shape[0], len(arrays)
    if not any(map(is_sparse, arrays)):
        return np.stack(arrays, axis=1).reshape(n_states * n_actions, n_states), n_actions
    from scipy.sparse import csr_array, vstack

    lifted = vstack([csr_array(array) for array in arrays], format="csr")
    return lifted[np.arange(lifted.shape[0]).reshape(n_actions, n_states).T.ravel()], n_actions


def _check_length(given: Any, keyword: str, n_pairs: int) -> None:
    if not hasattr(given, "__len__") or getattr(given, "ndim", 1) != 1 or len(given) != n_pairs:
        raise ModelError(f"{keyword} must have one entry for each of the {n_pairs} rows.")


def _are_integers(given: Any) -> bool:
    if hasattr(given, "dtype"):
        return np.asarray(given).dtype.kind in "iu"
    return all(issubclass(kind, int | np.integer) for kind in set(map(type, given)))


def _positions(given: Any, names: Names, n_pairs: int) -> Integers:
    """An integer array is by position. So is a list of integers, unless they are all names."""
    keyword = f"{names.kind}_of_pair"
    _check_length(given, keyword, n_pairs)
    by_position = isinstance(given, np.ndarray) or names.are_positions
    if not (_are_integers(given) and (by_position or not all(name in names for name in given))):
        return np.fromiter(map(names.index, all_plain(given)), np.int64, n_pairs)
    positions = np.asarray(given)
    if positions.dtype != np.int32:
        positions = positions.astype(np.int64, copy=False)
    unsigned = positions.view(np.uint32 if positions.itemsize == 4 else np.uint64)
    if n_pairs and unsigned.max() >= min(len(names), MAX_INDEX + 1):
        row = int(np.argmax((positions < 0) | (positions >= len(names))))
        raise ModelError(
            f"{keyword}[{row}] is {positions[row]}, but the {names.kind}s are numbered from 0 to "
            f"{len(names) - 1}."
        )
    return positions


def _rank_within_state(draft: Draft) -> tuple[Indices, int]:
    """Each pair's place among those of its state, and the most pairs that any state has."""
    ranks = np.empty(len(draft.state_of_pair), np.int32)
    counts = np.zeros(len(draft.states), np.int32)
    return ranks, _rank(frozen(draft.state_of_pair, np.int64), counts, ranks)


@kernel
def _rank(states: Offsets, counts: Indices, ranks: Indices) -> int:
    pair, most = u64(0), 0
    while pair < len(states):
        state = states[pair]
        rank = i64(counts[state])
        while pair < len(states) and states[pair] == state:
            ranks[pair], rank, pair = rank, rank + 1, pair + u64(1)
        counts[state], most = rank, max(most, rank)
    return most


def _wrong_shape(what: str, array: Any, expected: str) -> ModelError:
    if 0 in array.shape and what.startswith("transitions"):
        return ModelError("The model is empty. Give it at least one state.")
    return ModelError(f"The {what} have shape {array.shape}, but should be {expected}.")
