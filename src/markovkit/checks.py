"""Checks on the scalar arguments and the keywords that a user gives."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar, get_args

import numpy as np

from markovkit.display import did_you_mean
from markovkit.errors import ModelError

MAX_STEPS = 10**9

P = ParamSpec("P")
T = TypeVar("T")

_ELSEWHERE = {"gamma": "discount", "beta": "discount"}  # what the textbooks call it

LARGEST = 1e100  # squares of sums stay far from overflow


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


def checked_time(time: Any, what: str) -> float:
    """A time or a number of steps, as an integer if it is whole."""
    if not (isinstance(time, Real) and not isinstance(time, bool) and 0 <= float(time) <= LARGEST):
        raise ModelError(
            f"{what} is {time!r:.60}. Give a whole number of steps, or with rates a time, from 0."
        )
    return int(float(time)) if float(time).is_integer() else float(time)


def checked_number(number: Any, what: str, least: float = -LARGEST, most: float = LARGEST) -> float:
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    if not (is_number and least <= number <= most):
        raise ModelError(f"{what} is {number!r:.60}. Give a number from {least:g} to {most:g}.")
    return float(number)


def checked_share(number: Any, what: str) -> float:
    return checked_number(number, what, 0, 1)


def checked_discount(discount: Any) -> float:
    if isinstance(discount, (float, Real)) and 0 <= float(discount) <= 1:
        return float(discount)
    raise ModelError(
        f"The discount is {discount!r}, but it must be a number from 0 to 1. "
        "For interest of 3% a step, use rate=0.03 (--rate 3%), which is 1 / 1.03."
    )


def check_takes(function: Any, name: str, arguments: str, hint: str) -> None:
    try:
        signature(function, follow_wrapped=False).bind(*arguments.split(","))
    except ValueError:  # a compiled function may not tell its signature
        pass
    except TypeError as error:
        raise ModelError(
            f"{name} is called as {name}({arguments}), which does not fit it: {error}. "
            f"Define it that way. {hint}"
        ) from None


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """For a function whose last parameter is `**options: Unpack[SomeTypedDict]`."""
    *named, options = signature(function).parameters.values()
    known = {one.name: one.annotation for one in named if one.name not in ("self", "cls")}
    known |= get_args(options.annotation)[0].__annotations__

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name, value in kwargs.items():
            if name not in known:
                meant = _ELSEWHERE.get(name, name)
                hint = did_you_mean(meant, known) or f"Use {', '.join(known)}."
                if "objective" in known and meant == "discount":
                    hint = f"Give the objective mk.Discounted({value})."
                raise TypeError(f"There is no keyword {name!r} here. {hint}")
            if known[name] is bool and not isinstance(value, int | np.bool_ | None):
                remedy = " Give the costs in the place of the rewards." * (name == "costs")
                raise ModelError(f"{name}= is True or False, not a {type(value).__name__}.{remedy}")
        return function(*args, **kwargs)

    return checked
