"""The options that everything sampled shares, and the checks on them."""

import os
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from markovkit.errors import ModelError


class SamplingOptions(TypedDict, total=False):
    """`simulate` says what they mean."""

    start: Any
    reward: str | None
    threads: int | None
    progress: Callable[[int], None] | None


def checked_count(count: Any, name: str, least: int = 1) -> int:
    is_whole = isinstance(count, Integral) or (isinstance(count, float) and count.is_integer())
    if not is_whole or isinstance(count, bool) or count < least:
        raise ModelError(
            f"{name}= (--{name}) is {count!r:.60}. Give a whole number from {least} upwards."
        )
    return int(count)


def checked_confidence(confidence: Any, name: str = "confidence= (--confidence)") -> float:
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise ModelError(
            f"{name} is {confidence!r:.60}. Give a number between 0 and 1, such as 0.95."
        )
    return float(confidence)


def key_of(seed: Any) -> int:
    """The 64 bits that fix every stream, from a whole number, a NumPy generator or None."""
    if not (seed is None or isinstance(seed, np.random.Generator | np.random.SeedSequence)):
        seed = checked_count(seed, "seed", least=0)
    return int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64))


def memory_limit() -> int:
    """The bytes that one request may take: half of the machine's, if it tells."""
    with suppress(AttributeError, ValueError):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    return 2**33


def check_memory(needed: int, what: str, remedy: str) -> None:
    if needed > (limit := memory_limit()):
        raise ModelError(f"{what} would take over {limit / 1e9:.3g} GB of memory. {remedy}")
