"""markovkit frontier"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from typer import Exit, Option

import markovkit as mk
from markovkit.cli.options import ObjectiveFlags, SolverFlags, Source
from markovkit.cli.output import Output
from markovkit.cli.session import NOT_CONVERGED, session
from markovkit.cli.terminal import aligned, caption, tell
from markovkit.errors import ModelError

_MOST_ROWS = 30
_LOWER = "Seek low totals of this reward, and high ones of the other."


def frontier(
    source: Source,
    objective: ObjectiveFlags,
    solver: SolverFlags,
    output: Output,
    lower: Annotated[str | None, Option(metavar="NAME", help=_LOWER)] = None,
) -> None:
    """Trade two rewards against each other. Name them by giving --reward twice."""
    with session():
        from markovkit.cli.progress import showing_progress
        from markovkit.cli.views.json import line, record

        output.check_table(source.model, or_json=True)
        asked, effort = (
            replace(objective, reward=None).keywords(source.discount),
            vars(solver).copy(),
        )
        if len(names := objective.reward or []) != 2:
            raise ModelError("Name two rewards, as in --reward cost --reward short.")
        if effort.pop("method") is not None:
            raise ModelError("A frontier takes no --method. Leave it out.")
        if lower is not None and (lower not in names or asked["minimize"] is not None):
            raise ModelError(
                f"--lower takes {names[0]!r} or {names[1]!r}, in the place of --minimize and "
                "--maximize."
            )
        effort["minimize"] = lower or asked["minimize"]
        model, (first, second) = source.read(), names
        try:
            with showing_progress() as progress:
                found = mk.frontier(
                    model, asked["objective"], first, second, **effort, progress=progress
                )
        except mk.NotConverged as error:
            if not isinstance(found := error.solution, mk.Frontier):
                raise
        corners = [
            {"totals": {name: record(totals[name]) for name in names}, "price": price}
            for totals, price in zip(found.totals, found.prices, strict=True)
        ]
        facts = {"converged": found.converged, "rewards": names, "minimize": found.minimize}
        output.write(found.to_frame, line(facts | {"corners": corners}))
        output.print(line(facts | {"corners": corners}), _summary(found))
        if not found.converged:
            tell("Corners may be missing. Allow more --seconds, or raise --rtol or --atol.")
            raise Exit(NOT_CONVERGED)


def _summary(found: "mk.Frontier") -> Iterator[str]:
    from markovkit.display import amount, supported

    (first, second), last = found.rewards, len(found) - 1
    shown = sorted({round(at * last / (_MOST_ROWS - 1)) for at in range(_MOST_ROWS)})
    prices = ["" if price is None else amount(price) for price in found.prices]
    title = "price" + " " * ("price" in found.rewards)
    rows = [
        {name: supported(*found.totals[at][name]) for name in found.rewards} | {title: prices[at]}
        for at in shown
    ]
    yield caption(found)
    yield ""
    yield from aligned(rows, rows[0], len(found), " between these; --out and --json give them all")
    yield ""
    yield f"A price is what a unit of {second!r} costs in {first!r}, on the way to that corner."
    flag = "--at-most" if found.minimize[1] else "--at-least"
    yield f"For the policy at any point, solve for {first!r} with {flag} on {second!r}."
