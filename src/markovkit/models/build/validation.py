"""The checks that every model passes once, each with a message that names what is wrong."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.diagnosis import check_margins, row_error
from markovkit.models.build.draft import Draft
from markovkit.models.rewards import LARGEST_REWARD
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
from markovkit.numerics.rows import check_rows

ROW_TOLERANCE = 1e-5 * (1 + 1e-9)  # a gap of exactly 1e-5 in decimal passes
DUST = 1e-12

_Csr = tuple[Offsets, Indices, Floats]
_NONE = np.zeros(0, np.int32)


def check_size(draft: Draft) -> None:
    if not len(draft.states):
        raise ModelError("The model is empty. Give it at least one state.")
    if max(len(draft.states), len(draft.state_of_pair)) > MAX_INDEX:
        raise ModelError(f"A model may have at most {MAX_INDEX:,} states, and as many pairs.")


def in_order(draft: Draft, kept: Offsets | None) -> Draft:
    """The kept pairs, or all, sorted by state and then by action, with none given twice."""
    states, actions = frozen(draft.state_of_pair, np.int64), draft.action_of_pair
    if draft.has_all_pairs or _are_rising(states, narrow_actions(draft)):
        if kept is not None:
            return draft.take(kept)
        is_ready = draft.row_of_pair is None  # shared rows may be unused
        return draft if is_ready else draft.take(np.arange(len(states)))
    keys = states if actions is None else states * (len(draft.actions) + 1) + actions
    order = np.argsort(keys, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
        pair = order[repeats[0] + 1]
        message = f"{draft.describe(pair)} is given twice"
        if draft.action_of_pair is not None:
            state, action = draft.state_of_pair[pair], draft.action_of_pair[pair]
            message = f"the pair {draft.states[state], draft.actions[action]} is given twice"
        raise draft.fault(pair, f"{message}. Give each state and action one row of outcomes.")
    return draft.take(order if kept is None else kept[np.argsort(keys[kept], kind="stable")])


def narrow_actions(draft: Draft) -> Indices:
    """For kernels. It is empty in a model without actions."""
    return frozen(_NONE if draft.action_of_pair is None else draft.action_of_pair, np.int32)


@kernel
def _are_rising(states: Offsets, actions: Indices) -> bool:
    are_rising = True
    for pair in range(u64(max(len(states) - 1, 0))):
        after = pair + u64(1)
        is_later = len(actions) > 0 and actions[after] > actions[pair]
        are_rising &= states[after] + is_later > states[pair] and states[after] >= states[pair]
    return are_rising


def forbidden_pairs(draft: Draft, costs: bool) -> Mask:
    """The pairs that a reward of -inf, or a cost of +inf, rules out."""
    worst = np.inf if costs else -np.inf
    forbidden = np.zeros(len(draft.state_of_pair), np.bool_)
    if draft.action_of_pair is None:
        return forbidden
    for reward in draft.rewards.values():
        if reward.of_pair is not None:
            forbidden |= reward.of_pair == worst
        if reward.of_outcome is not None:
            outcomes = np.flatnonzero(reward.of_outcome == worst)
            rows = np.zeros(len(draft.first_outcome) - 1, np.bool_)
            rows[draft.row_of_outcome(outcomes[draft.probabilities[outcomes] > 0])] = True
            forbidden |= rows if draft.row_of_pair is None else rows[draft.row_of_pair]
    return forbidden


def first_pairs(draft: Draft, ends: Mask) -> Offsets:
    """Where each state's pairs will start, once each of the `ends` has one. They are in order."""
    first_pair = np.empty(len(ends) + 1, np.int64)
    if not _find_first_pairs(frozen(draft.state_of_pair, np.int64), ends, first_pair):
        check_every_state_acts(draft, np.flatnonzero(np.diff(first_pair) == 0))
    return first_pair


@kernel
def _find_first_pairs(states: Offsets, ends: Mask, first_pair: Offsets) -> bool:
    """Returns whether every state has a pair."""
    pair, added, do_all_act = u64(0), 0, True
    first_pair[0] = 0
    for state in range(len(ends)):
        while pair + u64(16) < len(states) and states[pair + u64(16)] == state:
            pair += u64(16)
        while pair < len(states) and states[pair] == state:
            pair += u64(1)
        added += ends[state]
        first_pair[state + 1] = i64(pair) + added
        do_all_act &= first_pair[state + 1] > first_pair[state]
    return do_all_act


def check_every_state_acts(draft: Draft, idle: Integers) -> None:
    """`idle` are the states that neither have a pair nor are terminal."""
    if len(idle):
        lack = "no outcomes" if draft.action_of_pair is None else "no action"
        subject = "State {} has" if len(idle) == 1 else "States {} have"
        raise ModelError(
            f"{subject.format(draft.states.listing(idle))} {lack}. Give each state something that "
            "is allowed, or list it in terminal= (--terminal) if the process ends there."
        )


def with_checked_rows(draft: Draft, normalize: bool, are_rates: bool = False) -> Draft:
    """The draft with rows of its own that sum to one, and without impossible outcomes."""
    if draft.checked is draft.probabilities and not normalize:
        return draft
    rows, kept, given, sums = stochastic_rows(
        (draft.first_outcome.astype(np.int64), draft.narrow_targets(), draft.probabilities),
        len(draft.states),
        lambda given, bad: row_error(replace(draft, probabilities=given), bad),
        normalize or are_rates,
        ROW_TOLERANCE if draft.rounding is None else draft.rounding.clip(ROW_TOLERANCE),
    )
    if normalize and not are_rates:
        check_margins(replace(draft, probabilities=given), sums)
    (first, targets, scaled), rewards = rows, draft.rewards
    if not isinstance(kept, slice):
        rewards = {name: reward.take(slice(None), kept) for name, reward in rewards.items()}
    return changed(
        draft, first_outcome=first, targets=targets, probabilities=scaled, rewards=rewards
    )


def stochastic_rows(
    rows: _Csr,
    width: int,
    error: Callable[[Floats, Mask], ModelError],
    normalize: bool = False,
    tolerance: float | Floats = ROW_TOLERANCE,
) -> tuple[_Csr, Integers | slice, Floats, Floats]:
    """A copy of the rows that sums to one and has no zeros, or else `error(entries, bad_rows)`.

    With it come the entries that were kept, and the entries and their sums before rescaling.
    The `tolerance` is never below the usual one.
    """
    first, columns, given = rows
    columns, scaled, sums, has_zeros, gap = check_rows(first, columns, given, width)
    if gap > ROW_TOLERANCE / 2 and not (good := sum_to_one(sums, normalize, tolerance)).all():
        if (mended := without_dust(given)) is None:
            raise error(given, ~good)
        return stochastic_rows((first, rows[1], mended), width, error, normalize, tolerance)
    kept: Integers | slice = slice(None)
    if has_zeros or (normalize and sums.max(initial=1) >= 2):  # rescaling may underflow
        kept = np.flatnonzero(scaled)
        first = np.searchsorted(kept, first)
    return (first, columns[kept], scaled[kept]), kept, given, sums


def sum_to_one(sums: Floats, normalize: bool, tolerance: float | Floats = ROW_TOLERANCE) -> Mask:
    """Which of these sums pass for one, or with `normalize` can be rescaled to it."""
    if normalize:
        return np.isfinite(sums) & (sums > 0)
    return (sums >= 1 - tolerance) & (sums <= 1 + tolerance)


def without_dust(probabilities: Floats) -> Floats | None:
    """With 0 where rounding made an entry negative, as in 1 - 0.9 - 0.1. None if it made none."""
    least = -DUST * min(probabilities.max(initial=0), 1)
    is_dust = (probabilities < 0) & (probabilities >= least)
    return np.where(is_dust, 0.0, probabilities) if is_dust.any() else None


def has_usable_rewards(draft: Draft) -> bool:
    for reward in draft.rewards.values():
        for amounts in (reward.of_state, reward.of_pair, reward.of_outcome):
            if amounts is not None and not are_usable(amounts):
                return False
    return True


def check_rewards(draft: Draft, costs: bool) -> None:
    if has_usable_rewards(draft):
        return
    word, worst = ("cost", "inf") if costs else ("reward", "-inf")
    remedy = f"Give a number within +-{LARGEST_REWARD:g}"
    for name, reward in draft.rewards.items():
        title = word if name in ("reward", "cost") else f"{word} {name!r}"
        for part, numbers in reward.parts().items():
            if are_usable(numbers):
                continue
            at = int(np.argmin(np.abs(numbers) <= LARGEST_REWARD))
            if part == "of_state":
                raise ModelError(
                    f"The {title} of state {draft.states[at]!r} is {numbers[at]:g}. {remedy}."
                )
            pair = at
            if part == "of_outcome":
                pair = draft.first_user(int(draft.row_of_outcome(np.array(at))))
            place = draft.describe(pair)
            if part == "of_outcome":
                place += f", next state {draft.states[draft.targets[at]]!r}"
            ruled_out = "" if draft.action_of_pair is None else f", or {worst} to forbid the action"
            raise draft.fault(
                pair, f"the {title} of {place} is {numbers[at]:g}. {remedy}{ruled_out}."
            )


def are_usable(amounts: Floats) -> bool:
    return _are_within(frozen(amounts, np.float64), LARGEST_REWARD)


@kernel
def _are_within(amounts: Floats, limit: float) -> bool:
    faults = 0
    for at in range(u64(len(amounts))):
        faults += not abs(amounts[at]) <= limit
    return faults == 0
