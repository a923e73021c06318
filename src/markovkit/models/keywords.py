"""Refuse a misspelt keyword, or a switch that is not True or False, before any work is done."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar, get_args

import numpy as np

from markovkit.errors import ModelError

P = ParamSpec("P")
T = TypeVar("T")

_ELSEWHERE = {"gamma": "discount", "beta": "discount"}  # what the textbooks call it


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """For a function whose last parameter is `**options: Unpack[SomeTypedDict]`."""
    *named, options = signature(function).parameters.values()
    known = {one.name: one.annotation for one in named if one.name not in ("self", "cls")}
    known |= get_args(options.annotation)[0].__annotations__

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name, value in kwargs.items():
            if name not in known:
                close = get_close_matches(_ELSEWHERE.get(name, name), known, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(known)}."
                if "objective" in known and _ELSEWHERE.get(name, name) == "discount":
                    hint = f"Give the objective mk.Discounted({value})."
                raise TypeError(f"There is no keyword {name!r} here. {hint}")
            if known[name] is bool and not isinstance(value, int | np.bool_ | None):
                remedy = " Give the costs in the place of the rewards." * (name == "costs")
                raise ModelError(f"{name}= is True or False, not a {type(value).__name__}.{remedy}")
        return function(*args, **kwargs)

    return checked
