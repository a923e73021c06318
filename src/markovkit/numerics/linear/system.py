"""The equations of one policy, in a form that never subtracts to find a diagonal."""

from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Offsets, frozen, group_of_each, offsets_from
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.ordering import Order
from markovkit.numerics.pairs import Pairs, look_ahead, outcomes, span
from markovkit.numerics.workers import split, spread

_RARE = 1e-3  # of all that leaves a state


class System(NamedTuple):
    """Row i reads `leak[i] x[i] + sum of rate (x[i] - x[column]) = b[i]`.

    Rates are positive and leaks are not negative. A row lists its columns below i and then, from
    `middle[i]`, those above. `diagonal` is the leak plus the rates.
    """

    first: Offsets
    middle: Offsets
    columns: Indices
    rates: Floats
    leak: Floats
    diagonal: Floats

    @classmethod
    def empty(cls, size: int, entries: int) -> "System":
        offsets = np.zeros(size + 1, np.int64), np.empty(size, np.int64)
        rows = np.empty(entries, np.int32), np.empty(entries)
        return cls(*offsets, *rows, np.empty(size), np.empty(size))

    @property
    def size(self) -> int:
        return len(self.leak)

    @property
    def entries(self) -> int:
        return int(self.first[-1])


def policy_system(
    pairs: Pairs, choices: Indices, discount: float, order: Order, threads: int | None = 1
) -> System:
    """The equations (I - discount P) x = b of these pairs, with the states in this order."""
    chosen, lengths = frozen(choices[order.states], np.int32), np.empty(len(choices), np.int64)
    spread(_count_moves, pairs.blocks(threads), pairs, chosen, order.states, lengths)
    first = offsets_from(lengths)
    system = System.empty(len(choices), first[-1])._replace(first=first)
    spread(_fill, split(first, threads), pairs, chosen, discount, order.rank, system)
    return system


def without_rare_moves(system: System) -> System:
    """The system in which they count as leaks, and so join no blocks together."""
    rows, rates = group_of_each(system.first), system.rates[: system.entries]
    is_kept = rates >= _RARE * system.diagonal[rows]
    kept_before = offsets_from(is_kept.astype(np.int64))
    return System(
        kept_before[system.first],
        kept_before[system.middle],
        system.columns[: system.entries][is_kept],
        rates[is_kept],
        system.leak + np.bincount(rows, rates * ~is_kept, system.size),
        system.diagonal,
    )


@kernel
def _count_moves(
    begin: int, end: int, pairs: Pairs, chosen: Indices, states: Indices, lengths: Offsets
) -> None:
    for row in range(begin, end):
        look_ahead(pairs, chosen, row)
        moves = 0
        for outcome in outcomes(pairs, chosen[row]):
            moves += pairs.targets[outcome] != states[row]
        lengths[row] = moves


@kernel
def _fill(
    begin: int,
    end: int,
    pairs: Pairs,
    chosen: Indices,
    discount: float,
    rank: Indices,
    system: System,
) -> None:
    for row in range(begin, end):
        look_ahead(pairs, chosen, row)
        taken = outcomes(pairs, chosen[row])
        system.leak[row] = 1 - discount if len(taken) else 1.0
        place = u64(system.first[row])
        for outcome in taken:
            column = rank[u32(pairs.targets[outcome])]
            if column != row:
                system.columns[place] = column
                system.rates[place] = discount * pairs.probabilities[outcome]
                place += u64(1)
        close_row(system, row, system.first[row + 1])


@inline
def close_row(system: System, row: int, end: int) -> None:
    """Finish a row whose leak is set and whose entries, in any order, stand before `end`."""
    columns, rates, begin = system.columns, system.rates, u64(system.first[row])
    middle, total = begin, system.leak[row]
    for entry in range(begin, u64(end)):
        middle, total = middle + u64(columns[entry] < row), total + rates[entry]
    back = middle
    for entry in range(begin, middle):
        if columns[entry] > row:
            while columns[back] > row:
                back += u64(1)
            columns[entry], columns[back] = columns[back], columns[entry]
            rates[entry], rates[back] = rates[back], rates[entry]
    system.middle[row], system.diagonal[row] = middle, total


@inline
def _sum(system: System, begin: Any, end: Any, x: Floats) -> float:
    total = 0.0
    for entry in range(u64(begin), u64(end)):
        total += system.rates[entry] * x[u32(system.columns[entry])]
    return total


@inline
def below(system: System, row: Any, x: Floats) -> float:
    return _sum(system, system.first[row], system.middle[row], x)


@inline
def above(system: System, row: Any, x: Floats) -> float:
    return _sum(system, system.middle[row], system.first[u32(row + 1)], x)


def multiply(system: System, x: Floats, product: Floats, threads: int | None = 1) -> None:
    if threads == 1:
        _multiply(0, len(x), system, x, product)
    else:
        spread(_multiply, split(system.first, threads), system, x, product)


@kernel
def _multiply(begin: int, end: int, system: System, x: Floats, product: Floats) -> None:
    for row in range(u64(begin), u64(end)):
        own, total = x[row], 0.0
        for entry in span(system.first, row):
            total += system.rates[entry] * (own - x[u32(system.columns[entry])])
        product[row] = total + system.leak[row] * own


@kernel
def sweep_up(system: System, b: Floats, x: Floats) -> None:
    """A Gauss-Seidel sweep from the first row, starting from zeros."""
    for row in range(len(x)):
        x[row] = (b[row] + below(system, row, x)) * (1 / system.diagonal[row])


@kernel
def sweep_down(system: System, b: Floats, x: Floats) -> None:
    """A Gauss-Seidel sweep from the last row."""
    for step in range(len(x)):
        row = u64(len(x) - 1 - step)
        total = _sum(system, system.first[row], system.first[u32(row + 1)], x)
        x[row] = (b[row] + total) * (1 / system.diagonal[row])


@kernel
def gauss_seidel(system: System, b: Floats, x: Floats) -> None:
    """`sweep_up` and then `sweep_down`, which need not add up the lower entries again."""
    sweep_up(system, b, x)
    for step in range(len(x)):
        row = u64(len(x) - 1 - step)
        x[row] += above(system, row, x) * (1 / system.diagonal[row])
