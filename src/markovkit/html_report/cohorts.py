"""The reports on a cohort, and on strategies that are compared by cost and effect."""

from itertools import product

import numpy as np

from markovkit.cohorts.cohort import Cohort
from markovkit.cohorts.comparison import SAME, Comparison
from markovkit.display import amount
from markovkit.html_report import wording
from markovkit.html_report.charts import GREY, Axis, Chart, ink, shares
from markovkit.html_report.page import MOST_ROWS, HtmlTable, Numbers, Part, Report, Section
from markovkit.html_report.pictures import trace_chart
from markovkit.html_report.wording import ASSUMPTIONS, Words, capital, column, percent, quoted
from markovkit.planning.solution import Estimate

_MOST_COLUMNS, _MOST_DOTS, _POINTS = 7, 500, 101
_WILLINGNESS = "Worth of a unit of effect"
_STATUSES = {
    "frontier": ("efficient", "It is the best at some worth of a unit of effect."),
    "same": ("as good", "It has the same cost and effect as an efficient one."),
    "dominated": ("beaten", "Another strategy does as well for no more."),
    "extended dominated": ("beaten by a blend", "A blend of two others does better for no more."),
}


def add_cohort(report: Report, run: Cohort, words: Words) -> None:
    names, trace, steps = run.model.states, run.trace, len(run.trace) - 1
    if totals := [f"{amount(total)} of {quoted(name)}" for name, total in run.totals.items()]:
        report.findings.append(
            f"Over {words.steps(steps)}, a member comes to {', '.join(totals)} on average."
        )
    fullest = [at for at in np.argsort(-trace[-1], kind="stable")[:3].tolist() if trace[-1, at]]
    parts = [f"{percent(trace[-1, at])} in {quoted(names[at])}" for at in fullest]
    report.findings.append(f"After {words.steps(steps)} the cohort is {', '.join(parts)}.")
    kept = np.sort(np.argsort(-trace.sum(axis=0), kind="stable")[:_MOST_COLUMNS]).tolist()
    shown = np.unique(np.linspace(0, steps, min(steps + 1, MOST_ROWS)).round().astype(int))
    table = HtmlTable(
        {f"In {quoted(names[at])}": column(trace[shown, at], is_share=True) for at in kept},
        {capital(words.step): [*map(str, shown)]},
    )
    cuts = [f"Only the {len(kept)} fullest states have a column."] * (len(kept) < len(names))
    cuts += [f"Only {len(shown):,} {words.steps()} have a row."] * (len(shown) <= steps)
    chart = trace_chart(trace, names, words, "Share of the cohort")
    report.sections += [
        Section("Where the cohort goes", [chart]),
        Section(capital(f"{words.step} by {words.step}"), [*cuts, table], is_for_lookup=True),
        Section("How sure this is", [ASSUMPTIONS]),
    ]


def add_comparison(report: Report, result: Comparison) -> None:
    frame, names = result.to_frame(), [*map(wording.plain, result.strategies)]
    costs, effects, icers = (frame[key].to_numpy() for key in ("cost", "effect", "icer"))
    statuses, order = frame["status"].to_list(), np.argsort(costs, kind="stable").tolist()
    best = [at for at in order if statuses[at] == "frontier"]
    report.findings += _choices([names[at] for at in best], icers[best[1:]].tolist())
    report.leading = len(report.findings)
    points = np.column_stack([costs, effects])
    for at, twin in product(order, best):
        if at not in best and np.allclose(points[at], points[twin], rtol=SAME, atol=0):
            statuses[at] = "same"
            report.findings.append(
                f"{quoted(names[at])} has the same cost and effect as {quoted(names[twin])}, so "
                "either will do."
            )
    if beaten := [names[at] for at in order if statuses[at] not in ("frontier", "same")]:
        report.findings.append(f"Never choose {wording.named(beaten, last='or')}.")
    axes = Axis.of_numbers("Effect", result.effects), Axis.of_numbers("Cost", result.costs)
    plane = Chart("Cost against effect. The line joins the efficient ones.", *axes)
    for at in range(len(names) * result.has_draws):
        plane.add("cloud", result.effects[:_MOST_DOTS, at], result.costs[:_MOST_DOTS, at], ink(at))
    plane.add("line", effects[best], costs[best], GREY)
    for at, name in enumerate(names):
        plane.add("dots", effects[[at]], costs[[at]], ink(at), name)
    columns = {
        "Cost": column(costs[order]),
        "Effect": column(effects[order]),
        "ICER": column(icers[order]),
        "Verdict": [_STATUSES[statuses[at]][0] for at in order],
    }
    terms = {"ICER": "The extra cost of a unit of effect, against the efficient one before."}
    terms |= dict(words for status, words in _STATUSES.items() if status in statuses)
    table = HtmlTable(columns, {"Strategy": [names[at] for at in order]})
    report.sections.append(Section("Costs and effects, for each member", [plane, table, terms]))
    sureness: list[Part] = [ASSUMPTIONS]
    if result.has_draws:
        ratio = float(np.ptp(result.costs) or 1) / float(np.ptp(result.effects) or 1)
        sureness = _draws(result, names, 1.5 * float(max(icers[best[1:]], default=ratio)))
    report.sections.append(Section("How sure this is", sureness))


def _choices(names: list[str], icers: list[float]) -> list[str]:
    if not icers:
        return [f"Choose {quoted(names[0])}. No other is cheaper, or more effective."]
    edges = [*map(amount, icers)]
    ranges = [f"less than {edges[0]}", *map("{} to {}".format, edges, edges[1:])]
    ranges.append(f"more than {edges[-1]}")
    return [
        f"If {'it' if at else 'a unit of effect'} is worth {worth}, choose {quoted(name)}."
        for at, (worth, name) in enumerate(zip(ranges, names, strict=True))
    ]


def _draws(result: Comparison, names: list[str], dearest: float) -> list[Part]:
    x = Axis.of_numbers(_WILLINGNESS, [0, dearest])
    worths = np.linspace(0, x.high, _POINTS)
    wins = np.array([[*result.acceptability(worth).values()] for worth in worths])
    description = "The share of the draws in which each strategy is the best."
    chart = shares(description, x, worths, dict(zip(names, wins.T, strict=True)), "Share of draws")
    worths = np.linspace(0, x.high, len(x.ticks))[1:]
    benefits = np.outer(worths, result.effects.mean(axis=0)) - result.costs.mean(axis=0)
    chosen = benefits.argmax(axis=1).tolist()
    sure = [
        result.acceptability_intervals(worth)[result.strategies[at]]
        for worth, at in zip(worths, chosen, strict=True)
    ]
    columns = {
        "Choose": [names[at] for at in chosen],
        "Chance that it is best": _with_ranges(sure, is_share=True),
        "Worth of certainty": _with_ranges([*map(result.evpi_interval, worths)]),
    }
    return [
        f"The model's numbers were drawn {len(result.costs):,} times, and the figures above are "
        "means. The ranges in brackets come of that count, and hold 95 times in 100.",
        chart,
        HtmlTable(columns, {_WILLINGNESS: column(worths)}),
        {"Worth of certainty": "What knowing the numbers would gain for each member (the EVPI)."},
    ]


def _with_ranges(estimates: list[Estimate], is_share: bool = False) -> Numbers:
    cells = column(np.ravel(estimates), is_share)
    return Numbers(map("{} ({} to {})".format, cells[::3], cells[1::3], cells[2::3]))
