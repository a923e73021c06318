"""An improvement as a short account for people, or as one JSON object."""

from collections.abc import Iterator
from typing import Any

from markovkit.cli.columns import aligned, caption
from markovkit.cli.json_pieces import record, with_rows
from markovkit.estimation.decisions.improvement import Change, Improvement
from markovkit.models.names import listing
from markovkit.numerics.arrays import group_of_each
from markovkit.tables.spelling import name_to_text

_MOST_ROWS = 20
_LEGEND = (
    "advantage: what one such step gains in the data that chose it. It may need other changes.",
    "held_out: what it gains as the only change, in the other data. The two can be far apart.",
)


def improvement_json(result: Improvement) -> Iterator[bytes]:
    head = {
        "gain": record(result.gain),
        "baseline": record(vars(result.baseline)),
        "minimize": result.minimize,
        "changes": [record(change) for change in result.changes],
        "no_advice": result.no_advice,
        "notes": result.fit.notes,
    }
    model, mixture = result.policy.model, result.policy.mixture
    states, actions = model.states[:], model.actions[:]
    chosen = model.action_of_pair[mixture.pairs]
    columns = [c[chosen >= 0] for c in (group_of_each(mixture.offsets), chosen, mixture.weights)]

    def rows(part: slice) -> list[dict[str, Any]]:
        return [
            {"state": states[state], "action": actions[action], "probability": weight}
            for state, action, weight in zip(*(c[part].tolist() for c in columns), strict=True)
        ]

    yield from with_rows(head, "policy", len(columns[0]), rows)


def improvement_summary(result: Improvement) -> Iterator[str]:
    logged, gain, changes = result.baseline, result.gain, result.changes
    yield f"{caption(result.fit)}; {100 * logged.confidence:g}% intervals"
    yield ""
    word = "costs" if result.minimize else "is worth"
    yield f"What was done {word} {logged.value:.4g} ({logged.lower:.4g} to {logged.upper:.4g})."
    if changes:
        yield (
            f"The changes {'save' if result.minimize else 'gain'} {gain.value:.3g} "
            f"({gain.lower:.3g} to {gain.upper:.3g}), on data that did not choose them."
        )
        if gain.lower <= 0:
            yield "That does not confirm that they help. A longer log would tell more."
        yield ""
        rows = [_row(change) for change in changes[:_MOST_ROWS]]
        yield from aligned(rows, ("share", "tries", "advantage", "error", "held_out"))
        if (more := len(changes) - _MOST_ROWS) > 0:
            yield f"... and {more:,} more changes; --json gives them all."
        yield ""
        yield from _LEGEND
        yield "Elsewhere the policy does as the log did."
    else:
        yield "No change has enough evidence, so the policy does as the log did."
    named = f"{listing(result.no_advice)}, nor for " if result.no_advice else ""
    yield f"It has no advice for {named}states that the log never visits."


def _row(change: Change) -> dict[str, str]:
    return {
        "state": name_to_text(change.state),
        "action": name_to_text(change.action),
        "usual": name_to_text(change.usual),
        "share": f"{change.share:.0%}",
        "tries": f"{change.tries:,}",
        "advantage": f"{change.advantage:.3g}",
        "error": f"{change.error:.2g}",
        "held_out": "untried" if change.held_out is None else f"{change.held_out:.3g}",
    }
