"""The partial evaluation of modified policy iteration (Puterman and Shin 1978): v <- r + gPv.

Ours sweeps the correction to a backup's values, for which single precision is enough, and stops by
the span of the changes.
"""

import math
from collections.abc import Callable

import numpy as np

from markovkit import tuning
from markovkit.bounds.bellman import Backup, Bellman
from markovkit.bounds.macqueen import geometric_sum
from markovkit.linalg.anderson import Anderson
from markovkit.linalg.jacobi import Jacobi, Singles
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import allocating_kernel, kernel, u64
from markovkit.numerics.parallel import RowBlocks, even_blocks

_FIRST_BURST, _USUAL_BURST, _LONGEST_BURST = 4, 12, 32  # sweeps between looks at the span
_NOISE = 3e-7  # what each sweep may add to the span, as a share of the first
_BLOCK, _LANES = 120_000, 256  # states


def sweeps_needed(rate: float, span: float, wanted: float) -> float:
    if span <= wanted or rate <= 0:
        return 0.0
    return math.log(wanted / span) / math.log(rate) if rate < 1 and wanted > 0 else math.inf


def reduction_share(step: Backup, has_choices: bool) -> float:
    """How far to evaluate: roughly while the policy still changes, and fully once it stops."""
    switched = step.switches / len(step.Tv) if has_choices else 0.0
    share: float = tuning.EVALUATION_SCALE * switched**tuning.EVALUATION_POWER
    return min(tuning.LOOSEST_EVALUATION, share)


class PartialEvaluation:
    """Repeats the choices of one backup after another. `lag` of each change is held back."""

    def __init__(self, bellman: Bellman, check: Callable[[], None], lag: float = 0.0) -> None:
        pairs, comm = bellman.pairs, bellman.comm
        self._bellman, self._check, self._lag = bellman, check, lag
        self._own = comm.own(pairs.n_states)
        blocks = even_blocks(self._own, 1 << (pairs.n_states // comm.size // _BLOCK).bit_length())
        self._rows = RowBlocks(blocks, bellman.threads, comm)
        self._jacobi = Jacobi(pairs, bellman.discount, lag, bellman.threads, comm)
        self._room: tuple[Singles, Anderson] | None = None
        self._has_ends = any(comm.gather([pairs.terminal()[self._own].any()]))

    def sweep(self, step: Backup, target: float, most: float) -> tuple[Floats, int]:
        """Until the changes' span is `target`, or about `most` sweeps. Returns their count too."""
        if not 0 < step.span < math.inf:
            return step.Tv.copy(), 0
        size, count = self._jacobi.size, len(step.v)
        self._room = self._room or (np.zeros((3, size), np.float32), Anderson(size, self._rows))
        (b, x, before), anderson = self._room
        self._jacobi.use(step.choices)
        # A change that all states share needs no sweeps, unless one of them holds its value.
        is_held = self._has_ends or not (step.least_change and step.most_change)
        is_shifted = not is_held and not step.least_change < 0 < step.most_change
        shift = step.least_change + step.span / 2 if is_shifted else 0.0
        self._rows.run(_begin, step.v, step.Tv, shift, step.span, 1 - self._lag, b, x)
        anderson.restart(0.0 if is_held else 1 / count)
        span, done, burst, wanted = 1.0, 0, _FIRST_BURST, target / step.span
        while True:
            self._jacobi.sweep(burst, b, x, before, self._check)
            ends = self._bellman.comm.gather(self._rows.run(_extremes, x, before))
            last, span = span, max(end[1] for end in ends) - min(end[0] for end in ends)
            span, done = max(span / (1 - self._lag), 1e-30), done + burst
            left = sweeps_needed((span / last) ** (1 / burst), span, max(wanted, _NOISE * done))
            if not left or done >= most:
                break
            if left > _USUAL_BURST and most > _LONGEST_BURST:
                anderson.improve(x, before)
            longest = min(max(_USUAL_BURST, done // 6), _LONGEST_BURST, most - done)
            burst = 2 * math.ceil(min(left, longest) / 2)
        values, shift = np.empty(count), shift * geometric_sum(self._bellman.discount, done + 1)
        self._rows.run(_end, step.v, shift, step.span, x, values)
        return values, done

    def drop_copy(self) -> None:
        self._room = None
        self._jacobi.drop_copy()


@kernel
def _begin(
    begin: int,
    end: int,
    v: Floats,
    Tv: Floats,
    shift: float,
    scale: float,
    share: float,
    b: Singles,
    x: Singles,
) -> None:
    for state in range(u64(begin), u64(end)):
        x[state] = (Tv[state] - v[state] - shift) / scale
        b[state] = share * x[state]


@kernel
def _end(
    begin: int, end: int, v: Floats, shift: float, scale: float, x: Singles, values: Floats
) -> None:
    for state in range(u64(begin), u64(end)):
        values[state] = v[state] + (shift + scale * np.float64(x[state]))


@allocating_kernel
def _extremes(begin: int, end: int, x: Singles, before: Singles) -> tuple[float, float]:
    """Of the changes, in lanes that become vector instructions."""
    lows, highs = np.full(_LANES, np.inf, np.float32), np.full(_LANES, -np.inf, np.float32)
    for first in range(begin, end, _LANES):
        for lane in range(u64(min(_LANES, end - first))):
            change = x[u64(first) + lane] - before[u64(first) + lane]
            lows[lane] = change if change < lows[lane] else lows[lane]
            highs[lane] = change if change > highs[lane] else highs[lane]
    least, most = np.inf, -np.inf
    for lane in range(min(_LANES, end - begin)):
        least, most = min(least, float(lows[lane])), max(most, float(highs[lane]))
    return least, most
