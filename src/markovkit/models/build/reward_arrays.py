"""Rewards as arrays, mappings or functions, attached to a draft."""

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.models.build.assembly import NamingOptions
from markovkit.models.build.coerce import (
    aligned,
    as_array,
    as_floats,
    is_labelled_series,
    is_mapping,
    is_sparse,
    number_per_state,
)
from markovkit.models.build.draft import Draft
from markovkit.models.names import Names
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Integers
from markovkit.numerics.read_only import changed


def with_rewards(
    draft: Draft,
    rewards: Any,
    options: NamingOptions,
    read: Callable[[Any], Reward] | None = None,
    is_by_action: Callable[[Any], bool] = lambda _: False,
) -> Draft:
    """Attach one reward, or a mapping of named ones. A mapping to numbers is by state."""

    def is_by_state(given: Any) -> bool:
        if not is_mapping(given) or is_by_action(given):
            return False
        return all(issubclass(kind, Number | np.bool_) for kind in set(map(type, given.values())))

    def reward_from(given: Any) -> Reward:
        if callable(given) or is_by_state(given):
            return Reward(of_state=number_per_state(given, draft.states, "the rewards"))
        return read(given) if read else by_state_and_action(given, draft)

    if rewards is None:
        return changed(draft, rewards={})
    if not is_mapping(rewards) or is_by_state(rewards) or is_by_action(rewards):
        name = "cost" if options.get("costs") else "reward"
        return changed(draft, rewards={name: reward_from(rewards)})
    if (
        not all(isinstance(name, str) for name in rewards)
        or _are_all(rewards, draft.states)
        or _are_all(rewards, draft.actions)
    ):
        raise ModelError(
            "A mapping of rewards goes from states to numbers, or from names to several rewards. "
            "For a reward by state and action, give an array [state, action]."
        )
    return changed(draft, rewards={name: reward_from(given) for name, given in rewards.items()})


def by_state_and_action(given: Any, draft: Draft) -> Reward:
    """From [state], [state, action] or either of them with the next state as a last axis."""
    states = draft.states
    if is_labelled_series(given, states):
        return Reward(of_state=number_per_state(given, states, "the rewards"))
    has_actions = draft.action_of_pair is not None
    array = aligned(given, [states, draft.actions if has_actions else states], "the rewards")
    shape: tuple[int, ...] = (len(states),)
    if array.shape == shape:
        return Reward(of_state=as_floats(array, "the rewards"))
    forms, row_of_pair = f"{shape} by state", draft.state_of_pair
    if draft.action_of_pair is not None:
        shape = (*shape, len(draft.actions))
        if array.shape == shape and draft.has_all_pairs and not is_sparse(array):
            return Reward(of_pair=array.ravel())
        if array.shape == shape:
            return Reward(of_pair=entries(array, draft.state_of_pair, draft.action_of_pair))
        forms += f", {shape} by state and action"
        row_of_pair = row_of_pair.astype(np.int64) * len(draft.actions) + draft.action_of_pair
    if array.shape != (*shape, len(states)):
        raise _wrong_shape(array, f"{forms}, or {(*shape, len(states))} with the next state")
    return _by_outcome(array.reshape((np.prod(shape), len(states))), row_of_pair, draft)


def by_pair(given: Any, draft: Draft) -> Reward:
    """From [pair] or [pair, next state]."""
    n_pairs, n_states = len(draft.state_of_pair), len(draft.states)
    if hasattr(given, "columns"):
        array = aligned(given, [None, draft.states], "the rewards")
    else:
        array = as_array(given, "the rewards")
    if array.shape == (n_pairs,):
        return Reward(of_pair=as_floats(array, "the rewards"))
    if array.shape == (n_pairs, n_states):
        return _by_outcome(array, np.arange(n_pairs), draft)
    raise _wrong_shape(array, f"({n_pairs},) by pair, or {n_pairs, n_states} with the next state")


def check_still_ruled_out(
    draft: Draft, arrays: list[Any], forbidden: Integers | None, costs: bool
) -> None:
    """A pair that was ruled out has lost its outcomes, so a new reward cannot bring it back.

    `arrays` are the new rewards [state, action], perhaps with the next state as a last axis.
    """
    if (pairs := forbidden) is None:
        is_absent = np.zeros((len(draft.states), len(draft.actions)), np.bool_)
        is_absent[draft.state_of_pair] = True
        is_absent[draft.state_of_pair, draft.action_of_pair] = False
        pairs = np.argwhere(is_absent)
    are_finite = np.ones(len(pairs), np.bool_)
    for array in arrays:
        states, actions = (abs(array) == np.inf).nonzero()[:2]
        keys = states.astype(np.int64) * len(draft.actions) + actions
        are_finite &= ~np.isin(pairs @ [len(draft.actions), 1], keys)
    if not are_finite.any():
        return
    state, action = pairs[are_finite.argmax()]
    pair = f"state {draft.states[state]!r}, action {draft.actions[action]!r}"
    word, worst = ("cost", "inf") if costs else ("reward", "-inf")
    remedy = f"Build the model anew to allow it, or give it {worst} to keep it out."
    if forbidden is not None:
        raise ModelError(
            f"A {word} of {worst} ruled out {pair}, so the model has no outcomes for it, and its "
            f"new {word} cannot be used. {remedy}"
        )
    note(f"The model rules out {pair}, so its new {word} is not used. {remedy}")


def _by_outcome(matrix: Any, row_of_pair: Integers, draft: Draft) -> Reward:
    rows = np.repeat(row_of_pair, np.diff(draft.first_outcome))
    # A target that is no state is reported with its row, later.
    paid = entries(matrix, rows, draft.targets.clip(0, len(draft.states) - 1))
    # A row without outcomes leads nowhere else, so an infinity on its own state rules it out.
    idle = (
        np.flatnonzero(np.diff(draft.first_outcome) == 0) if draft.row_of_pair is None else rows[:0]
    )
    own = entries(matrix, row_of_pair[idle], draft.state_of_pair[idle])
    if draft.action_of_pair is None or not np.isinf(own).any():
        return Reward(of_outcome=paid)
    of_pair = np.zeros(len(row_of_pair))
    of_pair[idle] = np.where(np.isinf(own), own, 0)
    return Reward(None, of_pair, paid)


def entries(matrix: Any, rows: Integers, columns: Integers) -> Floats:
    if not len(rows):
        return np.zeros(0)
    return np.asarray((matrix.tocsr() if is_sparse(matrix) else matrix)[rows, columns]).ravel()


def _are_all(keys: Mapping[Any, Any], names: Names) -> bool:
    return len(keys) == len(names) and all(key in names for key in keys)


def _wrong_shape(array: Any, expected: str) -> ModelError:
    return ModelError(f"The rewards have shape {array.shape}, but should be {expected}.")
