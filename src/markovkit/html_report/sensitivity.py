"""How the advice changes with the discount, or with the steps that are left."""

from collections.abc import Callable, Iterable

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.offline.improvement import Improvement
from markovkit.html_report import wording
from markovkit.html_report.action_gaps import QValues
from markovkit.html_report.page import HtmlTable, Numbers, Part, Section
from markovkit.html_report.question import Question
from markovkit.html_report.wording import Words, capital, plain
from markovkit.models.objectives import Discounted, Objective, brief_discount
from markovkit.numerics.arrays import Integers, Mask
from markovkit.planning.solution import Solution

_DISCOUNTS, _DISCOUNTS_OF_A_LOG = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999), (0.5, 0.9, 0.99)
_STEPS_LEFT, _MOST_STATES = (1, 2, 5, 20, 100), 200
_HEADING = "If the future counted for more, or less"
_MEANING = (
    "The discount says how much each {} counts against the one before it. At 0.5 only the next "
    "few matter, and at 0.99 about a hundred do."
)


def other_discounts(question: Question, is_decided: Mask) -> list[Section]:
    solution = question.solution
    if not solution.objective.is_discounted_sum:
        return []
    own = solution.objective.discount_or(None)

    def variants() -> Iterable[tuple[str, Solution]]:
        for discount in sorted({*_DISCOUNTS, own}):
            try:
                variant = solution if discount == own else question.again(Discounted(discount))
            except ModelError:  # such as values that overflow at a discount that nobody asked for
                continue
            yield brief_discount(discount), variant

    parts = _compared(question, is_decided, "Discount", variants())
    return [Section(_HEADING, [_MEANING.format(question.words.step), *parts])]


def other_steps(question: Question, is_decided: Mask) -> list[Section]:
    solution = question.solution
    if (horizon := solution.policy.horizon or 0) < 2:
        return []
    lefts = sorted({horizon, *(left for left in _STEPS_LEFT if left < horizon)}, reverse=True)
    variants = ((f"{left:,}", solution.at(horizon - left)) for left in lefts)
    opening = (
        "The picture and the table are for the first step, and the figures assume that the plan is "
        "adapted as time runs out. Here are some of the later steps."
    )
    parts = _compared(question, is_decided, f"{capital(question.words.steps())} left", variants)
    return [Section("As time runs out", [opening, *parts])]


def _compared(
    question: Question, is_decided: Mask, heading: str, variants: Iterable[tuple[str, Solution]]
) -> list[Part]:
    """A state counts as changed only where the advice is provably beaten, so ties never do."""
    solution = question.solution
    model, chosen = solution.model, solution.policy.pair_weights.pairs
    counts, starts, columns = Numbers(), [], dict[str, Integers]()
    for title, variant in variants:
        other = variant.policy.pair_weights.pairs
        gap, error = QValues.of(variant).gap(other, chosen)
        is_beaten = is_decided & (gap > error)
        title += " (this report)" * (variant is solution)
        columns[title] = model.action_of_pair[np.where(is_beaten, other, chosen)]
        counts.append("at least " * (not variant.converged) + f"{np.count_nonzero(is_beaten):,}")
        starts.append(variant.start)
    summary = {"States where another action is better": counts}
    if model.start is not None:
        name = f"{question.words.title(solution)} from the start"
        summary[name] = wording.bounded(solution, starts)
    advice = model.action_of_pair[chosen]
    changed = np.flatnonzero(np.any([actions != advice for actions in columns.values()], axis=0))
    overview = HtmlTable(summary, {heading: list(columns)})
    if not len(changed):
        return [overview, "None of these gives a reason to change the advice."]
    shown = changed[:_MOST_STATES]
    table = HtmlTable(
        {title: [*map(plain, model.actions.take(each[shown]))] for title, each in columns.items()},
        question.words.name_columns(model.states, shown),
    )
    cut = f" The first {_MOST_STATES} are shown." * (len(changed) > _MOST_STATES)
    sentence = (
        f"The advice changes in {wording.counted(len(changed), 'state')}, as follows, with a "
        f"column for each line above.{cut}"
    )
    return [overview, sentence, table]


def other_improvements(
    result: Improvement, again: Callable[[Objective], Improvement], words: Words
) -> Section:
    """For a log: what `improve` advises at other discounts."""
    own, names, columns = result.objective.discount_or(None), result.fit.states, {}
    for discount in sorted({*_DISCOUNTS_OF_A_LOG, own}):
        found = result if discount == own else again(Discounted(discount))
        title = brief_discount(discount) + " (this report)" * (found is result)
        columns[title] = {names.index(one.state): plain(one.action) for one in found.changes}
    changed = [
        state
        for state in sorted(set().union(*columns.values()))
        if len({advice.get(state) for advice in columns.values()}) > 1
    ]
    outcome = f"The advice is the same at discounts of {', '.join(columns)}."
    if changed:
        outcome = f"The advice depends on it in {wording.counted(len(changed), 'state')}."
        outcome += f" The first {_MOST_STATES} are shown." * (len(changed) > _MOST_STATES)
    shown = changed[:_MOST_STATES]
    cells = {title: [each.get(at, "as before") for at in shown] for title, each in columns.items()}
    table = HtmlTable(cells, words.name_columns(names, shown))
    return Section(_HEADING, [_MEANING.format(words.step), outcome, table])
