"""The report on a process without choices: where it goes, and what it is worth."""

import numpy as np

from markovkit import chains
from markovkit.chains.visits import class_probabilities
from markovkit.cohorts.cohort import cohort
from markovkit.html_report import wording
from markovkit.html_report.charts import INKS, Axis, shares
from markovkit.html_report.page import HtmlTable, Numbers, Report, Section
from markovkit.html_report.pictures import moves_chart, trace_chart, value_chart
from markovkit.html_report.question import Question
from markovkit.html_report.wording import Words, add_value, arithmetic, capital, column, quoted
from markovkit.models.model import Model
from markovkit.models.objectives import Reach
from markovkit.numerics.arrays import Integers
from markovkit.planning.solution import Solution
from markovkit.planning.solve import solve

_MOST_ENDINGS, _STEPS_DRAWN, _LARGEST_DRAWN, _MOST_NAMED = 4, 30, 1_000_000, 3
_TIMES, _HEADLINED, _SECONDS = (1, 2, 3, 5, 10, 20), (1, 5), 2.0

_Columns = dict[str, tuple[str, Numbers]]  # each title's meaning and cells


def add_process(
    report: Report, chain: Model, question: Question | None, words: Words, caveat: str
) -> None:
    """Of a chain with intervals, only the values are known."""
    absorption = None if chain.has_intervals else chains.absorption(chain)
    weights = np.zeros(len(chain.states))
    if absorption is not None:
        weights = chains.Stationary(absorption.classification).within_class
    states, cut = wording.listed(weights, chain.start, "those where most time is spent")
    columns: _Columns = {}
    kinds, pictures, proof = {}, [], ""
    if question is not None:
        solution, columns = _add_values(report, question, states)
        words = question.words
        pictures, proof = [value_chart(solution, words)], arithmetic(solution, words)
    if absorption is not None:
        classes = absorption.classification
        if question is not None and question.uncertainty:
            report.findings.append("The rest takes the chances as they are given.")
        kinds["Kind"] = [_kind(classes, at) for at in states.tolist()]
        is_ending = classes.is_absorbing[classes.is_recurrent].all()
        if is_ending:
            chances = _add_endings(report, chain, absorption, states, words)
            report.findings += chances * (question is None)
        else:
            once = ", once the process has settled in its group" * (classes.n_recurrent > 1)
            meaning = f"The share of the time that is spent in this state in the long run{once}."
            columns["Share of time"] = meaning, column(weights[states], is_share=True)
        report.findings += long_run(chain, classes, weights)
        if not classes.is_recurrent.all():
            columns |= _settling(report, chain, absorption, states, words, bool(is_ending))
        is_small = chain.pairs.n_transitions() <= _LARGEST_DRAWN
        if chain.start is not None and is_small and not chain.is_timed:
            trace = cohort(chain, _STEPS_DRAWN).trace
            pictures.append(trace_chart(trace, chain.states, words, "Chance"))
        if chain.rates is None:
            pictures.append(moves_chart(classes.matrix, chain.states, words))
    cells = {title: cells for title, (_, cells) in columns.items()}
    table = HtmlTable(kinds | cells, words.name_columns(chain.states, states))
    terms = {title: meaning for title, (meaning, _) in columns.items()}
    report.sections += [Section("In pictures", [*pictures])] * any(pictures)
    report.sections += [
        Section("State by state", [cut, table, terms], is_for_lookup=True),
        Section("How sure this is", [proof, caveat]),
    ]


def _add_values(report: Report, question: Question, states: Integers) -> tuple[Solution, _Columns]:
    """Returns the solution for the chances as they are given, or midway, and the columns."""
    solution, words, doubt = question.solution, question.words, question.uncertainty
    meaning = f"From this state on, the {words.measure(solution.objective, solution.model)}"
    title, shown, terms = words.title(solution), [solution], {}
    if doubt is None:
        add_value(report, solution, "The", words)
    else:
        low, high = question.ends(doubt)
        chances = wording.doubted(doubt)
        wording.add_range(report, low, high, chances, words)
        for end in ("Lowest", "Highest"):
            terms[end] = f"The {end.lower()} that it can be with {chances}."
        given = "midway" if solution.model.has_intervals else "as given"
        solution, meaning = question.again(uncertainty=None), f"{meaning}, with the chances {given}"
        report.findings.append(f"With the chances {given}, it {wording.at_start(solution, words)}.")
        shown = [solution, low, high]
    # As one column, so that a state's figures have the same decimals.
    rows = [np.column_stack([x.values, x.lower, x.upper])[states] for x in shown]
    cells, count = wording.bounded(solution, rows), len(states)
    return solution, {
        name: (term, Numbers(cells[at * count : (at + 1) * count]))
        for at, (name, term) in enumerate(({title: f"{meaning}."} | terms).items())
    }


def _add_endings(
    report: Report, chain: Model, absorption: chains.Absorption, states: Integers, words: Words
) -> list[str]:
    """The chance of each ending by the time, as of default by the year. Returns it in words."""
    classes = absorption.classification
    states, endings = states[~classes.is_recurrent[states]], np.flatnonzero(classes.is_recurrent)
    size = chain.pairs.n_transitions()
    if not len(states) or size > _LARGEST_DRAWN or chain.durations is not None:
        return []
    # A power of ten that brings the typical wait within sight.
    typical = np.median(absorption.time.values[states]).clip(1e-200, 1e200)
    unit = 10.0 ** np.floor(np.log10(typical / (5 if chain.is_timed else 20)))
    unit = unit if chain.is_timed else int(max(1, unit if unit * size <= _LARGEST_DRAWN else 1))
    times = [float(f"{unit * at:.3g}") for at in range(_TIMES[-1] + 1)]
    drawn = states[np.unique(np.linspace(0, len(states) - 1, len(INKS)).round().astype(int))]
    sentences = []
    for goal in endings[:, None] if len(endings) <= _MOST_NAMED else [endings]:
        found = [solve(chain, Reach(goal, within=time), seconds=_SECONDS) for time in times]
        name = quoted(chain.states[goal[0]]) if len(goal) == 1 else "an end"
        what = f"The chance of reaching {name}"
        curves = {
            wording.plain(chain.states[at]): np.array([each.values[at] for each in found])
            for at in drawn.tolist()
        }
        x = Axis.of_numbers(capital(words.steps()), times)
        chart = shares(f"{what} by then, from each start.", x, times, curves, "Chance")
        columns = {words.steps(times[at]): wording.values_of(found[at], states) for at in _TIMES}
        table = HtmlTable(columns, words.name_columns(chain.states, states))
        is_proven = all(each.converged for each in found)
        heading = f"{what}, by {words.step}"
        report.sections.append(Section(heading, [chart if is_proven else None, table]))
        if len(endings) == 1 or len(goal) > 1:
            for at in _HEADLINED:
                chance = wording.at_start(found[at], words, states)
                sentences.append(f"{what} within {words.steps(times[at])} {chance}.")
    return sentences


def long_run(chain: Model, classes: chains.Classification, weights: np.ndarray) -> list[str]:
    count, representatives = classes.n_recurrent, classes.representatives[: classes.n_recurrent]
    if classes.is_absorbing[representatives].all():
        sentences = [
            f"Sooner or later it ends in {wording.named(chain.states, representatives, 'or')}."
        ]
    elif count > 1:
        sentences = [f"Sooner or later it settles for good in one of {count:,} groups of states."]
    elif np.ptp(weights) <= 1e-9 * weights.max():
        sentences = [f"In the long run each state gets {wording.percent(weights[0])} of the time."]
    else:
        most = [at for at in np.argsort(-weights, kind="stable")[:3] if weights[at]]
        parts = [
            f"{wording.percent(weights[at])} in {wording.quoted(chain.states[at])}" for at in most
        ]
        sentences = [f"In the long run, wherever it starts, its time goes {', '.join(parts)}."]
    if count > 1 and chain.start is not None:
        probabilities = class_probabilities(classes, chain.start)
        likeliest = [
            at
            for at in np.argsort(-probabilities, kind="stable")[:_MOST_ENDINGS]
            if probabilities[at]
        ]
        parts = [
            f"{wording.percent(probabilities[at])} for {_ending(classes, at)}" for at in likeliest
        ]
        sentences.append(f"From the start, the chances are {', '.join(parts)}.")
    if not classes.is_aperiodic:
        sentences.append("It moves in a fixed rhythm, so the shares of time are averages over it.")
    return sentences


def _settling(
    report: Report,
    chain: Model,
    absorption: chains.Absorption,
    states: Integers,
    words: Words,
    is_ending: bool,
) -> _Columns:
    classes, time = absorption.classification, absorption.time
    verb, title = ("end", "to the end") if is_ending else ("settle", "to settle")
    if time.start is None:
        slowest = int(time.values.argmax())
        steps, state = words.steps(time.values[slowest]), words.place(chain.states, slowest)
        report.findings.append(f"It takes longest to {verb} from {state}: {steps} on average.")
    elif time.start.value:
        steps = words.steps(time.start.value)
        report.findings.append(f"From the start, it takes {steps} on average to {verb}.")
    meaning = "The average time until the temporary states are left for good."
    title = f"{capital(words.steps())} {title}"
    columns: _Columns = {title: (meaning, column(time.values[states]))}
    if 1 < classes.n_recurrent <= _MOST_ENDINGS:
        for number in range(classes.n_recurrent):
            probabilities = absorption.into(chain.states[classes.representatives[number]]).values
            columns[f"Ends in {_ending(classes, number)}"] = (
                "The chance of that, from this state.",
                column(probabilities[states], is_share=True),
            )
    return columns


def _ending(classes: chains.Classification, number: int) -> str:
    leader = classes.representatives[number]
    is_single = np.count_nonzero(classes.values == number) == 1
    return wording.quoted(classes.states[leader]) if is_single else f"group {number + 1}"


def _kind(classes: chains.Classification, state: int) -> str:
    if not classes.is_recurrent[state]:
        return "temporary"
    matrix = classes.matrix
    if (matrix.indices[slice(*matrix.indptr[state : state + 2])] == state).all():
        return "never left"
    return "keeps coming back" + f", group {classes.values[state] + 1}" * (classes.n_recurrent > 1)
