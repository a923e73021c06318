"""The distribution x P^t: by repeated squaring, step by step, or from its limit."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from markovkit.bounds.transient import poisson_weights
from markovkit.chains.chebyshev import chebyshev_degree, chebyshev_power
from markovkit.chains.classification import classify, start_of, transition_matrix, uniform_steps
from markovkit.chains.propagation import Propagator
from markovkit.chains.results import StateValues
from markovkit.chains.steady_state.distribution import Stationary
from markovkit.chains.visits import transient_visits
from markovkit.checks import checked_count, checked_number, checked_steps
from markovkit.models.by_step import ByStep
from markovkit.models.mdp import Chain
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, offsets_from
from markovkit.numerics.graph.traversal import among, reachable
from markovkit.numerics.threads import interruptibly
from markovkit.planning.solution import NotConverged

_MOST_STEPS = 10**18
_LARGEST_DENSE = 4000  # states
_DENSE_SPEEDUP = 20  # multiplications of a dense product, in the time of a sparse one
_QUICK_WORK, _MOST_WORK = 300_000_000, 50_000_000_000  # transitions followed
_MOST_FILL, _FREE_FILL = 3, 10_000_000  # products in a sparse square: for each transition, and more
_FEW_STEPS = 200  # quicker than finding the limit
_FIRST_STRIDE, _STRIDE_DIVISOR = 32, 4  # the limit is checked after 32 + done / 4 more steps
_CHEBYSHEV_MARGIN = 4  # it may cost this times the steps taken, and must save this factor
_PROBES = 50  # convergence is forecast after 1 / 50 of the most work
_POISSON_DEVIATIONS, _POISSON_EXTRA, _SERIES_TERMS = 8, 30, 14  # what they leave out is below 1e-15
_CONVERGED = 1e-10  # the distance to the limit, in the 1-norm


def evolve(chain: Model, steps: float, *, start: Any = None) -> StateValues:
    """The distribution of the state after `steps` steps, or with rates after that time."""
    if isinstance(chain, ByStep):
        chain.require(steps := checked_steps(steps, "steps="))
        mass = start_of(chain.at(0), start)
        for step in range(steps):
            mass = mass @ transition_matrix(chain.at(step))
        return StateValues(chain.states, mass, "probability")
    (matrix, speed), mass = uniform_steps(chain), start_of(chain, start)
    met, after = reachable(matrix, mass > 0), np.zeros(len(mass))
    if chain.rates is None:
        chain._require_steps("evolve")
        steps = checked_count(steps, "steps=", 0, _MOST_STEPS)
        after[met] = _after_steps(among(matrix, met), mass[met], steps)
    else:
        ticks = speed * checked_number(steps, "The time", 0)
        after[met] = _after_ticks(among(matrix, met), mass[met], ticks)
    return StateValues(chain.states, after, "probability")


def _after_steps(matrix: Any, mass: Floats, steps: int) -> Floats:
    return next(found for found in _attempts(matrix, mass, steps) if found is not None)


def _after_ticks(matrix: Any, mass: Floats, ticks: float) -> Floats:
    """After a Poisson number of steps with this mean."""
    size, halvings = len(mass), max(math.frexp(ticks)[1], 0)
    if size <= _LARGEST_DENSE and size**3 * (halvings + 20) < _DENSE_SPEEDUP * ticks * matrix.nnz:
        return np.asarray(mass @ after_ticks_from_each(matrix.toarray(), ticks))
    spread = _POISSON_DEVIATIONS * math.sqrt(ticks) + _POISSON_EXTRA
    first, propagator = min(max(int(ticks - spread), 0), _MOST_STEPS), Propagator(matrix)
    mass = _after_steps(matrix, mass, first) if first else mass
    if spread > _FEW_STEPS and np.abs(mass - _Limit(matrix).after(mass, 0)).sum() <= _CONVERGED:
        return mass
    begin, weights = poisson_weights(ticks)
    total = np.zeros(size)
    for weight in weights[first - begin : int(ticks + spread) - begin]:
        total += weight * mass
        mass = propagator.advance(mass, 1)
    return total / total.sum()  # type: ignore[no-any-return]


def after_ticks_from_each(matrix: Floats, ticks: float) -> Floats:
    """exp(ticks (P - I)), by a series without negative terms and then by squaring."""
    halvings = max(math.frexp(ticks)[1], 0) + 4
    power = identity = np.eye(len(matrix))
    for term in range(_SERIES_TERMS, 0, -1):
        power = identity + math.ldexp(ticks, -halvings) / term * (matrix @ power)
    power = power / power.sum(axis=1, keepdims=True)
    for _ in range(halvings):
        power = squared(power)
    return np.asarray(power)


def _attempts(matrix: Any, mass: Floats, steps: int) -> Iterator[Floats | None]:
    """The methods in the order in which they are tried. None is one that gave up."""
    size, work = len(mass), steps * matrix.nnz
    if size <= _LARGEST_DENSE and size**3 * steps.bit_length() < _DENSE_SPEEDUP * work:
        yield _by_squaring(matrix.toarray(), mass, steps)
    if work > _QUICK_WORK:
        yield _by_squaring(matrix, mass, steps)
    if work <= _QUICK_WORK or steps <= _FEW_STEPS:
        yield Propagator(matrix).advance(mass, steps)
    yield _by_convergence(matrix, mass, steps)


def _by_squaring(matrix: Any, mass: Floats, steps: int) -> Floats | None:
    """None once a sparse matrix fills in. It does not if classes are small or steps certain."""
    power, is_sparse = matrix, not isinstance(matrix, np.ndarray)
    most = _MOST_FILL * matrix.size + _FREE_FILL
    while steps:
        if is_sparse and np.diff(power.indptr)[power.indices].sum() > most:
            return None
        mass = mass @ power if steps % 2 else mass
        steps //= 2
        power = squared(power) if steps else power
    return mass / mass.sum()  # type: ignore[no-any-return]


def squared(matrix: Any) -> Any:
    """Rows are rescaled, or the error in their sums would double with each squaring."""
    square = interruptibly(lambda: matrix @ matrix) if matrix.size > 10**6 else matrix @ matrix
    if isinstance(square, np.ndarray):
        square[square < 1e-300] = 0.0
        square /= square.sum(axis=1, keepdims=True)
    else:
        square.data /= square.sum(axis=1).repeat(np.diff(square.indptr))
    return square


def _by_convergence(matrix: Any, mass: Floats, steps: int) -> Floats:
    """Step until the limit is met, or until Chebyshev acceleration is the quicker way.

    No step moves two distributions apart, so one that has met its limit stays with it.
    """
    propagator, limit, done = Propagator(matrix), _Limit(matrix), 0
    most, degree = _MOST_WORK // matrix.nnz, chebyshev_degree(steps)  # both in steps
    may_accelerate, probe = degree <= 2 * most, most // _PROBES
    while done < steps:
        if np.abs(mass - limit.after(mass, 0)).sum() <= _CONVERGED:
            return limit.after(mass, steps - done)
        stride = min(steps - done, _FIRST_STRIDE + done // _STRIDE_DIVISOR)
        before, mass, done = mass, propagator.advance(mass, stride), done + stride
        is_probed = done - stride <= probe < done
        is_hopeless = steps > 2 * most and (
            done > most or (is_probed and limit.forecast(before, mass, stride) > most)
        )
        is_quicker = degree < min(_CHEBYSHEV_MARGIN * done, (steps - done) / _CHEBYSHEV_MARGIN)
        if may_accelerate and (is_hopeless or is_quicker):
            if (after := chebyshev_power(matrix, mass, steps - done)) is not None:
                return after
            may_accelerate = False
        if is_hopeless:
            raise NotConverged(
                f"After {done:,} steps the distribution is still far from its limit and nears it "
                f"slowly, and {len(mass):,} states are too many to square the matrix. Ask for at "
                f"most {2 * most:,} steps, or for the limit with mk.chains.long_run.",
                None,
            )
    return mass


class _Limit:
    """In the limit each phase of a class is spread as its stationary distribution, and moves on."""

    def __init__(self, matrix: Any) -> None:
        self._classes = classes = classify(Chain(matrix))
        self._closed = closed = classes.is_recurrent
        labels = classes.values[closed]
        self._periods = classes.periods[labels]
        self._phases = classes.phases[closed].astype(np.int64)  # steps are taken from them
        self._first = offsets_from(classes.periods)[labels]
        self._stationary = Stationary(classes).within_class[closed] * self._periods

    def after(self, mass: Floats, steps: int) -> Floats:
        held = np.bincount(self._first + self._phases, mass[self._closed])
        earlier, limit = self._first + (self._phases - steps) % self._periods, np.zeros(len(mass))
        limit[self._closed] = self._stationary * held[earlier]
        return limit

    def forecast(self, before: Floats, mass: Floats, stride: int) -> float:
        """A hopeful guess at the steps until `mass` has converged, or NaN.

        The logarithm of the chi-squared distance falls even while the two hardly overlap, and in a
        reversible chain it never falls faster than it just did.
        """
        if (transient := mass[~self._closed].sum()) > _CONVERGED:
            return float(transient_visits(self._classes, mass).sum() / transient)
        with np.errstate(all="ignore"):
            earlier, now = self._log_distance(before), self._log_distance(mass)
            return float(stride * (now - 2 * np.log(_CONVERGED)) / abs(earlier - now))

    def _log_distance(self, mass: Floats) -> Any:
        limit = self.after(mass, 0)
        return np.log(np.nansum(((mass - limit) ** 2 / limit)[self._closed]))
