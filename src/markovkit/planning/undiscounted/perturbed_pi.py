"""Policy iteration on one component, with every reward lowered and then raised a little.

A solution of the first problem is a lower bound and one of the second an upper bound, as soon as
its residual is well within the perturbation. Every policy on the way is kept proper.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import Bellman
from markovkit.bounds.interval_backup import IntervalBellman, are_inductive
from markovkit.bounds.residuals import (
    Perturbation,
    add_step,
    improve_policy,
    perturbed_bounds,
    residual_sweep,
)
from markovkit.bounds.tolerance import Bounds, Check, Tolerance
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.direct import bounds_by_elimination
from markovkit.linalg.ordering import BREADTH_FIRST, downwind_order, proper_policy
from markovkit.linalg.strategies import GAUSS_SEIDEL, LOW_FILL_LU, LU, starting_at
from markovkit.numerics.arrays import Floats, Indices, Mask, Permutation, largest_magnitude
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map
from markovkit.options import Options
from markovkit.planning.convergence import Stall, best_of_tries
from markovkit.planning.discounted.gauss_seidel import GaussSeidelVI

_NAME = "perturbed policy iteration"
_MOST_OVERSHOOTS = 3  # rounds in a row
_MOST_SWEEPS_A_ROUND = 4
_SMALL_CHAIN = 2000  # states; eliminating these costs less than setting up to iterate


class Guess(NamedTuple):
    values: Floats
    choices: Indices  # a proper policy


class _PerturbedIteration:
    def __init__(self, pairs: Pairs, is_exit: Mask, can_loop: bool, options: Options) -> None:
        self._pairs, self._is_exit, self._can_loop = pairs, is_exit, can_loop
        self._options = options
        first = LOW_FILL_LU if pairs.work() < tuning.LOW_FILL_FIRST else GAUSS_SEIDEL
        self._solver = PolicySolver(pairs, 1.0, options, starting_at(first))

    def first_guess(self, rewards: Floats, rough: Floats, reduction: float) -> Guess:
        """Sweeps outwards from the exits where they suit, or else a proper policy."""
        pairs = self._pairs
        if not pairs.has_choices:
            choices = self._direct_choices
        elif (
            pairs.work() < tuning.LOW_FILL_FIRST and not self._can_loop and np.isfinite(rough).all()
        ):
            choices = Bellman(pairs, DoubleDouble(rewards), 1.0).backup(rough).choices
        else:
            choices = self._direct_choices
            relaxation = GaussSeidelVI(pairs, rewards, 1.0, self._order)
            if relaxation.can_settle:
                earned, is_exit = rewards[choices], self._is_exit
                floor = earned[is_exit].min() + earned[~is_exit].min(initial=0) * len(earned)
                values, wanted = np.full(len(earned), floor), 1e-8 * largest_magnitude(earned)
                return Guess(
                    relaxation.settle(values, wanted, self._options.check_deadline), choices
                )
        self._solver.use(choices)
        return Guess(self._solver.solve(rewards[choices], reduction), choices)

    def exact_guess(self, rewards: Floats) -> Guess:
        """The most direct way out by elimination, which is then kept to."""
        self._eliminate_from_now_on()
        self._solver.use(self._direct_choices)
        return Guess(self._solver.solve(rewards[self._direct_choices], 0.0), self._direct_choices)

    def run(
        self, rewards: Floats, guess: Guess, slack: Perturbation, tolerance: Tolerance
    ) -> Guess | None:
        """Values that solve the moved equations to within half the slack, or None."""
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
        limit, overshoots = 100 * ceiling if slack.sign > 0 else np.inf, 0
        largest, height = add_step(high, low, residuals[:0])
        while largest <= min(limit, 1e290):
            overshoots = overshoots + 1 if slack.sign < 0 and largest > 1.001 * ceiling else 0
            if overshoots == _MOST_OVERSHOOTS:  # long stays hide large errors in small residuals
                self._eliminate_from_now_on()
                stall, ceiling = (
                    Stall(patience=6, factor=0.7),
                    np.inf,
                )  # a fresh start, but only one
            self._options.check_deadline()
            self._options.trace.begin(_NAME)
            slack, better = slack._replace(floor=tolerance.negligible(largest)), choices.copy()
            bellman = pairs, rewards, high, low, slack, better
            switches = sum(residual_sweep(*bellman) for _ in range(sweeps))
            results = parallel_map(improve_policy, blocks, *bellman, residuals)
            switches += sum(count for count, _ in results)
            worst = max(ratio for _, ratio in results)
            if worst <= 1:
                return Guess(high, better)
            # Values also rise without end where the slack outweighs what a long stay loses.
            may_rise = switches > 0 and stall.rounds < 20 + 2 * len(high)
            errors = [worst, largest_magnitude(residuals), switches or np.inf]
            if stall.is_reached(errors, height, 1e-15 * abs(height) if may_rise else np.inf):
                break
            if switches:
                choices = self._keep_proper(better, choices)
                if (choices != better).any():
                    residuals = _residuals(pairs.take(choices), rewards[choices], high, low, slack)
            self._solver.use(choices)
            reduction = max(min(0.01, 0.1 * switches / len(high)), 0.1 / worst)
            largest, height = add_step(
                high, low, self._solver.solve(residuals, reduction)[: exits.start]
            )
            # Better choices spread one step a round, and sweeps carry them further.
            sweeps = min(sweeps + 1, _MOST_SWEEPS_A_ROUND) if switches else 1
        return None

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
        self._bellman = IntervalBellman.of(pairs, np.ones(pairs.n_pairs, np.bool_), rewards)
        self._inside = pairs.n_states - len(ends[0])
        self._is_exit = np.arange(pairs.n_states) >= self._inside
        self.is_capped = False  # whether the best exit's value had to serve as the upper bound
        self._iteration = _PerturbedIteration(pairs, self._is_exit, can_loop, options)

    def enclose(self, tolerance: Tolerance, rough: Floats, skip_restart: bool) -> Check | None:
        """The first bounds that are accurate enough, or else the best, or None.

        `rough` are the values that sweeps reached. With `skip_restart`, it does not start over
        for the sake of the upper bound.
        """
        self._options.trace.begin(_NAME)
        tolerance = tolerance.for_rewards(DoubleDouble(self._high_rewards))
        found = self._candidates(tolerance, np.append(rough, self._ends[0]), skip_restart)
        return best_of_tries(bounds and tolerance.check(bounds) for bounds in found)

    def _candidates(
        self, tolerance: Tolerance, rough: Floats, skip_restart: bool
    ) -> Iterator[Bounds | None]:
        is_chain = not self._pairs.has_choices
        eliminates_first = self._inside <= _SMALL_CHAIN or self._options.method == "direct"
        if is_chain and eliminates_first:
            yield self._by_elimination()
        finest = 4 * self._bellman.rounding
        share = min(max(2e-3 * tolerance.share * tolerance.rtol, 1e-13, finest), 1e-6)
        reduction = self._enough_for_scaling(tolerance) if is_chain else 0.0
        self._guess = self._iteration.first_guess(self._low_rewards, rough, reduction or 1e-3)
        yield self._by_scaling(tolerance)
        yield self._by_slack(tolerance, share, flat=1e-3)
        yield self._by_slack(tolerance, max(1e-3 * share, finest), flat=1e-3)
        if is_chain and not eliminates_first:
            yield self._by_elimination()
        if skip_restart and self.is_capped:
            return
        self._guess = self._iteration.exact_guess(self._low_rewards)
        yield self._by_slack(tolerance, finest, flat=4 * ROUNDOFF)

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

    def _by_elimination(self) -> Bounds | None:
        error = self._bellman.reward_error * ~self._is_exit
        rewards = self._low_rewards - error, self._high_rewards + error
        found = bounds_by_elimination(self._pairs, [rewards], self._options)
        choices = np.arange(self._pairs.n_states, dtype=np.int32)
        return None if found is None else Bounds.between(*found[0], choices)

    def _by_slack(self, tolerance: Tolerance, share: float, flat: float) -> Bounds | None:
        lowered = Perturbation(
            -1.0, share, flat, 0.0, self._bellman.reward_error, self._bellman.underflow
        )
        below = self._iteration.run(self._low_rewards, self._guess, lowered, tolerance)
        if below is None:
            return None
        self._guess = below
        above = self._iteration.run(
            self._high_rewards, below, lowered._replace(sign=1.0), tolerance
        )
        self.is_capped = above is None
        found = below.values, above and above.values, below.choices
        return perturbed_bounds(self._bellman, self._ends[1], *found)
