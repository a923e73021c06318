"""The steps of a hidden chain: its moves, and the evidence of what was seen.

Sequences lie end to end. Each step is entered by one of several matrices, or begins a sequence.
Passes take them a stretch at a time, which bounds their memory and lets Ctrl-C in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Integers, Offsets, frozen

BEGINS, MISSING = -1, -1  # in place of a move, and of a symbol
FAINTEST = 1e-140  # evidence that is possible is raised to this; see `forward_backward`
MOST_UNROLLED = 8  # states
_FEWEST_UNROLLED_STEPS = 20_000  # which repay compiling for one number of states
_CELLS, _WORK, _FEWEST_STEPS = 1 << 17, 1 << 28, 4  # of a stretch


class Impossible(Exception):
    """What was seen at this step has no chance."""

    def __init__(self, step: int) -> None:
        self.step = step


class Matrices(NamedTuple):
    """Square matrices that multiply a vector from the right: dense, or else by columns."""

    dense: Floats  # [matrix, row, column], flat
    first: Offsets  # of column `matrix * n + column`
    rows: Indices
    entries: Floats

    @classmethod
    def of(cls, dense: Any = (), first: Any = (), rows: Any = (), entries: Any = ()) -> "Matrices":
        parts = np.ravel(dense), first, rows, entries
        return cls(*map(frozen, parts, (np.float64, np.int64, np.int32, np.float64)))

    def logs(self) -> "Matrices":
        with np.errstate(divide="ignore"):
            return self.of(np.log(self.dense), self.first, self.rows, np.log(self.entries))


@dataclass(frozen=True, eq=False)
class Moves:
    """The matrices [state, next state], as one array or a list of SciPy's, for each pass."""

    matrices: Any

    @cached_property
    def is_dense(self) -> bool:
        if isinstance(self.matrices, np.ndarray):
            return True
        n = self.matrices[0].shape[0]
        return bool(n <= MOST_UNROLLED or 6 * self.work >= n * n)

    @cached_property
    def work(self) -> int:
        """The entries that a step reads."""
        return int(sum(matrix.size for matrix in self.matrices) // len(self.matrices))

    @cached_property
    def least(self) -> float:
        entries = self.forward.dense if self.is_dense else self.forward.entries
        return float(entries.min(initial=1, where=entries > 0))

    @cached_property
    def forward(self) -> Matrices:
        return Matrices.of(self._cube) if self.is_dense else _by_columns(self.matrices)

    @cached_property
    def backward(self) -> Matrices:
        if self.is_dense:
            return Matrices.of(self._cube.transpose(0, 2, 1))
        return _by_columns([matrix.T for matrix in self.matrices])

    @cached_property
    def forward_logs(self) -> Matrices:
        return self.forward.logs()

    @cached_property
    def peaks(self) -> Floats:
        """[move, 3, state]: the largest logarithm into it from another, that of staying, and 0."""
        if not self.is_dense:
            return np.empty((0, 0, 0))
        logs = self.forward_logs.dense.reshape(self._cube.shape)
        others = logs.max(axis=1, initial=-np.inf, where=~np.eye(len(logs[0]), dtype=np.bool_))
        return np.stack([others, logs.diagonal(axis1=1, axis2=2), np.zeros_like(others)], axis=1)

    @cached_property
    def _cube(self) -> Floats:
        if isinstance(self.matrices, np.ndarray):
            return self.matrices
        return np.array([matrix.toarray() for matrix in self.matrices])


def _by_columns(matrices: Any) -> Matrices:
    from scipy.sparse import hstack

    joined = hstack(matrices, format="csc")
    return Matrices.of((), joined.indptr, joined.indices, joined.data)


class Evidence(NamedTuple):
    """At step t of a stretch, each state's chance of what was seen is `table[codes[t]]`."""

    table: Floats
    codes: Indices
    shifts: Floats  # the logarithm of what each step's chances were divided by, if they were


Witness: TypeAlias = Callable[[slice, bool], Evidence]  # of these steps; as logarithms if asked


@dataclass(frozen=True, eq=False)
class Trellis:
    start: Floats
    moves: Moves
    witness: Witness
    first_step: Offsets  # of each sequence, none of which is empty
    move_of_step: Integers | None = None  # if there are several

    def __len__(self) -> int:
        return int(self.first_step[-1])

    @cached_property
    def stretches(self) -> list[slice]:
        size = max(min(_CELLS // len(self.start), _WORK // (self.moves.work + 1)), _FEWEST_STEPS)
        return [slice(at, min(at + size, len(self))) for at in range(0, len(self), size)]

    def unrolled(self, most: int = MOST_UNROLLED) -> tuple[int, ...]:
        """A tuple's length is known to the compiler, so this one unrolls the loops over states."""
        is_worth = len(self.start) <= most and len(self) >= _FEWEST_UNROLLED_STEPS
        is_worth = is_worth and self.moves.is_dense
        return (0,) * (len(self.start) * is_worth)

    def scaled(self, part: slice) -> tuple[Evidence, Indices]:
        """A stretch's evidence and moves. The last one's are kept, since two passes meet there."""
        return (
            self._last
            if part.stop == len(self)
            else (self.witness(part, False), self.moves_in(part))
        )

    @cached_property
    def _last(self) -> tuple[Evidence, Indices]:
        return self.witness(self.stretches[-1], False), self.moves_in(self.stretches[-1])

    def moves_in(self, part: slice) -> Indices:
        given, first = self.move_of_step, self.first_step
        size = part.stop - part.start
        moves = np.zeros(size, np.int32) if given is None else given[part].astype(np.int32)
        moves[first[slice(*first.searchsorted((part.start, part.stop)))] - part.start] = BEGINS
        return moves


def symbol_witness(chances: Any, codes: Integers) -> Witness:
    """From a dense or sparse array [symbol, state]. MISSING picks an added last row of ones."""

    def witness(part: slice, as_logs: bool) -> Evidence:
        seen, rows = codes[part], chances
        if not isinstance(rows, np.ndarray):
            used, places = np.unique(seen, return_inverse=True)
            rows, seen = rows[used.clip(0)].toarray(), np.where(seen == MISSING, MISSING, places)
        table = np.ones((len(rows) + 1, rows.shape[1]))
        if as_logs:
            table[:-1] = rows
            with np.errstate(divide="ignore"):
                np.log(table, out=table)
        else:
            table[:-1] = np.where(rows > 0, np.maximum(rows, FAINTEST), 0)
        return Evidence(table, frozen(seen, np.int32), np.empty(0))

    return witness
