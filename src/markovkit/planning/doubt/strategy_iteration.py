"""Strategy iteration on a game whose every move is made to cost, or to pay, a little more.

Both sides switch at once while that gains ground. Then the seeker waits until the other has settled
(Hoffman and Karp 1966). The seeker's strategy is kept one that arrives.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.game import Game, fill_keys
from markovkit.bounds.interval_backup import TINY
from markovkit.bounds.nature import extent, least_mean, write_reply
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.strategies import GAUSS_SEIDEL, LOW_FILL_LU, starting_at
from markovkit.numerics.arrays import Floats, Indices, Mask, frozen, largest_magnitude, row_indices
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.jit import i64, inline, kernel, u32
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map, partition
from markovkit.options import Options
from markovkit.planning.convergence import Stall

NAME = "strategy iteration"


class Strategies(NamedTuple):
    choices: Indices  # the agent's
    chances: Floats  # nature's, by outcome

    def copy(self) -> "Strategies":
        return Strategies(self.choices.copy(), self.chances.copy())


class Slack(NamedTuple):
    share: float  # of the sizes of a move's reward and of the values at its two ends; signed
    floor: float  # added to those sizes


class StrategyIteration:
    """On the open states. The `fallback` of the seeker arrives whatever the other does."""

    def __init__(
        self, game: Game, is_open: Mask, options: Options, fallback: Strategies | None = None
    ) -> None:
        self._game, self._is_open, self._options, self._fallback = game, is_open, options, fallback
        self._pivots = np.zeros(game.pairs.n_pairs, np.int32)
        self._open = np.flatnonzero(is_open).astype(np.int32)
        is_small = game.pairs.work() < tuning.LOW_FILL_FIRST
        self._linear = starting_at(LOW_FILL_LU if is_small else GAUSS_SEIDEL)

    def settle(self, values: Floats, held: Strategies, slack: Slack) -> bool:
        """Change both until no residual exceeds half the slack. False if that stalls."""
        seeks = self._game.turn > 0, self._game.nature.side < 0
        for is_careful in (False, True):
            stall = Stall(patience=12 if is_careful else 4, factor=0.7)
            while True:
                self._options.check_deadline()
                self._options.trace.begin(NAME)
                old, worst = held.copy() if self._fallback else held, 0.0
                if is_careful:
                    others: Any = (not side for side in seeks)
                    residuals, worst = self._improve(values, held, slack, *others)
                elif stall.rounds:
                    self._sweep(values, held, slack)
                if worst <= 1:
                    residuals, worst = self._improve(values, held, slack, True, True)
                if worst <= 1:
                    return True
                height = float(np.arcsinh(values[self._open] / slack.floor).mean())
                noise = 1e-13 if is_careful and stall.rounds < 100 + 2 * len(values) else np.inf
                if not worst < np.inf or stall.is_reached(
                    [worst, largest_magnitude(residuals)], height, noise
                ):
                    break
                chain, is_changed = self._proper_chain(held, old)
                if is_changed:
                    residuals = self._improve(values, held, slack, False, False)[0]
                reduction = max(1e-8 if is_careful else 1e-3, 0.02 / worst)
                if not np.isfinite(step := self._solve(chain, residuals, reduction)).all():
                    break
                values[self._open] += step[self._open]
        return False

    def _improve(
        self, values: Floats, held: Strategies, slack: Slack, agent: bool, nature: bool
    ) -> tuple[Floats, float]:
        residuals, work = np.zeros(len(values)), self._game.pairs.work()
        blocks = partition(np.arange(len(self._open) + 1), self._options.threads, work)
        terms = self._open, values, held, slack, (agent, nature, False), residuals
        return residuals, max(parallel_map(self._in_block, blocks, *terms))

    def _sweep(self, values: Floats, held: Strategies, slack: Slack) -> None:
        """From the highest value down, which carries better choices along whole paths."""
        order = self._open[np.argsort(-values[self._open], kind="stable")]
        self._in_block(0, len(order), order, values, held, slack, (True, True, True), values[:0])

    def _in_block(self, *terms: Any) -> float:
        tools: Any = self._game, self._pivots, *np.empty((2, self._game.pairs.longest_row()))
        return _improve(*terms, *tools)

    def _proper_chain(self, held: Strategies, old: Strategies) -> tuple[Pairs, bool]:
        """Where the process would never end, the seeker goes back to a strategy that does."""
        game, is_changed = self._game, False
        for other in (old, self._fallback) if self._fallback else ():
            chain = self._chain(held, self._is_open)
            if not (trapped := ~Graph(chain).can_reach(~self._is_open, self._is_open)).any():
                return chain, is_changed
            is_changed = True
            if game.turn > 0:
                held.choices[trapped] = other.choices[trapped]
            if game.nature.side < 0:
                pairs = np.flatnonzero(trapped[game.pairs.state_of_pair()])
                outcomes = game.pairs.outcomes_of(pairs)[0]
                held.chances[outcomes] = other.chances[outcomes]
        chain = self._chain(held, self._is_open)
        ends = Graph(chain).can_reach(~self._is_open, self._is_open)
        return chain if ends.all() else self._chain(held, self._is_open & ends), is_changed

    def _chain(self, held: Strategies, moving: Mask) -> Pairs:
        pairs = self._game.pairs._replace(probabilities=frozen(held.chances, np.float64))
        rows = pairs.take(held.choices)
        chances = rows.probabilities * moving[row_indices(rows.first_outcome)]
        return rows._replace(probabilities=frozen(chances, np.float64)).without_rare()

    def _solve(self, chain: Pairs, residuals: Floats, reduction: float) -> Floats:
        solver = PolicySolver(chain, 1.0, self._options, self._linear)
        solver.use(np.arange(chain.n_states, dtype=np.int32))
        step, self._linear = solver.solve(residuals, reduction), solver.strategies
        return step


@kernel
def _improve(
    begin: int,
    end: int,
    states: Indices,
    values: Floats,
    held: Strategies,
    slack: Slack,
    freedom: tuple[bool, bool, bool],
    residuals: Floats,
    game: Game,
    pivots: Indices,
    keys: Floats,
    sizes: Floats,
) -> float:
    """Switch where that gains half a slack. Returns the worst residual in that unit."""
    is_agent_free, is_nature_free, is_in_place = freedom
    worst = 0.0
    for place in range(begin, end):
        state = u32(states[place])
        kept = i64(held.choices[state])
        terms = game, state, values, held.chances, slack, is_nature_free, pivots, keys, sizes
        best, room, moving = _gain(kept, *terms)
        ratio = abs(best) / room
        # Clearing a residual that is small enough would swamp the far smaller ones of other states.
        best = 0.0 if ratio < 0.25 else best
        for pair in range(game.pairs.first_pair[state], game.pairs.first_pair[state + 1]):
            if is_agent_free and pair != kept:
                gain, room, leaving = _gain(pair, *terms)
                if game.turn * gain > room or (not moving and game.turn * gain > 0):
                    ratio = max(ratio, abs(gain) / room)
                    if game.turn * (gain - best) > 0:
                        best, moving, held.choices[state] = gain, leaving, pair
        worst = max(worst, ratio if ratio < np.inf else np.inf)
        if not is_in_place:
            residuals[state] = best
        elif moving:
            values[state] += best / moving
    return worst


@inline
def _gain(
    pair: int,
    game: Game,
    state: Any,
    values: Floats,
    chances: Floats,
    slack: Slack,
    is_nature_free: bool,
    pivots: Indices,
    keys: Floats,
    sizes: Floats,
) -> tuple[float, float, float]:
    """What a pair gains, half its slack, and its chance of moving."""
    nature, row = game.nature, u32(game.pairs.row_of_pair[pair])
    first, count = extent(game.pairs, row)
    fill_keys(game, state, first, count, values, slack.share, slack.floor, keys, sizes)
    mean, size, leaving = _held(game.pairs, state, first, count, chances, keys, sizes)
    if is_nature_free:
        least, pivots[pair], extra = least_mean(nature, row, first, count, keys, pivots[pair])
        if least < mean - 0.1 * abs(slack.share) * size:
            write_reply(nature, row, first, count, keys, pivots[pair], extra, chances)
            mean, size, leaving = _held(game.pairs, state, first, count, chances, keys, sizes)
    reward, error = game.rewards[pair], 4 * game.reward_errors[pair]
    gain = reward + slack.share * abs(reward) + np.sign(slack.share) * error + nature.side * mean
    return gain, 0.5 * (abs(slack.share) * (size + abs(reward)) + error) + TINY, leaving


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
