"""What `analyze` has found, as a short account for people."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from markovkit.cli.analyze_findings import MOST_CLASSES_TABULATED, Findings
from markovkit.cli.columns import aligned, caption, first_states
from markovkit.cli.digits import supported
from markovkit.numerics.arrays import Integers
from markovkit.tables.spelling import name_to_text

_MOST_NAMES = 6


def account(findings: Findings) -> Iterator[str]:
    classes = findings.classes
    yield f"{caption(findings.chain)}; {classes}"
    if not classes.is_irreducible:
        yield ""
        yield from _recurrent_classes(findings)
    yield ""
    yield from first_states(len(findings.chain.states), partial(_row, findings))
    if remarks := list(_remarks(findings)):
        yield from ("", *remarks)


def _recurrent_classes(findings: Findings) -> Iterator[str]:
    classes, rows = findings.classes, []
    for number in range(min(classes.n_recurrent, MOST_CLASSES_TABULATED)):
        members, period = classes.recurrent_classes.positions(number), classes.periods[number]
        kind = "aperiodic" if period == 1 else f"period {period:,}"
        rows.append({"class": str(number), "kind": "absorbing" if len(members) == 1 else kind})
        if findings.ending is not None:
            rows[-1]["from the start"] = f"{findings.ending[number]:.6g}"
        rows[-1]["states"] = _names(findings, members)
    yield from aligned(rows, ["class", "from the start"])
    if more := classes.n_recurrent - len(rows):
        yield f"... and {more:,} more recurrent classes."


def _row(findings: Findings, at: int) -> dict[str, str]:
    classes, row = findings.classes, {"state": name_to_text(findings.chain.states[at])}
    if not classes.is_irreducible:
        row["class"] = str(classes.values[at]) if classes.is_recurrent[at] else "transient"
    for column, values in findings.numbers.items():
        text = f"{values[at]:.6g}"
        if (found := findings.bounded.get(column)) is not None:
            text = supported(float(values[at]), float(found.lower[at]), float(found.upper[at]))
        row[_title(findings, column)] = text
    return row


def _title(findings: Findings, column: str) -> str:
    if column == "after_steps":
        return f"at step {findings.steps:,}"
    return column.replace("_", " ")


def _remarks(findings: Findings) -> Iterator[str]:
    classes = findings.classes
    if classes.n_recurrent > 1:
        advice = " Give --start for the long run." if findings.ending is None else ""
        yield f"Each recurrent class has a stationary distribution of its own.{advice}"
    if not classes.is_aperiodic:
        yield "In a periodic class, the stationary distribution is a time average and no limit."
    goal = _names(findings, np.flatnonzero(findings.chain.select(findings.goal)))
    phrases = {
        "absorption_time": "Mean steps to absorption",
        "hit_probability": f"Chance of hitting {goal}",
        "hit_time": f"Mean steps to {goal}",
    }
    for column, phrase in phrases.items():
        if column in findings.bounded and (start := findings.bounded[column].start) is not None:
            yield f"{phrase} from the start: {supported(*start)}"


def _names(findings: Findings, positions: Integers) -> str:
    names = map(name_to_text, findings.chain.states.take(positions[:_MOST_NAMES]))
    more = len(positions) - _MOST_NAMES
    return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")
