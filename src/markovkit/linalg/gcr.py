"""Restarted GCR, generalised conjugate residuals (Eisenstat, Elman and Schultz 1983).

It minimises the residual over the directions so far, and lets the preconditioner vary. Ours spends
one direction on the constant vector.
"""

from collections.abc import Callable

import numpy as np

from markovkit.bounds.m_matrix import MMatrix, multiply
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import allocating_kernel, fastmath_kernel
from markovkit.numerics.parallel import RowBlocks

Preconditioner = Callable[[Floats, Floats], object]  # given b, it writes a rough x


class FlexibleGCR:
    """Room for up to `depth` directions."""

    def __init__(self, size: int, depth: int, *, deflates: bool = True) -> None:
        """`deflates` spends one on a constant, the slowest to find where little leaks."""
        self._deflates = deflates
        self._directions, self._images = np.empty((2, depth, size))
        self._overlaps, self._weights = np.empty((depth, depth)), np.empty(depth)
        self._squares = np.empty(depth)

    def improve(
        self,
        system: MMatrix,
        precondition: Preconditioner,
        residual: Floats,
        x: Floats,
        enough: Callable[[float], bool],
        row_blocks: RowBlocks | None = None,
    ) -> None:
        """Add to `x`, and take from `residual`, until `enough(norm)` or the room is used.

        The residual never grows.
        """
        row_blocks = row_blocks or RowBlocks.of_one(len(x))
        for step, direction in enumerate(self._directions):
            if step == 0 and self._deflates:
                row_blocks.run(_constant_direction, system.leak, direction, self._images[0])
                self._project(0, residual, row_blocks)
                continue
            self._follow(step, system, precondition, residual, row_blocks)
            if enough(self._project(step, residual, row_blocks)):
                break
        _back_substitute(step + 1, self._overlaps, self._weights)
        row_blocks.run(_combine, self._weights[: step + 1], self._directions, x)

    def richardson_step(
        self,
        system: MMatrix,
        precondition: Preconditioner,
        residual: Floats,
        x: Floats,
        row_blocks: RowBlocks,
    ) -> float:
        """Take one whole step, though the residual may grow. Returns its norm."""
        self._follow(0, system, precondition, residual, row_blocks)
        row_blocks.run(_combine, np.ones(1), self._directions, x)
        return float(row_blocks.total(subtract, 1.0, self._images[0], residual) ** 0.5)

    def _follow(
        self,
        step: int,
        system: MMatrix,
        precondition: Preconditioner,
        residual: Floats,
        row_blocks: RowBlocks,
    ) -> None:
        direction = self._directions[step]
        precondition(residual, direction)
        row_blocks.exchange(direction)
        row_blocks.run_on_any_partition(multiply, system, direction, self._images[step])

    def _project(self, step: int, residual: Floats, row_blocks: RowBlocks) -> float:
        """Make the newest image orthogonal to the others, and take it out of the residual."""
        images, overlaps = self._images, self._overlaps[step, :step]
        if step:
            overlaps[:] = row_blocks.total(_overlaps, images, step) / self._squares[:step]
        products = row_blocks.total(_orthogonalise, images, overlaps, residual)
        self._squares[step] = square = max(products.real, 1e-300)
        self._weights[step] = weight = products.imag / square
        return float(row_blocks.total(subtract, weight, images[step], residual) ** 0.5)


@fastmath_kernel
def squared_norm(begin: int, end: int, a: Floats) -> float:
    return dot(a[begin:end], a[begin:end])


@fastmath_kernel
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@fastmath_kernel
def _add(factor: float, a: Floats, total: Floats) -> None:
    for at in range(len(a)):
        total[at] += factor * a[at]


@fastmath_kernel
def _constant_direction(
    begin: int, end: int, leak: Floats, direction: Floats, image: Floats
) -> None:
    for at in range(begin, end):
        direction[at], image[at] = 1.0, leak[at]


@allocating_kernel
def _overlaps(begin: int, end: int, images: Floats, step: int) -> Floats:
    products = np.empty(step)
    for earlier in range(step):
        products[earlier] = dot(images[earlier][begin:end], images[step][begin:end])
    return products


@fastmath_kernel
def _orthogonalise(
    begin: int, end: int, images: Floats, overlaps: Floats, residual: Floats
) -> complex:
    """Returns the image's products with itself and the residual, as one number to be summed."""
    image = images[len(overlaps)][begin:end]
    for earlier in range(len(overlaps)):
        _add(-overlaps[earlier], images[earlier][begin:end], image)
    return complex(dot(image, image), dot(image, residual[begin:end]))


@fastmath_kernel
def subtract(begin: int, end: int, weight: float, image: Floats, residual: Floats) -> float:
    _add(-weight, image[begin:end], residual[begin:end])
    return squared_norm(begin, end, residual)


@fastmath_kernel
def _back_substitute(steps: int, overlaps: Floats, weights: Floats) -> None:
    """From the weights of the orthogonal images to those of the directions."""
    for step in range(steps - 1, -1, -1):
        for later in range(step + 1, steps):
            weights[step] -= overlaps[later, step] * weights[later]


@fastmath_kernel
def _combine(begin: int, end: int, weights: Floats, directions: Floats, x: Floats) -> None:
    for step in range(len(weights)):
        _add(weights[step], directions[step][begin:end], x[begin:end])
