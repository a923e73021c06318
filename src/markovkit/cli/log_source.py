"""The options of the commands that read a log."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from markovkit.cli.options import SheetOption, flag
from markovkit.errors import ModelError
from markovkit.tables.spelling import name_from_text

# A flag without a value stands for a keyword of `mk.fit` with this one.
_SWITCHES = {
    "one_episode": ("episode", False),
    "row_order": ("sort_by", False),
    "pool_actions": ("action", False),
    "ended": ("terminated", True),
}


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
    sheet: SheetOption = None

    def layout(self) -> dict[str, Any]:
        layout = {name: value for name, value in vars(self).items() if value and name != "log"}
        for switch, (keyword, meaning) in _SWITCHES.items():
            if not layout.pop(switch, False):
                continue
            if keyword in layout:
                flags = f"--{switch} and --{keyword}".replace("_", "-")
                raise ModelError(f"{flags} contradict each other. Give one of them.")
            layout[keyword] = meaning
        if self.endings:
            parts = [ending.split("=", 1) for ending in self.endings]
            layout["endings"] = {name_from_text(part[0]): part[-1] for part in parts}
        return layout
