"""Several rewards of one model as a linear programme in its occupancy (Manne 1960).

Each objective comes down to one of four kinds, in steps. A kind answers two questions: what flows
through the states under a policy, and which policy is best for a weighted sum of the rewards.
Here a policy is an array of shares by pair, and more of every reward is better.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from markovkit.bounds.lagrangian import weighted_above
from markovkit.bounds.problem import Problem
from markovkit.bounds.timed import Timed
from markovkit.bounds.tolerance import Bounds, Tolerance
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.objectives import Objective
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, offsets_from
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import Options
from markovkit.planning.convergence import converge
from markovkit.planning.discounted.driver import iterate_bounds
from markovkit.planning.solution import weighted_mean
from markovkit.planning.timed.reductions import check_discount
from markovkit.planning.tradeoffs.limits import Totals
from markovkit.planning.tradeoffs.visits import Equations, Flow, chain_of, long_run
from markovkit.planning.undiscounted.average_reward import optimal_gains

Stream = tuple[Any, int]  # what reward= takes, and the sign that makes more of it better


class Unposed(ModelError):
    """The programme would leave out policies that matter."""


class Reply(NamedTuple):
    """The best policy for some weights. A loop is one that gains each time round."""

    shares: Floats
    upper: float  # at the start, with certainty
    values: Floats | None = None
    loop: Floats | None = None  # the shares of time, by state


def in_steps(model: Model, objective: Objective, reward: Any) -> Problem:
    """A model with rates or durations takes its discount as one more state, in which it ends.

    The reward is `Reward()` for none, or what reward= takes.
    """
    timed = Timed(model) if model.is_timed else None
    if not isinstance(reward, Reward):
        reward = (timed.model if timed else model).reward(reward)
    if timed is None:
        return Problem(model.pairs, reward.expected(model.pairs))
    discount = objective.discount_or(None)
    if timed.has_rates:
        check_discount(discount)
    problem = timed.problem(reward, 1, discount)
    if not objective.is_per_step:
        return problem
    return Problem(timed.uniformised()[0], timed.per_unit_time(problem.rewards))


def table_of(problems: Sequence[Problem], streams: Sequence[Stream]) -> tuple[Floats, Floats]:
    rows = [sign * one.rewards.high for one, (_, sign) in zip(problems, streams, strict=True)]
    return np.array(rows), np.array([one.rewards.cancellation_error() for one in problems])


@dataclass(frozen=True, eq=False)
class Programme:
    """The discounted kind."""

    model: Model
    options: Options
    pairs: Pairs
    table: Floats  # [reward, pair]
    errors: Floats  # of each reward, beyond a few roundings
    start: Floats
    origin: Integers  # each pair's place among the model's
    discount: float = 1.0
    is_direct: bool = False
    leaves_out: bool = False  # whether some of the model's policies have infinite totals

    is_long_run = False

    @property
    def has_loops(self) -> bool:
        return False

    @cached_property
    def owner(self) -> Indices:
        return self.pairs.state_of_pair()

    def shares_of(self, choices: Integers) -> Floats:
        shares = np.zeros(self.pairs.n_pairs)
        shares[choices] = 1
        return shares

    def first_policy(self) -> Floats:
        """One that is quickly found, and whose totals are finite."""
        bellman = Problem(self.pairs, DoubleDouble(self.table[0])).bellman(0.0, 1)
        return self.shares_of(bellman.first_backup().choices)

    def weights_of(self, shares: Floats) -> PolicyWeights:
        used = np.flatnonzero(shares > 0)
        counts = np.bincount(self.owner[used], minlength=self.pairs.n_states)
        return PolicyWeights.of(offsets_from(counts), used, shares[used])

    def chain(self, shares: Floats) -> Pairs:
        return chain_of(self.pairs, self.weights_of(shares))

    def equations(self, chain: Pairs) -> Equations:
        return Equations(chain, self.discount, self.options, self.is_direct)

    def flow(self, shares: Floats) -> Flow:
        visits = self.equations(self.chain(shares)).visits(self.start)
        return Flow(visits, np.zeros(len(visits)))

    def totals(self, shares: Floats, by_state: Floats) -> Totals:
        used = np.flatnonzero(shares > 0)
        amounts, rewards = shares[used] * by_state[self.owner[used]], self.table.take(used, 1)
        values, rewards = np.einsum("ij,j", rewards, amounts), np.abs(rewards) * (amounts > 0)
        least = 1e-3 * rewards.max(axis=1)
        return Totals(values, np.maximum(np.einsum("ij,j", rewards, amounts), least))

    def earned(self, shares: Floats, flow: Flow) -> Totals:
        return self.totals(shares, flow.staying if self.is_long_run else flow.passing)

    def normalised(self, amounts: Floats, otherwise: Floats) -> Floats:
        """The policy that has this flow through the pairs, and is another where nothing flows."""
        visits = np.bincount(self.owner, amounts)[self.owner]
        return np.asarray(np.divide(amounts, visits, out=otherwise.copy(), where=visits > 0))

    def reply(self, weights: Floats, atol: float, guess: Floats | None = None) -> Reply:
        rewards = DoubleDouble(weighted_above(self.table, self.errors, weights))
        tolerance = (
            Tolerance(rewards, 1e-12, atol) if atol > 1e-290 else Tolerance(rewards, 1e-9, None)
        )
        found = self._solve(rewards, tolerance, guess)
        if isinstance(found, Reply):
            return found
        states = np.flatnonzero(self.start)
        upper = weighted_mean(found.upper[states], self.start[states], +1)
        return Reply(self.shares_of(found.choices), upper, found.values)

    def _solve(
        self, rewards: DoubleDouble, tolerance: Tolerance, guess: Floats | None
    ) -> Bounds | Reply:
        terms = Problem(self.pairs, rewards), self.discount, tolerance, self.options
        attempts = (iterate_bounds(*terms, start) for start in [guess, None][guess is None :])
        return converge(chain.from_iterable(attempts), self.options).bounds

    def only(self, is_kept: Mask) -> Self:
        """With these pairs, of which each state has one."""
        kept = np.flatnonzero(is_kept)
        pairs = self.pairs.select(kept, np.searchsorted(kept, self.pairs.first_pair))
        return replace(self, pairs=pairs, table=self.table.take(kept, 1), origin=self.origin[kept])

    def policy(self, shares: Floats) -> Policy | None:
        """In the model's terms, if any policy that goes by the state alone does the same."""
        model, own = self.model, self.pairs.first_pair[len(self.model.states)]
        found: Any = np.bincount(self.origin[:own], shares[:own], model.pairs.n_pairs)
        used = np.flatnonzero(found > 0)
        if (found[used][model._idle_pairs()[used]] < 1).any():
            return None  # an action without rates is drawn only once
        offsets = np.searchsorted(used, model.pairs.first_pair)
        return Policy.from_weights(model, PolicyWeights.of(offsets, used, found[used]))


class LongRun(Programme):
    is_long_run = True

    def flow(self, shares: Floats) -> Flow:
        return long_run(self.chain(shares), self.start, self.options, self.is_direct)

    def _solve(self, rewards: DoubleDouble, tolerance: Tolerance, guess: Floats | None) -> Bounds:
        problem = Problem(self.pairs, rewards)
        gains = optimal_gains(problem, tolerance, self.options, with_bias=False)[0].bounds
        if not self.model.is_timed:
            return gains
        lesser_side = min(rewards.high.max(initial=0), -rewards.high.min(initial=0))
        return Timed(self.model).widened(gains, lesser_side, 0.0, False)

    def policy(self, shares: Floats) -> Policy | None:
        if self.model.is_timed:  # an action that lasts longer is drawn less often
            shares = self.normalised(shares / Timed(self.model).mean_stays()[self.origin], shares)
        return super().policy(shares)
