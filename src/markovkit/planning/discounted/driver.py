"""The discounted sum: a method proposes values, and one Bellman backup turns them into bounds."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from markovkit.bounds.bellman import Backup, Bellman
from markovkit.bounds.lone_backup import lone_backup
from markovkit.bounds.macqueen import at_extremes, macqueen_bounds, with_exact_ends
from markovkit.bounds.problem import Problem
from markovkit.bounds.rational import solve_discounted_exactly
from markovkit.bounds.tolerance import Bounds, Check, Tolerance
from markovkit.models.objectives import Discounted
from markovkit.numerics.arrays import Floats
from markovkit.options import Options
from markovkit.planning.convergence import LazyCheck, Stall, converge
from markovkit.planning.discounted.auto import auto
from markovkit.planning.discounted.modified_policy_iteration import sweeps_needed
from markovkit.planning.discounted.small import is_small, small_values
from markovkit.planning.discounted.textbook import (
    direct,
    linear_program,
    policy_iteration,
    value_iteration,
)
from markovkit.planning.doubt.discounted import nonlinear_steps
from markovkit.planning.query import Query
from markovkit.planning.solution import Iterate, Solution

_REFINEMENTS = 3  # and more for as long as each gains a digit
_FAR = 1e3  # roundings
_MOST_SWEEPS, _SWEEPS_BETWEEN_FORECASTS = 3_000_000, 5_000
TEXTBOOK: dict[str, Callable[[Bellman, Backup, Options], Iterator[Backup]]] = {
    method.__name__: method
    for method in (value_iteration, policy_iteration, linear_program, direct)
}


def solve_discounted(query: Query, objective: Discounted) -> Solution:
    problem, options = query.problem(), query.options
    tolerance = Tolerance.of(options, problem.rewards)
    attempt = partial(iterate_bounds, problem, objective.discount, tolerance, options)
    start = _start(query)
    if start is None and not problem.is_linear and options.method in (None, "auto"):
        start = _nominal_values(query, objective.discount)
    # A start that dwarfs the values leaves roundings of itself that a fresh attempt does not.
    check = converge(attempt() if start is None else chain(attempt(start), attempt()), options)
    if not check.converged and problem.is_linear:
        exact = solve_discounted_exactly(problem, objective.discount, check.bounds.choices, options)
        check = tolerance.check(exact) if exact else check
    pair_values = partial(query.pair_values, objective.discount, None)
    nature = partial(query.picked, objective.discount) if query.uncertainty else None
    return query.solution(check, pair_values, _nature=nature)


def _nominal_values(query: Query, discount: float) -> Floats:
    """The plain solver carries value across a large model far faster than Newton's steps do."""
    problem, options = (nominal := query.nominal()).problem(), nominal.options
    checks = iterate_bounds(problem, discount, Tolerance.of(options, problem.rewards), options)
    return converge(checks, options).bounds.values


def iterate_bounds(
    problem: Problem,
    discount: float,
    tolerance: Tolerance,
    options: Options,
    start: Floats | None = None,
) -> Iterator[Check | LazyCheck]:
    """Yield bounds on the optimal values, until nothing more can be gained.

    When only rounding keeps them wide, iterative refinement takes over: the values so far become a
    base, and the rest is a problem of its own, whose numbers and roundings are far smaller.
    """

    def in_full(rest: Problem, step: Backup, base: Floats | None) -> Check:
        bounds = macqueen_bounds(rest, step.completed(rest.comm), discount)
        whole = bounds if base is None else with_exact_ends(problem, bounds.plus(base))
        return tolerance.check(whole, step.mixture)

    base: Floats | None = None
    rest, wanted, error, left = problem, [0.0], math.inf, _REFINEMENTS
    while True:
        if options.method in (None, "auto") and is_small(rest) and not options.is_late:
            options.trace.begin("modified policy iteration")
            start = small_values(rest, discount, tolerance, start)
            options.trace.begin("Bellman backup")
            yield in_full(rest, lone_backup(rest.pairs, rest.rewards, discount, start), base)
        is_stalled = _stall_test(rest, options)
        for step in _steps(rest, discount, start, options, wanted):
            full_check = partial(in_full, rest, step._replace(v=step.Tv), base)
            sample = tolerance.check(at_extremes(rest, step, discount))
            is_far = base is None and 2 < sample.error_ratio < math.inf
            yield (check := LazyCheck(*sample[1:3], full_check) if is_far else full_check())
            if is_stalled(step):
                break
            wanted[0] = max(step.rounding, 0.5 * (1 - discount) * check.error / check.error_ratio)
        else:
            return
        reached = full_check()
        if left <= 0 and not reached.error < 0.1 * error:
            return
        options.trace.begin("iterative refinement")
        base, start, error, left = reached.bounds.values, None, reached.error, left - 1
        rest = problem.less(base, discount)


def discounted_iterates(query: Query, objective: Discounted) -> Iterator[Iterate]:
    """Each vector that the method proposes, until one is itself accurate enough."""
    problem, options, discount, wanted = query.problem(), query.options, objective.discount, [0.0]
    tolerance = Tolerance.of(options, problem.rewards)
    for count, step in enumerate(_steps(problem, discount, _start(query), options, wanted)):
        bounds = macqueen_bounds(problem, step.completed(problem.comm), discount)
        yield query.iterate(count, bounds._replace(values=step.v), step.mixture)
        around = np.minimum(bounds.lower, step.v), np.maximum(bounds.upper, step.v)
        if tolerance.check(Bounds(step.v, *around, step.choices)).converged:
            return
        if max(step.most_change, -step.least_change) <= 4 * step.rounding:
            return
        wanted[0] = step.rounding


def _steps(
    problem: Problem, discount: float, start: Floats | None, options: Options, wanted: list[float]
) -> Iterator[Backup]:
    """The method's backups. The caller keeps in `wanted` the span of Tv - v that would do."""
    method = options.method or "auto"
    options.trace.begin(name := "Bellman backup" if method == "auto" else method.replace("_", " "))
    bellman = problem.bellman(discount, options.threads)
    if start is not None and method == "auto" and problem.is_linear:
        # No value lies further out, and sweeps would be long in wearing down a start that does.
        best = bellman.first_backup()
        least, most = min(best.least_change, 0.0), max(best.most_change, 0.0)
        start = start.clip(least / (1 - discount), most / (1 - discount))
    yield (first := bellman.first_backup() if start is None else bellman.backup(start))
    if method == "auto":
        propose: Any = auto if problem.is_linear else nonlinear_steps
        yield from propose(bellman, first, options, lambda: wanted[0])
        return
    span = np.inf
    for count, step in enumerate(TEXTBOOK[method](bellman, first, options), start=1):
        options.trace.begin(name)
        yield step
        if count % _SWEEPS_BETWEEN_FORECASTS == 0 and step.span > 0:
            rate, span = (step.span / span) ** (1 / _SWEEPS_BETWEEN_FORECASTS), step.span
            # Value may need a sweep for each state just to arrive, and shows no rate until then.
            can_tell = count > 2 * len(step.v) and options.seconds is None
            if can_tell and sweeps_needed(rate, span, wanted[0]) > _MOST_SWEEPS:
                return


def _stall_test(problem: Problem, options: Options) -> Callable[[Backup], bool]:
    """Tells when more rounds in this precision would be wasted."""
    stall, count = Stall(patience=12, factor=0.9), problem.pairs.n_states
    own, tried = problem.comm.own(count), np.zeros(problem.pairs.n_pairs, np.bool_)

    def is_spreading(step: Backup) -> bool:
        """While better choices spread state by state, no span need fall and no mean need rise."""
        is_new = not tried[step.choices[own]].all()
        tried[step.choices[own]] = True
        return any(problem.comm.gather([is_new]))

    def is_stalled(step: Backup) -> bool:
        if not step.span > 4 * step.rounding:
            return True
        if options.method == "value_iteration":  # every step gains, however little
            return False
        if step.is_provisional:
            stall.forget()
            return False
        total = sum(problem.comm.gather([float(step.Tv[own].sum())]))
        if not stall.is_reached([step.span], total / count, step.rounding):
            return False
        if step.span > _FAR * step.rounding and is_spreading(step):
            stall.forget()
            return False
        return True

    return is_stalled


def _start(query: Query) -> Floats | None:
    """A warm start can cost or save time, but cannot affect a bound."""
    given, states = query.options.warm_start, query.model.states
    if given is None:
        return None
    if isinstance(given, Solution) and given.model.states == states:
        given = given.values
    elif isinstance(given, Solution):
        named = zip(given.model.states, given.values, strict=True)
        given = {state: value for state, value in named if state in states}
    remedy = "Give finite values, such as those of an earlier discounted solution."
    return query.given_values(given, "warm_start=", remedy)
