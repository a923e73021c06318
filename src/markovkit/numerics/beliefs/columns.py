"""Vectors stored side by side as [block, row, place], so that many are tried at a time."""

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.jit import i64, inline, rough_kernel, u32, u64

WIDTH = 128


def blank_columns(count: int, rows: int) -> Floats:
    width = max(min(WIDTH, count), 1)
    return np.zeros((-(-count // width), rows, width))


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
    sums: Floats,
) -> tuple[int, float]:
    """The column in a range with the largest weighted sum, or -1 if none is above `value`."""
    best, whole = -1, len(rows) - len(rows) % 4
    while since < until:
        number, begin = locate(columns, since)
        block, end = columns[number], min(columns.shape[2], begin + until - since)
        first, last = u64(begin), u64(end)
        for place in range(first, last):
            sums[place] = 0.0
        for at in range(0, whole, 4):  # four rows a pass, to spare loads and stores
            a, b = block[u32(rows[at])], block[u32(rows[at + 1])]
            c, d = block[u32(rows[at + 2])], block[u32(rows[at + 3])]
            p, q, r, s = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            for place in range(first, last):
                sums[place] += p * a[place] + q * b[place] + r * c[place] + s * d[place]
        for at in range(whole, len(rows)):
            a, p = block[u32(rows[at])], weights[at]
            for place in range(first, last):
                sums[place] += p * a[place]
        better = 0
        for place in range(first, last):
            better += sums[place] > value
        for place in range(first, last if better else first):
            if sums[place] > value:
                best, value = since - begin + i64(place), sums[place]
        since += end - begin
    return best, value
