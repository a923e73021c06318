"""What `fit` returns with `time=`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.estimation.counts import Interval
from markovkit.estimation.log import Log
from markovkit.estimation.rates.maximum import Peak, Surface, limits
from markovkit.estimation.refusing import Refusing
from markovkit.models.mdp import Chain
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.read_only import ReadOnly
from markovkit.simulation.intervals import checked_confidence
from markovkit.tables.name_columns import name_column, state_columns

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class Rates(ReadOnly):
    """The generator, by name: `[state, next_state]`. The diagonal is minus the rest of its row."""

    states: Names
    matrix: Floats

    __iter__ = None

    def __getitem__(self, move: tuple[Any, Any]) -> float:
        return float(self.matrix[_cell(self.states, move)])

    def toarray(self) -> Floats:
        return self.matrix.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.toarray(), dtype)

    def __repr__(self) -> str:
        return f"<Rates among the states {self.states}:\n{self.matrix}>"


@dataclass(frozen=True, eq=False, repr=False)
class RateIntervals(ReadOnly):
    """`[state, next_state]` gives (lower, upper), or (0, 0) for a move that is not allowed."""

    fit: "RateFit"
    confidence: float
    lower: Floats  # [state, next state], with 0 on the diagonal
    upper: Floats

    __iter__ = None

    def __getitem__(self, move: tuple[Any, Any]) -> Interval:
        cell = _cell(self.fit.states, move)
        if cell[0] == cell[1]:
            raise ModelError("Staying has no rate, and so no interval. Name two different states.")
        return Interval(float(self.lower[cell]), float(self.upper[cell]))

    def to_frame(self) -> "pl.DataFrame":
        """A row for each move that is allowed: state, next_state, rate, lower and upper."""
        import polars as pl

        states, cells = self.fit.states, self.fit._cells
        return pl.select(
            *state_columns(states, cells[0]),
            name_column("next_state", states, cells[1]),
            rate=self.fit.rates.matrix[cells],
            lower=self.lower[cells],
            upper=self.upper[cells],
        )

    def __repr__(self) -> str:
        return f"<RateIntervals: {100 * self.confidence:g}%, among the states {self.fit.states}>"


@dataclass(frozen=True, eq=False, repr=False)
class RateFit(ReadOnly, Refusing):
    """The likeliest rates of a continuous-time chain, given the states seen at visits."""

    log: Log
    _ends: Mask
    _surface: Surface
    _peak: Peak
    _in_doubt: bool  # whether the moves were only seen, and not said to exist
    log_likelihood: float  # given each episode's first visit
    unit: str | None  # of time, where the log has dates
    reading: str  # what each column was taken for, and the notes, in lines
    notes: tuple[str, ...]
    _limits: dict[float, tuple[Floats, Floats]] = field(default_factory=dict)  # by confidence

    @property
    def states(self) -> Names:
        return self.log.states

    @property
    def terminal(self) -> list[Any]:
        return self.states.take(np.flatnonzero(self._ends))

    @property
    def allowed(self) -> list[tuple[Any, Any]]:
        """The moves whose rates were fitted."""
        return list(zip(*map(self.states.take, self._cells), strict=True))

    @cached_property
    def rates(self) -> Rates:
        matrix = self._square(self._surface.rates(self._peak.point))
        return Rates(self.states, matrix - np.diag(matrix.sum(axis=1)))

    @cached_property
    def model(self) -> Chain:
        """A chain with these rates, which starts as the episodes did."""
        ends, start = self._ends, self.log.start
        return Chain(self.rates.matrix, rates=True, states=self.states, terminal=ends, start=start)

    def intervals(self, confidence: float = 0.95) -> RateIntervals:
        """An interval for each rate. They are asymptotic: right when moves are many."""
        checked_confidence(confidence)
        if (found := self._limits.get(confidence)) is None:
            found = limits(self._surface, self._peak, confidence, self._in_doubt)
            self._limits[confidence] = found
        return RateIntervals(self, confidence, *map(self._square, found))

    def to_frame(self, confidence: float = 0.95) -> "pl.DataFrame":
        """Each move that is allowed, with its rate and interval."""
        return self.intervals(confidence).to_frame()

    @property
    def _cells(self) -> tuple[Any, Any]:
        return self._surface.likelihood.sources, self._surface.likelihood.targets

    def _square(self, of_move: Floats) -> Floats:
        matrix = np.zeros((len(self.states), len(self.states)))
        matrix[self._cells] = of_move
        return matrix

    def refuse(self, task: str) -> NoReturn:
        raise ModelError(
            f"{task} needs a fit of steps, and this is one of rates, made with time=. Use its "
            "model or to_frame(), or fit again with sort_by= in place of time=."
        )

    def _repr_html_(self) -> str:
        return notebook_table(self, self.to_frame().iter_rows(named=True), self.reading)

    def __repr__(self) -> str:
        count = len(self._cells[0])
        return (
            f"<RateFit: {len(self.log.state):,} visits, {len(self.states):,} states, "
            f"{count} rate{'s' * (count != 1)}, log-likelihood {self.log_likelihood:.4f}>"
        )


def _cell(states: Names, move: Any) -> tuple[int, int]:
    if not (isinstance(move, tuple) and len(move) == 2):
        raise ModelError("Name a state and a next state, as in ['a', 'b'].")
    return states.index(move[0]), states.index(move[1])
