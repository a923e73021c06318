"""Strategy iteration on a game whose every move is made to cost, or to pay, a little more.

Both sides switch at once while that gains ground. Then the seeker waits until the other has settled
(Hoffman and Karp 1966). The seeker's strategy is kept one that arrives.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.bounds.game import Game, Precise, Slack, fill_keys
from markovkit.bounds.interval_backup import TINY
from markovkit.bounds.nature import extent, least_mean, write_reply
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.strategies import GAUSS_SEIDEL, LOW_FILL_LU, starting_at, suits_elimination
from markovkit.numerics.arrays import Floats, Indices, Mask, frozen, largest_magnitude, row_indices
from markovkit.numerics.double_double import inline_two_sum
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.jit import i64, inline, kernel, u32
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map, partition
from markovkit.options import Options
from markovkit.planning.convergence import Stall

_NAME = "strategy iteration"
_MARGIN = 0.3  # of the slack; nature's and the agent's together must leave some for rounding
_MOST_ROUNDS, _MOST_SWEEPS = 100, 16  # rounds beyond one for each state; sweeps after a switch
_NOISE = 1e-12
_Free = tuple[bool, bool]  # whether the agent may switch, and whether nature may
_BOTH = True, True


class Strategies(NamedTuple):
    choices: Indices  # the agent's
    chances: Floats  # nature's, by outcome

    def copy(self) -> "Strategies":
        return Strategies(self.choices.copy(), self.chances.copy())


class StrategyIteration:
    """On the open states. The `fallback` of the seeker arrives whatever the other does."""

    def __init__(
        self, game: Game, is_open: Mask, options: Options, fallback: Strategies | None = None
    ) -> None:
        self._game, self._is_open, self._options = game, is_open, options
        self._proper: tuple[Strategies, ...] = (fallback,) if fallback else ()  # the latest first
        self._pivots = np.zeros(game.pairs.n_pairs, np.int32)
        self._open = np.flatnonzero(is_open).astype(np.int32)
        self._linear = starting_at(LOW_FILL_LU if suits_elimination(game.pairs) else GAUSS_SEIDEL)

    def for_merged(self, game: Game, is_open: Mask) -> "StrategyIteration":
        """For much the same game, in which a state that never arrives is left as it is."""
        other = StrategyIteration(game, is_open, self._options)
        other._linear = self._linear
        return other

    def settle(self, values: Precise, held: Strategies, slack: Slack) -> bool:
        """Change both until no residual exceeds its margin. False if that stalls."""
        if self._newton(values, held, slack, _BOTH, may_fall=False):
            return True
        others = not self._game.turn > 0, not self._game.nature.side < 0
        stall = Stall(patience=3, factor=0.7)
        while stall.rounds < _MOST_ROUNDS + len(values):
            self._newton(values, held, slack, others, may_fall=True)
            height, worst = (
                self._height(values, slack),
                self._improve(values, held, slack, _BOTH)[1],
            )
            if worst <= 1 or stall.is_reached([worst], height, _NOISE):
                return worst <= 1
            for _ in range(min(2 * stall.rounds, _MOST_SWEEPS)):
                self.sweep(values, held, slack, values.real)
        return False

    def _newton(
        self, values: Precise, held: Strategies, slack: Slack, free: _Free, *, may_fall: bool
    ) -> bool:
        """Those who are free switch, and the result is evaluated, while the residuals shrink.

        If only the seeker's opponents are, the values fall, and that counts as progress too.
        """
        stall = Stall(patience=4, factor=0.7)
        while stall.rounds < _MOST_ROUNDS + len(values):
            self._options.check_deadline()
            self._options.trace.begin(_NAME)
            if stall.rounds:
                self.sweep(values, held, slack, values.real, free)
            residuals, worst = self._improve(values, held, slack, free)
            errors, depth = [worst, largest_magnitude(residuals)], -self._height(values, slack)
            if not 1 < worst < np.inf or stall.is_reached(errors, depth * may_fall, _NOISE):
                return worst <= 1
            chain, is_changed = self._proper_chain(held)
            if is_changed:
                residuals = self._improve(values, held, slack, (False, False))[0]
            reduction = max(1e-6 if may_fall else 1e-3, 0.02 / worst)
            if not np.isfinite(step := self._solve(chain, residuals, reduction)).all():
                break
            _add_all(values, self._open, step)
        return False

    def _height(self, values: Precise, slack: Slack) -> float:
        """A mean in which tiny values count too."""
        return float(np.arcsinh(values.real[self._open].clip(-1e50, 1e50) / slack.floor).mean())

    def _improve(
        self, values: Precise, held: Strategies, slack: Slack, free: _Free
    ) -> tuple[Floats, float]:
        residuals, work = np.zeros(len(values)), self._game.pairs.work()
        blocks = partition(np.arange(len(self._open) + 1), self._options.threads, work)
        terms = self._open, values, held, slack, (*free, False), residuals
        return residuals, max(parallel_map(self._in_block, blocks, *terms))

    def sweep(
        self, values: Precise, held: Strategies, slack: Slack, heights: Floats, free: _Free = _BOTH
    ) -> None:
        """From the highest state down, which carries better choices along whole paths."""
        order = self._open[np.argsort(-heights[self._open], kind="stable")]
        self._in_block(0, len(order), order, values, held, slack, (*free, True), np.empty(0))

    def _in_block(self, *terms: Any) -> float:
        tools: Any = self._game, self._pivots, *np.empty((2, self._game.pairs.longest_row()))
        return _improve(*terms, *tools)

    def _proper_chain(self, held: Strategies) -> tuple[Pairs, bool]:
        """Where the process would never end, the seeker goes back to a strategy that does."""
        game, is_changed = self._game, False
        for other in self._proper:
            chain = self._chain(held, self._is_open)
            if not (trapped := ~Graph(chain).can_reach(~self._is_open, self._is_open)).any():
                self._proper = held.copy(), self._proper[-1]
                return chain, is_changed
            is_changed = True
            if game.turn > 0:
                held.choices[trapped] = other.choices[trapped]
            if game.nature.side < 0:
                pairs = np.flatnonzero(trapped[game.pairs.state_of_pair()])
                outcomes = game.pairs.outcomes_of(pairs)[0]
                held.chances[outcomes] = other.chances[outcomes]
        chain = self._chain(held, self._is_open)
        if game.discount < 1:
            return chain, False
        ends = Graph(chain).can_reach(~self._is_open, self._is_open)
        return chain if ends.all() else self._chain(held, self._is_open & ends), is_changed

    def _chain(self, held: Strategies, moving: Mask) -> Pairs:
        pairs = self._game.pairs._replace(probabilities=frozen(held.chances, np.float64))
        rows = pairs.take(held.choices)
        chances = rows.probabilities * moving[row_indices(rows.first_outcome)]
        return rows._replace(probabilities=frozen(chances, np.float64)).without_rare()

    def _solve(self, chain: Pairs, residuals: Floats, reduction: float) -> Floats:
        solver = PolicySolver(chain, self._game.discount, self._options, self._linear)
        solver.use(np.arange(chain.n_states, dtype=np.int32))
        step, self._linear = solver.solve(residuals, reduction), solver.strategies
        return step


@kernel
def _add_all(values: Precise, states: Indices, steps: Floats) -> None:
    for state in states:
        _add(values, u32(state), steps[u32(state)])


@inline
def _add(values: Precise, state: Any, step: float) -> None:
    high, low = inline_two_sum(values[state].real, values[state].imag + step)
    values[state] = complex(high, low)


@kernel
def _improve(
    begin: int,
    end: int,
    states: Indices,
    values: Precise,
    held: Strategies,
    slack: Slack,
    freedom: tuple[bool, bool, bool],
    residuals: Floats,
    game: Game,
    pivots: Indices,
    keys: Floats,
    sizes: Floats,
) -> float:
    """Switch where that gains more than the margin. Returns the worst residual in that unit."""
    is_agent_free, is_nature_free, is_in_place = freedom
    worst = 0.0
    for place in range(begin, end):
        state = u32(states[place])
        kept = i64(held.choices[state])
        terms = game, state, values, held.chances, slack, is_nature_free, pivots, keys, sizes
        best, room, moving, has_turned = _gain(kept, *terms)
        ratio = max(abs(best) / room, 2.0 * has_turned)
        # Clearing a residual that is small enough would swamp the far smaller ones of other states.
        best = 0.0 if ratio < 0.25 else best
        for pair in range(game.pairs.first_pair[state], game.pairs.first_pair[state + 1]):
            if is_agent_free and pair != kept:
                gain, room, leaving, _ = _gain(pair, *terms)
                if game.turn * gain > room:
                    ratio = max(ratio, abs(gain) / room)
                    if game.turn * (gain - best) > 0:
                        best, moving, held.choices[state] = gain, leaving, pair
        worst = max(worst, ratio if ratio < np.inf else np.inf)
        if not is_in_place:
            residuals[state] = best
        elif moving:
            _add(values, state, best / moving)
    return worst


@inline
def _gain(
    pair: int,
    game: Game,
    state: Any,
    values: Precise,
    chances: Floats,
    slack: Slack,
    is_nature_free: bool,
    pivots: Indices,
    keys: Floats,
    sizes: Floats,
) -> tuple[float, float, float, bool]:
    """What a pair gains, its margin, its chance of moving, and whether nature has switched."""
    nature, row = game.nature, u32(game.pairs.row_of_pair[pair])
    first, count = extent(game.pairs, row)
    fill_keys(game, state, first, count, values, slack, keys, sizes)
    mean, size, leaving = _held(game.pairs, state, first, count, chances, keys, sizes)
    has_turned = False
    if is_nature_free:
        least, pivots[pair], extra = least_mean(nature, row, first, count, keys, pivots[pair])
        has_turned = least < mean - _MARGIN * abs(slack.share) * size
        if has_turned:
            write_reply(nature, row, first, count, keys, pivots[pair], extra, chances)
            mean, size, leaving = _held(game.pairs, state, first, count, chances, keys, sizes)
    if not leaving and slack.share < 0 and game.discount == 1:  # or waiting for ever would tie
        size += slack.flat * (abs(values[state].real) + slack.floor)
        mean += nature.side * slack.share * size
    reward, error = game.rewards[pair], 4 * game.reward_errors[pair]
    gain = reward + slack.share * abs(reward) + np.sign(slack.share) * error + nature.side * mean
    room = _MARGIN * (abs(slack.share) * (size + abs(reward)) + error) + TINY
    return gain, room, 1 - game.discount + game.discount * leaving, has_turned


@inline
def _held(
    pairs: Pairs, state: Any, first: Any, count: Any, chances: Floats, keys: Floats, sizes: Floats
) -> tuple[float, float, float]:
    mean = size = leaving = 0.0
    for at in range(count):
        chance = chances[first + at]
        mean, size = mean + chance * keys[at], size + chance * sizes[at]
        leaving += chance * (u32(pairs.targets[first + at]) != state)
    return mean, size, leaving
