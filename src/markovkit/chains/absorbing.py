"""In which recurrent class a chain ends, and how soon."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.chains.classes import classify
from markovkit.chains.equilibrium import recurrent_class
from markovkit.chains.hitting import hitting_probability, hitting_time
from markovkit.chains.inputs import start_of
from markovkit.chains.results import BoundedValues, frame_of
from markovkit.chains.visits import class_probabilities
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats

if TYPE_CHECKING:
    import polars as pl

_MOST_CLASSES, _MOST_CELLS = 2000, 50_000_000


class Absorption:
    """Each part is worked out when it is asked for. A class goes by the name of its first state."""

    __iter__ = None  # or Python would try the states 0, 1, 2 and so on

    def __init__(self, chain: Model) -> None:
        self._chain, self.classification = chain, classify(chain)
        self.classes = self.classification.recurrent_classes

    @cached_property
    def time(self) -> BoundedValues:
        """From each state, the mean steps until a recurrent class is entered."""
        return hitting_time(self._chain, self.classification.is_recurrent)

    def into(self, state: Any) -> BoundedValues:
        """From each state, the chance of ending in the class of this recurrent one."""
        return self._into(recurrent_class(self.classification, state))

    def _into(self, number: int) -> BoundedValues:
        return hitting_probability(self._chain, self.classification.values == number)

    def __getitem__(self, start: Any) -> dict[Any, float]:
        """From one start, the chance of ending in each class."""
        chances = class_probabilities(self.classification, start_of(self._chain, start))
        leaders = (self._chain.states[at] for at in self.classification.leaders.tolist())
        return dict(zip(leaders, chances.tolist(), strict=False))

    @cached_property
    def values(self) -> Floats:
        """The chances [state, recurrent class]."""
        count = len(self.classes)
        if count > _MOST_CLASSES or count * len(self._chain.states) > _MOST_CELLS:
            raise ModelError(
                f"A table for {count:,} classes is too large: the limits are {_MOST_CLASSES:,} "
                f"classes and {_MOST_CELLS:,} cells. Use result[start] or result.into(state)."
            )
        return np.column_stack([self._into(number).values for number in range(count)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each state and each class that it may end in."""
        from markovkit.tables.writing import name_column

        states, (rows, classes) = self._chain.states, np.nonzero(self.values)
        into = name_column("into", states, self.classification.leaders[classes])
        return frame_of(states, {"into": into, "probability": self.values[rows, classes]}, rows)

    def __repr__(self) -> str:
        return f"<Absorption: {self.classification}>"


def absorption(chain: Model) -> Absorption:
    """The chance of ending in each recurrent class, and the mean time until one is entered."""
    return Absorption(chain)
