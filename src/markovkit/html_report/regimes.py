"""The report on hidden regimes: what each is like, and for a fit, when each held."""

import numpy as np
from scipy.sparse import diags_array

from markovkit import chains
from markovkit.display import amount
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.html_report import wording
from markovkit.html_report.chain import long_run
from markovkit.html_report.charts import GREY, Axis, Chart, ink, shares
from markovkit.html_report.page import MOST_ROWS, HtmlTable, Part, Report, Section
from markovkit.html_report.pictures import moves_chart
from markovkit.html_report.wording import Words, capital, column, percent, plain
from markovkit.models.hmm import HMM, Gaussian
from markovkit.numerics.arrays import Floats

_MOST_TOLD, _MOST_COLUMNS, _MOST_DOTS = 8, 3, 3000
_CAVEAT = (
    "Nobody saw these regimes. They are the account of the log that a search found likeliest, and "
    "the figures have no range for the luck of the sample. Another number of regimes tells "
    "another story."
)


def add_hmm(report: Report, hmm: HMM, words: Words) -> None:
    classes = chains.classify(hmm.chain)
    weights = chains.Stationary(classes).within_class
    report.findings += long_run(hmm.chain, classes, weights)
    add_regimes(report, hmm, (), words, weights if classes.n_recurrent == 1 else None)
    report.sections.append(Section("How sure this is", [wording.ASSUMPTIONS]))


def add_regimes(
    report: Report, hmm: HMM, titles: tuple[str, ...], words: Words, time: Floats | None = None
) -> None:
    """`titles` are those of the measurements, if they have any. `time` is each one's share."""
    moves, states = hmm.chain.pairs.matrix(), np.arange(min(len(hmm.states), MOST_ROWS))
    leaving = (moves - diags_array(moves.diagonal())).sum(axis=1)
    with np.errstate(divide="ignore"):
        stays = np.where(hmm.chain.terminal, 1, 1 / leaving)[states]
    columns: dict[str, list[str]] = {}
    if isinstance(hmm.sensor, Gaussian):
        means, deviations = (part[states, :_MOST_COLUMNS] for part in hmm.sensor.by_column)
        for at in range(means.shape[1]):
            name = titles[at] if titles else f"value {at + 1}" if means.shape[1] > 1 else "value"
            columns[f"Mean {name}"] = column(means[:, at])
            columns[f"Spread of {name}"] = column(deviations[:, at])
        mean = next(iter(columns)).replace("M", "m", 1)
        looks = [
            f"has a {mean} of {amount(x)} with a spread of {amount(spread)}"
            for x, spread in zip(means[:, 0], deviations[:, 0], strict=True)
        ]
    else:
        columns["Shows"] = [_shown(hmm, at) for at in states.tolist()]
        looks = [f"shows {text}" for text in columns["Shows"]]
    for at in states[:_MOST_TOLD].tolist():
        lasts = f"{words.steps(stays[at])} on average" if stays[at] < np.inf else "for ever"
        report.findings.append(
            f"{capital(words.place(hmm.states, at))} {looks[at]}, and lasts {lasts}."
        )
    if (more := len(hmm.states) - _MOST_TOLD) > 0:
        report.findings.append(
            f"That leaves {wording.counted(more, 'more regime')}: see the table."
        )
    columns[f"{capital(words.steps())} it lasts"] = column(stays)
    if time is not None:
        columns["Share of time"] = column(time[states], is_share=True)
    terms = {"Spread": "The standard deviation: two values in three lie this near to the mean."}
    parts: list[Part] = [
        HtmlTable(columns, words.name_columns(hmm.states, states)),
        terms if isinstance(hmm.sensor, Gaussian) else None,
        moves_chart(moves, hmm.states, words),
    ]
    report.sections.append(Section("What each regime is like", parts))


def _shown(hmm: HMM, state: int) -> str:
    assert not isinstance(hmm.sensor, Gaussian)
    assert hmm.observations is not None
    row = slice(*hmm.sensor.first[state : state + 2])
    symbols, chances = hmm.sensor.observations[row], hmm.sensor.probabilities[row]
    likeliest = np.argsort(-chances, kind="stable")[:_MOST_COLUMNS]
    parts = (
        f"{wording.quoted(hmm.observations[symbols[at]])} {percent(chances[at])}"
        for at in likeliest
        if chances[at] >= 0.005 * chances.max()
    )
    return f"{', '.join(parts)} of the time"


def add_history(report: Report, fit: HiddenFit, words: Words) -> None:
    """Of several sequences, the first is drawn."""
    hmm, sequences = fit.model, fit.sequences()
    chances, which = hmm.smooth(sequences[:1])[0], "first sequence" if sequences[1:] else "log"
    now = int(chances[-1].argmax())
    report.reading = fit.reading.splitlines()
    report.findings.append(
        f"At the end of the {which}, the chance of {words.place(hmm.states, now)} is "
        f"{percent(chances[-1, now])}."
    )
    x = Axis.of_names(capital(words.steps()), range(len(chances)))
    names = [capital(words.place(hmm.states, at)) for at in range(len(hmm.states))]
    curves = dict(zip(names, chances.T, strict=True))
    description = f"The chance of each regime, in the light of the whole {which}."
    parts: list[Part] = [shares(description, x, np.arange(len(chances)), curves, "Chance")]
    if isinstance(hmm.sensor, Gaussian):
        title = capital((*fit.series.titles, "value")[0])
        parts.insert(0, _series_chart(x, title, sequences[0][:, 0], chances, names))
    report.sections.append(Section("When each regime held", parts))
    add_regimes(report, hmm, fit.series.titles, words)
    scores = {
        "Log-likelihood": column([score.log_likelihood for score in fit.scores]),
        "BIC": column([score.bic for score in fit.scores]),
    }
    table = HtmlTable(scores, {"Regimes": [plain(score.hidden) for score in fit.scores]})
    terms = {"BIC": "A score that rewards fit and punishes size. The lowest is the best."}
    report.sections.append(Section("How sure this is", [_CAVEAT, table, terms]))
    if not fit.converged:
        report.converged = False
        report.cautions.append("The search was stopped early. A longer one may change this page.")


def _series_chart(x: Axis, title: str, seen: Floats, chances: Floats, names: list[str]) -> Chart:
    steps, likeliest = np.arange(len(seen)), chances.argmax(axis=1)
    chart = Chart(
        "What was seen, in the colour of the likeliest regime.", x, Axis.of_numbers(title, seen)
    )
    chart.add("line", steps, seen, GREY)
    is_dotted = steps % -(-len(seen) // _MOST_DOTS) == 0
    for at, name in enumerate(names):
        held = is_dotted & (likeliest == at)
        chart.add("specks", steps[held], seen[held], ink(at), name)
    return chart
