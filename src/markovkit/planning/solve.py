"""Solve a model, or evaluate a policy, for any objective."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Unpack, overload

from markovkit.checks import checks_keywords
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.names import listing
from markovkit.models.objectives import (
    Average,
    CostToReach,
    Discounted,
    Horizon,
    Objective,
    Reach,
    Total,
    default_objective,
)
from markovkit.models.policy import Policy
from markovkit.models.pomdp import POMDP, refuse_hidden
from markovkit.numerics.dispatch import count_solve
from markovkit.numerics.parallel import RowDistribution
from markovkit.numerics.read_only import changed
from markovkit.options import Options, SolveOptions
from markovkit.planning.discounted.driver import TEXTBOOK, discounted_iterates, solve_discounted
from markovkit.planning.doubt.reach import solve_game
from markovkit.planning.doubt.served import refuse_unserved
from markovkit.planning.horizon.by_step import solve_by_step
from markovkit.planning.horizon.driver import solve_horizon
from markovkit.planning.iterates import backward_iterates, improving, undiscounted_iterates
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.planning.pomdp.solve import solve_pomdp
from markovkit.planning.query import Query, refuse_subnormals
from markovkit.planning.solution import Iterate, NotConverged, Solution
from markovkit.planning.timed.reductions import average_in_time, discounted_in_time, with_idle_pairs
from markovkit.planning.timed.within import horizon_in_time, reach_in_time
from markovkit.planning.tradeoffs.constrained import solve_within_limits
from markovkit.planning.tradeoffs.ledger import Ledger
from markovkit.planning.undiscounted.average_reward import solve_average
from markovkit.planning.undiscounted.reachability import solve_reach
from markovkit.planning.undiscounted.total_reward import solve_cost_to_reach, solve_total

_WITHOUT_PROGRAM = ["auto", "value_iteration", "policy_iteration", "direct"]


class _Solver(NamedTuple):
    solve: Callable[[Query, Any], Solution]
    methods: list[str]
    serves_ranks: bool = False


_SOLVERS: dict[type[Objective], _Solver] = {
    Discounted: _Solver(solve_discounted, ["auto", *TEXTBOOK], True),
    Horizon: _Solver(solve_horizon, ["auto", "value_iteration"], True),
    Total: _Solver(solve_total, _WITHOUT_PROGRAM),
    CostToReach: _Solver(solve_cost_to_reach, _WITHOUT_PROGRAM),
    Reach: _Solver(solve_reach, _WITHOUT_PROGRAM),
    Average: _Solver(solve_average, ["auto"]),
}
# Where a model with rates or durations needs more than its jump chain.
_IN_TIME: dict[type[Objective], _Solver] = {
    Discounted: _Solver(discounted_in_time, _WITHOUT_PROGRAM),
    Horizon: _Solver(horizon_in_time, ["auto"]),
    Reach: _Solver(reach_in_time, _WITHOUT_PROGRAM),
    Average: _Solver(average_in_time, ["auto"]),
}
_BY_STEP = _Solver(solve_by_step, ["auto", "value_iteration"])
_GAME = _Solver(solve_game, ["auto"])  # against nature, until a goal


@overload
def solve(
    model: Model, objective: Objective | None = None, **options: Unpack[SolveOptions]
) -> Solution: ...
@overload
def solve(
    model: POMDP, objective: Objective | None = None, **options: Unpack[SolveOptions]
) -> BeliefSolution: ...
@checks_keywords
def solve(
    model: Model | POMDP, objective: Objective | None = None, **options: Unpack[SolveOptions]
) -> Solution | BeliefSolution:
    """The best value of every state, bounds on it, and a policy that earns it.

    Without an objective, the model's own discount is used, and all the steps of a model that
    changes with the step. The options are:

    - `reward`: which of several named rewards to use, or a mapping from names to weights.
    - `at_most`, `at_least`: limits on the totals of named rewards, or on ratios of two such as
      "sold/demand", expected from the start. The solution's `prices` tell what they cost.
    - `uncertainty`: an `Uncertainty` or a fit's intervals, to solve for the worst chances.
    - `temperature`: choose by the logit of the action values over this.
    - `risk_aversion`: maximise -log E exp(-b x return) / b over a horizon, with this as b.
    - `minimize`: True or False, to overrule the model's `costs`.
    - `rtol`, `atol`: every value ends within `max(atol, rtol * |value|)` of the truth. `rtol` is
      1e-6 by default, and `atol` follows the size of the values.
    - `method`: "value_iteration", "policy_iteration", "linear_program" or "direct", for teaching.
      The default is faster.
    - `seconds`: stop by then, and return the bounds reached with `converged` false.
    - `threads`: how many to use; by default one for each core that the process may use.
    - `progress`: a function that is called with a `Progress` about ten times a second.
    - `warm_start`: an earlier solution, or values, to start `Discounted` from.
    - `communicator`: an mpi4py communicator whose ranks all make this call, and share the work.

    Raises `NotConverged` if the accuracy cannot be reached and no `seconds` were given.

    For a POMDP the accuracy is asked of the start belief alone, `rtol` is 1e-3 by default, the
    other `method` is "qmdp", and without `seconds` the search gives up after a minute.
    """
    if isinstance(model, POMDP):
        return solve_pomdp(model, objective, Options(**options))
    with RowDistribution(options.get("communicator")).collective_errors():
        query = checked_query(model, objective, None, options)
    return _answer(query)


@checks_keywords
def evaluate(
    mdp: Model,
    policy: Any,
    objective: Objective | None = None,
    *,
    otherwise: Any = None,
    **options: Unpack[SolveOptions],
) -> Solution:
    """What a policy earns from every state, with bounds.

    `policy` and `otherwise` are as `Policy` takes them, and the options are those of `solve`.
    """
    with RowDistribution(options.get("communicator")).collective_errors():
        query = checked_query(mdp, objective, Policy(mdp, policy, otherwise), options)
    return _answer(query)


@checks_keywords
def iterates(
    model: Model,
    objective: Objective | None = None,
    *,
    policy: Any = None,
    **options: Unpack[SolveOptions],
) -> Iterator[Iterate]:
    """Watch a method at work: its values after 0, 1, 2 and more rounds, until they are accurate.

    The options are those of `solve`. The method is "value_iteration", unless another is named for
    `Discounted`. A `policy` is evaluated, and each iterate then has the one that is greedy for
    its values. Where steps are limited, iterate k is the solution with k of them left.
    """
    refuse_hidden(model, "iterates")
    query = checked_query(
        model, objective, None if policy is None else Policy(model, policy), options
    )
    query.model._require_steps("iterates")
    objective, method = query.objective, options.get("method") or "value_iteration"
    if _has_limits(query.options):
        raise ModelError("iterates takes no at_most= or at_least=. Give those to solve.")
    if isinstance(objective, Discounted):
        query = checked_query(model, objective, query.policy, {**options, "method": method})
        _partition_states(query)
        return improving(query, discounted_iterates(query, objective), objective.discount)
    if objective.is_per_step:
        raise ModelError("Average has no iterates. Watch the totals grow with mk.Horizon(steps).")
    if method != "value_iteration" or not query.options.comm.is_serial:
        raise ModelError(
            f"{type(objective).__name__} has the iterates of value iteration alone, in one "
            "process. Leave out method= and communicator=."
        )
    if (steps := objective.step_limit) is not None:
        return backward_iterates(_answer(query), steps)
    return undiscounted_iterates(query, _answer(replace(query, options=query.options.by_default())))


def checked_query(
    model: Model, objective: Objective | None, policy: Policy | None, options: SolveOptions
) -> Query:
    refuse_hidden(model, "Solving or evaluating")
    if not isinstance(model, Model):
        raise ModelError(
            f"Expected a model, not {model!r:.60}. Make one with mk.MDP, mk.MRP or mk.read."
        )
    query = Query(model, _objective_of(model, objective), policy, Options(**options))
    _check_options(query)
    return query


def _objective_of(model: Model, objective: Objective | None) -> Objective:
    if objective is None and isinstance(model, ByStep):
        return Horizon(model.steps)
    objective = default_objective(model.discount) if objective is None else objective
    if objective is None or not isinstance(objective, tuple(_SOLVERS)):
        problem = (
            "The model has no discount"
            if objective is None
            else f"{objective!r:.60} is no objective"
        )
        raise ModelError(
            f"{problem}, so say what to solve for: mk.Discounted(0.99) (--discount), "
            "Horizon(steps) (--horizon), Total() (--total), CostToReach(goal) (--cost-to-reach), "
            "Reach(goal) (--reach) or Average() (--average)."
        )
    return objective


def _solver_of(query: Query) -> _Solver:
    if isinstance(query.model, ByStep):
        return _BY_STEP
    if query.uncertainty and query.objective.stops_at:
        return _GAME
    solvers = _SOLVERS | _IN_TIME if query.model.is_timed else _SOLVERS
    return solvers[next(filter(solvers.__contains__, type(query.objective).__mro__))]


def _check_options(query: Query) -> None:
    objective, options = query.objective, query.options
    refuse_unserved(query)
    methods = _solver_of(query).methods
    if options.method not in (None, *methods):
        raise ModelError(
            f"{type(objective).__name__} has no method {options.method!r}. "
            f"Leave it out, or pick one of {listing(methods)}."
        )
    if options.method == "direct" and query.policy is None and query.model.pairs.has_choices:
        raise ModelError(
            "method='direct' is for a model without choices. Evaluate a policy with it, "
            "or use 'policy_iteration'."
        )
    refuse_subnormals(query.model.stack if isinstance(query.model, ByStep) else query.model)
    if options.warm_start is not None or not options.comm.is_serial:
        query.model._require_steps("A warm start, or solving across ranks,")
    if options.warm_start is not None and not objective.is_contraction:
        raise ModelError("warm_start= (--warm-start) serves only Discounted. Leave it out.")


def _has_limits(options: Options) -> bool:
    for limits in (options.at_most, options.at_least):
        if not (limits is None or (isinstance(limits, dict) and not limits)):
            return True
    return False


def solved(query: Query) -> Solution:
    """Without limits, and whether or not it converged."""
    return with_idle_pairs(query, _solver_of(query).solve(query, query.objective))


def _answer(query: Query) -> Solution:
    with query.options.comm.collective_errors():
        _partition_states(query)
        ledger, has_limits = Ledger.of(query, solved), _has_limits(query.options)
        solution = solve_within_limits(query, ledger) if has_limits else solved(query)
        solution = changed(solution, _ledger=ledger)
    if not isinstance(query.model, ByStep):
        count_solve(query.model.pairs.n_outcomes)
    if solution.converged or query.options.seconds is not None:
        return solution
    raise _not_converged(solution)


def _not_converged(solution: Solution) -> NotConverged:
    """The error, which names the state whose bounds are furthest from enough."""
    state = solution.model.states[solution._worst]
    estimate = solution[state]
    if max(estimate.lower, -estimate.upper) == sys.float_info.max:
        return NotConverged(
            f"The value of state {state!r} is finite, but too large for floating point. Use "
            "larger units for the rewards. The other bounds stand in this error's .solution.",
            solution,
        )
    other_method = "leave out method=, or " if solution.method != "auto" else ""
    return NotConverged(
        f"The bounds stopped short of the accuracy asked for: state {state!r} lies between "
        f"{estimate.lower!r} and {estimate.upper!r}. To get an answer, {other_method}raise rtol or "
        "atol. The bounds reached are true, and stand in this error's .solution.",
        solution,
    )


def _partition_states(query: Query) -> None:
    """Settle which states each rank works on, after checking that all ask the same."""
    model, options = query.model, query.options
    if isinstance(model, ByStep):  # `_check_options` has refused ranks
        return
    comm, pairs = options.comm, model.pairs
    if comm.is_serial:
        model._require_all_rows()
        return
    if not _solver_of(query).serves_ranks:
        raise ModelError(
            "Only Discounted and Horizon are solved across ranks. Leave out communicator= (--mpi)."
        )
    if options.method not in (None, "auto", "value_iteration"):
        raise ModelError(f"method={options.method!r} does not work across ranks. Leave it out.")
    terms = query.objective.discount_or(None), query.objective.step_limit
    effort = options.rtol, options.atol, options.method, options.seconds is None
    asked = pairs.n_states, pairs.n_pairs, model.discount, query.minimize, *terms, *effort
    if len(set(comm.gather([asked]))) > 1:
        raise ModelError("The ranks differ in their model or question. Give all of them the same.")
    if model._local_states is not None:
        runs = comm.gather([model._local_states])
        if [0, *(run.stop for run in runs)] != [*(run.start for run in runs), pairs.n_states]:
            raise ModelError("The model was divided among other ranks. Use its own communicator.")
        comm.hold(model._local_states)
    else:
        comm.divide(pairs.work_before())
