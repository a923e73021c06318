"""How often each transition was seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.log import Log
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.tallies import Tally, tally
from markovkit.tables.name_columns import name_column, take

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class Counts:
    """`counts[state, next_state]` is a number, and `counts.after(state)` maps names to numbers.

    In a log with actions they are `counts[state, action, next_state]` and `after(state, action)`.
    """

    states: Names
    actions: Names
    tally: Tally  # a row for each state or, with actions, for each cell of `pairs`
    pairs: Tally | None  # [state, action]

    __iter__ = None  # or Python would try counts[0], counts[1] and so on

    @classmethod
    def of(cls, log: Log) -> "Counts":
        size = len(log.states)
        pairs, rows = (None, log.state) if log.action is None else log.pairs(log.state)
        shape = size if pairs is None else len(pairs.counts), size
        return cls(log.states, log.actions, tally(rows, log.next_state, shape, log.weight), pairs)

    @cached_property
    def state_of_row(self) -> Indices:
        each = np.arange(len(self.states), dtype=np.int32)
        return each if self.pairs is None else self.pairs.rows()

    @cached_property
    def trials(self) -> Offsets:
        """The steps that were seen in each row."""
        return self.tally.row_sums()

    def cells_of(self, log: Log) -> Indices:
        """The cell of `tally` in which each row of the log was counted, or -1."""
        if self.pairs is None or log.action is None:
            return self.tally.cells(log.state, log.next_state)
        return self.tally.cells(self.pairs.cells(log.state, log.action), log.next_state)

    @cached_property
    def departures(self) -> Offsets:
        """The steps that were seen from each state."""
        return self.trials if self.pairs is None else self.pairs.row_sums()

    @property
    def habit(self) -> Floats:
        """In a log with actions, each tried pair's share of its state's steps."""
        return self.trials / self.departures[self.state_of_row]

    @property
    def matrix(self) -> Any:
        """A SciPy CSR array [state, next state] or, with actions, [tried pair, next state]."""
        from scipy.sparse import csr_array

        shape = len(self.state_of_row), len(self.states)
        first_cell, columns, counts = self.tally
        return csr_array((counts, columns, first_cell), shape=shape, copy=True)

    def toarray(self) -> Offsets:
        """[state, next state], or [state, action, next state]."""
        if self.pairs is None:
            return np.asarray(self.matrix.toarray())
        dense = np.zeros((len(self.states), len(self.actions), len(self.states)), np.int64)
        dense[self.state_of_row, self.pairs.columns] = self.matrix.toarray()
        return dense

    def after(self, *given: Any) -> dict[Any, int]:
        """What followed a state, or a state and an action, and how often."""
        if (row := self._row(given)) < 0:
            return {}
        first_cell, columns, counts = self.tally
        cells = slice(first_cell[row], first_cell[row + 1])
        return dict(zip(self.states.take(columns[cells]), counts[cells].tolist(), strict=True))

    def trials_of(self, *given: Any) -> int:
        """The steps that were seen from a state, or a state and an action."""
        row = self._row(given)
        return int(self.trials[row]) if row >= 0 else 0

    def to_frame(self) -> "pl.DataFrame":
        """A row for each transition that was seen: state, any action, next_state and count."""
        import polars as pl

        names = name_column("state", self.states)
        targets = take(names, self.tally.columns).alias("next_state")
        counts = pl.Series("count", self.tally.counts)
        rows = self.tally.rows()
        given = [take(names, self.state_of_row[rows])]
        if self.pairs is not None:
            given.append(name_column("action", self.actions, self.pairs.columns[rows]))
        return pl.DataFrame([*given, targets, counts])

    def _row(self, given: tuple[Any, ...]) -> int:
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

    def __getitem__(self, transition: tuple[Any, ...]) -> int:
        row = self._row(transition[:-1] if isinstance(transition, tuple) else ())
        cell = self.tally.cells(np.array([row]), np.array([self.states.index(transition[-1])]))[0]
        return int(self.tally.counts[cell]) if cell >= 0 else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.toarray(), dtype)

    def __repr__(self) -> str:
        steps, kinds = int(self.departures.sum()), len(self.tally.counts)
        return f"<Counts: {steps:,} steps of {kinds:,} kinds among the states {self.states}>"
