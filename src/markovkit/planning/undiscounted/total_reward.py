"""Expected total reward, and expected cost until a goal, which is infinite if it may be missed.

The graph settles the infinite values and the zeros. End components without rewards are merged, and
what is left is a well-posed shortest path problem.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from markovkit.bounds.qualitative import IllPosed, fix_infinities, fix_misses, fix_zeros
from markovkit.bounds.quotient import Quotient
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.tolerance import SMALLEST_ATOL, Bounds, Check, Tolerance
from markovkit.errors import ModelError
from markovkit.models.objectives import CostToReach, Total
from markovkit.numerics.arrays import Floats
from markovkit.numerics.double_double import DoubleDouble
from markovkit.options import Options, OutOfTime
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.gains import best_gains
from markovkit.planning.undiscounted.ssp import solve_ssp


def solve_total(query: Query, objective: Total) -> Solution:
    problem, options = query.problem(), query.options
    own_rewards = problem.rewards.high[problem.pairs.first_pair[:-1]]
    ssp = ShortestPath.of(problem, query.model.terminal, own_rewards)
    tolerance = Tolerance.of(options, problem.rewards)
    check = best_sum(ssp, False, tolerance, options, partial(_check_total, query))
    values = check.bounds.values
    pair_values = partial(query.pair_values, 1.0, None)
    return query.solution(check, pair_values, notes=_why_total_is_infinite(query, values))


def solve_cost_to_reach(query: Query, objective: CostToReach) -> Solution:
    model, options = query.model, query.options
    if not model.rewards and options.reward is None:
        query = replace(query, reward_override=DoubleDouble(np.ones(model.pairs.n_pairs)))
    problem, goal = query.problem(), model.select(objective.goal)
    ends = goal | model.terminal
    ssp = ShortestPath.of(problem, ends, query.signed(np.where(goal, 0.0, np.inf)))
    has_refunds = (ssp.allowed & (query.signed(problem.rewards.high) < 0)).any()
    is_relative = not (has_refunds or problem.rewards.cancellation_error())
    tolerance = Tolerance.of(options, problem.rewards, SMALLEST_ATOL if is_relative else None)
    if query.minimize and problem.pairs.has_choices:
        check = best_sum(ssp, True, tolerance, options, partial(_check_cost, query))
    else:
        fix_misses(ssp, goal, -np.inf if query.minimize else np.inf)
        check = _finite_sum(ssp, tolerance, options)
    values = check.bounds.values
    pair_values = partial(query.pair_values, 1.0, ends)
    return query.solution(check, pair_values, notes=_why_cost_is_infinite(query, values))


def best_sum(
    ssp: ShortestPath,
    must_end: bool,
    tolerance: Tolerance,
    options: Options,
    refuse: Callable[[IllPosed], None],
) -> Check:
    """If the process `must_end`, not ending is worth -inf. `refuse` may raise an error."""
    options.trace.begin("graph analysis")
    graph, mecs = ssp.graph, ssp.graph.end_components(ssp.allowed)
    is_free = mecs.inner & (ssp.problem.signed_rewards.high == 0)
    free = graph.end_components(is_free) if is_free.any() else None
    try:
        if free is None or not free.n_components:
            refuse(fix_infinities(ssp, mecs, must_end, options, best_gains))
            return _finite_sum(ssp, tolerance, options)
        nothing = np.zeros(free.n_components)
        quotient = Quotient(ssp, free, None if must_end else (nothing, nothing))
        merged = quotient.merged
        mecs = merged.graph.end_components(merged.allowed)
        ill_posed = fix_infinities(merged, mecs, must_end, options, best_gains)
        refuse(IllPosed(*map(quotient.expand_states, ill_posed)))
        check = _finite_sum(merged, tolerance.for_rewards(merged.problem.rewards), options)
        return tolerance.check(quotient.expand(check.bounds))
    except OutOfTime:
        unknown = np.where(ssp.maybe, np.inf, 0.0)
        lower, upper = ssp.lower - unknown, ssp.upper + unknown
        return tolerance.check(Bounds.between(lower, upper, ssp.choices))


def _finite_sum(ssp: ShortestPath, tolerance: Tolerance, options: Options) -> Check:
    fix_zeros(ssp)
    return solve_ssp(ssp, tolerance, options)


def _refuse_undecided(query: Query, ill_posed: IllPosed) -> None:
    if ill_posed.undecided.any():
        raise ModelError(
            f"The sum has no limit that can be told: {query.naming(ill_posed.undecided)} can be "
            "toured for ever, with rewards of both signs whose mean cannot be told from zero. "
            "Use a discount, a horizon or Average (--average), or make the cycle end."
        )


def _check_total(query: Query, ill_posed: IllPosed) -> None:
    _refuse_undecided(query, ill_posed)
    if ill_posed.mixed.any():
        raise ModelError(
            f"The sum is undefined from {query.naming(ill_posed.mixed)}: chance decides between "
            "+inf and -inf there. Use a discount, a horizon or Average (--average)."
        )


def _why_total_is_infinite(query: Query, values: np.ndarray) -> tuple[str, ...]:
    word = "cost" if query.model.costs else "reward"
    is_chosen = query.policy is None and query.model.pairs.has_choices
    notes = []
    for infinity, who in ((np.inf, "a policy can"), (-np.inf, "every policy may")):
        if (states := values == infinity).any():
            shown = -infinity if query.minimize else infinity
            notes.append(
                f"The value of {query.naming(states)} is {shown:+}: from there "
                f"{who if is_chosen else 'the process may'} go on for ever, with a "
                f"{'positive' if shown > 0 else 'negative'} {word} per step on average."
            )
    return tuple(notes)


def _check_cost(query: Query, ill_posed: IllPosed) -> None:
    if ill_posed.gaining.any():
        raise ModelError(
            f"There is no least cost: a cycle through {query.naming(ill_posed.gaining)} lowers it "
            "without end, and the goal can still be reached after. Correct the negative costs, or "
            "use Total (--total) or maximise if they are rewards."
        )
    _refuse_undecided(query, ill_posed)


def _why_cost_is_infinite(query: Query, values: Floats) -> tuple[str, ...]:
    if not (states := np.isinf(values)).any():
        return ()
    who = "the process may"
    if query.policy is None and query.model.pairs.has_choices:
        who = "every policy may" if query.minimize else "a policy can"
    return (f"The cost from {query.naming(states)} is +inf: from there {who} miss the goal.",)
