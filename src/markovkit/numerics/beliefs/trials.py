"""Heuristic search, after Smith and Simmons: walk down where the gap matters, and back up."""

from typing import Any

import numpy as np

from markovkit.numerics.arrays import Floats, Indices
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
from markovkit.numerics.jit import i64, inline, kernel, pasted
from markovkit.numerics.sampling import draw, open_stream, uniform

_AIM = 0.5  # the part of the gap at the start that a trial may leave
_NEGLECT = 0.1  # the part of that which may be lost to gains too small for a new plan
_MOSTLY = 0.8
_SAFE_FROM_UNDERFLOW = 1e-290  # smaller numbers may have lost digits, which dividing would magnify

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
) -> bool:
    """Narrow the gap at `path[0]` to `wanted`, or until the work is spent or the tree is full.

    The next call takes up a trial where this one left it. Says whether there is room for that.
    """
    walk, end = walks[0], tree.counts[WORK] + work
    neglect = _NEGLECT / dynamics.duration
    while _has_room(tree, points, dynamics):
        if tree.counts[WORK] >= end:
            return True
        if walk.length == 0:
            gap = points.ceilings[path[0].node] - update_floor(tree, points, plans, path[0].node)
            if gap <= wanted:
                return True
            path[0].allowed, walk.length, walk.is_returning = max(_AIM * gap, 0.95 * wanted), 1, 0
            walk.trials += 1
        node, allowed = path[walk.length - 1].node, path[walk.length - 1].allowed
        action = back_up_ceiling(tree, points, dynamics, after, node)
        tree.counts[WORK] += 300
        if walk.is_returning:
            back_up_floor(tree, points, plans, dynamics, after, node, neglect * allowed)
            walk.length -= 1
            continue
        child, gap = NONE, points.ceilings[node] - update_floor(tree, points, plans, node)
        if gap > allowed and walk.length < len(path):
            allowed *= (1 - neglect) / dynamics.discount
            opened = open_choice(tree, points, dynamics, after, node, action)
            stream = open_stream(walk.trials, walk.length)
            child = _next_node(tree, points, plans, after, opened, allowed, stream)
        if child == NONE:
            walk.is_returning = 1
        else:
            path[walk.length].node, path[walk.length].allowed = child, allowed
            walk.length += 1
    return False


@pasted
def _has_room(tree: Tree, points: Points, dynamics: Dynamics) -> bool:
    """Whether one more step is sure to fit."""
    (n_actions, n_states), count = dynamics.rewards.shape, points.counts[POINTS]
    return bool(
        count < len(points.ceilings)
        and points.first[count] + n_states <= len(points.states)
        and tree.counts[BRANCHES] + n_actions * dynamics.n_observations <= len(tree.branches)
    )


@pasted
def _next_node(
    tree: Tree,
    points: Points,
    plans: Plans,
    after: Successors,
    opened: slice,
    allowed: float,
    stream: Any,
) -> int:
    branches = tree.branches[opened]
    update_branches(tree, plans, after, branches)
    drawn = _draw_branch(branches, allowed, stream)
    if drawn == NONE:
        return NONE
    if branches[drawn].child == NONE:
        stream = open_stream(stream, drawn)
        point = _draw_point(tree, points, plans, opened.start + drawn, allowed, stream)
        if point != NONE:
            return point
    return _own_node(tree, points, branches[drawn], successor(after, drawn))


@inline
def _draw_branch(branches: Any, allowed: float, stream: Any) -> int:
    """A branch, with a chance in proportion to its gap beyond what is allowed, if any has one."""
    drawn, total = NONE, 0.0
    for number in range(len(branches)):
        branch = branches[number]
        excess = branch.upper - branch.lower - allowed * branch.mass
        if excess > 0:
            total += excess
            stream, bits = draw(stream)
            if uniform(bits) * total <= excess:
                drawn = number
    return drawn


@pasted
def _draw_point(
    tree: Tree, points: Points, plans: Plans, number: int, allowed: float, stream: Any
) -> int:
    """One of the points that a branch's ceiling comes from, if its gap mostly does too.

    Work at such a point serves many beliefs, and keeps the tree small.
    """
    drawn, total, branch = NONE, 0.0, tree.branches[number]
    for k in range(tree.mixed.shape[1]):
        point = i64(tree.mixed[number, k])
        if point != NONE:
            gap = points.ceilings[point] - update_floor(tree, points, plans, point)
            if gap > allowed:
                total += tree.shares[number, k] * gap
                stream, bits = draw(stream)
                if uniform(bits) * total < tree.shares[number, k] * gap:
                    drawn = point
    return drawn if total > _MOSTLY * (branch.upper - branch.lower) else NONE


@pasted
def _own_node(tree: Tree, points: Points, branch: Any, belief: tuple[Indices, Floats]) -> int:
    states, weights = belief
    if branch.child == NONE and len(states) == 1:
        branch.child = states[0]
    elif branch.child == NONE:
        branch.child = child = add_point(points, states, weights)
        tree.nodes[child].plan = branch.plan
        if min(branch.mass, abs(branch.upper)) > _SAFE_FROM_UNDERFLOW:
            lower_ceiling(points, child, branch.upper / branch.mass)
    return int(i64(branch.child))
