"""Generalised conjugate residuals, which let the preconditioner differ from step to step."""

from collections.abc import Callable
from functools import partial

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import rough_kernel
from markovkit.numerics.linear.system import System, multiply

Preconditioner = Callable[[Floats, Floats], None]  # writes a rough solution for its first argument


class Krylov:
    """Room for up to `depth` directions. The residual never grows."""

    def __init__(self, size: int, depth: int, levels_first: bool = True) -> None:
        """`levels_first` spends one on a constant, the slowest to find where little leaks."""
        self._levels_first = levels_first
        self._directions, self._images = np.empty((2, depth, size))
        self._overlaps, self._weights = np.empty((depth, depth)), np.empty(depth)

    def improve(
        self,
        system: System,
        precondition: Preconditioner,
        residual: Floats,
        x: Floats,
        enough: Callable[[float], bool],
    ) -> None:
        """Add to `x`, and take from `residual`, until `enough(norm)` or the room is used."""
        self.search(partial(multiply, system), precondition, residual, x, enough)

    def search(
        self,
        apply: Callable[[Floats, Floats], None],
        precondition: Preconditioner,
        residual: Floats,
        x: Floats,
        enough: Callable[[float], bool],
    ) -> None:
        """The same for a matrix that is given by its product."""
        for step, direction in enumerate(self._directions):
            is_level = step == 0 and self._levels_first
            if is_level:
                direction.fill(1)
            else:
                precondition(residual, direction)
            apply(direction, self._images[step])
            norm = _project(self._images, step, self._overlaps, self._weights, residual)
            if not is_level and enough(norm):
                break
        _combine(self._directions, step + 1, self._overlaps, self._weights, x)


@rough_kernel
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@rough_kernel
def _add(factor: float, a: Floats, total: Floats) -> None:
    for at in range(len(a)):
        total[at] += factor * a[at]


@rough_kernel
def _project(
    images: Floats, step: int, overlaps: Floats, weights: Floats, residual: Floats
) -> float:
    """Make the newest image orthogonal to the others, and take it out of the residual."""
    image = images[step]
    for earlier in range(step):
        overlaps[earlier, step] = dot(images[earlier], image) / overlaps[earlier, earlier]
        _add(-overlaps[earlier, step], images[earlier], image)
    overlaps[step, step] = max(dot(image, image), 1e-300)
    weights[step] = dot(image, residual) / overlaps[step, step]
    _add(-weights[step], image, residual)
    return dot(residual, residual) ** 0.5  # type: ignore[no-any-return]


@rough_kernel
def _combine(directions: Floats, steps: int, overlaps: Floats, weights: Floats, x: Floats) -> None:
    for step in range(steps - 1, -1, -1):
        for later in range(step + 1, steps):
            weights[step] -= overlaps[step, later] * weights[later]
        _add(weights[step], directions[step], x)
