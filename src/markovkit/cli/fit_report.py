"""A fit as a short table for people, or as one JSON object."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from markovkit.cli.summary import aligned
from markovkit.estimation.fitting import Fit
from markovkit.models.names import listing
from markovkit.numerics.independence import Verdict

_MOST_ROWS, _ROWS_AT_ONCE, _LEVEL = 30, 4096, 0.05
_SHARES = ("probability", "lower", "upper")


def fit_json(fit: Fit, transitions: pl.DataFrame, confidence: float) -> Iterator[bytes]:
    tests = {"markov_test": fit.markov_test(), "constancy_test": fit.constancy_test()}
    head = {
        "states": list(fit.states),
        "actions": list(fit.counts.actions),
        "unseen": fit.unseen,
        "terminal": fit.terminal,
        "order": fit.order,
        "confidence": confidence,
        "departures": fit.counts.departures.tolist(),
        "upper_if_never_seen": fit.intervals(confidence).upper_if_never_seen.tolist(),
        **{name: verdict and verdict._asdict() for name, verdict in tests.items()},
        "notes": fit.notes,
    }
    yield _dumps(head)[:-1] + b',"transitions":['
    counts, sources = fit.counts, fit.counts.tally.rows()
    positions = transitions.with_columns(
        state=counts.state_of_row[sources], next_state=counts.tally.columns
    )
    if counts.pairs is not None:
        positions = positions.with_columns(action=counts.pairs.columns[sources])
    names, actions = fit.states[:], counts.actions[:]
    for number, part in enumerate(positions.iter_slices(_ROWS_AT_ONCE)):
        rows = part.to_dicts()
        for row in rows:
            row["state"], row["next_state"] = names[row["state"]], names[row["next_state"]]
            if actions:
                row["action"] = actions[row["action"]]
        yield b"," * (number > 0) + _dumps(rows)[1:-1]
    yield b"]}\n"


def fit_summary(fit: Fit, transitions: pl.DataFrame, confidence: float) -> Iterator[str]:
    yield f"{repr(fit)[1:-1]}; {100 * confidence:g}% intervals"
    yield ""
    rows = [
        {title: f"{cell:.4g}" if title in _SHARES else str(cell) for title, cell in row.items()}
        for row in transitions.head(_MOST_ROWS).to_dicts()
    ]
    yield from aligned(rows, ("count", *_SHARES))
    if (more := len(transitions) - len(rows)) > 0:
        yield f"... and {more:,} more transitions; --out and --json give them all."
    yield ""
    if fit.unseen:
        remedy = "A model needs --terminal or --unseen."
        is_filled = fit.estimator.unseen or fit.estimator.prior
        yield f"Never seen to be left: {listing(fit.unseen)}. {remedy * (not is_filled)}".rstrip()
    memory = f"earlier states matter (try --order {fit.order + 1})"
    yield _sentence("Markov test", fit.markov_test(), memory, "earlier states matter")
    change = "the probabilities change over time"
    yield _sentence("Constancy test", fit.constancy_test(), change, change)


def _sentence(title: str, verdict: Verdict | None, if_rejected: str, claim: str) -> str:
    if verdict is None:
        return f"{title}: the log has nothing to compare."
    sign = "<=" if verdict.method == "bound" else "="
    finding = if_rejected if verdict.p_value <= _LEVEL else f"no clear sign that {claim}"
    return (
        f"{title}: {verdict.statistic:.5g} on {verdict.dof:,} degrees of freedom, "
        f"p {sign} {verdict.p_value:.2g}; {finding}."
    )


def _dumps(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
