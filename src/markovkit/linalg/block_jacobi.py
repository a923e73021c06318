"""Block Jacobi across MPI ranks: each solves its own block, and GCR steps join them."""

from functools import partial

import numpy as np

from markovkit import tuning
from markovkit.bounds.m_matrix import MMatrix, multiply
from markovkit.linalg.auto import PolicySolver
from markovkit.linalg.gcr import Preconditioner
from markovkit.linalg.iterative import IterativeSolver, StallRule
from markovkit.linalg.policy_equations import PolicyEquations
from markovkit.linalg.strategies import GAUSS_SEIDEL, Strategy, starting_at
from markovkit.numerics.arrays import Floats
from markovkit.numerics.parallel import RowBlocks
from markovkit.options import Options

_BLOCK_REDUCTION = 0.05
_MOST_PASSES = 4096


def across_ranks() -> tuple[Strategy, ...]:
    """The strategies that keep the order of the states. Every rank must make the same calls."""
    jacobi = _BlockJacobi()
    usual = Strategy(
        "block Jacobi", jacobi.build, tuning.AMG_COST, jacobi.double_passes, is_downwind=False
    )
    return GAUSS_SEIDEL, usual, usual._replace(is_last_resort=True)


class _BlockJacobi:
    def __init__(self) -> None:
        self._passes, self._strategies = 1, starting_at(GAUSS_SEIDEL)

    def build(self, equations: PolicyEquations) -> IterativeSolver | None:
        rule = StallRule(*tuning.BLOCK_JACOBI_STALL)
        return equations.gcr(equations.matrix(), rule, partial(self._preconditioner, equations))

    def double_passes(self, _: PolicyEquations) -> bool:
        self._passes *= 2
        return self._passes < _MOST_PASSES

    def _preconditioner(
        self, equations: PolicyEquations, system: MMatrix, rows: RowBlocks
    ) -> Preconditioner:
        pairs, own = equations.pairs, equations.own
        is_chosen = np.zeros(pairs.n_pairs, np.bool_)
        is_chosen[equations.choices[own]] = True
        block = pairs.part(np.arange(own.start, own.stop), is_chosen).pairs
        solver = PolicySolver(block, equations.discount, Options(threads=1), self._strategies)
        solver.use(np.arange(block.n_states, dtype=np.int32))
        size, rest = own.stop - own.start, np.empty(block.n_states)

        def precondition(b: Floats, x: Floats) -> None:
            """Each pass carries value across one more border between ranks."""
            x[own], reached = 0, np.zeros(len(b))
            for done in range(self._passes):
                if done:
                    rows.exchange(x)
                    rows.run(multiply, system, x, reached)
                rest[:size], rest[size:] = b[own] - reached[own], 0
                if size:
                    x[own] += solver.solve(rest, _BLOCK_REDUCTION)[:size]
            self._strategies = solver.strategies

        return precondition
