"""How an estimate moves: an entry of a table, or the weights w of a linear function w . x(S).

Semi-gradient methods (Sutton and Barto, chapters 9, 10 and 12):   w += alpha delta x / E[x . x]

With features the tables only cache what the weights give, so a rule reads them just the same.
Each weight counts its own updates, for a step size by visits: that moves no fixed point, and one
feature for each state is exactly the table. Where `features` is None, its code is not compiled.
"""

from math import sqrt
from typing import Any

from markovkit.learning.state import NONE, LearnerState, Step, pairs_in, rate
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import i64, inline, kernel, u64

DIVERGED = 10  # times the largest value that is possible
_MOST_EXCESS = 10  # that one estimate counts for
_FAINTEST = 1e-6  # fainter traces are dropped, so that a step need not touch every weight


@inline
def td_update(agent: LearnerState, pair: int, target: float) -> None:
    """Q(S, A) += alpha [target - Q(S, A)]"""
    error = target - agent.q[u64(pair)]
    move(agent, agent.q, True, pair, agent.run[0].step_size, agent.pair_visits[u64(pair)], error)


@inline
def move(
    agent: LearnerState, table: Floats, by_pair: bool, at: int, alpha: Any, visits: Any, by: float
) -> None:
    """Move the estimate of a pair, or of a state, by the schedule `alpha` times `by`."""
    _move(agent, agent.features, table, by_pair, at, alpha, visits, by)


@inline
def _move(
    agent: LearnerState,
    features: Any,
    table: Floats,
    by_pair: bool,
    at: int,
    alpha: Any,
    visits: Any,
    by: float,
) -> None:
    run = agent.run[0]
    if features is None:
        table[u64(at)] += min(rate(alpha, visits), run.step_size_cap) * by
        return
    state, column = _place(features, by_pair, at)
    most = 1 / _squared_norm(features, state)  # more would overshoot the target
    for entry in _entries(features, state):
        amount, weight = features.amounts[entry], features.indices[entry] * run.width + column
        if amount != 0:
            features.updates[weight] += 1
            step_size = min(rate(alpha, features.updates[weight]) / run.mean_norm, most)
            features.weights[weight] += step_size * by * amount


@inline
def move_along_traces(agent: LearnerState, by_pair: bool, step: Step, delta: float) -> None:
    """z = x, w += alpha delta z, z *= g lambda. Only features other than 0 and 1 accumulate."""
    at = step.pair if by_pair else step.state
    weights, updates, norm, most = _leave_traces(agent, agent.features, by_pair, at)
    run, z, kept = agent.run[0], agent.traces, 0
    decay = 0.0 if step.is_last else run.discount * run.trace_decay
    faintest = _FAINTEST * sqrt(norm)
    for place in range(run.n_traced):
        weight = u64(agent.traced[place])
        weights[weight] += (
            min(rate(run.step_size, updates[weight]) / norm, most) * z[weight] * delta
        )
        z[weight] = z[weight] * decay if abs(z[weight]) * decay > faintest else 0.0
        agent.traced[kept] = weight
        kept += z[weight] != 0
    run.n_traced = kept


@inline
def clear_traces(agent: LearnerState) -> None:
    for place in range(agent.run[0].n_traced):
        agent.traces[agent.traced[place]] = 0
    agent.run[0].n_traced = 0


@inline
def _leave_traces(agent: LearnerState, features: Any, by_pair: bool, at: int) -> Any:
    """The weights, their counts, E[x . x] and the largest step size."""
    run = agent.run[0]
    if features is None:
        _set_trace(agent, at, 1.0)
        table, visits = (agent.q, agent.pair_visits) if by_pair else (agent.values, agent.visits)
        return table, visits, 1.0, run.step_size_cap
    state, column = _place(features, by_pair, at)
    for entry in _entries(features, state):
        run.accumulates |= features.amounts[entry] not in (0.0, 1.0)
    overlap = 0.0  # z . x, by which this state's own estimate moves
    for entry in _entries(features, state):
        amount, weight = features.amounts[entry], features.indices[entry] * run.width + column
        if amount != 0:
            features.updates[weight] += 1
            _set_trace(agent, weight, amount + run.accumulates * agent.traces[weight])
            overlap += amount * agent.traces[weight]
    most = 1 / max(overlap, _squared_norm(features, state))
    return features.weights, features.updates, run.mean_norm, most


@inline
def _set_trace(agent: LearnerState, weight: int, trace: float) -> None:
    run = agent.run[0]
    if agent.traces[weight] == 0:
        agent.traced[run.n_traced] = weight
        run.n_traced += 1
    agent.traces[weight] = trace


@inline
def take_in(agent: LearnerState, features: Any, step: Step) -> None:
    """Make the tables ready for an update from this step."""
    if features is None:
        return
    run = agent.run[0]
    run.mean_norm += (_squared_norm(features, step.state) - run.mean_norm) / run.steps
    refresh(agent, features, step.state)
    _watch(agent, step)
    if step.next_state != NONE:
        refresh(agent, features, step.next_state)


@inline
def _watch(agent: LearnerState, step: Step) -> None:
    """Estimates that stay far above every possible value have diverged. A few may extrapolate."""
    run = agent.run[0]
    run.largest_reward = max(run.largest_reward, abs(step.reward))
    earned = run.largest_reward / max(1 - run.discount, 1 / run.steps)
    run.limit = DIVERGED * (earned + abs(run.initial) + run.first_size * sqrt(run.mean_norm))
    size = abs(agent.values[step.state] if run.has_actor or run.width == 1 else agent.q[step.pair])
    if not size <= 1e9 * run.limit:
        run.excess = 2
    elif run.excess <= 1 and size > 0:
        run.excess += (min(size / run.limit, _MOST_EXCESS) - run.excess) / 1000


def ends_diverged(agent: LearnerState) -> bool:
    """The same of the final estimates, by their visits, since the running mean lags behind."""
    refresh_all(agent)
    run = agent.run[0]
    by_state = run["has_actor"] or run["width"] == 1
    table, visits = (agent.values, agent.visits) if by_state else (agent.q, agent.pair_visits)
    sizes = abs(table).clip(max=_MOST_EXCESS * run["limit"])
    return not sizes @ visits <= run["limit"] * visits.sum()


@inline
def refresh(agent: LearnerState, features: Any, state: int) -> None:
    """Work out a state's entries of the tables from the weights."""
    if features is None:
        return
    run = agent.run[0]
    agent.values[state] = run.initial + _dot(features, state, run.width, 0)
    if run.width > 1:
        for pair in pairs_in(agent, state):
            estimate = _dot(features, state, run.width, features.action_of_pair[pair] + 1)
            if run.has_actor:
                agent.preferences[pair] = estimate
            else:
                agent.q[pair] = run.initial + estimate


@kernel
def refresh_all(agent: LearnerState) -> None:
    for state in range(len(agent.values)):
        refresh(agent, agent.features, state)


@inline
def _place(features: Any, by_pair: bool, at: int) -> tuple[int, int]:
    """The state, and the column of the weights."""
    if by_pair:
        return i64(features.state_of_pair[at]), i64(features.action_of_pair[at] + 1)
    return i64(at), i64(0)


@inline
def _dot(features: Any, state: int, width: int, column: int) -> float:
    total = 0.0
    for entry in _entries(features, state):
        weight = u64(features.indices[entry] * width + column)
        total += features.amounts[entry] * features.weights[weight]
    return total


@inline
def _squared_norm(features: Any, state: int) -> float:
    total = 0.0
    for entry in _entries(features, state):
        total += features.amounts[entry] ** 2
    return total


@inline
def _entries(features: Any, state: int) -> range:
    return range(u64(features.first[state]), u64(features.first[state + 1]))
