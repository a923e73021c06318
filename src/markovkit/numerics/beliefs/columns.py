"""Vectors stored side by side as [block, row, place], so that many are tried at a time."""

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.jit import inline, rough_kernel

WIDTH = 128


def empty_columns(count: int, rows: int) -> Floats:
    width = max(min(WIDTH, count), 1)
    return np.empty((-(-count // width), rows, width))


@inline
def locate(columns: Floats, column: int) -> tuple[int, int]:
    """The block of a column, and its place there."""
    return column // columns.shape[2], column % columns.shape[2]


@rough_kernel
def best_column(
    columns: Floats,
    since: int,
    until: int,
    rows: Indices,
    weights: Floats,
    value: float,
    room: Floats,
) -> tuple[int, float]:
    """The column in a range with the largest weighted sum, or -1 if none is above `value`."""
    best = -1
    while since < until:
        number, begin = locate(columns, since)
        block, count = columns[number], min(columns.shape[2] - begin, until - since)
        sums, end = room[:count], begin + count
        sums[:] = 0.0
        whole = len(rows) - len(rows) % 4
        for at in range(0, whole, 4):  # four rows a pass, to spare loads and stores
            a, b = block[rows[at], begin:end], block[rows[at + 1], begin:end]
            c, d = block[rows[at + 2], begin:end], block[rows[at + 3], begin:end]
            p, q, r, s = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            for place in range(count):
                sums[place] += p * a[place] + q * b[place] + r * c[place] + s * d[place]
        for at in range(whole, len(rows)):
            a, p = block[rows[at], begin:end], weights[at]
            for place in range(count):
                sums[place] += p * a[place]
        better = 0
        for place in range(count):
            better += sums[place] > value
        for place in range(count if better else 0):
            if sums[place] > value:
                best, value = since + place, sums[place]
        since += count
    return best, value
