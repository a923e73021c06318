"""What a solution's values say, and how sure they are."""

import numpy as np

from markovkit.models.objectives import CostToReach, Reach
from markovkit.planning.solution import Solution
from markovkit.plots.report import words
from markovkit.plots.report.page import Report

_NEGLIGIBLE = 1e-4


def value_text(solution: Solution, value: float, lower: float, upper: float) -> str:
    """A range, wherever the bounds do not support the digits that are shown."""
    spelt = words.percent if isinstance(solution.objective, Reach) else words.amount
    hidden_by_rounding = min(1e-4 * abs(value), max(0.5, 1e-5 * abs(value)))
    if lower == upper or upper - lower <= hidden_by_rounding < np.inf:
        return spelt(value)
    if solution.converged and -_NEGLIGIBLE < lower <= 0 <= upper < _NEGLIGIBLE:
        return f"about {spelt(0)}"
    return f"{spelt(_outwards(lower, -1))} to {spelt(_outwards(upper, 1))}"


def _outwards(number: float, direction: int) -> float:
    """So that rounding for print cannot bring a bound inside."""
    for nudge in (0, 1e-4, 5e-4):
        moved = number * (1 + nudge * direction * np.sign(number))
        if direction * float(f"{moved:.4g}") >= direction * number:
            break
    return float(f"{moved:.4g}")


def value_at(solution: Solution, state: int) -> str:
    numbers = solution.values, solution.lower, solution.upper
    return value_text(solution, *(float(each[state]) for each in numbers))


def add_worth(report: Report, solution: Solution, opening: str) -> None:
    model, values = solution.model, solution.values
    report.findings.append(
        f"{opening} {words.as_subject(solution.objective, model)} {_worth(solution)}."
    )
    if len(endless := np.flatnonzero(np.isinf(values))):
        cause = (
            "the goal may never be reached"
            if isinstance(solution.objective, CostToReach)
            else "the total grows without end"
        )
        report.cautions.append(
            f"There is no limit from {words.states(model.states, endless)}: {cause}."
        )
    if not solution.converged:
        report.converged = False
        report.cautions.append(
            "The calculation was stopped before it was finished. The true figures lie in the "
            "ranges shown, and a longer run may change what this page says."
        )


def _worth(solution: Solution) -> str:
    model = solution.model
    if model.start is not None and solution.start is not None:
        starts, value = np.flatnonzero(model.start), value_text(solution, *solution.start)
        if len(starts) == 1:
            return f"is {value}, starting in {words.states(model.states, starts)}"
        return f"is {value}, from the start"
    lowest, highest = int(solution.values.argmin()), int(solution.values.argmax())
    least, most = value_at(solution, lowest), value_at(solution, highest)
    if least == most:
        return f"is {least} from every state"
    return (
        f"lies between {least} from {words.quoted(model.states[lowest])} "
        f"and {most} from {words.quoted(model.states[highest])}"
    )


def arithmetic(solution: Solution) -> str:
    is_open = solution.lower < solution.upper
    widest = float((solution.upper[is_open] - solution.lower[is_open]).max(initial=0))
    title = words.value_title(solution.objective, solution.model)
    figures = f"the figures under {words.quoted(title)}"
    if widest == 0:
        return f"Before rounding, {figures} are exact."
    if np.isinf(widest):
        return ""
    error = words.at_most(widest * words.scale(solution.objective))
    if isinstance(solution.objective, Reach):
        error += " percentage points"
    return f"Before rounding, {figures} are proven to be off by no more than {error}."


ASSUMPTIONS = (
    "The figures are averages over many runs, and a single run may turn out better or worse. They "
    "take the model's own numbers as given: if those are off, so are these."
)
