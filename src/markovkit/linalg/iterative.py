"""A Krylov method on one system, watched for a stall. Richardson steps are its fallback."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from markovkit.bounds.m_matrix import MMatrix
from markovkit.linalg.bicgstab import bicgstab
from markovkit.linalg.gcr import FlexibleGCR, Preconditioner, squared_norm
from markovkit.numerics.arrays import Floats, Permutation
from markovkit.numerics.parallel import RowBlocks

MakePreconditioner = Callable[[MMatrix, RowBlocks], Preconditioner | None]
_HUGE, _DEPTH_IF_HUGE = 3_000_000, 6  # states, directions


class StallRule(NamedTuple):
    """An iteration is given up unless so many `steps` shrink the residual by the factor `gain`."""

    steps: int
    gain: float
    depth: int = 12  # of GCR's space, at 16 bytes a state each; 0 stands for BiCGSTAB
    most_plain_steps: float = 0  # of plain steps, which are tried before giving up


@dataclass
class IterativeSolver:
    order: Permutation
    system: MMatrix
    precondition: Preconditioner
    row_blocks: RowBlocks
    rule: StallRule
    check_deadline: Callable[[], None]
    make: MakePreconditioner  # for when rows have been switched
    steps: int = 0  # made in the latest call

    def improve(self, residual: Floats, x: Floats, wanted: float, most: float = math.inf) -> bool:
        """Add to `x` until the residual's norm is `wanted`, or the `most` steps are made.

        False if it stalls first.
        """
        burst, self.steps = self.rule.steps, 0
        terms = self.system, self.precondition, residual, x, self.row_blocks
        while not self._search(residual, x, wanted, most):
            if (burst := 2 * burst) > self.rule.most_plain_steps:
                return False
            # Where the residual must grow before it can shrink, a sweep still cuts the error.
            for _ in range(burst):
                self.check_deadline()
                self.steps += 1
                if not self._krylov.richardson_step(*terms) > wanted or self.steps >= most:
                    return True
        return True

    def _search(self, residual: Floats, x: Floats, wanted: float, most: float) -> bool:
        norms = [math.sqrt(self.row_blocks.total(squared_norm, residual))]
        steps, gain = self.rule.steps, self.rule.gain

        def has_stalled() -> bool:
            return len(norms) > steps and not norms[-1] < gain * norms[-1 - steps]

        def finished() -> bool:
            return norms[-1] <= wanted or has_stalled() or self.steps >= most

        def enough(norm: float) -> bool:
            self.check_deadline()
            self.steps += 1
            norms.append(min(norms[-1], norm))
            return finished()

        improve = self._krylov.improve if self.rule.depth else bicgstab
        while not finished():
            improve(self.system, self.precondition, residual, x, enough, self.row_blocks)
        return norms[-1] <= wanted or not has_stalled()

    @cached_property
    def _krylov(self) -> FlexibleGCR:
        size, rule = self.system.size, self.rule
        depth = rule.depth if size < _HUGE else min(rule.depth, _DEPTH_IF_HUGE)
        return FlexibleGCR(size, depth)
