"""Communicating classes, recurrence and periods, and the checks that every analysis starts with.

The classes are the strongly connected components, and the closed ones are recurrent. All of this
follows from the graph, with no tolerance.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from markovkit.bounds.timed import Timed
from markovkit.chains.results import ByState, frame_of
from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.models.build.coerce import start_distribution
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, offsets_from
from markovkit.numerics.graph.traversal import components_of, periods_and_phases, rows_of
from markovkit.numerics.read_only import kept

if TYPE_CHECKING:
    import polars as pl


class StateClass(NamedTuple):
    """The class of one state. The period is 0 if the chain can never come back."""

    number: int
    recurrent: bool
    period: int


class Groups(Sequence[list[Any]]):
    """Lists of states, each named only when it is asked for."""

    def __init__(self, states: Names, labels: Indices, numbers: range) -> None:
        self._states, self._numbers = states, numbers
        self._order = np.argsort(labels, kind="stable")
        self._first = offsets_from(np.bincount(labels))

    def positions(self, at: int) -> Integers:
        number = self._numbers[at]
        return self._order[self._first[number] : self._first[number + 1]]

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        return self._states.take(self.positions(at))

    def __len__(self) -> int:
        return len(self._numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        shown = [Names(self[at]) for at in range(min(len(self), 6))]
        return f"[{listing(shown, len(self))}]"


class Classification(ByState):
    """Recurrent classes are numbered first, and each kind in the order of its first state.

    `values` has each state's class, `periods` each class's period, and `representatives` its first
    state.
    """

    def __init__(self, chain: Model) -> None:
        (self.matrix, self.speed), self.states = uniform_steps(chain), chain.states
        self._rows = rows = rows_of(self.matrix)
        components = components_of(rows)
        labels, is_left = components.labels(rows.n_states), np.zeros(components.n_components, bool)
        if components.n_components > 1:
            sources = labels.repeat(np.diff(self.matrix.indptr))
            is_left[sources[sources != labels[self.matrix.indices]]] = True
        representatives = np.minimum.reduceat(components.states, components.first[:-1])
        order = np.lexsort((representatives, is_left))
        self.values: Indices = np.argsort(order).astype(np.int32)[labels]
        self.representatives: Indices = representatives[order]
        self.n_recurrent = int(np.count_nonzero(~is_left))
        self.is_recurrent: Mask = self.values < self.n_recurrent
        self.__post_init__()

    @kept
    def _periods_and_phases(self) -> tuple[Indices, Indices]:
        return periods_and_phases(self._rows, self.values)

    @property
    def periods(self) -> Indices:
        return self._periods_and_phases[0]

    @property
    def phases(self) -> Indices:
        """Each state's place in its class's period. A step adds one to it."""
        return self._periods_and_phases[1]

    @cached_property
    def classes(self) -> Groups:
        return Groups(self.states, self.values, range(len(self.representatives)))

    @cached_property
    def recurrent_classes(self) -> Groups:
        return Groups(self.states, self.values, range(self.n_recurrent))

    @cached_property
    def transient_classes(self) -> Groups:
        return Groups(self.states, self.values, range(self.n_recurrent, len(self.representatives)))

    @property
    def is_absorbing(self) -> Mask:
        alone: Mask = np.bincount(self.values)[self.values] == 1
        return self.is_recurrent & alone

    @property
    def recurrent(self) -> list[Any]:
        return self._named(self.is_recurrent)

    @property
    def transient(self) -> list[Any]:
        return self._named(~self.is_recurrent)

    @property
    def absorbing(self) -> list[Any]:
        return self._named(self.is_absorbing)

    @property
    def is_irreducible(self) -> bool:
        return len(self.representatives) == 1

    @property
    def is_aperiodic(self) -> bool:
        """Whether every recurrent class has period 1, so that the distribution has a limit."""
        return bool((self.periods[: self.n_recurrent] == 1).all())

    def _named(self, mask: Mask) -> list[Any]:
        return self.states.take(np.flatnonzero(mask))

    def __getitem__(self, state: Any) -> StateClass:
        number = int(self.values[self.states.index(state)])
        return StateClass(number, number < self.n_recurrent, int(self.periods[number]))

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each state."""
        columns = {"class": self.values, "recurrent": self.is_recurrent}
        return frame_of(self.states, columns | {"period": self.periods[self.values]})

    def __str__(self) -> str:
        if self.is_irreducible:
            period = "aperiodic" if self.is_aperiodic else f"period {self.periods[0]:,}"
            return f"irreducible, {period}"
        closed, transient = self.n_recurrent, int(np.count_nonzero(~self.is_recurrent))
        return (
            f"{closed:,} recurrent class{'es' * (closed != 1)}, "
            f"{transient:,} transient state{'s' * (transient != 1)}"
        )

    def _repr_html_(self) -> str:
        return notebook_table(self, ({"state": s, **self[s]._asdict()} for s in self.states))

    def __repr__(self) -> str:
        return f"<Classification: {self}>"


def classify(chain: Model) -> Classification:
    """The communicating classes, which of them are recurrent, and their periods."""
    return Classification(chain)


def check_chain(chain: Model) -> None:
    refuse_hidden(chain, "Chain analysis")
    if not isinstance(chain, Model):
        raise ModelError(f"Expected a chain, not {chain!r:.60}. Make one with mk.Chain or mk.read.")
    chain._require_chances("Chain analysis")
    if chain.actions:
        raise ModelError(
            "This model has actions, so it is a chain only once a policy is fixed. "
            "Analyse mdp.follow(policy), or pass --policy."
        )


def transition_matrix(chain: Model) -> Any:
    """A sorted CSR array [state, next state], in which a terminal state stays where it is."""
    return uniform_steps(chain)[0]


def uniform_steps(chain: Model) -> tuple[Any, float]:
    """That matrix, and its steps in a unit of time. Rates and durations are uniformised."""
    from scipy.sparse import diags_array

    check_chain(chain)
    pairs, speed = Timed(chain).uniformised() if chain.is_timed else (chain.pairs, 1.0)
    matrix = pairs.matrix()
    return matrix + diags_array(chain.terminal * 1.0) if chain.terminal.any() else matrix, speed


def start_of(chain: Model, start: Any) -> Floats:
    check_chain(chain)
    if start is not None:
        return start_distribution(start, chain.states, chain.labels)
    if chain.start is None:
        raise ModelError(
            "The answer depends on where the chain starts, and the model does not say. "
            f"Give start= (--start): a state such as {chain.states[0]!r}, or weights."
        )
    return chain.start
