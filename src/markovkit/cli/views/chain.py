"""What `analyze` works out, with a row for each state: as a frame, as JSON and for people."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit import chains
from markovkit.chains.results import frame_of
from markovkit.chains.visits import class_probabilities
from markovkit.checks import checked_time
from markovkit.cli.terminal import aligned, caption, first_states
from markovkit.cli.views.json import numbers, record, with_rows
from markovkit.display import supported
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Integers, Mask
from markovkit.tables.name_text import name_to_text

if TYPE_CHECKING:
    import polars as pl

_MOST_CLASSES = _MOST_LABELS = 10
_MOST_NAMES = 6


class Analysis:
    """`numbers` has a column for each figure. Those that come with bounds are in `bounded` too."""

    def __init__(
        self, chain: Model, steps: float | None, goal: list[Any], announce: Callable[[str], None]
    ) -> None:
        self.chain, self.goal = chain, goal
        self.steps = None if steps is None else checked_time(steps, "--steps")
        self.bounded: dict[str, chains.BoundedValues] = {}
        self.ending: Floats | None = None  # the probability of each recurrent class, from the start
        asked = self._asked(announce)
        announce("the long run")
        absorption = chains.absorption(chain)
        self.classes = classes = absorption.classification
        stationary = chains.Stationary(classes)
        self.numbers = {"stationary": stationary.within_class}
        if classes.n_recurrent > 1 and chain.start is not None:
            self.ending = class_probabilities(classes, chain.start)
            self.numbers["long_run"] = stationary.mixed(self.ending).values
        if not classes.is_recurrent.all():
            announce("absorption")
            self.bounded["absorption_time"] = absorption.time
            if 1 < classes.n_recurrent <= _MOST_CLASSES:
                for number, leader in enumerate(
                    classes.representatives[: classes.n_recurrent].tolist()
                ):
                    self.bounded[f"into_class_{number}"] = absorption.into(chain.states[leader])
        self.numbers |= {title: found.values for title, found in self.bounded.items()} | asked

    def _asked(self, announce: Callable[[str], None]) -> dict[str, Floats]:
        """These come first, so that a mistake in a flag is told before the long work."""
        if self.goal:
            announce("hitting the goal")
            self.bounded["hit_probability"] = chains.hitting_probability(self.chain, self.goal)
            self.bounded["hit_time"] = chains.hitting_time(self.chain, self.goal)
        if self.steps is None:
            return {}
        announce(f"the distribution {_title(self, 'after_steps')}")
        return {"after_steps": chains.evolve(self.chain, self.steps).values}

    def chances(self, among: Mask) -> dict[str, float]:
        """Of being in these states, by each column that is a distribution."""
        long_run = "stationary" if self.classes.n_recurrent == 1 else "long_run"
        titles = [title for title in (long_run, "after_steps") if title in self.numbers]
        return {title: min(float(self.numbers[title][among].sum()), 1.0) for title in titles}

    def _columns(self) -> dict[str, Any]:
        classes = self.classes
        columns: dict[str, Any] = {
            "class": classes.values,
            "recurrent": classes.is_recurrent,
            "period": classes.periods[classes.values],
        }
        for title, values in self.numbers.items():
            columns[title] = values
            if (found := self.bounded.get(title)) is not None:
                columns |= {f"{title}_lower": found.lower, f"{title}_upper": found.upper}
        return columns

    def json(self) -> Iterator[bytes]:
        starts = {title: record(found.start) for title, found in self.bounded.items()}
        head = {
            "irreducible": self.classes.is_irreducible,
            "aperiodic": self.classes.is_aperiodic,
            "classes": len(self.classes.representatives),
            "recurrent_classes": self.classes.n_recurrent,
            "steps": self.steps,
            "start": None if self.chain.start is None else starts,
            "labels": {label: self.chances(among) for label, among in self.chain.labels.items()},
        }
        columns = self._columns()
        titles = ["state", *columns]

        def rows(part: slice) -> list[dict[str, Any]]:
            figures = (numbers(column[part]) for column in columns.values())
            cells = zip(self.chain.states[part], *figures, strict=True)
            return [dict(zip(titles, row, strict=True)) for row in cells]

        yield from with_rows(head, "states", len(self.chain.states), rows)

    def to_frame(self) -> "pl.DataFrame":
        return frame_of(self.chain.states, self._columns())


def summary(analysis: Analysis) -> Iterator[str]:
    classes = analysis.classes
    yield f"{caption(analysis.chain)}; {classes}"
    if not classes.is_irreducible:
        yield ""
        yield from _recurrent_classes(analysis)
    yield ""
    yield from first_states(len(analysis.chain.states), partial(_row, analysis))
    if rows := list(_label_rows(analysis)):
        yield ""
        yield from aligned(rows[: 2 * _MOST_LABELS], list(rows[0])[1:], len(rows), "; see --json")
    if remarks := list(_remarks(analysis)):
        yield from ("", *remarks)


def _recurrent_classes(analysis: Analysis) -> Iterator[str]:
    classes, rows = analysis.classes, []
    for number in range(min(classes.n_recurrent, _MOST_CLASSES)):
        members, period = classes.recurrent_classes.positions(number), classes.periods[number]
        kind = "aperiodic" if period == 1 else f"period {period:,}"
        rows.append({"class": str(number), "kind": "absorbing" if len(members) == 1 else kind})
        if analysis.ending is not None:
            rows[-1]["from the start"] = f"{analysis.ending[number]:.6g}"
        rows[-1]["states"] = _names(analysis, members)
    return aligned(rows, ["class", "from the start"], classes.n_recurrent, " recurrent classes")


def _label_rows(analysis: Analysis) -> Iterator[dict[str, str]]:
    """The other states get a row too, since a chance near 1 hides the digits of the rest."""
    for label, among in analysis.chain.labels.items():
        for name, states in ((label, among), (f"not {label}", ~among)):
            if chances := analysis.chances(states):
                figures = {_title(analysis, key): f"{x:.6g}" for key, x in chances.items()}
                yield {"label": name} | figures


def _row(analysis: Analysis, at: int) -> dict[str, str]:
    classes, row = analysis.classes, {"state": name_to_text(analysis.chain.states[at])}
    if not classes.is_irreducible:
        row["class"] = str(classes.values[at]) if classes.is_recurrent[at] else "transient"
    for column, values in analysis.numbers.items():
        text = f"{values[at]:.6g}"
        if (found := analysis.bounded.get(column)) is not None:
            text = supported(float(values[at]), float(found.lower[at]), float(found.upper[at]))
        row[_title(analysis, column)] = text
    return row


def _title(analysis: Analysis, column: str) -> str:
    if column == "after_steps":
        return f"at {'time' if analysis.chain.is_timed else 'step'} {analysis.steps:,}"
    return column.replace("_", " ")


def _remarks(analysis: Analysis) -> Iterator[str]:
    classes = analysis.classes
    if classes.n_recurrent > 1:
        advice = " Give --start for the long run." if analysis.ending is None else ""
        yield f"Each recurrent class has a stationary distribution of its own.{advice}"
    if not classes.is_aperiodic:
        yield "In a periodic class, the stationary distribution is a time average and no limit."
    goal = _names(analysis, np.flatnonzero(analysis.chain.select(analysis.goal)))
    mean = "Mean time" if analysis.chain.is_timed else "Mean steps"
    phrases = {
        "absorption_time": f"{mean} to absorption",
        "hit_probability": f"Chance of hitting {goal}",
        "hit_time": f"{mean} to {goal}",
    }
    for column, phrase in phrases.items():
        if column in analysis.bounded and (start := analysis.bounded[column].start) is not None:
            yield f"{phrase} from the start: {supported(*start)}"


def _names(analysis: Analysis, positions: Integers) -> str:
    names = map(name_to_text, analysis.chain.states.take(positions[:_MOST_NAMES]))
    more = len(positions) - _MOST_NAMES
    return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")
