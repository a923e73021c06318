"""Direct solves: sparse LU in the given order if it fills little in, or else by minimum degree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from markovkit import tuning
from markovkit.bounds.gth import gth_factor, lu_solve
from markovkit.bounds.gth_error import gth_error_bounds
from markovkit.bounds.m_matrix import MMatrix, policy_system
from markovkit.linalg.minimum_degree import minimum_degree_order
from markovkit.numerics.arrays import (
    IDENTITY,
    Floats,
    Indices,
    Permutation,
    offsets_from,
    row_indices,
)
from markovkit.numerics.pairs import Pairs
from markovkit.options import Options

_FEW_POLICIES, _ALIKE = 16, 1.25  # all pairs' transitions, and their links, over one policy's


class DirectSolver(NamedTuple):
    order: Permutation
    factors: MMatrix

    def improve(self, residual: Floats, x: Floats, wanted: float) -> bool:
        lu_solve(self.factors, residual, residual)
        x += residual
        return True


class Elimination:
    """The LU of one policy after another.

    Finding an order costs as much as the factors. So where all pairs together link hardly more
    states than one policy does, as on a grid, one order is found for them all.
    """

    def __init__(self, pairs: Pairs, discount: float, options: Options) -> None:
        self._pairs, self._discount, self._check_deadline = pairs, discount, options.check_deadline
        self._threads = options.threads
        self.shared_order: Permutation | None = None

    def factorise(self, choices: Indices, budget: float = tuning.MOST_FLOPS) -> DirectSolver | None:
        """None if the factors would cost too much."""
        policy, order = (self._pairs, choices, self._discount), self.shared_order
        if order is None:
            if factors := factor_if_low_fill(policy_system(*policy), self._check_deadline):
                return DirectSolver(IDENTITY, factors)
            if (order := self._order_for(choices, budget)) is None:
                return None
        system = policy_system(*policy, order, self._pairs.blocks(self._threads))
        factors = gth_factor(system, budget, self._check_deadline)
        return factors and DirectSolver(order, factors)

    def _order_for(self, choices: Indices, budget: float) -> Permutation | None:
        pairs, is_shared = self._pairs, False
        links = _links(rows := pairs.take(choices))
        if pairs.has_choices and pairs.n_transitions() <= _FEW_POLICIES * rows.n_outcomes:
            of_all = _links(pairs.take(np.arange(pairs.n_pairs), pairs.first_pair))
            if is_shared := of_all.nnz <= _ALIKE * links.nnz:
                links = of_all
        if (states := minimum_degree_order(links, budget, self._check_deadline)) is None:
            return None
        order = Permutation.of(states)
        self.shared_order = order if is_shared else None
        return order


def bounds_by_elimination(
    rows: Pairs, rewards: list[tuple[Floats, Floats]], options: Options
) -> list[tuple[Floats, Floats]] | None:
    """`gth_error_bounds`, or None if the factors would cost too much."""
    options.trace.begin("GTH with its error bound")
    elimination = Elimination(rows, 1.0, options)
    lu = elimination.factorise(np.arange(rows.n_states, dtype=np.int32))
    return lu and gth_error_bounds(rows, *lu, rewards)


def factor_if_low_fill(system: MMatrix, check_deadline: Callable[[], None]) -> MMatrix | None:
    return gth_factor(system, tuning.LOW_FILL_FLOPS * system.entries + 1e6, check_deadline)


def _links(rows: Pairs) -> Any:
    """Which states a move joins, either way round. One that stays or ends fills nothing in."""
    from scipy.sparse import csr_array

    sources = row_indices(rows.first_outcome[rows.first_pair])
    is_link = (rows.targets != sources) & ~rows.terminal()[rows.targets]
    first = offsets_from(np.bincount(sources[is_link], minlength=rows.n_states))
    entries = np.ones(first[-1], np.bool_), rows.targets[is_link], first
    moves = csr_array(entries, shape=(rows.n_states, rows.n_states))
    return moves + moves.T
