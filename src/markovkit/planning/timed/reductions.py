"""`Discounted` as a sum until the discount ends it, and `Average` by uniformisation.

`Total`, `CostToReach` and `Reach` need nothing but the jump chain, which `Query.whole` gives them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from markovkit.bounds.problem import Problem
from markovkit.bounds.qualitative import fix_zeros
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.timed import Timed
from markovkit.bounds.tolerance import SMALLEST_ATOL, Bounds, Check, Tolerance
from markovkit.errors import ModelError
from markovkit.models.objectives import Average, Discounted
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.double_double import DoubleDouble
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.average_reward import solve_average
from markovkit.planning.undiscounted.ssp import solve_ssp


def check_discount(discount: float) -> None:
    if not discount:
        raise ModelError("With rates, a discount of 0 counts nothing at all. Give a larger one.")


def discounted_in_time(query: Query, objective: Discounted) -> Solution:
    timed, options = Timed(query.model), query.options
    if timed.has_rates:
        check_discount(objective.discount)
    reward = timed.model.reward(options.reward)
    problem = whole = timed.problem(reward, -1 if query.minimize else 1, objective.discount)
    if query.policy is not None:
        problem = whole.under(timed.with_end(query.fixed_weights()))
    own_rewards = problem.rewards.high[problem.pairs.first_pair[:-1]]
    fix_zeros(ssp := ShortestPath.of(problem, problem.pairs.terminal(), own_rewards))
    check = solve_ssp(ssp, Tolerance.of(options, problem.rewards), options)
    values, lower, upper, choices = check.bounds
    check = check._replace(bounds=Bounds(values[:-1], lower[:-1], upper[:-1], choices[:-1]))
    return query.solution(check, partial(_discounted_pair_values, query, whole))


def _discounted_pair_values(query: Query, whole: Problem, solution: Solution) -> Floats:
    ahead = np.append(query.signed(solution.values), 0.0)
    return query.signed((whole.rewards.high + whole.pairs.expect(ahead))[:-1])


def average_in_time(query: Query, objective: Average) -> Solution:
    """Schweitzer's (1971) transformation: each step earns the reward of a unit of time."""
    timed, model, given = Timed(query.model), query.model, query.policy
    (pairs, speed), stays = timed.uniformised(), timed.mean_stays()
    reward = timed.model.reward(query.options.reward)
    per_stay = timed.problem(reward, -1 if query.minimize else 1).rewards
    rewards = timed.per_unit_time(per_stay)
    earned = {"reward": Reward(of_pair=query.signed(rewards.high)).frozen()}
    changes = {"pairs": pairs, "rewards": earned, "rates": None, "durations": None}
    stepped, policy = model._from_fields(model._fields() | changes), None
    if given is not None:
        policy = Policy.from_weights(stepped, timed.by_time(query.fixed_weights()))
    options = query.options.by_default()
    options.reward = None
    asked, high = Query(stepped, objective, policy, options), rewards.high[timed.is_live]
    # A large reward for a short stay says nothing of the gain's size, and must not set `atol`.
    longest = stays[timed.is_live].max(initial=0) or 1.0
    tolerance = Tolerance.of(options, DoubleDouble(per_stay.sizes / longest))
    is_mixed = given is not None and not given.pair_weights.is_deterministic

    def checked(found: Solution, lesser_side: Floats | float) -> Check:
        terms = lesser_side, rewards.cancellation_error(), is_mixed
        bounds = timed.widened(_signed_bounds(query, found), *terms)
        return tolerance.times(1.0009).check(bounds)  # the solver leaves 0.001 of it

    found = solve_average(asked, objective)
    lesser_side: Floats | float = min(high.max(initial=0), -high.min(initial=0))
    if not (check := checked(found, lesser_side)).converged and not options.is_late:
        if lesser_side:
            lesser_side = np.minimum(*(_most_gain(asked, sign * rewards.high) for sign in (1, -1)))
        sure = np.maximum(found.lower, -found.upper).max(initial=0)
        scale = tolerance.rewards.high[check.bounds.choices].max()
        atol = (
            max(1e-9 * sure, 1e-12 * scale, SMALLEST_ATOL) if options.atol is None else options.atol
        )
        options.rtol, options.atol = tolerance.rtol / 2, atol / 2
        check = checked(found := solve_average(asked, objective), lesser_side)
    query.options.reached = options.reached
    return query.solution(
        check,
        partial(_relative_values, found, stays, speed, timed.is_live),
        notes=found.notes,
        _bias=partial(_bias, found, speed),
    )


def _most_gain(query: Query, rewards: Floats) -> Floats:
    """An upper bound on the gain of the positive rewards, under any policy that is in question."""
    earned = {"rewards": {"reward": Reward(of_pair=rewards.clip(0)).frozen()}}
    options = query.options.by_default()
    options.minimize, options.rtol, options.atol = False, 0.1, None
    model = query.model._from_fields(query.model._fields() | earned)
    return solve_average(replace(query, model=model, options=options), Average()).upper


def with_idle_pairs(query: Query, solution: Solution) -> Solution:
    """An action without rates is taken for ever, and not once, so `q` looks no step ahead."""
    model, objective = query.model, query.objective
    if model.rates is None or objective.is_contraction or objective.time_limit is not None:
        return solution
    if model.rates.all():
        return solution
    return replace(solution, _pair_values=partial(_with_idle_values, query, solution._pair_values))


def _with_idle_values(
    query: Query, of_others: Callable[[Solution], Floats], solution: Solution
) -> Floats:
    model, objective, values = query.model, query.objective, of_others(solution).copy()
    owner, is_idle = model.pairs.state_of_pair(), model._idle_pairs()
    for states in objective.stops_at:
        is_idle &= ~model.select(states)[owner]
    if objective.stops_at:
        return np.where(is_idle, 0.0 if objective.is_probability else np.inf, values)
    accruing = model.reward(query.options.reward).by_pair(model.pairs.first_pair)
    lower, upper = (
        (solution.lower[owner], solution.upper[owner]) if objective.is_per_step else (0, 0)
    )
    return np.select([~is_idle, accruing > upper, accruing < lower], [values, np.inf, -np.inf], 0.0)


def _signed_bounds(query: Query, found: Solution) -> Bounds:
    """In the solvers' sign."""
    values, lower, upper = map(query.signed, (found.values, found.lower, found.upper))
    mixture = found.policy.pair_weights
    sides = (upper, lower) if query.minimize else (lower, upper)
    return Bounds(values, *sides, mixture.pairs[mixture.offsets[:-1]])


def _bias(stepped: Solution, speed: float) -> Floats:
    return stepped.bias / speed


def _relative_values(
    stepped: Solution, stays: Floats, speed: float, is_live: Mask, _: Solution
) -> Floats:
    """An action's advantage in one step, for the length of its stay."""
    own = stepped.bias[stepped.model.pairs.state_of_pair()]
    return np.where(is_live, (stepped.pair_values - own) * stays, 0.0) + own / speed
