"""Jacobi sweeps x <- b + gPx of one policy, in single precision and on every core.

The rows are copied in SELL-C-sigma form (Kreutzer et al. 2014): eight states side by side, padded
to one length, so that a sweep has vector instructions and few branches. Uneven rows are first
sorted by length. Where the eight read neighbouring states, one load serves them all. Long runs of
shifted rows are read in place, with the same result.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import MAX_INDEX, Floats, Indices, Offsets, frozen, offsets_from
from markovkit.numerics.instructions import LANE_BITS, LANES, add_lanes
from markovkit.numerics.jit import i64, inline, kernel, prefetch_stream, subroutine, u32, u64
from markovkit.numerics.lockstep import await_step, claim, finish, in_lockstep
from markovkit.numerics.memory import lack_of
from markovkit.numerics.pairs import Pairs, outcomes, prefetch_chosen_rows, shift_at, target_of
from markovkit.numerics.parallel import RowDistribution
from markovkit.numerics.threads import parallel_map, partition

Singles: TypeAlias = NDArray[np.float32]

_UNEVEN, _MOST_PADDED = 1.35, 3  # times the entries
_WINDOW = 2048  # states that are sorted together
_LARGEST_COPY = 2**25  # entries, of rows that the model stores only once
_MOSTLY = 0.65  # of the states; if so many lie in runs, those beat a copy
_NEGLIGIBLE = 1e-15  # smaller weights would only make denormal numbers, which are slow
_LONGEST_RUN, _SHORTEST_RUN = 1024, 8  # states
_PATIENCE, _WORK_PER_CALL = 300_000, 200_000_000  # looks, and more for many entries; entries


class _Slices(NamedTuple):
    first: Offsets
    windows: Indices  # two numbers for each row of lanes, as `add_lanes` takes them
    columns: Indices
    weights: Singles
    states: Indices  # that of each lane, if they were sorted
    sums: Singles  # room for one in each such lane


class _InPlace(NamedTuple):
    rows: Pairs
    runs: Indices  # for each state, how many from it on have its row, each shifted by one more


class Jacobi:
    """`lag` is the share of each change that is held back. Vectors have `size` places."""

    def __init__(
        self, pairs: Pairs, discount: float, lag: float, threads: int | None, comm: RowDistribution
    ) -> None:
        self._pairs, self._weight, self._lag = pairs, discount * (1 - lag), np.float32(lag)
        self._threads, self._comm, self._own = threads, comm, comm.own(pairs.n_states)
        self._exchange, self.size = comm.halo_exchange(pairs), pairs.n_states + LANES
        self._room = np.zeros(-((self._own.start - self._own.stop) // LANES) * LANES, np.int32)
        self._chosen, self._own_entries, self._blocks = np.zeros(0, np.int32), 0, [(0, 0)]
        self.drop_copy()

    def drop_copy(self) -> None:
        self._slices: _Slices | None = None
        self._in_place: _InPlace | None = None

    def use(self, choices: Indices) -> None:
        pairs, chosen = self._pairs, frozen(choices[self._own], np.int32)
        if self._slices is not None:
            change = pairs, chosen, self._chosen, self._weight, self._slices
            if all(parallel_map(_pack, self._blocks, *change)):
                self._chosen = chosen
                return
        self.drop_copy()
        # A state keeps the room of its longest row so far, so that changed choices soon fit.
        entries, room = _make_room(pairs, chosen, self._room), self._room
        if room.sum() > _UNEVEN**2 * (entries + len(chosen)):
            room.fill(0)
            _make_room(pairs, chosen, room)
        self._chosen, self._own_entries, states = chosen, entries, np.zeros(0, np.int32)
        first, runs = _slice_offsets(room), np.ones(len(chosen), np.int32)
        is_shifted = pairs.shift_of_pair is not None
        in_place = is_shifted and _find_runs(pairs, chosen, runs) >= _MOSTLY * len(chosen)
        if not in_place and first[-1] > _UNEVEN * (room.sum() + len(chosen)):
            windows = np.arange(len(room), dtype=np.int32) // _WINDOW
            keys = windows.astype(np.uint16), room.clip(max=2**16 - 1).astype(np.uint16)
            by_length = np.lexsort(keys[::-1]).astype(np.int32)
            if (size := _slice_offsets(room[by_length]))[-1] <= self._most_copied(entries):
                first, states = size, by_length
        self._blocks = partition(first, self._threads, work=2 * (entries + len(chosen)))
        if in_place or first[-1] > self._most_copied(entries) or lack_of(9 * int(first[-1])):
            self._in_place = _InPlace(pairs.select(chosen), runs)
            return
        near = np.empty(2 * first[-1] // LANES, np.int32)
        rows = np.empty(first[-1], np.int32), np.empty(first[-1], np.float32)
        self._slices = _Slices(first, near, *rows, states, np.empty(len(states), np.float32))
        parallel_map(_pack, self._blocks, pairs, chosen, chosen[:0], self._weight, self._slices)

    def _most_copied(self, entries: int) -> int:
        stored = max(_LARGEST_COPY, _MOST_PADDED * self._pairs.n_outcomes)
        return min(_MOST_PADDED * (entries + len(self._chosen)), stored)

    def sweep(
        self, count: int, b: Singles, x: Singles, spare: Singles, check: Callable[[], None]
    ) -> None:
        """Make an even number of sweeps. The last iterate but one is left in `spare`."""
        cuts, blocks = np.array([0, *(end for _, end in self._blocks)]), len(self._blocks)
        rows = self._slices, self._in_place, self._weight, self._lag, self._own.start, b
        is_brief = self._comm.is_serial and count * self._own_entries <= _WORK_PER_CALL
        at_once, patience = count if is_brief else 1, _PATIENCE + self._own_entries // 4
        for _ in range(count // at_once):
            check()
            self._exchange(cast(Floats, x[:-LANES]))
            in_lockstep(_sweeps, blocks, blocks, cuts, patience, at_once, *rows, x, spare)
            x, spare = spare, x


def _slice_offsets(room: Indices) -> Offsets:
    _widest(room, widths := np.zeros(len(room) // LANES, np.int64))
    return offsets_from(LANES * widths)


@kernel
def _widest(room: Indices, widths: Offsets) -> None:
    for at in range(u64(len(widths))):
        widest = 0
        for lane in range(u64(LANES)):
            widest = max(widest, room[u64(LANES) * at + lane])
        widths[at] = widest


@kernel
def _make_room(pairs: Pairs, chosen: Indices, room: Indices) -> int:
    """Returns the entries of these pairs' rows."""
    entries = 0
    for state in range(u64(len(chosen))):
        length = len(outcomes(pairs, chosen[state]))
        room[state], entries = max(room[state], length), entries + length
    return entries


@kernel
def _pack(
    begin: int,
    end: int,
    pairs: Pairs,
    chosen: Indices,
    present: Indices,
    weight: float,
    slices: _Slices,
) -> bool:
    """`present` are the pairs whose rows are there already, if any. False if a row does not fit."""
    for at in range(u64(begin), u64(end)):
        first, stop, is_new = u64(slices.first[at]), u64(slices.first[at + u64(1)]), False
        for lane in range(u64(LANES) * at, u64(LANES) * (at + u64(1))):
            state = u64(slices.states[lane]) if len(slices.states) else lane
            is_state = state < len(chosen)
            if not len(present):
                prefetch_chosen_rows(pairs, chosen, lane)
            elif not is_state or present[state] == chosen[state]:
                continue
            place, is_new = first + lane % u64(LANES), True
            if is_state:
                for outcome in outcomes(pairs, chosen[state]):
                    if place >= stop:
                        return False
                    slices.columns[place] = target_of(pairs, chosen[state], outcome)
                    slices.weights[place] = _single(weight * pairs.probabilities[outcome])
                    place += u64(LANES)
            while place < stop:
                slices.columns[place], slices.weights[place] = 0, 0.0
                place += u64(LANES)
        for row in range(first // u64(LANES), (stop if is_new else first) // u64(LANES)):
            _find_window(slices, row)
    return True


@inline
def _find_window(slices: _Slices, row: Any) -> None:
    columns, weights, first = slices.columns, slices.weights, u64(LANES) * row
    least, most, offsets = MAX_INDEX, 0, 0
    for entry in range(first, first + u64(LANES)):
        least = min(least, columns[entry] if weights[entry] else MAX_INDEX)
        most = max(most, columns[entry])
    if is_near := 0 <= most - least < LANES:
        for lane in range(LANES):
            offsets |= (columns[first + u64(lane)] - least) % LANES << LANE_BITS * lane
    slices.windows[u64(2) * row] = least if is_near else -1
    slices.windows[u64(2) * row + u64(1)] = offsets


@inline
def _single(weight: float) -> Any:
    return np.float32(weight if weight > _NEGLIGIBLE else 0.0)


@kernel
def _find_runs(pairs: Pairs, chosen: Indices, runs: Indices) -> int:
    """Returns how many states begin a run that is long enough to pay."""
    rows, shifts, long = pairs.row_of_pair, pairs.shift_of_pair, 0
    for state in range(len(runs) - 2, -1, -1):
        pair, later = u32(chosen[state]), u32(chosen[state + 1])
        if rows[later] == rows[pair] and shift_at(shifts, later) == shift_at(shifts, pair) + 1:
            runs[state] = runs[state + 1] + 1
        long += runs[state] >= _SHORTEST_RUN
    return long


@kernel
def _sweeps(
    worker: int,
    blocks: int,
    tally: Offsets,
    cuts: Offsets,
    patience: int,
    count: int,
    slices: _Slices | None,
    in_place: _InPlace | None,
    weight: float,
    lag: Any,
    start: int,
    b: Singles,
    x: Singles,
    after: Singles,
) -> None:
    """The rows are those of the states from `start` on."""
    for sweep in range(count):
        if not await_step(tally, sweep, patience):
            return
        for turn in range(blocks):
            block = (worker + turn) % blocks
            if claim(tally, sweep, block):
                own = b[start:], x[start:], after[start:]
                if slices is not None:
                    _sweep_slices(cuts[block], cuts[block + 1], slices, lag, x, *own)
                if in_place is not None:
                    end = min(LANES * cuts[block + 1], len(in_place.runs))
                    _sweep_in_place(LANES * cuts[block], end, in_place, weight, lag, x, *own)
                finish(tally)
        x, after = after, x


@subroutine
def _sweep_slices(
    begin: int,
    end: int,
    slices: _Slices,
    lag: Any,
    x: Singles,
    b: Singles,
    old: Singles,
    new: Singles,
) -> None:
    columns, weights, states, sums = slices.columns, slices.weights, slices.states, slices.sums
    for at in range(u64(begin), u64(end)):
        first, last, lanes = slices.first[at], slices.first[at + u64(1)], u64(LANES) * at
        prefetch_stream(columns, weights, first)
        if not len(states):
            _begin_sums(lanes, u64(LANES), lag, b, old, new)
            add_lanes(slices.windows, columns, weights, x, new, i64(lanes), first, last)
            continue
        for lane in range(lanes, lanes + u64(LANES)):
            sums[lane] = b[u32(states[lane])] + lag * old[u32(states[lane])]
        add_lanes(slices.windows, columns, weights, x, sums, i64(lanes), first, last)
        for lane in range(lanes, lanes + u64(LANES)):
            new[u32(states[lane])] = sums[lane]


@inline
def _begin_sums(first: Any, length: Any, lag: Any, b: Singles, old: Singles, new: Singles) -> None:
    for state in range(first, first + length):
        new[state] = b[state] + lag * old[state]


@subroutine
def _sweep_in_place(
    begin: int,
    end: int,
    in_place: _InPlace,
    weight: float,
    lag: Any,
    x: Singles,
    b: Singles,
    old: Singles,
    new: Singles,
) -> None:
    """The states of a run are taken side by side, in loops that become vector instructions."""
    rows, state = in_place.rows, u64(begin)
    while i64(state) < end:
        length = min(u64(in_place.runs[state]), u64(end) - state, u64(_LONGEST_RUN))
        if length < _SHORTEST_RUN:
            total = b[state] + lag * old[state]
            for outcome in outcomes(rows, state):
                chance = _single(weight * rows.probabilities[outcome])
                total += chance * x[u32(target_of(rows, state, outcome))]
            new[state], state = total, state + u64(1)
            continue
        _begin_sums(state, length, lag, b, old, new)
        for outcome in outcomes(rows, state):
            first = u64(target_of(rows, state, outcome))
            chance = _single(weight * rows.probabilities[outcome])
            for lane in range(length):
                new[state + lane] += chance * x[first + lane]
        state += length
