"""Topological value iteration (Dai, Mausam, Weld and Goldsmith 2011), on both bounds at once.

Most components are single states, and need one backup of the bounds after them. A larger one of a
chain is solved at once if it has a small cutset. Otherwise it is swept until its bounds are
inductive, unless that looks like taking too long.
"""

from typing import NamedTuple

import numpy as np

from markovkit.bounds.interval_backup import (
    IntervalBellman,
    are_inductive,
    interval_backup,
    prefetch_states,
)
from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.graph.scc import Components
from markovkit.numerics.jit import inline, kernel, subroutine, u32
from markovkit.planning.undiscounted.cutset import SchurWorkspace, solve_by_cutset
from markovkit.planning.undiscounted.scc_sweeps import (
    Subproblem,
    bypass,
    check_and_extrapolate,
    extract_scc,
    interval_sweep,
)

_WORK_PER_CALL = 10_000_000  # transitions
_FAR_OFF = 1e-3  # a mean change at which a look after every sweep would be wasted
_ROOM = 1e4  # roundings that the slack must hold, to cover those of the states that are bypassed
_GRACE = 0.1  # of the sweeps allowed


class SweepBudget(NamedTuple):
    """A component may take `sweeps`, and as many more as `work` pays for."""

    sweeps: float
    work: float


class Cursor(NamedTuple):
    """Where the loop stands: at a component, after so many sweeps of it, each so much work."""

    component: int = 0
    sweeps: int = 0
    work: int = 0


@kernel
def topological_value_iteration(
    bellman: IntervalBellman,
    components: Components,
    cursor: Cursor,
    slack: float,
    budget: SweepBudget,
    scc: Subproblem,
    table: SchurWorkspace | None,
    lower: Floats,
    upper: Floats,
    choices: Indices,
) -> tuple[int, int, int, bool]:
    """Go on for a while. Returns the new place, and whether its component proved too slow.

    Such a component is left with its last sweep in `lower`, as a guess.
    """
    component, sweeps, cost = cursor
    work, change = 0, 0.0
    while component < len(components.first) - 1 and work < _WORK_PER_CALL:
        begin, end = components.first[u32(component)], components.first[u32(component + 1)]
        if end - begin == 1:
            prefetch_states(bellman, components.states, begin)
            state = u32(components.states[u32(begin)])
            lower[state], upper[state], choices[state] = interval_backup(
                bellman, state, lower, upper
            )
            component, work = component + 1, work + 5
            continue
        if not budget.sweeps:
            return component, 0, 0, True
        states = components.states[begin:end]
        is_solved = is_given_up = False
        if not sweeps:
            cost = extract_scc(bellman, states, lower, upper, slack, scc)
            if table is not None:  # otherwise this is not even compiled
                is_solved = solve_by_cutset(scc, len(states), slack, table)
            bypass(scc, len(states), not is_solved and slack > _ROOM * bellman.rounding)
        sweeps, work = sweeps + 1, work + cost
        if not is_solved:
            interval_sweep(scc, slack)
            if sweeps > 8 and sweeps % 4 and change > _FAR_OFF:
                continue
            change, is_solved = check_and_extrapolate(scc, len(states), slack)
            allowed = budget.sweeps + budget.work / cost
            is_given_up = _is_too_slow(change, slack, sweeps, allowed)
        if is_solved or is_given_up:
            _copy_out(bellman, scc, states, lower, upper)
            if is_solved and are_inductive(bellman, states, lower, upper, choices):
                component, sweeps = component + 1, 0
            elif is_given_up or (sweeps > 1 and change == 0):
                return component, 0, 0, True
    return component, sweeps, cost, False


@subroutine
def _copy_out(
    bellman: IntervalBellman, scc: Subproblem, states: Indices, lower: Floats, upper: Floats
) -> None:
    """The states that were bypassed take a backup, once the others have their values."""
    for at in scc.swept[: scc.swept[-1]]:
        state = u32(states[u32(at)])
        lower[state], upper[state] = scc.values[u32(2 * at)], scc.values[u32(2 * at + 1)]
    passed = 0
    for at, state in enumerate(states):
        if passed < scc.swept[-1] and scc.swept[u32(passed)] == at:
            passed += 1
        else:
            lower[u32(state)], upper[u32(state)], _ = interval_backup(
                bellman, u32(state), lower, upper
            )


@inline
def _is_too_slow(change: float, slack: float, sweeps: int, allowed: float) -> bool:
    """The digits gained must keep pace with the sweeps used, after some grace.

    Values that only grow change by 1 / sweeps, so that much is no gain.
    """
    used, left = sweeps / allowed, change * sweeps
    is_late = used > 1 or (used > _GRACE and np.log(left) > (used - _GRACE) * np.log(slack))
    only_grows = sweeps == 8 and abs(left - 1) < 0.02 and used > 0.01
    return is_late or only_grows
