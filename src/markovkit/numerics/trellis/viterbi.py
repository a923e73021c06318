"""The likeliest path (Viterbi 1967):  delta_t(j) = max_i (delta_{t-1}(i) + log P_ij) + log e_t(j).

Ours keeps no pointers. It traces each stretch back at once, from a little way into the next, and
does a stretch again only if the rest of the path turns out to join it elsewhere.
"""

from typing import Any

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.jit import inline, kernel, u64
from markovkit.numerics.trellis.steps import BEGINS, Impossible, Matrices, Trellis

_OVERLAP = 32  # a stretch looks ahead by this part of its length
_MOST_UNPRUNED = 16  # states
_LOWEST_SCORE = -1e8  # below it, as after a wild outlier, rounding swallows what later steps add


def likeliest_path(trellis: Trellis) -> Indices:
    with np.errstate(divide="ignore"):
        start = np.log(trellis.start)
    path, fixed = (
        np.empty(len(trellis), np.int32),
        (trellis.unrolled(_MOST_UNPRUNED), trellis.moves.forward_logs),
    )

    def trace(part: slice, ahead: int, before: Floats, last: int) -> tuple[Floats, int]:
        """Fill in the path. Return the scores at its end, and the state that it goes on to."""
        size, wider = part.stop - part.start, slice(part.start, min(part.stop + ahead, len(path)))
        (table, codes, _), moves = trellis.witness(wider, True), trellis.moves_in(wider)
        scores, states = np.empty((len(codes) + 1, len(start))), np.empty(len(codes), np.int32)
        scores[0] = before
        spare = trellis.moves.peaks, np.empty(len(start) + 4, np.int32)
        _score(*fixed, start, moves, table, codes, scores, *spare, False)
        if scores[-1].max() < _LOWEST_SCORE:
            _score(*fixed, start, moves, table, codes, scores, *spare, True)
        states[-1] = scores[-1].argmax() if last < 0 else last
        if not _trace_back(*fixed, moves, scores, states):
            raise Impossible(part.start + int(np.isneginf(scores[1:].max(axis=1)).argmax()))
        path[part] = states[:size]
        return scores[size] - scores[size].max(), int(states[min(size, len(states) - 1)])

    checkpoints, before = [], start
    for part in trellis.stretches:
        after, joins = trace(part, 1 + (part.stop - part.start) // _OVERLAP, before, -1)
        checkpoints.append((part, before, joins))
        before = after
    for part, before, joins in reversed(checkpoints[:-1]):
        if path[part.stop] != joins:
            trace(part, 1, before, int(path[part.stop]))
    return path


@inline
def _larger(a: float, b: float) -> float:
    return a if a > b else b  # one instruction, which `max` is not


@inline
def _largest_gap(n: int, high: Floats, low: Floats) -> float:
    """The maximum of high - low, in two halves that do not wait for each other. NaN is skipped."""
    left, right = -np.inf, -np.inf
    for i in range((n + 1) // 2):
        k = u64(n - 1 - i)
        left, right = _larger(high[i] - low[i], left), _larger(high[k] - low[k], right)
    return _larger(left, right)


@inline
def _best_entries(
    n: int, dense: Floats, peaks: Floats, before: Floats, out: Floats, rows: Indices, reach: float
) -> float:
    """out[j] = max_i before[i] + dense[i, j], without the rows that are too far behind to matter.

    Rows within `reach` of the best come first. Return the reach to try at the next step.
    """
    top = _largest_gap(n, before, peaks[2])
    for j in range(n):
        out[j] = before[j] + peaks[1, j]
    low, high = top - reach, np.inf
    for attempt in range(2):
        count = 0
        for i in range(n):
            rows[u64(count)] = i
            count += (before[i] > low) & (before[i] <= high)
        for block in range(0, count, 4):  # the last may take a row several times
            p, q = rows[u64(block)], rows[u64(min(block + 1, count - 1))]
            r, s = rows[u64(min(block + 2, count - 1))], rows[u64(min(block + 3, count - 1))]
            a, b, c, d = before[u64(p)], before[u64(q)], before[u64(r)], before[u64(s)]
            for k in range(u64(n)):
                upper = _larger(a + dense[u64(p * n) + k], b + dense[u64(q * n) + k])
                lower = _larger(c + dense[u64(r * n) + k], d + dense[u64(s * n) + k])
                # With out[k] outermost, this would compile to a masked store, which is slow.
                out[k] = _larger(_larger(out[k], upper), lower)
        if attempt == 0:  # a row at or under the new `low` can raise no column
            low, high = -_largest_gap(n, peaks[0], out), low
            if low >= high:
                break
    return 0.9 * reach + 0.1 * min(max(top - low, 0.1), 100.0) if low > -np.inf else reach


@kernel
def _score(
    unrolled: Any,
    matrices: Matrices,
    start: Floats,
    moves: Indices,
    table: Floats,
    codes: Indices,
    scores: Floats,
    peaks: Floats,
    rows: Indices,
    is_rebased: bool,
) -> None:
    """Row t + 1 of `scores` is that of step t, less its best if `is_rebased`."""
    n, dense, reach = len(unrolled) or len(start), matrices.dense, 1.0
    for step in range(len(codes)):
        move, code, before, out = moves[step], codes[step], scores[step], scores[u64(step + 1)]
        base = u64(move * n * n)
        if move == BEGINS:
            for j in range(n):
                out[j] = start[j] + table[code, j]
        elif len(unrolled) or (n <= _MOST_UNPRUNED and len(dense)):
            for j in range(n):
                best = before[0] + dense[base + u64(j)]
                for i in range(1, n):
                    best = _larger(best, before[i] + dense[base + u64(i * n + j)])
                out[j] = best + table[code, j]
        elif len(dense):
            reach = _best_entries(n, dense[move * n * n :], peaks[move], before, out, rows, reach)
            for j in range(n):
                out[j] += table[code, j]
        else:
            for j in range(n):
                best = -np.inf
                for entry in range(matrices.first[move * n + j], matrices.first[move * n + j + 1]):
                    best = _larger(best, before[matrices.rows[entry]] + matrices.entries[entry])
                out[j] = best + table[code, j]
        if is_rebased:
            top = -1e308  # finite, so that an impossible step stays so
            for j in range(n):
                top = _larger(top, out[j])
            for j in range(n):
                out[j] -= top


@kernel
def _trace_back(
    unrolled: Any, matrices: Matrices, moves: Indices, scores: Floats, states: Indices
) -> bool:
    """From the last of the `states`. False if some sequence has no path at all."""
    n, state = len(unrolled) or scores.shape[1], states[-1] + 0
    for back in range(1, len(states)):
        step = u64(len(states) - back)
        move, best, found = moves[step], -np.inf, 0
        if move == BEGINS:
            for i in range(n):
                if scores[step, i] > best:
                    best, found = scores[step, i], i
        elif len(unrolled) or len(matrices.dense):
            for i in range(n):
                score = scores[step, i] + matrices.dense[u64((move * n + i) * n + state)]
                found, best = i if score > best else found, _larger(score, best)
        else:
            for at in range(matrices.first[move * n + state], matrices.first[move * n + state + 1]):
                score = scores[step, matrices.rows[at]] + matrices.entries[at]
                if score > best:
                    best, found = score, matrices.rows[at]
        if best == -np.inf:
            return False
        states[step - u64(1)] = state = found
    return bool(scores[-1, states[-1]] > -np.inf)
