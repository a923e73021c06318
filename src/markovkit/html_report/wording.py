"""Numbers, names and a solution's values in plain words."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from markovkit.display import amount, outward
from markovkit.html_report.page import MOST_ROWS, Numbers, Report
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.objectives import Objective
from markovkit.models.uncertainty import Uncertainty
from markovkit.numerics.arrays import Floats, Integers
from markovkit.planning.solution import Solution

_MOST_NAMED = 5
NEGLIGIBLE = 1e-4  # bounds this close around zero are called "about 0"
# Endings and what replaces them. The first that fits applies; a symbol such as "ms" stays.
_PLURALS = {
    r"^(\w\w?)$": r"\1",
    r"([^aeiou])y$": r"\1ies",
    r"([sxz]|sh|(?<!epo)ch)$": r"\1es",
    "$": "s",
}
_SINGULARS = {r"(\w\w)ies$": r"\1y", r"(ss|x|[cs]h)es$": r"\1", r"(\w[^isu])s$": r"\1"}
ASSUMPTIONS = (
    "The figures are averages over many runs, and a single run may turn out better or worse. They "
    "take the model's own numbers as given: if those are off, so are these."
)


@dataclass(frozen=True)
class Words:
    """What the sender calls a state, an action, a step and the reward."""

    state: str | None = None
    action: str | None = None
    step: str = "step"
    weights: tuple[tuple[str, float], ...] = ()  # of the rewards that count, if they have names

    def counting(self, model: Model, reward: str | Mapping[str, float] | None = None) -> "Words":
        """For a question about this `reward=` of the model."""
        if isinstance(reward, Mapping):
            return replace(self, weights=tuple((name, x) for name, x in reward.items() if x))
        names = [reward] if reward else list(model.rewards)
        is_named = len(names) == 1 and list(model.rewards) != ["reward"]
        return replace(self, weights=((names[0], 1),) * is_named if names else ())

    def _reward(self) -> str:
        """Its name, or the weighted sum spelt out."""
        if self.weights in ((("cost", 1),), (("reward", 1),)):
            return self.weights[0][0]
        terms = (
            f"{'-' if x < 0 else '+'} {f'{abs(x):,.10g} times ' * (abs(x) != 1)}{quoted(name)}"
            for name, x in self.weights
        )
        text = " ".join(terms).removeprefix("+ ")
        return f"weighted sum ({text})" if self._is_weighted else text

    @property
    def _is_weighted(self) -> bool:
        return [x for _, x in self.weights] not in ([], [1])

    def noun(self, objective: Objective, model: Model) -> str:
        """A value in a word or two, to follow "the"."""
        own = objective.title(model).lower()
        if own not in ("cost", "worth") or not self.weights:
            return own.replace("steps", "number of steps")
        if self._is_weighted:
            return "weighted sum"
        kind, name = "average" if objective.is_per_step else "total", self._reward()
        return f"{kind} {name}" if name.startswith("“") else name

    def title(self, solution: Solution) -> str:
        """Of a column of values."""
        return capital(self.noun(solution.objective, solution.model).removeprefix("number of "))

    def state_noun(self, names: Names) -> str:
        return self.state or ", ".join(names.titles) or "state"

    def state_title(self, names: Names) -> str:
        return capital(self.state_noun(names))

    def action_title(self, names: Sequence[Any]) -> str:
        return capital(self.action or "") or ", ".join(getattr(names, "titles", ())) or "Action"

    def steps(self, count: float | None = None) -> str:
        """The plural, after a count if one is given."""
        plural = _inflected(self.step, _PLURALS)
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
            if found[3]:
                return self._reward() or found[3]
            return goals[int(found[1])] if found[1] else self.steps() if found[2] else self.step

        pattern = r"\0(\d)|\b(?:(steps|units of time)|step|unit of time|(cost|reward))\b"
        return re.sub(pattern, own, objective.measure(model, any_of))

    def as_subject(self, objective: Objective, model: Model) -> str:
        """The measure, with a comma to close its aside so that a verb can follow."""
        text = self.measure(objective, model)
        return f"{text}," if ", where" in text else text


def one_step(name: str) -> str:
    """The singular, for those who give "years" or "6 months"."""
    name = name.strip()
    return f"period of {name}" if re.match(r"[\d.]+ ", name) else _inflected(name, _SINGULARS)


def _inflected(noun: str, endings: dict[str, str]) -> str:
    head, of, rest = noun.partition(" of ")
    changed = (re.sub(old, new, head) for old, new in endings.items() if re.search(old, head))
    return next(changed, head) + of + rest


def add_aim(
    report: Report, objective: Objective, model: Model, minimize: bool, words: Words
) -> str:
    """Returns the direction in a sentence, and cautions if it seeks more of a cost."""
    noun = words.noun(objective, model)
    counted = () if objective.is_probability else words.weights or ((noun, 1),)
    for name, weight in counted:
        if re.search(r"(?<![a-z])costs?(?![a-z])", name.lower()) and (weight < 0) == minimize:
            report.cautions.append(
                f"This advice counts more {quoted(name)} as better. If less is better, do not "
                "follow it: have the page made again with the direction reversed (--minimize, "
                "--maximize, or the sign of a weight)."
            )
    noun = "reward" if noun == "worth" else noun
    return f"The aim is to make the {noun} as {'low' if minimize else 'high'} as possible."


def add_value(report: Report, solution: Solution, opening: str, words: Words) -> None:
    subject = words.as_subject(solution.objective, solution.model)
    report.findings.append(f"{opening} {subject} {at_start(solution, words)}.")
    _add_cautions(report, solution)


def add_range(report: Report, low: Solution, high: Solution, chances: str, words: Words) -> None:
    """Both ends: where nothing is chosen, nobody has said which of them is the worse."""
    subject = words.as_subject(low.objective, low.model)
    if low.start is None or high.start is None:
        outcome = (
            f"{at_start(low, words)} at its lowest. At its highest, it {at_start(high, words)}"
        )
    else:
        least, most = value_text(low, *low.start), value_text(high, *high.start)
        span = f"is {least}" if least == most else f"lies between {least} and {most}"
        outcome = f"{span}, {_start(low.model, words)}"
    report.findings.append(f"With {chances}, the {subject} {outcome}.")
    _add_cautions(report, low, high)


def doubted(doubt: Uncertainty) -> str:
    """Such as "chances up to 10% off", without the case."""
    return str(doubt).partition(" case of ")[2]


def _add_cautions(report: Report, *found: Solution) -> None:
    solution = found[0]
    model, is_endless = solution.model, np.isinf([each.values for each in found]).any(axis=0)
    if len(endless := np.flatnonzero(is_endless)):
        cause = solution.objective.why_infinite
        report.cautions.append(f"There is no limit from {states(model.states, endless)}: {cause}.")
    if not all(each.converged for each in found):
        report.converged = False
        report.cautions.append(
            "The calculation was stopped before it was finished. The true figures lie in the "
            "ranges shown, and a longer run may change what this page says."
        )


def at_start(solution: Solution, words: Words, among: Integers | None = None) -> str:
    """Or the lowest and the highest value, if the model has no start."""
    model = solution.model
    if model.start is not None and solution.start is not None:
        return f"is {value_text(solution, *solution.start)}, {_start(model, words)}"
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


def _start(model: Model, words: Words) -> str:
    assert model.start is not None
    first, *others = np.flatnonzero(model.start)[:2].tolist()
    return "from the start" if others else f"starting from {words.place(model.states, first)}"


def arithmetic(solution: Solution, words: Words) -> str:
    is_open = solution.lower < solution.upper
    widest = float((solution.upper[is_open] - solution.lower[is_open]).max(initial=0))
    figures = f"the figures under {quoted(words.title(solution))}"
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
    if solution.converged and -NEGLIGIBLE < lower <= 0 <= upper < NEGLIGIBLE:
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
