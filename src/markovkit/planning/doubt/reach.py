"""`Reach` and `CostToReach` against nature, as a game that is solved from below and from above.

Where the seeker can wander for free, no move may pay, or the upper bound would rise for ever. So
such plateaus become single states first, which can only raise it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from markovkit.bounds.game import Attractors, Game, Precise, Slack
from markovkit.bounds.nature import NOTHING
from markovkit.bounds.nonlinear import NonlinearProblem
from markovkit.bounds.tolerance import Bounds, Check, Tolerance
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.objectives import CostToReach, Reach
from markovkit.numerics.arrays import Floats, Indices, Mask, frozen, largest_magnitude, row_indices
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble
from markovkit.numerics.graph.scc import strong_components
from markovkit.numerics.pairs import Pairs
from markovkit.options import Options, OutOfTime
from markovkit.planning.doubt.strategy_iteration import Strategies, StrategyIteration
from markovkit.planning.horizon.bounded_reach import BoundedReach
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.reachability import goal_and_ends

_SMALLEST_CHANCE = 1e-250  # that gets digits of its own
_NEVER = -1e280  # stands for an infinite cost, so that no chance of it times it is 0
_SLACKS = (1e-4, 1.0), (1e-3, 1e-4), (0.0, 32 * ROUNDOFF)  # the share, in rtols, and `flat`
_PLATEAUS = (1e2, 1e5, 1.0)  # in slacks, the change of value that counts as level


def solve_game(query: Query, objective: Reach | CostToReach) -> Solution:
    model, is_chance = query.model, isinstance(objective, Reach)
    if isinstance(objective, Reach):
        goal, ends = goal_and_ends(query, objective)
    else:
        ends = (goal := model.select(objective.goal)) | model.terminal
    if is_chance or not (model.rewards or query.options.reward is not None):
        each = np.full(model.pairs.n_pairs, 0.0 if is_chance else 1.0)
        query = replace(query, reward_override=DoubleDouble(each))
    if (steps := objective.step_limit) is not None:
        unlimited = partial(_unlimited, query, goal, ends)
        return BoundedReach(query, steps, goal, ends, unlimited).solve()
    solver = _Solver(query, goal, ends, query.options)
    rewards, atol = query.problem().rewards, _SMALLEST_CHANCE if is_chance else None
    sizes = rewards.sizes[rewards.sizes > 0]  # the least gives a scale where all costs are 0
    tolerance = Tolerance.of(query.options, rewards, atol)
    check = solver.enclose(tolerance._replace(other_scale=sizes.min() if len(sizes) else 1.0))
    notes = []
    if (missed := np.isinf(check.bounds.values)).any():
        notes.append(f"The cost from {query.naming(missed)} is +inf: the goal may be missed.")
    pair_values = partial(query.pair_values, 1.0, ends)
    return query.solution(check, pair_values, notes=tuple(notes), _nature=solver.picked)


def _unlimited(
    query: Query, goal: Mask, ends: Mask, tolerance: Tolerance, options: Options
) -> Check:
    return _Solver(query, goal, ends, options).enclose(tolerance._replace(atol=_SMALLEST_CHANCE))


class _Solver:
    """Its values are in the seeker's sign, and a random policy's draws are states of their own."""

    def __init__(self, query: Query, goal: Mask, ends: Mask, options: Options) -> None:
        self._query, self._options, self._count = query, options, len(goal)
        self._is_chance = query.objective.is_probability
        options.trace.begin("graph analysis")
        problem = query.problem()
        assert isinstance(problem, NonlinearProblem)
        self._problem, self._whole = problem, (game := _game(query, problem))
        goal, ends = (np.pad(x, (0, game.pairs.n_states - len(x))) for x in (goal, ends))
        self._regions = regions = Attractors(game, goal, ends)
        sure, owners = regions.sure.states, game.pairs.state_of_pair()
        self._is_open = regions.possible.states & ~sure if self._is_chance else sure & ~goal
        self._known = np.where(sure, 1.0, 0.0) if self._is_chance else np.where(sure, 0.0, _NEVER)
        if not self._is_chance:
            self._refuse_refunds()
        is_useful = (self._is_chance | regions.safe) & _may_move(game)
        is_kept = is_useful | ~self._is_open[owners]
        self._game, self._origins = game.only(is_kept)
        self._place = (np.cumsum(is_kept) - 1).astype(np.int32)
        way = regions.possible if self._is_chance else regions.sure
        self._heights, chances = way.heights, np.zeros(game.pairs.n_outcomes)
        game.nature.means(game.pairs, way.heights, chances=chances)
        self._held = Strategies(self._kept(way.choices), chances)

    def enclose(self, tolerance: Tolerance) -> Check:
        """The first bounds that are accurate enough, or else the best. It starts from below."""
        game, is_open, known = self._game, self._is_open, self._known
        lower, upper = np.where(is_open, -np.inf, known), np.where(is_open, np.inf, known)
        best = tolerance.check(self._bounds(lower, upper, self._held.choices))
        if not is_open.any():
            return best
        finest, held = 16 * game.nature.rounding(game.pairs), self._held.copy()
        iteration = StrategyIteration(game, is_open, self._options, self._held)
        with suppress(OutOfTime):
            costliest = largest_magnitude(game.rewards) + largest_magnitude(game.paid)
            start = np.where(is_open, -costliest * len(known), known).astype(np.complex128)
            iteration.sweep(start, held, Slack(-finest, 1.0, 0.0), self._heights)
            for share, flat in _SLACKS:
                values = start.copy()  # too large a slack may have driven them far off
                floor = 0.0 if self._is_chance else 1e-3 * tolerance.other_scale
                share = max(share * min(tolerance.rtol, 1e-3), finest)
                slack = Slack(-share, flat, max(floor, _SMALLEST_CHANCE))
                iteration.settle(values, held, slack)
                if not self._is_lower(values, held.choices):
                    continue
                lower = _rounded(values, -np.inf)
                for upper in self._uppers(iteration, values, held, slack):
                    check = tolerance.check(self._bounds(lower, upper, held.choices))
                    if (check.error_ratio, check.error) < (best.error_ratio, best.error):
                        best, self._held = check, held.copy()
                    if best.converged:
                        return best
        return best

    def picked(self, _: Solution) -> Model:
        """In a state that the graph has settled, nature makes that value come true."""
        pairs, game = self._query.whole.pairs, self._whole
        nature, chances = game.nature, np.zeros(game.pairs.n_outcomes)
        nature.means(pairs, self._regions.sure.heights, chances=chances)
        used = np.flatnonzero(self._is_open[self._game.pairs.state_of_pair()])
        outcomes = self._game.pairs.outcomes_of(used)[0]
        chances[outcomes] = self._held.chances[outcomes]
        return self._query.ambiguity.with_chances(chances[: pairs.n_outcomes])

    def _kept(self, choices: Indices) -> Indices:
        """As pairs of the game. One that was left out gives way to another of its state."""
        first = self._game.pairs.first_pair
        return np.array(self._place[choices].clip(first[:-1], first[1:] - 1), np.int32)

    def _is_lower(self, values: Precise, choices: Indices) -> bool:
        """The agent's choices must keep it if the agent seeks the goal, and otherwise all must."""
        is_open = self._is_open & (values.real > 0) if self._is_chance else self._is_open
        holds = self._game.holds(values, -1.0, is_open)
        return bool((holds[choices] if self._game.turn > 0 else holds).all())

    def _uppers(
        self, iteration: StrategyIteration, below: Precise, held: Strategies, slack: Slack
    ) -> Iterator[Floats]:
        game, is_open = self._game, self._is_open
        yield np.where(is_open, np.inf, self._known)
        kept = np.full(game.pairs.n_pairs, game.turn > 0)
        kept[held.choices] = True
        tried: list[Indices] = []
        for level in _PLATEAUS:
            share = level * -slack.share * slack.flat
            group_of = _plateaus(game.only(kept)[0], is_open, below, share, slack.floor)
            if any(np.array_equal(group_of, other) for other in tried):
                continue
            tried.append(group_of)
            merged, origins = game.only(kept, group_of)
            count, place = merged.pairs.n_states, np.empty(game.pairs.n_pairs, np.int32)
            place[origins] = np.arange(len(origins))
            highest, order = np.empty(count, np.int64), np.argsort(below, kind="stable")
            highest[group_of[order]] = order
            above, inside = below[highest], is_open[highest]
            start = Strategies(place[held.choices[highest]], held.chances.copy())
            iteration.for_merged(merged, inside).settle(
                above, start, slack._replace(share=-slack.share)
            )
            if self._is_chance:
                above[above > 1], inside = 1, inside & (above < 1)
                above[above < 0] = 0
            if merged.holds(above, 1.0, inside).all():
                yield _rounded(above, np.inf)[group_of]

    def _bounds(self, lower: Floats, upper: Floats, choices: Indices) -> Bounds:
        game, is_open, known = self._game, self._is_open, self._known
        choices = np.where(is_open, self._origins[choices], self._regions.sure.choices)
        if self._is_chance:
            lower, upper = lower.clip(0, 1), upper.clip(0, 1)
        else:
            if not self._refunds.any():
                upper = upper.clip(max=0)
            lower, upper = (np.where(known == _NEVER, -np.inf, x) for x in (lower, upper))
        if game.turn < 0:
            lower, upper = 0.0 - upper, 0.0 - lower
        count = self._count
        if self._query.policy is not None:  # these only tell the tolerance which rewards count
            choices = self._problem.pairs.first_pair[:-1].astype(np.int32)
        bounds = Bounds.between(
            lower[:count].copy(), upper[:count].copy(), choices[:count].astype(np.int32)
        )
        if not self._is_chance:
            bounds.values[(bounds.lower <= 0) & (bounds.upper >= 0)] = 0.0
        return bounds

    @cached_property
    def _refunds(self) -> Mask:
        """The pairs that may have a negative cost."""
        game, is_open = self._whole, self._is_open[self._whole.pairs.state_of_pair()]
        nature = game.nature._replace(side=-1.0)
        most = nature.means(game.pairs, np.zeros(game.pairs.n_states), game.paid)
        return np.asarray(is_open & (game.rewards + most + game.reward_errors > 0))

    def _refuse_refunds(self) -> None:
        """A negative cost is served where nobody can keep the process from ending."""
        if not self._refunds.any():
            return
        game, ends = self._whole, ~self._is_open
        hostile = game._replace(turn=-1.0, nature=game.nature._replace(side=1.0))
        must_end = Attractors(hostile, ends, ends).possible.states
        stays = hostile.nature.means(game.pairs, must_end.astype(np.float64)) == 0
        if len(looping := np.flatnonzero(self._refunds & stays)):
            drawn = self._count * bool(len(self._problem.shares))
            state = self._problem.pairs.state_of_pair()[looping[0] - drawn]
            raise ModelError(
                f"State {self._query.model.states[state]!r} may have a negative cost on a cycle "
                "that need never end, which is not served with uncertainty. Use Discounted or "
                "Horizon, or remove that cost."
            )


def _may_move(game: Game) -> Mask:
    """The pairs under which the seeker can leave the state, whatever nature does."""
    first, outcomes, targets, _ = (pairs := game.pairs).transitions()
    moves = np.zeros(pairs.n_outcomes)
    moves[outcomes] = targets != pairs.state_of_pair()[row_indices(first)]
    return game.nature.means(pairs, np.zeros(pairs.n_states), moves) > 0


def _rounded(values: Precise, towards: float) -> Floats:
    return np.where(values.imag == 0, values.real, np.nextafter(values.real, towards))


def _game(query: Query, problem: NonlinearProblem) -> Game:
    assert problem.nature is not None
    turn, pairs = 1.0 if query.objective.is_probability != query.minimize else -1.0, problem.pairs
    nature = problem.nature._replace(side=problem.nature.side * turn)
    rewards, paid = turn * problem.rewards.high, turn * problem.paid
    errors = problem.reward_errors.copy()
    if len(paid) and not isinstance(query.options.reward, str | None):
        errors += 2 * ROUNDOFF * problem.paid_sizes
    if len(shares := problem.shares):
        count, none = pairs.n_states, np.zeros(pairs.n_states)
        pairs = Pairs.of(
            np.append(pairs.first_outcome, pairs.n_outcomes + pairs.first_pair[1:]),
            np.append(pairs.targets, count + np.arange(pairs.n_pairs)),
            np.append(pairs.probabilities, shares),
            row_of_pair=np.append(pairs.n_rows + np.arange(count), pairs.row_of_pair),
        )
        nature = nature.with_rows(shares, count)
        rewards, errors = np.append(none, rewards), np.append(none, errors)
        paid = np.append(paid, 0 * shares) if len(paid) else NOTHING
    return Game(pairs, nature, turn, rewards, frozen(paid, np.float64), errors)


def _plateaus(game: Game, is_open: Mask, values: Precise, share: float, floor: float) -> Indices:
    """Each state's group, which can be toured among nearly equal values at nearly no cost."""
    pairs, owners = game.pairs, game.pairs.state_of_pair()
    first, outcomes, targets, _ = pairs.transitions()
    sources = owners[by_pair := row_indices(first)]
    changes = values[targets] - values[sources]
    steps = np.abs(changes.real + changes.imag) + np.abs(game.rewards[by_pair])
    steps += np.abs(game.paid[outcomes]) if len(game.paid) else 0.0
    is_level = (steps <= share * (np.abs(values.real[sources]) + floor)) & is_open[targets]
    off = np.zeros(pairs.n_outcomes)
    off[outcomes] = ~is_level
    nature = game.nature._replace(side=1.0)
    can_stay = (nature.means(pairs, np.zeros(pairs.n_states), off) == 0) & is_open[owners]
    if not can_stay.any():
        return np.arange(pairs.n_states, dtype=np.int32)
    moves = Pairs.of(first, targets, is_level, first_pair=pairs.first_pair).without_rare()
    everywhere = np.ones(pairs.n_states, np.bool_)
    return strong_components(moves, everywhere, can_stay).labels(pairs.n_states)
