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
    if (
        lower == upper
        or upper - lower <= min(1e-4 * abs(value), max(0.5, 1e-5 * abs(value))) < np.inf
    ):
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
    what = f"{opening} {words.measure(solution.objective, model)}"
    what += "," * (", where" in what)
    if model.start is not None and solution.start is not None:
        starts = np.flatnonzero(model.start)
        place = (
            f"starting in {words.states(model.states, starts)}"
            if len(starts) == 1
            else "from the start"
        )
        report.findings.append(f"{what} is {value_text(solution, *solution.start)}, {place}.")
    else:
        least, most = (
            f"{value_at(solution, int(at))} from {words.quoted(model.states[at])}"
            for at in (values.argmin(), values.argmax())
        )
        if value_at(solution, int(values.argmin())) == value_at(solution, int(values.argmax())):
            report.findings.append(f"{what} is {value_at(solution, 0)} from every state.")
        else:
            report.findings.append(f"{what} lies between {least} and {most}.")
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


def arithmetic(solution: Solution) -> str:
    is_open = solution.lower < solution.upper
    widest = float((solution.upper[is_open] - solution.lower[is_open]).max(initial=0))
    title = words.value_title(solution.objective, solution.model)
    figures = f"the figures under {words.quoted(title)}"
    if widest == 0 or np.isinf(widest):
        return f"Before rounding, {figures} are exact." if widest == 0 else ""
    is_chance = isinstance(solution.objective, Reach)
    error = words.at_most(widest * (100 if is_chance else 1)) + " percentage points" * is_chance
    return f"Before rounding, {figures} are proven to be off by no more than {error}."


ASSUMPTIONS = (
    "The figures are averages over many runs, and a single run may turn out better or worse. They "
    "take the model's own numbers as given: if those are off, so are these."
)
