"""Reachability probabilities: the graph settles those that are 0 or 1, and the rest is an SSP."""

from dataclasses import replace
from functools import partial

import numpy as np

from markovkit.bounds.qualitative import fix_max_reach, fix_min_reach
from markovkit.bounds.quotient import Quotient
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.tolerance import SMALLEST_ATOL, Check, Tolerance
from markovkit.errors import ModelError
from markovkit.models.objectives import Reach
from markovkit.numerics.arrays import Mask
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.graph.reachability import Graph
from markovkit.options import Options
from markovkit.planning.horizon.bounded_reach import BoundedReach
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.ssp import solve_ssp


def goal_and_ends(query: Query, objective: Reach) -> tuple[Mask, Mask]:
    model = query.model
    if query.options.reward is not None:
        raise ModelError(
            "Reach gives a probability and uses no reward. Leave out reward= (--reward)."
        )
    goal = model.select(objective.goal)
    ends = goal | model.terminal
    return goal, ends if objective.avoid is None else ends | model.select(objective.avoid)


def solve_reach(query: Query, objective: Reach) -> Solution:
    model, options, (goal, ends) = query.model, query.options, goal_and_ends(query, objective)
    nothing = DoubleDouble(np.zeros(model.pairs.n_pairs))
    query = replace(query, reward_override=nothing)
    unlimited = partial(_unlimited, query, goal, ends)
    if (steps := objective.step_limit) is not None:
        graph = Graph(model.pairs)
        hopeless = ~graph.can_reach(goal, graph.pairs_of(~ends))
        return BoundedReach(query, steps, goal, ends | hopeless, unlimited).solve()
    check = unlimited(Tolerance.of(options, nothing, SMALLEST_ATOL), options)
    return query.solution(check, partial(query.pair_values, 1.0, ends))


def _unlimited(
    query: Query, goal: Mask, ends: Mask, tolerance: Tolerance, options: Options
) -> Check:
    options.trace.begin("graph analysis")
    ssp = ShortestPath.of(query.problem(), ends, query.signed(goal.astype(np.float64)))
    if query.minimize or not ssp.problem.pairs.has_choices:
        fix_min_reach(ssp, goal, -1.0 if query.minimize else 1.0)
        return solve_ssp(ssp, tolerance, options)
    return _most(ssp, goal, tolerance, options)


def _most(ssp: ShortestPath, goal: Mask, tolerance: Tolerance, options: Options) -> Check:
    mecs = fix_max_reach(ssp, goal)
    if not (mecs.inner & ssp.allowed).any():
        return solve_ssp(ssp, tolerance, options)
    quotient = Quotient(ssp, mecs.among(ssp.maybe, ssp.allowed), None)
    found = solve_ssp(quotient.merged, tolerance, options)
    return tolerance.check(quotient.expand(found.bounds))
