"""The long-run reward per step, by sweeps where they close, and otherwise by the graph.

That route finds each end component's best gain, and then the best one to make for.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from markovkit import tuning
from markovkit.bounds.odoni import Gains, uniform_gains
from markovkit.bounds.problem import Problem
from markovkit.bounds.qualitative import fix_zeros
from markovkit.bounds.quotient import Quotient
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.tolerance import DEFAULT_RTOL, SMALLEST_ATOL, Bounds, Check, Tolerance
from markovkit.models.objectives import Average
from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.graph.recurrence import only_class
from markovkit.numerics.memory import TooLargeToExpand
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import Options, OutOfTime
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.undiscounted.bias import (
    BestGains,
    bias_of,
    bias_optimal,
    blackwell_optimal,
    gain_changes,
    is_stiff,
    recurrent_scale,
)
from markovkit.planning.undiscounted.gains import best_gains
from markovkit.planning.undiscounted.relative_value_iteration import Swept, relative_value_iteration
from markovkit.planning.undiscounted.ssp import solve_ssp

# Of the tolerance, for the end components. The later ones are for gains that cancel or go unused.
_SHARES = (0.25, 1e-4, 1e-200)
_SMALL = 20_000  # up to so many transitions, ties are told with all the digits that can be had
_SWEPT_FROM = _SMALL
_GRAPH_BYTES = 80  # for each transition, on the route by the graph
_ENDLESS = 1e6  # sweeps, where there is no other route
_ONLY_GAIN = (
    "The policy has the best long-run average, but may not have the best bias among those that do: "
    "the time or the memory ran out, or rounding hides it."
)


def solve_average(query: Query, objective: Average) -> Solution:
    problem, options = query.problem(), query.options
    check, has_best_bias = optimal_gains(problem, Tolerance.of(options, problem.rewards), options)
    return query.solution(
        check,
        partial(_relative_values, query, check.bounds),
        notes=() if has_best_bias else (_ONLY_GAIN,),
        _bias=partial(_bias, query, check.bounds.choices),
    )


def optimal_gains(
    problem: Problem, tolerance: Tolerance, options: Options, with_bias: bool = True
) -> tuple[Check, bool]:
    """The bounds, and whether the policy has the best bias. A small model always tries for it."""
    if problem.pairs.n_transitions() > _SWEPT_FROM:
        return _by_sweeps(problem, tolerance, options, with_bias)
    return _by_graph(problem, tolerance, options)


def _by_sweeps(
    problem: Problem, tolerance: Tolerance, options: Options, with_bias: bool
) -> tuple[Check, bool]:
    pairs, patience = problem.pairs, _ENDLESS
    with suppress(TooLargeToExpand):
        pairs.check_expansion(_GRAPH_BYTES)
        patience = (
            tuning.GRAPH_COST + tuning.GRAPH_COST_OF_AN_ACTION * pairs.n_pairs / pairs.n_states
        )
    swept = relative_value_iteration(problem, tolerance, options, patience)
    if swept.tied is None:
        if options.is_late:
            return swept.check, True
        pairs.check_expansion(_GRAPH_BYTES)
        if not with_bias:
            return _best_average(problem, tolerance, options).check, False
        return _by_graph(problem, tolerance, options)
    if not (pairs.has_choices and with_bias):
        return swept.check, not pairs.has_choices
    with suppress(TooLargeToExpand, OutOfTime):
        if better := _among_ties(problem, swept, tolerance, options):
            return better, True
        pairs.check_expansion(_GRAPH_BYTES)
        if not options.is_late and (found := _by_graph(problem, tolerance, options))[0].converged:
            return found
    return swept.check, False


def _among_ties(
    problem: Problem, swept: Swept, tolerance: Tolerance, options: Options
) -> Check | None:
    """Where tied pairs always end in one class, only the choices inside it can change the bias."""
    options.trace.begin("best bias")
    assert swept.tied is not None
    pairs, gains = problem.pairs, swept.check.bounds
    if len(problem.terminal) or (found := only_class(pairs, swept.tied)) is None:
        return None
    states, inner = found
    if len(inner) == len(states):
        return swept.check
    inside = problem.closed_part(states, inner)
    check, has_best_bias = _by_graph(
        inside, tolerance.for_rewards(inside.rewards).times(0.5), options
    )
    choices = gains.choices.copy()
    choices[states] = inner[check.bounds.choices]
    lower = check.bounds.lower.min()  # every state ends in the class
    check = tolerance.check(uniform_gains(problem, lower, gains.upper.max(), choices))
    return check if has_best_bias and check.converged else None


def _by_graph(problem: Problem, tolerance: Tolerance, options: Options) -> tuple[Check, bool]:
    is_small = problem.pairs.has_choices and problem.pairs.n_transitions() <= _SMALL
    fine = Tolerance(problem.rewards, 1e-9, None).times(1e-3) if is_small else tolerance
    found = _best_average(problem, fine, options)
    if not (check := tolerance.check(found.check.bounds)).converged and is_small:
        check = (found := _best_average(problem, tolerance, options)).check
    if not (check.converged and problem.pairs.has_choices):
        return check, True
    better = _with_best_bias(problem, found, tolerance, 1e-9 if is_small else DEFAULT_RTOL, options)
    return better or check, better is not None


def _best_average(problem: Problem, tolerance: Tolerance, options: Options) -> BestGains:
    pairs = problem.pairs
    options.trace.begin("graph analysis")
    ssp = ShortestPath.of(problem.without_rewards(), pairs.terminal(), np.zeros(pairs.n_states))
    mecs = ssp.graph.end_components(ssp.allowed)
    if not mecs.n_components:
        check = tolerance.check(Bounds.between(ssp.lower, ssp.upper, ssp.choices))
        none = np.zeros(0)
        return BestGains(check, mecs, Gains(none, none, none, ssp.choices, ssp.lower))
    tries = []
    for share in _SHARES:
        gains = best_gains(problem, mecs, tolerance.times(share), options)
        quotient = Quotient(ssp, mecs, (gains.lower, gains.upper))
        # The rewards that set the default tolerance are collected inside the end components.
        reward_scales = DoubleDouble(
            np.full(quotient.merged.problem.pairs.n_pairs, gains.reward_scales.min())
        )
        wanted = tolerance.for_rewards(reward_scales).times(share / _SHARES[0])
        fix_zeros(quotient.merged)
        bounds = quotient.expand(solve_ssp(quotient.merged, wanted, options).bounds, gains.choices)
        tries.append(BestGains(tolerance.check(bounds), mecs, gains))
        if tries[-1].check.converged or options.is_late:
            break
    return min(tries, key=lambda found: found.check.error_ratio)


def _with_best_bias(
    problem: Problem, found: BestGains, tolerance: Tolerance, rtol: float, options: Options
) -> Check | None:
    """A proposed policy is evaluated for a lower bound of its own."""
    scale = recurrent_scale(problem, found.check.bounds.choices)
    # Large rewards on the way loosen the default tolerance, and must not pass for ties.
    # Where nothing recurs, only fractions could tell a gain of exactly 0.
    sizes = problem.rewards.sizes
    least = scale or rtol * float(sizes.min(initial=sizes.max(), where=sizes > 0))
    for_ties = Tolerance(problem.rewards, rtol, max(rtol * least, SMALLEST_ATOL))
    if not for_ties.check(found.check.bounds).converged:
        finer = _best_average(problem, for_ties.times(1e-3), options)
        found = finer if finer.check.error < found.check.error else found
        scale = recurrent_scale(problem, found.check.bounds.choices)
    gains, scale = found.check.bounds, scale or largest_magnitude(problem.rewards.sizes)
    ways = [
        partial(bias_optimal, problem, found, rtol, scale, options),
        partial(blackwell_optimal, problem, gains.choices, options),
    ]
    for propose in ways[::-1] if is_stiff(problem, options) else ways:
        if options.is_late or (choices := propose()) is None:
            continue
        lower = gains.lower
        if not np.array_equal(choices, gains.choices):
            chain = problem.under(PolicyWeights.deterministic(choices))
            atol = tolerance.atol and min(tolerance.atol, max(rtol * scale, SMALLEST_ATOL))
            wanted = Tolerance(chain.rewards, min(tolerance.rtol, rtol), atol)
            lower = _gains_of(chain, wanted.times(0.1), options).lower
        check = tolerance.check(Bounds.between(lower, gains.upper, choices))
        if check.converged and (lower >= gains.lower - 300 * rtol * scale).all():
            return check
    return None


def _gains_of(chain: Problem, tolerance: Tolerance, options: Options) -> Bounds:
    return _best_average(chain, tolerance, options).check.bounds


def _bias(query: Query, choices: Indices) -> Floats | str:
    """It gets as many `seconds` again as the solve did, and at least one."""
    chain, given = query.problem(), query.options
    seconds = None if given.seconds is None else max(given.seconds, 1.0)
    options = Options(threads=given.threads, rtol=1e-10, seconds=seconds)
    if chain.pairs.has_choices:
        chain = chain.under(PolicyWeights.deterministic(choices))
    with suppress(OutOfTime):
        gains = _gains_of(chain, Tolerance.of(options, chain.rewards), options)
        bias = bias_of(chain, gains.values, options)
        if bias is not None and not options.is_late:
            return query.signed(bias)
    if options.is_late:
        return "The bias took longer than seconds= allows. Allow more."
    return "The bias turns on moves too rare for floating point. Use a discount near 1."


def _relative_values(query: Query, gains: Bounds, solution: Solution) -> Floats:
    """Each pair's reward less the gain, plus the bias after it; infinite if it moves the gain."""
    pairs, bias = query.model.pairs, query.signed(solution.bias)
    owner = pairs.state_of_pair()
    changes = gain_changes(pairs, owner, gains)
    if query.policy is None:
        changes = changes.clip(max=0)
    values = query.whole.rewards.high - gains.values[owner] + pairs.expect(bias)
    return query.signed(np.where(changes == 0, values, np.copysign(np.inf, changes)))
