"""The ways to solve one system, whose rows stand in some order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from markovkit.numerics.arrays import Floats
from markovkit.numerics.crew import Crew
from markovkit.numerics.linear.elimination import substitute
from markovkit.numerics.linear.krylov import Krylov, Preconditioner, squared_norm
from markovkit.numerics.linear.system import System
from markovkit.numerics.ordering import Order

_HUGE, _DEPTH_IF_HUGE = 3_000_000, 6  # states, directions


class Factored(NamedTuple):
    order: Order
    factors: System

    def improve(self, residual: Floats, x: Floats, wanted: float) -> bool:
        substitute(self.factors, residual, residual)
        x += residual
        return True


class Effort(NamedTuple):
    """An iteration is given up unless so many `steps` shrink the residual by the factor `gain`."""

    steps: int
    gain: float
    depth: int = 12  # of the Krylov space; each direction costs 16 bytes a state
    dtype: DTypeLike = np.float64  # of the rates
    longest_burst: float = 0  # of plain steps, which are tried before giving up


@dataclass
class Iterated:
    order: Order
    system: System
    precondition: Preconditioner
    crew: Crew
    effort: Effort
    pulse: Callable[[], None]

    def improve(self, residual: Floats, x: Floats, wanted: float) -> bool:
        """Add to `x` until the residual's norm is `wanted`. False if that goes too slowly."""
        burst, terms = self.effort.steps, (self.system, self.precondition, residual, x, self.crew)
        while not self._search(residual, x, wanted):
            if (burst := 2 * burst) > self.effort.longest_burst:
                return False
            # Where the residual must grow before it can shrink, a sweep still cuts the error.
            for _ in range(burst):
                self.pulse()
                if not self._krylov.step_plainly(*terms) > wanted:
                    return True
        return True

    def _search(self, residual: Floats, x: Floats, wanted: float) -> bool:
        norms = [math.sqrt(self.crew.total(squared_norm, residual))]
        steps, gain = self.effort.steps, self.effort.gain

        def finished() -> bool:
            stalled = len(norms) > steps and not norms[-1] < gain * norms[-1 - steps]
            return norms[-1] <= wanted or stalled

        def enough(norm: float) -> bool:
            self.pulse()
            norms.append(norm)
            return finished()

        while not finished():
            self._krylov.improve(self.system, self.precondition, residual, x, enough, self.crew)
        return norms[-1] <= wanted

    @cached_property
    def _krylov(self) -> Krylov:
        size, effort = self.system.size, self.effort
        depth = effort.depth if size < _HUGE else min(effort.depth, _DEPTH_IF_HUGE)
        return Krylov(size, depth)


Attempt = Factored | Iterated
