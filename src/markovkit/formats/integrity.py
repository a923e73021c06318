"""Confirm that stored arrays keep every promise that kernels rely on, without copying them."""

import numpy as np

from markovkit.models.build.draft import NO_ACTION
from markovkit.models.build.timing import LARGEST, SMALLEST
from markovkit.models.emissions import Emissions
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.models.rewards import LARGEST_REWARD
from markovkit.numerics.arrays import (
    MAX_INDEX,
    Floats,
    Integers,
    Offsets,
    largest_magnitude,
    row_indices,
)
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.rows import row_rounding


def check_layout(model: Model) -> None:
    """Raise ValueError at the first broken promise. Each check relies on those before it.

    No outcome is read: `check_outcomes` is for those, once a rank knows which are its own.
    """
    _check_pairs(model.pairs, len(model.states))
    _check_actions(model)
    _check_rewards(model)
    if model.has_intervals:
        rows, every = model.pairs.row_of_pair, np.arange(model.pairs.n_rows)
        is_plain = np.array_equal(rows, every) and model.pairs.shift_of_pair is None
        require(is_plain and not model.is_timed, "intervals go with shared rows, or with time")
    count, start = len(model.states), model.start
    require(all(len(mask) == count for mask in model.labels.values()), "a label is cut short")
    require(
        start is None
        or (len(start) == count and start.min() >= 0 and abs(start.sum() - 1) < 1e-13),
        "the start is not a distribution over the states",
    )


def check_outcomes(model: Model) -> None:
    pairs = model.pairs
    require(_lie_within(pairs.targets, 0, pairs.n_states), "a transition leads to an unknown state")
    if pairs.shift_of_pair is not None:
        begin, end = pairs.reach()
        require(begin >= 0 and end <= pairs.n_states, "a shift leads to an unknown state")
    _check_probabilities(pairs.probabilities, pairs.first_outcome, np.diff(pairs.first_outcome))
    _check_timing(model)
    if (lower := model.lower_chances) is not None and (upper := model.upper_chances) is not None:
        between = (lower <= pairs.probabilities) & (pairs.probabilities <= upper)
        require((between & (lower >= 0) & (upper <= 1)).all(), "a limit is out of range")
    for name, reward in model.rewards.items():
        for numbers in reward.parts().values():
            usable = largest_magnitude(numbers) <= LARGEST_REWARD
            require(usable, f"the reward {name!r} is too large or not a number")


def check_sensor(emissions: Emissions, rows: int, observations: int) -> None:
    first, seen, weights = emissions
    lengths = _check_offsets(first, len(seen), 1, "first_emission")
    require(len(lengths) == rows, "observations are missing")
    require(observations <= MAX_INDEX, "there are too many observations")
    require(_lie_within(seen, 0, observations), "an observation is unknown")
    require(_rise_within(seen, first), "the observations of a row are out of order")
    _check_probabilities(weights, first, lengths)


def check_emissions(pomdp: POMDP) -> None:
    """The same for what a POMDP adds to an MDP that has passed."""
    check_sensor(pomdp.emissions, len(pomdp.states) * len(pomdp.actions), len(pomdp.observations))
    require(pomdp.mdp.pairs.shift_of_pair is None, "a POMDP's rows are shifted")
    require(not pomdp.mdp.is_timed, "a POMDP has rates or durations")
    require(not pomdp.mdp.has_intervals, "a POMDP has intervals")
    if (rewards := pomdp.sighting_rewards) is not None:
        rows, n_rows = pomdp.mdp.pairs.row_of_pair, len(pomdp.mdp.pairs.first_outcome) - 1
        require(np.array_equal(rows, np.arange(n_rows)), "pairs share rows")
        fits = len(rewards) == pomdp.first_sighting[-1] and len(pomdp.mdp.rewards) == 1
        require(fits, "sighting_rewards has the wrong length")
        require(largest_magnitude(rewards) <= LARGEST_REWARD, "a reward is too large")


def _check_timing(model: Model) -> None:
    pairs, rates, durations = model.pairs, model.rates, model.durations
    require(rates is None or durations is None, "it has both rates and durations")
    if durations is not None:
        require(len(durations) == pairs.n_pairs, "durations has the wrong length")
        live = durations[~model.terminal[pairs.state_of_pair()]]
        require(((live >= SMALLEST) & (live <= LARGEST)).all(), "a duration is out of range")
    if rates is not None and model._local_states is None:
        require(len(rates) == pairs.n_outcomes, "rates has the wrong length")
        is_idle = (rates == 0) & (pairs.probabilities == 1)
        require(
            (is_idle | (rates >= SMALLEST) & (rates <= LARGEST)).all(), "a rate is out of range"
        )
        rows = row_indices(pairs.first_outcome)
        implied = pairs.probabilities * np.bincount(rows, rates)[rows]
        fits = np.abs(implied - rates) <= row_rounding(pairs.longest_row()) * rates
        require(fits.all(), "the rates do not match the probabilities")


def _check_pairs(pairs: Pairs, n_states: int) -> None:
    require(0 < n_states == pairs.n_states, "the number of states is wrong")
    require(pairs.n_pairs <= MAX_INDEX, "there are too many pairs")
    _check_offsets(pairs.first_pair, pairs.n_pairs, 1, "first_pair")
    lengths = _check_offsets(pairs.first_outcome, int(pairs.first_outcome[-1]), 0, "first_outcome")
    require(_lie_within(pairs.row_of_pair, 0, len(lengths)), "a pair uses an unknown row")
    shifts = pairs.shift_of_pair
    require(shifts is None or len(shifts) == pairs.n_pairs, "shift_of_pair has the wrong length")


def _check_probabilities(weights: Floats, first: Offsets, lengths: Offsets) -> None:
    require(len(weights) == first[-1], "probabilities has the wrong length")
    require(weights.min(initial=1) > 0, "a probability is not a positive number")
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(weights, first[:-1][lengths > 0])
    gap = max(sums.max(initial=1) - 1, 1 - sums.min(initial=1))
    require(gap <= row_rounding(lengths.max()), "a row of probabilities does not sum to 1")


def _check_actions(model: Model) -> None:
    pairs, actions = model.pairs, model.action_of_pair
    require(len(actions) == pairs.n_pairs, "action_of_pair has the wrong length")
    require(_lie_within(actions, NO_ACTION, len(model.actions)), "a pair has an unknown action")
    require(_rise_within(actions, pairs.first_pair), "the actions of a state are out of order")
    is_empty = (pairs.first_outcome[1:] == pairs.first_outcome[:-1])[pairs.row_of_pair]
    alone = pairs.first_pair[1:][model.terminal] - pairs.first_pair[:-1][model.terminal] == 1
    require(np.count_nonzero(is_empty) == alone.sum(), "an action has no outcomes")
    if model.actions:
        require(np.array_equal(actions == NO_ACTION, is_empty), "an action is misplaced")


def _check_rewards(model: Model) -> None:
    pairs = model.pairs
    lengths = {
        "of_state": pairs.n_states,
        "of_pair": pairs.n_pairs,
        "of_outcome": pairs.n_outcomes,
    }
    for name, reward in model.rewards.items():
        for part, numbers in reward.parts().items():
            require(len(numbers) == lengths[part], f"the reward {name!r} has the wrong length")
        if reward.of_pair is not None:
            after_the_end = reward.of_pair[pairs.first_pair[:-1][model.terminal]]
            require(not after_the_end.any(), "a terminal state has an action's reward")


def _check_offsets(offsets: Offsets, total: int, least: int, name: str) -> Offsets:
    sizes = np.diff(offsets)
    spans_all = len(sizes) > 0 and offsets[0] == 0 and offsets[-1] == total
    require(
        spans_all and _lie_within(offsets, 0, total + 1) and sizes.min() >= least,
        f"{name} does not rise from 0 to {total}",
    )
    return sizes


def _rise_within(indices: Integers, first: Offsets) -> bool:
    rises = indices[1:] > indices[:-1]
    rises[first[1:-1] - 1] = True
    return bool(rises.all())


def _lie_within(indices: Integers, begin: int, end: int) -> bool:
    return not len(indices) or (begin <= int(indices.min()) and int(indices.max()) < end)


def require(holds: object, fault: str = "") -> None:
    if not holds:
        raise ValueError(fault)
