"""The report on a decision process: what to do, by what margin, and what it is worth."""

from collections.abc import Sequence

import numpy as np

from markovkit.display import amount
from markovkit.html_report import wording
from markovkit.html_report.action_gaps import ActionGaps, Status, action_gaps, acts
from markovkit.html_report.limits import add_limits
from markovkit.html_report.page import HtmlTable, Numbers, Report, Section
from markovkit.html_report.pictures import policy_chart
from markovkit.html_report.plans import add_plans, mixture
from markovkit.html_report.question import Question
from markovkit.html_report.sensitivity import other_discounts, other_steps
from markovkit.html_report.wording import ASSUMPTIONS, Words, arithmetic, plain, values_of
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Integers
from markovkit.planning.solution import Solution

_HEADING = "What to do in each state"
_VERDICTS = {
    Status.CLEAR: "clear",
    Status.TIE: "tie",
    Status.CLOSE: "too close to call",
    Status.UNKNOWN: "not calculated",
    Status.FORCED: "no choice",
    Status.OVER: "finished",
}
_MEANINGS = {
    Status.CLEAR: "The margin is larger than the calculation's error.",
    Status.TIE: "The two actions came out equal. Any real difference is within the calculation's "
    "error.",
    Status.CLOSE: "The margin is within the calculation's error, so either may be the better one.",
    Status.UNKNOWN: "The two actions have the same average. What else sets them apart is unknown.",
    Status.FORCED: "Only one action is allowed.",
    Status.OVER: "Nothing is left to decide.",
}


def add_decisions(report: Report, question: Question, current: Policy | None) -> None:
    solution, words = question.solution, question.words
    if picture := policy_chart(solution.policy, acts(solution), words):
        report.sections.append(Section(f"The {'best ' * solution.converged}plan", [picture]))
    plans = add_plans(report, question, current)
    if solution.objective.is_per_step or question.limits or question.uncertainty:
        report.cautions += solution.notes
    if question.limits:  # where an action's margin would ignore them
        sureness = Section("How sure this is", [arithmetic(solution, words), ASSUMPTIONS])
        report.sections += [
            add_limits(report, question, plans),
            _draws(solution, words),
            sureness,
        ]
        return
    gaps = action_gaps(solution)
    is_decided = gaps.status < Status.FORCED
    sure = [
        _confidence(gaps) * bool(is_decided.any()),
        arithmetic(solution, words),
        _caveat(solution),
    ]
    if (gaps.status == Status.UNKNOWN).any():
        sure[0] = ""
        report.cautions.append(
            "The one-off margins were not calculated: the time ran out, or they turn on moves too "
            "rare for the arithmetic. Allow more seconds, or use a discount near 1."
        )
    report.sections += [
        _table(question, gaps),
        Section("How sure this is", [" ".join(sure), ASSUMPTIONS]),
    ]
    if solution.converged:
        report.sections += other_discounts(question, is_decided)
        report.sections += other_steps(question, is_decided)


def _draws(solution: Solution, words: Words) -> Section:
    """The table of a policy that may draw lots."""
    model, policy, is_open = solution.model, solution.policy, acts(solution)
    choices, title = np.diff(policy.pair_weights.offsets), words.title(solution)
    states, cut = wording.listed(choices.astype(float), model.start, "those where lots are drawn")
    advice = [
        mixture(policy, at) if choices[at] > 1 else plain(policy[model.states[at]])
        for at in states.tolist()
    ]
    columns = {"Do this": _only(advice, is_open[states]), title: values_of(solution, states)}
    table = HtmlTable(columns, words.name_columns(model.states, states))
    start = "The limits hold from the start alone. From another start, another plan is best."
    return Section(_HEADING, [cut, table, _terms(solution, words), start], is_for_lookup=True)


def _only(cells: Sequence[str], wanted: np.ndarray) -> list[str]:
    return [cell * is_wanted for cell, is_wanted in zip(cells, wanted.tolist(), strict=True)]


def _terms(solution: Solution, words: Words) -> dict[str, str]:
    objective, model = solution.objective, solution.model
    return {words.title(solution): f"From this state on, the {words.measure(objective, model)}."}


def _confidence(gaps: ActionGaps) -> str:
    counts = np.bincount(gaps.status, minlength=len(Status))
    if not counts[Status.TIE] + counts[Status.CLOSE]:
        return "Wherever there is a choice, the best action is clear."
    said = {Status.CLEAR: "clear", Status.TIE: "a tie", Status.CLOSE: "too close to call"}
    told = [f"{said[s]} in {wording.counted(counts[s], 'state')}" for s in said if counts[s]]
    return f"The choice is {', '.join(told)}."


def _table(question: Question, gaps: ActionGaps) -> Section:
    solution, words = question.solution, question.words
    model, title = solution.model, words.title(solution)
    importance = np.where(gaps.status == Status.CLEAR, gaps.gap, -1)
    states, cut = wording.listed(importance, model.start, "those where the choice matters most")
    statuses = gaps.status[states]
    best, runner_up = (
        [*map(plain, model.actions.take(model.action_of_pair[pairs[states]]))]
        for pairs in (solution.policy.pair_weights.pairs, gaps.runner_up)
    )
    columns = {
        "Do this": _only(best, statuses != Status.OVER),
        title: values_of(solution, states),
        "Next best": _only(runner_up, statuses < Status.FORCED),
        "Margin": _margins(solution, gaps, states, words),
        "Verdict": [_VERDICTS[status] for status in statuses.tolist()],
    }
    terms = _terms(solution, words) | {"Margin": _meaning_of_margin(solution, words)}
    if question.uncertainty and model.pairs.has_choices:
        terms[title] += f" It is for {question.uncertainty}, and so is the margin."
    terms |= {_VERDICTS[status]: _MEANINGS[status] for status in Status if status in statuses}
    table = HtmlTable(columns, words.name_columns(model.states, states))
    return Section(_HEADING, [cut, table, terms, _loops(solution, gaps)], is_for_lookup=True)


def _margins(solution: Solution, gaps: ActionGaps, states: Integers, words: Words) -> Numbers:
    scale, unit = solution.objective.unit.scale, solution.objective.unit.of_difference
    statuses, sizes, errors = gaps.status[states], scale * gaps.gap, scale * gaps.error
    cells = wording.column(np.where(statuses <= Status.TIE, sizes[states], np.nan))
    for at, (state, status) in enumerate(zip(states.tolist(), statuses.tolist(), strict=True)):
        gap, error = sizes[state], errors[state]
        if status == Status.CLOSE:
            most = abs(gap) + error
            cells[at] = f"under {wording.at_most(most)}" if most < np.inf else "unknown"
        elif status == Status.CLEAR and error > 1e-2 * gap:
            cells[at] = f"{amount(gap, 2)} ± {wording.at_most(error)}"
        if cells[at] not in ("", "unknown"):
            cells[at] += unit + f" per {words.step}" * bool(gaps.is_in_gain[state])
    return cells


def _meaning_of_margin(solution: Solution, words: Words) -> str:
    meaning = "What is lost by taking the next best action once, and following the advice after."
    if solution.objective.is_per_step:
        return f"{meaning} It is a one-off amount, unless it says “per {words.step}”."
    unit = solution.objective.unit.in_full
    return f"{meaning} It is in{unit}." if unit else meaning


def _loops(solution: Solution, gaps: ActionGaps) -> str:
    is_endless = not (solution.objective.is_contraction or solution.policy.horizon)
    if is_endless and np.isin(gaps.status, [Status.TIE, Status.CLOSE]).any():
        return (
            "Keep to the advice even in a tie. The other action does as well once, but taking it "
            "every time may go round in circles."
        )
    return ""


def _caveat(solution: Solution) -> str:
    if solution.objective.is_per_step:
        return "The one-off margins are calculated closely, but come without such a proof."
    return "A choice is called clear only if that error cannot overturn it."
