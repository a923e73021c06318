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
from markovkit.numerics.arrays import Floats, Mask, frozen, offsets_from
from markovkit.numerics.pairs import Pairs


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
    if states is not None:
        draft = replace(draft, states=renamed(states, "state", len(draft.states)))
    if actions is not None:
        draft = replace(draft, actions=renamed(actions, "action", len(draft.actions)))
    fields = annotations(draft.states, discount, start, labels)
    ends = select_states([] if terminal is None else terminal, draft.states, fields["labels"])

    kept = np.ones(len(draft.state_of_pair), np.bool_)
    if ends.any():
        kept &= ~ends[draft.state_of_pair]
    if allowed is not None:
        kept &= _allowed_pairs(allowed, draft)
    forbidden = np.flatnonzero(validation.forbidden_pairs(draft, costs) & kept)
    kept[forbidden] = False
    choices = forbidden if draft.action_of_pair is None else draft.action_of_pair[forbidden]
    fields["forbidden"] = np.column_stack([draft.state_of_pair[forbidden], choices]).astype(
        np.int32
    )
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
    pair_counts = np.bincount(draft.state_of_pair, minlength=len(draft.states))
    validation.check_every_state_acts(draft, np.flatnonzero(~ends & (pair_counts == 0)))
    if draft.lower is None:
        draft = validation.with_checked_rows(draft, normalize, rates)
    else:
        draft, limits = intervals.with_middle(draft, normalize)
        fields |= limits
    validation.check_rewards(draft, costs)
    if draft.rounding is not None:  # each pair had a tolerance of its own to be checked against
        draft = replace(draft, rounding=None).with_equal_rows_shared()
    fields |= _storage(draft, pair_counts, ends)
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
    masks = _label_masks({} if labels is None else labels, states)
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


def _allowed_pairs(allowed: Any, draft: Draft) -> Mask:
    if draft.action_of_pair is None:
        raise ModelError("allowed= picks actions, and this model has none. Leave it out.")
    mask = allowed_mask(allowed, draft.states, draft.actions)
    return mask[draft.state_of_pair, draft.action_of_pair]


def allowed_mask(allowed: Any, states: Names, actions: Names) -> Mask:
    shape = (len(states), len(actions))
    if isinstance(allowed, np.ndarray) and (allowed.dtype, allowed.shape) == (np.bool_, shape):
        return allowed
    mask = as_floats(aligned(allowed, [states, actions], "allowed="), "allowed=")
    if mask.shape != shape or not ((mask == 0) | (mask == 1)).all():
        problem = "is not a mask" if mask.shape == shape else f"has shape {mask.shape}"
        raise ModelError(f"allowed= {problem}. Give booleans of shape {shape}, [state, action].")
    return mask.astype(np.bool_)


def _storage(draft: Draft, pair_counts: Any, ends: Mask) -> dict[str, Any]:
    """Give each terminal state its one pair, which has no action, outcomes or reward."""
    places = offsets_from(pair_counts)[:-1][ends]
    first_outcome, rows = draft.first_outcome, draft.row_of_pair
    if len(places) and rows is not None:
        rows = np.insert(rows, places, len(first_outcome) - 1)
        first_outcome = np.append(first_outcome, first_outcome[-1])
    elif len(places):
        first_outcome = np.insert(first_outcome, places, first_outcome[places])

    def padded(of_pair: Any, filler: float) -> Any:
        return np.insert(of_pair, places, filler) if len(places) else of_pair.copy()

    def copied(numbers: Floats | None) -> Floats | None:
        return None if numbers is None else numbers.copy()

    actions = draft.action_of_pair
    if actions is None:
        actions = np.full(len(draft.state_of_pair), NO_ACTION, np.int32)
    first_pair, outcomes = offsets_from(pair_counts + ends), (draft.targets, draft.probabilities)
    shifts = None if draft.shift_of_pair is None else padded(draft.shift_of_pair, 0)
    by_pair: Any = {"first_pair": first_pair, "row_of_pair": rows, "shift_of_pair": shifts}
    return {
        "pairs": Pairs.of(first_outcome, *outcomes, **by_pair),
        "action_of_pair": frozen(padded(actions.astype(np.int32, copy=False), NO_ACTION), np.int32),
        "rewards": {
            name: Reward(
                copied(reward.of_state),
                None if reward.of_pair is None else padded(reward.of_pair, 0.0),
                copied(reward.of_outcome),
            ).frozen()
            for name, reward in draft.rewards.items()
        },
    }
