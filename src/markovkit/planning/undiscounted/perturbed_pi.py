"""Policy iteration on one component, with every reward lowered and then raised a little.

A solution of the first problem is a lower bound and one of the second an upper bound, as soon as
its residual is well within the perturbation. Every policy on the way is kept proper.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import Bellman
from markovkit.bounds.interval_backup import IntervalBellman, are_inductive
from markovkit.bounds.quotient import Lumped
from markovkit.bounds.residuals import (
    Perturbation,
    add_step,
    improve_policy,
    is_lower_bound,
    perturbed_bounds,
    residual_sweep,
)
from markovkit.bounds.tolerance import Bounds, Check, Tolerance
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.direct import bounds_by_elimination
from markovkit.linalg.ordering import BREADTH_FIRST, downwind_order, proper_policy
from markovkit.linalg.strategies import (
    GAUSS_SEIDEL,
    LOW_FILL_LU,
    LU,
    PLANAR_LU,
    starting_at,
    suits_elimination,
    with_planar_lu,
)
from markovkit.numerics.arrays import Floats, Indices, Permutation, largest_magnitude
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map
from markovkit.options import Options, OutOfTime
from markovkit.planning.convergence import Stall, best_of_tries
from markovkit.planning.discounted.gauss_seidel import GaussSeidelVI
from markovkit.planning.undiscounted.guesses import Guess, by_discount, by_tolls
from markovkit.planning.undiscounted.plateaus import merge_plateaus

_NAME = "perturbed policy iteration"
_MOST_OVERSHOOTS = 3  # rounds in a row
_MOST_SWEEPS_A_ROUND = 4
_SMALL_CHAIN = 2000  # states; eliminating these costs less than setting up to iterate
_FAR_OFF = 1e-4  # of the values: raised ones that move by more are running away
_LEEWAY = 100.0  # half slacks; the first try has that much of the tolerance to spare
_LEVEL = (1e-10, 1e-12, 1e-8)  # relative changes of value that count as none, on a plateau


class _PerturbedIteration:
    def __init__(self, pairs: Pairs, is_free: bool, can_loop: bool, options: Options) -> None:
        """`is_free` says that most pairs have no reward."""
        self._pairs, self._is_exit, self._can_loop = pairs, pairs.terminal(), can_loop
        self._options, self.is_free = options, is_free
        self._is_large = not suits_elimination(pairs)
        strategies = starting_at(GAUSS_SEIDEL if self._is_large else LOW_FILL_LU)
        if is_free and pairs.has_choices:
            strategies = with_planar_lu(strategies)
        self._solver = PolicySolver(pairs, 1.0, options, strategies)

    def first_guess(self, rewards: Floats, rough: Floats, reduction: float, share: float) -> Guess:
        """Values with a proper policy. Residuals of this `share` of a step's cost would do."""
        pairs, options, inside = self._pairs, self._options, int(np.count_nonzero(~self._is_exit))
        if not pairs.has_choices:
            choices = self._direct_choices
        elif not (self._is_large or self._can_loop) and np.isfinite(rough).all():
            choices = Bellman(pairs, DoubleDouble(rewards), 1.0).backup(rough).choices
        elif self._is_large and self.is_free:
            return self._made_proper(by_tolls(pairs, rewards, inside, options))
        else:
            choices = self._direct_choices
            relaxation = GaussSeidelVI(pairs, rewards, 1.0, self._order, options.threads)
            if relaxation.can_settle:
                earned = rewards[choices]
                floor = earned[inside:].min() + earned[:inside].min(initial=0) * len(earned)
                values, wanted = np.full(len(earned), floor), 1e-8 * largest_magnitude(earned)
                return Guess(relaxation.settle(values, wanted, options.check_deadline), choices)
            if self._is_large and (cost := -rewards[: pairs.first_pair[inside]].max()) > 0:
                return self._made_proper(by_discount(pairs, rewards, share * cost, options))
        self._solver.use(choices)
        return Guess(self._solver.solve(rewards[choices], reduction), choices)

    def _made_proper(self, guess: Guess) -> Guess:
        if not self._can_loop and guess.choices.min() >= 0:
            return guess
        direct = self._direct_choices
        choices = np.where(guess.choices < 0, direct, guess.choices)
        return guess._replace(choices=self._keep_proper(choices, direct))

    def exact_guess(self, rewards: Floats) -> Guess:
        """The most direct way out by elimination, which is then kept to."""
        self._eliminate_from_now_on()
        self._solver.use(self._direct_choices)
        return Guess(self._solver.solve(rewards[self._direct_choices], 0.0), self._direct_choices)

    def eliminate_as(self, other: "_PerturbedIteration", place: Indices) -> None:
        """Keep the order of the states that were merged into these, each class at its last."""
        if other._is_exact and (order := other._solver.elimination.shared_order) is not None:
            last = np.zeros(self._pairs.n_states, np.int32)
            np.maximum.at(last, place, order.rank)
            strategies = other._solver.strategies
            self._solver = PolicySolver(self._pairs, 1.0, self._options, strategies)
            self._solver.elimination.shared_order = Permutation.of(last.argsort().astype(np.int32))

    def carried_over(self, lumped: Lumped, rewards: Floats, guess: Guess) -> Guess:
        """A guess for the states that were merged into these. Merged ones choose afresh."""
        values = np.full(self._pairs.n_states, -np.inf)
        np.maximum.at(values, lumped.place, guess.values)
        greedy = Bellman(self._pairs, DoubleDouble(rewards), 1.0).backup(values).choices
        is_used, choices = np.isin(lumped.chosen, guess.choices, kind="table"), greedy.copy()
        Graph(self._pairs).can_reach(self._is_exit, is_used, choices)
        is_merged = np.bincount(lumped.place) > 1
        return Guess(values, self._keep_proper(np.where(is_merged, greedy, choices), choices))

    def run(
        self,
        rewards: Floats,
        guess: Guess,
        slack: Perturbation,
        tolerance: Tolerance,
        longest_step: float = np.inf,
        leeway: float = 1.0,
    ) -> Guess | None:
        """Values that solve the moved equations to within half the slack, or None.

        The guess has a proper policy. Its toll goes on falling, and outweighs what is left of
        each evaluation's residual. Lowered values stay a lower bound if better choices gain more
        than that, which they may by `leeway` half slacks.
        """
        pairs, high, choices = self._pairs, guess.values.copy(), guess.choices
        exits = slice(-np.count_nonzero(self._is_exit), None)
        high[exits] = rewards[exits]
        low, residuals = np.zeros(len(high)), np.empty(len(high))
        blocks, stall, sweeps = (
            pairs.blocks(self._options.threads),
            Stall(patience=6, factor=0.7),
            0,
        )
        # Without rewards each value is a mean of the exits'. A larger one is slack, or error.
        ceiling = np.inf if rewards[: exits.start].any() else largest_magnitude(rewards)
        limit, overshoots = min(100 * ceiling if slack.sign > 0 else np.inf, 1e290), 0
        largest, height = add_step(high, low, residuals[:0])
        toll, moved = guess.toll, guess.toll * tuning.TOLL_HORIZON
        while largest <= limit and moved <= longest_step:
            is_over = slack.sign < 0 and not toll and largest > 1.001 * ceiling
            overshoots = overshoots + 1 if is_over else 0
            if overshoots == _MOST_OVERSHOOTS:  # long stays hide large errors in small residuals
                self._eliminate_from_now_on()
                stall, ceiling = Stall(patience=6, factor=0.7), np.inf  # only one fresh start
            self._options.check_deadline()
            self._options.trace.begin(_NAME)
            slack, better = slack._replace(floor=tolerance.negligible(largest)), choices.copy()
            moves = slack._replace(error=slack.error + toll)
            bellman = pairs, rewards, high, low, moves, better
            switches = sum(residual_sweep(*bellman) for _ in range(sweeps))
            results = parallel_map(improve_policy, blocks, *bellman, residuals)
            switches += sum(count for count, _ in results)
            worst, residual = max(ratio for _, ratio in results), largest_magnitude(residuals)
            if not toll and (worst <= 1 or (worst <= leeway and residuals.min() >= 0)):
                return Guess(high, better)
            # Values also rise without end where the slack outweighs what a long stay loses.
            may_rise = switches > 0 and stall.rounds < 20 + 2 * len(high)
            errors = [worst, residual, switches or np.inf, toll or np.inf]
            if stall.is_reached(errors, height, 1e-15 * abs(height) if may_rise else np.inf):
                break
            if switches:
                choices = self._keep_proper(better, choices)
                if (choices != better).any():
                    residuals = _residuals(pairs.take(choices), rewards[choices], high, low, moves)
            reduction = max(min(0.01, 0.1 * switches / len(high)), 0.1 / max(worst, 1))
            if toll:
                paid, toll = toll, min(toll, moved / tuning.TOLL_HORIZON, residual)
                wanted = max(toll, least := 2 * slack.share * slack.flat * largest)
                toll = toll if toll > least and not self._is_exact else 0.0
                residuals[: exits.start] += paid - toll
                norm = float(np.linalg.norm(residuals))
                reduction = min(0.1, tuning.TOLL_RESIDUAL * wanted / norm) if norm else 0.1
            self._solver.use(choices)
            step = self._solver.solve(residuals, reduction)[: exits.start]
            (largest, height), moved = add_step(high, low, step), largest_magnitude(step)
            # Better choices spread one step a round, and sweeps carry them further.
            sweeps = min(sweeps + 1, _MOST_SWEEPS_A_ROUND) if switches else 1
        return None

    @property
    def _is_exact(self) -> bool:
        return self._solver.strategies[0] in (LOW_FILL_LU, PLANAR_LU)

    def _eliminate_from_now_on(self) -> None:
        self._solver = PolicySolver(self._pairs, 1.0, self._options, starting_at(LU))

    def _keep_proper(self, new: Indices, old: Indices) -> Indices:
        """The new choices, but the old ones, which end, wherever the new would never do so."""
        if not self._can_loop:
            return new
        ends = Graph(self._pairs.take(new)).can_reach(self._is_exit, ~self._is_exit)
        return np.where(ends, new, old)

    @cached_property
    def _direct_choices(self) -> Indices:
        if not self._pairs.has_choices:
            return np.arange(self._pairs.n_states, dtype=np.int32)
        return proper_policy(self._pairs, self._order)

    @cached_property
    def _order(self) -> Permutation:
        return downwind_order(self._pairs, BREADTH_FIRST, np.flatnonzero(self._is_exit))


def _residuals(
    chain: Pairs, rewards: Floats, high: Floats, low: Floats, slack: Perturbation
) -> Floats:
    only_choices, residuals = np.arange(len(high), dtype=np.int32), np.empty(len(high))
    improve_policy(0, len(high), chain, rewards, high, low, slack, only_choices, residuals)
    return residuals


class SccSolver:
    """The last states are terminal, and stand for the exits, whose bounds are `ends`."""

    def __init__(
        self,
        pairs: Pairs,
        rewards: DoubleDouble,
        ends: tuple[Floats, Floats],
        can_loop: bool,
        options: Options,
    ) -> None:
        self._pairs, self._ends, self._options = pairs, ends, options
        self._low_rewards, self._high_rewards = (np.append(rewards.high, end) for end in ends)
        self._bellman = IntervalBellman.of(pairs, np.ones(len(rewards.high), np.bool_), rewards)
        self._inside = pairs.n_states - len(ends[0])
        self._is_exit = np.arange(pairs.n_states) >= self._inside
        self._is_free = np.append(rewards.sizes == 0, np.zeros(len(ends[0]), np.bool_))
        self.is_capped = False  # whether the best exit's value had to serve as the upper bound
        self._iteration = _PerturbedIteration(pairs, self._is_free.mean() > 0.5, can_loop, options)

    def enclose(self, tolerance: Tolerance, rough: Floats) -> Check | None:
        """The first bounds that are accurate enough, or else the best, or None.

        `rough` are the values that sweeps reached.
        """
        self._options.trace.begin(_NAME)
        tolerance = tolerance.for_rewards(DoubleDouble(self._high_rewards))

        def tries() -> Iterator[Check | None]:
            with suppress(OutOfTime):
                for bounds in self._candidates(tolerance, np.append(rough, self._ends[0])):
                    yield bounds and tolerance.check(bounds)

        return best_of_tries(tries())

    def _candidates(self, tolerance: Tolerance, rough: Floats) -> Iterator[Bounds | None]:
        is_chain = not self._pairs.has_choices
        eliminates_first = self._inside <= _SMALL_CHAIN or self._options.method == "direct"
        if is_chain and eliminates_first:
            yield self._by_elimination()
        finest = 4 * self._bellman.rounding
        share = min(max(2e-3 * tolerance.share * tolerance.rtol, 1e-13, finest), 1e-6)
        reduction = self._enough_for_scaling(tolerance) if is_chain else 0.0
        self._guess = self._iteration.first_guess(
            self._low_rewards, rough, reduction or 1e-3, 0.1 * tolerance.share * tolerance.rtol
        )
        yield self._by_scaling(tolerance)
        if self._guess.is_settled:
            yield self._from_settled(tolerance, share)
        shares = (
            (finest, share) if self._bellman.may_cancel() else (share, max(1e-3 * share, finest))
        )
        leeway = _LEEWAY if self._iteration.is_free else 1.0
        yield from self._by_slack(tolerance, shares[0], 1e-3, (0.5 * share,), leeway)
        yield from self._by_slack(tolerance, shares[1], 1e-3, _LEVEL)
        if is_chain and not eliminates_first:
            yield self._by_elimination()
        self._guess = self._iteration.exact_guess(self._low_rewards)
        yield from self._by_slack(tolerance, finest, 4 * ROUNDOFF, _LEVEL, is_last=True)

    def _enough_for_scaling(self, tolerance: Tolerance) -> float:
        """The factor by which a chain's residual must shrink, or 0 if none will do."""
        rewards = self._low_rewards[: self._inside]
        least, most = max(rewards.min(), -rewards.max(), 0.0), largest_magnitude(rewards)
        share = 0.05 * tolerance.share * tolerance.rtol * least / (most or 1.0)
        return share if share > 1e-12 and not self._ends[0].any() else 0.0

    def _by_scaling(self, tolerance: Tolerance) -> Bounds | None:
        """Where every step costs, or every step pays, scaling the values moves every reward."""
        values, states = self._guess.values, np.arange(self._inside, dtype=np.int32)
        if not (np.abs(values) < 1e300).all():
            return None
        width = 0.5 * tolerance.share * tolerance.rtol * np.abs(values)
        lower, upper, choices = values - width, values + width, self._guess.choices.copy()
        lower[self._inside :], upper[self._inside :] = self._ends
        is_proved = are_inductive(self._bellman, states, lower, upper, choices)
        return Bounds.between(lower, upper, choices) if is_proved else None

    def _from_settled(self, tolerance: Tolerance, share: float) -> Bounds | None:
        """Values that have paid a toll are a lower bound already, so only plateaus are solved."""
        values, choices = self._guess.values, self._guess.choices.copy()
        lowered = self._lowered(4 * self._bellman.rounding, 1e-3)
        terms = self._pairs, self._low_rewards, values, lowered, choices, self._options.threads
        if not is_lower_bound(*terms):
            return None
        raised, limit = self._lowered(share, 1e-3)._replace(sign=1.0), self._far_off(tolerance)
        if (above := self._over_plateaus(tolerance, raised, 0.5 * share, limit)) is None:
            return None
        return perturbed_bounds(self._bellman, self._ends[1], values, choices, above)

    def _lowered(self, share: float, flat: float) -> Perturbation:
        bellman = self._bellman
        return Perturbation(-1.0, share, flat, 0.0, bellman.reward_error, bellman.underflow)

    def _far_off(self, tolerance: Tolerance) -> float:
        scale = max(largest_magnitude(self._guess.values), largest_magnitude(self._high_rewards))
        return max(_FAR_OFF, tolerance.rtol) * scale + (tolerance.atol or 0)

    def _by_elimination(self) -> Bounds | None:
        error = self._bellman.reward_error * ~self._is_exit
        rewards = self._low_rewards - error, self._high_rewards + error
        found = bounds_by_elimination(self._pairs, [rewards], self._options)
        choices = np.arange(self._pairs.n_states, dtype=np.int32)
        return None if found is None else Bounds.between(*found[0], choices)

    def _by_slack(
        self,
        tolerance: Tolerance,
        share: float,
        flat: float,
        levels: tuple[float, ...],
        leeway: float = 1.0,
        is_last: bool = False,
    ) -> Iterator[Bounds | None]:
        bellman, lowered = self._bellman, self._lowered(share, flat)
        below = self._iteration.run(
            self._low_rewards, self._guess, lowered, tolerance, leeway=leeway
        )
        if below is None:
            return
        self._guess, raised = below, lowered._replace(sign=1.0)
        bounds = partial(perturbed_bounds, bellman, self._ends[1], below.values, below.choices)
        self.is_capped = True
        yield bounds(None)
        limit = np.inf if is_last else self._far_off(tolerance)
        for level in levels if self._pairs.has_choices and self._is_free.any() else ():
            if (above := self._over_plateaus(tolerance, raised, level, limit)) is not None:
                self.is_capped = False
                yield bounds(above)
        if found := self._iteration.run(self._high_rewards, below, raised, tolerance, limit):
            self.is_capped = False
            yield bounds(found.values)

    def _over_plateaus(
        self, tolerance: Tolerance, raised: Perturbation, level: float, limit: float
    ) -> Floats | None:
        """Values for raised rewards that are level on each plateau of the guess."""
        self._options.trace.begin("plateau quotient")
        values = self._guess.values
        steps = level * (np.abs(values) + tolerance.negligible(largest_magnitude(values)))
        is_harmless = self._is_free | (self._high_rewards < -2 * self._bellman.reward_error)
        lumped = merge_plateaus(self._pairs, self._is_free, is_harmless, values, steps)
        if lumped is None:
            return None
        pairs, rewards = lumped.pairs, self._high_rewards[lumped.chosen]
        can_loop = bool(self._bellman.rewards.any())
        iteration = _PerturbedIteration(pairs, True, can_loop, self._options)
        iteration.eliminate_as(self._iteration, lumped.place)
        guess = iteration.carried_over(lumped, rewards, self._guess)
        finer = raised._replace(share=max(0.01 * raised.share, 4 * self._bellman.rounding))
        found = iteration.run(rewards, guess, finer, tolerance, limit)
        return found and found.values[lumped.place]
