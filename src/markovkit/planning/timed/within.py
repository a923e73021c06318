"""`Horizon` and `Reach(within=)` for a process with rates and no choices left."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from markovkit import tuning
from markovkit.bounds.faber import DRIFTS, expand, faber_degree
from markovkit.bounds.timed import force_of_interest, rounded_once
from markovkit.bounds.tolerance import DEFAULT_RTOL, Bounds, Check, Tolerance
from markovkit.bounds.transient import (
    FLUSHED,
    Flow,
    Interval,
    Uniformised,
    by_squaring,
    by_ticks,
    can_square,
    squarings,
)
from markovkit.checks import checked_number
from markovkit.errors import ModelError
from markovkit.models.mdp import MRP, induced_mrp
from markovkit.models.model import Model
from markovkit.models.objectives import Horizon, Reach
from markovkit.numerics.arrays import Floats, Mask, row_indices
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, group_sums
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.pairs import Pairs
from markovkit.options import Options, OutOfTime, Progress
from markovkit.planning.discounted.modified_policy_iteration import sweeps_needed
from markovkit.planning.horizon.driver import final_values
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution
from markovkit.planning.timed.reductions import check_discount
from markovkit.planning.undiscounted.reachability import goal_and_ends, solve_reach

_SMALLEST_CHANCE = 1e-280  # that still gets digits of its own
_TICKS, _FABER = "uniformisation", "Faber polynomials"


def horizon_in_time(query: Query, objective: Horizon) -> Solution:
    chain, discount = _chain(query, "Horizon"), objective.discount_or(query.model.discount)
    check_discount(discount)
    pairs, rates, ended = chain.pairs, chain.rates, chain.terminal
    assert rates is not None
    reward = rounded_once(chain.reward(query.options.reward))
    accruing = [query.signed(x) for x in (reward.of_state, reward.of_pair) if x is not None]
    final = final_values(query, objective) + sum(accruing) * ended * (objective.steps > 0)
    parts: list[tuple[Any, Any]] = []
    underflows = 0
    for sign in (1, -1):
        earning = sum(((sign * x).clip(0) for x in accruing), np.zeros(pairs.n_states)) * ~ended
        if reward.of_outcome is not None:
            each = (sign * query.signed(reward.of_outcome)).clip(0)
            earning += group_sums(pairs.first_outcome, paid := each * rates).high
            underflows += int(np.count_nonzero((paid < FLUSHED) & (each > 0) & (rates > 0)))
        parts.append((earning, (sign * final).clip(0)))
    force = float(force_of_interest(discount))
    tolerance = Tolerance.of(query.options, DoubleDouble(final))
    lost = underflows * math.ulp(0.0) * math.ceil(objective.steps)
    check = _within(chain, ended, force, parts, objective.steps, tolerance, query.options, lost)
    return _solution(query, check, "steps")


def reach_in_time(query: Query, objective: Reach) -> Solution:
    if objective.within is None:
        return solve_reach(query, objective)
    chain, (goal, ends) = _chain(query, "Reach(within=)"), goal_and_ends(query, objective)
    nothing = np.zeros(len(goal))
    parts: Any = [(nothing, goal * 1.0), (nothing, nothing)][:: -1 if query.minimize else 1]
    tolerance = Tolerance.of(query.options, DoubleDouble(nothing), _SMALLEST_CHANCE)
    check = _within(chain, ends, 0.0, parts, objective.within, tolerance, query.options)
    least, most = np.sort(query.signed(np.array([0.0, 1.0])))
    bounds = check.bounds.within(nothing + least, nothing + most)
    return _solution(query, check._replace(bounds=bounds), "within")


def _chain(query: Query, question: str) -> Model:
    model, policy = query.model, query.policy
    if model.rates is None:
        model._require_steps(question)
    if policy is None and model.pairs.has_choices:
        raise ModelError(
            f"With rates, {question} is served only where nothing is left to choose. Evaluate a "
            "policy with it, or solve for Discounted, Total, CostToReach, Reach or Average."
        )
    if policy is not None:
        query.fixed_weights()
        model = MRP._from_fields(induced_mrp(policy))
    return model._unshared()


def _within(
    chain: Model,
    held: Mask,
    force: float,
    parts: list[tuple[Floats, Floats]],
    time: float,
    tolerance: Tolerance,
    options: Options,
    lost: float = 0.0,
) -> Check:
    """`parts` are the earning rates and the final values, first the gains and then the losses.

    Underflow in those rates has moved no value by more than `lost`.
    """
    pairs, rates = chain.pairs, chain.rates
    assert rates is not None
    owner = row_indices(pairs.first_outcome)
    kept = np.flatnonzero((pairs.targets != owner) & ~held[owner])
    moves = Pairs.of(np.searchsorted(kept, pairs.first_outcome), pairs.targets[kept], rates[kept])
    flow, states = Flow(moves, force, held), np.arange(len(held), dtype=np.int32)
    runs = [_narrowing(flow, *part, time, options) for part in parts]
    found = [next(run) for run in runs]

    def checked() -> Check:
        (low, high), (least_lost, most_lost) = found
        margin = 2 * ROUNDOFF * (high + most_lost) * ((high > 0) & (most_lost > 0)) + lost
        bounds = Bounds.between(low - most_lost - margin, high - least_lost + margin, states)
        return tolerance.for_rewards(DoubleDouble(low + least_lost)).check(bounds)

    with suppress(OutOfTime):
        while not checked().converged:
            if not any(narrower := [next(run, None) for run in runs]):
                break
            found = [new or old for new, old in zip(narrower, found, strict=True)]
            options.check_deadline()
    return checked()


def _narrowing(
    flow: Flow, earning: Floats, final: Floats, time: float, options: Options
) -> Iterator[Interval]:
    """True bounds, each within the last. The first come at once."""
    if not time or not (earning.any() or final.any()):
        yield final, final
        return
    is_source = (earning > 0) | (final > 0)
    is_open = ~flow.held & Graph(flow.moves).can_reach(is_source, ~flow.held)
    most = (final.max() + time * earning.max()) * (1 + 16 * ROUNDOFF) + FLUSHED
    lower, upper = np.where(is_open, 0.0, final), np.where(is_open, most, final)
    yield lower, upper
    for low, high in _attempts(flow, earning, final, time, options):
        # The earning rates were themselves rounded.
        lower = np.where(is_open, np.fmax(lower, low * (1 - 8 * ROUNDOFF)), lower)
        upper = np.where(is_open, np.fmin(upper, high * (1 + 8 * ROUNDOFF)), upper)
        yield lower, upper


def _attempts(
    flow: Flow, earning: Floats, final: Floats, time: float, options: Options
) -> Iterator[Interval]:
    """Ticks and squaring are sure to work. An expansion is tried where it would save half."""
    chain = Uniformised.of(flow, earning, final, time, options.threads)
    size, ticking = len(final), _ticking(chain, options)
    may_square = size <= tuning.LARGEST_SQUARED and can_square(flow, time)
    dense_work = tuning.SQUARING_COST * (squarings(flow, time) + 24) * size**3
    work = chain.mean * chain.tick_work
    sure_work = min(work, dense_work) if may_square else work
    if sure_work > tuning.LEAST_EXPANDED:
        most_work = min(sure_work * tuning.EXPANSION_SHARE, tuning.MOST_TICK_WORK)
        yield from _expansions(chain, most_work / chain.tick_work, ticking, options)

    def squared() -> Iterator[Interval]:
        if may_square:
            options.trace.begin("scaling and squaring")
            yield by_squaring(flow, earning, final, time, options.check_deadline)

    def ticked() -> Iterator[Interval]:
        options.trace.begin(_TICKS)
        yield from (found for _, found in ticking)

    for sure_way in (squared, ticked) if sure_work < work else (ticked, squared):
        yield from sure_way()


def _ticking(chain: Uniformised, options: Options) -> Iterator[tuple[int, Interval]]:
    is_hopeless = chain.mean * chain.tick_work > tuning.MOST_TICK_WORK and options.seconds is None
    for done, found in by_ticks(chain):
        options.reached = Progress(done, fraction=min(done / chain.mean, 1.0))
        yield done, found
        if is_hopeless and done * chain.tick_work > tuning.MOST_TICK_WORK / 500:
            return


def _expansions(
    chain: Uniformised, most_steps: float, ticking: Iterator[tuple[int, Interval]], options: Options
) -> Iterator[Interval]:
    """From the least drift up, while growth is what keeps the bounds apart."""
    rtol = DEFAULT_RTOL if options.rtol is None else options.rtol

    def report(share: float) -> None:
        options.reached = Progress(int(share * steps), fraction=share)
        options.check_deadline()

    steps = 0.0
    for drift in DRIFTS:
        if faber_degree(chain.mean, drift) > min(most_steps, tuning.HIGHEST_DEGREE):
            break
        steps = faber_degree(chain.mean, drift)
        options.trace.begin(_TICKS)
        yield from _while_settling(ticking, steps, rtol)
        options.trace.begin(_FABER)
        if found := expand(chain, drift, rtol, report):
            yield found.bounds()
            if (most_steps := most_steps - 2 * steps) >= 0:
                yield found.bounds(expand(found.roundings(), drift, math.inf, report))
            if not found.has_grown():
                break
    if steps:
        options.trace.give_way(_FABER)


def _while_settling(
    ticking: Iterator[tuple[int, Interval]], steps: float, rtol: float
) -> Iterator[Interval]:
    """Ticks, for as long as the values may settle within so many more."""
    earlier, wider = 0, math.inf
    for done, (lower, upper) in ticking:
        yield lower, upper
        width = float((upper - lower).max())
        rate = (width / wider) ** (1 / (done - earlier))
        is_slow = sweeps_needed(rate, width, rtol * float(upper.max())) > steps
        if done > steps or (is_slow and done > steps * tuning.SETTLING_SHARE):
            return
        earlier, wider = done, width


def _solution(query: Query, check: Check, limit: str) -> Solution:
    first = query.model.pairs.first_pair[:-1].astype(np.int32)
    check = check._replace(bounds=check.bounds._replace(choices=first))
    return query.solution(check, _pair_values, _later=partial(_later, query, limit))


def _pair_values(solution: Solution) -> Floats:
    if solution.model.pairs.has_choices:
        solution.model._require_steps("q under a limit of time")
    return solution.values


def _later(query: Query, limit: str, elapsed: Any) -> Solution:
    time = query.objective.time_limit or 0
    objective: Any = query.objective
    objective = replace(objective, **{limit: time - checked_number(elapsed, "The time", 0, time)})
    later = replace(query, objective=objective, options=replace(query.options))
    return (horizon_in_time if limit == "steps" else reach_in_time)(later, objective)
