"""The report on a log: what it shows, what can be done better, and how sure both are."""

from collections.abc import Callable

import numpy as np

from markovkit.display import amount
from markovkit.estimation.fit import Fit
from markovkit.estimation.offline.improvement import Improvement
from markovkit.html_report import wording
from markovkit.html_report.charts import Axis, Chart, ink
from markovkit.html_report.page import MOST_ROWS, HtmlTable, Numbers, Part, Report, Section
from markovkit.html_report.pictures import action_chart
from markovkit.html_report.sensitivity import other_improvements
from markovkit.html_report.wording import Words, column, plain, quoted
from markovkit.models.objectives import Objective
from markovkit.plots.logs import commonest

_LEVEL, _MOST_BARS, _MOST_NAMED = 0.05, 15, 4
_NAMES = {"state": "From", "action": "Action", "next_state": "To"}
FROM_A_SAMPLE = (
    "These figures treat the shares seen in the log as the true chances. The ranges under “What "
    "the log shows” tell how far off those shares may be."
)
_SURENESS = (
    "An action that looks best in a log has often just been lucky. So a change is advised only "
    "where an action was tried often enough and is well ahead. Two thirds of the log chose the "
    "changes, and they are advised only if they gain, together, in the third that was set aside. "
    "A range is meant to hold the truth 95 times in 100.",
    "If those who decided knew something that the log does not record, an action may only seem "
    "better. Try a change on a small scale first.",
)


def add_evidence(report: Report, fit: Fit) -> None:
    steps = fit.counts.steps
    report.findings.append(
        f"This rests on {wording.counted(steps, 'recorded step')} among "
        f"{wording.counted(len(fit.states), 'state')}."
    )
    doubts = {
        "What happens next also depends on earlier states": fit.markov_test(),
        "The chances change over time": fit.constancy_test(),
    }
    report.cautions += [
        f"{doubt}, the log suggests. This page assumes otherwise, so take its figures as rough."
        for doubt, verdict in doubts.items()
        if verdict is not None and verdict.p_value <= _LEVEL
    ]
    if fit.unseen:
        report.cautions.append(f"The log does not show what follows {wording.named(fit.unseen)}.")
    report.sections.append(Section("What the log shows", _transitions(fit), is_for_lookup=True))


def _transitions(fit: Fit) -> list[Part]:
    seen = list(commonest(fit, MOST_ROWS, 1 - _LEVEL))
    names = {
        title: [plain(row[key]) for row in seen] for key, title in _NAMES.items() if key in seen[0]
    }
    times, share, lower, upper = (
        column([row[key] for row in seen], is_share=key != "count")
        for key in ("count", "probability", "lower", "upper")
    )
    ranges = Numbers(map("{} to {}".format, lower, upper))
    total, source = len(fit.counts.tally.counts), {"From": names.pop("From")}
    cut = f" Only the {MOST_ROWS:,} commonest of {total:,} are listed." * (total > MOST_ROWS)
    opening = f"The moves that were seen. Such a range holds the true chance 95 times in 100.{cut}"
    columns = names | {"Times": times, "Share": share, "Likely range": ranges}
    return [opening, HtmlTable(columns, source)]


def add_channels(report: Report, fit: Fit) -> None:
    """For paths that end in a conversion or not."""
    frame, goal = fit.removal_effects(), quoted(fit.log.conversion)
    names, credited = [*map(plain, frame["channel"])], frame["conversions"].to_numpy()
    effects, total = frame["removal_effect"].to_numpy(), credited.sum()
    if not total:
        report.findings.append(f"No channel has a part in {goal}.")
        return
    leaders = [f"{credited[at]:,.0f} to {quoted(name)}" for at, name in enumerate(names[:3])]
    report.findings += [
        f"Of {total:,.0f} conversions, credit {', '.join(leaders)}.",
        f"In the fitted model, {wording.percent(effects[0])} of them pass through "
        f"{quoted(names[0])}, and would be lost without it.",
    ]
    y = Axis.of_names("Channel", names[:_MOST_BARS], "down")
    chart = Chart(
        "The conversions credited to each channel.",
        Axis.of_numbers("Conversions", [0, *credited]),
        y,
    )
    for at, part in enumerate(credited[:_MOST_BARS]):
        chart.add("bar", [0, part], [at, at], ink(0))
    columns = {
        "Conversions": column(credited),
        "Share": column(credited / total, is_share=True),
        **({"Value": column(frame["value"])} if "value" in frame.columns else {}),
        "Lost without it": column(effects, is_share=True),
    }
    terms = {
        "Lost without it": "The share of the conversions whose path needs the channel: its removal "
        "effect. A path may need several, so these add up to more than 100%.",
        "Conversions": f"The paths that end in {goal}, shared out in proportion to that.",
    }
    caveat = (
        "The credit has no range for the luck of the sample. It shows where conversions passed, "
        "and not what caused them: without a channel, some would find another way."
    )
    table = HtmlTable(columns, {"Channel": names})
    report.sections += [
        Section("Conversions by channel", [chart, table, terms]),
        Section("How sure this is", [caveat]),
    ]


def add_improvement(
    report: Report, result: Improvement, again: Callable[[Objective], Improvement], words: Words
) -> None:
    fit, logged, objective = result.fit, result.baseline, result.objective
    report.findings += _advice(result, words)
    report.leading = len(report.findings)
    numbers = logged.value, logged.lower, logged.upper
    value, lower, upper = (wording.scaled(objective, x, 3) + objective.unit.symbol for x in numbers)
    model = result.policy.model
    words = words.counting(model)
    aim = wording.add_aim(report, objective, model, result.minimize, words)
    measure = words.as_subject(objective, model)
    report.findings += [
        _verdict(result),
        f"{aim} As things were done, the {measure} is {value} (likely range {lower} to {upper}).",
    ]
    advice = ["as before"] * len(fit.states)
    for change in result.changes:
        always = ", always" * (change.action == change.usual)
        advice[fit.states.index(change.state)] = plain(change.action) + always
    if result.changes:
        seen = np.flatnonzero(fit.counts.departures)
        kinds, keys = np.unique(np.array(advice)[seen], return_inverse=True)
        chart = action_chart(
            "What to change", fit.states, seen, kinds.tolist(), keys, words, fit.counts.departures
        )
        report.sections.append(Section("The changes", [chart]))
    sureness = Section("How sure this is", [_blindspot(result), *_SURENESS])
    report.sections += [_table(result, advice, words), sureness]
    if objective.is_discounted_sum:
        report.sections.append(other_improvements(result, again, words))


def _advice(result: Improvement, words: Words) -> list[str]:
    if not (changes := result.changes):
        return ["Carry on as before."]
    if rules := result.words(words.state, words.action):
        return rules
    names = result.fit.states
    switches = [one for one in changes if one.action != one.usual]
    sentences = [
        f"At {words.place(names, names.index(one.state))}, choose {quoted(one.action)} in place "
        f"of {quoted(one.usual)}."
        for one in switches[:_MOST_NAMED]
    ]
    if more := len(switches[_MOST_NAMED:]):
        sentences.append(f"The table has {wording.counted(more, 'more change')}.")
    if kept := len(changes) - len(switches):
        sentences.append(f"In {wording.counted(kept, 'state')}, keep strictly to the usual action.")
    return [*sentences, "Elsewhere, carry on as before."]


def _verdict(result: Improvement) -> str:
    """A loss is called one, and not a gain with a sign."""
    if not result.changes:
        return str(result)
    objective, unit = result.objective, result.objective.unit.in_full
    value, lower, upper = (wording.scaled(objective, abs(x), 3) for x in result.gain)
    verb, noun = ("saves", "saving") if result.minimize else ("gains", "gain")
    claim = f"the advice {verb} {value}{unit} against present practice, in records set aside"
    if result.verdict == "confirmed":
        return f"Confirmed: {claim} (likely range {lower} to {upper})."
    return (
        f"Promising: {claim}. That may be luck: the likely range runs from a loss of {lower} to a "
        f"{noun} of {upper}. A longer log would tell."
    )


def _blindspot(result: Improvement) -> str:
    if result.blindspot is None:
        return ""
    state, action, chance, loss = result.blindspot
    size = wording.scaled(result.objective, loss, 2) + result.objective.unit.in_full
    return (
        f"Something that the log never shows could follow {quoted(action)} in {quoted(state)} once "
        f"in {amount(1 / chance, 1)} tries. If it were {size} worse than usual, the gain would be "
        "gone."
    )


def _table(result: Improvement, advice: list[str], words: Words) -> Section:
    fit, unit = result.fit, result.objective.unit
    evidence = np.full((len(fit.states), 3), np.nan)
    for one in result.changes:
        evidence[fit.states.index(one.state)] = one.advantage, one.error, one.held_out
    importance = fit.counts.departures.astype(np.float64)
    importance[~np.isnan(evidence[:, 0])] += importance.max()
    states, cut = wording.listed(importance, None, "those with a change, then the commonest")
    margins, errors, checks = (column(unit.scale * each) for each in evidence[states].T)
    done = [_done(fit, at) for at in states.tolist()]
    columns = {
        "Do this": [
            advice[at] if so_far else "finished" if fit.lifted.terminal[at] else "no advice"
            for at, so_far in zip(states.tolist(), done, strict=True)
        ],
        "Done so far": done,
        "Times seen": column(fit.counts.departures[states]),
        "Margin": Numbers(
            margin and f"{margin} ±\xa0{error}{unit.of_difference}"
            for margin, error in zip(margins, errors, strict=True)
        ),
        "Check": Numbers(
            check + unit.of_difference if check else margin and "untried"
            for margin, check in zip(margins, checks, strict=True)
        ),
    }
    terms = {
        "Margin": "What one such step gains over the mix of actions in the log, ± its typical "
        "error. It tends to flatter, since the action was picked for it.",
        "Check": "What that step gains in the records that were set aside, if nothing else "
        "changes; below 0, it loses. The margin may count on other changes too, so the two can be "
        "far apart.",
        "as before": "No action is far enough ahead to advise a change.",
    }
    table = HtmlTable(columns, words.name_columns(fit.states, states))
    return Section("What to do in each state", [cut, table, terms], is_for_lookup=True)


def _done(fit: Fit, at: int) -> str:
    shares = sorted(fit.behaviour.probabilities(fit.states[at]).items(), key=lambda item: -item[1])
    commonest = ", ".join(f"{plain(action)} {share:.0%}" for action, share in shares[:3])
    return commonest + ", …" * (len(shares) > 3)
