"""An improvement as a short account for people, or as one JSON object."""

import json
from collections.abc import Iterator

from markovkit.cli.summary import aligned
from markovkit.estimation.decisions.improvement import Change, Improvement
from markovkit.models.names import listing
from markovkit.tables.spelling import name_to_text

_MOST_ROWS = 20


def improvement_json(result: Improvement) -> bytes:
    policy = result.policy
    answer = {
        "gain": result.gain._asdict(),
        "baseline": vars(result.baseline),
        "minimize": result.minimize,
        "changes": [change._asdict() for change in result.changes],
        "policy": [
            {"state": state, "action": action, "probability": probability}
            for state in policy
            for action, probability in policy.probabilities(state).items()
        ],
        "no_advice": result.no_advice,
        "notes": result.fit.notes,
    }
    return json.dumps(answer, separators=(",", ":")).encode() + b"\n"


def improvement_summary(result: Improvement) -> Iterator[str]:
    logged, gain, changes = result.baseline, result.gain, result.changes
    yield f"{repr(result.fit)[1:-1]}; {100 * logged.confidence:g}% intervals"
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
        yield from aligned([*map(_row, changes[:_MOST_ROWS])], Change._fields[3:])
        if (more := len(changes) - _MOST_ROWS) > 0:
            yield f"... and {more:,} more changes; --json gives them all."
        yield ""
        yield "Elsewhere the policy does as the log did."
    else:
        yield "No change has enough evidence, so the policy does as the log did."
    named = f"{listing(result.no_advice)}, nor for " * bool(result.no_advice)
    yield f"It has no advice for {named}states that the log never visits."


def _row(change: Change) -> dict[str, str]:
    names = {title: name_to_text(getattr(change, title)) for title in Change._fields[:3]}
    return names | {
        "share": f"{change.share:.0%}",
        "tries": f"{change.tries:,}",
        "advantage": f"{change.advantage:.3g}",
        "error": f"{change.error:.2g}",
        "held_out": "untried" if change.held_out is None else f"{change.held_out:.3g}",
    }
