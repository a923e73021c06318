"""Anderson acceleration (Anderson 1965): the mix of recent iterates with the least residual.

Ours takes a mix only if it beats every iterate so far by a margin. While value is still on its way
through a model the residual must grow, and a mix would only lead back.
"""

import numpy as np

from markovkit.linalg.jacobi import Singles
from markovkit.numerics.arrays import Floats
from markovkit.numerics.jit import allocating_kernel, fastmath_kernel, u64
from markovkit.numerics.parallel import RowBlocks

_DEPTH, _MARGIN = 6, 0.9
_CHUNK = 2048  # states, which stay in the nearest cache


class Anderson:
    def __init__(self, size: int, rows: RowBlocks) -> None:
        self._rows = rows
        self._iterates, self._residuals = np.empty((2, _DEPTH, size), np.float32)
        self._products, self._sums = np.empty((_DEPTH, _DEPTH)), np.empty(_DEPTH)
        self.restart(0.0)

    def restart(self, centring: float) -> None:
        """`centring` is one over the number of states if a constant residual is none, or else 0."""
        self._count, self._least, self._centring = 0, np.inf, centring

    def improve(self, x: Singles, before: Singles) -> None:
        """Given an iterate and the one before it, overwrite the first if a mix is better."""
        slot, count = self._count % _DEPTH, min(self._count + 1, _DEPTH)
        self._count += 1
        found = self._rows.total(_record, x, before, self._iterates, self._residuals, slot, count)
        self._sums[slot] = found[-1]
        products = found[:-1] - self._centring * found[-1] * self._sums[:count]
        self._products[slot, :count] = self._products[:count, slot] = products
        self._least, gram = min(self._least, products[slot]), self._products[:count, :count]
        if count > 1 and 0 < gram.diagonal().min() <= gram.diagonal().max() < np.inf:
            weights = np.linalg.solve(gram + np.diag(1e-9 * gram.diagonal()), np.ones(count))
            weights /= weights.sum()
            if 0 <= (square := weights @ gram @ weights) < _MARGIN * self._least:
                self._least = square
                self._rows.run(_mix, weights.astype(np.float32), self._iterates, slot, x)


@fastmath_kernel
def _store(begin: int, end: int, x: Singles, before: Singles, copy: Singles, r: Singles) -> float:
    total = 0.0
    for at in range(u64(begin), u64(end)):
        copy[at], r[at] = x[at], x[at] - before[at]
        total += r[at]
    return total


@fastmath_kernel
def _dot(begin: int, end: int, a: Singles, b: Singles) -> float:
    total = 0.0
    for at in range(u64(begin), u64(end)):
        total += np.float64(a[at]) * np.float64(b[at])
    return total


@allocating_kernel
def _record(
    begin: int,
    end: int,
    x: Singles,
    before: Singles,
    iterates: Singles,
    residuals: Singles,
    slot: int,
    count: int,
) -> Floats:
    """Returns the new residual's products with those in the slots, and then its sum."""
    found = np.zeros(count + 1)
    for first in range(begin, end, _CHUNK):
        last = min(first + _CHUNK, end)
        found[count] += _store(first, last, x, before, iterates[slot], residuals[slot])
        for other in range(count):
            found[other] += _dot(first, last, residuals[slot], residuals[other])
    return found


@fastmath_kernel
def _mix(begin: int, end: int, weights: Singles, iterates: Singles, slot: int, x: Singles) -> None:
    """By differences from the latest iterate, since the weights can be large."""
    latest = iterates[slot]
    for first in range(begin, end, _CHUNK):
        for other in range(len(weights)):
            earlier, weight = iterates[other], weights[other]
            for at in range(u64(first), u64(min(first + _CHUNK, end) if other != slot else first)):
                x[at] += weight * (earlier[at] - latest[at])
