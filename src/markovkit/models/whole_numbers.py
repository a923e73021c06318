"""The check on a whole number that a user gives."""

from numbers import Integral
from typing import Any

import numpy as np

from markovkit.errors import ModelError

MAX_STEPS = 10**9


def checked_count(count: Any, what: str, least: int = 1, most: int | None = None) -> int:
    """1e6 is whole, and True is not. `what` starts the message, as in "steps= (--steps)"."""
    is_integer = isinstance(count, Integral) and not isinstance(count, bool)
    is_whole = is_integer or (isinstance(count, float | np.floating) and count.is_integer())
    if is_whole and least <= int(count) and (most is None or int(count) <= most):
        return int(count)
    end = "upwards" if most is None else f"to {most:,}"
    raise ModelError(f"{what} is {count!r:.60}. Give a whole number from {least} {end}.")


def checked_steps(steps: Any, what: str, least: int = 0) -> int:
    return checked_count(steps, what, least, MAX_STEPS)
