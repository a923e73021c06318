"""markovkit fit"""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import markovkit as mk
from markovkit.cli.log_source import LogSource
from markovkit.cli.options import ConfidenceOption, Discounting, flag, names_from, several
from markovkit.cli.output import Output, check_target
from markovkit.cli.session import session
from markovkit.cli.terminal import note
from markovkit.errors import ModelError
from markovkit.tables.name_text import name_from_text

_NAME = r"\s*'[^']*'\s*|\s*\(.*\)\s*|[^,]+"


@dataclass(frozen=True)
class EstimatorFlags:
    terminal: Annotated[list[str] | None, several("End in this state.")] = None
    unseen: Annotated[
        str | None, Option(metavar="stay|uniform", help="The row of a state that is never left.")
    ] = None
    prior: Annotated[
        float | None, Option(metavar="X", help="A count to add to every transition.")
    ] = None
    order: Annotated[str, Option(metavar="N|bic", help="How many states to remember.")] = "1"

    def keywords(self) -> dict[str, Any]:
        return vars(self) | {
            "terminal": names_from(self.terminal),
            "order": name_from_text(self.order),
        }


@dataclass(frozen=True)
class VisitFlags:
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Fit rates to visits made at these times.")
    ] = None
    allowed: Annotated[
        list[str] | None,
        Option(metavar="FROM,TO", help="With --time: a direct move. Repeat for several."),
    ] = None
    exact: Annotated[
        list[str] | None, several("With --time: this state's time of entry is exact.")
    ] = None
    unit: Annotated[
        str | None, Option(metavar="days|years|...", help="With --time: the unit for dates.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        allowed = list(map(_move, self.allowed)) if self.allowed else None
        return vars(self) | {"allowed": allowed, "exact": names_from(self.exact)}


def _move(text: str) -> tuple[Any, ...]:
    """Two names, apart at the one comma that is in neither quotes nor brackets."""
    if found := re.fullmatch(rf"({_NAME}),({_NAME})", text):
        return tuple(map(name_from_text, found.groups()))
    raise ModelError(
        f"--allowed {text} is not one move. Write --allowed well,ill and repeat the flag for "
        "several. Put a name that holds a comma in single quotes."
    )


IntervalsOption = Annotated[
    bool, flag("--intervals", "Write the model with intervals that all hold at once.")
]


def fit(
    source: LogSource,
    estimator: EstimatorFlags,
    visits: VisitFlags,
    discounting: Discounting,
    output: Output,
    confidence: ConfidenceOption = 0.95,
    intervals: IntervalsOption = False,
) -> None:
    """Estimate a chain, a reward process or an MDP from a log. --out writes the model."""
    with session():
        from markovkit.cli.views.fit import fit_json, fit_summary
        from markovkit.cli.views.rates import rates_json, rates_summary
        from markovkit.estimation.rates.results import RateFit
        from markovkit.formats import format_of

        if intervals and output.out is None:
            raise ModelError("--intervals says what to write. Add --out and a file for the model.")
        if intervals and visits.time is not None:
            raise ModelError("--intervals serves a fit in steps. Leave out that or --time.")
        if output.out is not None:
            format_of(output.out)
            check_target(output.out, source.log)
        keywords = source.layout() | estimator.keywords() | visits.keywords()
        fitted: mk.Fit | RateFit = mk.fit(source.log, **keywords, discount=discounting.discount)
        transitions = fitted.to_frame(confidence)
        if intervals and output.out is not None and isinstance(fitted, mk.Fit):
            mk.write(fitted.interval_model(confidence), output.out)
            note(
                f"The intervals in {output.out} all hold at once with {100 * confidence:g}% "
                "confidence, so they are wider than those shown. Solving it gives the worst case."
            )
        elif output.out is not None:
            mk.write(fitted.model, output.out)
        shown = transitions, confidence
        if isinstance(fitted, RateFit):
            output.print(rates_json(fitted, *shown), rates_summary(fitted, *shown))
        else:
            output.print(fit_json(fitted, *shown), fit_summary(fitted, *shown))
