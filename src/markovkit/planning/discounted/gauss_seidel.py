"""Gauss-Seidel value iteration, in an order along which value travels far in one sweep.

A model without cycles needs a single pass, in reverse topological order: backward induction.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Floats, Indices, Offsets, Permutation, frozen, offsets_from
from markovkit.numerics.jit import i64, inline, kernel, prefetch_stream, u32, u64
from markovkit.numerics.lockstep import await_step, claim, finish, in_lockstep
from markovkit.numerics.pairs import Pairs, outcomes, prefetch_chosen_rows, row_range, target_of
from markovkit.numerics.threads import partition

_FEW_SWEEPS, _SWEEPS_TO_SEE_A_FRONT, _MOST_SWEEPS = 4, 30, 300
_ROUNDS, _HOLDING_SWEEPS = 2, 2  # taken at once; in each
_CHUNK_BITS, _LAG = 10, _HOLDING_SWEEPS + 2  # of the states in the smallest chunk; chunks
_FEW_MOVES = 0.005  # of all, that may be longer than a chunk
_SHORT_ROW, _MOST_PADDED = 8, 1.4  # entries; times those of all rows
_THIN = 3  # places in the order that a move spans on average
_UNSEEN, _ON_THE_PATH, _DONE = range(3)
_MOST_SHARING = 8  # the pass sums a row for each pair that uses it, and a backup only once


class _Rows(NamedTuple):
    first_pair: Offsets
    first_outcome: Offsets
    targets: Indices
    weights: Floats
    gains: Floats


class GaussSeidelVI:
    """A copy of the model, in this order, with its self-loops solved.

    After each sweep that chooses come cheaper ones that hold those choices. Where moves are short
    in this order, all of them follow each other closely, and a second thread takes the next round.
    """

    def __init__(
        self,
        pairs: Pairs,
        rewards: Floats,
        discount: float,
        order: Permutation,
        threads: int | None = None,
    ) -> None:
        self._order, entries, width = order, pairs.n_transitions(), pairs.longest_row()
        # Rows of one length spare the processor a wrong guess at the end of each.
        width *= width <= _SHORT_ROW and width * pairs.n_pairs <= _MOST_PADDED * entries
        room = max(entries, width * pairs.n_pairs)
        self._rows = _Rows(
            offsets_from(np.diff(pairs.first_pair)[order.states]),
            np.zeros(pairs.n_pairs + 1, np.int64),
            np.empty(room, np.int32),
            np.empty(room),
            np.empty(pairs.n_pairs),
        )
        self._held = np.empty(pairs.n_states, np.int32)
        gains, upcoming = frozen(rewards, np.float64), pairs.first_pair[order.states]
        count, spans = pairs.n_states, np.zeros((pairs.n_states >> _CHUNK_BITS) + 1, np.int64)
        copy = upcoming.astype(np.int32), width, self._rows, spans, _CHUNK_BITS
        stale, stride = _solve_out_self_loops(pairs, gains, discount, order, *copy)
        # Elimination beats sweeps on a thin model, and where the most direct move often strays.
        self.can_settle = stale < 0.3 * count and stride > _THIN * entries
        within = int(np.searchsorted(spans.cumsum(), (1 - _FEW_MOVES) * spans.sum())) + 1
        is_long = count >= 3 * _LAG * within << _CHUNK_BITS
        self._chunk = within << _CHUNK_BITS if is_long else count
        self._workers = len(partition(np.arange(_ROUNDS + 1), threads, work=entries * is_long + 1))
        self._far = np.zeros(0, np.int32)  # the targets of the few longer moves
        if is_long and (longer := spans[within:].sum()):
            _redirect(self._rows, self._chunk, far := np.empty(longer, np.int32))
            self._far = far

    def sweep(self, values: Floats, wanted: float) -> Floats:
        """A few sweeps, to carry better choices further than a backup does."""
        ordered, settled = self._in_order(values), 0
        for _ in range(_FEW_SWEEPS // _ROUNDS):
            settled = self._relax(ordered, wanted, settled)
        return ordered[self._order.rank]

    def settle(
        self,
        values: Floats,
        wanted: float,
        check_deadline: Callable[[], None],
        most: float = np.inf,
    ) -> Floats:
        """Sweep until nothing changes by more than `wanted`, as long as that looks like paying."""
        if not self.can_settle:
            return self.sweep(values, wanted)
        ordered, count = self._in_order(values), len(values)
        settled, sweeps = 0, 0.0
        # On a plane the settled part grows as the square of the sweeps. Give up if it falls behind
        # the pace at which it would finish in `_MOST_SWEEPS`.
        while (
            count > settled >= count * (max(sweeps - _SWEEPS_TO_SEE_A_FRONT, 0) / _MOST_SWEEPS) ** 2
        ):
            sweeps += _ROUNDS * (1 - settled / count + 1 / 32)
            settled = self._relax(ordered, wanted, settled)
            check_deadline()
            if sweeps > most and 2 * settled < count:
                break
        return ordered[self._order.rank]

    def _in_order(self, values: Floats) -> Floats:
        return values[np.append(self._order.states, self._far)]

    def _relax(self, values: Floats, wanted: float, settled: int) -> int:
        """States settle from the source outwards, so sweeps start a little before the rest."""
        count = len(self._held)
        values[count:] = values[self._far]
        begin, fronts = max(0, settled - count // 32 - 32), np.full(_ROUNDS, count)
        work = self._rows, self._held, values, wanted, begin, self._chunk, fronts
        in_lockstep(_relax, self._workers, _ROUNDS, *work)
        return int(fronts[-1])


@kernel
def _solve_out_self_loops(
    pairs: Pairs,
    rewards: Floats,
    discount: float,
    order: Permutation,
    upcoming: Indices,
    width: int,
    rows: _Rows,
    spans: Offsets,
    chunk_bits: int,
) -> tuple[float, int]:
    """Returns the sum of the states' least chances of moving outwards, and of all moves' spans.

    `spans` counts the moves by how many of the smallest chunks they cross.
    """
    copy, end, stale, stride = 0, u64(0), 0.0, 0
    for rank in range(len(order.states)):
        prefetch_chosen_rows(pairs, upcoming, rank)
        state, least_outward, does_move = order.states[rank], 1.0, False
        for pair in row_range(pairs.first_pair, state):
            begin, leaving, outward = end, 0.0, 0.0
            for outcome in outcomes(pairs, pair):
                target = order.rank[u32(target_of(pairs, pair, outcome))]
                if target != rank:
                    rows.targets[end], rows.weights[end] = target, pairs.probabilities[outcome]
                    leaving += rows.weights[end]
                    outward += rows.weights[end] * (target > rank)
                    stride += abs(target - rank)
                    spans[u32(abs(target - rank) >> chunk_bits)] += 1
                    end += u64(1)
            escape = 1 - discount + discount * leaving if len(outcomes(pairs, pair)) else 1.0
            for outcome in range(begin, end):
                rows.weights[outcome] *= discount / escape
            while end < begin + u64(width):
                rows.targets[end], rows.weights[end], end = rank, 0.0, end + u64(1)
            if leaving > 0:
                least_outward, does_move = min(least_outward, outward / leaving), True
            rows.gains[copy], rows.first_outcome[copy + 1] = rewards[pair] / escape, end
            copy += 1
        stale += least_outward * does_move
    return stale, stride


@kernel
def _redirect(rows: _Rows, chunk: int, far: Indices) -> None:
    """Let each long move read a copy of its target's value, kept behind those of the states."""
    count, found = len(rows.first_pair) - 1, 0
    for state in range(count):
        first, last = rows.first_pair[state], rows.first_pair[state + 1]
        for outcome in range(u64(rows.first_outcome[first]), u64(rows.first_outcome[last])):
            if abs(rows.targets[outcome] - state) >= chunk:
                far[found], rows.targets[outcome] = rows.targets[outcome], count + found
                found += 1


@kernel
def _relax(
    first_turn: int,
    rounds: int,
    tally: Offsets,
    rows: _Rows,
    held: Indices,
    values: Floats,
    wanted: float,
    begin: int,
    chunk: int,
    fronts: Offsets,
) -> None:
    """No move spans more than a chunk, so rounds that are `_LAG` chunks apart never meet.

    Each round leaves in `fronts` the first state that it changed by more than `wanted`.
    """
    count = len(held)
    for step in range(-((begin - count) // chunk) + rounds * _LAG):
        if not await_step(tally, step, 200 * chunk):
            return
        for turn in range(first_turn, first_turn + rounds):
            own = turn % rounds
            if claim(tally, step, own):
                for behind in range(min(_HOLDING_SWEEPS, step - own * _LAG) + 1):
                    first = min(begin + (step - own * _LAG - behind) * chunk, count)
                    last = min(first + chunk, count)
                    if behind:
                        for state in range(u64(first), u64(last)):
                            values[state] = _q_value(rows, values, held[state])
                    else:
                        front = _choose(first, last, rows, held, values, wanted)
                        fronts[own] = min(fronts[own], front)
                finish(tally)


@inline
def _choose(begin: int, end: int, rows: _Rows, held: Indices, values: Floats, wanted: float) -> int:
    front = len(held)
    for state in range(u64(begin), u64(end)):
        best, choice = -np.inf, u64(0)
        for pair in row_range(rows.first_pair, state):
            prefetch_stream(rows.targets, rows.weights, rows.first_outcome[pair])
            value = _q_value(rows, values, pair)
            best, choice = max(best, value), pair if value > best else choice
        if front == len(held) and abs(best - values[state]) > wanted:
            front = i64(state)
        values[state], held[state] = best, choice
    return front


@inline
def _q_value(rows: _Rows, values: Floats, pair: int) -> float:
    value: float = rows.gains[u32(pair)]
    for outcome in row_range(rows.first_outcome, pair):
        value += rows.weights[outcome] * values[u32(rows.targets[outcome])]
    return value


class _Path(NamedTuple):
    """The states of a depth-first search, and the pair and outcome at which each one waits."""

    states: Indices
    pairs: Indices
    passed: Indices
    marks: NDArray[np.int8]  # by state


def acyclic_values(pairs: Pairs, rewards: Floats, discount: float) -> Floats | None:
    """The optimal values. None if backups cost less, or at the first cycle, which is soon met."""
    count, stored = pairs.n_states, pairs.work() + pairs.n_pairs
    if pairs.n_rows < pairs.n_pairs and pairs.n_transitions() > _MOST_SHARING * stored:
        return None
    values = np.empty(count)
    states, at_pairs, passed = np.empty((3, count), np.int32)
    path = _Path(states, at_pairs, passed, np.zeros(count, np.int8))
    return values if _induct(pairs, rewards, discount, path, values) else None


@kernel
def _induct(pairs: Pairs, rewards: Floats, discount: float, path: _Path, values: Floats) -> bool:
    count = len(values)
    # Where states are numbered in time, starting from the right end leaves nothing to search.
    first, last = outcomes(pairs, pairs.first_pair[0]), count - 1
    runs_forwards = len(first) > 0 and target_of(pairs, 0, first.start) > 0
    for step in range(count):
        state, passed, depth = last - step if runs_forwards else step, 0, 0
        pair = pairs.first_pair[state]
        if path.marks[state] == _DONE:
            continue
        path.marks[state], values[state] = _ON_THE_PATH, -np.inf
        while True:
            row, unseen = outcomes(pairs, pair), -1
            # A long row is read for a way back, then for its unseen targets, then for its sum.
            ahead, leaving, is_resumed = 0.0, 0.0, passed > 0
            for outcome in range(u64(row.start) + u64(passed), u64(row.stop)):
                target = u32(target_of(pairs, pair, outcome))
                if path.marks[target] == _DONE:
                    ahead += pairs.probabilities[outcome] * values[target]
                    leaving += pairs.probabilities[outcome]
                elif path.marks[target] == _UNSEEN:
                    if unseen < 0:
                        unseen, passed = i64(target), i64(outcome) - i64(row.start)
                    if is_resumed:
                        break
                elif target != state:
                    return False
            if unseen >= 0:
                path.states[depth], path.pairs[depth], path.passed[depth] = state, pair, passed
                state, pair, passed, depth = unseen, pairs.first_pair[unseen], 0, depth + 1
                path.marks[state], values[state] = _ON_THE_PATH, -np.inf
                continue
            if passed:
                passed = 0
                continue
            escape = 1 - discount + discount * leaving if len(row) else 1.0
            q = (rewards[u32(pair)] + discount * ahead) / escape
            values[u32(state)], pair = max(values[u32(state)], q), pair + 1
            if pair == pairs.first_pair[u32(state + 1)]:
                path.marks[state], depth = _DONE, depth - 1
                if depth < 0:
                    break
                state, pair = i64(path.states[depth]), i64(path.pairs[depth])
                passed = i64(path.passed[depth])
    return True
