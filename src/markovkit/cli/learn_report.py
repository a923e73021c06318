"""Run a learner, and hand out its curve and its policy."""

import json
import secrets
from collections.abc import Callable, Iterator
from math import inf, isclose
from time import monotonic
from typing import Any

import markovkit as mk
from markovkit.cli.options import Output
from markovkit.cli.summary import aligned
from markovkit.cli.terminal import show, tell
from markovkit.simulation.settings import checked_count
from markovkit.tables.spelling import name_to_text
from markovkit.tables.writing import replacing, write_frame

_STATES_SHOWN = 12
_SECONDS_BETWEEN_LINES = 3.0


def run(keywords: dict[str, Any], output: Output) -> None:
    seed, count = keywords.pop("seed"), checked_count(keywords.pop("seeds"), "seeds")
    seed = secrets.randbits(32) if seed is None else checked_count(seed, "seed", least=0)
    progress = _progress(count * keywords["steps"])
    runs = mk.learn_many(**keywords, seeds=range(seed, seed + count), progress=progress)
    curve = (runs if count > 1 else runs[0]).curve.to_dicts()
    if output.out is not None and output.out.suffix.lower() == ".json":
        with replacing(output.out) as unfinished:
            unfinished.write_text(_json(runs, curve))
    elif output.out is not None:
        write_frame(runs[0].to_frame(), output.out)
    show([_json(runs, curve)] if output.json else _summary(runs, curve, output))


def _json(runs: mk.Runs, curve: list[dict[str, Any]]) -> str:
    first = runs[0]
    columns = first.states, first.values.tolist(), first.visits.tolist(), first.policy.items()
    states = [
        {"state": state, "value": value, "visits": visits} | _choice(action)
        for state, value, visits, (_, action) in zip(*columns, strict=True)
    ]
    rows = [{key: str(x) if x in (inf, -inf) else x for key, x in row.items()} for row in curve]
    facts = {"learner": type(first.learner).__name__, "seeds": runs.seeds}
    return json.dumps(facts | {"curve": rows, "states": states}, default=str)


def _choice(action: Any) -> dict[str, Any]:
    if not isinstance(action, dict):
        return {"action": action}
    return {"action": None, "actions": [{"action": a, "probability": p} for a, p in action.items()]}


def _summary(runs: mk.Runs, curve: list[dict[str, Any]], output: Output) -> Iterator[str]:
    first, seeds = runs[0], runs.seeds
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
    yield f"{type(first.learner).__name__}, {which}"
    yield ""
    measures = [name for name in ("return", "value", "gap", "error") if name in curve[0]]
    rows = [
        {"step": f"{row['step']:,}"} | {name: _measure(row, name) for name in measures}
        for row in curve[:1] + curve[1:][::-3][::-1]
    ]
    yield from aligned(rows, list(rows[0]))
    if "gap" in measures:
        yield "value: what the policy truly earns from the start; gap: its distance from the best."
    if len(runs) > 1:
        yield f"Means with {100 * runs.confidence:g}% intervals. The states are of the first seed."
    yield ""
    shown = sorted((-first.visits).argsort(kind="stable")[:_STATES_SHOWN].tolist())
    yield from aligned([_row(first, at) for at in shown], ["learned value", "visits"])
    if len(shown) < len(first.states):
        yield f"These are the most visited of {len(first.states):,} states."
    yield f"Wrote {output.out}." if output.out else "--out FILE writes every state."


def _measure(row: dict[str, Any], name: str) -> str:
    if row[name] is None:
        return ""
    mean, upper = row[name], row.get(f"{name}_upper")
    if upper is None:
        return f"{mean:.4g}"
    return f"{mean:.4g} +- {0 if isclose(upper, mean) else upper - mean:.2g}"


def _row(learned: mk.Learned, at: int) -> dict[str, str]:
    state = learned.states[at]
    row = {"state": name_to_text(state), "learned value": f"{learned.values[at]:.4g}"}
    row["visits"] = f"{learned.visits[at]:,}"
    if learned.learner.learns != "values":
        row["action"] = ", ".join(map(name_to_text, learned.policy.probabilities(state)))
    return row


def _progress(total: int) -> Callable[[int], None]:
    began = spoke = monotonic()

    def update(steps: int) -> None:
        nonlocal spoke
        if (now := monotonic()) > spoke + _SECONDS_BETWEEN_LINES:
            spoke = now
            tell(f"Learning: {now - began:.0f} s, {steps / total:.0%} done")

    return update
