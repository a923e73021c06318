"""Baum-Welch: expectation-maximisation for a hidden chain (Rabiner 1989, section III.C).

A family says what the parameters are, and takes one step. `search` speeds those up by SQUAREM
(Varadhan and Roland 2008), and runs many starts for a while before it follows the best to the top.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import ceil
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np

from markovkit.numerics.arrays import Floats, Integers, Mask, Offsets, gather_ranges
from markovkit.numerics.jit import available_threads, kernel
from markovkit.numerics.trellis.forward_backward import expectations
from markovkit.numerics.trellis.normal import normal_witness
from markovkit.numerics.trellis.steps import Moves, Trellis, Witness, symbol_witness

FLOOR = 1e-12  # of a chance, so that no step of the fit is impossible
_ROUNDS = ((15, 1 / 3), (45, 1 / 3))  # the iterations so far, and the share of starts that go on
_TOLERANCE, _ROUNDING = 1e-5, 1e-11  # of the log-likelihood's gain; the second for each step
_SAMPLED_STEPS, _LONGEST_PIECE = 60_000, 500
_FEWEST_THREADED_CELLS = 4_000  # below which threads only wait for the interpreter
_FEWEST_MEASURED = 4  # steps in a state, or its deviation is no more than luck
_FEWEST_ALIKE = 20  # steps of one value, for them to be a state
_BLUR = 0.01  # of the interquartile range


class Parameters(NamedTuple):
    start: Floats
    moves: Floats  # [move, state, next state]
    emitted: Floats  # chances [symbol, state], or means and deviations [2, state, column]


@dataclass(frozen=True, eq=False)
class Family:
    """Some steps, and the models of them that have `n` states."""

    n: int
    seen: Any
    first_step: Offsets
    weight: Floats | None  # of each step
    stationary_start: bool = False
    move: Integers | None = None  # into each step

    def step(self, old: Parameters) -> tuple[float, Parameters, Floats]:
        """The log-likelihood, likelier parameters, and each state's expected visits."""
        total, posteriors, flows = expectations(self.trellis(old), self.weight)
        firsts = posteriors[self.first_step[:-1]].sum(axis=0)
        visits = firsts + flows.sum(axis=(0, 1))
        if self.stationary_start:
            flows = _with_stationary_start(flows[0], firsts, old.moves[0])[None]
        counts = Parameters(firsts, flows, self.emitted(posteriors, old.emitted))
        return total, self.feasible(counts), visits

    def trellis(self, at: Parameters) -> Trellis:
        return Trellis(at.start, Moves(at.moves), self.witness(at), self.first_step, self.move)

    def feasible(self, rough: Parameters) -> Parameters:
        moves = chances(rough.moves, -1)
        start = _stationary(moves[0]) if self.stationary_start else rough.start
        return Parameters(chances(start, 0), moves, self.feasible_emitted(rough.emitted))

    def guess(self, rng: np.random.Generator, number: int) -> Parameters:
        """Most chains that people look for are slow to change, but not all."""
        staying = (0.9, 0.6, 0.0)[number % 3]
        moves = staying * np.eye(self.n) + (1 - staying) * rng.dirichlet(np.ones(self.n), self.n)
        return self.feasible(Parameters(np.ones(self.n), moves[None], self.guessed(rng, number)))

    def sample(self, rng: np.random.Generator) -> Self:
        """Pieces of a long log, on which to compare the starts."""
        if (size := len(self.seen)) <= 1.5 * (wanted := max(_SAMPLED_STEPS, 100 * self.n**2)):
            return self
        cuts = self.first_step
        if np.diff(cuts).max() > _LONGEST_PIECE:
            cuts = np.union1d(cuts, np.arange(0, size, _LONGEST_PIECE))
        count = ceil((len(cuts) - 1) * wanted / size)
        spread = (np.arange(count) + rng.random(count)) * (len(cuts) - 1) / count
        steps, first = gather_ranges(cuts, np.unique(spread.astype(np.int64)))
        weight = None if self.weight is None else self.weight[steps]
        move = None if self.move is None else self.move[steps]
        return replace(self, seen=self.seen[steps], first_step=first, weight=weight, move=move)

    def count(self) -> int:
        """The free parameters."""
        return (self.n - 1) * (self.n + (not self.stationary_start))

    def has_collapsed(self, at: Parameters, visits: Floats) -> bool:
        return False

    def witness(self, at: Parameters) -> Witness:
        raise NotImplementedError

    def emitted(self, posteriors: Floats, old: Floats) -> Floats:
        raise NotImplementedError

    def feasible_emitted(self, rough: Floats) -> Floats:
        raise NotImplementedError

    def guessed(self, rng: np.random.Generator, number: int) -> Floats:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Symbols(Family):
    n_symbols: int

    def witness(self, at: Parameters) -> Witness:
        return symbol_witness(at.emitted, self.seen)

    def emitted(self, posteriors: Floats, old: Floats) -> Floats:
        counts = np.zeros((len(old) + 1, self.n))  # the last row takes what is missing
        _tally(self.seen, posteriors, counts)
        return counts[:-1]

    def feasible_emitted(self, rough: Floats) -> Floats:
        return chances(rough, 0)

    def guessed(self, rng: np.random.Generator, number: int) -> Floats:
        shares = np.bincount(self.seen + 1, minlength=self.n_symbols + 1)[1:, None]
        return np.asarray(
            shares * (0.05 + rng.gamma((1, 0.3)[number % 2], size=(len(shares), self.n)))
        )

    def count(self) -> int:
        return super().count() + self.n * (self.n_symbols - 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements(Family):
    """Each column has the mean 0 and the deviation 1, so that units play no part."""

    least: Floats  # deviation, of each column
    shared_variance: bool

    def witness(self, at: Parameters) -> Witness:
        return normal_witness(at.emitted[0], at.emitted[1], self.seen)

    def emitted(self, posteriors: Floats, old: Floats) -> Floats:
        sums = np.zeros((3, *old.shape[1:]))
        _moments(self.seen, posteriors, old[0], sums)
        mass = sums[0] + FLOOR
        shift = sums[1] / mass
        squares = np.maximum(sums[2] - shift * sums[1], 0)
        if self.shared_variance:
            squares = mass * squares.sum(axis=0) / mass.sum(axis=0)
        return np.array([old[0] + shift, np.sqrt(squares / mass)])

    def feasible_emitted(self, rough: Floats) -> Floats:
        return np.array([rough[0], np.maximum(rough[1], self.least)])

    def guessed(self, rng: np.random.Generator, number: int) -> Floats:
        """Means at quantiles, at the centre, or at points spread out as for k-means++."""
        points = np.nan_to_num(self.seen[rng.integers(len(self.seen), size=2000)])
        means, spread = points[: self.n].copy(), np.full(self.n, rng.uniform(1 / self.n, 1))
        if number == 0:
            means = np.quantile(points, (np.arange(self.n) + 0.5) / self.n, axis=0)
        elif number % 8 == 1 and not self.shared_variance:
            means, spread = 0.1 * means, np.geomspace(0.4, 2, self.n)
        elif number % 4:
            gaps = np.full(len(points), np.inf)
            for state in range(1, self.n):
                gaps = np.minimum(gaps, ((points - means[state - 1]) ** 2).sum(axis=1) + FLOOR)
                means[state] = points[rng.choice(len(points), p=gaps / gaps.sum())]
        return np.array([means, spread[:, None] * np.ones_like(means)])

    def has_collapsed(self, at: Parameters, visits: Floats) -> bool:
        """The likelihood has no top where a state shrinks onto a few steps."""
        fewest = np.where(self.are_narrow(at), _FEWEST_ALIKE, _FEWEST_MEASURED)
        return not self.shared_variance and bool((visits < fewest).any())

    def are_narrow(self, at: Parameters) -> Mask:
        return np.asarray((at.emitted[1] <= self.least).any(axis=1))

    def blurred(self) -> Self:
        """For a state that does hold one value, and still needs a deviation to be of use."""
        quartiles = [np.nanquantile(np.unique(column), [0.25, 0.75]) for column in self.seen.T]
        return replace(self, least=np.maximum(self.least, _BLUR * np.ptp(quartiles, axis=1)))

    def count(self) -> int:
        return super().count() + len(self.least) * (
            self.n + (1 if self.shared_variance else self.n)
        )


class Climb(NamedTuple):
    at: Parameters
    log_likelihood: float = -np.inf
    iterations: int = 0
    converged: bool = False
    has_collapsed: bool = False
    reach: float = 2.0  # the longest leap that may be tried next, in steps


def search(family: Family, starts: int, iterations: int, rng: np.random.Generator) -> Climb:
    """The best climb. Each has its own start, so the threads change nothing."""
    sample, stop = family.sample(rng), Event()
    climbs = [Climb(sample.guess(rng, number)) for number in range(starts if family.n > 1 else 1)]
    is_large = len(sample.seen) * family.n >= _FEWEST_THREADED_CELLS
    with ThreadPoolExecutor(available_threads() if is_large else 1) as pool:

        def ranked(on: Family, climbs: list[Climb], until: int) -> list[Climb]:
            done = pool.map(lambda one: _climb(on, one, min(until, iterations), stop), climbs)
            return sorted(done, key=lambda one: (one.has_collapsed, -round(one.log_likelihood, 4)))

        try:
            reserve: list[Climb] = []
            for until, share in _ROUNDS:
                climbs, count = ranked(sample, climbs, until), ceil(len(climbs) * share)
                climbs, reserve = climbs[:count], climbs[count:] + reserve
            climbs = ranked(sample, climbs, iterations)
            while climbs[0].has_collapsed and reserve:
                climbs, reserve = ranked(sample, climbs[:1] + reserve[:4], iterations), reserve[4:]
            if sample is family:
                return climbs[0]
            return ranked(family, [Climb(one.at) for one in _distinct(climbs)], iterations)[0]
        finally:
            stop.set()  # after Ctrl-C, the threads must not go on


def _distinct(climbs: list[Climb]) -> list[Climb]:
    tops = {round(one.log_likelihood, 1): one for one in reversed(climbs)}
    return list(tops.values())[::-1][:2]


def _climb(family: Family, climb: Climb, until: int, stop: Event) -> Climb:
    at, total, taken, converged, has_collapsed, reach = climb
    tolerance = _TOLERANCE + _ROUNDING * len(family.seen)
    while taken < until and not (converged or stop.is_set()):
        before, first, _ = family.step(at)
        middle, second, visits = family.step(first)
        leap, length = _extrapolated(family, at, first, second, reach)
        after, landed, _ = family.step(leap)
        if after >= middle:
            at, reach = landed, reach * (2 if length == reach else 1)
        else:
            at, reach = second, max(length / 2, 1)
        gain, total, taken = max(middle, after) - min(total, before), max(middle, after), taken + 3
        converged, has_collapsed = abs(gain) < tolerance, family.has_collapsed(at, visits)
    return Climb(at, total, taken, converged, has_collapsed, reach)


def _extrapolated(
    family: Family, at: Parameters, first: Parameters, second: Parameters, reach: float
) -> tuple[Parameters, float]:
    """Chances leap as their square roots, which keeps them from turning negative."""
    powers = (2, 2, 1 if isinstance(family, Measurements) else 2)
    points = [np.array(x) ** (1 / k) for k, *x in zip(powers, at, first, second, strict=True)]
    slopes, bends = [b - a for a, b, _ in points], [c - 2 * b + a for a, b, c in points]
    slope, bend = (sum(np.vdot(x, x) for x in parts) for parts in (slopes, bends))
    length = min(max(float(np.sqrt(slope / (bend + 1e-300))), 1), reach)
    terms = zip(points, slopes, bends, powers, strict=True)
    leap = ((x[0] + 2 * length * r + length**2 * v) ** k for x, r, v, k in terms)
    return family.feasible(Parameters(*leap)), length


def chances(counts: Floats, axis: int | tuple[int, ...]) -> Floats:
    raised = counts + (FLOOR * counts.sum(axis, keepdims=True) + 1e-200)
    return np.asarray(raised / raised.sum(axis, keepdims=True))


def _stationary(moves: Floats) -> Floats:
    n = len(moves)
    return np.asarray(np.maximum(np.linalg.solve((np.eye(n) - moves + 1).T, np.ones(n)), FLOOR))


def _with_stationary_start(flows: Floats, firsts: Floats, old: Floats) -> Floats:
    """Moves that raise  sum flows log P + sum firsts log pi(P),  by a step along its gradient.

    That of the second sum is pi_i h_j, where (I - P + 1 pi) h = firsts / pi (Schweitzer 1968).
    """

    def height(moves: Floats) -> float:
        return float(np.vdot(flows, np.log(moves)) + firsts @ np.log(_stationary(moves)))

    pi, lowest = _stationary(old), height(old)
    h = np.linalg.solve(np.eye(len(old)) - old + pi, firsts / pi)
    pull = old * pi[:, None] * (h - (old @ h)[:, None])
    change = (flows + pull) / (flows.sum(axis=1, keepdims=True) + FLOOR) - old
    tried = (chances(np.maximum(old + change / 2**k, old / 10), -1) for k in range(30))
    return next((moves for moves in tried if height(moves) >= lowest), old)


@kernel
def _tally(codes: Integers, posteriors: Floats, counts: Floats) -> None:
    for step in range(len(codes)):
        for state in range(posteriors.shape[1]):
            counts[codes[step], state] += posteriors[step, state]


@kernel
def _moments(values: Floats, posteriors: Floats, means: Floats, sums: Floats) -> None:
    """About the old means, so that a narrow state far from 0 loses no digits."""
    for step in range(len(values)):
        for column in range(values.shape[1]):
            if np.isnan(values[step, column]):
                continue
            for state in range(len(means)):
                mass, gap = posteriors[step, state], values[step, column] - means[state, column]
                sums[0, state, column] += mass
                sums[1, state, column] += mass * gap
                sums[2, state, column] += mass * gap * gap
