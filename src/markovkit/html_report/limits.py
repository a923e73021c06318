"""How each limit is met, and what it costs."""

from markovkit.display import amount
from markovkit.errors import ModelError
from markovkit.html_report import wording
from markovkit.html_report.page import HtmlTable, Numbers, Report, Section
from markovkit.html_report.plans import UNLIMITED, Plan
from markovkit.html_report.question import Question
from markovkit.planning.solution import NotConverged


def add_limits(report: Report, question: Question, plans: list[Plan]) -> Section:
    solution, objective = question.solution, question.solution.objective
    shown = {wording.capital(name): found for name, found in plans if name != UNLIMITED}
    columns = {title: Numbers() for title in ("Asked", *shown, "Price")}
    for name, way, limit in question.limits:
        is_share = name not in solution.model.rewards and 0 <= limit <= 1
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
        verb = "save" if solution.minimize else "gain"
        if price > 0:
            report.findings.append(f"{opening} binds. A {unit} more room would {verb} {worth}.")
        elif price == 0:
            report.findings.append(f"{opening} does not bind. More room would not help.")
    meaning = "Each plan's totals are those to expect from the start. One run may break a limit."
    terms = {
        "Price": "What a little more room in the limit is worth to the best plan. It holds for "
        "small changes, and comes without a proof.",
    }
    names = {"Limit on": [name for name, _, _ in question.limits]}
    return Section("The limits", [meaning, HtmlTable(columns, names), terms])
