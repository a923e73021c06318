"""Heuristic search, after Smith and Simmons: walk down where the gap matters, and back up."""

from typing import Any

import numpy as np

from markovkit.numerics.beliefs.dynamics import Dynamics, Successors, successor
from markovkit.numerics.beliefs.plans import Plans
from markovkit.numerics.beliefs.points import NONE, POINTS, Points, add_point, lower_ceiling
from markovkit.numerics.beliefs.tree import (
    BRANCHES,
    WORK,
    Tree,
    back_up_ceiling,
    back_up_floor,
    open_choice,
    update_branches,
    update_floor,
)
from markovkit.numerics.jit import inline, kernel

STEP = np.dtype([("node", "i8"), ("allowed", "f8")])  # the gap that may be left at the node
WALK = np.dtype([("length", "i8"), ("is_returning", "i8"), ("trials", "i8")])


@kernel
def run_trials(
    tree: Tree,
    points: Points,
    plans: Plans,
    dynamics: Dynamics,
    after: Successors,
    path: Any,
    walks: Any,
    wanted: float,
    work: int,
    K: Any,
) -> None:
    """Narrow the gap at `path[0]` to `wanted`, or until the work is spent or the tree is full.

    The next call takes up a trial where this one left it.
    """
    walk, end = walks[0], tree.counts[WORK] + work
    neglect = K[2] / dynamics.duration  # of the allowed gap, in gains too small for a new plan
    while tree.counts[WORK] < end and has_room(tree, points, dynamics):
        if walk.length == 0:
            gap = points.ceilings[path[0].node] - update_floor(tree, points, plans, path[0].node)
            if gap <= wanted:
                return
            path[0].allowed, walk.length, walk.is_returning = max(K[0] * gap, 0.95 * wanted), 1, 0
            walk.trials += 1
        node, allowed = path[walk.length - 1].node, path[walk.length - 1].allowed
        action = back_up_ceiling(tree, points, dynamics, after, node)
        tree.counts[WORK] += 100
        if walk.is_returning:
            back_up_floor(tree, points, plans, dynamics, after, node, neglect * allowed)
            walk.length -= 1
            continue
        child, gap = NONE, points.ceilings[node] - update_floor(tree, points, plans, node)
        if gap > allowed and walk.length < len(path):
            allowed *= (1 - neglect) / dynamics.discount
            branches = tree.branches[open_choice(tree, points, dynamics, after, node, action)]
            update_branches(tree, plans, after, branches)
            child = _next_node(tree, points, plans, after, branches, allowed, K)
        if child == NONE:
            walk.is_returning = 1
        else:
            path[walk.length].node, path[walk.length].allowed = child, allowed
            walk.length += 1


@kernel
def has_room(tree: Tree, points: Points, dynamics: Dynamics) -> bool:
    """Whether one more step is sure to fit."""
    (n_actions, n_states), count = dynamics.rewards.shape, points.counts[POINTS]
    return bool(
        count < len(points.ceilings)
        and points.first[count] + n_states <= len(points.states)
        and tree.counts[BRANCHES] + n_actions * dynamics.n_observations <= len(tree.branches)
    )


@inline
def _next_node(
    tree: Tree, points: Points, plans: Plans, after: Successors, branches: Any, allowed: float, K: Any
) -> int:
    """The node for the open branch whose gap is most in excess, if any is."""
    widest, most = NONE, 0.0
    for number in range(len(branches)):
        branch = branches[number]
        excess = branch.upper - branch.lower - allowed * branch.mass
        if K[3] and excess > 0:
            most += excess
            if np.random.random() * most <= excess:
                widest = number
        elif excess > most:
            widest, most = number, excess
    if widest == NONE:
        return NONE
    branch = branches[widest]
    if branch.child == NONE:
        # Where a known point accounts for most of the gap, work on it serves many beliefs.
        point = np.int64(branch.point)
        if point != NONE:
            gap = points.ceilings[point] - update_floor(tree, points, plans, point)
            if gap > allowed and branch.share * gap > K[1] * (branch.upper - branch.lower):
                return int(point)
        states, weights = successor(after, widest)
        if len(states) == 1:
            branch.child = states[0]
        else:
            branch.child = add_point(points, states, weights)
            tree.nodes[branch.child].plan = branch.plan
            lower_ceiling(points, np.int64(branch.child), branch.upper / branch.mass)
    return int(branch.child)
