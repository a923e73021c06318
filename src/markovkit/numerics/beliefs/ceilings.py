"""The upper bound at any belief, from the points around it."""

from typing import NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.beliefs.hull import Simplex, lowest_mixture
from markovkit.numerics.beliefs.points import NONE, Points, sawtooth


class Ceiling(NamedTuple):
    """An upper bound at every belief, but for rounding. States left out have no weight."""

    informed: Floats
    points: Points | None = None

    def at(self, belief: Floats) -> float:
        ceiling = float((self.informed[:, : len(belief)] @ belief).max())
        if self.points is None:
            return ceiling
        states = np.flatnonzero(belief).astype(np.int32)
        points = self.points._replace(dense=np.zeros_like(self.points.dense))  # for other threads
        if len(points.columns):
            n = len(points.dense)
            room = np.full(n, NONE, np.int32), np.empty(n)
            mixture = lowest_mixture(points, Simplex.room_for(n), states, belief[states], *room)
            ceiling = min(ceiling, mixture[0])
        return min(ceiling, sawtooth(points, states, belief[states], 0, (NONE, NONE))[0])
