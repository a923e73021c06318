"""markovkit fit"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import markovkit as mk
from markovkit.cli.log_source import LogSource
from markovkit.cli.options import (
    ConfidenceOption,
    Discounting,
    flag,
    local_path,
    names_from,
    several,
)
from markovkit.cli.output import Output, check_target
from markovkit.cli.session import NOT_CONVERGED, session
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


@dataclass(frozen=True)
class HiddenFlags:
    hidden: Annotated[
        str | None, Option(metavar="N|bic", help="Fit so many hidden states to the observations.")
    ] = None
    observation: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="With --hidden: what was seen. Repeat for several."),
    ] = None
    emissions: Annotated[
        str | None,
        Option(metavar="gaussian|categorical", help="With --hidden: decimals are the first."),
    ] = None
    shared_variance: Annotated[
        bool, flag("--shared-variance", "With --hidden: all states have one deviation.")
    ] = False
    stationary_start: Annotated[
        bool, flag("--stationary-start", "With --hidden: start as in the long run.")
    ] = False
    starts: Annotated[int | None, Option(metavar="N", help="With --hidden: starts to try.")] = None
    iterations: Annotated[
        int | None, Option(metavar="N", help="With --hidden: the most for each start.")
    ] = None
    seed: Annotated[int | None, Option(metavar="N", help="With --hidden: of the starts.")] = None

    def keywords(self) -> dict[str, Any]:
        return vars(self) | {"hidden": self.hidden and name_from_text(self.hidden)}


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

RegimesOption = Annotated[
    Path | None,
    Option(metavar="FILE", parser=local_path, help="With --hidden: write each step's state here."),
]


def fit(
    source: LogSource,
    estimator: EstimatorFlags,
    visits: VisitFlags,
    hidden: HiddenFlags,
    discounting: Discounting,
    output: Output,
    confidence: ConfidenceOption = 0.95,
    intervals: IntervalsOption = False,
    regimes: RegimesOption = None,
) -> None:
    """Estimate a chain, an MDP or a hidden one from a log. --out writes the model."""
    with session():
        from markovkit.cli.views.fit import fit_json, fit_summary
        from markovkit.cli.views.rates import rates_json, rates_summary
        from markovkit.estimation.rates.results import RateFit
        from markovkit.formats import format_of

        if intervals and output.out is None:
            raise ModelError("--intervals says what to write. Add --out and a file for the model.")
        if intervals and (visits.time is not None or hidden.hidden is not None):
            raise ModelError(
                "--intervals serves a fit of seen steps. Leave out that, or --time or --hidden."
            )
        if regimes is not None and hidden.hidden is None:
            raise ModelError("--regimes is for hidden states. Say how many with --hidden.")
        if output.out is not None:
            format_of(output.out)
            check_target(output.out, source.log)
        keywords = source.layout() | estimator.keywords() | visits.keywords()
        keywords |= hidden.keywords() | {"discount": discounting.discount}
        if hidden.hidden is not None:
            _fit_hidden(source.log, keywords, regimes, output)
            return
        fitted: mk.Fit | RateFit = mk.fit(source.log, **keywords)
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


def _fit_hidden(log: str, keywords: dict[str, Any], regimes: Path | None, output: Output) -> None:
    from markovkit.cli.views.hidden import hidden_json, hidden_summary
    from markovkit.tables.write import SUFFIXES, write_frame

    output.check((".npz", ".pomdp", ".pomdp.gz"))
    if regimes is not None:
        check_target(regimes, log)
        if not regimes.name.lower().endswith(tuple(SUFFIXES)):
            raise ModelError(f"--regimes writes a table. End its name in {', '.join(SUFFIXES)}.")
    fitted: mk.HiddenFit = mk.fit(log, **keywords)
    if regimes is not None:
        write_frame(fitted.to_frame(), regimes)
    if output.out is not None:
        mk.write(fitted.model, output.out)
    output.print(hidden_json(fitted), hidden_summary(fitted))
    if not fitted.converged:
        raise Exit(NOT_CONVERGED)
