"""A solution as one JSON object, a piece at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from markovkit.cli.json_pieces import add_choices, array, numbers, opening, record
from markovkit.models.objectives import Horizon
from markovkit.planning.solution import Solution


def solution_json(solution: Solution, later_steps: Iterable[Solution] = ()) -> Iterator[bytes]:
    objective = solution.objective
    head = {
        "converged": bool(solution.converged),
        "start": record(solution.start),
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


def _rows(solution: Solution, part: slice) -> list[dict[str, Any]]:
    figures = (numbers(a[part]) for a in (solution.values, solution.lower, solution.upper))
    rows = [
        {"state": state, "value": value, "lower": lower, "upper": upper}
        for state, value, lower, upper in zip(solution.model.states[part], *figures, strict=True)
    ]
    add_choices(rows, solution.policy, part)
    return rows
