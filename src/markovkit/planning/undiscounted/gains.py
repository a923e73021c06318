"""The best gain in each end component, by the vanishing discount approach.

Near a discount of 1, optimal values less a constant solve g + h = Th. So the discounted solver
proposes h, each time for the advantages over the last h, and Odoni's bounds judge it.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from markovkit import tuning
from markovkit.bounds.odoni import GainBounds, Gains
from markovkit.bounds.problem import Problem
from markovkit.bounds.rational import GaveUp, is_small
from markovkit.bounds.tolerance import Bounds, Tolerance
from markovkit.linalg.direct import bounds_by_elimination
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.graph.end_components import EndComponents
from markovkit.options import Options, OutOfTime
from markovkit.planning.convergence import converge
from markovkit.planning.discounted.driver import iterate_bounds

# One minus the discount. The first finds a sensible policy cheaply, and each later one is tried
# when progress stops.
_LEAKS = (1e-4, 1e-9, 1e-12, 2.0**-51)
_BIAS_EXCESS = 1e3  # relative values still count if their residual is so many times the tolerance


def best_gains(
    problem: Problem, mecs: EndComponents, tolerance: Tolerance, options: Options
) -> Gains:
    """As accurate as asked, or as far as rounding and the clock allow."""
    search, best = _VanishingDiscount(problem, mecs, options), None
    with suppress(OutOfTime):
        for gains in search.iterate_bounds(tolerance):
            best = gains if best is None else _better(best, gains, mecs)
            if (
                search.error_ratio(gains, tolerance) <= 1
            ):  # by itself, so that it solves the equation
                return best._replace(relative_values=gains.relative_values)
    assert best is not None
    return best


def relative_values(chain: Problem, mecs: EndComponents, options: Options) -> Floats | None:
    """Each state's value relative to its recurrent class, or None if rounding hides it.

    A residual moves them by itself times the time that the chain takes to mix. The relative values
    of random rewards are about that time.
    """
    # Centring the rewards keeps the tolerance from growing with the gain.
    level = chain.rewards.high[mecs.representatives()][mecs.labels]
    centred = chain.rewards.plus(DoubleDouble(-level)).high
    noise = np.random.default_rng(0).normal(size=len(level))
    if (found := _solve_poisson(chain, centred, mecs, 1e-10, options)) is None:
        return None
    if (probe := _solve_poisson(chain, noise, mecs, 1e-6, options)) is None:
        return None
    size = max(largest_magnitude(found.relative_values), found.reward_scales.max())
    error = (found.upper - found.lower).max() * largest_magnitude(probe.relative_values)
    return found.relative_values if error <= 1e-4 * size else None


def _solve_poisson(
    chain: Problem, rewards: Floats, mecs: EndComponents, rtol: float, options: Options
) -> Gains | None:
    """g + h = r + Ph. A gain by renewal would say nothing of h."""
    problem = Problem(chain.pairs, DoubleDouble(rewards))
    search, best, least = _VanishingDiscount(problem, mecs, options), None, _BIAS_EXCESS
    tolerance = Tolerance(problem.rewards, rtol, None)
    for gains in search.iterate_bounds(tolerance, may_renew=False):
        if (ratio := search.error_ratio(gains, tolerance)) <= least:
            best, least = gains, ratio
        if ratio <= 1:
            break
    return best


def _better(old: Gains, new: Gains, mecs: EndComponents) -> Gains:
    has_risen = new.lower >= old.lower
    of_state = has_risen[mecs.labels]
    return Gains(
        np.maximum(old.lower, new.lower),
        np.minimum(old.upper, new.upper),
        np.where(has_risen, new.reward_scales, old.reward_scales),
        np.where(of_state, new.choices, old.choices),
        np.where(of_state, new.relative_values, old.relative_values),
    )


class _VanishingDiscount(GainBounds):
    @staticmethod
    def error_ratio(gains: Gains, tolerance: Tolerance) -> float:
        of_loops = Bounds.between(
            gains.lower, gains.upper, np.arange(len(gains.lower), dtype=np.int32)
        )
        return tolerance.for_rewards(DoubleDouble(gains.reward_scales)).check(of_loops).error_ratio

    def iterate_bounds(self, tolerance: Tolerance, may_renew: bool = True) -> Iterator[Gains]:
        self._options.trace.begin("vanishing discount")
        relative = DoubleDouble(np.zeros(self._problem.pairs.n_states))
        advantages = self._problem.rewards.take(self._part.chosen)
        yield (gains := self.odoni(advantages, relative))
        for leak in _LEAKS:
            width = np.inf
            while (gains.upper - gains.lower).max() < 0.5 * width:
                self._options.check_deadline()
                width = (gains.upper - gains.lower).max()
                wanted = width * max(
                    0.2 / self.error_ratio(gains, tolerance), 1e-13 / leak, 10 * leak, 1e-6
                )
                step = np.zeros(len(relative.high))
                step[self._states] = self._propose(advantages, gains, leak, min(wanted, width / 8))
                self._options.trace.begin("vanishing discount")
                relative = DoubleDouble(*relative.plus(DoubleDouble(step))[:2])
                advantages = self._problem.advantages(relative, 1.0).take(self._part.chosen)
                yield (gains := self.odoni(advantages, relative))
                if leak == _LEAKS[0]:
                    break
            if (
                may_renew
                and leak == _LEAKS[1]
                and (renewed := self.by_renewal(gains, bounds_by_elimination))
            ):
                yield renewed
        if may_renew and is_small(self._problem, self._states, self._options):
            with suppress(GaveUp):
                yield from self.exactly(gains)

    def _propose(
        self, advantages: DoubleDouble, gains: Gains, leak: float, wanted: float
    ) -> Floats:
        pairs = self._part.pairs
        middle = np.repeat((gains.lower + gains.upper) / 2, self._sizes)
        centred = DoubleDouble(advantages.high - np.repeat(middle, np.diff(pairs.first_pair)))
        tolerance = Tolerance(centred, 0.0, wanted / leak)
        options = self._options.by_default()
        is_middling = pairs.n_states > tuning.SMALL_STATES and pairs.work() < tuning.LOW_FILL_FIRST
        if is_middling and not pairs.has_choices:  # one linear solve costs less than a race
            options.method = "policy_iteration"
        checks = iterate_bounds(Problem(pairs, centred), 1 - leak, tolerance, options)
        values = converge(checks, self._options).bounds.values
        return values - np.repeat(values[self._first], self._sizes)
