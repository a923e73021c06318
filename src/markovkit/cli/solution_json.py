"""A solution as one JSON object, a piece at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import isfinite
from typing import Any

import numpy as np
import orjson

from markovkit.models.objectives import Horizon
from markovkit.numerics.arrays import Floats
from markovkit.planning.solution import Solution

_STATES_AT_ONCE = 4096


def solution_json(solution: Solution, later_steps: Iterable[Solution] = ()) -> Iterator[bytes]:
    start, objective = solution.start, solution.objective
    head = {
        "converged": bool(solution.converged),
        "start": start
        and {key: _number(getattr(start, key)) for key in ("value", "lower", "upper")},
        "discount": solution.model.discount,
        "horizon": objective.steps if isinstance(objective, Horizon) else None,
        "changes_with_step": solution.policy.horizon is not None,
        "method": solution.method,
        "rounds": int(solution.rounds),
        "notes": list(solution.notes),
    }
    yield _dumps(head)[:-1] + b',"states":'
    yield from _states(solution)
    opened = False
    for step in later_steps:
        yield b"," if opened else b',"later_steps":['
        yield from _states(step)
        opened = True
    yield b"]}\n" if opened else b"}\n"


def _states(solution: Solution) -> Iterator[bytes]:
    for begin in range(0, len(solution.values), _STATES_AT_ONCE):
        yield b"," if begin else b"["
        yield _dumps(_rows(solution, begin, begin + _STATES_AT_ONCE))[1:-1]
    yield b"]"


def _rows(solution: Solution, begin: int, end: int) -> list[dict[str, Any]]:
    model, mixture = solution.model, solution.policy.mixture
    offsets = mixture.offsets[begin : end + 1]
    used = slice(offsets[0], offsets[-1])
    positions, which = np.unique(model.action_of_pair[mixture.pairs[used]], return_inverse=True)
    acts = solution.policy.horizon != 0
    names = [model.actions[at] if acts and at >= 0 else None for at in positions.tolist()]
    actions = [names[at] for at in which.tolist()]
    numbers = (_numbers(a[begin:end]) for a in (solution.values, solution.lower, solution.upper))
    rows = [
        {"state": state, "value": value, "lower": lower, "upper": upper, "action": action}
        for state, value, lower, upper, action in zip(
            model.states[begin:end], *numbers, actions, strict=False
        )
    ]
    if len(actions) > len(rows):
        weights = mixture.weights[used].tolist()
        for row, (first, last) in zip(rows, pairwise((offsets - offsets[0]).tolist()), strict=True):
            row["action"] = actions[first] if last - first == 1 else None
            if last - first > 1:
                row["actions"] = [
                    {"action": actions[at], "probability": weights[at]} for at in range(first, last)
                ]
    return rows


def _numbers(array: Floats) -> list[Any]:
    numbers: list[Any] = array.tolist()
    return numbers if np.isfinite(array).all() else [*map(_number, numbers)]


def _number(number: float) -> float | str:
    return float(number) if isfinite(number) else str(number)


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # a name past 64 bits, or a named tuple
        return json.dumps(value, separators=(",", ":")).encode()
