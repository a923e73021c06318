"""Solve a policy's equations across ranks: each solves its block, and Krylov steps join them."""

from collections.abc import Callable

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, largest_magnitude
from markovkit.numerics.linear.krylov import Krylov, dot
from markovkit.numerics.linear.solver import Means, PolicySolver
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.team import Team

_DEPTH = 12
_BLOCK_REDUCTION = 0.05
_MOST_PASSES = 4096


class TeamSolver:
    """It stands in for a `PolicySolver`, and every rank must make the same calls."""

    def __init__(
        self, pairs: Pairs, discount: float, pulse: Callable[[], None], team: Team
    ) -> None:
        self._pairs, self._discount, self._pulse, self._team = pairs, discount, pulse, team
        self._own, self._means = team.own(pairs.n_states), Means.GAUSS_SEIDEL
        self._krylov = Krylov(pairs.n_states, _DEPTH)
        self._passes = 1

    def use(self, choices: Indices) -> None:
        is_chosen = np.zeros(self._pairs.n_pairs, np.bool_)
        is_chosen[choices[self._own]] = True
        self._block = self._pairs.part(np.arange(self._own.start, self._own.stop), is_chosen)
        self._solver = PolicySolver(self._block.pairs, self._discount, lambda: None, self._means)
        self._solver.use(np.arange(self._block.pairs.n_states, dtype=np.int32))

    def solve(self, b: Floats, reduction: float) -> Floats:
        scale = largest_magnitude(b) or 1.0
        residual, x = b / scale, np.zeros(len(b))
        # Ranks on different processors may round differently, and must still agree.
        norms = [max(self._team.gather([dot(residual, residual) ** 0.5]))]
        wanted = max(reduction, 1e-13) * norms[0]

        def enough(norm: float) -> bool:
            self._pulse()
            norms.append(max(self._team.gather([norm])))
            return bool(norms[-1] <= wanted)

        while (before := norms[-1]) > wanted:
            self._krylov.search(self._multiply, self._precondition, residual, x, enough)
            if not norms[-1] < max(0.5 * before, wanted):
                if self._passes >= _MOST_PASSES:
                    break
                self._passes *= 2
        self._team.share(x)
        return x * scale

    def _multiply(self, x: Floats, product: Floats) -> None:
        ahead = self._block.pairs.expect(np.append(x[self._own], x[self._block.exits]))
        product[self._own] = x[self._own] - self._discount * ahead[: len(self._block.chosen)]
        self._team.share(product)

    def _precondition(self, b: Floats, x: Floats) -> None:
        """Each pass carries value across one more border between ranks."""
        own, exits, size = self._own, self._block.exits, len(self._block.chosen)
        x.fill(0)
        for _ in range(self._passes):
            if size:
                local = np.append(x[own], x[exits])
                rest = b[own] - x[own] + self._discount * self._block.pairs.expect(local)[:size]
                step = self._solver.solve(np.append(rest, np.zeros(len(exits))), _BLOCK_REDUCTION)
                x[own] += step[:size]
            self._team.share(x)
        self._means = self._solver.means
