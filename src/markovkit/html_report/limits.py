"""How each limit is met, and what it costs."""

import math
from contextlib import suppress

from markovkit.display import amount
from markovkit.errors import ModelError
from markovkit.html_report import wording
from markovkit.html_report.page import HtmlTable, Numbers, Report, Section
from markovkit.html_report.plans import UNLIMITED, Plan, against
from markovkit.html_report.question import Question
from markovkit.planning.solution import NotConverged


def add_limits(report: Report, question: Question, plans: list[Plan]) -> Section:
    solution, objective = question.solution, question.solution.objective
    shown = {wording.capital(name): found for name, found in plans if name != UNLIMITED}
    columns = {title: Numbers() for title in ("Asked", *shown, "Price")}
    for at, (name, way, limit) in enumerate(question.limits):
        is_share = question.is_share(name, limit)
        spelt, unit = (wording.percent, "point") if is_share else (amount, "unit")
        columns["Asked"].append(f"{way} {spelt(limit)}")
        for title, found in shown.items():
            try:
                columns[title].append(spelt(found.totals[name].value))
            except (ModelError, NotConverged):  # such as a ratio of nothing
                columns[title].append("unknown")
        # Of two limits on one total, the price is that of the nearer.
        total = solution.totals[name].value
        nearest = min(abs(x - total) for other, _, x in question.limits if other == name)
        price = solution.prices[name] * (abs(limit - total) == nearest) / (100 if is_share else 1)
        worth = wording.scaled(objective, price, 3)
        columns["Price"].append(f"{worth} a {unit}" if price >= 0 else "unknown")
        opening = f"The limit of {way} {spelt(limit)} on {wording.quoted(name)}"
        if price > 0:
            report.findings.append(f"{opening} binds.")
            # The price is a slope, which may hold for only a sliver of a point.
            room = 0.01 if is_share else 10 ** math.floor(math.log10(max(abs(limit) / 100, 1)))
            eased = limit + room if way == "at most" else limit - room
            eased = max(eased, 0) if limit > 0 else eased
            with suppress(ModelError, NotConverged):
                looser = Plan(f"A limit of {spelt(eased)}", question.with_limit(at, eased))
                saving = against(looser.name, looser, Plan("this one", solution), question.words)
                report.findings[-1] += f" {saving}"
        elif price == 0:
            report.findings.append(f"{opening} does not bind. More room would not help.")
    meaning = "Each plan's totals are those to expect from the start. One run may break a limit."
    terms = {
        "Price": "The rate at which the first sliver of room in the limit pays. A whole point or "
        "unit may be worth far less. It comes without a proof.",
    }
    names = {"Limit on": [name for name, _, _ in question.limits]}
    return Section("The limits", [meaning, HtmlTable(columns, names), terms])
