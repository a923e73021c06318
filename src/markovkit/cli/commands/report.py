"""markovkit report"""

from dataclasses import dataclass, fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import markovkit as mk
from markovkit.cli.commands.fit import HiddenFlags
from markovkit.cli.log_source import LogSource
from markovkit.cli.options import (
    DoubtFlags,
    LimitFlags,
    ObjectiveFlags,
    SolverFlags,
    Source,
    flag,
    local_path,
    names_from,
)
from markovkit.cli.output import check_target
from markovkit.cli.session import NOT_CONVERGED, session
from markovkit.cli.terminal import show

# The flags of a log, without those that a model has too.
LayoutFlags: Any = make_dataclass(
    "LayoutFlags",
    [
        (f.name, f.type, f.default)
        for f in fields(LogSource)
        if f.name not in ("log", "reward", "sheet")
    ],
)


def _text(help: str) -> Any:
    return Option(metavar="TEXT", help=help)


@dataclass(frozen=True)
class WordFlags:
    """The fields are keywords of `mk.report`."""

    title: Annotated[str | None, _text("The page's heading.")] = None
    about: Annotated[str | None, _text("Your own words, to open the page.")] = None
    state_name: Annotated[str | None, _text("What a state is, such as wear.")] = None
    action_name: Annotated[str | None, _text("What an action is, such as work.")] = None
    step_name: Annotated[str | None, _text("What a step is, such as year.")] = None


def report(
    source: Source,
    objective: ObjectiveFlags,
    limits: LimitFlags,
    doubt: DoubtFlags,
    solver: SolverFlags,
    layout: LayoutFlags,
    hidden: HiddenFlags,
    words: WordFlags,
    log: Annotated[bool, flag("--log", "Read the file as a log, whatever its columns.")] = False,
    current: Annotated[
        str | None, Option(metavar="POLICY", help="Present practice: a table or one action's name.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", parser=local_path, help="The page; NAME-report.html by default."),
    ] = None,
) -> None:
    """Write a web page about a model or a log, for a colleague who does not program."""
    with session():
        from markovkit.cli.policies import read_policy
        from markovkit.cli.progress import showing_progress
        from markovkit.cli.views.fit import reading_lines
        from markovkit.html_report.write import check_path, is_log

        out = out or _default_path(source.model)
        check_path(out)
        check_target(out, source.model, current)
        is_laid_out = any(vars(layout).values()) or any(vars(hidden).values())
        reads_log = log or is_laid_out or is_log(source.model, source.sheet)
        asked = replace(objective, reward=None) if reads_log else objective
        keywords = asked.keywords(source.discount) | limits.keywords() | doubt.keywords()
        keywords |= vars(solver) | vars(words) | {"title": words.title or Path(source.model).name}
        subject = (
            _fitted(source, layout, hidden, objective.reward) if reads_log else source.read_any()
        )
        keywords["current"] = current
        if isinstance(subject, mk.Model) and subject.actions:
            keywords["current"] = read_policy(subject, current, None)
        with showing_progress() as progress:
            page = mk.report(subject, out, progress=progress, **keywords)
        reading = reading_lines(subject) if isinstance(subject, mk.Fit) else page.reading
        show([*reading, *page.findings, *page.cautions, "", f"The report is in {out}."])
        if not page.converged:
            raise Exit(NOT_CONVERGED)


def _default_path(source: str) -> Path:
    """An earlier report is replaced, but no other file is, unless --out names it."""
    from markovkit.html_report.page import SIGNATURE

    if source.startswith(("example:", "gym:")):
        name = Path(source.partition(":")[2].partition(",")[0]).name
    else:
        name = Path(source).stem
    path = Path(f"{name}-report.html")
    if path.is_file() and SIGNATURE.encode() not in path.read_bytes():
        raise mk.ModelError(f"{path} exists, and is no report. Name the page with --out.")
    return path


def _fitted(source: Source, layout: Any, hidden: HiddenFlags, reward: list[str] | None) -> Any:
    for name in ("start", "costs", "normalize", "observed"):
        if getattr(source, name):
            raise mk.ModelError(f"{source.model} is read as a log, which takes no --{name}.")
    columns = LogSource(source.model, reward=reward, sheet=source.sheet, **vars(layout)).layout()
    columns |= hidden.keywords()
    terminal = names_from(source.terminal)
    return mk.fit(source.model, **columns, terminal=terminal, discount=source.discount)
