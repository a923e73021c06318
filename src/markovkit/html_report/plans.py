"""The advice in words, and what it is worth beside other plans and other chances."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from markovkit.display import amount, outward
from markovkit.errors import ModelError
from markovkit.html_report import wording
from markovkit.html_report.action_gaps import acts
from markovkit.html_report.page import HtmlTable, Report, Section
from markovkit.html_report.pictures import value_chart
from markovkit.html_report.question import Question
from markovkit.html_report.wording import NEGLIGIBLE, Words, bounded, capital, quoted, value_text
from markovkit.models.policy import Policy
from markovkit.models.uncertainty import Uncertainty
from markovkit.numerics.arrays import row_indices
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.rules.rules import Rules
from markovkit.planning.solution import Estimate, NotConverged, Solution, weighted_mean

_RULES, _PRESENT, UNLIMITED = "the rules", "present practice", "the best plan without limits"
_OFF = Uncertainty(relative=0.1)
_MOST_SHAKEN = 30_000_000  # transitions; under uncertainty no two pairs share a row
_MOST_SINGLE, _MOST_NAMED, _FEW_RULES = 16, 5, 4
_MOST_LOST = 0.05  # of the value, by rules that are still worth following


class Plan(NamedTuple):
    name: str  # to follow "than"
    found: Solution


def add_plans(report: Report, question: Question, current: Policy | None) -> list[Plan]:
    """Puts the headline on the report. Returns the plans that it weighs, the advised one first."""
    solution, words, doubt = question.solution, question.words, question.uncertainty
    best = Plan("the best plan" if solution.converged else "the plan found", solution)
    rivals = _rivals(question, current) if _is_open(solution) else []
    subject = "Following the advice"
    rules = _rules(question, [] if question.limits else rivals)
    report.findings += rules.words(words.state, words.action) if rules else _listed(question)
    report.leading = len(report.findings)
    opening = f"In {doubt}, the" if doubt else "The"
    if rules and not rules.is_exact:
        plans, subject = [Plan(_RULES, rules.value), best, *rivals], "Following the rules"
    else:  # exact rules may break a tie otherwise, which counts once the chances are off
        plans = [best._replace(found=replace(solution, policy=rules)) if rules else best, *rivals]
        proof = f"No plan{' within the limits' * bool(question.limits)} does better. "
        opening = proof * solution.converged + opening
    model = solution.model
    if model.pairs.has_choices:
        aim = wording.add_aim(report, solution.objective, model, solution.minimize, words)
        wording.add_value(report, plans[0].found, f"{aim} {opening}", words)
    elif doubt:
        wording.add_range(report, *question.ends(doubt), wording.doubted(doubt), words)
    else:
        wording.add_value(report, plans[0].found, opening, words)
    for other in plans[1:]:
        report.findings.append(against(subject, plans[0], other, words))
        if other.name == _PRESENT and (broken := question.broken_limits(other.found)):
            report.findings[-1] += f" But {_PRESENT} breaks {', and '.join(broken)}."
    _add_table(report, question, plans)
    return plans


def _add_table(report: Report, question: Question, plans: list[Plan]) -> None:
    solution, words, doubt = question.solution, question.words, question.uncertainty
    title = words.title(solution)
    columns = {title: bounded(solution, [overall(plan.found) for plan in plans])}
    where = "Averaged over the states" if solution.start is None else "From the start"
    measure = words.measure(solution.objective, solution.model)
    terms = {title: f"{where}, the {measure}."}
    if doubt:
        end = f"the {'highest' if solution.minimize != doubt.optimistic else 'lowest'} case of"
        case = doubt if solution.model.pairs.has_choices else f"{end} {wording.doubted(doubt)}"
        terms[title] += f" It is for {case}."
    if _is_open(solution) and (others := _with_other_chances(question, plans)):
        heading, meaning = _other_chances(question)
        columns[heading], terms[heading] = bounded(solution, others), meaning
        before, after = (value_text(solution, *x) for x in (overall(plans[0].found), others[0]))
        change = f"{'is' if doubt else 'may come to'} {after} in place of {before}"
        outcome = f"stays at {after}" if before == after else change
        if not (doubt or solution.model.pairs.has_choices or before == after):
            low, high = (value_text(x, *overall(x)) for x in question.ends(_OFF))
            outcome = f"lies between {low} and {high}"
        missed = " The limits may then be missed." * bool(question.limits and not doubt)
        terms[heading] += missed
        report.findings.append(f"{heading}, {_figure(solution, words)} {outcome}.{missed}")
    if plans[0].name == _RULES:
        terms["The rules"] = (
            "Those at the top, of which the first that applies decides. They were chosen for this "
            "figure, and may lose more from another start. The pictures and the table of states "
            "give the best plan."
        )
    table = HtmlTable(columns, {"Plan": [capital(plan.name) for plan in plans]})
    chart = value_chart(solution, words)
    report.sections.append(Section("What it is worth", [table, terms, chart]))


def overall(solution: Solution) -> Estimate:
    """At the start or, if there is none, the mean over the states that have yet to act."""
    if solution.start is not None:
        return solution.start
    among = acts(solution) | ~acts(solution).any()
    if np.isposinf(solution.values[among]).any() and np.isneginf(solution.values[among]).any():
        return Estimate(np.nan, -np.inf, np.inf)
    ends = zip((solution.values, solution.lower, solution.upper), (0, -1, 1), strict=True)
    return Estimate(*(weighted_mean(x[among], np.ones(among.sum()), way) for x, way in ends))


def _is_open(solution: Solution) -> bool:
    """Whether other plans or chances could tell anything."""
    return bool(acts(solution).any() and np.isfinite(overall(solution).value))


def _figure(solution: Solution, words: Words) -> str:
    noun = words.noun(solution.objective, solution.model)
    return f"the {noun}" + ", averaged over the states," * (solution.start is None)


def _rules(question: Question, rivals: list[Plan]) -> Rules | None:
    """Exact ones, or else a few that keep nearly all of the value and of its lead over rivals."""
    solution = question.solution
    if not (solution.converged and acts(solution).any()):
        return None
    value = overall(solution).value
    leads = [abs(value - overall(rival.found).value) for rival in rivals]
    room = min([_MOST_LOST * abs(value), *(lead / 2 for lead in leads)])
    try:
        rules = solution.rules()
        if rules.is_exact:
            return rules
        if not rules.loss.upper <= room < np.inf:
            return None
        fewer = solution.rules(_FEW_RULES) if len(rules) > _FEW_RULES else rules
    except (ModelError, NotConverged):
        return None
    offered = [fewer, rules] if fewer.loss.upper <= room / 5 else [rules]
    return next((each for each in offered if not question.broken_limits(each.value)), None)


def _listed(question: Question) -> list[str]:
    """Each action with its states, if that is short, and the choices that are left to chance."""
    solution, words = question.solution, question.words
    model, (offsets, pairs, _) = solution.model, solution.policy.pair_weights
    if not acts(solution).any():
        return ["There is nothing to decide."]
    is_random = acts(solution) & (np.diff(offsets) > 1)
    states = np.flatnonzero(acts(solution) & ~is_random)
    chosen = model.action_of_pair[pairs[offsets[states]]]
    used, counts = np.unique(chosen, return_counts=True)
    order, first = used[np.argsort(counts, kind="stable")], "At the first step, "
    lots = [
        f"at {words.place(model.states, at)}, draw lots: {mixture(solution.policy, at)}."
        for at in np.flatnonzero(is_random)[:_MOST_NAMED].tolist()
    ]
    if len(used) > _MOST_NAMED or max(*np.sort(counts)[:-1], is_random.sum(), 0) > _MOST_NAMED:
        sentences = ["follow the picture below, or look up your state in the table."]
    else:
        sentences = [
            f"at {' or '.join(words.place(model.states, at) for at in states[chosen == action])}, "
            f"choose {quoted(model.actions[action])}."
            for action in sorted(order[:-1].tolist(), key=chosen.tolist().index)
        ] + lots
        rest = "otherwise" if sentences else "always"
        sentences += [f"{rest} choose {quoted(model.actions[a])}." for a in order[-1:].tolist()]
    sentences[0] = first * bool(solution.policy.horizon) + sentences[0]
    return [*map(capital, sentences)]


def mixture(policy: Policy, state: int) -> str:
    chances = policy.probabilities(policy.model.states[state])
    parts = (f"{quoted(name)} {wording.percent(p)} of the time" for name, p in chances.items())
    return ", ".join(parts)


def _rivals(question: Question, current: Policy | None) -> list[Plan]:
    """What is done today, or else the best single action; and the plan that ignores the doubt."""
    rivals = []
    if current is not None:
        rivals.append(Plan(_PRESENT, question.again(policy=current)))
    if question.limits:  # which a single action is unlikely to meet
        return [*rivals, Plan(UNLIMITED, question.again())]
    if question.uncertainty:
        with suppress(ModelError):
            trusting = question.again(uncertainty=None).policy
            is_vague = question.solution.model.has_intervals
            name = "planning for the chances midway" if is_vague else "trusting the chances"
            rivals.append(Plan(name, question.again(policy=trusting)))
    return rivals if current is not None else rivals + _best_single(question)


def _best_single(question: Question) -> list[Plan]:
    """Among the actions that are allowed wherever there is a choice. Of many, the most used."""
    solution = question.solution
    model, first = solution.model, solution.model.pairs.first_pair
    owners, chooses = row_indices(first), acts(solution) & (np.diff(first) > 1)
    offered = np.bincount(model.action_of_pair[chooses[owners]], minlength=len(model.actions))
    taken = model.action_of_pair[solution.policy.pair_weights.pairs][chooses]
    used = np.bincount(taken, minlength=len(offered))
    if used.max() == chooses.sum() and solution.policy.horizon is None:
        return []
    singles = sorted(np.flatnonzero(offered == chooses.sum()), key=lambda action: -used[action])
    plans = []
    for action in singles[:_MOST_SINGLE]:
        pairs = first[:-1].copy()
        pairs[chooses] = np.flatnonzero(chooses[owners] & (model.action_of_pair == action))
        policy = Policy.from_weights(model, PolicyWeights.deterministic(pairs))
        among = f"of {_MOST_SINGLE} single actions" if singles[_MOST_SINGLE:] else "single action"
        name = f"the best {among}, always {quoted(model.actions[action])}"
        with suppress(ModelError):  # such as a total that has no value
            plans.append(Plan(name, question.again(policy=policy)))
    sign = 1 if solution.minimize else -1
    return sorted(plans, key=lambda plan: sign * overall(plan.found).value)[:1]


def against(subject: str, plan: Plan, rival: Plan, words: Words) -> str:
    """A difference is told as a size and a direction, never with a sign."""
    solution = plan.found
    own, other, objective = overall(solution), overall(rival.found), solution.objective
    if other.lower == other.upper == (np.inf if solution.minimize else -np.inf):
        noun = words.noun(objective, solution.model) if solution.minimize else "loss"
        return f"With {rival.name}, the {noun} has no limit."
    if not np.isfinite([*own, *other]).all():
        return f"With {rival.name}, {_figure(solution, words)} is {value_text(solution, *other)}."
    least, most = own.lower - other.upper, own.upper - other.lower
    if least <= 0 <= most:
        error = wording.at_most(objective.unit.scale * max(most, -least)) + objective.unit.in_full
        floor = NEGLIGIBLE if solution.converged and rival.found.converged else 1e-12
        if max(most, -least) <= max(1e-4 * abs(own.value), floor):
            return f"{subject} does as well as {rival.name}."
        return f"{subject} is within {error} of {rival.name}."
    small, large = sorted(map(abs, (least, most)))
    size = " to ".join(outward(objective.unit.scale * small, objective.unit.scale * large))
    share = ""
    if large - small <= 0.01 * small:
        size = wording.scaled(objective, gap := abs(own.value - other.value), 3)
        if gap < 0.995 * abs(other.value) and not objective.is_probability:
            share = f" ({amount(100 * gap / abs(other.value), 2)}%)"
    is_better = (least > 0) != solution.minimize
    verbs = ("costs", "saves") if solution.minimize else ("gives up", "gains")
    where = ", averaged over the states" * (solution.start is None)
    verb, unit = verbs[is_better], objective.unit.in_full
    link = "more than" if verb == "costs" else "against"
    return f"{subject} {verb} {size}{unit}{share} {link} {rival.name}{where}."


def _with_other_chances(question: Question, plans: list[Plan]) -> list[Estimate]:
    """Nothing where no move is left to chance, or where uncertainty is not served."""
    pairs = question.solution.model.pairs
    if not question.uncertainty and (
        pairs.longest_row() < 2 or pairs.n_transitions() > _MOST_SHAKEN
    ):
        return []
    other = None if question.uncertainty else _OFF
    try:
        return [overall(question.again(policy=x.found.policy, uncertainty=other)) for x in plans]
    except ModelError:
        return []


def _other_chances(question: Question) -> tuple[str, str]:
    if question.solution.model.has_intervals:
        return (
            "If the chances lie midway",
            "The same, with each chance in the middle of its interval.",
        )
    if question.uncertainty:
        return "If the chances are right", "The same, with the model's own chances."
    return "If the chances are 10% off", (
        "The worst that the plan can do if every chance may be up to a tenth larger or smaller "
        "than the model says, anew at each move."
    )
