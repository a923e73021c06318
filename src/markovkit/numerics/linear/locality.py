"""Whether a policy's moves are short enough for its rows to be swept in separate blocks."""

import numpy as np

from markovkit.numerics.arrays import Indices, group_of_each
from markovkit.numerics.linear.means import SHORT_HORIZON
from markovkit.numerics.ordering import Order
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.team import Team

_WORTH_A_LOOK, _SAMPLE, _SHORTEST_BLOCK = 10_000, 200, 40_000  # rows
_MARGIN = 4  # beyond two blocks, each must be so many times as long as value reaches
_STEPS_TO_A_BLOCK = 8  # within a short horizon


def count_blocks(pairs: Pairs, choices: Indices, order: Order, horizon: float, team: Team) -> int:
    """A power of two, such that value crosses few borders before the discount ends it.

    It is 0 unless the moves are short, and 1 if they are but the model is too small to divide.
    """
    if pairs.n_states < _WORTH_A_LOOK:
        return 0
    own = team.own(pairs.n_states)
    states = np.arange(own.start, own.stop, (own.stop - own.start) // _SAMPLE + 1)
    moves = pairs.take(choices[states])
    sources = order.place_of(states)[group_of_each(moves.first_outcome)]
    jumps = np.abs(order.place_of(moves.targets) - sources)
    sums = np.array([(moves.probabilities * jumps).sum(), np.count_nonzero(jumps), len(states)])
    travel, entries, sampled = np.sum(team.gather([sums]), axis=0)
    if entries <= 2 * sampled:  # a line, which elimination solves at once
        return 0
    steps = horizon if horizon > SHORT_HORIZON else min(horizon, _STEPS_TO_A_BLOCK)
    reach = steps * travel / sampled
    if 2 * reach > pairs.n_states:
        return 0
    most = min(pairs.n_states / _SHORTEST_BLOCK, max(2, pairs.n_states / (_MARGIN * reach)))
    return 1 << max(int(most).bit_length() - 1, 0)
