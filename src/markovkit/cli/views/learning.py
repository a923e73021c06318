"""Run a learner, and hand out its curve and its policy."""

import secrets
from collections.abc import Iterator
from math import isclose
from typing import Any

import markovkit as mk
from markovkit.checks import checked_count
from markovkit.cli.output import Output
from markovkit.cli.progress import showing_progress
from markovkit.cli.terminal import aligned
from markovkit.cli.views.json import add_choices, numbers, record, with_rows
from markovkit.tables.name_text import name_to_text

_STATES_SHOWN = 12


def run(keywords: dict[str, Any], output: Output) -> None:
    seed, count = keywords.pop("seed"), checked_count(keywords.pop("seeds"), "--seeds")
    seed = secrets.randbits(32) if seed is None else checked_count(seed, "--seed", least=0)
    with showing_progress("Learning") as update:

        def progress(steps: int) -> None:
            is_known = keywords["steps"] and not keywords["episodes"]
            update(
                f"{steps / (count * keywords['steps']):.0%} done"
                if is_known
                else f"{steps:,} steps"
            )

        runs = mk.learn_many(**keywords, seeds=range(seed, seed + count), progress=progress)
    curve = (runs if count > 1 else runs[0]).curve.to_dicts()
    by_episode = (runs if count > 1 else runs[0]).episodes if keywords["episodes"] else None
    episodes = None if by_episode is None else by_episode.to_dicts()
    table = runs[0].to_frame if hasattr(runs[0], "states") else lambda: runs[0].episodes
    output.write(table, _json(runs, curve, episodes))
    output.print(_json(runs, curve, episodes), _summary(runs, curve, output))


def _json(runs: mk.Runs, curve: list[dict[str, Any]], episodes: Any) -> Iterator[bytes]:
    first = runs[0]
    head = {
        "learner": type(first.learner).__name__,
        "seeds": runs.seeds,
        "curve": [record(row) for row in curve],
    }
    if episodes is not None:
        head["episodes"] = [record(row) for row in episodes]

    def rows(part: slice) -> list[dict[str, Any]]:
        columns = first.states[part], numbers(first.values[part]), first.visits[part].tolist()
        found = [
            {"state": state, "value": value, "visits": visits}
            for state, value, visits in zip(*columns, strict=True)
        ]
        add_choices(found, first.policy, part)
        return found

    yield from with_rows(head, "states", len(getattr(first, "states", ())), rows)


def _summary(runs: mk.Runs, curve: list[dict[str, Any]], output: Output) -> Iterator[str]:
    first, seeds = runs[0], runs.seeds
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
    yield f"{type(first.learner).__name__}, {which}"
    yield ""
    measures = [name for name in ("return", "value", "gap", "error") if name in curve[0]]
    every_third = curve[:0:-3][::-1]  # so that the last is among them
    rows = [
        {"step": f"{row['step']:,.0f}", "episodes": f"{row['episodes']:,.0f}"}
        | {name: _measure(row, name) for name in measures}
        for row in (curve[0], *every_third)
    ]
    yield from aligned(rows, list(rows[0]))
    if "gap" in measures:
        yield "value: what the policy truly earns from the start; gap: its distance from the best."
    if len(runs) > 1:
        yield f"Means with {100 * runs.confidence:g}% intervals. What follows is of the first seed."
    if not hasattr(first, "states"):
        yield f"Wrote {output.out}." if output.out else "--out FILE writes every episode."
        return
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
