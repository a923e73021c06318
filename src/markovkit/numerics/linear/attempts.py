"""The ways to solve one system, whose rows stand in some order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.crew import Crew
from markovkit.numerics.linear.elimination import substitute
from markovkit.numerics.linear.krylov import Krylov, Preconditioner, squared_norm
from markovkit.numerics.linear.smoothing import gauss_seidel
from markovkit.numerics.linear.system import System, multiply
from markovkit.numerics.ordering import Order

_HUGE, _DEPTH_IF_HUGE = 3_000_000, 6  # states, directions
_HORIZONS = 40  # after so many, nothing is left of an error but rounding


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


class Swept(NamedTuple):
    """Each sweep shrinks the largest error by the discount or more, whatever the residual does."""

    order: Order
    system: System
    horizon: float
    pulse: Callable[[], None]

    def improve(self, residual: Floats, x: Floats, wanted: float) -> bool:
        rows, (step, image) = (0, len(x)), np.empty((2, len(x)))
        for _ in range(int(_HORIZONS * self.horizon)):
            gauss_seidel(*rows, self.system, residual, step)
            multiply(*rows, self.system, step, image)
            x += step
            residual -= image
            self.pulse()
            if squared_norm(*rows, residual) <= wanted**2:
                break
        return True


Attempt = Factored | Iterated | Swept
