"""Generalised conjugate residuals, which let the preconditioner differ from step to step."""

from collections.abc import Callable

import numpy as np

from markovkit.numerics.arrays import Floats
from markovkit.numerics.crew import Crew
from markovkit.numerics.jit import allocating_kernel, rough_kernel
from markovkit.numerics.linear.system import System, multiply

Preconditioner = Callable[
    [Floats, Floats], object
]  # writes a rough solution for its first argument


class Krylov:
    """Room for up to `depth` directions."""

    def __init__(self, size: int, depth: int, *, levels_first: bool = True) -> None:
        """`levels_first` spends one on a constant, the slowest to find where little leaks."""
        self._levels_first = levels_first
        self._directions, self._images = np.empty((2, depth, size))
        self._overlaps, self._weights = np.empty((depth, depth)), np.empty(depth)
        self._squares = np.empty(depth)

    def improve(
        self,
        system: System,
        precondition: Preconditioner,
        residual: Floats,
        x: Floats,
        enough: Callable[[float], bool],
        crew: Crew | None = None,
    ) -> None:
        """Add to `x`, and take from `residual`, until `enough(norm)` or the room is used.

        The residual never grows.
        """
        crew = crew or Crew.of_one(len(x))
        for step, direction in enumerate(self._directions):
            if step == 0 and self._levels_first:
                crew.run(_level, system.leak, direction, self._images[0])
                self._project(0, residual, crew)
                continue
            self._follow(step, system, precondition, residual, crew)
            if enough(self._project(step, residual, crew)):
                break
        _untangle(step + 1, self._overlaps, self._weights)
        crew.run(_combine, self._weights[: step + 1], self._directions, x)

    def step_plainly(
        self, system: System, precondition: Preconditioner, residual: Floats, x: Floats, crew: Crew
    ) -> float:
        """Take one whole step, though the residual may grow. Returns its norm."""
        self._follow(0, system, precondition, residual, crew)
        crew.run(_combine, np.ones(1), self._directions, x)
        return float(crew.total(_reduce, 1.0, self._images[0], residual) ** 0.5)

    def _follow(
        self, step: int, system: System, precondition: Preconditioner, residual: Floats, crew: Crew
    ) -> None:
        direction = self._directions[step]
        precondition(residual, direction)
        crew.exchange(direction)
        crew.run_anyhow(multiply, system, direction, self._images[step])

    def _project(self, step: int, residual: Floats, crew: Crew) -> float:
        """Make the newest image orthogonal to the others, and take it out of the residual."""
        images, overlaps = self._images, self._overlaps[step, :step]
        if step:
            overlaps[:] = crew.total(_overlaps, images, step) / self._squares[:step]
        products = crew.total(_orthogonalise, images, overlaps, residual)
        self._squares[step] = square = max(products.real, 1e-300)
        self._weights[step] = weight = products.imag / square
        return float(crew.total(_reduce, weight, images[step], residual) ** 0.5)


@rough_kernel
def squared_norm(begin: int, end: int, a: Floats) -> float:
    return _dot(a[begin:end], a[begin:end])


@rough_kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@rough_kernel
def _add(factor: float, a: Floats, total: Floats) -> None:
    for at in range(len(a)):
        total[at] += factor * a[at]


@rough_kernel
def _level(begin: int, end: int, leak: Floats, direction: Floats, image: Floats) -> None:
    for at in range(begin, end):
        direction[at], image[at] = 1.0, leak[at]


@allocating_kernel
def _overlaps(begin: int, end: int, images: Floats, step: int) -> Floats:
    products = np.empty(step)
    for earlier in range(step):
        products[earlier] = _dot(images[earlier][begin:end], images[step][begin:end])
    return products


@rough_kernel
def _orthogonalise(
    begin: int, end: int, images: Floats, overlaps: Floats, residual: Floats
) -> complex:
    """Returns the image's products with itself and the residual, as one number to be summed."""
    image = images[len(overlaps)][begin:end]
    for earlier in range(len(overlaps)):
        _add(-overlaps[earlier], images[earlier][begin:end], image)
    return complex(_dot(image, image), _dot(image, residual[begin:end]))


@rough_kernel
def _reduce(begin: int, end: int, weight: float, image: Floats, residual: Floats) -> float:
    _add(-weight, image[begin:end], residual[begin:end])
    return squared_norm(begin, end, residual)


@rough_kernel
def _untangle(steps: int, overlaps: Floats, weights: Floats) -> None:
    """From the weights of the orthogonal images to those of the directions."""
    for step in range(steps - 1, -1, -1):
        for later in range(step + 1, steps):
            weights[step] -= overlaps[later, step] * weights[later]


@rough_kernel
def _combine(begin: int, end: int, weights: Floats, directions: Floats, x: Floats) -> None:
    for step in range(len(weights)):
        _add(weights[step], directions[step][begin:end], x[begin:end])
