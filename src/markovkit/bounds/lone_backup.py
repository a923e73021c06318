"""One Bellman backup of a small model, without what `Bellman` sets up for a run of them."""

import numpy as np

from markovkit.bounds.bellman import Backup, backup_rounding, backup_states
from markovkit.numerics.arrays import Floats, Indices, frozen
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.jit import i64, kernel
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.rows import row_rounding


def lone_backup(pairs: Pairs, rewards: DoubleDouble, discount: float, values: Floats) -> Backup:
    """Its `switches` count the states that do not choose their first pair."""
    Tv, choices = np.empty(len(values)), np.empty(len(values), np.int32)
    model = pairs, frozen(rewards.high, np.float64), discount
    size, (least, most, largest, switches) = _back_up(*model, values, Tv, choices)
    rounding = backup_rounding(row_rounding(pairs.longest_row()), size, largest)
    rounding += rewards.cancellation_error()
    return Backup(values, Tv, choices, least, most, switches, rounding)


@kernel
def _back_up(
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    values: Floats,
    Tv: Floats,
    choices: Indices,
) -> tuple[float, tuple[float, float, float, int]]:
    size = poison = 0.0
    for state in range(len(values)):
        size, choices[state] = max(size, abs(values[state])), pairs.first_pair[state]
        poison += values[state] * 0.0  # `max` drops NaN, and no bound may rest on one
    model, skipping = (pairs, rewards, discount), (None, np.float64(0), i64(0))
    return size + poison, backup_states(
        i64(0), len(values), *model, None, None, values[:0], values, *skipping, Tv, choices
    )
