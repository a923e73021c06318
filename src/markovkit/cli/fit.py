"""markovkit fit"""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.log_source import LogSource
from markovkit.cli.options import ConfidenceOption, names_from, several
from markovkit.cli.output import Output, check_target
from markovkit.cli.session import session
from markovkit.tables.spelling import name_from_text


@dataclass(frozen=True)
class Estimation:
    states: Annotated[
        list[str] | None, Option(metavar="NAME", help="Every state, in order. Repeat for each.")
    ] = None
    terminal: Annotated[list[str] | None, several("End in this state.")] = None
    unseen: Annotated[
        str | None, Option(metavar="stay|uniform", help="The row of a state that is never left.")
    ] = None
    prior: Annotated[
        float | None, Option(metavar="X", help="A count to add to every transition.")
    ] = None
    order: Annotated[str, Option(metavar="N|bic", help="How many states to remember.")] = "1"
    discount: Annotated[
        float | None, Option(metavar="G", help="The discount of the model that --out writes.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        names = {"states": names_from(self.states), "terminal": names_from(self.terminal)}
        return vars(self) | names | {"order": name_from_text(self.order)}


@with_groups
def fit(
    source: LogSource, estimation: Estimation, output: Output, confidence: ConfidenceOption = 0.95
) -> None:
    """Estimate a chain, a reward process or an MDP from a log. --out writes the model."""
    with session():
        from markovkit.cli.fit_report import fit_json, fit_summary
        from markovkit.formats import format_of

        if output.out is not None:
            format_of(output.out)
            check_target(output.out, source.log)
        fitted = mk.fit(source.log, **source.layout(), **estimation.keywords())
        transitions = fitted.to_frame(confidence)
        if output.out is not None:
            mk.write(fitted.model, output.out)
        output.print(
            fit_json(fitted, transitions, confidence), fit_summary(fitted, transitions, confidence)
        )
