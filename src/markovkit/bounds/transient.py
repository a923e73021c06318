"""What a chain with rates earns within a time, by uniformisation (Jensen 1953).

With N ticks of a Poisson clock, it is the mean of the values after N steps. Amounts are never
negative here, so nothing cancels, and each value keeps a relative accuracy that can be counted.
A small chain is squared instead, in twice the precision, so that stiff rates cost little more.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Mask, Permutation, frozen
from markovkit.numerics.double_double import (
    ROUNDOFF,
    DoubleDouble,
    group_sums,
    inline_two_sum,
    two_sum,
)
from markovkit.numerics.jit import fma, inline, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, row_range
from markovkit.numerics.threads import Blocks, parallel_map

Interval = tuple[Floats, Floats]

FLUSHED = 1e-302  # smaller values are dropped, since subnormal numbers are slow
_DEVIATIONS, _EXTRA_TICKS = 38, 700  # a count further than this from its mean has a chance < 1e-305
_WORK_PER_CALL, _NEIGHBOURS = 50_000_000, 1024
_TERMS = 24  # of the series for a time in which a tick has a chance of 1/16


class Flow(NamedTuple):
    """A chain without choices. `moves` holds rates in the place of probabilities."""

    moves: Pairs
    force: float  # the rate at which value is lost, in the states that are not `held`
    held: Mask  # states that have no moves, and keep their value

    def outflow(self) -> DoubleDouble:
        rates = group_sums(self.moves.first_outcome, self.moves.probabilities)
        return rates.plus(DoubleDouble(np.where(self.held, 0.0, self.force)))


class Uniformised(NamedTuple):
    """A tick turns values v into `pay + stay * v + rows @ v`, with the states in `order`."""

    order: Permutation
    rows: Pairs
    stay: Floats
    pay: Floats
    final: Floats
    mean: float  # of the number of ticks
    is_discounted: bool
    blocks: Blocks

    @classmethod
    def of(
        cls, flow: Flow, earning: Floats, final: Floats, time: float, threads: int | None
    ) -> "Uniformised":
        """`earning` is a rate."""
        # Neighbours with equally many moves go side by side, so the processor foresees the loops.
        lengths = np.diff(flow.moves.first_outcome)
        order = Permutation.of(np.lexsort((lengths, np.arange(len(final)) // _NEIGHBOURS)))
        moves, outflow = flow.moves.take(order.states), flow.outflow().take(order.states)
        speed = 1.001 * max(float(outflow.high.max()), 1e-3 / time)
        rows = moves._replace(
            targets=frozen(order.rank[moves.targets], np.int32),
            probabilities=frozen(moves.probabilities / speed, np.float64),
        )
        stay = ((speed - outflow.high) - outflow.low) / speed  # type: ignore[operator]
        amounts = order.apply(earning) / speed, order.apply(final), speed * time
        return cls(order, rows, stay, *amounts, bool(flow.force), rows.blocks(threads))

    @property
    def tick_work(self) -> int:
        return self.rows.n_outcomes + self.rows.n_states

    @property
    def batch(self) -> int:
        """The ticks between two looks at the clock."""
        return max(_WORK_PER_CALL // self.tick_work, 1)

    def restored(self, lower: Floats, upper: Floats) -> Interval:
        return self.order.restore(lower).clip(0), self.order.restore(upper)


def poisson_weights(mean: float) -> tuple[int, Floats]:
    """The first count that matters, and the chances from it on (Fox and Glynn 1988)."""
    mode, reach = int(mean), int(_DEVIATIONS * math.sqrt(mean)) + _EXTRA_TICKS
    with np.errstate(under="ignore"):
        above = np.cumprod(mean / np.arange(mode + 1, mode + reach))
        below = np.cumprod(np.arange(mode, max(mode - reach, 0), -1) / mean)
        weights = np.concatenate([below[::-1], [1.0], above])
        return mode - len(below), weights / weights.sum()


def by_ticks(chain: Uniformised) -> Iterator[tuple[int, Interval]]:
    """Bounds that narrow, each with the number of ticks that are done."""
    _, rows, stay, pay, final, mean, is_discounted, blocks = chain
    rounding = (rows.longest_row() + 12) * ROUNDOFF + 2000 * ROUNDOFF * is_discounted
    values, spare, total = final.copy(), np.empty(len(final)), np.zeros(len(final))
    begin = max(int(mean - _DEVIATIONS * math.sqrt(mean)) - _EXTRA_TICKS - 1, 0)

    def advance(weights: Floats) -> None:
        """A tick for each weight, after adding the values times it to the total."""
        nonlocal values, spare
        for some in [weights] if len(blocks) == 1 else weights[:, None]:
            parallel_map(_tick, blocks, rows, stay, pay, some, values, spare, total)
            values, spare = (spare, values) if len(some) % 2 else (values, spare)

    def around(lower: Floats, upper: Floats, ticks: float) -> Interval:
        error, lost = math.expm1(1.01 * (ticks + 4) * rounding), (ticks + 1) * 4 * FLUSHED
        lost += FLUSHED * (final.max() + (mean + ticks) * pay.max())
        return chain.restored(lower * (1 - error) - lost, upper * (1 + error) + lost)

    done = 0
    while done < begin:
        advance(np.zeros(count := min(chain.batch, begin - done, 64 + done // 4)))
        done += count
        # No later tick changes a value by more than the last did anywhere (MacQueen).
        changes, noise = values - spare, 2 * rounding * float(values.max()) + FLUSHED
        least, most = float(changes.min()), float(changes.max())
        least, most = (min(least, 0), max(most, 0)) if is_discounted else (least, most)
        left = mean - done
        slack = left * noise + 4 * ROUNDOFF * mean * max(most, -least)
        yield done, around(values + left * least - slack, values + left * most + slack, done)
    first, weights = poisson_weights(mean)
    weights = np.append(np.zeros(max(first - done, 0)), weights[max(done - first, 0) :])
    later = np.cumsum(weights[::-1])[::-1]  # the chance of so many more ticks, or more
    excess = np.append(np.cumsum(later[::-1])[::-1], [0.0, 0.0])
    later, step = np.append(later, 0.0), max(min(chain.batch, len(weights) // 64), 16)
    for at in range(0, len(weights), step):
        advance(weights[at : at + step])
        stop = min(at + step, len(weights))
        tail = later[stop] * float(values.max()) + excess[stop + 1] * float(pay.max())
        # Each weight is a product of up to so many ratios, and their sum has as many terms.
        ticks = done + stop + 8 * len(weights) * ROUNDOFF / rounding
        yield done + stop, around(total, total + tail, ticks)


@kernel
def _tick(
    begin: int,
    end: int,
    rows: Pairs,
    stay: Floats,
    pay: Floats,
    weights: Floats,
    values: Floats,
    after: Floats,
    total: Floats,
) -> None:
    """Several ticks in a row need all the states."""
    for weight in weights:
        if weight > FLUSHED:
            for state in range(u64(begin), u64(end)):
                if values[state] > FLUSHED / weight:
                    total[state] += weight * values[state]
        for state in range(u64(begin), u64(end)):
            value = ticked(rows, stay, pay, values, state)
            after[state] = value if value > FLUSHED else 0.0
        values, after = after, values


@inline
def ticked(rows: Pairs, stay: Floats, pay: Floats, values: Floats, state: Any) -> float:
    value: float = pay[state] + stay[state] * values[state]
    for outcome in row_range(rows.first_outcome, state):
        value += rows.probabilities[outcome] * values[u32(rows.targets[outcome])]
    return value


def squarings(flow: Flow, time: float) -> int:
    return max(math.frexp(32 * float(flow.outflow().high.max()) * time)[1], 0)


def can_square(flow: Flow, time: float) -> bool:
    """Whether twice the precision leaves a few digits, since each squaring doubles the error."""
    return squarings(flow, time) + math.log2(_step_rounding(len(flow.held) + 1)) < -1


def _step_rounding(size: int) -> float:
    return 64 * _TERMS * (size + 4) ** 2 * ROUNDOFF**2


def by_squaring(
    flow: Flow, earning: Floats, final: Floats, time: float, check_deadline: Callable[[], None]
) -> Interval:
    """Through exp(Q t), where one more state, of value 1, is entered at the `earning` rates.

    For a short time h it is exp(-c h) exp((Q + c) h), whose series has no negative term.
    """
    size, outflow = len(final) + 1, flow.outflow()
    count = max(squarings(flow, time), (4 * size).bit_length())  # so that long paths have steps
    short, shift = math.ldexp(time, -count), 1.001 * float(outflow.high.max()) + 1e-3 / time
    unit = math.ldexp(1.0, math.frexp(float(earning.max()) / shift)[1])
    rates = np.zeros((2, size, size))  # the last state's own entry comes to exp(c h)
    _add_moves(flow.moves, rates)
    rates[0, : size - 1, size - 1] = earning / unit
    diagonal = DoubleDouble(np.full(size - 1, shift)).plus(outflow.negated())
    rates[:, range(size - 1), range(size - 1)] = diagonal[:2]
    rates[0, size - 1, size - 1] = shift
    power = identity = np.stack([np.eye(size), np.zeros((size, size))])
    for term in range(_TERMS, 0, -1):  # Horner's rule
        power = _product(rates, power, _ratio(short, 0.0, term, 0.0))
        power[0], lost = two_sum(power[0], identity[0])
        power[1] += lost
        check_deadline()
    power = _product(identity, power, _ratio(1.0, 0.0, *power[:, -1, -1]))
    for _ in range(count):
        power = _product(power, power, (1.0, 0.0))
        check_deadline()
    values = power[0, :-1] @ np.append(final, unit)
    # The series leaves out stretches with more ticks than it has terms.
    cut = 2.0**count * 2 * (shift * short) ** (_TERMS + 1) / math.factorial(_TERMS + 1)
    lost = (cut + 2.0**count * size * 1e-290) * (final.max() + unit + time * earning.max())
    lost += FLUSHED
    error = math.expm1(2.0**count * _step_rounding(size)) + (size + 4) * ROUNDOFF
    error += 2 * ROUNDOFF * flow.force * time
    return (values * (1 - error) - lost).clip(0), values * (1 + error) + lost


def _product(left: Floats, right: Floats, factor: tuple[float, float]) -> Floats:
    _multiply(np.ascontiguousarray(left), right, *factor, product := np.zeros(left.shape))
    return product


@kernel
def _ratio(high: float, low: float, by: Any, by_low: float) -> tuple[float, float]:
    rough = high / by
    return rough, (fma(-rough, float(by), high) + low - rough * by_low) / by


@kernel
def _add_moves(moves: Pairs, rates: Floats) -> None:
    for state in range(len(moves.first_pair) - 1):
        for outcome in row_range(moves.first_outcome, state):
            target = moves.targets[outcome]
            rates[0, state, target], lost = inline_two_sum(
                rates[0, state, target], moves.probabilities[outcome]
            )
            rates[1, state, target] += lost


@kernel
def _multiply(left: Floats, right: Floats, factor: float, factor_low: float, out: Floats) -> None:
    """Matrices [high or low, row, column] without negative entries."""
    size = left.shape[1]
    for row in range(size):
        highs, lows = out[0, row], out[1, row]
        for middle in range(size):
            if left[0, row, middle] < 1e-290:
                continue
            a, a_low = _times(left[0, row, middle], left[1, row, middle], factor, factor_low)
            for column in range(u64(size)):
                term, rest = _times(a, a_low, right[0, middle, column], right[1, middle, column])
                highs[column], lost = inline_two_sum(highs[column], term)
                lows[column] += lost + rest
        for column in range(size):
            highs[column], lows[column] = inline_two_sum(highs[column], lows[column])


@inline
def _times(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    product = a * b
    return product, fma(a, b, -product) + a * b_low + a_low * b
