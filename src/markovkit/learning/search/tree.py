"""The search itself. The same lines run compiled on a model, and in Python on a user's function.

A node is a state at a level, so paths that meet share what they have learnt. An edge is a choice
at a node.
"""

from collections import defaultdict
from math import inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from markovkit.learning.search.simulators import ENDED, count_choices, random_below, sample


class Tree(NamedTuple):
    """Arrays that start at zero. The root's edges come first."""

    slots: int  # of the hash table of nodes
    keys: Any  # [slot], 0 where it is free
    first_edge: Any  # [slot]
    visits: Any  # [edge]
    values: Any  # [edge]
    used: Any  # [0], the number of edges
    extremes: Any  # the lowest and the highest return so far
    path_edges: Any  # [level], and so are the rest
    path_firsts: Any
    path_counts: Any
    path_rewards: Any

    @classmethod
    def of_arrays(cls, nodes: int, edges: int, depth: int) -> "Tree":
        slots = 2 * nodes + 1
        table, path = np.zeros((2, slots), np.int64), np.zeros((3, depth), np.int64)
        counts, extremes = np.zeros(edges, np.int64), np.array([inf, -inf])
        known = counts, np.zeros(edges), np.zeros(1, np.int64), extremes
        return cls(slots, table[0], table[1], *known, path[0], path[1], path[2], np.zeros(depth))

    @classmethod
    def of_dicts(cls) -> "Tree":
        """For Python, where the size is not known beforehand."""
        tree = cls(2**61 - 1, *(defaultdict[int, Any](int) for _ in cls._fields[1:]))
        return tree._replace(extremes=[inf, -inf])


class Settings(NamedTuple):
    depth: int
    discount: float
    exploration: float


def grow(simulator: Any, tree: Tree, settings: Settings, root: int, simulations: int) -> None:
    """Each simulation walks down to a new choice, plays on at random, and reports back."""
    for _ in range(simulations):
        state, level, is_known = root, 0, True
        while is_known and state != ENDED and level < settings.depth:
            count = count_choices(simulator, state)
            first = _edges_of(tree, state * settings.depth + level + 1, count)
            edge = _select(simulator, tree, first, count, settings.exploration)
            is_known = tree.visits[edge] > 0
            state, tree.path_rewards[level] = sample(simulator, state, edge - first)
            tree.path_edges[level], tree.path_firsts[level] = edge, first
            tree.path_counts[level] = count
            level += 1
        _back_up(tree, level, _roll_out(simulator, settings, state, level), settings.discount)


@register_jitable  # type: ignore[untyped-decorator]
def _edges_of(tree: Tree, key: int, count: int) -> Any:
    """Where a node's edges start. A new node is given some."""
    slot = key % 2147483647 * 2654435761 % tree.slots
    while tree.keys[slot] != key and tree.keys[slot] != 0:
        slot = (slot + 1) % tree.slots
    if tree.keys[slot] == 0:
        tree.keys[slot], tree.first_edge[slot] = key, tree.used[0]
        tree.used[0] += count
    return tree.first_edge[slot]


@register_jitable  # type: ignore[untyped-decorator]
def _select(simulator: Any, tree: Tree, first: int, count: int, exploration: float) -> int:
    """The upper confidence rule, scaled by the range of returns so that units do not matter."""
    total, span = 1, tree.extremes[1] - tree.extremes[0]
    for edge in range(first, first + count):
        total += tree.visits[edge]
    bonus = exploration * (span if span > 0 else 1.0) * sqrt(log(total))
    chosen, highest, ties = first, -inf, 0
    for edge in range(first, first + count):
        visits = tree.visits[edge]
        score = tree.values[edge] + bonus / sqrt(visits) if visits else inf
        if score > highest:
            chosen, highest, ties = edge, score, 1
        elif score == highest:
            ties += 1
            chosen = chosen if random_below(simulator, ties) else edge
    return chosen


@register_jitable  # type: ignore[untyped-decorator]
def _roll_out(simulator: Any, settings: Settings, state: int, level: int) -> float:
    total, weight = 0.0, 1.0
    while state != ENDED and level < settings.depth:
        choice = random_below(simulator, count_choices(simulator, state))
        state, reward = sample(simulator, state, choice)
        total, weight, level = total + weight * reward, weight * settings.discount, level + 1
    return total


@register_jitable  # type: ignore[untyped-decorator]
def _back_up(tree: Tree, levels: int, value: float, discount: float) -> None:
    """A node passes up the value of its best choice, so that exploring costs it nothing."""
    for level in range(levels - 1, -1, -1):
        edge, value = tree.path_edges[level], tree.path_rewards[level] + discount * value
        tree.extremes[0] = min(tree.extremes[0], value)
        tree.extremes[1] = max(tree.extremes[1], value)
        tree.visits[edge] += 1
        # The nth report has the weight n, since later ones come from a better informed subtree.
        tree.values[edge] += (value - tree.values[edge]) * 2 / (tree.visits[edge] + 1)
        first, value = tree.path_firsts[level], tree.values[edge]
        for other in range(first, first + tree.path_counts[level]):
            value = max(value, tree.values[other]) if tree.visits[other] else value
