"""Solve a POMDP by HSVI, or by QMDP (Littman, Cassandra and Kaelbling 1995).

QMDP acts as if the state will be seen from the next step on.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from markovkit.bounds.pomdp.alpha_vectors import undominated
from markovkit.bounds.pomdp.initial_bounds import initial_bounds, tighten
from markovkit.bounds.pomdp.lp_bound import UpperBound
from markovkit.bounds.problem import Problem
from markovkit.bounds.tolerance import Tolerance
from markovkit.errors import ModelError
from markovkit.models.names import listing
from markovkit.models.objectives import Discounted, Horizon, Objective
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.dispatch import clock
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.options import Options, OutOfTime, Progress
from markovkit.planning.convergence import converge
from markovkit.planning.discounted.driver import iterate_bounds
from markovkit.planning.pomdp.hsvi import HSVI
from markovkit.planning.pomdp.policy import BeliefPolicy, Stage
from markovkit.planning.pomdp.problem import LONG_HORIZON, BeliefProblem
from markovkit.planning.pomdp.solution import BeliefSolution, StartTolerance
from markovkit.planning.query import Query, refuse_subnormals
from markovkit.planning.solution import NotConverged

PATIENCE = 60.0  # seconds, where none are given
HORIZON_WORK = 2_000_000_000  # about two seconds, but the same on every machine
_FOR_SEEN_STATES = (
    *("warm_start", "communicator", "at_most", "at_least"),
    *("uncertainty", "temperature", "risk_aversion"),
)
_FULL = "The search filled its memory, so more time would gain little."
_NOTE = (
    "QMDP's value is what could be earned if the state were seen from the next step on. Its "
    "policy never acts to learn, and is only sure to do as well as the worst policy."
)


def solve_pomdp(model: POMDP, objective: Objective | None, options: Options) -> BeliefSolution:
    objective = _checked(model, objective)
    methods = ["auto", "qmdp"] if objective.is_contraction else ["auto"]
    if options.method not in (None, *methods):
        raise ModelError(
            f"A POMDP under {type(objective).__name__} has no method {options.method!r}. "
            f"Leave it out, or pick one of {listing(methods)}."
        )
    for option in _FOR_SEEN_STATES:
        if getattr(options, option) is not None:
            raise ModelError(f"{option}= is for models whose state is seen. Leave it out.")
    refuse_subnormals(model.mdp)
    problem = BeliefProblem(model, Query(model.mdp, objective, None, options), objective)
    if options.method == "qmdp":
        return _by_qmdp(problem)
    solution = _by_hsvi(problem)
    if solution.converged or options.seconds is not None:
        return solution
    raise NotConverged(
        "The bounds stopped short of the accuracy asked for: the start's value lies between "
        f"{solution.start.lower!r} and {solution.start.upper!r}. Raise rtol or atol, or give "
        "seconds= (--seconds) to accept what they allow. The bounds reached are true, and stand "
        "with their policy in this error's .solution.",
        solution,
    )


def _checked(model: POMDP, objective: Objective | None) -> Discounted | Horizon:
    if isinstance(objective, Discounted | Horizon):
        return objective
    if objective is not None:
        problem = f"A POMDP cannot be solved for {objective!r:.60}"
    elif model.discount is None or model.discount == 1:
        problem = "This POMDP has no discount below 1"
    else:
        return Discounted(model.discount)
    raise ModelError(
        f"{problem}. Give mk.Discounted(0.95) (--discount) or mk.Horizon(steps) (--horizon). "
        "The other objectives need the state to be seen, as it is in pomdp.mdp."
    )


def _by_hsvi(problem: BeliefProblem) -> BeliefSolution:
    options, dynamics = problem.query.options, problem.dynamics
    give_up = clock() + (PATIENCE if options.seconds is None else np.inf)

    def follow(pauses: Iterator[None]) -> None:
        with suppress(OutOfTime):
            for _ in pauses:
                options.check_deadline()
                if clock() > give_up:
                    return

    options.trace.begin("blind and fast informed bounds")
    blind, informed = initial_bounds(dynamics)
    follow(tighten(dynamics, blind, informed))
    tolerance = StartTolerance.of(problem, informed)
    options.trace.begin("HSVI")
    search = HSVI(dynamics, problem.embedded(problem.model.start), blind, informed)
    follow(_narrow(search, problem, tolerance))
    return BeliefSolution(
        problem.model,
        problem.objective,
        _policy(problem, *search.policy()),
        method="auto",
        rounds=search.trials,
        notes=() if search.has_room and search.has_room_for_alphas else (_FULL,),
        trace=options.trace.finish(),
        _upper=search.upper_bound(),
        _rounding=problem.rounding,
        _tolerance=tolerance,
    )


def _narrow(search: HSVI, problem: BeliefProblem, tolerance: StartTolerance) -> Iterator[None]:
    options = problem.query.options
    while search.has_room:
        lower, upper = search.lower, search.upper
        rounding = problem.rounding.around(lower, upper)
        options.reached = Progress(search.trials, (upper - lower) / 2 + rounding)
        allowed = 0.999 * tolerance.between(lower - rounding, upper + rounding)
        wanted = max(2 * (allowed - rounding), rounding / 16)
        if upper - lower <= wanted:
            return
        if problem.steps is not None and options.seconds is None and search.work > HORIZON_WORK:
            raise ModelError(
                f"A horizon of {problem.steps:,} steps is too long to solve this POMDP exactly. "
                f"{LONG_HORIZON}, or give seconds= (--seconds) for the bounds that they allow."
            )
        yield from search.advance(wanted)


def _policy(problem: BeliefProblem, vectors: Floats, actions: Indices) -> BeliefPolicy:
    query, n = problem.query, len(problem.model.states)
    stages: list[Stage] = [(vectors, actions)]
    if problem.steps is not None:
        steps = range(max(problem.steps, 1))
        stages = [_distinct(vectors[:, step * n : (step + 1) * n], actions) for step in steps]
    signed = [(query.signed(vectors), actions) for vectors, actions in stages]
    return BeliefPolicy.of_stages(problem.model, signed, query.minimize, problem.steps)


def _distinct(vectors: Floats, actions: Indices) -> Stage:
    vectors = np.ascontiguousarray(vectors)
    kept = undominated(vectors, np.arange(len(vectors), dtype=np.int32))
    return vectors[kept], actions[kept]


def _by_qmdp(problem: BeliefProblem) -> BeliefSolution:
    query, dynamics = problem.query, problem.dynamics
    pairs, rewards = query.whole.pairs, query.whole.rewards
    query.options.trace.begin("QMDP")

    def uppers(seen: Problem) -> Floats:
        options, tolerance = (
            query.options.by_default(),
            Tolerance(seen.rewards, 1e-9, None),
        )
        checks = iterate_bounds(seen, dynamics.discount, tolerance, options)
        return converge(checks, options).bounds.upper

    ahead = pairs.expect(uppers(query.whole))
    q = dynamics.rewards + dynamics.discount * ahead[problem.pair_of]
    actions = np.arange(len(q), dtype=np.int32)
    policy = BeliefPolicy.of_stages(
        problem.model, [(query.signed(q), actions)], query.minimize, None
    )
    worst = -uppers(Problem(pairs, rewards.negated()))[None, :]
    # Unlike the search's bounds, the worst values are as large as the largest penalty.
    worst -= 4 * (worst.size + 2) * ROUNDOFF * np.abs(worst)
    return BeliefSolution(
        problem.model,
        problem.objective,
        policy,
        method="qmdp",
        rounds=1,
        notes=(_NOTE,),
        trace=query.options.trace.finish(),
        _upper=UpperBound(q),
        _rounding=problem.rounding,
        _tolerance=StartTolerance.of(problem, q),
        _lower_vectors=worst,
    )
