"""What a chain with rates earns within a time, in far fewer products than it has ticks.

With T a tick and p + q = 1, let T f[k] = p f[k+1] + q f[k-1], and f[-1] = f[0] the final values.
A tick then moves k as it does the length of an M/M/1 queue, so the answer is the mean of f over
that queue's length at the end. After z ticks the length is about (p - q) z, give or take sqrt(z).

These are the Faber polynomials of an ellipse (Moret and Novati 2001), whose width is the drift
p - q. Drift 1 is uniformisation, and drift 0 gives Chebyshev's polynomials. They grow where the
ellipse is too narrow for the chain, but the bounds rest only on the sizes that were met: what
step k rounds off enters for as long as the queue has length k, and no tick enlarges it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from markovkit.bounds.transient import FLUSHED, Interval, Uniformised, ticked
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.numerics.jit import kernel, u64
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import parallel_map

DRIFTS = 0.0, 1 / 256, 1 / 64, 1 / 16, 1 / 4  # p and q are exact
_LEAST_STAY, _NO_WEIGHT, _LARGEST_ERROR = 1e-24, 1e-30, 1e250
_MILD_GROWTH, _STEPS_PER_CALL = 100, 32


class Expansion(NamedTuple):
    chain: Uniformised
    total: Floats
    error: float  # the most that rounding has moved any of the total
    sizes: Floats  # at least the mean size of each state's f, at any time
    summing: float  # the share of that by which the weights and their sum may err
    lost: float  # through underflow, and the terms that are left out

    def bounds(self, errors: "Expansion | None" = None) -> Interval:
        """With the expansion of `roundings`, small values get errors of their own size."""
        margin: Floats | float = self.error
        if errors is not None:
            carried = errors.total + errors.error + errors.lost
            margin = np.minimum(self.error, carried + self.summing * self.sizes)
        margin = 1.01 * (margin + self.lost)
        return self.chain.restored(self.total - margin, self.total + margin)

    def roundings(self) -> Uniformised:
        """The chain that pays, at each tick, the most that a step can round off."""
        chain, sizes = self.chain, self.sizes
        read = chain.pay + (chain.stay + 0.5) * sizes + chain.rows.matrix() @ sizes
        return chain._replace(pay=_rounding(chain) * read, final=np.zeros(len(sizes)))

    def has_grown(self) -> bool:
        """Whether more drift might give much narrower bounds."""
        size = max(largest_magnitude(self.total), self.chain.final.max())
        return bool(self.error > _mild_error(self.chain) * size)


def faber_degree(ticks: float, drift: float) -> float:
    """About how many products it takes."""
    return drift * ticks + 11 * math.sqrt(ticks)


def expand(
    chain: Uniformised, drift: float, rtol: float, report: Callable[[float], None]
) -> Expansion | None:
    """None once growth rules out `rtol` for any value. `report` is given the share that is done."""
    size, pay = float(chain.final.max()), float(chain.pay.max())
    most_error = max(rtol, _mild_error(chain)) * max(size + chain.mean * pay, FLUSHED)
    p, rounding = (1 + drift) / 2, _rounding(chain)
    weights, gross, stays, summing = queue_weights(chain.mean, p)
    costs, error = rounding * stays + summing * gross, rounding * chain.mean * pay
    values, before = chain.final.copy(), chain.final.copy()
    total, peak, sizes = sums = np.zeros((3, len(values)))
    step = min(chain.batch, _STEPS_PER_CALL) if len(chain.blocks) == 1 else 1
    for at in range(0, len(weights), step):
        some = [each[at : at + step] for each in (weights, gross, costs)]
        terms = chain.rows, chain.stay, chain.pay, p, *some, size, values, before, sums
        largest, errors = zip(*parallel_map(_advance, chain.blocks, *terms), strict=True)
        size, error = max(largest), error + errors[0]
        if not error <= min(most_error, _LARGEST_ERROR):
            return None
        values, before = (before, values) if len(some[0]) % 2 else (values, before)
        report(at / len(weights))
    # The cut leaves the last f and the next unmatched, and the pay of all longer queues.
    left_out = (4 * _LEAST_STAY + len(weights) * _NO_WEIGHT) * max(float(peak.max()), size)
    lost = left_out + chain.mean * (_LEAST_STAY * pay + 2 * rounding * left_out)
    lost += 4 * FLUSHED * (chain.mean + len(weights))
    return Expansion(chain, total, error, sizes, summing, lost)


def _rounding(chain: Uniformised) -> float:
    """Of one step, as a share of the sizes that it reads."""
    return (chain.rows.longest_row() + 14) * ROUNDOFF


def _mild_error(chain: Uniformised) -> float:
    """As a share of the values. No drift would leave much less."""
    return _MILD_GROWTH * _rounding(chain) * chain.mean


def queue_weights(time: float, p: float) -> tuple[Floats, Floats, Floats, float]:
    """By length: its chance at the end, the size of that chance's terms, and the time spent at it.

    Last comes the share of those sizes by which a sum with these weights may err.
    """
    # A walk without a wall gets further with a chance below 1e-42 (Bernstein).
    most = int((2 * p - 1) * time + 14 * math.sqrt(time)) + 70
    weights, gross, stays = terms = np.zeros((3, most + 1))
    terms /= _walk_back(time, p, weights, gross, stays)
    terms[:2, gross < _NO_WEIGHT] = 0.0
    count = int(np.argmax(stays < _LEAST_STAY)) + 2
    return weights[:count], gross[:count], stays[:count], 16 * most * ROUNDOFF


@kernel
def _walk_back(time: float, p: float, weights: Floats, gross: Floats, stays: Floats) -> float:
    """Chances, the sizes of their terms, and mean times spent, all times the number returned.

    `free` is the chance that the walk without a wall ends at k, by Miller's backward recurrence
    (Gautschi 1967). The queue is at least k long if that walk has ever been at k, and `fallen` is
    the chance that it has and ends lower, by reflection.
    """
    q, free = 1 - p, 1.0
    above = fallen = beyond = longer = stay = 0.0
    for k in range(len(weights) - 1, -1, -1):
        kept, dropped = free + q / p * above, (p - q) / p * fallen
        weights[k], gross[k], fallen = kept - dropped, kept + dropped, q / p * (above + fallen)
        stays[k] = stay = (longer + q * stay) / p
        beyond += free
        longer = beyond + fallen
        above, free = free, (k / time * free + q * above) / p
    return longer


@kernel
def _advance(
    begin: int,
    end: int,
    rows: Pairs,
    stay: Floats,
    pay: Floats,
    p: float,
    weights: Floats,
    gross: Floats,
    costs: Floats,
    size: float,
    values: Floats,
    before: Floats,
    sums: Floats,
) -> tuple[float, float]:
    """The largest size in the last f, and the error. Several steps in a row need all the states."""
    q, gain, error = 1 - p, 1 / p, 0.0
    total, peak, sizes = sums[0], sums[1], sums[2]
    for step in range(len(weights)):
        weight, share = weights[step], gross[step]
        error += costs[step] * size
        for state in range(u64(begin), u64(end)):
            total[state] += weight * values[state]
            peak[state] = max(peak[state], abs(values[state]))
            sizes[state] += share * peak[state]  # the queue is longest at the end, in distribution
        size = 0.0
        for state in range(u64(begin), u64(end)):
            value = (ticked(rows, stay, pay, values, state) - q * before[state]) * gain
            before[state] = value if abs(value) > FLUSHED else 0.0
            size = max(size, abs(value))
        values, before = before, values
    return size, error
