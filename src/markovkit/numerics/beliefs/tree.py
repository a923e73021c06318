"""The beliefs that the search has met, and the backups of their bounds.

Each branch remembers the points and the plan that served it best, and when it last looked, so that
a later backup tries only what is new.
"""

from typing import Any, NamedTuple

import numpy as np

from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.numerics.beliefs.dynamics import (
    Dynamics,
    Successors,
    branch_out,
    dot,
    successor,
    total,
)
from markovkit.numerics.beliefs.first_bounds import best_of
from markovkit.numerics.beliefs.hull import Simplex, lowest_mixture
from markovkit.numerics.beliefs.plans import LISTED, STORED, Plans, add_plan, best_plan
from markovkit.numerics.beliefs.points import (
    CLOCK,
    NONE,
    Points,
    belief_of,
    lower_ceiling,
    sawtooth,
)
from markovkit.numerics.jit import i64, inline, kernel, pasted, subroutine

BRANCHES, WORK, OPEN_CHOICE, OPEN_BRANCHES = range(4)

# `seen` is a length of the plans' short list, and `time` is by the points' clock.
NODE = np.dtype([("lower", "f8"), ("plan", "i4"), ("seen", "i4"), ("is_started", "i8")])
CHOICE = np.dtype([("reward", "f8"), ("upper", "f8"), ("time", "i8"), ("first", "i8")])
BRANCH = np.dtype(
    [(name, "f8") for name in ("mass", "lower", "upper")]
    + [(name, "i4") for name in ("child", "plan", "seen")]
)


class Tree(NamedTuple):
    counts: Offsets
    nodes: Any  # one for each point
    choices: Any  # [node, action]
    branches: Any  # of a choice, one for each observation that it can bring
    mixed: Indices  # [branch, k]: the points that its ceiling comes from
    shares: Floats
    informed: Floats
    simplex: Simplex


@subroutine
def update_floor(tree: Tree, points: Points, plans: Plans, node: int) -> float:
    """The value of the best plan at a node."""
    here = tree.nodes[node]
    states, weights = belief_of(points, node)
    if here.seen == 0:
        here.lower = dot(states, weights, plans.vectors[here.plan])
    tree.counts[WORK] += len(states) * (plans.counts[LISTED] - here.seen) // 8
    here.plan, here.lower = best_plan(
        plans, states, weights, i64(here.seen), i64(here.plan), here.lower
    )
    here.seen = plans.counts[LISTED]
    return float(here.lower)


@subroutine
def open_choice(
    tree: Tree, points: Points, dynamics: Dynamics, after: Successors, node: int, action: int
) -> slice:
    """Where the branches of a choice are, with their beliefs put in `after`."""
    choice, counts = tree.choices[node, action], tree.counts
    if counts[OPEN_CHOICE] != node * len(tree.informed) + action:
        states, weights = belief_of(points, node)
        counts[OPEN_CHOICE] = node * len(tree.informed) + action
        counts[OPEN_BRANCHES] = branch_out(dynamics, states, weights, action, after)
        counts[WORK] += 100 + 8 * after.first[counts[OPEN_BRANCHES]]
    if choice.first == NONE:
        choice.first = counts[BRANCHES]
        counts[BRANCHES] += counts[OPEN_BRANCHES]
        for number in range(counts[OPEN_BRANCHES]):
            branch = tree.branches[choice.first + number]
            states, weights = successor(after, number)
            branch.mass, branch.upper = total(weights), best_of(tree.informed, states, weights)
            branch.child = NONE
            tree.mixed[choice.first + number] = NONE
            branch.plan = branch.seen = 0
    return slice(choice.first, choice.first + counts[OPEN_BRANCHES])


@pasted
def back_up_ceiling(
    tree: Tree, points: Points, dynamics: Dynamics, after: Successors, node: int
) -> int:
    """Lower a node's ceiling, and give the action that promises most.

    A stale promise is still a ceiling, so only the leading one is ever brought up to date.
    """
    choices, now = tree.choices[node], points.counts[CLOCK] + 1
    if not tree.nodes[node].is_started:
        _start(tree, points, dynamics, node)
    points.counts[CLOCK] = now
    action = _most_promising(choices)
    while choices[action].time < now:
        choice, ahead = choices[action], 0.0
        branches = tree.branches[open_choice(tree, points, dynamics, after, node, action)]
        for number in range(len(branches)):
            belief = successor(after, number)
            ahead += _interpolate(tree, points, choice.first + number, belief, choice.time)
        choice.upper = min(choice.upper, choice.reward + dynamics.discount * ahead)
        choice.time, action = now, _most_promising(choices)
    lower_ceiling(points, node, choices[action].upper)
    return action


@subroutine
def update_branches(tree: Tree, plans: Plans, after: Successors, branches: Any) -> float:
    """Find the best plan for each open branch, and give the sum of their values."""
    ahead, listed = 0.0, plans.counts[LISTED]
    for number in range(len(branches)):
        branch = branches[number]
        states, weights = successor(after, number)
        if branch.seen == 0:
            branch.lower = dot(states, weights, plans.vectors[branch.plan])
        tree.counts[WORK] += len(states) * (listed - branch.seen) // 8
        branch.plan, branch.lower = best_plan(
            plans, states, weights, i64(branch.seen), i64(branch.plan), branch.lower
        )
        branch.seen = listed
        ahead += branch.lower
    return ahead


@pasted
def back_up_floor(
    tree: Tree,
    points: Points,
    plans: Plans,
    dynamics: Dynamics,
    after: Successors,
    node: int,
    least_gain: float,
) -> None:
    """Add the best plan for a node, if it gains enough and there is room."""
    best, value = i64(NONE), update_floor(tree, points, plans, node) + least_gain
    for action in range(len(tree.informed)):
        choice = tree.choices[node, action]
        if choice.upper > value:
            branches = tree.branches[open_choice(tree, points, dynamics, after, node, action)]
            ahead = update_branches(tree, plans, after, branches)
            if choice.reward + dynamics.discount * ahead > value:
                best, value = action, choice.reward + dynamics.discount * ahead
    if best != NONE and plans.counts[STORED] < len(plans.actions):
        branches = tree.branches[open_choice(tree, points, dynamics, after, node, best)]
        sequels = plans.sequels[plans.counts[STORED]]
        # Any plan will do after an observation that cannot happen here.
        sequels[:] = branches[0].plan if len(branches) else best
        for number in range(len(branches)):
            sequels[after.observations[number]] = branches[number].plan
        add_plan(plans, dynamics, best)
        terms = (len(dynamics.moves.items) + len(dynamics.signals.items)) // len(tree.informed)
        tree.counts[WORK] += 2 * terms + 15 * len(plans.ahead)
        update_floor(tree, points, plans, node)


@kernel
def update_floors(
    tree: Tree, points: Points, plans: Plans, nodes: Indices, done: int, work: int
) -> int:
    """Go on through the nodes for so much work, and say how many are done."""
    end = tree.counts[WORK] + work
    while done < len(nodes) and tree.counts[WORK] < end:
        update_floor(tree, points, plans, i64(nodes[done]))
        done += 1
    return done


@pasted
def _interpolate(
    tree: Tree, points: Points, number: int, belief: tuple[Indices, Floats], since: int
) -> float:
    """Lower a branch's ceiling to what the points allow."""
    branch, mixed, shares = tree.branches[number], tree.mixed[number], tree.shares[number]
    states, weights = belief
    if len(points.columns):
        ceiling, work = lowest_mixture(points, tree.simplex, states, weights, mixed, shares)
        # The simplex may stop short, and work at the branch's own node must never be in vain.
        known, since = (i64(branch.child), i64(NONE)), points.counts[CLOCK]
        ceiling = min(ceiling, sawtooth(points, states, weights, since, known)[0])
    else:
        known = i64(branch.child), i64(mixed[0])
        ceiling, mixed[0], shares[0], work = sawtooth(points, states, weights, since, known)
    tree.counts[WORK] += work
    branch.upper = min(branch.upper, ceiling)
    return float(branch.upper)


@pasted
def _start(tree: Tree, points: Points, dynamics: Dynamics, node: int) -> None:
    states, weights = belief_of(points, node)
    for action in range(len(tree.informed)):
        choice = tree.choices[node, action]
        choice.reward = dot(states, weights, dynamics.rewards[action])
        choice.upper, choice.first = dot(states, weights, tree.informed[action]), NONE
    tree.nodes[node].is_started = True


@inline
def _most_promising(choices: Any) -> int:
    best = 0
    for action in range(1, len(choices)):
        if choices[action].upper > choices[best].upper:
            best = action
    return best
