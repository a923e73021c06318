"""Time as rates or durations: read them, check them, and keep them beside the probabilities.

A model in time is stored as its jump chain. Its rates travel through the checks as if they were a
reward by outcome, and its durations as one by pair, so that they stay with their rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from markovkit.checks import check_takes
from markovkit.errors import ModelError
from markovkit.models.build.coerce import aligned, as_floats, is_mapping, number_per_state
from markovkit.models.build.draft import Draft
from markovkit.models.rewards import LARGEST_REWARD, Reward
from markovkit.numerics.arrays import Floats, Integers, Mask, row_indices

SMALLEST, LARGEST = 1e-50, 1e50  # of a rate that is not 0, and of a duration
RATES, DURATIONS = "\0rates", "\0durations"  # their keys among the rewards
_ROUNDED = 1e-3  # of a row's total, by which a typed diagonal may miss it


def as_jump_chain(draft: Draft) -> Draft:
    """From rates in the place of the probabilities. The rows are still to be rescaled.

    A row without rates gets a move to its own state, at the rate 0.
    """
    draft = draft.unshared()
    pair, rates = row_indices(draft.first_outcome), draft.probabilities
    stays = draft.targets == draft.state_of_pair[pair]
    is_diagonal = stays if draft.is_matrix else stays & (rates < 0)
    is_move = (rates != 0) & ~is_diagonal
    check_rates(draft, is_move)
    count = len(draft.state_of_pair)
    totals, diagonal = (
        np.bincount(pair[each], rates[each], count).astype(np.float64)
        for each in (is_move, is_diagonal)
    )
    _check_diagonal(draft, diagonal, totals)
    kept, idle = np.flatnonzero(is_move), np.flatnonzero(totals == 0)
    first_outcome = np.searchsorted(kept, draft.first_outcome)
    places = first_outcome[idle]

    def column(numbers: Any, filler: Any) -> Any:
        return np.insert(numbers[kept], places, filler)

    rewards = dict(draft.rewards) | {RATES: Reward(of_outcome=column(rates, 0))}
    for name, amounts in draft.by_outcome().items():
        rewards[name] = replace(rewards[name], of_outcome=column(amounts, 0))
    return replace(
        draft,
        first_outcome=first_outcome + np.searchsorted(idle, np.arange(count + 1)),
        targets=column(draft.narrow_targets(), draft.state_of_pair[idle]),
        probabilities=column(rates, 1),
        rewards=rewards,
        rounding=None,
    )


def check_rates(draft: Draft, is_move: Mask) -> None:
    rates = draft.probabilities
    if not len(bad := np.flatnonzero(is_move & ~((rates >= SMALLEST) & (rates <= LARGEST)))):
        return
    pair, target, rate = draft.row_of_outcome(bad)[0], int(draft.targets[bad[0]]), rates[bad[0]]
    where = repr(draft.states[target]) if 0 <= target < len(draft.states) else "no state"
    problem = "a negative rate" if rate < 0 else "the rate"
    raise draft.fault(
        pair,
        f"{draft.describe(pair)} leads to {where} at {problem} {rate:g}. Give 0, or a rate from "
        f"{SMALLEST:g} to {LARGEST:g}. Only the diagonal may be negative.",
    )


def _check_diagonal(draft: Draft, diagonal: Floats, totals: Floats) -> None:
    if not len(
        bad := np.flatnonzero((diagonal != 0) & ~(abs(diagonal + totals) <= _ROUNDED * totals))
    ):
        return
    pair, remedy = bad[0], f"Make it 0 or {0 - totals[bad[0]]:g}, or correct the other rates."
    if (diagonal >= 0).all() and np.allclose(diagonal + totals, 1, atol=0.02):
        remedy = "These rows sum to 1. If they are probabilities, leave out rates=True (--rates)."
    elif draft.action_of_pair is None and draft.targets.max() < len(totals):
        arriving = np.bincount(draft.targets.clip(0), draft.probabilities)
        if np.abs(arriving).max() <= _ROUNDED * totals.max():
            remedy = "The columns sum to 0, so transpose them: a row holds where one state leads."
    raise draft.fault(
        pair,
        f"the diagonal of {draft.describe(pair)} is {diagonal[pair]:g}, but with rates it is 0 or "
        f"minus the rest of its row. {remedy}",
    )


def check_declared(options: Mapping[str, Any], has_rates: bool, source: object) -> None:
    """For a source that says itself what its numbers are."""
    if options.get("rates") not in (None, has_rates):
        held = "rates in continuous time" if has_rates else "the probabilities of one step"
        raise ModelError(f"{source} holds {held}. Leave out rates= (--rates).")


def seem_chances(first: Integers, rates: Floats) -> bool:
    """Whether every row with a rate sums to 1, or to 100, and some row has several."""
    rows = row_indices(first)[rates != 0]
    sums = np.bincount(rows, rates[rates != 0])[rows]
    are_whole = any(np.allclose(sums, whole, rtol=0.02) for whole in (1, 100))
    return are_whole and bool((np.diff(rows) == 0).any())


def with_durations(draft: Draft, durations: Floats) -> Draft:
    return replace(draft, rewards={**draft.rewards, DURATIONS: Reward(of_pair=durations)})


def check_durations(draft: Draft) -> None:
    if DURATIONS not in draft.rewards:
        return
    durations = draft.rewards[DURATIONS].of_pair
    assert durations is not None
    if len(bad := np.flatnonzero(~((durations >= SMALLEST) & (durations <= LARGEST)))):
        raise draft.fault(
            bad[0],
            f"the duration of {draft.describe(bad[0])} is {durations[bad[0]]:g}. Give the time "
            f"until the next decision, from {SMALLEST:g} to {LARGEST:g}.",
        )


def with_reward_rates(draft: Draft, named: Mapping[str, Floats]) -> Draft:
    """What each pair earns for each unit of time, beside its other rewards."""
    rewards = dict(draft.rewards)
    for name, amounts in named.items():
        if len(bad := np.flatnonzero(~(np.abs(amounts) <= LARGEST_REWARD))):
            raise draft.fault(
                bad[0],
                f"the reward rate of {draft.describe(bad[0])} is {amounts[bad[0]]:g}. Give a "
                f"number within +-{LARGEST_REWARD:g}. To rule an action out, use allowed=.",
            )
        old = rewards.get(name, Reward())
        rewards[name] = replace(old, of_pair=amounts + (0 if old.of_pair is None else old.of_pair))
    return replace(draft, rewards=rewards)


def by_name(given: Any, draft: Draft, default: str) -> Mapping[str, Any]:
    """`reward_rate=` by the name of the reward. A mapping from states to numbers is by state."""
    names = [name for name in draft.rewards if name not in (RATES, DURATIONS)]
    if is_mapping(given):
        names_rewards = all(key in names and key not in draft.states for key in given)
        if names_rewards or not all(isinstance(each, Real) for each in given.values()):
            return dict(given)
    if len(names) > 1:
        raise ModelError(f"Say which reward reward_rate= adds to, as in {{{names[0]!r}: ...}}.")
    return {names[0] if names else default: given}


def for_each_pair(given: Any, draft: Draft, keyword: str) -> Floats:
    """From a number, a function of the state and any action, [state] or [state, action]."""
    states, actions = draft.state_of_pair, draft.action_of_pair
    if isinstance(given, np.timedelta64 | timedelta):
        raise ModelError(f"{keyword} is {given!r}. Give a plain number, in your own unit of time.")
    if isinstance(given, Real):
        return np.full(len(states), float(given))
    if callable(given) and actions is not None:
        check_takes(given, keyword.removesuffix("="), "state, action", "It returns a number.")
        found = map(given, draft.states.take(states), draft.actions.take(actions))
        if (numbers := as_floats(list(found), keyword)).ndim != 1:
            raise ModelError(f"The function for {keyword} must return one number, not several.")
        return numbers
    if not (callable(given) or is_mapping(given)) and actions is not None:
        array = as_floats(aligned(given, [draft.states, draft.actions], keyword), keyword)
        if array.shape == (shape := (len(draft.states), len(draft.actions))):
            return np.asarray(array[states, actions])
        if array.ndim != 1:
            raise ModelError(f"{keyword} has shape {array.shape}. Give {shape}, [state, action].")
    return number_per_state(given, draft.states, keyword)[states]


def taken_apart(rewards: Mapping[str, Reward]) -> dict[str, Any]:
    """The model's fields `rewards`, `rates` and `durations`."""
    if RATES not in rewards and DURATIONS not in rewards:
        return {"rewards": rewards, "rates": None, "durations": None}
    true = {name: each for name, each in rewards.items() if name not in (RATES, DURATIONS)}
    rates, durations = (rewards.get(name, Reward()) for name in (RATES, DURATIONS))
    return {"rewards": true, "rates": rates.of_outcome, "durations": durations.of_pair}
