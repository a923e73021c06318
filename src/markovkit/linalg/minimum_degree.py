"""An order of elimination that keeps the factors sparse, by approximate minimum degree.

Amestoy, Davis and Duff 1996. An eliminated state becomes an element, which stands for the clique
of its neighbours. SciPy reaches SuperLU's ordering only in a call that cannot be stopped.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Indices, Integers, Mask, Offsets
from markovkit.numerics.jit import allocating_kernel, i64, inline, record, subroutine
from markovkit.numerics.threads import interruptibly

_HUB = 50  # times the usual number of neighbours
_ONE_WAY = 10  # moves that go one way only may cost so many times less than is counted here
_NODE = record(
    [
        ("weight", np.int32),  # of a variable, the states that it stands for; 0 once it is gone
        ("mass", np.int32),  # of an element, its members' weight; 0 once it is absorbed
        ("degree", np.int32),  # of an element, the weight outside the latest one
        ("seen", np.int32),  # the latest pivot that met it, plus 1
        ("length", np.int32),
        ("before", np.int32),  # in the list of its degree; while it is in none, its hash
        ("after", np.int32),  # in the list of its degree, or of its hash
        ("twin", np.int32),  # in the ring of the states that go together
    ]
)


class _Quotient(NamedTuple):
    first: Offsets
    neighbours: Indices  # each variable's variables and elements, which never grow in number
    nodes: Any
    by_degree: Indices
    by_hash: Indices
    is_marked: Mask


def are_hubs(degrees: Integers) -> Mask:
    """These go last, since each pivot would pass over all their neighbours."""
    return np.asarray(degrees > _HUB * degrees.mean())


def minimum_degree_order(
    moves: Any, budget: float, check_deadline: Callable[[], None]
) -> Integers | None:
    """For a square sparse array. None once elimination would far exceed `budget` operations."""
    links = moves.astype(np.bool_)
    links = (links + links.T).tocsr()
    is_hub = are_hubs(np.diff(links.indptr))
    rest, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    links = links[rest][:, rest] if len(hubs) else links
    nodes = np.zeros(len(rest), _NODE)
    by_degree, by_hash = np.full((2, len(rest) + 1), -1, np.int32)
    nodes["weight"], nodes["twin"] = 1, np.arange(len(rest))
    nodes["degree"] = nodes["length"] = np.diff(links.indptr)
    lists = links.indptr.astype(np.int64), links.indices.astype(np.int32)
    graph = _Quotient(*lists, nodes, by_degree, by_hash, np.zeros(len(rest), np.bool_))
    order = interruptibly(partial(_order, graph, _ONE_WAY * float(budget)), check_deadline)
    if len(order) < len(rest):
        return None
    return np.append(rest[_postorder(lists[0], links.indices.astype(np.int32), order)], hubs)


@allocating_kernel
def _postorder(first: Offsets, neighbours: Indices, order: Indices) -> Indices:
    """Each subtree of the elimination tree in one run (Liu 1990): the same fill, in the cache."""
    size = len(order)
    rank, parent = np.empty(size, np.int32), np.full(size, size, np.int32)
    ancestor, weight = parent.copy(), np.ones(size + 1, np.int32)
    for at in range(size):
        rank[order[at]] = at
    for at in range(size):
        for other in neighbours[first[order[at]] : first[order[at] + 1]]:
            node = rank[other]
            while node < at:
                above, ancestor[node] = ancestor[node], at
                if above == size:
                    parent[node] = at
                    weight[at] += weight[node]
                node = above
    ends, found = np.full(size + 1, size, np.int32), np.empty(size, np.int32)
    for at in range(size - 1, -1, -1):  # `ends` is where each node's next child must end
        ends[at] = ends[parent[at]] - 1
        ends[parent[at]] -= weight[at]
        found[ends[at]] = order[at]
    return found


@allocating_kernel
def _order(graph: _Quotient, budget: float) -> Indices:
    nodes, size, nobody = graph.nodes, len(graph.nodes), np.empty(0, np.int32)
    members, order, clique = [nobody] * size, np.empty(size, np.int32), np.empty(size, np.int32)
    for state in range(size):
        _enlist(graph, state)
    done = least = 0
    while done < size:
        while graph.by_degree[least] < 0:
            least += 1
        pivot = graph.by_degree[least]
        _delist(graph, pivot)
        nodes[pivot].weight = 0
        around = graph.neighbours[graph.first[pivot] :][: nodes[pivot].length]
        count = _gather(graph, pivot, around, clique, i64(0))
        for element in around:
            if nodes[element].mass:
                count = _gather(graph, pivot, members[element], clique, count)
                nodes[element].mass, members[element] = 0, nobody
        _measure_outside(graph, pivot, clique[:count])
        for state in clique[:count]:
            _prune(graph, pivot, state)
        for state in clique[:count]:
            if nodes[state].weight:
                _merge_twins(graph, nodes[state].before)
        begin, state, kept = done, pivot, 0
        while done == begin or state != pivot:
            order[done], state, done = state, nodes[state].twin, done + 1
        width = nodes[pivot].mass
        for state in clique[:count]:
            node = nodes[state]
            if node.weight:
                node.degree = min(node.degree + width, size - done) - node.weight
                _enlist(graph, state)
                clique[kept], kept, least = state, kept + 1, min(least, node.degree)
        members[pivot] = clique[:kept].copy()
        budget -= (done - begin) * float(width) * (width + done - begin) + (done - begin) ** 3.0 / 3
        if budget < float(width) ** 3 / 3:  # the clique is still to come
            return nobody
    return order


@subroutine
def _gather(graph: _Quotient, pivot: int, states: Indices, clique: Indices, count: int) -> int:
    for state in states:
        node = graph.nodes[state]
        if node.weight and node.seen != pivot + 1:
            _delist(graph, state)
            node.seen, clique[count], count = pivot + 1, state, count + 1
    return count


@subroutine
def _measure_outside(graph: _Quotient, pivot: int, clique: Indices) -> None:
    width = 0
    for state in clique:
        node = graph.nodes[state]
        width += node.weight
        for other in graph.neighbours[graph.first[state] :][: node.length]:
            element = graph.nodes[other]
            if element.mass:
                if element.seen != pivot + 1:
                    element.seen, element.degree = pivot + 1, element.mass
                element.degree -= node.weight
    graph.nodes[pivot].mass = width


@subroutine
def _prune(graph: _Quotient, pivot: int, state: int) -> None:
    """Drop the neighbours that the pivot's element covers. If all are, it goes with the pivot."""
    node, around = graph.nodes[state], graph.neighbours[graph.first[state] :]
    kept = outside = total = 0
    for other in around[: node.length]:
        near = graph.nodes[other]
        if near.mass and other != pivot:
            adds = near.degree
            near.mass *= adds > 0
        else:
            adds = near.weight * (near.seen != pivot + 1)
        if adds:
            around[kept], kept, outside, total = other, kept + 1, outside + adds, total + other
    if not outside:
        graph.nodes[pivot].mass -= node.weight
        _join(graph, pivot, state)
        return
    around[kept], node.length, node.degree = pivot, kept + 1, min(node.degree, outside)
    node.before = total % len(graph.nodes)
    node.after, graph.by_hash[node.before] = graph.by_hash[node.before], state


@subroutine
def _merge_twins(graph: _Quotient, key: int) -> None:
    """Of the variables with this hash, make one of those that have the same neighbours."""
    nodes, state = graph.nodes, graph.by_hash[key]
    graph.by_hash[key] = -1
    while state >= 0 and nodes[state].after >= 0:
        node, other = nodes[state], nodes[state].after
        around = graph.neighbours[graph.first[state] :][: node.length * (node.weight > 0)]
        for near in around:
            graph.is_marked[near] = True
        while other >= 0 and node.weight:
            is_twin = nodes[other].weight > 0 and nodes[other].length == node.length
            for near in graph.neighbours[graph.first[other] :][: node.length * is_twin]:
                is_twin &= graph.is_marked[near]
            if is_twin:
                node.weight += nodes[other].weight
                _join(graph, state, other)
            other = nodes[other].after
        for near in around:
            graph.is_marked[near] = False
        state = node.after


@inline
def _join(graph: _Quotient, leader: int, state: int) -> None:
    one, other = graph.nodes[leader], graph.nodes[state]
    one.twin, other.twin, other.weight = other.twin, one.twin, 0


@inline
def _enlist(graph: _Quotient, state: int) -> None:
    node = graph.nodes[state]
    node.before, node.after = -1, graph.by_degree[node.degree]
    if node.after >= 0:
        graph.nodes[node.after].before = state
    graph.by_degree[node.degree] = state


@inline
def _delist(graph: _Quotient, state: int) -> None:
    node = graph.nodes[state]
    if node.after >= 0:
        graph.nodes[node.after].before = node.before
    if node.before >= 0:
        graph.nodes[node.before].after = node.after
    else:
        graph.by_degree[node.degree] = node.after
