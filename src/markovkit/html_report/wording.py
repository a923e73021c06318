"""Numbers, names and a solution's values in plain words."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from markovkit.display import amount, outward
from markovkit.html_report.page import MOST_ROWS, Numbers, Report
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.objectives import Objective
from markovkit.numerics.arrays import Floats, Integers
from markovkit.planning.solution import Solution

_MOST_NAMED = 5
_NEGLIGIBLE = 1e-4  # bounds this close around zero are called "about 0"
ASSUMPTIONS = (
    "The figures are averages over many runs, and a single run may turn out better or worse. They "
    "take the model's own numbers as given: if those are off, so are these."
)


@dataclass(frozen=True)
class Words:
    """What the sender calls a state, an action and a step."""

    state: str | None = None
    action: str | None = None
    step: str = "step"

    def state_noun(self, names: Names) -> str:
        return self.state or ", ".join(names.titles) or "state"

    def state_title(self, names: Names) -> str:
        return capital(self.state_noun(names))

    def action_title(self, names: Sequence[Any]) -> str:
        return capital(self.action or "") or ", ".join(getattr(names, "titles", ())) or "Action"

    def steps(self, count: float | None = None) -> str:
        """The plural, after a count if one is given."""
        plural = "units of time" if self.step == "unit of time" else f"{self.step}s"
        if count is None:
            return plural
        return f"{amount(count)} {self.step if amount(count) == '1' else plural}"

    def name_columns(self, names: Names, positions: Any) -> dict[str, list[str]]:
        """The columns that say which states these are: one for each variable, if they have some."""
        shown, width = names.take(np.asarray(positions, np.int64)), len(names.titles)
        if width < 2:
            return {self.state_title(names): [*map(plain, shown)]}
        rows = [n if type(n) is tuple and len(n) == width else (n, *[""] * width) for n in shown]
        return {title: [str(row[at]) for row in rows] for at, title in enumerate(names.titles)}

    def place(self, names: Names, position: int) -> str:
        """One state, to follow "from" or "at"."""
        name = names[position]
        if len(names.titles) > 1 and type(name) is tuple and len(name) == len(names.titles):
            return " and ".join(f"{t} {x}" for t, x in zip(names.titles, name, strict=True))
        noun = self.state or (names.titles[0] if len(names.titles) == 1 else "state")
        return f"{noun} {quoted(name) if isinstance(name, str) else plain(name)}"

    def measure(self, objective: Objective, model: Model) -> str:
        """What a value is. Names are put in last, so that a goal called "step" keeps its name."""
        goals: list[str] = []

        def any_of(which: Any) -> str:
            goals.append(named(model.states, np.flatnonzero(model.select(which)), "or"))
            return f"\0{len(goals) - 1}"

        def own(found: re.Match[str]) -> str:
            return goals[int(found[1])] if found[1] else self.steps() if found[2] else self.step

        pattern = r"\0(\d)|\b(steps|units of time)\b|\b(?:step|unit of time)\b"
        return re.sub(pattern, own, objective.measure(model, any_of))

    def as_subject(self, objective: Objective, model: Model) -> str:
        """The measure, with a comma to close its aside so that a verb can follow."""
        text = self.measure(objective, model)
        return f"{text}," if ", where" in text else text


def add_value(report: Report, solution: Solution, opening: str, words: Words) -> None:
    model, values = solution.model, solution.values
    subject = words.as_subject(solution.objective, model)
    report.findings.append(f"{opening} {subject} {at_start(solution, words)}.")
    if len(endless := np.flatnonzero(np.isinf(values))):
        cause = solution.objective.why_infinite
        report.cautions.append(f"There is no limit from {states(model.states, endless)}: {cause}.")
    if not solution.converged:
        report.converged = False
        report.cautions.append(
            "The calculation was stopped before it was finished. The true figures lie in the "
            "ranges shown, and a longer run may change what this page says."
        )


def at_start(solution: Solution, words: Words, among: Integers | None = None) -> str:
    """Or the lowest and the highest value, if the model has no start."""
    model = solution.model
    if model.start is not None and solution.start is not None:
        starts, value = np.flatnonzero(model.start), value_text(solution, *solution.start)
        if len(starts) == 1:
            return f"is {value}, starting from {words.place(model.states, int(starts[0]))}"
        return f"is {value}, from the start"
    among = np.arange(len(model.states)) if among is None else among
    lowest, highest = (int(among[pick(solution.values[among])]) for pick in (np.argmin, np.argmax))
    least, most = value_at(solution, lowest), value_at(solution, highest)
    if least == most:
        is_one = len(among) == 1
        return f"is {least} from {words.place(model.states, lowest) if is_one else 'every state'}"
    return (
        f"lies between {least} from {words.place(model.states, lowest)} "
        f"and {most} from {words.place(model.states, highest)}"
    )


def arithmetic(solution: Solution) -> str:
    is_open = solution.lower < solution.upper
    widest = float((solution.upper[is_open] - solution.lower[is_open]).max(initial=0))
    figures = f"the figures under {quoted(solution.objective.title(solution.model))}"
    if widest == 0:
        return f"Before rounding, {figures} are exact."
    if np.isinf(widest):
        return ""
    unit = solution.objective.unit
    largest = np.abs(solution.values[np.isfinite(solution.values)]).max(initial=0)
    error = at_most(max(widest, 1e-8 * largest) * unit.scale) + unit.in_full
    return f"Before rounding, {figures} are proven to be off by no more than {error}."


def value_at(solution: Solution, state: int) -> str:
    numbers = solution.values, solution.lower, solution.upper
    return value_text(solution, *(float(each[state]) for each in numbers))


def value_text(solution: Solution, value: float, lower: float, upper: float) -> str:
    """A range, wherever the bounds do not support the digits that are shown."""
    spelt = percent if solution.objective.is_probability else amount
    hidden_by_rounding = min(1e-4 * abs(value), max(0.5, 1e-5 * abs(value)))
    if lower == upper or upper - lower <= hidden_by_rounding < np.inf:
        return spelt(value)
    if solution.converged and -_NEGLIGIBLE < lower <= 0 <= upper < _NEGLIGIBLE:
        return f"about {spelt(0)}"
    # `outward` keeps three digits of a width, so a width of a tenth of each end leaves it four.
    least, _ = outward(lower, lower + abs(lower) / 10)
    _, most = outward(upper - abs(upper) / 10, upper)
    return f"{spelt(float(least))} to {spelt(float(most))}"


def column(numbers: Any, is_share: bool = False) -> Numbers:
    """With the same decimals all the way down. NaN is a blank, and only 0 and 1 pass for such."""
    scale, unit = (100, "%") if is_share else (1, "")
    given = np.asarray(numbers, np.float64)
    decimals = _decimals(scale * given, is_share)

    def cell(number: float) -> str:
        if not math.isfinite(number):
            return "" if math.isnan(number) else amount(number)
        if decimals is None:
            return f"{scale * number + 0.0:.3e}{unit}"
        rounded, least = round(scale * number, decimals) + 0.0, 10.0**-decimals
        if number and not rounded:
            return f"under {least:.{decimals}f}{unit}" if number > 0 else f"about 0{unit}"
        if is_share and rounded == 100 and number < 1:
            return f"over {100 - least:.{decimals}f}%"
        return f"{rounded:,.{decimals}f}{unit}"

    return Numbers(map(cell, given.tolist()))


def _decimals(numbers: Floats, is_share: bool) -> int | None:
    """Four digits of the largest, or five if the smallest needs them. Percentages get fewer.

    None asks for exponents.
    """
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    if not len(sizes):
        return 0
    if not 1e-7 < sizes.max() < 1e15:
        return None
    largest, smallest = (math.floor(math.log10(x)) for x in (sizes.max() * 0.99, sizes.min()))
    most = max(3 - largest + (largest - smallest > 2), 0)
    most = max(1 - largest, 2) if is_share else most
    is_exact = [np.allclose(sizes.round(at), sizes, 5e-6, 0) for at in range(most)]
    return is_exact.index(True) if any(is_exact) else most


def bounded(solution: Solution, estimates: Any) -> Numbers:
    """A column from rows of (value, lower, upper), with ranges where the bounds are wide."""
    rows = np.asarray(estimates, np.float64).reshape(-1, 3)
    texts = [value_text(solution, *row) for row in rows.tolist()]
    is_vague = [" to " in text or text.startswith("about") for text in texts]
    cells = column(np.where(is_vague, np.nan, rows[:, 0]), solution.objective.is_probability)
    return Numbers(texts[at] if is_vague[at] else cell for at, cell in enumerate(cells))


def values_of(solution: Solution, positions: Any) -> Numbers:
    numbers = solution.values, solution.lower, solution.upper
    return bounded(solution, np.column_stack([each[positions] for each in numbers]))


def scaled(objective: Objective, number: float, digits: int) -> str:
    return amount(objective.unit.scale * number, digits)


def listed(importance: Floats, start: Floats | None, which: str) -> tuple[Integers, str]:
    """The states that get a row, in their own order, and a sentence if some are left out."""
    if len(importance) <= MOST_ROWS:
        return np.arange(len(importance)), ""
    if start is not None and np.count_nonzero(start) <= MOST_ROWS // 10:
        importance = np.where(start > 0, np.inf, importance.clip(max=np.finfo(float).max))
        which = f"the start, and {which}"
    kept = np.sort(np.argsort(-importance, kind="stable")[:MOST_ROWS])
    return kept, (
        f"The table and its search hold only {MOST_ROWS:,} of the {len(importance):,} states: "
        f"{which}. Whoever made this page can save all of them as a spreadsheet."
    )


def percent(probability: float) -> str:
    """Only what is certain is called 100%."""
    text = amount(100 * probability)
    if 1e-12 < probability < 1e-6:
        text = np.format_float_positional(100 * probability, 4, fractional=False, trim="-")
    return "over 99.99%" if text == "100" and probability < 1 else f"{text}%"


def at_most(number: float) -> str:
    """Rounded upwards to one digit."""
    if not 1e-300 < number < 1e300:
        return amount(number)
    unit = 10.0 ** math.floor(math.log10(number))
    rounded = math.ceil(number / unit) * unit
    return f"{rounded:.12f}".rstrip("0") if 1e-10 <= rounded < 1e-3 else amount(rounded)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def variables(names: Names) -> dict[str, Any]:
    """Each variable's values. Pairs without titles count as two."""
    if names.titles or not (type(names[0]) is tuple and len(names[0]) == 2):
        return names.columns()
    return Names(names, titles=("first part", "second part")).columns()


def plain(name: Any) -> str:
    """A name without Python's quotes and brackets."""
    return ", ".join(map(str, name)) if type(name) is tuple else str(name)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def quoted(name: Any) -> str:
    return f"“{plain(name)}”"


def named(names: Sequence[Any], positions: Any = None, last: str = "and") -> str:
    """The first few of these names."""
    positions = range(len(names)) if positions is None else positions
    shown = [quoted(names[int(at)]) for at in positions[:_MOST_NAMED]]
    if (more := len(positions) - len(shown)) > 0:
        shown.append(f"{more:,} more")
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def states(names: Sequence[Any], positions: Any) -> str:
    return f"state{'s' * (len(positions) > 1)} {named(names, positions)}"
