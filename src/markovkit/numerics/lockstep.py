"""Threads that take the steps of an iteration together, without returning to Python between them.

Waking a thread costs as much as a whole sweep of a mid-sized model, so they spin. Each step of each
block is claimed by whoever comes first, so that none waits for a thread that has not started, and
one that has waited long can leave: whoever ends a step goes on to the next.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from markovkit.numerics.arrays import Offsets
from markovkit.numerics.instructions import atomic_load, fetch_add, fetch_max
from markovkit.numerics.jit import inline
from markovkit.numerics.threads import parallel_map

_APART = 16  # words, so that no two counters share a cache line


def in_lockstep(loop: Callable[..., None], workers: int, blocks: int, *arguments: Any) -> None:
    """Call `loop(own block, blocks, tally, *arguments)` on each of so many threads.

    The tally counts the finished tasks, and for each block the steps that have been claimed.
    """
    tally = np.zeros(_APART * (blocks + 1), np.int64)
    parallel_map(loop, [(own, blocks) for own in range(workers)], tally, *arguments)


@inline
def await_step(tally: Offsets, step: int, patience: int) -> bool:
    """Whether all earlier steps ended within so many looks."""
    tasks = step * (len(tally) // _APART - 1)
    while atomic_load(tally, 0) < tasks:
        if patience <= 0:
            return False
        patience -= 1
    return True


@inline
def claim(tally: Offsets, step: int, block: int) -> bool:
    place = _APART * (block + 1)
    return bool(atomic_load(tally, place) == step and fetch_max(tally, place, step + 1) == step)


@inline
def finish(tally: Offsets) -> None:
    fetch_add(tally, 0, 1)
