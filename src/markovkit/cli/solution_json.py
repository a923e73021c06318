"""A solution as one JSON object, a piece at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from markovkit.cli.json_pieces import array, estimate, numbers, opening
from markovkit.models.objectives import Horizon
from markovkit.planning.solution import Solution


def solution_json(solution: Solution, later_steps: Iterable[Solution] = ()) -> Iterator[bytes]:
    objective = solution.objective
    head = {
        "converged": bool(solution.converged),
        "start": estimate(solution.start),
        "discount": solution.model.discount,
        "horizon": objective.steps if isinstance(objective, Horizon) else None,
        "changes_with_step": solution.policy.horizon is not None,
        "method": solution.method,
        "rounds": int(solution.rounds),
        "notes": list(solution.notes),
    }
    yield opening(head, "states")
    yield from _states(solution)
    opened = False
    for step in later_steps:
        yield b"," if opened else b',"later_steps":['
        yield from _states(step)
        opened = True
    yield b"]}\n" if opened else b"}\n"


def _states(solution: Solution) -> Iterator[bytes]:
    return array(len(solution.values), partial(_rows, solution))


def _rows(solution: Solution, begin: int, end: int) -> list[dict[str, Any]]:
    model, mixture = solution.model, solution.policy.mixture
    offsets = mixture.offsets[begin : end + 1]
    used = slice(offsets[0], offsets[-1])
    positions, which = np.unique(model.action_of_pair[mixture.pairs[used]], return_inverse=True)
    acts = solution.policy.horizon != 0
    names = [model.actions[at] if acts and at >= 0 else None for at in positions.tolist()]
    actions = [names[at] for at in which.tolist()]
    figures = (numbers(a[begin:end]) for a in (solution.values, solution.lower, solution.upper))
    rows = [
        {"state": state, "value": value, "lower": lower, "upper": upper, "action": action}
        for state, value, lower, upper, action in zip(
            model.states[begin:end], *figures, actions, strict=False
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
