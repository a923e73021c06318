"""The storage that every model shares: rows of outcomes, and state-action pairs that use them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovkit.numerics.arrays import (
    MAX_INDEX,
    Floats,
    Indices,
    Integers,
    Mask,
    Offsets,
    frozen,
    gather_ranges,
    offsets_from,
    row_indices,
    thawed,
)
from markovkit.numerics.jit import i32, i64, inline, kernel, prefetch, prefetch_stream, u32, u64
from markovkit.numerics.memory import check_expansion
from markovkit.numerics.threads import Blocks, parallel_map, partition

_LOOK_AHEAD, _LONG_ROW = 8, 24
_COPY_BYTES, _TRANSITION_BYTES = 24, 64  # for each transition, with the work that follows


class Pairs(NamedTuple):
    """Transitions in compressed rows. Make one with `Pairs.of`.

    Every state has at least one pair. A terminal state has exactly one, and its row is empty.
    Any other row holds positive probabilities that sum to one up to rounding. Its targets are in
    no particular order, and may repeat. Several pairs may share a row, and each may add a shift of
    its own to the targets. Where none does, kernels are compiled without the addition.
    """

    first_pair: Offsets
    row_of_pair: Indices
    first_outcome: Offsets
    targets: Indices
    probabilities: Floats
    shift_of_pair: Indices | None = None

    @classmethod
    def of(
        cls,
        first_outcome: Integers,
        targets: ArrayLike,
        probabilities: ArrayLike,
        *,
        first_pair: Integers | None = None,
        row_of_pair: Integers | None = None,
        shift_of_pair: Integers | None = None,
    ) -> "Pairs":
        """By default each pair has its own row, and each state one pair."""
        if row_of_pair is None:
            row_of_pair = np.arange(len(first_outcome) - 1, dtype=np.int32)
        if first_pair is None:
            first_pair = np.arange(len(row_of_pair) + 1)
        return cls(
            frozen(first_pair, np.int64),
            frozen(row_of_pair, np.int32),
            frozen(first_outcome, np.int64),
            frozen(targets, np.int32),
            frozen(probabilities, np.float64),
            None if shift_of_pair is None else frozen(shift_of_pair, np.int32),
        )

    @property
    def n_states(self) -> int:
        return len(self.first_pair) - 1

    @property
    def n_pairs(self) -> int:
        return len(self.row_of_pair)

    @property
    def n_rows(self) -> int:
        return len(self.first_outcome) - 1

    @property
    def n_outcomes(self) -> int:
        """As stored, so a shared row counts once."""
        return len(self.targets)

    @property
    def has_choices(self) -> bool:
        return self.n_pairs > self.n_states

    @property
    def shares_rows(self) -> bool:
        return self.n_rows < self.n_pairs or self.shift_of_pair is not None

    def n_transitions(self) -> int:
        """The outcomes of all pairs, counting a shared row for each that uses it."""
        return _count_transitions(self)

    def work(self) -> int:
        """About the transitions that a backup reads. It sums a row once, unless that is shifted."""
        is_shifted = self.shift_of_pair is not None
        return self.n_outcomes * self.n_pairs // self.n_rows if is_shifted else self.n_outcomes

    def check_expansion(self, bytes_each: int) -> None:
        """Refuse work that takes so much for each transition, if only shared rows fit."""
        if self.shares_rows:
            check_expansion(self.n_transitions(), bytes_each)

    def reach(self) -> tuple[int, int]:
        """The shortest range of states that holds all targets."""
        if not self.n_outcomes:
            return 0, 0
        if self.shift_of_pair is None:
            return int(self.targets.min()), int(self.targets.max()) + 1
        return _reach(self, np.empty((self.n_rows, 2), np.int32))

    def state_of_pair(self) -> Indices:
        owners = np.zeros(self.n_pairs + 1, np.int32)
        _find_owners(self.first_pair, owners)
        return owners[:-1]

    def terminal(self) -> Mask:
        is_terminal = np.empty(self.n_states, np.bool_)
        _find_terminal(self, is_terminal)
        return is_terminal

    def longest_row(self) -> int:
        return _longest(self.first_outcome)

    def blocks(self, threads: int | None = None) -> Blocks:
        """Runs of states, one for each thread that the model can keep busy."""
        return partition(self.first_pair, threads, work=self.work() + self.n_pairs)

    def work_before(self) -> Offsets:
        """A measure of the cost of all the states before each, and of all."""
        if self.n_rows != self.n_pairs:
            return self.first_pair
        work: Offsets = self.first_pair + self.first_outcome[self.first_pair]
        return work

    def transitions(self, chosen: Integers | None = None) -> "Transitions":
        """Those of these pairs end to end, or of all."""
        (self if chosen is None else self.select(chosen)).check_expansion(_TRANSITION_BYTES)
        chosen = np.arange(self.n_pairs) if chosen is None else chosen
        outcomes, first = self.outcomes_of(chosen)
        targets = self.targets[outcomes]
        if self.shift_of_pair is not None:
            targets += np.repeat(self.shift_of_pair[chosen], np.diff(first))
        return Transitions(first, outcomes, targets, self.probabilities[outcomes])

    def row(self, pair: int) -> tuple[slice, Indices, Floats]:
        """One pair's place among the outcomes, its targets and their probabilities."""
        outcomes = slice(*self.first_outcome[self.row_of_pair[pair] :][:2].tolist())
        shift = 0 if self.shift_of_pair is None else self.shift_of_pair[pair]
        return outcomes, self.targets[outcomes] + shift, self.probabilities[outcomes]

    def outcomes_of(self, chosen: Integers) -> tuple[Offsets, Offsets]:
        """The outcomes of these pairs end to end, and each pair's offset among them."""
        return gather_ranges(self.first_outcome, self.row_of_pair[chosen])

    def take(
        self, chosen: Integers, first_pair: Integers | None = None, threads: int | None = None
    ) -> "Pairs":
        """These pairs alone, their rows copied side by side; one for each state by default."""
        taken: Indices = frozen(chosen, np.int32)
        first_outcome = np.empty(len(chosen) + 1, np.int64)
        _pack_offsets(self, taken, first_outcome)
        if first_outcome[-1] > self.n_outcomes:
            check_expansion(int(first_outcome[-1]), _COPY_BYTES)
        targets = np.empty(first_outcome[-1], np.int32)
        probabilities = np.empty(first_outcome[-1])
        blocks = partition(first_outcome, threads)
        parallel_map(
            _copy_rows, blocks, self, taken, taken[:0], first_outcome, targets, probabilities
        )
        return Pairs.of(first_outcome, targets, probabilities, first_pair=first_pair)

    def select(self, chosen: Integers, first_pair: Integers | None = None) -> "Pairs":
        """Like `take`, but the rows stay where they are."""
        shifts = None if self.shift_of_pair is None else self.shift_of_pair[chosen]
        return Pairs.of(
            *self[2:5],
            first_pair=first_pair,
            row_of_pair=self.row_of_pair[chosen],
            shift_of_pair=shifts,
        )

    def unshifted(self) -> "Pairs":
        """The same pairs, with rows that hold their targets as they are."""
        if self.shift_of_pair is None:
            return self
        self.check_expansion(_COPY_BYTES)
        return self.take(np.arange(self.n_pairs, dtype=np.int32), self.first_pair)

    def without_rare(self, least: float = 0.0) -> "Pairs":
        """Without the outcomes whose probabilities are at most this."""
        if (is_kept := self.probabilities > least).all():
            return self
        first = offsets_from(is_kept.astype(np.int64))[self.first_outcome]
        rows = Pairs.of(first, self.targets[is_kept], self.probabilities[is_kept])
        return Pairs(self.first_pair, self.row_of_pair, *rows[2:5], self.shift_of_pair)

    def retake(self, rows: "Pairs", old: Integers, new: Integers, threads: int | None) -> "Pairs":
        """`take(new)`, by overwriting `rows = take(old)` where they differ if the lengths allow."""
        change = frozen(new, np.int32), frozen(old, np.int32)
        copies = thawed(rows.first_outcome), thawed(rows.targets), thawed(rows.probabilities)
        fits = parallel_map(_copy_rows, rows.blocks(threads), self, *change, *copies)
        return rows if all(fits) else self.take(new, threads=threads)

    def part(self, states: Integers, allowed: Mask) -> "Part":
        """These states, renumbered in this order, with their allowed pairs alone."""
        candidates, offsets = gather_ranges(self.first_pair, states)
        is_kept = allowed[candidates]
        first_pair = np.append(0, np.cumsum(is_kept))[offsets]
        chosen = candidates[is_kept].astype(np.int32)
        rows, place = self.take(chosen), np.full(self.n_states, -1, np.int32)
        place[states] = np.arange(len(states), dtype=np.int32)
        targets = place[rows.targets]
        leaving = np.flatnonzero(targets < 0)
        exits, exit_of = np.unique(rows.targets[leaving], return_inverse=True)
        targets[leaving] = len(states) + exit_of
        pairs = Pairs.of(
            np.append(rows.first_outcome, np.full(len(exits), len(targets))),
            targets,
            rows.probabilities,
            first_pair=np.append(first_pair, len(chosen) + 1 + np.arange(len(exits))),
        )
        return Part(pairs, chosen, exits)

    def rows(self) -> "Pairs":
        """Each row as a state of its own, so that `expect` sums it once. None may be shifted."""
        assert self.shift_of_pair is None
        return Pairs.of(self.first_outcome, self.targets, self.probabilities)

    def matrix(self) -> Any:
        """A SciPy CSR array [pair, next state] of its own, with repeated targets added up."""
        from scipy.sparse import csr_array

        self.check_expansion(_COPY_BYTES)
        pairs = self.unshifted()
        shape = (pairs.n_rows, pairs.n_states)
        rows = csr_array((pairs.probabilities, pairs.targets, pairs.first_outcome), shape=shape)
        matrix = rows[pairs.row_of_pair]
        matrix.sum_duplicates()
        return matrix

    def expect(self, values: Floats, threads: int | None = None) -> Floats:
        """The mean of `values` after each pair; zero after a terminal state's."""
        means = np.empty(self.n_pairs)
        parallel_map(_expect, self.blocks(threads), self, frozen(values, np.float64), means)
        return means


class Transitions(NamedTuple):
    first: Offsets  # where those of each pair that was asked for begin
    outcomes: Offsets  # for reading a reward by outcome
    targets: Indices
    probabilities: Floats

    @property
    def sources(self) -> Indices:
        """Each one's pair, as a position among those that were asked for."""
        return row_indices(self.first)


class Part(NamedTuple):
    """Some states as a model of their own. The states outside that they lead to end it."""

    pairs: Pairs
    chosen: Indices  # where each pair of the states inside came from
    exits: Indices  # where each of the last, terminal states came from


@inline
def row_range(offsets: Offsets, group: Any) -> range:
    """The items of a group, as unsigned indices."""
    return range(u64(offsets[u32(group)]), u64(offsets[u32(group + 1)]))


@inline
def outcomes(pairs: Pairs, pair: Any) -> range:
    return row_range(pairs.first_outcome, pairs.row_of_pair[u32(pair)])


@inline
def target_of(pairs: Pairs, pair: Any, outcome: Any) -> Any:
    return i32(pairs.targets[outcome] + shift_at(pairs.shift_of_pair, pair))


@inline
def shift_at(shifts: Indices | None, pair: Any) -> Any:
    if shifts is None:  # Numba drops the other branch only where it tests an argument
        return 0
    return shifts[u32(pair)]


@inline
def prefetch_chosen_rows(pairs: Pairs, chosen: Indices, place: Any) -> None:
    """Start loading the rows of pairs soon to come. The processor cannot foresee which they are.

    Shifted rows are few, or are read in order.
    """
    if pairs.shift_of_pair is None and i64(place) + 2 * _LOOK_AHEAD < len(chosen):
        prefetch(pairs.first_outcome, pairs.row_of_pair[u32(chosen[u32(place + 2 * _LOOK_AHEAD)])])
        row = pairs.row_of_pair[u32(chosen[u32(place + _LOOK_AHEAD)])]
        start, end = pairs.first_outcome[u32(row)], pairs.first_outcome[u32(row + 1)]
        for outcome in range(start, min(end, start + 64), 8):  # eight to a cache line
            prefetch(pairs.targets, outcome)
            prefetch(pairs.probabilities, outcome)
        prefetch(pairs.probabilities, end - 1)


@inline
def prefetch_next_rows(pairs: Pairs, pair: Any) -> None:
    """For a loop that goes through most pairs in order, and has come to this one."""
    if pairs.shift_of_pair is not None:
        return
    row = pairs.row_of_pair[u32(pair)]
    start, end = pairs.first_outcome[u32(row)], pairs.first_outcome[u32(row + 1)]
    prefetch_stream(pairs.row_of_pair, pairs.first_outcome, pair)
    prefetch_stream(pairs.targets, pairs.probabilities, start)
    for outcome in range(start + 8, min(end, start + 128), 8):
        prefetch_stream(pairs.targets, pairs.probabilities, outcome)


@inline
def expectation(pairs: Pairs, pair: Any, values: Floats) -> float:
    row, total = outcomes(pairs, pair), 0.0
    begin, end = u64(row.start), u64(row.stop)
    if end - begin >= _LONG_ROW:  # in one sum, each addition would wait for the last
        second = third = fourth = 0.0
        while end - begin >= 4:
            total += _term(pairs, pair, begin, values)
            second += _term(pairs, pair, begin + u64(1), values)
            third += _term(pairs, pair, begin + u64(2), values)
            fourth += _term(pairs, pair, begin + u64(3), values)
            begin += u64(4)
        total = (total + second) + (third + fourth)
    for outcome in range(begin, end):
        total += _term(pairs, pair, outcome, values)
    return total


@inline
def _term(pairs: Pairs, pair: Any, outcome: Any, values: Floats) -> Any:
    return pairs.probabilities[outcome] * values[u32(target_of(pairs, pair, outcome))]


@kernel
def _expect(begin: int, end: int, pairs: Pairs, values: Floats, means: Floats) -> None:
    for pair in range(pairs.first_pair[begin], pairs.first_pair[end]):
        prefetch_next_rows(pairs, pair)
        means[pair] = expectation(pairs, pair, values)


@kernel
def _count_transitions(pairs: Pairs) -> int:
    total = 0
    for row in pairs.row_of_pair:
        total += pairs.first_outcome[u32(row + 1)] - pairs.first_outcome[u32(row)]
    return total


@kernel
def _reach(pairs: Pairs, ends: Indices) -> tuple[int, int]:
    for row in range(len(ends)):
        ends[row, 0], ends[row, 1] = MAX_INDEX, -1
        for outcome in row_range(pairs.first_outcome, row):
            target = pairs.targets[outcome]
            ends[row, 0], ends[row, 1] = min(ends[row, 0], target), max(ends[row, 1], target)
    least, most = MAX_INDEX, -1
    for pair, row in enumerate(pairs.row_of_pair):
        if ends[row, 1] >= 0:
            shift = i64(shift_at(pairs.shift_of_pair, pair))
            least, most = min(least, ends[row, 0] + shift), max(most, ends[row, 1] + shift)
    return min(least, most + 1), most + 1


@kernel
def _find_owners(first_pair: Offsets, owners: Indices) -> None:
    for state in range(1, len(first_pair)):
        owners[u32(first_pair[state])] = state
    latest = 0
    for pair in range(len(owners)):
        owners[pair] = latest = max(latest, owners[pair])


@kernel
def _find_terminal(pairs: Pairs, is_terminal: Mask) -> None:
    for state in range(len(is_terminal)):
        is_terminal[state] = not len(outcomes(pairs, pairs.first_pair[state]))


@kernel
def _longest(offsets: Offsets) -> int:
    longest = 0
    for group in range(len(offsets) - 1):
        longest = max(longest, offsets[group + 1] - offsets[group])
    return longest


@kernel
def _pack_offsets(pairs: Pairs, chosen: Indices, packed: Offsets) -> None:
    packed[0] = total = 0
    for place in range(len(chosen)):
        row = pairs.row_of_pair[chosen[place]]
        total += pairs.first_outcome[row + 1] - pairs.first_outcome[row]
        packed[place + 1] = total


@kernel
def _copy_rows(
    begin: int,
    end: int,
    pairs: Pairs,
    chosen: Indices,
    present: Indices,
    packed: Offsets,
    targets: Indices,
    probabilities: Floats,
) -> bool:
    """`present` are the pairs whose rows are there already, if any. False if a row does not fit."""
    for place in range(begin, end):
        if not len(present):
            prefetch_chosen_rows(pairs, chosen, place)
        elif present[place] == chosen[place]:
            continue
        elif len(outcomes(pairs, chosen[place])) != len(row_range(packed, place)):
            return False
        copy = u64(packed[place])
        for outcome in outcomes(pairs, chosen[place]):
            targets[copy] = target_of(pairs, chosen[place], outcome)
            probabilities[copy] = pairs.probabilities[outcome]
            copy += u64(1)
    return True
