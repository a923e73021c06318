"""Reaching a goal against nature: a stochastic game (Condon 1992) with interval rows.

Values are in the sign of whoever seeks the goal: its chance, or minus its cost. Then never arriving
is the worst that can happen, and for any x that is right at the ends,

    x < Tx in every other state  gives  x <= v,        Tx <= x  gives  v <= x.

Attractors settle the states from which the goal cannot be reached, or can be for sure.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovkit.bounds.interval_backup import RARE, TINY
from markovkit.bounds.nature import Nature, extent, least_mean, write_reply
from markovkit.numerics.arrays import Floats, Indices, Mask, frozen, offsets_from
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.graph.predecessors import Predecessors, predecessors_of
from markovkit.numerics.jit import i64, inline, kernel, u32
from markovkit.numerics.pairs import Pairs, row_range
from markovkit.numerics.threads import parallel_map

# A double-double in each item, high in the real part, so that long stays do not swamp differences.
Precise = NDArray[np.complex128]


class Slack(NamedTuple):
    """A move's size is its reward and its change of value, plus `flat * (|value| + floor)`."""

    share: float  # of that size, by which its gain is raised; negative to lower it
    flat: float
    floor: float


class Game(NamedTuple):
    """The agent seeks the most if `turn` is 1, and the least if -1. No row is shifted."""

    pairs: Pairs
    nature: Nature
    turn: float
    rewards: Floats
    paid: Floats  # by outcome, or empty
    reward_errors: Floats  # by pair, beyond roundings of the two above
    discount: float = 1.0  # a smaller one serves only to propose values

    def only(self, kept: Mask, group_of: Indices | None = None) -> tuple["Game", Indices]:
        """With these pairs alone, and where they came from. Each group becomes one state."""
        pairs, chosen, count = (
            self.pairs,
            np.flatnonzero(kept).astype(np.int32),
            self.pairs.n_states,
        )
        owners = pairs.state_of_pair()[chosen]
        if group_of is not None:
            owners, count = group_of[owners], int(group_of.max()) + 1
            chosen = chosen[np.argsort(owners, kind="stable")]
            pairs = pairs._replace(targets=frozen(group_of[pairs.targets], np.int32))
        pairs = pairs.select(chosen, offsets_from(np.bincount(owners, minlength=count)))
        rewards, errors = self.rewards[chosen], self.reward_errors[chosen]
        return self._replace(pairs=pairs, rewards=rewards, reward_errors=errors), chosen

    def sure_gains(self, values: Precise, direction: float) -> Floats:
        """What each pair earns beyond its state's value, rounded down for -1 and up for 1."""
        pairs, gains = self.pairs, np.empty(self.pairs.n_pairs)
        terms = values, direction * self.nature.rounding(pairs), np.empty(pairs.n_outcomes), gains

        def in_block(begin: int, end: int) -> None:
            _sure_gains(begin, end, self, *terms, *np.empty((2, pairs.longest_row())))

        parallel_map(in_block, pairs.blocks())
        return gains

    def holds(self, values: Precise, direction: float, is_open: Mask) -> Mask:
        """The open states' pairs that keep a lower bound, for -1, or an upper one."""
        gains = self.sure_gains(values, direction)
        return (
            np.asarray(gains > 0 if direction < 0 else gains <= 0)
            | ~is_open[self.pairs.state_of_pair()]
        )


@inline
def fill_keys(
    game: Game,
    state: Any,
    first: Any,
    count: Any,
    values: Precise,
    slack: Slack,
    keys: Floats,
    sizes: Floats,
) -> None:
    """What each outcome gains, moved by the slack. Staying put for free gains exactly 0."""
    own = values[state]
    flat = slack.flat * (abs(own.real) + slack.floor)
    for at in range(count):
        target = u32(game.pairs.targets[first + at])
        paid = game.paid[first + at] if len(game.paid) else 0.0
        change = (values[target].real - own.real) + (values[target].imag - own.imag)
        change = game.discount * change - (1 - game.discount) * own.real
        stays = (target == state) & (game.discount == 1)
        sizes[at] = size = abs(paid) + abs(change) + (0.0 if stays else flat)
        keys[at] = game.nature.side * (change + paid + slack.share * size)


@kernel
def _sure_gains(
    begin: int,
    end: int,
    game: Game,
    values: Precise,
    rounding: float,
    chances: Floats,
    gains: Floats,
    keys: Floats,
    sizes: Floats,
) -> None:
    nature, direction = game.nature, np.sign(rounding)
    slack = Slack(8 * ROUNDOFF * direction, 2 * ROUNDOFF, 0.0)  # covers the keys' own rounding
    for state in range(begin, end):
        for pair in row_range(game.pairs.first_pair, state):
            row = u32(game.pairs.row_of_pair[pair])
            first, count = extent(game.pairs, row)
            fill_keys(game, u32(state), first, count, values, slack, keys, sizes)
            mean, pivot, extra = least_mean(nature, row, first, count, keys, 0)
            write_reply(nature, row, first, count, keys, pivot, extra, chances)
            size = abs(keys[pivot]) * nature.spare[row] if extra else 0.0
            error = game.reward_errors[pair]
            for at in range(count):
                if chances[first + at] and sizes[at]:
                    size, error = (
                        size + max(chances[first + at], RARE) * abs(keys[at]),
                        error + TINY,
                    )
            error = direction * error + rounding * (size + abs(game.rewards[pair]))
            gains[pair] = game.rewards[pair] + nature.side * mean + error


class Region(NamedTuple):
    """Some states. The `choices`, and nature's reply to `heights`, lead out by the way meant."""

    states: Mask
    choices: Indices
    heights: Floats


class Attractors:
    """`possible` and `sure` are where the seeker can reach the goal at all, and for certain.

    Outside `sure.states`, its choices and heights are those that keep the process from the goal.
    """

    def __init__(self, game: Game, goal: Mask, ends: Mask) -> None:
        self._game, self._into = game, predecessors_of(game.pairs, weighted=False)
        pairs, count = game.pairs, len(goal)
        self._owners = owners = pairs.state_of_pair()
        lost, safe = ends & ~goal, np.ones(pairs.n_pairs, np.bool_)
        choices, heights = pairs.first_pair[:-1].astype(np.int32), np.full(count, -2.0 * count)
        self.possible = found = self._attract(goal, ends, safe, 1.0)
        level = -2.0 * count
        while True:
            blocked = ~found.states & ~lost
            if game.turn < 0:
                keeps_off = game.nature.means(pairs, found.states.astype(np.float64)) == 0
                chosen = np.flatnonzero(keeps_off & blocked[owners])
                choices[owners[chosen]] = chosen
            heights[blocked] = level
            lost |= blocked
            risky = self._attract(lost, goal, np.ones(pairs.n_pairs, np.bool_), -1.0)
            new = risky.states & ~lost
            choices[new], heights[new] = risky.choices[new], level - risky.heights[new]
            level, lost = level + 1 + np.count_nonzero(new), risky.states
            safe = game.nature.means(pairs, -lost.astype(np.float64)) == 0
            found = self._attract(goal, ends | lost, safe, 1.0)
            if (found.states | lost).all():
                break
        self.safe = safe  # the pairs that stay within `sure`
        heights = np.where(lost, heights - heights.max() - 2.0 * count, found.heights)
        self.sure = Region(found.states, np.where(lost, choices, found.choices), heights)

    def _attract(self, targets: Mask, barred: Mask, allowed: Mask, seeker: float) -> Region:
        """Where the side that seeks the most, for 1, or the least can make the targets possible."""
        game, count = self._game, len(targets)
        reached, choices = targets.copy(), game.pairs.first_pair[:-1].astype(np.int32)
        heights = np.where(targets, 0.0, -2.0 * count)
        nature = game.nature._replace(side=game.nature.side * seeker)
        graph = game.pairs, nature, self._into, self._owners, allowed, game.turn == seeker
        scratch = (
            barred | targets,
            np.empty(count + 1, np.int32),
            np.empty(game.pairs.longest_row()),
        )
        _attract(*graph, reached, choices, heights, *scratch)
        return Region(reached, choices, heights)


@kernel
def _attract(
    pairs: Pairs,
    nature: Nature,
    into: Predecessors,
    owners: Indices,
    allowed: Mask,
    needs_one: bool,
    reached: Mask,
    choices: Indices,
    heights: Floats,
    is_out: Mask,
    queue: Indices,
    keys: Floats,
) -> None:
    """A state is looked at again whenever a successor has come in. Heights fall as they do."""
    head = tail = joined = 0
    for state in range(len(reached)):
        if reached[state]:
            tail = _queue_sources(into, owners, state, is_out, queue, tail)
    while head != tail:
        state, head = i64(queue[head]), (head + 1) % len(queue)
        least, most = np.inf, 0.0
        for pair in row_range(pairs.first_pair, state):
            if allowed[pair]:
                row = u32(pairs.row_of_pair[pair])
                first, count = extent(pairs, row)
                for at in range(count):
                    keys[at] = nature.side * reached[u32(pairs.targets[first + at])]
                chance = nature.side * least_mean(nature, row, first, count, keys, 0)[0]
                least = min(least, chance)
                if chance > most:
                    most, choices[state] = chance, pair
        if most > 0 and (needs_one or least > 0):
            joined += 1
            reached[state], heights[state] = True, -joined
            tail = _queue_sources(into, owners, state, is_out, queue, tail)
        else:
            is_out[state] = False


@inline
def _queue_sources(
    into: Predecessors, owners: Indices, state: int, is_out: Mask, queue: Indices, tail: int
) -> int:
    for inflow in row_range(into.first, state):
        source = u32(owners[u32(into.pairs[inflow])])
        if not is_out[source]:
            is_out[source], queue[tail] = True, source
            tail = (tail + 1) % len(queue)
    return tail
