"""A fit of hidden states as a short table for people, or as one JSON object."""

from collections.abc import Iterator
from typing import Any

from markovkit.cli.terminal import aligned, caption
from markovkit.cli.views.fit import reading_lines
from markovkit.cli.views.json import line
from markovkit.display import amount
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.models.hmm import Gaussian, behind
from markovkit.numerics.arrays import row_indices

_MOST_ROWS, _MOST_COLUMNS = 30, 8  # the second, of states to move to


def hidden_json(fit: HiddenFit) -> Iterator[bytes]:
    model, process = fit.model, behind(fit.model)
    facts = {
        "kind": type(model).__name__,
        "states": list(fit.states),
        "actions": list(process.actions),
        "log_likelihood": fit.log_likelihood,
        "converged": fit.converged,
        "iterations": fit.iterations,
        "scores": [score._asdict() for score in fit.scores],
        "reading": fit.reading,
        "notes": fit.notes,
        "start": model.start.tolist(),
        "transitions": process.to_frame().to_dicts(),
    }
    sensor = model.emissions if process.actions else model.sensor
    if isinstance(sensor, Gaussian):
        yield from line(
            facts | {name: getattr(sensor, name).tolist() for name in ("means", "deviations")}
        )
        return
    rows, count = [], len(fit.states)
    for row, seen, chance in zip(row_indices(sensor.first), *sensor[1:], strict=True):
        after = {"action": process.actions[row // count]} if process.actions else {}
        where = {"state": fit.states[row % count], "observation": model.observations[seen]}
        rows.append(after | where | {"probability": float(chance)})
    yield from line(facts | {"emissions": rows})


def hidden_summary(fit: HiddenFit) -> Iterator[str]:
    yield from reading_lines(fit)
    yield caption(fit)
    yield ""
    rows, is_wide = fit.summary(), len(fit.states) > _MOST_COLUMNS
    titles = [title for title in rows[0] if not (is_wide and title.startswith("to "))]
    cells = [{title: _text(title, row[title]) for title in titles} for row in rows[:_MOST_ROWS]]
    figures = [title for title in titles if isinstance(rows[0][title], float)]
    yield from aligned(cells, figures, len(rows), "; --out and --json give them all")


def _text(title: str, cell: Any) -> str:
    if title == "start" or title.startswith("to "):
        return f"{cell:.4f}"
    return amount(cell) if isinstance(cell, float) else str(cell)
