"""Small operations on the square SciPy CSR array of a chain."""

from typing import Any

import numpy as np

from markovkit.numerics.arrays import Integers, Mask, group_of_each
from markovkit.numerics.components import Components, strong_components
from markovkit.numerics.graph import Graph
from markovkit.numerics.pairs import Pairs


def rows_of(matrix: Any) -> Pairs:
    """The matrix as kernels read it."""
    return Pairs.of(matrix.indptr, matrix.indices, matrix.data)


def without_diagonal(matrix: Any) -> Any:
    moves = matrix.copy()
    moves.data[moves.indices == group_of_each(moves.indptr)] = 0
    moves.eliminate_zeros()
    moves.sort_indices()
    return moves


def among(matrix: Any, states: Mask) -> Any:
    return matrix if states.all() else matrix[states][:, states]


def can_reach(matrix: Any, targets: Mask) -> Mask:
    """The states from which a path leads to one of the targets."""
    return Graph(rows_of(matrix.tocsr())).can_reach(targets, np.ones(len(targets), np.bool_))


def reachable(matrix: Any, sources: Mask) -> Mask:
    """The states to which a path leads from one of the sources."""
    return can_reach(matrix.T, sources)


def components_of(rows: Pairs) -> Components:
    everything = np.ones(rows.n_states, np.bool_)
    return strong_components(rows, everything, everything)


def targets_first(matrix: Any) -> Integers:
    """The states, each class after those that it leads to. Elimination then fills in least."""
    labels = components_of(rows_of(matrix)).labels(matrix.shape[0])
    return np.argsort(labels, kind="stable")
