"""A fit as a short table for people, or as one JSON object."""

import sys
from collections.abc import Iterator
from typing import Any

import polars as pl

from markovkit.cli.terminal import aligned, caption
from markovkit.cli.views.json import record, with_rows
from markovkit.display import amount
from markovkit.estimation.fit import Fit
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.estimation.hypothesis_tests import Verdict
from markovkit.estimation.rates.results import RateFit
from markovkit.models.names import listing

_MOST_ROWS, _MOST_CHANNELS = 30, 100
_LEVEL = 0.05  # of the tests
_SHARES = ("probability", "lower", "upper")


def fit_json(fit: Fit, transitions: pl.DataFrame, confidence: float) -> Iterator[bytes]:
    head = {
        "states": list(fit.states),
        "actions": list(fit.counts.actions),
        "unseen": fit.unseen,
        "terminal": fit.terminal,
        "order": fit.order,
        "confidence": confidence,
        "departures": fit.counts.departures.tolist(),
        "upper_if_never_seen": fit.intervals(confidence).upper_if_never_seen.tolist(),
        "markov_test": record(fit.markov_test()),
        "constancy_test": record(fit.constancy_test()),
        "reading": fit.reading,
        "notes": fit.notes,
    }
    if (effects := _removal_effects(fit)) is not None:
        head["removal_effects"] = effects.to_dicts()
    transitions = _without_variables(transitions)
    counts, sources = fit.counts, fit.counts.tally.rows()
    positions = transitions.with_columns(
        state=counts.state_of_row[sources], next_state=counts.tally.columns
    )
    if counts.pairs is not None:
        positions = positions.with_columns(action=counts.pairs.columns[sources])
    names, actions = fit.states[:], counts.actions[:]

    def rows(part: slice) -> list[dict[str, Any]]:
        found = positions[part].to_dicts()
        for row in found:
            row["state"], row["next_state"] = names[row["state"]], names[row["next_state"]]
            if actions:
                row["action"] = actions[row["action"]]
        return found

    yield from with_rows(head, "transitions", len(positions), rows)


def reading_lines(fit: Fit | RateFit | HiddenFit) -> list[str]:
    """A terminal has shown the notes already, on standard error."""
    lines, is_shown = fit.reading.splitlines(), sys.stdout.isatty()
    return [*(line for line in lines if not (is_shown and line.startswith("Note: "))), ""]


def fit_summary(fit: Fit, transitions: pl.DataFrame, confidence: float) -> Iterator[str]:
    yield from reading_lines(fit)
    yield f"{caption(fit)}; {100 * confidence:g}% intervals"
    yield ""
    rows = printed(_without_variables(transitions.head(_MOST_ROWS)))
    rest = " transitions; --out and --json give them all"
    yield from aligned(rows, ("count", *_SHARES), len(transitions), rest)
    yield ""
    if (effects := _removal_effects(fit)) is not None:
        yield from aligned(printed(effects), effects.columns[1:])
        yield ""
    if fit.unseen:
        is_filled = fit.estimator.unseen or fit.estimator.prior
        remedy = "" if is_filled else " A model needs --terminal or --unseen."
        yield f"Never seen to be left: {listing(fit.unseen)}.{remedy}"
    memory = f"earlier states matter (try --order {fit.order + 1})"
    yield _sentence("Markov test", fit.markov_test(), memory, "earlier states matter")
    change = "the probabilities change over time"
    yield _sentence("Constancy test", fit.constancy_test(), change, change)


def _without_variables(transitions: pl.DataFrame) -> pl.DataFrame:
    own = ("state", "action", "next_state", "count", *_SHARES)
    return transitions.select(title for title in transitions.columns if title in own)


def printed(frame: pl.DataFrame) -> list[dict[str, str]]:
    return [
        {
            title: amount(cell) if isinstance(cell, float) else str(cell)
            for title, cell in row.items()
        }
        for row in frame.to_dicts()
    ]


def _removal_effects(fit: Fit) -> pl.DataFrame | None:
    """For paths that end in a conversion or not. Each channel takes a solve."""
    is_wanted = (
        fit.log.conversion is not None and len(fit.log.states) <= _MOST_CHANNELS and not fit.unseen
    )
    return fit.removal_effects() if is_wanted else None


def _sentence(title: str, verdict: Verdict | None, if_rejected: str, claim: str) -> str:
    if verdict is None:
        return f"{title}: the log has nothing to compare."
    sign = "<=" if verdict.method == "bound" else "="
    finding = if_rejected if verdict.p_value <= _LEVEL else f"no clear sign that {claim}"
    return (
        f"{title}: {verdict.statistic:.5g} on {verdict.dof:,} degrees of freedom, "
        f"p {sign} {verdict.p_value:.2g}; {finding}."
    )
