"""The options that everything sampled shares, and the checks on them."""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.capacity import installed_memory
from markovkit.models.whole_numbers import checked_count


class SamplingOptions(TypedDict, total=False):
    """`simulate` says what they mean."""

    start: Any
    reward: str | None
    threads: int | None
    progress: Callable[[int], None] | None


def checked_confidence(confidence: Any, name: str = "confidence= (--confidence)") -> float:
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise ModelError(
            f"{name} is {confidence!r:.60}. Give a number between 0 and 1, such as 0.95."
        )
    return float(confidence)


def key_of(seed: Any) -> int:
    """The 64 bits that fix every stream, from a whole number, a NumPy generator or None."""
    if not (seed is None or isinstance(seed, np.random.Generator | np.random.SeedSequence)):
        seed = checked_count(seed, "seed=", least=0)
    return int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64))


def check_memory(needed: int, what: str, remedy: str) -> None:
    """One request may take half of the memory."""
    if needed > (limit := installed_memory(if_unknown=2**34) / 2):
        raise ModelError(f"{what} would take over {limit / 1e9:.3g} GB of memory. {remedy}")
