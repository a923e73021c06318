"""From a draft and the user's keywords to the fields of a valid model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from markovkit.checks import checked_discount
from markovkit.errors import ModelError
from markovkit.models.build import intervals, timing, validation
from markovkit.models.build.coerce import (
    Labels,
    aligned,
    as_floats,
    select_states,
    start_distribution,
)
from markovkit.models.build.draft import NO_ACTION, Draft
from markovkit.models.names import Names, renamed
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets, frozen
from markovkit.numerics.jit import kernel
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.read_only import changed

NONE_FORBIDDEN = frozen(np.zeros((0, 2)), np.int32)
_NONE, _NO_MASK = np.zeros(0, np.bool_), np.zeros((0, 0), np.bool_)


class CommonOptions(TypedDict, total=False):
    """The keywords that every constructor takes; `Model` says what they mean."""

    discount: float | None
    allowed: Any
    terminal: Any
    labels: Mapping[str, Any] | None
    normalize: bool
    costs: bool
    rates: bool
    reward_rate: Any
    durations: Any


class ModelOptions(CommonOptions, total=False):
    start: Any


class NamingOptions(ModelOptions, total=False):
    states: Iterable[Any] | None
    actions: Iterable[Any] | None


def assemble(
    draft: Draft,
    *,
    states: Iterable[Any] | None = None,
    actions: Iterable[Any] | None = None,
    discount: float | None = None,
    allowed: Any = None,
    terminal: Any = None,
    start: Any = None,
    labels: Mapping[str, Any] | None = None,
    normalize: bool = False,
    costs: bool = False,
    rates: bool = False,
    reward_rate: Any = None,
    durations: Any = None,
) -> dict[str, Any]:
    validation.check_size(draft)
    lasting = durations if durations is not None else draft.rewards.get(timing.DURATIONS)
    check_timing(rates, reward_rate, lasting)
    if draft.lower is not None and (rates or lasting is not None):
        raise intervals.timed_intervals()
    if states is not None and states is not draft.states:
        draft = changed(draft, states=renamed(states, "state", len(draft.states)))
    if actions is not None:
        draft = changed(draft, actions=renamed(actions, "action", len(draft.actions)))
    fields = annotations(draft.states, discount, start, labels)
    ends = np.zeros(len(draft.states), np.bool_)
    if terminal is not None:
        ends = select_states(terminal, draft.states, fields["labels"])
    are_usable = validation.has_usable_rewards(draft)
    is_forbidden = _NONE if are_usable else validation.forbidden_pairs(draft, costs)
    kept, fields["forbidden"] = _kept_pairs(draft, ends, allowed, is_forbidden)
    draft = validation.in_order(draft, kept)
    if rates:
        draft = timing.as_jump_chain(draft)
    if reward_rate is not None:
        named = timing.by_name(reward_rate, draft, "cost" if costs else "reward").items()
        read = {name: timing.for_each_pair(x, draft, "reward_rate=") for name, x in named}
        draft = timing.with_reward_rates(draft, read)
    if durations is not None:
        draft = timing.with_durations(draft, timing.for_each_pair(durations, draft, "durations="))
    timing.check_durations(draft)
    draft = draft.with_equal_rows_shared()
    first_pair = validation.first_pairs(draft, ends)
    if draft.lower is None:
        draft = validation.with_checked_rows(draft, normalize, rates)
    else:
        draft, limits = intervals.with_middle(draft, normalize)
        fields |= limits
    if rates or lasting is not None or not are_usable:
        validation.check_rewards(draft, costs)
    if draft.rounding is not None:  # each pair had a tolerance of its own to be checked against
        draft = replace(draft, rounding=None).with_equal_rows_shared()
    fields |= _storage(draft, first_pair, ends)
    return {
        **fields,
        **timing.taken_apart(fields["rewards"]),
        "states": draft.states,
        "actions": draft.actions,
        "costs": bool(costs),
    }


def check_timing(rates: Any, reward_rate: Any, durations: Any) -> None:
    if rates and durations is not None:
        raise ModelError("Rates say how long a stay lasts. Give rates=True or durations, not both.")
    if reward_rate is not None and not rates:
        raise ModelError("reward_rate= serves only rates=True. Give it as a reward instead.")


def annotations(
    states: Names, discount: float | None, start: Any, labels: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The fields that can change without touching the transitions."""
    masks = {} if labels is None else _label_masks(labels, states)
    weights = None if start is None else start_distribution(start, states, masks)
    return {
        "discount": None if discount is None else checked_discount(discount),
        "start": None if weights is None else frozen(weights, np.float64),
        "labels": masks,
    }


def named_ends(states: Names, options: NamingOptions) -> Mask:
    """The states that `terminal=` picks."""
    if (terminal := options.get("terminal")) is None:
        return np.zeros(len(states), np.bool_)
    return select_states(terminal, states, _label_masks(options.get("labels") or {}, states))


def _label_masks(labels: Mapping[str, Any], states: Names) -> Labels:
    if not (isinstance(labels, Mapping) and all(isinstance(name, str) for name in labels)):
        raise ModelError("labels= takes a mapping from text to states, as in {'goal': [3, 4]}.")
    return {
        name: frozen(select_states(which, states, {}), np.bool_) for name, which in labels.items()
    }


def _kept_pairs(
    draft: Draft, ends: Mask, allowed: Any, is_forbidden: Mask
) -> tuple[Offsets | None, Indices]:
    """None for all. With them come the rows [state, action] that only a reward rules out."""
    if allowed is not None and draft.action_of_pair is None:
        raise ModelError("allowed= picks actions, and this model has none. Leave it out.")
    mask = _NO_MASK if allowed is None else allowed_mask(allowed, draft.states, draft.actions)
    if allowed is None and not len(is_forbidden) and not np.count_nonzero(ends):
        return None, NONE_FORBIDDEN
    states, actions = frozen(draft.state_of_pair, np.int64), validation.narrow_actions(draft)
    kept, forbidden = np.empty(len(states), np.int64), np.empty((len(is_forbidden), 2), np.int32)
    rules = ends, frozen(mask, np.bool_), is_forbidden
    n_kept, n_forbidden = _sift(states, actions, *rules, kept, forbidden)
    return None if n_kept == len(kept) else kept[:n_kept], forbidden[:n_forbidden].copy()


@kernel
def _sift(
    states: Offsets,
    actions: Indices,
    ends: Mask,
    allowed: Mask,
    is_forbidden: Mask,
    kept: Offsets,
    forbidden: Indices,
) -> tuple[int, int]:
    """Fills the last two, and returns their lengths. An empty mask rules nothing out."""
    n_kept = n_forbidden = 0
    for pair, state in enumerate(states):
        if ends[state] or (len(allowed) > 0 and not allowed[state, actions[pair]]):
            continue
        if len(is_forbidden) > 0 and is_forbidden[pair]:
            forbidden[n_forbidden, 0], forbidden[n_forbidden, 1] = state, actions[pair]
            n_forbidden += 1
        else:
            kept[n_kept], n_kept = pair, n_kept + 1
    return n_kept, n_forbidden


def allowed_mask(allowed: Any, states: Names, actions: Names) -> Mask:
    shape = (len(states), len(actions))
    if isinstance(allowed, np.ndarray) and (allowed.dtype, allowed.shape) == (np.bool_, shape):
        return allowed
    mask = as_floats(aligned(allowed, [states, actions], "allowed="), "allowed=")
    if mask.shape != shape or not ((mask == 0) | (mask == 1)).all():
        problem = "is not a mask" if mask.shape == shape else f"has shape {mask.shape}"
        raise ModelError(f"allowed= {problem}. Give booleans of shape {shape}, [state, action].")
    return mask.astype(np.bool_)


def _storage(draft: Draft, first_pair: Offsets, ends: Mask) -> dict[str, Any]:
    """Give each terminal state its one pair, which has no action, outcomes or reward."""
    count, is_live = first_pair.item(-1), None
    if count > len(draft.state_of_pair):
        is_live, live_before = np.empty(count, np.bool_), np.empty(count + 1, np.int64)
        _find_live(first_pair, ends, is_live, live_before)

    def padded(of_pair: Any, filler: float, dtype: type) -> Any:
        whole: Any = np.empty(count, dtype)
        if is_live is not None:
            whole.fill(filler)
        whole[slice(None) if is_live is None else is_live] = of_pair
        return frozen(whole, dtype)

    def copied(numbers: Floats | None) -> Floats | None:
        return None if numbers is None else frozen(numbers.copy(), np.float64)

    first_outcome, rows, shifts = draft.first_outcome, draft.row_of_pair, draft.shift_of_pair
    if is_live is not None and rows is not None:
        rows = padded(rows, len(first_outcome) - 1, np.int32)
        first_outcome = np.append(first_outcome, first_outcome[-1])
    elif is_live is not None:
        first_outcome = first_outcome[live_before]
    actions = NO_ACTION if draft.action_of_pair is None else draft.action_of_pair
    shifts = None if shifts is None else padded(shifts, 0, np.int32)
    by_pair: Any = {"first_pair": first_pair, "row_of_pair": rows, "shift_of_pair": shifts}
    return {
        "pairs": Pairs.of(first_outcome, draft.targets, draft.probabilities, **by_pair),
        "action_of_pair": padded(actions, NO_ACTION, np.int32),
        "rewards": {
            name: Reward(
                copied(reward.of_state),
                None if reward.of_pair is None else padded(reward.of_pair, 0.0, np.float64),
                copied(reward.of_outcome),
            )
            for name, reward in draft.rewards.items()
        },
    }


@kernel
def _find_live(first_pair: Offsets, ends: Mask, is_live: Mask, live_before: Offsets) -> None:
    live_before[0] = live = 0
    for state in range(len(ends)):
        for pair in range(first_pair[state], first_pair[state + 1]):
            is_live[pair], live = not ends[state], live + (not ends[state])
            live_before[pair + 1] = live
