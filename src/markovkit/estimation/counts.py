"""How often each transition was seen, and Clopper-Pearson intervals for its probability.

Clopper and Pearson 1934, The use of confidence or fiducial limits. Under sampling weights, ours
are taken at the effective sample size. They are made to hold together by Bonferroni's inequality.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.counting import SparseCounts, count_pairs
from markovkit.estimation.higher_order import possible_steps
from markovkit.estimation.log import UNKNOWN, Log
from markovkit.estimation.matching import matched
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, gather_ranges, row_indices
from markovkit.numerics.read_only import ReadOnly, kept
from markovkit.simulation.intervals import checked_confidence
from markovkit.tables.name_columns import name_column, state_columns

if TYPE_CHECKING:
    import polars as pl

_MOST_CELLS = 50_000_000  # pairs times states, of limits that hold together


@dataclass(frozen=True, eq=False, repr=False)
class Counts(ReadOnly):
    """`counts[state, next_state]` is a number, and `counts.after(state)` maps names to numbers.

    In a log with actions they are `counts[state, action, next_state]` and `after(state, action)`.
    """

    states: Names
    actions: Names
    tally: SparseCounts  # a row for each state or, with actions, for each cell of `pairs`
    pairs: SparseCounts | None  # [state, action]
    steps: int  # that were observed
    effective: Floats | None = None  # under sampling weights, Kish's sample size of each row

    __iter__ = None  # or Python would try counts[0], counts[1] and so on

    @classmethod
    def of(cls, log: Log) -> "Counts":
        size = len(log.states)
        pairs, rows = (None, log.state) if log.action is None else log.pairs(log.state)
        shape = size if pairs is None else len(pairs.counts), size
        seen = count_pairs(rows, log.next_state, shape, log.mass)
        if log.sampling_weight is None:
            return cls(log.states, log.actions, seen, pairs, int(seen.counts.sum()))
        is_step = log.next_state != UNKNOWN
        shares = log.sampling_weight[is_step] / seen.row_sums()[rows[is_step]]
        squares = np.bincount(rows[is_step], shares**2, shape[0])
        effective = np.divide(1, squares, out=np.zeros(shape[0]), where=squares > 0)
        return cls(log.states, log.actions, seen, pairs, len(shares), effective)

    @kept
    def state_of_row(self) -> Indices:
        each = np.arange(len(self.states), dtype=np.int32)
        return each if self.pairs is None else self.pairs.rows()

    @kept
    def trials(self) -> NDArray[Any]:
        """The steps that were seen in each row."""
        return self.tally.row_sums()

    def cells_of(self, log: Log) -> Indices:
        """The cell of `tally` in which each row of the log was counted, or -1."""
        if self.pairs is None or log.action is None:
            return self.tally.cells(log.state, log.next_state)
        return self.tally.cells(self.pairs.cells(log.state, log.action), log.next_state)

    @kept
    def departures(self) -> NDArray[Any]:
        """The steps that were seen from each state."""
        return self.trials if self.pairs is None else self.pairs.row_sums()

    @property
    def behaviour_probs(self) -> Floats:
        """In a log with actions, each tried pair's share of its state's steps."""
        return np.asarray(self.trials / self.departures[self.state_of_row])

    @property
    def matrix(self) -> Any:
        """A SciPy CSR array [state, next state] or, with actions, [tried pair, next state]."""
        from scipy.sparse import csr_array

        shape = len(self.state_of_row), len(self.states)
        first_cell, columns, counts = self.tally
        return csr_array((counts, columns, first_cell), shape=shape, copy=True)

    def toarray(self) -> NDArray[Any]:
        """[state, next state], or [state, action, next state]."""
        if self.pairs is None:
            return np.asarray(self.matrix.toarray())
        shape = len(self.states), len(self.actions), len(self.states)
        dense = np.zeros(shape, self.tally.counts.dtype)
        dense[self.state_of_row, self.pairs.columns] = self.matrix.toarray()
        return dense

    def after(self, *given: Any) -> dict[Any, float]:
        """What followed a state, or a state and an action, and how often."""
        if (row := self.row_of(given)) < 0:
            return {}
        first_cell, columns, counts = self.tally
        cells = slice(first_cell[row], first_cell[row + 1])
        return dict(zip(self.states.take(columns[cells]), counts[cells].tolist(), strict=True))

    def to_frame(self) -> "pl.DataFrame":
        """A row for each transition that was seen: state, any action, next_state and count."""
        import polars as pl

        targets = name_column("next_state", self.states, self.tally.columns)
        counts = pl.Series("count", self.tally.counts)
        rows = self.tally.rows()
        given = state_columns(self.states, self.state_of_row[rows])
        if self.pairs is not None:
            given.append(name_column("action", self.actions, self.pairs.columns[rows]))
        return pl.DataFrame([*given, targets, counts])

    def row_of(self, given: tuple[Any, ...]) -> int:
        """-1 for a pair that was never tried."""
        if self.pairs is None and len(given) == 1:
            return self.states.index(given[0])
        if self.pairs is None:
            raise ModelError("Name a state and a next state, as in ['a', 'b'], or after('a').")
        if len(given) != 2:
            raise ModelError(
                "The log has actions, so name one, as in ['a', 'go', 'b'] or after('a', 'go'). "
                "To pool them, fit with action=False."
            )
        state, action = self.states.index(given[0]), self.actions.index(given[1])
        return int(self.pairs.cells(np.array([state]), np.array([action]))[0])

    def __getitem__(self, transition: tuple[Any, ...]) -> Any:
        row = self.row_of(transition[:-1] if isinstance(transition, tuple) else ())
        cell = self.tally.cells(np.array([row]), np.array([self.states.index(transition[-1])]))[0]
        return self.tally.counts[cell].item() if cell >= 0 else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.toarray(), dtype)

    def __repr__(self) -> str:
        steps, kinds = self.steps, len(self.tally.counts)
        return f"<Counts: {steps:,} steps of {kinds:,} kinds among the states {self.states}>"


class Interval(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True, eq=False)
class Intervals(ReadOnly):
    """Indexed as the counts are, it gives (lower, upper), if the count is 0 too."""

    counts: Counts
    confidence: float
    terminal: Mask  # of the fit's states
    order: int

    __iter__ = None

    def __post_init__(self) -> None:
        checked_confidence(self.confidence)
        super().__post_init__()

    @property
    def lower(self) -> Floats:
        """A dense array, in the shape of `counts.toarray()`."""
        return self._dense()[0]

    @property
    def upper(self) -> Floats:
        """A dense array, in the shape of `counts.toarray()`."""
        return self._dense()[1]

    @property
    def upper_if_never_seen(self) -> Floats:
        """For each state, or tried pair, the upper limit of a transition never seen from it."""
        return self._limits(np.zeros(1), np.arange(len(self.counts.trials)))[1]

    def to_frame(self) -> "pl.DataFrame":
        """A row for each transition that was seen, with its share of its row."""
        seen, rows = self.counts.tally.counts, self.counts.tally.rows()
        lower, upper = self._limits(seen, rows)
        return self.counts.to_frame().with_columns(
            probability=seen / self.counts.trials[rows], lower=lower, upper=upper
        )

    def together(self, model: Model) -> tuple[Floats, Floats]:
        """Dense limits [pair, next state] for a model, so wide that all hold at once.

        A move that was never seen may have some chance, and a pair that was never tried any. The
        risk is split among all that the log tried, so a model may be picked after seeing the log.
        """
        counts, (states, rows) = self.counts, matched(model, self.counts, self.terminal)
        if len(rows) * len(states) > _MOST_CELLS:
            raise ModelError(
                f"Any of {len(rows):,} pairs may lead to any of {len(states):,} states, which "
                f"makes over {_MOST_CELLS:,} intervals. Fit fewer states, or doubt only the moves "
                "that were seen, with mk.Uncertainty(total_variation=0.1) or relative=."
            )
        may_follow, n_next = possible_steps(counts.states, self.terminal, self.order)
        n_rows = np.count_nonzero((counts.trials > 0) & ~self.terminal[counts.state_of_row])
        among = max(int(n_rows) * n_next, 1)
        owners = model.pairs.state_of_pair()
        may_follow = may_follow[states][:, states] & ~model.terminal[:, None]
        upper = may_follow[owners] * self._limits(np.zeros(1), rows, among)[1][:, None]
        pairs = np.flatnonzero((rows >= 0) & ~model.terminal[owners])
        cells, first = gather_ranges(counts.tally.first_cell, rows[pairs])
        pairs, lower = pairs[row_indices(first)], np.zeros(upper.shape)
        seen = pairs, np.argsort(states)[counts.tally.columns[cells]]
        lower[seen], upper[seen] = self._limits(counts.tally.counts[cells], rows[pairs], among)
        return lower, upper

    def __getitem__(self, transition: tuple[Any, ...]) -> Interval:
        seen, row = self.counts[transition], self.counts.row_of(transition[:-1])
        return Interval(*(limit.item() for limit in self._limits(seen, np.array([row]))))

    def _dense(self) -> tuple[Floats, Floats]:
        counts = self.counts
        rows = np.arange(len(counts.trials))
        if counts.pairs is not None:
            rows = np.full((len(counts.states), len(counts.actions)), -1)
            rows[counts.state_of_row, counts.pairs.columns] = np.arange(len(counts.trials))
        return self._limits(counts.toarray(), rows[..., None])

    def _limits(self, seen: Any, rows: Integers, among: int = 1) -> tuple[Floats, Floats]:
        """For counts in these rows, of which -1 was never tried. So many share the risk."""
        from scipy.special import betainccinv, betaincinv

        trials = np.append(self.counts.trials, 0)[rows]
        if self.counts.effective is not None:
            size = np.append(self.counts.effective, 0)[rows]
            seen, trials = size * (seen / np.where(trials > 0, trials, 1)), size
        # The inverses are slow, and a large sparse log repeats a few small counts.
        pairs, which = np.unique(seen + 1j * (trials - seen), return_inverse=True)
        hits, misses, tail = pairs.real, pairs.imag, (1 - self.confidence) / (2 * among)
        lower = np.where(hits > 0, betaincinv(hits.clip(1e-300), misses + 1, tail), 0.0)
        upper = np.where(misses > 0, betainccinv(hits + 1, misses.clip(1e-300), tail), 1.0)
        return lower[which], upper[which]
