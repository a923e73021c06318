"""markovkit fit"""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import markovkit as mk
from markovkit.cli.groups import with_groups
from markovkit.cli.options import Output, check_target, flag
from markovkit.cli.session import session
from markovkit.cli.terminal import emit, show
from markovkit.tables.spelling import name_from_text

_SWITCHES = {
    "one_episode": ("episode", False),
    "row_order": ("sort_by", False),
    "pool_actions": ("action", False),
    "ended": ("terminated", True),
}


def names_from(given: list[str] | None) -> list[Any] | None:
    return [*map(name_from_text, given)] if given else None


def _column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


@dataclass(frozen=True)
class LogSource:
    """Where the log is, and how it is laid out."""

    log: Annotated[str, Argument(metavar="LOG", help="A CSV, Parquet or Excel file.")]
    state: Annotated[str | None, _column("The states, in a log with a row per step.")] = None
    action: Annotated[str | None, _column("What was decided.")] = None
    pool_actions: Annotated[bool, flag("--pool-actions", "Leave the actions out.")] = False
    episode: Annotated[str | None, _column("What the rows of one journey share.")] = None
    one_episode: Annotated[bool, flag("--one-episode", "All rows are one journey.")] = False
    sort_by: Annotated[str | None, _column("The numbers or dates that order the rows.")] = None
    row_order: Annotated[bool, flag("--row-order", "The rows are in order already.")] = False
    reward: Annotated[str | None, _column("What a step earned.")] = None
    cost: Annotated[str | None, _column("What a step cost.")] = None
    next_state: Annotated[str | None, _column("Where a step led, if the log says.")] = None
    terminated: Annotated[str | None, _column("Whether the process ended with a step.")] = None
    ended: Annotated[bool, flag("--ended", "Every episode ended with its last row.")] = False
    wide: Annotated[bool, flag("--wide", "Each row is an episode.")] = False
    path: Annotated[str | None, _column("Paths such as 'a > b > c'.")] = None
    count: Annotated[str | None, _column("How often each row happened.")] = None
    endings: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]COLUMN", help="How often a path ended so. Repeat for several."),
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None

    def layout(self) -> dict[str, Any]:
        layout = {name: value for name, value in vars(self).items() if value and name != "log"}
        for switch, (keyword, meaning) in _SWITCHES.items():
            if layout.pop(switch, False) and layout.setdefault(keyword, meaning) is not meaning:
                flags = f"--{switch} and --{keyword}".replace("_", "-")
                raise mk.ModelError(f"{flags} contradict each other. Give one of them.")
        if self.endings:
            parts = [ending.split("=", 1) for ending in self.endings]
            layout["endings"] = {name_from_text(part[0]): part[-1] for part in parts}
        return layout


@dataclass(frozen=True)
class Estimation:
    states: Annotated[
        list[str] | None, Option(metavar="NAME", help="Every state, in order. Repeat for each.")
    ] = None
    terminal: Annotated[
        list[str] | None, Option(metavar="NAME", help="End in this state. Repeat for several.")
    ] = None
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
    source: LogSource,
    estimation: Estimation,
    output: Output,
    confidence: Annotated[float, Option(metavar="X", help="Of the intervals.")] = 0.95,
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
        if output.json:
            emit(fit_json(fitted, transitions, confidence))
        else:
            show(fit_summary(fitted, transitions, confidence))
