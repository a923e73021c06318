"""Expected visits: x (I - gP) = start, the adjoint of a policy's equations.

One such solve gives the total of every reward. The methods are those of `linalg`, on the transpose.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.gth import gth_factor, lu_solve
from markovkit.bounds.m_matrix import MMatrix, multiply, policy_system
from markovkit.linalg.direct import DirectSolver, Elimination
from markovkit.linalg.gauss_seidel import symmetric_gauss_seidel
from markovkit.linalg.iterative import IterativeSolver, StallRule
from markovkit.numerics.arrays import IDENTITY, Floats, Indices, Mask
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.jit import kernel, u32, u64
from markovkit.numerics.pairs import Pairs, outcomes, row_range, target_of
from markovkit.numerics.parallel import RowBlocks
from markovkit.numerics.policy_weights import PolicyWeights, induced_chain
from markovkit.options import Options
from markovkit.planning.solution import NotConverged

_ACCURACY = 1e-12  # the flow that may go astray, as a share of the start
_LEAST = 1e-250
_ELIMINATED = 120  # states; so few are quicker to eliminate
_QUICK = StallRule(*tuning.W_CYCLE_STALL), StallRule(*tuning.BICGSTAB_STALL, depth=0)
_PATIENT = StallRule(200, 0.9, depth=30, most_plain_steps=tuning.LONGEST_SWEPT_HORIZON)
_WELL_PINNED = 1e4  # visits to any state, for each to its class's pin


class Equations:
    """I - gP, for a chain that ends or is discounted. `is_direct` eliminates if it can."""

    def __init__(
        self, chain: Pairs, discount: float, options: Options, is_direct: bool = False
    ) -> None:
        self._terms = chain, np.arange(chain.n_states, dtype=np.int32), discount
        self._options, self._system = options, policy_system(*self._terms)
        self._rules = () if is_direct or chain.n_states <= _ELIMINATED else _QUICK

    def visits(self, start: Floats, guess: Floats | None = None, reduction: float = 0.0) -> Floats:
        """In full, or until the residual of the guess has shrunk by `reduction`.

        They are positive just where the chain can get to.
        """
        chain, _, discount = self._terms
        x = np.zeros(len(start)) if guess is None else guess.copy()
        x, is_reached = self._solve(True, start.copy(), x, reduction), start > 0
        if reduction and discount < 1 and (leaked := np.einsum("i,i", self._system.leak, x)) > 0:
            x *= start.sum() / leaked  # their sum is the slowest thing to find, and it is known
        if discount and not is_reached.all():
            is_reached = reachable(chain, np.ones(len(x), np.bool_), is_reached)
        return np.where(is_reached, x.clip(_LEAST), 0.0)

    def values(self, rewards: Floats, reduction: float) -> Floats:
        scale = np.abs(rewards).max() or 1.0  # keeps squares in range
        return scale * self._solve(False, rewards / scale, np.zeros(len(rewards)), reduction)

    def _solve(self, is_adjoint: bool, b: Floats, x: Floats, reduction: float) -> Floats:
        if self._rules:
            if self._iterate(is_adjoint, b, x, reduction, self._rules):
                return x
            self._rules = ()
        if (lu := self._lu) is not None:
            x = lu.order.apply(b).copy()
            if is_adjoint:
                _substitute_transposed(lu.factors, x)
            else:
                lu_solve(lu.factors, x, x)
            return lu.order.restore(x)
        if self._iterate(is_adjoint, b, x, reduction, (_PATIENT,)):
            return x
        raise NotConverged(
            f"These {len(b):,} states are too interwoven to eliminate, and the process runs too "
            "long for its visits to be counted by iteration. Use a lower discount, or a horizon."
        )

    def _iterate(
        self, is_adjoint: bool, b: Floats, x: Floats, share: float, rules: tuple[StallRule, ...]
    ) -> bool:
        system, rows = self._transposed if is_adjoint else self._system, RowBlocks.of_one(len(b))
        sweeps = partial(rows.run, symmetric_gauss_seidel, system)
        multiply(0, len(b), system, x, image := np.empty(len(b)))
        residual, size, check = b - image, np.abs(b).sum(), self._options.check_deadline
        wanted = max(share * np.sqrt(np.square(residual).sum()), _ACCURACY * size / len(b) ** 0.5)
        for rule in rules:
            solver = IterativeSolver(IDENTITY, system, sweeps, rows, rule, check, lambda *_: None)
            if solver.improve(residual, x, wanted):
                multiply(0, len(b), system, x, image)  # the running residual drifts from the true
                return bool(share or np.abs(b - image).sum() <= 1e3 * _ACCURACY * size)
        return False

    @cached_property
    def _transposed(self) -> MMatrix:
        _transpose(self._system, turned := MMatrix.empty(self._system.size, self._system.entries))
        return turned

    @cached_property
    def _lu(self) -> DirectSolver | None:
        if self._system.size <= _ELIMINATED and (factors := gth_factor(self._system)):
            return DirectSolver(IDENTITY, factors)
        pairs, choices, discount = self._terms
        return Elimination(pairs, discount, self._options).factorise(choices)


class Flow(NamedTuple):
    """By state: the visits outside the recurrent classes, and the shares of time in them."""

    passing: Floats
    staying: Floats


class Shares(NamedTuple):
    """The stationary distribution of each recurrent class, and the equations that gave it."""

    within_class: Floats
    equations: Equations


def chain_of(pairs: Pairs, policy: PolicyWeights) -> Pairs:
    return induced_chain(pairs, policy).unshifted()


def recurrent_classes(chain: Pairs) -> Indices:
    """Each state's class, or -1. A terminal state has none."""
    return Graph(chain).end_components(~chain.terminal()).labels


def ended(pairs: Pairs, which: Mask) -> Pairs:
    """With the rows of these pairs empty."""
    return Pairs.of(
        np.append(pairs.first_outcome, pairs.n_outcomes),
        pairs.targets,
        pairs.probabilities,
        first_pair=pairs.first_pair,
        row_of_pair=np.where(which, pairs.n_rows, pairs.row_of_pair),
        shift_of_pair=pairs.shift_of_pair,
    )


def stationary_shares(
    chain: Pairs,
    classes: Indices,
    options: Options,
    is_direct: bool = False,
    guess: Floats | None = None,
    reduction: float = 0.0,
) -> Shares:
    """The visits of a round trip from one state of each class, its pin (Kac's formula).

    A pin that is seldom visited makes the trip long and the equations stiff, so it is moved.
    """
    inside = np.flatnonzero(classes >= 0)
    labels, is_warm = classes[inside], guess is not None
    if guess is None:
        guess = Equations(chain, 0.999, options).visits((classes >= 0).astype(float), None, 0.01)
    for _ in range(3):
        ranked = np.lexsort((np.nan_to_num(guess[inside], nan=np.inf), labels))
        pins = inside[ranked[np.cumsum(np.bincount(labels)) - 1]].astype(np.int32)
        (is_pin := np.zeros(len(classes), np.bool_))[pins] = True
        push(chain, pins, np.ones(len(pins)), start := np.zeros(len(classes)))
        equations, warm = Equations(ended(chain, is_pin), 1.0, options, is_direct), None
        if is_warm and guess[pins].all():
            warm = np.where(classes >= 0, guess / guess[pins][classes], 0.0)
        guess, is_warm = equations.visits(start, warm, reduction), False
        if guess.max() <= _WELL_PINNED:
            break
    shares = np.zeros(len(classes))
    with np.errstate(all="ignore"):
        shares[inside] = guess[inside] / np.bincount(labels, guess[inside])[labels]
    if not np.isfinite(shares).all():
        raise NotConverged("The shares of time are too uneven for floating point. Use a discount.")
    return Shares(shares, equations)


def long_run(chain: Pairs, start: Floats, options: Options, is_direct: bool = False) -> Flow:
    classes, staying = recurrent_classes(chain), np.zeros(len(start))
    is_inside = classes >= 0
    passing = Equations(ended(chain, is_inside), 1.0, options, is_direct).visits(start)
    if is_inside.any():
        chances = np.bincount(classes[is_inside], passing[is_inside])
        shares = stationary_shares(chain, classes, options, is_direct).within_class
        staying = shares * chances[classes]
    return Flow(passing * ~is_inside, staying)


def reachable(pairs: Pairs, allowed: Mask, sources: Mask) -> Mask:
    reached = sources.copy()
    _spread(pairs, allowed, reached, np.empty(len(reached), np.int32))
    return reached


@kernel
def _spread(pairs: Pairs, allowed: Mask, reached: Mask, stack: Indices) -> None:
    top = 0
    for state in range(len(reached)):
        stack[top] = state
        top += reached[state]
    while top:
        top -= 1
        for pair in row_range(pairs.first_pair, stack[top]):
            if allowed[pair]:
                for outcome in outcomes(pairs, pair):
                    target = target_of(pairs, pair, outcome)
                    if not reached[target]:
                        reached[target], stack[top] = True, target
                        top += 1


@kernel
def push(pairs: Pairs, chosen: Indices, amounts: Floats, arrivals: Floats) -> None:
    """Send these amounts along these pairs."""
    for at, pair in enumerate(chosen):
        for outcome in outcomes(pairs, pair):
            target = u32(target_of(pairs, pair, outcome))
            arrivals[target] += amounts[at] * pairs.probabilities[outcome]


@kernel
def _transpose(system: MMatrix, turned: MMatrix) -> None:
    """Its leaks may be negative, which sweeps and Krylov methods do not mind."""
    size, ends = len(system.leak), turned.middle
    for entry in range(system.first[size]):
        turned.first[u32(system.columns[entry] + 1)] += 1
    for row in range(size):
        turned.first[row + 1] += turned.first[row]
        ends[row] = turned.first[row]
        turned.leak[row] = turned.diagonal[row] = system.diagonal[row]
    for row in range(size):
        for entry in row_range(system.first, row):
            column = u32(system.columns[entry])
            place = u64(ends[column])
            turned.columns[place], turned.rates[place] = row, system.rates[entry]
            turned.leak[column] -= system.rates[entry]
            ends[column] += 1
    for row in range(size):
        while ends[row] > turned.first[row] and turned.columns[ends[row] - 1] > row:
            ends[row] -= 1


@kernel
def _substitute_transposed(factors: MMatrix, x: Floats) -> None:
    for row in range(len(x)):
        x[row] /= factors.diagonal[row]
        for entry in range(factors.middle[row], factors.first[row + 1]):
            x[factors.columns[entry]] += factors.rates[entry] * x[row]
    for row in range(len(x) - 1, -1, -1):
        for entry in range(factors.first[row], factors.middle[row]):
            x[factors.columns[entry]] += factors.rates[entry] * x[row]
