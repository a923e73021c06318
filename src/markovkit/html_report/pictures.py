"""The charts that several kinds of page share: a policy, values, moves and a trace."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from markovkit.html_report.charts import GREY, INKS, Axis, Chart, ink, ramp, shares
from markovkit.html_report.wording import Words, capital, percent, plain, variables
from markovkit.models.names import Names
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Integers, Mask, row_indices
from markovkit.planning.solution import Solution

_MOST_LISTED, _MOST_IN_LEGEND, _MOST_MOVING, _MOST_SPELT = 30, 13, 150, 6
_BANDS = {"under 1%": 0, "1% to 10%": 0.01, "10% to 50%": 0.1, "50% or more": 0.5}


def policy_chart(policy: Policy, acts: Mask, words: Words) -> Chart | None:
    """Each state in the colour of its action. Of a random choice, a map shows the likeliest."""
    model, (offsets, pairs, weights) = policy.model, policy.pair_weights
    states = row_indices(offsets).astype(np.int64)
    if len(variables(model.states)) > 1 and not policy.is_deterministic:
        likeliest = np.lexsort((-weights, states))[offsets[:-1]]
        states, pairs = states[likeliest], pairs[likeliest]
    states, actions = states[acts[states]], model.action_of_pair[pairs[acts[states]]]
    first = " at the first step" * (policy.horizon is not None)
    weight = np.zeros(len(acts)) if model.start is None else model.start
    return action_chart(
        f"What to do{first}", model.states, states, model.actions, actions, words, weight
    )


def action_chart(
    what: str,
    names: Names,
    states: Integers,
    choices: Sequence[Any],
    actions: Integers,
    words: Words,
    weight: Floats,
) -> Chart | None:
    """Over two variables if there are any, with the others as in the state of most `weight`."""
    if not len(states):
        return None
    action_title = words.action_title(choices)
    if (plane := _plane(names, states, weight)) is not None:
        x, y, xs, ys, kept, held = plane
        used, keys = np.unique(actions[kept], return_inverse=True)
        chart = Chart(f"{what}, by {y.title} and {x.title}{held}.", x, y, action_title)
    else:
        used, keys = np.unique(actions, return_inverse=True)
        shown, title = [plain(choices[at]) for at in used.tolist()], words.state_title(names)
        if len(names) <= _MOST_LISTED and not isinstance(names[0], int):
            x = Axis.of_names(action_title, shown)
            y, xs, ys = Axis.of_names(title, [*map(plain, names)], "down"), keys, states
        else:
            x, xs, ys = _state_axis(names, words), states, keys
            y = Axis.of_names(action_title, shown, "up")
        chart = Chart(f"{what}, by {words.state_noun(names)}.", x, y)
    taken = [choices[at] for at in used.tolist()]
    inks, chart.legend = _coloured(taken, np.bincount(keys))
    if plane is None and len(used) <= len(x.ticks if xs is keys else y.ticks):
        chart.legend = []  # an axis names them all
    if plane and max(x.size, y.size) <= _MOST_LISTED and len(used) <= _MOST_IN_LEGEND:
        chart.labels = _labels(chart, xs, ys, keys, taken)
    return chart.fill(xs, ys, keys, inks)


def _plane(names: Names, states: Integers, weight: Floats) -> Any:
    """The two axes, the states' places on them, which states are kept, and what is held."""
    columns = variables(names)
    if len(columns) < 2:
        return None
    levels = {title: _levels(cells) for title, cells in columns.items()}
    is_placed = np.all([codes[states] >= 0 for _, codes in levels.values()], axis=0)
    if not is_placed.all():
        return None
    widest = sorted(levels, key=lambda title: -len(levels[title][0]))[:2]
    up, across = (title for title in levels if title in widest)
    kept, held, anchor = is_placed, [], states[weight[states].argmax()]
    for title, (values, codes) in levels.items():
        if title not in widest:
            kept &= codes[states] == codes[anchor]
            held.append(f"{title} is {values[codes[anchor]]}")
    x = Axis.of_names(across, levels[across][0])
    y = Axis.of_names(up, levels[up][0], "down" if up == "row" or not names.titles else "up")
    xs, ys = (levels[title][1][states[kept]] for title in (across, up))
    return x, y, xs, ys, kept, f", where {' and '.join(held)}" * bool(held)


def _levels(cells: Any) -> tuple[list[Any], Integers]:
    """A variable's values in order, and each state's place among them, or -1."""
    if isinstance(cells, np.ndarray):
        unique, codes = np.unique(cells, return_inverse=True)
        return unique.tolist(), codes
    values = [value for value in dict.fromkeys(cells) if value is not None]
    if all(isinstance(value, Real) for value in values):
        values.sort()
    places = {value: at for at, value in enumerate(values)}
    return values, np.array([places.get(cell, -1) for cell in cells])


def _coloured(actions: list[Any], counts: Integers) -> tuple[list[str], list[tuple[str, str]]]:
    """Each action's ink, and the legend. Amounts get shades, and names get colours."""
    if len(actions) > 3 and all(type(action) is int for action in actions):
        inks = ramp(actions)
        listed = np.unique(np.linspace(0, len(actions) - 1, _MOST_IN_LEGEND).round().astype(int))
        return inks, [(inks[at], str(actions[at])) for at in listed.tolist()]
    commonest = np.sort(np.argsort(-counts, kind="stable")[: len(INKS)]).tolist()
    inks = [ink(commonest.index(at)) if at in commonest else GREY for at in range(len(actions))]
    legend = [(inks[at], plain(actions[at])) for at in commonest]
    others = len(actions) - len(commonest)
    return inks, legend + [(GREY, f"{others:,} more")] * bool(others)


def _labels(chart: Chart, xs: Any, ys: Any, keys: Integers, actions: list[Any]) -> list[Any]:
    """Shades are hard to match, so a short name stands in its cells, or in their middle one."""
    labels = []
    for key, name in enumerate(map(plain, actions)):
        cells = (xs + 1j * ys)[keys == key]
        if len(keys) > _MOST_LISTED:
            cells = cells[[np.abs(cells - cells.mean()).argmin()]]
        if len(name) <= max(2, _MOST_LISTED // chart.x.size):
            labels += [(chart.x.place(at.real), chart.y.place(at.imag), name) for at in cells]
    return labels


def _state_axis(names: Names, words: Words) -> Axis:
    axis = Axis.of_names(words.state_title(names), names)
    if len(names.titles) == 1:
        axis.ticks[:] = [(at, text.strip("(,)")) for at, text in axis.ticks]
    return axis


def value_chart(solution: Solution, words: Words) -> Chart | None:
    """Only where the states lie along a line. Elsewhere the table says it better."""
    names, objective = solution.model.states, solution.objective
    if len(names) < 3 or not (isinstance(names[0], int) or len(names.titles) == 1):
        return None
    title = words.title(solution)
    y = Axis.of_numbers(title, solution.values, objective.is_probability)
    x = _state_axis(names, words)
    chart = Chart(f"{title}, by the {words.state_noun(names)} that you start from.", x, y)
    return chart.add("line", np.arange(len(names)), solution.values, ink(0))


def moves_chart(matrix: Any, names: Names, words: Words) -> Chart | None:
    if len(names) > _MOST_MOVING:
        return None
    title, shown, chances = words.state_title(names), [*map(plain, names)], matrix.toarray()
    axes = Axis.of_names(f"{title} after", shown), Axis.of_names(f"{title} before", shown, "down")
    inks, (sources, targets) = ramp([0.01, 1, 2, 3]), np.nonzero(chances)
    chart = Chart("The chance of each move.", *axes, legend=[*zip(inks, _BANDS, strict=True)])
    bands = np.searchsorted([*_BANDS.values()], chances[sources, targets], "right") - 1
    if len(names) <= _MOST_SPELT:
        for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
            if 0.001 <= (chance := chances[source, target]) <= 0.999 or chance == 1:
                text = percent(round(chance, 3))
                chart.labels.append((chart.x.place(target), chart.y.place(source), text))
    return chart.fill(targets, sources, bands, inks)


def trace_chart(trace: Floats, names: Names, words: Words, title: str) -> Chart:
    """From [step, state]. The fullest states get a line each, and the others share one."""
    order = np.argsort(-trace.sum(axis=0), kind="stable")
    curves = {plain(names[at]): trace[:, at] for at in np.sort(order[: len(INKS)]).tolist()}
    if len(rest := order[len(INKS) :]):
        curves[f"{len(rest):,} more"] = trace[:, rest].sum(axis=1)
    x = Axis.of_names(capital(words.steps()), range(len(trace)))
    description = f"How the start spreads over the states, {words.step} by {words.step}."
    return shares(description, x, np.arange(len(trace)), curves, title)
