"""Value iteration watched without a discount (Sutton and Barto 2018, sections 4.1 and 4.4).

One backup then bounds nothing, and the sweeps may even settle on a wrong fixed point. So the
question is solved first, and each sweep is measured against the answer.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from markovkit.bounds.tolerance import Bounds, Tolerance
from markovkit.errors import ModelError
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Mask, largest_magnitude, offsets_from
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.query import Query
from markovkit.planning.solution import Iterate, NotConverged, Solution

_MOST_SWEEPS = 1_000_000
_TIE = 1e-12  # of the largest action value


def backward_iterates(answer: Solution, steps: int) -> Iterator[Iterate]:
    """Iterate k is the answer with k steps left, and has that answer's bounds."""
    for left in range(steps + 1):
        stage = answer.at(steps - left)
        yield Iterate(left, stage.values.copy(), stage.lower, stage.upper, stage.policy)


def undiscounted_iterates(query: Query, answer: Solution) -> Iterator[Iterate]:
    """From zeros. Each iterate's bounds hold both its own values and the true ones."""
    if (endless := np.isinf(answer.values)).any():
        raise ModelError(
            f"The value of {query.naming(endless)} is infinite, so the iterates would never "
            "arrive. Watch a number of them with mk.Horizon(steps)."
        )
    model, objective = query.model, query.objective
    if objective.is_probability or (objective.stops_at and not model.rewards):
        each = np.full(model.pairs.n_pairs, 0.0 if objective.is_probability else 1.0)
        query = replace(query, reward_override=DoubleDouble(each))
    ends = np.zeros(len(model.states), np.bool_)
    for states in objective.stops_at:
        ends |= model.select(states) | model.terminal
    return improving(query, _sweeps(query, answer, ends), 1.0)


def _sweeps(query: Query, answer: Solution, ends: Mask) -> Iterator[Iterate]:
    problem, options = query.problem(), query.options
    bellman, tolerance = (
        problem.bellman(1.0, options.threads),
        Tolerance.of(options, problem.rewards),
    )
    low, high = np.sort([query.signed(answer.lower), query.signed(answer.upper)], axis=0)
    values = settled = earlier = np.where(ends, query.signed(answer.values), 0.0)
    for count in range(_MOST_SWEEPS):
        step = bellman.backup(values)
        bounds = Bounds(values, np.minimum(low, values), np.maximum(high, values), step.choices)
        yield query.iterate(count, bounds, step.mixture)
        if tolerance.check(bounds).converged or options.is_late:
            return
        if count & (count - 1) == 0:  # Brent's way to find a cycle
            earlier = values
        values = np.where(ends, settled, step.Tv)
        if np.array_equal(values, earlier):
            break
    nearest = values.clip(low, high)  # the answer's own bounds may have used up the tolerance
    around = np.minimum(values, nearest), np.maximum(values, nearest)
    if tolerance.check(Bounds(values, *around, step.choices)).converged:
        return
    raise NotConverged(
        f"After {count + 1:,} sweeps, value iteration from zeros has not arrived at the true "
        "values. Without a discount it may never do so. They stand in this error's .solution.",
        answer,
    )


def improving(query: Query, found: Iterator[Iterate], discount: float) -> Iterator[Iterate]:
    """While a given policy is evaluated, each iterate has the one that is greedy for its values."""
    for each in found:
        if query.policy is None:
            yield each
        else:
            q = query.whole.pair_values(query.signed(each.values), discount)
            yield each._replace(policy=_greedy(query, q))


def _greedy(query: Query, q: Floats) -> Policy:
    """Tied actions share the probability."""
    first, owners = query.model.pairs.first_pair[:-1], query.model.pairs.state_of_pair()
    is_best = q >= np.maximum.reduceat(q, first)[owners] - _TIE * largest_magnitude(q)
    counts, best = np.add.reduceat(is_best, first, dtype=np.int64), np.flatnonzero(is_best)
    weights = PolicyWeights.of(offsets_from(counts), best, 1 / counts[owners[best]])
    return Policy.from_weights(query.model, weights)
