"""BiCGSTAB (van der Vorst 1992), preconditioned on the right.

Where little leaks, the residual must grow before it can shrink. Restarted GCR stalls there, and
this does not. Ours undoes a run that ends worse than it began.
"""

from collections.abc import Callable

import numpy as np

from markovkit.bounds.m_matrix import MMatrix, multiply
from markovkit.linalg.gcr import Preconditioner, dot, squared_norm
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import fastmath_kernel, u64
from markovkit.numerics.parallel import RowBlocks


def bicgstab(
    system: MMatrix,
    precondition: Preconditioner,
    residual: Floats,
    x: Floats,
    enough: Callable[[float], bool],
    rows: RowBlocks,
) -> None:
    """Add to `x`, and take from `residual`, until `enough(norm)`."""

    def follow(vector: Floats, image: Floats) -> None:
        precondition(vector, step)
        rows.exchange(step)
        rows.run_on_any_partition(multiply, system, step, image)

    def advance(weight: float, image: Floats) -> complex:
        return rows.total(_advance, weight, step, image, shadow, residual, added)

    shadow, direction = residual.copy(), residual.copy()
    added, step, first_image, second_image = np.zeros((4, len(x)))
    rho = at_start = rows.total(squared_norm, residual)
    with np.errstate(all="ignore"):  # a breakdown gives NaN, which is then undone
        while True:
            follow(direction, first_image)
            alpha = np.divide(rho, rows.total(_products, first_image, shadow).imag)
            if enough((sums := advance(alpha, first_image)).real ** 0.5):
                break
            follow(residual, second_image)
            products = rows.total(_products, second_image, residual)
            omega = np.divide(products.imag, products.real)
            if enough((sums := advance(omega, second_image)).real ** 0.5):
                break
            beta, rho = np.divide(sums.imag * alpha, rho * omega), sums.imag
            rows.run(_turn, beta, omega, first_image, residual, direction)
    if sums.real < at_start:
        x += added
    else:
        residual[:] = shadow


@fastmath_kernel
def _products(begin: int, end: int, a: Floats, b: Floats) -> complex:
    """Those of `a` with itself and with `b`, as one number to be summed."""
    return complex(squared_norm(begin, end, a), dot(a[begin:end], b[begin:end]))


@fastmath_kernel
def _advance(
    begin: int,
    end: int,
    weight: float,
    step: Floats,
    image: Floats,
    shadow: Floats,
    residual: Floats,
    x: Floats,
) -> complex:
    for at in range(u64(begin), u64(end)):
        x[at] += weight * step[at]
        residual[at] -= weight * image[at]
    return _products(begin, end, residual, shadow)


@fastmath_kernel
def _turn(
    begin: int, end: int, beta: float, omega: float, image: Floats, residual: Floats, old: Floats
) -> None:
    for at in range(u64(begin), u64(end)):
        old[at] = residual[at] + beta * (old[at] - omega * image[at])
