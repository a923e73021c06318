"""Normal and gamma draws from a stream, by the two methods of Marsaglia and Tsang."""

from math import erfc, exp, log, pi, sqrt
from typing import Any

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import inline, u64
from markovkit.numerics.sampling import draw, uniform

_LAYERS, _TAIL = 256, 3.654152885361009  # with the tail from here, the last layer ends at the top


def _ziggurat() -> tuple[Floats, Floats]:
    """The widths and floors of boxes of equal area that cover the bell. The first has the tail."""
    floor = exp(-(_TAIL**2) / 2)
    area = _TAIL * floor + sqrt(pi / 2) * erfc(_TAIL / sqrt(2))
    widths, floors = [area / floor, _TAIL], [0.0, floor]
    while len(widths) < _LAYERS:
        floors.append(floors[-1] + area / widths[-1])
        widths.append(sqrt(-2 * log(floors[-1])))
    return np.array([*widths, 0.0]), np.array([*floors, 1.0])


_WIDTHS, _FLOORS = _ziggurat()


@inline
def normal(stream: Any) -> tuple[Any, float]:
    """A point in a random box. Nearly always it is under the next box, and so under the bell."""
    while True:
        stream, bits = draw(stream)
        layer = bits & u64(_LAYERS - 1)
        point = (2 * uniform(bits) - 1) * _WIDTHS[layer]
        if abs(point) < _WIDTHS[layer + u64(1)]:
            return stream, point
        if layer == 0:
            stream, far = _tail(stream)
            return stream, far if point > 0 else -far
        stream, bits = draw(stream)
        floor, ceiling = _FLOORS[layer], _FLOORS[layer + u64(1)]
        if floor + uniform(bits) * (ceiling - floor) < exp(-point * point / 2):
            return stream, point


@inline
def _tail(stream: Any) -> tuple[Any, float]:
    while True:
        stream, bits = draw(stream)
        excess = -log(1 - uniform(bits)) / _TAIL
        stream, bits = draw(stream)
        if excess * excess < -2 * log(1 - uniform(bits)):
            return stream, _TAIL + excess


@inline
def gamma(shape: float, stream: Any) -> tuple[Any, float]:
    """The cube of a normal draw, thinned by rejection. The shape is at least 1."""
    centre = shape - 1 / 3
    scale = 1 / sqrt(9 * centre)
    while True:
        stream, point = normal(stream)
        stream, bits = draw(stream)
        root, level, square = 1 + scale * point, 1 - uniform(bits), point * point
        cube = root * root * root
        if cube > 0 and (
            level < 1 - 0.0331 * square * square
            or log(level) < square / 2 + centre * (1 - cube + log(cube))
        ):
            return stream, centre * cube
