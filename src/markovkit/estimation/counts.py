"""How often each transition was seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.log import Log
from markovkit.models.names import Names
from markovkit.numerics.arrays import Offsets
from markovkit.numerics.tallies import Tally, tally
from markovkit.tables.writing import name_column, take

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class Counts:
    """`counts[state, next_state]` is a number, and `counts.after(state)` maps names to numbers."""

    states: Names
    tally: Tally

    __iter__ = None  # or Python would try counts[0], counts[1] and so on

    @classmethod
    def of(cls, log: Log) -> "Counts":
        size = len(log.states)
        return cls(log.states, tally(log.state, log.next_state, (size, size), log.weight))

    @cached_property
    def departures(self) -> Offsets:
        """The steps that were seen from each state."""
        return self.tally.row_sums()

    @property
    def matrix(self) -> Any:
        """A SciPy CSR array [state, next state]."""
        from scipy.sparse import csr_array

        return csr_array(self.tally[::-1], shape=(len(self.states),) * 2, copy=True)

    def toarray(self) -> Offsets:
        return np.asarray(self.matrix.toarray())

    def after(self, state: Any) -> dict[Any, int]:
        """What followed a state, and how often."""
        row = self.states.index(state)
        cells = range(*self.tally.first_cell[row : row + 2])
        return {self.states[self.tally.columns[at]]: int(self.tally.counts[at]) for at in cells}

    def to_frame(self) -> "pl.DataFrame":
        """A row for each transition that was seen: state, next_state and count."""
        import polars as pl

        names = name_column("state", self.states)
        targets = take(names, self.tally.columns).alias("next_state")
        counts = pl.Series("count", self.tally.counts)
        return pl.DataFrame([take(names, self.tally.rows()), targets, counts])

    def __getitem__(self, transition: tuple[Any, Any]) -> int:
        if not (isinstance(transition, tuple) and len(transition) == 2):
            raise ModelError("Name a state and a next state, as in ['a', 'b'].")
        row, column = (np.array([self.states.index(name)]) for name in transition)
        cell = self.tally.cells(row, column)[0]
        return int(self.tally.counts[cell]) if cell >= 0 else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.toarray(), dtype)

    def __repr__(self) -> str:
        steps, kinds = int(self.departures.sum()), len(self.tally.counts)
        return f"<Counts: {steps:,} steps of {kinds:,} kinds among the states {self.states}>"
