"""The check on the numbers that learners, bandits and the tree search are set up with."""

from numbers import Real
from typing import Any

from markovkit.errors import ModelError

LARGEST = 1e100  # squares of sums stay far from overflow


def checked_number(number: Any, what: str, least: float = -LARGEST, most: float = LARGEST) -> float:
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    if not (is_number and least <= number <= most):
        raise ModelError(f"{what} is {number!r:.60}. Give a number from {least:g} to {most:g}.")
    return float(number)


def checked_share(number: Any, what: str) -> float:
    return checked_number(number, what, 0, 1)
