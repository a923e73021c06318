"""Spread a serial kernel over blocks of work, a thread to a block."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from threading import Thread
from typing import Any, TypeAlias, TypeVar

import numpy as np

from markovkit.numerics.arrays import Integers
from markovkit.numerics.dispatch import is_cold, stop_interpreting
from markovkit.numerics.jit import available_threads

Result = TypeVar("Result")
Blocks: TypeAlias = list[tuple[int, int]]

# Waking a thread costs about as much as reading this many transitions.
SMALLEST_BLOCK = 100_000


def partition(offsets: Integers, threads: int | None = None, work: int | None = None) -> Blocks:
    """Cut groups into runs that hold about as many items each.

    `work` is the cost of all groups in transitions read, if that is not their number of items.
    """
    groups, items = len(offsets) - 1, int(offsets[-1])
    count = min((work or items) // SMALLEST_BLOCK, groups)
    if count <= 1 or (count := min(count, threads or available_threads())) == 1:
        return [(0, groups)]
    cuts = np.searchsorted(offsets, np.arange(1, count) * items // count)
    return list(pairwise([0, *cuts.tolist(), groups]))


def parallel_map(kernel: Callable[..., Result], blocks: Blocks, *arguments: Any) -> list[Result]:
    """Call `kernel(begin, end, *arguments)` on every block at once."""
    if len(blocks) == 1:
        return [kernel(*blocks[0], *arguments)]
    if is_cold(kernel):
        return [kernel(*block, *arguments) for block in blocks]
    others = [_pool().submit(kernel, *block, *arguments) for block in blocks[1:]]
    return [kernel(*blocks[0], *arguments), *(other.result() for other in others)]


def interruptibly(
    work: Callable[[], Result], check_deadline: Callable[[], None] = lambda: None
) -> Result:
    """Wait for a call that cannot be stopped. If the check raises, the call is left behind."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    while not wait([future], timeout=0.05).done:
        check_deadline()
    return future.result()


@cache
def _pool() -> ThreadPoolExecutor:
    stop_interpreting()  # undoing an interpreted block would undo what other threads wrote
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="markovkit")


if hasattr(os, "register_at_fork"):  # a child has the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
