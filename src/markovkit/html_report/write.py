"""`report`: work out what a model or a log has to say, and write the page."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from markovkit.checks import checks_keywords
from markovkit.errors import ModelError, note
from markovkit.estimation.fit import Fit, fit
from markovkit.estimation.layouts.columns import TITLES as LOG_TITLES
from markovkit.estimation.offline.improvement import improve
from markovkit.estimation.rates.results import RateFit
from markovkit.formats import read
from markovkit.html_report.chain import add_process
from markovkit.html_report.log import FROM_A_SAMPLE, add_evidence, add_improvement
from markovkit.html_report.mdp import add_decisions
from markovkit.html_report.page import Report
from markovkit.html_report.wording import ASSUMPTIONS
from markovkit.models.build.from_table.roles import (
    EXPECTED,
    RATE_TITLES,
    REMARKS,
    TITLES,
    limit_titles,
)
from markovkit.models.build.from_table.square import Square
from markovkit.models.model import Model
from markovkit.models.objectives import Objective
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.jit import clock
from markovkit.options import SolveOptions
from markovkit.planning.solution import NotConverged, Solution
from markovkit.planning.solve import solve
from markovkit.tables.atomic import atomic_write
from markovkit.tables.files import read_table
from markovkit.tables.header import title_key
from markovkit.tables.write import SUFFIXES

_OF_A_LOG = [title for titles in LOG_TITLES.values() for title in titles]
_SECONDS_FOR_A_VARIANT = 30.0  # or ten times what the main question took


@checks_keywords
def report(
    subject: Any,
    path: str | os.PathLike[str],
    objective: Objective | None = None,
    *,
    title: str | None = None,
    **options: Unpack[SolveOptions],
) -> Report:
    """Write one self-contained HTML page about a model, a fit, or a file that holds either.

    The objective and the options are those of `solve`. A log with actions goes by `improve`. If
    the accuracy is not reached, the page says so and the result's `converged` is false.
    """
    check_path(path)
    if isinstance(subject, str | os.PathLike):
        source = os.fspath(subject)
        title, subject = title or Path(source).name, fit(source) if is_log(source) else read(source)
    refuse_hidden(subject, "The report")
    if isinstance(subject, RateFit):
        subject.refuse("mk.report")
    if not isinstance(subject, Model | Fit):
        raise ModelError(f"report takes a model, mk.fit(log) or a file, not {subject!r:.60}.")
    asked: dict[str, Any] = dict(options)
    for name in ("at_most", "at_least", "uncertainty", "temperature", "risk_aversion"):
        if asked.get(name) is not None:
            raise ModelError(f"The report does not take {name}=. Use mk.solve for that.")
    page = Report(title or "Report")
    if isinstance(subject, Model):
        subject._require_chances("The report")
        _add_model(page, subject, objective, options, ASSUMPTIONS)
    else:
        _add_log(page, subject, objective, options)
    with atomic_write(Path(path).expanduser()) as unfinished:
        unfinished.write_text(page.html(), encoding="utf-8", errors="replace")
    return page


def check_path(path: Any) -> None:
    is_path = isinstance(path, str | os.PathLike)
    if not (is_path and Path(path).suffix.lower() in (".html", ".htm")):
        raise ModelError(f"The report is a web page, so its name must end in .html, unlike {path}.")


def is_log(source: str, sheet: str | None = None) -> bool:
    """A model's table has probabilities or is square. One that might be either is refused."""
    if not (source.lower().endswith(SUFFIXES) and Path(source).expanduser().is_file()):
        return False
    table = read_table(source, expected=[*EXPECTED, *_OF_A_LOG], sheet=sheet, is_long=True)
    if not len(table) or table.find(*TITLES["probability"]) is not None or Square.of(table):
        return False
    if all(limit_titles(table)) and table.find(*TITLES["next_state"]) is not None:
        return False
    is_ordered = any(table.find(*LOG_TITLES[role]) is not None for role in ("episode", "sort_by"))
    if not is_ordered and None not in (table.find(*RATE_TITLES), table.find(*TITLES["next_state"])):
        return False
    if is_ordered or table.find(*TITLES["next_state"]) is None:
        return True
    known = {*map(title_key, _OF_A_LOG), *REMARKS}
    if unknown := [title for title in table.titles if title_key(title) not in known]:
        raise ModelError(
            f"{source} may be a model or a log, depending on what its column {unknown[0]!r} holds. "
            "For a model, title the chances 'probability'. For a log, pass --log, or mk.fit(path)."
        )
    return True


def _add_model(
    page: Report, model: Model, objective: Objective | None, options: SolveOptions, caveat: str
) -> None:
    if not model.actions:
        has_values = model.rewards and model.discount is not None
        is_asked = objective is not None or options.get("reward") is not None or has_values
        if model.rewards and not is_asked:
            note("The rewards are left out. For their value, give an objective (--discount).")
        add_process(page, model, _solved(model, objective, options) if is_asked else None, caveat)
        return
    began = clock()
    solution = _solved(model, objective, options)
    seconds = options.get("seconds") or max(_SECONDS_FOR_A_VARIANT, 10 * (clock() - began))
    others: SolveOptions = {**options, "seconds": seconds, "method": None, "warm_start": None}
    add_decisions(page, solution, partial(_solved, model, options=others))


def _add_log(page: Report, log: Fit, objective: Objective | None, options: SolveOptions) -> None:
    page.reading = log.reading.splitlines()
    if log.counts.actions:
        asked = [name for name, given in options.items() if given is not None]
        if unused := [name for name in asked if name not in ("minimize", "progress")]:
            raise ModelError(f"A log with actions has no use for {unused[0]}=. Leave it out.")
        cautious = partial(improve, log, minimize=options.get("minimize"))
        add_improvement(page, cautious(objective), cautious)
    elif objective is None and log.unseen and not (log.estimator.unseen or log.estimator.prior):
        page.findings.append("The log alone cannot say where things go in the long run.")
    else:
        _add_model(page, log.model, objective, options, FROM_A_SAMPLE)
    add_evidence(page, log)


def _solved(model: Model, objective: Objective | None, options: SolveOptions) -> Solution:
    try:
        return solve(model, objective, **options)
    except NotConverged as error:
        return cast(Solution, error.solution)
