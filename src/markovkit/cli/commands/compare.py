"""markovkit compare"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import markovkit as mk
from markovkit.cli.options import Discounting, flag, names_from, parsed_rate, several
from markovkit.cli.output import Output
from markovkit.cli.session import session
from markovkit.cli.terminal import aligned
from markovkit.errors import ModelError

_CORRECTION = "half_cycle, end, or a weight for each step from 0 to N, with commas between."


@dataclass(frozen=True)
class Strategies(Discounting):
    """Where the strategies come from, and the keywords to read them with."""

    files: Annotated[
        list[str], Argument(metavar="FILE...", help="A sheet or a file for each strategy.")
    ]
    start: Annotated[list[str] | None, several("Start in this state or label.")] = None
    terminal: Annotated[list[str] | None, several("End in this state or label.")] = None
    sheet: Annotated[list[str] | None, several("Use only this sheet.")] = None
    by_step: Annotated[bool, flag("--by-step", "Let a table's step column count.")] = False
    normalize: Annotated[bool, flag("--normalize", "Rescale rows that do not sum to 1.")] = False


def compare(
    source: Strategies,
    *,
    steps: Annotated[int, Option(metavar="N", help="How many cycles to follow the cohort for.")],
    cost: Annotated[list[str] | None, several("The column of costs, if not 'cost'.")] = None,
    effect: Annotated[list[str] | None, several("The column of effects, if not 'qaly'.")] = None,
    effect_rate: Annotated[
        float | None, Option(metavar="R", parser=parsed_rate, help="A rate for the effects alone.")
    ] = None,
    correction: Annotated[str | None, Option(metavar="WEIGHTS", help=_CORRECTION)] = None,
    output: Output,
) -> None:
    """Rank strategies by cost and effect, with their ICERs."""
    with session():
        from markovkit.cli.views.json import line
        from markovkit.formats.strategies import read_strategies
        from markovkit.tables.write import SUFFIXES

        page = output.out if output.out and output.out.suffix.lower() == ".html" else None
        output.check((*SUFFIXES, ".json", ".html"), *source.files)
        cost, effect = cost or ["cost"], effect or ["qaly"]
        strategies = read_strategies(
            source.files,
            source.sheet or (),
            [*cost, *effect],
            discount=source.discount,
            start=names_from(source.start),
            terminal=names_from(source.terminal),
            by_step=source.by_step or None,
            normalize=source.normalize or None,
        )
        rates = None
        if effect_rate is not None:
            if not source.discount:
                raise ModelError("--effect-rate goes with a --rate for the costs. Give that too.")
            rates = dict.fromkeys(cost, 1 / source.discount - 1) | dict.fromkeys(
                effect, effect_rate
            )
        found = mk.compare(strategies, steps, cost, effect, rates, _weights(correction))
        frame = found.to_frame()
        facts = {"steps": steps, "discount": source.discount, "strategies": frame.to_dicts()}
        if page:
            mk.report(found, page)
        else:
            output.write(lambda: frame, line(facts))
        output.print(line(facts), _summary(frame.to_dicts(), steps, correction))


def _weights(text: str | None) -> Any:
    from fractions import Fraction

    try:
        return text and [float(Fraction(part)) for part in text.split(",")]
    except (ValueError, ZeroDivisionError):
        return text


def _summary(found: list[dict[str, Any]], steps: int, correction: str | None) -> Iterator[str]:
    corrected = "with" if correction else "without"
    yield f"For each member, over {steps:,} steps, {corrected} within-cycle correction"
    yield ""
    columns = {key: _figures([row[key] for row in found]) for key in ("cost", "effect", "icer")}
    rows = [
        {"strategy": row["strategy"], **dict(zip(columns, cells, strict=True))}
        | {"status": row["status"]}
        for row, *cells in zip(found, *columns.values(), strict=True)
    ]
    yield from aligned(rows, columns)
    yield ""
    yield "An ICER is the extra cost of a unit of effect, against the next cheaper on the frontier."


def _figures(numbers: list[float | None]) -> list[str]:
    """With the decimals that give the largest five digits."""
    largest = max((abs(x) for x in numbers if x is not None), default=0)
    decimals = max(4 - int(f"{largest:e}".partition("e")[2]), 0)
    return ["" if x is None else f"{x:,.{decimals}f}" for x in numbers]
