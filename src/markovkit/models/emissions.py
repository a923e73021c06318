"""The observation model O(o | a, s'), stored and checked as transitions are.

An HMM's is that of a single action.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.coerce import aligned, as_array, axis_labels, is_mapping, is_sparse
from markovkit.models.build.validation import stochastic_rows
from markovkit.models.mdp import MDP
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.numerics.arrays import (
    Floats,
    Indices,
    Integers,
    Mask,
    Offsets,
    frozen,
    gather_ranges,
    row_indices,
)

_WHAT = "the observations"
_MOST_DENSE = 1 << 16


class Sightings(NamedTuple):
    """Every outcome of every pair, with each observation that can follow it."""

    first: Offsets  # of each outcome
    cells: list[Integers]  # the action, state, next state and observation of each
    probabilities: Floats  # given the outcome


class Emissions(NamedTuple):
    """Compressed rows. Row `action * n_states + next_state` holds what may be seen there."""

    first: Offsets
    observations: Indices  # rising within a row
    probabilities: Floats  # positive

    @classmethod
    def of(cls, *arrays: Any) -> "Emissions":
        return cls(*map(frozen, arrays, (np.int64, np.int32, np.float64)))

    def by_symbol(self, states: int, observations: int) -> Any:
        """[action * observations + observation, state], dense if that is small."""
        from scipy.sparse import csr_array

        action, state = np.divmod(row_indices(self.first).astype(np.int64), states)
        shape = (len(self.first) - 1) // states * observations, states
        cells = action * observations + self.observations, state
        table = csr_array((self.probabilities, cells), shape)
        return table.toarray() if shape[0] * states <= _MOST_DENSE else table

    def rows_after(self, mdp: MDP) -> Offsets:
        """The row that follows each outcome of each pair."""
        outcomes, first = mdp.pairs.outcomes_of(np.arange(mdp.pairs.n_pairs))
        actions = np.repeat(mdp.action_of_pair.astype(np.int64), np.diff(first))
        return actions * len(mdp.states) + mdp.pairs.targets[outcomes]

    def sightings(self, mdp: MDP) -> Sightings:
        """For an MDP whose pairs have rows of their own, in order."""
        entries, first = gather_ranges(self.first, self.rows_after(mdp))
        outcomes = row_indices(first)
        cells = [*(axis[outcomes] for axis in outcome_cells(mdp)), self.observations[entries]]
        return Sightings(first, cells, self.probabilities[entries])


def outcome_cells(mdp: MDP) -> list[Integers]:
    """The action, state and next state of each outcome, where pairs have rows of their own."""
    pair = row_indices(mdp.pairs.first_outcome)
    return [mdp.action_of_pair[pair], mdp.pairs.state_of_pair()[pair], mdp.pairs.targets]


def read_emissions(given: Any, mdp: Model, names: Iterable[Any] | None) -> tuple[Emissions, Names]:
    """Unchecked rows from arrays, and the names of the observations."""
    from scipy.sparse import csr_array, vstack

    matrices = _one_for_each_action(given, mdp) if mdp.actions else [given]
    if names is None and (axes := axis_labels(matrices[0])):
        names = axes[-1]
    known = None if names is None else Names.checked(names, "observation")
    arrays = [
        aligned(matrix, [mdp.states, known], _WHAT)
        if axis_labels(matrix)
        else as_array(matrix, _WHAT)
        for matrix in matrices
    ]
    for action, array in enumerate(arrays):
        if array.ndim != 2 or array.shape != (len(mdp.states), arrays[0].shape[-1]):
            whose = f"of action {mdp.actions[action]!r} " if mdp.actions else ""
            raise _wrong_shape(f"{whose}have shape {array.shape}", mdp)
    count = arrays[0].shape[1]
    if known is not None and len(known) != count:
        raise ModelError(
            f"names= has {len(known)} names, but there are {count} observations. Give one for each."
        )
    rows = vstack([csr_array(array) for array in arrays], format="csr").copy()
    rows.sum_duplicates()
    emissions = Emissions.of(rows.indptr, rows.indices, rows.data)
    return emissions, known or Names(range(count), "observation")


def _one_for_each_action(given: Any, mdp: Model) -> list[Any]:
    count = len(mdp.actions)
    if is_mapping(given):
        if given.keys() != set(mdp.actions):
            raise ModelError(
                f"The observations are for {listing(list(given))}, but the actions are "
                f"{listing(mdp.actions)}. Give a matrix for each action."
            )
        return [given[action] for action in mdp.actions]
    if axis_labels(given):
        return [given] * count
    if not (isinstance(given, list | tuple) and given and as_array(given[0], _WHAT).ndim == 2):
        given = as_array(given, _WHAT)
        if given.ndim == 2:
            return [given] * count
        if given.ndim != 3 or given.shape[:2] != (count, len(mdp.states)):
            raise _wrong_shape(f"have shape {given.shape}", mdp)
        if is_sparse(given):
            rows, size = given.reshape((-1, given.shape[2])).tocsr(), given.shape[1]
            return [rows[action * size : (action + 1) * size] for action in range(count)]
    if len(given) != count:
        raise _wrong_shape(f"are a list of {len(given)}", mdp)
    return list(given)


def _wrong_shape(problem: str, mdp: Model) -> ModelError:
    if not mdp.actions:
        return ModelError(
            f"The observations {problem}, but should be [state, observation], with "
            f"{len(mdp.states)} states. For measurements, give mk.Gaussian(means, deviations)."
        )
    return ModelError(
        f"The observations {problem}, but should be [action, next state, observation], with "
        f"{len(mdp.actions)} actions and {len(mdp.states)} states."
    )


def checked_emissions(
    rows: Emissions,
    mdp: Model,
    names: Names,
    normalize: bool = False,
    locate: Callable[[int], str] | None = None,
) -> Emissions:
    """Rows of their own that sum to one, without impossible observations."""

    def error(given: Floats, are_bad: Mask) -> ModelError:
        row, *more = np.flatnonzero(are_bad).tolist()
        lead = "The" if locate is None else f"{locate(row)}: the"
        fault = _row_fault(rows._replace(probabilities=given), row, mdp, names)
        others = f" {len(more) + 1:,} rows are wrong in all." * bool(more)
        return ModelError(f"{lead} {fault}.{others}")

    return Emissions.of(*stochastic_rows(rows, len(names), error, normalize)[0])


def _row_fault(rows: Emissions, row: int, mdp: Model, names: Names) -> str:
    action, state = divmod(row, len(mdp.states))
    how = f"after action {mdp.actions[action]!r} leads to" if mdp.actions else "in"
    place = f"{how} state {mdp.states[state]!r}"
    entries = slice(rows.first[row], rows.first[row + 1])
    given = rows.probabilities[entries]
    if len(bad := np.flatnonzero(~np.isfinite(given) | (given < 0))):
        seen = names[rows.observations[entries][bad[0]]]
        return (
            f"probability of observation {seen!r} {place} is {given[bad[0]]:g}. "
            "Give a number from 0 to 1"
        )
    total = sum(given.tolist())
    rescale = "Correct them, or if they are counts or rounded, pass normalize=True (--normalize)"
    remedy = rescale if total else "Say what is seen there"
    return f"probabilities of the observations {place} sum to {total:.9g}, not 1. {remedy}"
