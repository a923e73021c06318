"""A model as the arrays of `from_pairs`, or as the table of `from_table`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.models.build.draft import NO_ACTION
from markovkit.models.build.timing import seem_chances
from markovkit.models.model import Model, outcome_columns
from markovkit.models.names import Names
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, row_indices
from markovkit.numerics.pairs import Pairs
from markovkit.tables.name_columns import name_column, take

if TYPE_CHECKING:
    import polars as pl


def arrays_of(model: Model, with_timing: bool) -> tuple[Any, ...]:
    pairs, rewards, owners = model.pairs, dict(model.rewards), model.pairs.state_of_pair()
    actions = model.action_of_pair.clip(0)
    actions[model.terminal[owners]] = NO_ACTION
    keywords: dict[str, Any] = {}
    if model.durations is not None:
        keywords["durations"] = model.durations.copy()
    transitions = pairs.matrix() if model.rates is None else _rate_matrix(model, model.rates)
    if model.rates is not None:
        keywords["rates"] = True
        for name, reward in model.rewards.items():
            if reward.of_outcome is None or not (accruing := _accruing(model, reward)).any():
                continue
            if not with_timing:
                raise ModelError(
                    f"{name!r} both accrues and is paid at jumps, which takes two arrays. "
                    "Use to_arrays(timing=True), or to_frame()."
                )
            grid = np.zeros((pairs.n_states, actions.max() + 1))
            grid[owners, actions] = accruing
            keywords.setdefault("reward_rate", {})[name] = grid
            rewards[name] = Reward(_final(model, reward), None, reward.of_outcome)
        if len(rewards) == 1 and "reward_rate" in keywords:  # a lone reward loses its name
            (keywords["reward_rate"],) = keywords["reward_rate"].values()
    named = {
        name: reward.by_pair(pairs.first_pair)
        if reward.of_outcome is None
        else _by_next_state(reward, reward.of_outcome, pairs)
        for name, reward in rewards.items()
    }
    given = named if len(named) > 1 else next(iter(named.values()), None)
    return transitions, given, owners, actions, *[keywords] * with_timing


def _rate_matrix(model: Model, rates: Floats) -> Any:
    """A state's own entry would be read as the diagonal, so it is left out."""
    from scipy.sparse import csr_array

    pairs = model.pairs
    first, outcomes, targets, _ = pairs.transitions()
    pair, rates = row_indices(first), rates[outcomes]
    stays = targets == pairs.state_of_pair()[pair]
    for name, reward in model.rewards.items():
        if reward.of_outcome is not None and reward.of_outcome[outcomes][stays].any():
            raise ModelError(
                f"{name!r} is paid at a jump from a state to itself, for which a matrix of rates "
                "has no place. Use to_frame()."
            )
    if model.actions and rates[stays].any():
        note(
            "A matrix of rates has no jumps from a state to itself, so they are left out. "
            "That changes only the values of random policies, which draw again at each jump."
        )
    places = pair[~stays], targets[~stays]
    return csr_array((rates[~stays], places), shape=(pairs.n_pairs, pairs.n_states))


def _accruing(model: Model, reward: Reward) -> Floats:
    """By pair, in a model with rates."""
    ends = model.terminal[model.pairs.state_of_pair()]
    return np.where(ends, 0.0, reward.by_pair(model.pairs.first_pair))


def _final(model: Model, reward: Reward) -> Floats:
    """By state, what is earned once where the process ends."""
    return np.where(model.terminal, 0.0 if reward.of_state is None else reward.of_state, 0.0)


def frame_of(model: Model) -> "pl.DataFrame":
    """A row for each outcome of each pair, and one for each terminal state, in order of state."""
    import polars as pl

    from markovkit.tables.table import safe_from_footer

    pairs, word = model.pairs, "cost" if model.costs else "reward"
    first, outcomes, next_states, _ = pairs.transitions()
    sizes = np.diff(first)
    pair = np.repeat(np.arange(pairs.n_pairs, dtype=np.int32), np.maximum(sizes, 1))
    state, has_outcome = pairs.state_of_pair()[pair], (sizes > 0)[pair]

    def per_row(of_outcome: np.ndarray, filler: float) -> np.ndarray:
        values = np.full(len(pair), filler, of_outcome.dtype)
        values[has_outcome] = of_outcome
        return values

    names = _spelt(model.states)
    targets = take(names, per_row(next_states, -1))
    columns = [safe_from_footer(take(names, state), targets).alias("state")]
    if model.actions:
        columns.append(take(_spelt(model.actions), model.action_of_pair[pair]).alias("action"))
    columns.append(targets.alias("next_state"))
    numbers = {title: per_row(x[outcomes], np.nan) for title, x in outcome_columns(model).items()}
    if model.rates is not None and seem_chances(first, model.rates[outcomes]):
        numbers = {"intensity": numbers["rate"]}  # which leaves no doubt
    if model.durations is not None:
        numbers["duration"] = np.where(has_outcome, model.durations[pair], np.nan)
    for name, reward in model.rewards.items():
        suffix = "" if name == word else f":{name}"
        amounts = reward.by_pair(pairs.first_pair)[pair]
        if model.rates is not None:
            numbers[f"{word}_rate{suffix}"] = _accruing(model, reward)[pair]
            amounts = _final(model, reward)[state]
        if reward.of_outcome is not None:
            amounts += per_row(reward.of_outcome[outcomes], 0)
        if model.rates is None or reward.of_outcome is not None or amounts.any():
            numbers[word + suffix] = amounts
    return pl.DataFrame(columns + [pl.Series(*each, nan_to_null=True) for each in numbers.items()])


def _by_next_state(reward: Reward, of_outcome: Floats, pairs: Pairs) -> Any:
    """Outcomes with one target get their mean. A terminal state's amount stands in its column."""
    from scipy.sparse import csr_array

    first, outcomes, targets, weights = pairs.transitions()
    keys = row_indices(first).astype(np.int64) * pairs.n_states + targets
    keys, firsts, cell = np.unique(keys, return_index=True, return_inverse=True)
    paid = of_outcome[outcomes]
    # The mean is taken as an offset from the first amount, so a lone amount is not rounded.
    excess = np.bincount(cell, weights * (paid - paid[firsts][cell])) / np.bincount(cell, weights)
    rows, columns = np.divmod(keys, pairs.n_states)
    fixed, ends = reward.by_pair(pairs.first_pair), np.flatnonzero(np.diff(first) == 0)
    places = np.append(rows, ends), np.append(columns, pairs.state_of_pair()[ends])
    amounts = np.append(paid[firsts] + excess + fixed[rows], fixed[ends])
    return csr_array((amounts, places), shape=(pairs.n_pairs, pairs.n_states))


def _spelt(names: Names) -> "pl.Series":
    import polars as pl

    column = name_column("", names)
    if column.dtype == pl.String and (alike := column.is_duplicated()).any():
        raise ModelError(
            f"The {names.kind}s {names.listing(alike.arg_true())} cannot be told apart in a table. "
            "Name them with text, integers or tuples."
        )
    return column
