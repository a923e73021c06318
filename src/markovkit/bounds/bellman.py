"""The Bellman operator, (Tv)(s) = max over a of r(s, a) + g sum p(s' | s, a) v(s').

Ours bounds its own rounding, and skips actions by temporary action elimination.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.bounds.fans import Fans, column_of, fill_table, sum_fan
from markovkit.numerics.arrays import Floats, Indices, Mask, frozen
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, underflow
from markovkit.numerics.jit import i64, inline, kernel, prefetch_stream, u32, u64
from markovkit.numerics.pairs import (
    Pairs,
    expectation,
    outcomes,
    prefetch_chosen_rows,
    prefetch_next_rows,
    row_range,
)
from markovkit.numerics.parallel import SERIAL, RowDistribution
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.numerics.rows import row_rounding
from markovkit.numerics.threads import parallel_map

_SMALL_MODEL = 20_000  # transitions; below this a call from Python costs more than skipping saves
_FEW_TRANSITIONS = 70  # of a state
_WHOLE_STATE = 30  # bits
_GROUP_WORK, _LEAST_GROUPS, _LEAST_BITS = 96, 6, 2  # entries read; of a state; of a group's size


class Backup(NamedTuple):
    """`Tv` is the best that one step and then `v` can earn; `choices` are its pairs.

    On a rank the arrays hold the own states alone, until `completed`.
    """

    v: Floats
    Tv: Floats
    choices: Indices
    least_change: float
    most_change: float
    switches: int  # states whose choice differs from that of the last backup
    rounding: float  # the most that `Tv` and the changes err by, for the optimum and `choices`
    mixture: PolicyWeights | None = None  # in place of `choices`, where the best policy is random
    is_provisional: bool = False  # `v` comes of an evaluation that was cut short

    @property
    def span(self) -> float:
        return self.most_change - self.least_change

    def completed(self, comm: RowDistribution) -> "Backup":
        comm.allgather_rows(self.v, self.Tv, self.choices)
        return self


class Bellman:
    """The backup of one model, which skips the pairs that cannot win.

    A pair's value rises by at most the discount times the largest rise of any state. `_drift` sums
    those rises, padded for rounding, and `_q_bounds` holds each pair's last value less the drift of
    that time. So skipping never changes a result, and the first of equal pairs always wins.

    Where states have many short rows, a group of 2 ** `_bits` pairs has one bound. No pair is
    skipped where a state has so few transitions that reading them all costs less than choosing.
    Where many pairs share a row unshifted, each row is summed first.
    """

    def __init__(
        self,
        pairs: Pairs,
        rewards: DoubleDouble,
        discount: float,
        threads: int | None = None,
        comm: RowDistribution = SERIAL,
    ) -> None:
        self.pairs, self.discount, self.threads, self.comm = pairs, discount, threads, comm
        self.rewards = frozen(rewards.high, np.float64)
        self._blocks, self._own = comm.blocks(pairs, threads), comm.own(pairs.n_states)
        self.exchange = comm.halo_exchange(pairs)
        self.row_rounding = row_rounding(max(comm.gather([pairs.longest_row()])))
        self._reward_error = rewards.cancellation_error()
        self._values = np.zeros(pairs.n_states)
        self._choices = np.empty(pairs.n_states, np.int32)
        own_pairs = pairs.first_pair[self._own.stop] - pairs.first_pair[self._own.start]
        is_shared = own_pairs > 2 * pairs.n_rows and pairs.shift_of_pair is None
        self._shared_rows = pairs.rows() if is_shared else None
        self._fans = Fans.of(pairs, self._blocks)
        bounds, own_states = np.empty(0), self._own.stop - self._own.start
        self._q_bounds: Floats | None = None
        row = 0 if is_shared else pairs.work() // max(own_pairs, 1)
        most = min(_GROUP_WORK // (row + 2), own_pairs // max(_LEAST_GROUPS * own_states, 1))
        self._bits = int(most).bit_length() - 1
        if self._bits < _LEAST_BITS or self._fans is not None:
            self._bits = _WHOLE_STATE if is_shared else 0
        if is_shared or self._fans is not None or pairs.work() > _FEW_TRANSITIONS * own_states:
            count = (pairs.n_pairs >> self._bits) + pairs.n_states * bool(self._bits)
            self._q_bounds = bounds = np.empty(count)
        else:
            self._bits = 0
        parallel_map(_greedy, self._blocks, pairs, self.rewards, bounds, self._bits, self._choices)
        self._drift = self._scale = 0.0

    def from_step(self, step: int) -> "Bellman":
        """Make the next backup that of this step, which is the same as any other here."""
        return self

    def first_backup(self) -> Backup:
        """The backup of zeros, which needs no transitions. Call it before any other."""
        best, own = np.empty_like(self._values), self._own
        best[own] = self.rewards[self._choices[own]]
        least = min(self.comm.gather([float(best[own].min(initial=np.inf))]))
        most = max(self.comm.gather([float(best[own].max(initial=-np.inf))]))
        rounding = self._rounding(0.0, max(most, -least))
        return Backup(self._values, best, self._choices, least, most, len(best), rounding)

    def backup(self, values: Floats) -> Backup:
        """`values` must be a writable array that is not changed afterwards."""
        own = self._own
        found = self.comm.gather([_rise_and_size(self._values[own], values[own])])
        rises, sizes = zip(*found, strict=True)
        rise, size = max(rises), max(sizes) + 0 * sum(sizes)  # keeps a NaN
        self.exchange(values)
        self._scale = max(self._scale, size, abs(self._drift))
        self._drift += self.discount * rise + 8 * self._rounding(self._scale, self._scale)
        if self._fans is not None:
            fill_table(self._fans, values)
        Tv, choices = np.empty_like(values), np.empty_like(self._choices)
        choices[own] = self._choices[own]
        skipping = self._q_bounds, self._drift, self._bits
        terms = self._row_means(values), values, *skipping, Tv, choices
        results = parallel_map(self._backup_block, self._blocks, *terms)
        least, most, largest, switches = zip(*self.comm.gather(results), strict=True)
        self._values, self._choices = values, choices
        rounding = self._rounding(size, max(largest))
        return Backup(values, Tv, choices, min(least), max(most), sum(switches), rounding)

    def near_best(self, step: Backup, margin: float, others: Indices) -> Indices:
        """The `others`, and the pairs within `margin` of the best in `step`, the latest backup."""
        is_near = np.zeros(self.pairs.n_pairs, np.bool_)
        model = self.pairs, self.rewards, self.discount, self._row_means(step.v), step.v
        terms = self._q_bounds, self._drift, self._bits, step.Tv - margin, is_near
        parallel_map(_mark_above, self._blocks, *model, *terms)
        is_near[others] = True
        return np.flatnonzero(is_near).astype(np.int32)

    def _row_means(self, values: Floats) -> Floats:
        rows = self._shared_rows
        return values[:0] if rows is None else rows.expect(values, self.threads)

    def _backup_block(self, begin: int, end: int, *terms: Any) -> tuple[float, float, float, int]:
        sums = None if self._fans is None else np.empty(len(self._fans.offsets))
        return backup_states(
            begin, end, self.pairs, self.rewards, self.discount, self._fans, sums, *terms
        )

    @property
    def steps_per_call(self) -> int:
        """How many backups `repeat` should make between looks at the clock."""
        work = self.pairs.work() + self.pairs.n_pairs
        return 200 * _SMALL_MODEL // work if work < _SMALL_MODEL and self.comm.is_serial else 1

    def repeat(self, values: Floats, steps: int) -> Backup:
        """The last of `steps` backups in a row, with the worst rounding of any of them."""
        if steps == 1:
            return self.backup(values)
        values, spare = values.copy(), np.empty_like(values)
        model = self.pairs, self.rewards, self.discount
        scratch = spare, self._choices.copy()
        size = _repeat(*model, values, steps - 1, *scratch)
        last = self.backup(values)
        return last._replace(rounding=max(last.rounding, self._rounding(size, size)))

    def _rounding(self, size_before: float, size_after: float) -> float:
        return backup_rounding(self.row_rounding, size_before, size_after) + self._reward_error


def backup_rounding(row_rounding: float, size_before: float, size_after: float) -> float:
    """The most that a backup errs by, beside the error of its rewards."""
    # A reward that can win is no larger than the two sizes together, so a huge penalty on a
    # pair that loses does not widen the bounds.
    relative = (row_rounding + 6 * ROUNDOFF) * size_before + 6 * ROUNDOFF * size_after
    return relative + underflow() * (row_rounding / ROUNDOFF) * bool(size_before or size_after)


@inline
def _mean(pairs: Pairs, pair: Any, means: Floats, values: Floats) -> float:
    """`means` are those of the rows, if they have been summed."""
    if len(means):
        return float(means[u32(pairs.row_of_pair[pair])])
    return expectation(pairs, pair, values)


@inline
def _group_of(pairs: Pairs, state: Any, pair: Any, bits: int) -> Any:
    first = pairs.first_pair[state]
    return u64((first >> bits) + (i64(pair) - first >> bits) + i64(state) * (bits > 0))


@kernel
def backup_states(
    begin: int,
    end: int,
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    fans: Fans | None,
    sums: Any,
    means: Floats,
    values: Floats,
    q_bounds: Floats | None,
    drift: float,
    bits: int,
    Tv: Floats,
    choices: Indices,
) -> tuple[float, float, float, int]:
    least, most, largest, switches = np.inf, -np.inf, 0.0, 0
    upcoming = choices[:end]
    for state in range(u64(begin), u64(end)):
        choice = held = u64(choices[state])
        if q_bounds is None:
            best = -np.inf
            for pair in row_range(pairs.first_pair, state):
                prefetch_stream(pairs.targets, pairs.probabilities, outcomes(pairs, pair).start)
                value = rewards[pair] + discount * expectation(pairs, pair, values)
                best, choice = value if value > best else best, pair if value > best else choice
        elif not bits:
            prefetch_chosen_rows(pairs, upcoming, state)
            best = rewards[held] + discount * expectation(pairs, held, values)
            q_bounds[held] = best - drift
            own, is_summed = row_range(pairs.first_pair, state), False
            if fans is not None:
                wanted = 0
                for pair in own:
                    wanted += q_bounds[pair] + drift >= best
                is_summed = sum_fan(fans, pairs, state, wanted - 1, sums)
            for pair in own:
                if fans is not None and is_summed:
                    mean = sums[column_of(fans, pairs, own.start, pair)]
                elif q_bounds[pair] + drift < best or pair == held:
                    continue
                else:
                    prefetch_next_rows(pairs, pair)
                    prefetch_stream(rewards, q_bounds, pair)
                    mean = expectation(pairs, pair, values)
                value = rewards[pair] + discount * mean
                q_bounds[pair] = value - drift
                if value > best or (value == best and pair < choice):
                    best, choice = value, pair
        else:
            best = rewards[held] + discount * _mean(pairs, held, means, values)
            own = row_range(pairs.first_pair, state)
            group, size = _group_of(pairs, state, own.start, bits), u64(1 << bits)
            for first in range(u64(own.start), u64(own.stop), size):
                if q_bounds[group] + drift >= best:
                    top, leader = -np.inf, held
                    for pair in range(first, min(first + size, u64(own.stop))):
                        value = rewards[pair] + discount * _mean(pairs, pair, means, values)
                        top, leader = value if value > top else top, pair if value > top else leader
                    q_bounds[group] = top - drift
                    if top > best or (top == best and leader < choice):
                        best, choice = top, leader
                group += u64(1)
        Tv[state], choices[state] = best, choice
        switches += choice != held
        change = best - values[state]
        least, most = change if change < least else least, change if change > most else most
        largest = abs(best) if abs(best) > largest else largest
    return least, most, largest, switches


@kernel
def _repeat(
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    values: Floats,
    steps: int,
    Tv: Floats,
    choices: Indices,
) -> float:
    size, count = _rise_and_size(values, values)[1], len(values)
    for _ in range(steps):
        model, skipping = (pairs, rewards, discount), (None, np.float64(0), i64(0))
        result = backup_states(
            i64(0), count, *model, None, None, values[:0], values, *skipping, Tv, choices
        )
        size = max(size, result[2])
        for state in range(count):
            values[state] = Tv[state]
    return size


@kernel
def _mark_above(
    begin: int,
    end: int,
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    means: Floats,
    values: Floats,
    q_bounds: Floats | None,
    drift: float,
    bits: int,
    floors: Floats,
    is_above: Mask,
) -> None:
    for state in range(begin, end):
        for pair in row_range(pairs.first_pair, state):
            group = _group_of(pairs, state, pair, bits)
            if q_bounds is None or q_bounds[group] + drift >= floors[state]:
                value = rewards[pair] + discount * _mean(pairs, pair, means, values)
                is_above[pair] = value >= floors[state]


@kernel
def _greedy(
    begin: int,
    end: int,
    pairs: Pairs,
    rewards: Floats,
    q_bounds: Floats,
    bits: int,
    choices: Indices,
) -> None:
    for state in range(u64(begin), u64(end)):
        own, best, top = row_range(pairs.first_pair, state), -np.inf, -np.inf
        group, choice = _group_of(pairs, state, own.start, bits), u64(own.start)
        for pair in own:
            reward, place = rewards[pair], i64(pair) - i64(own.start)
            best, choice = reward if reward > best else best, pair if reward > best else choice
            if len(q_bounds):
                top = max(top, reward) if place & (1 << bits) - 1 else reward
                q_bounds[group + u64(place >> bits)] = top
        choices[state] = choice


@kernel
def _rise_and_size(old: Floats, new: Floats) -> tuple[float, float]:
    rise, size, poison = -np.inf, 0.0, 0.0
    for state in range(len(new)):
        change, own = new[state] - old[state], abs(new[state])
        rise, size = change if change > rise else rise, own if own > size else size
        poison += new[state] * 0.0  # the tests drop NaN, and no bound may rest on one
    return rise, size + poison
