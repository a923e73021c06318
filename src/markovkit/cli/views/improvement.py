"""An improvement as a short account for people, or as one JSON object."""

from collections.abc import Iterator
from typing import Any

from markovkit.cli.terminal import aligned, caption
from markovkit.cli.views.fit import reading_lines
from markovkit.cli.views.json import record, with_rows
from markovkit.display import amount
from markovkit.estimation.offline.improvement import Change, Improvement
from markovkit.models.names import listing
from markovkit.numerics.arrays import row_indices
from markovkit.tables.name_text import name_to_text

_MOST_ROWS = 20
_HEADINGS = ("Change to another action:", "Keep to the usual action, with no more exceptions:")
_LEGEND = (
    "advantage: what one such step gains in the data that chose it. It may need other changes.",
    "held_out: what it gains as the only change, in the other data. The two can be far apart.",
)


def improvement_json(result: Improvement) -> Iterator[bytes]:
    head = {
        "verdict": result.verdict,
        "blindspot": record(result.blindspot),
        "gain": record(result.gain),
        "baseline": record(vars(result.baseline)),
        "minimize": result.minimize,
        "changes": [record(change) for change in result.changes],
        "no_advice": result.no_advice,
        "reading": result.fit.reading,
        "notes": result.fit.notes,
    }
    model, mixture = result.policy.model, result.policy.pair_weights
    states, actions = model.states[:], model.actions[:]
    chosen = model.action_of_pair[mixture.pairs]
    columns = [c[chosen >= 0] for c in (row_indices(mixture.offsets), chosen, mixture.weights)]

    def rows(part: slice) -> list[dict[str, Any]]:
        return [
            {"state": states[state], "action": actions[action], "probability": weight}
            for state, action, weight in zip(*(c[part].tolist() for c in columns), strict=True)
        ]

    yield from with_rows(head, "policy", len(columns[0]), rows)


def improvement_summary(result: Improvement) -> Iterator[str]:
    logged = result.baseline
    yield str(result)
    yield ""
    if rules := result.words():
        yield from ("The advice, as rules:", *(f"  {rule}" for rule in rules), "")
    yield from reading_lines(result.fit)
    yield f"{caption(result.fit)}; {100 * logged.confidence:g}% intervals"
    value, lower, upper = map(amount, (logged.value, logged.lower, logged.upper))
    word = "costs" if result.minimize else "is worth"
    yield f"What was done {word} {value} ({lower} to {upper})."
    for is_usual, heading in enumerate(_HEADINGS):
        if changes := [one for one in result.changes if (one.action == one.usual) == is_usual]:
            yield from ("", heading)
            rows = [_row(change) for change in changes[:_MOST_ROWS]]
            figures = "share", "tries", "advantage", "error", "held_out"
            yield from aligned(rows, figures, len(changes), "; --json gives them all")
    if result.changes:
        yield from ("", *_LEGEND)
    yield f"{'Elsewhere the' if result.changes else 'The'} policy does as the log did."
    named = f"{listing(result.no_advice)}, nor for " if result.no_advice else ""
    yield f"It has no advice for {named}states that the log never visits."


def _row(change: Change) -> dict[str, str]:
    row = {"state": name_to_text(change.state), "action": name_to_text(change.action)}
    if change.usual != change.action:
        row["usual"] = name_to_text(change.usual)
    return row | {
        "share": f"{change.share:.0%}",
        "tries": f"{change.tries:,}",
        "advantage": amount(change.advantage, 3),
        "error": amount(change.error, 2),
        "held_out": "untried" if change.held_out is None else amount(change.held_out, 3),
    }
