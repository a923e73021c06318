"""`report`: work out what a model or a log has to say, and write the page."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from markovkit.checks import checks_keywords
from markovkit.cohorts.cohort import Cohort
from markovkit.cohorts.comparison import Comparison
from markovkit.errors import ModelError, note
from markovkit.estimation.fit import Fit, fit
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.estimation.layouts.columns import TITLES as LOG_TITLES
from markovkit.estimation.offline.improvement import improve
from markovkit.estimation.rates.results import RateFit
from markovkit.formats import read
from markovkit.html_report.chain import add_process
from markovkit.html_report.cohorts import add_cohort, add_comparison
from markovkit.html_report.log import FROM_A_SAMPLE, add_channels, add_evidence, add_improvement
from markovkit.html_report.mdp import add_decisions
from markovkit.html_report.page import Report
from markovkit.html_report.question import Question
from markovkit.html_report.regimes import add_history, add_hmm
from markovkit.html_report.wording import ASSUMPTIONS, Words, one_step
from markovkit.models.build.from_table.roles import (
    EXPECTED,
    RATE_TITLES,
    REMARKS,
    TITLES,
    limit_titles,
)
from markovkit.models.build.from_table.square import Square
from markovkit.models.hmm import HMM
from markovkit.models.model import Model
from markovkit.models.objectives import Objective, tick
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.options import SolveOptions
from markovkit.tables.atomic import atomic_write
from markovkit.tables.files import read_table
from markovkit.tables.header import title_key
from markovkit.tables.write import SUFFIXES

_OF_A_LOG = [title for titles in LOG_TITLES.values() for title in titles]
_MOST_CHANNELS = 1000  # each takes a solve


@checks_keywords
def report(
    subject: Any,
    path: str | os.PathLike[str],
    objective: Objective | None = None,
    *,
    title: str | None = None,
    about: str | None = None,
    state_name: str | None = None,
    action_name: str | None = None,
    step_name: str | None = None,
    current: Any = None,
    **options: Unpack[SolveOptions],
) -> Report:
    """Write one self-contained HTML page about a model, a fit, a cohort, a comparison or a file.

    - `about`: the sender's own words, which open the page.
    - `state_name`, `action_name`, `step_name`: what those are, such as "wear", "work" and "year".
    - `current`: present practice, as `Policy` takes it, to measure the advice against.

    The objective and the options are those of `solve`. A log with actions goes by `improve`. If
    the accuracy is not reached, the page says so and the result's `converged` is false.
    """
    check_path(path)
    if isinstance(subject, str | os.PathLike):
        source = os.fspath(subject)
        title, subject = title or Path(source).name, fit(source) if is_log(source) else read(source)
    hidden = subject.model if isinstance(subject, HiddenFit) else subject
    if not isinstance(hidden, HMM):
        refuse_hidden(hidden, "The report")
    if isinstance(subject, RateFit):
        subject.refuse("mk.report")
    texts = {"title": title, "about": about, "state_name": state_name}
    for name, text in (texts | {"action_name": action_name, "step_name": step_name}).items():
        if not isinstance(text, str | None):
            raise ModelError(f"{name}= takes text, not {text!r:.60}.")
    given: dict[str, Any] = {**options, "objective": objective, "current": current}
    given = {name: one for name, one in given.items() if one is not None}
    for name in {"temperature", "risk_aversion"} & given.keys():
        raise ModelError(f"The report does not take {name}=. Use mk.solve for that.")
    page = Report(title or "Report", about or "")
    step = one_step(step_name or "") or (tick(subject) if isinstance(subject, Model) else "step")
    words = Words(state_name or ("regime" if isinstance(hidden, HMM) else None), action_name, step)
    match subject:
        case Model():
            subject._require_all_rows()
            _add_model(page, subject, given, words, ASSUMPTIONS)
        case Fit():
            _add_log(page, subject, given, words)
        case HiddenFit():
            _refuse_unused("A fit with hidden=", given)
            add_history(page, subject, words)
        case HMM():
            _refuse_unused("An HMM", given)
            add_hmm(page, subject, words)
        case Cohort():
            _refuse_unused("A cohort", given)
            add_cohort(page, subject, words)
        case Comparison():
            _refuse_unused("A comparison", given)
            add_comparison(page, subject)
        case _:
            raise ModelError(
                "report takes a model, a file, or what mk.fit, mk.cohort or mk.compare returns, "
                f"not {subject!r:.60}."
            )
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


def _refuse_unused(subject: str, given: dict[str, Any], *used: str) -> None:
    for name in given:
        if name not in (*used, "progress"):
            raise ModelError(f"{subject} has no use for {name}=. Leave it out.")


def _add_model(
    page: Report, model: Model, given: dict[str, Any], words: Words, caveat: str
) -> None:
    options = dict(given)
    objective, current = options.pop("objective", None), options.pop("current", None)
    if model.actions:
        practice = None if current is None else Policy(model, current)
        add_decisions(page, Question.of(model, objective, options, words), practice)
        return
    for name in {"current", "at_most", "at_least"} & given.keys():
        raise ModelError(f"A model without actions has no use for {name}=. Leave it out.")
    has_values = model.has_intervals or (model.rewards and model.discount is not None)
    is_asked = has_values or {"objective", "reward", "uncertainty"} & given.keys()
    if model.rewards and not is_asked:
        note("The rewards are left out. For their value, give an objective (--discount).")
    question = Question.of(model, objective, options, words) if is_asked else None
    add_process(page, model, question, words, caveat)


def _add_log(page: Report, log: Fit, given: dict[str, Any], words: Words) -> None:
    page.reading, objective = log.reading.splitlines(), given.get("objective")
    has_gaps = log.unseen and not (log.estimator.unseen or log.estimator.prior)
    has_channels = log.log.conversion is not None and len(log.log.states) <= _MOST_CHANNELS
    if log.counts.actions:
        _refuse_unused("A log with actions", given, "objective", "minimize")
        cautious = partial(improve, log, minimize=given.get("minimize"))
        add_improvement(page, cautious(objective), cautious, words)
    elif objective is None and has_gaps:
        page.findings.append("The log alone cannot say where things go in the long run.")
    elif has_channels and not given.keys() & {"objective", "reward", "uncertainty"}:
        _refuse_unused("A table of paths", given)
        add_channels(page, log)
    else:
        _add_model(page, log.model, given, words, FROM_A_SAMPLE)
    add_evidence(page, log)
