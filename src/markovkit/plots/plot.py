"""`plot`: choose the picture for a thing."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, TypedDict, Unpack

import numpy as np
from matplotlib.axes import Axes

from markovkit.chains import Absorption, BoundedValues, StateValues, Stationary
from markovkit.checks import checks_keywords
from markovkit.cohorts.cohort import Cohort
from markovkit.cohorts.comparison import Comparison
from markovkit.errors import ModelError
from markovkit.estimation.fit import Fit
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.estimation.offline.improvement import Improvement
from markovkit.estimation.rates.results import RateFit
from markovkit.learning.bandits.regret import Regret
from markovkit.learning.results import Learned, Runs
from markovkit.models.belief import Belief
from markovkit.models.by_step import ByStep, not_served
from markovkit.models.hmm import HMM, behind
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.policy import Policy
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.planning.pomdp.solution import BeliefSolution
from markovkit.planning.sensitivity import Sensitivity
from markovkit.planning.solution import Iterate, Solution
from markovkit.planning.tradeoffs.frontier import Frontier
from markovkit.plots.by_state import draw_alpha_vectors, draw_policy, draw_values
from markovkit.plots.cohorts import draw_comparison, draw_trace
from markovkit.plots.curves import (
    draw_convergence,
    draw_evolution,
    draw_learning,
    draw_regret,
    draw_sweeps,
)
from markovkit.plots.frontier import draw_frontier
from markovkit.plots.grid import Chart, draw_grids
from markovkit.plots.layout import panels_of
from markovkit.plots.logs import draw_fit, draw_improvement
from markovkit.plots.regimes import draw_regimes
from markovkit.plots.tornado import draw_tornado
from markovkit.plots.transitions import draw_diagram

_Drawing = Callable[[Axes], None]

_DRAWABLE = (
    "a model, a solution, a policy, a result of mk.chains with a number for each state, a belief, "
    "mk.iterates, what mk.learn, mk.learn_many, mk.regret, mk.fit, mk.improve, mk.cohort, "
    "mk.compare and mk.sensitivity return, and a dict from names to several curves"
)


class PlotOptions(TypedDict, total=False):
    grid: bool
    shape: tuple[int, int]
    arrows: list[str]
    steps: int
    start: Any
    measure: str
    by: str
    label: Any
    between: Any
    confidence: float
    episode: int
    column: int


@checks_keywords
def plot(thing: Any, ax: Axes | None = None, **options: Unpack[PlotOptions]) -> Axes:
    """Draw a model or a result on `ax`, or on a new figure, and return the axes.

    - `shape`: lay the states out in (rows, columns). States named (row, column) need none.
    - `grid`: False for bars in place of such a grid; True for what a learner found, on one.
    - `arrows`: "up", "down", "left", "right" or "stay" for each action, if no model tells.
    - `steps`, `start`: for a chain, its distribution over so many steps.
    - `measure`: the learning curve's column: "value", "gap", "return" or "error".
      For iterates, "gap" or "value". For a comparison, "plane", "acceptability" or "evpi".
    - `by`: "episode" to draw learning by episode, with "steps" and "total_reward" as measures too.
    - `label`: a curve's name in the legend. A dict from names to curves draws them all.
    - `between`: the two states whose beliefs a POMDP's alpha vectors are drawn over.
    - `confidence`: of a fit's intervals.
    - `episode`, `column`: the series along which hidden regimes are drawn, counted from 0.
    """
    if not (ax is None or isinstance(ax, Axes)):
        raise ModelError(f"ax= takes Matplotlib's axes, not {ax!r:.60}. Name the other options.")
    unused = {name: given for name, given in options.items() if given is not None}
    picture = _picture(thing, unused)
    if unused:
        raise ModelError(
            f"The picture of this {type(thing).__name__} has no use for {listing(list(unused))}. "
            "Leave that out."
        )
    if ax is not None:
        picture(ax)
        return ax
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
    try:
        picture(ax)
    except BaseException:
        plt.close(figure)
        raise
    return ax


def _picture(thing: Any, options: dict[str, Any]) -> _Drawing:
    """Takes the options that it uses out of `options`."""
    match thing:
        case ByStep():
            raise not_served("A picture of the model itself")
        case RateFit():
            thing.refuse("mk.plot")
        case Cohort():
            return _with(draw_trace, thing)
        case Comparison():
            return _with(draw_comparison, thing, options.pop("measure", None))
        case Frontier():
            return _with(draw_frontier, thing)
        case Sensitivity():
            return _with(draw_tornado, thing)
        case Model() if "steps" in options:
            return _with(draw_evolution, thing, options.pop("steps"), options.pop("start", None))
        case Model():
            return _with(draw_diagram, thing)
        case POMDP() | HMM():
            return _with(draw_diagram, behind(thing))
        case HiddenFit():
            return _with(draw_regimes, thing, options.pop("episode", 0), options.pop("column", 0))
        case Solution():
            measure, bounds = thing.objective.axis_label(thing.model), (thing.lower, thing.upper)
            shown = thing.model.states, thing.values, options, measure, bounds, thing.policy
            return _by_state(*shown, thing if _has_ties(thing) else None)
        case Iterate():
            model = thing.policy.model
            measure = f"round {thing.step:,}: {'cost' if model.costs else 'value'}"
            return _by_state(model.states, thing.values, options, measure, policy=thing.policy)
        case Policy():
            return _by_state(thing.model.states, None, options, policy=thing)
        case BoundedValues():
            ends = thing.lower, thing.upper
            return _by_state(thing.states, thing.values, options, thing.title, ends)
        case Stationary() if not thing.is_unique:
            return _by_state(thing.states, thing.within_class, options, "probability in its class")
        case StateValues():
            return _by_state(thing.states, thing.values, options, thing.title)
        case Absorption():
            return _picture(thing.time, options)
        case Belief():
            return _by_state(thing.model.states, thing.probabilities, options, "belief")
        case BeliefSolution():
            return _picture(thing.policy, options)
        case BeliefPolicy():
            return _with(draw_alpha_vectors, thing, options.pop("between", None))
        case Fit():
            return _with(draw_fit, thing, options.pop("confidence", 0.95))
        case Improvement():
            return _with(draw_improvement, thing)
        case Learned() if options.keys() & {"grid", "shape"}:
            return _learned_by_state(thing, options)
        case Mapping() if thing:
            return _several(thing, options)
    return _curve(thing, options.pop("label", None), options)


def _learned_by_state(learned: Learned, options: dict[str, Any]) -> _Drawing:
    if not isinstance(policy := learned.policy, Policy):
        raise ModelError("This run lists no states to lay out. Leave out grid= and shape=.")
    values = getattr(learned, "values", None)  # an agent of one's own has none
    if values is not None:
        values = np.where((learned.visits > 0) | policy.model.terminal, values, np.nan)
    if (q := getattr(learned, "q", None)) is not None:  # the policy breaks their ties by chance
        is_tied = q == q[np.arange(len(q)), policy.to_array(), None]
        policy = Policy(policy.model, is_tied / is_tied.sum(axis=1, keepdims=True))
    return _by_state(learned.states, values, options, policy=policy)


def _curve(thing: Any, label: Any, options: dict[str, Any]) -> _Drawing:
    match thing:
        case Learned() | Runs():
            measure, by = options.pop("measure", None), options.pop("by", None)
            return _with(draw_learning, thing, measure, by, label)
        case Regret():
            return _with(draw_regret, thing, label)
        case Iterator() | list() | tuple():
            rest = iter(thing)
            if isinstance(first := next(rest, None), Iterate):
                measure = options.pop("measure", "gap")
                if measure == "value" and label is None:
                    return _with(draw_sweeps, chain([first], rest))
                if measure == "gap":
                    return _with(draw_convergence, chain([first], rest), label)
                raise ModelError("Iterates have measure='gap', or without a label 'value'.")
    raise ModelError(f"There is no picture of {thing!r:.60}. mk.plot draws {_DRAWABLE}.")


def _several(curves: Mapping[Any, Any], options: dict[str, Any]) -> _Drawing:
    shared = dict(options)
    pictures = []
    for name, curve in curves.items():
        options.update(shared)
        pictures.append(_curve(curve, name, options))

    def draw(ax: Axes) -> None:
        for picture in pictures:
            picture(ax)

    return draw


def _by_state(
    states: Names,
    values: Floats | None,
    options: dict[str, Any],
    measure: str = "value",
    bounds: tuple[Floats, Floats] | None = None,
    policy: Policy | None = None,
    solution: Solution | None = None,
) -> _Drawing:
    if policy is not None and isinstance(policy.model, ByStep):
        policy = Policy.from_weights(policy.model._first, policy.pair_weights)
    if policy is not None:
        policy.model._require_all_rows()
    grid = options.pop("grid", None)
    is_known = np.ones(len(states), np.bool_) if values is None else ~np.isnan(values)
    if grid is not False and (panels := panels_of(states, options.pop("shape", None), is_known)):
        chart = Chart(values, policy, measure, solution)
        arrows = options.pop("arrows", None) if chart.acts else None
        return _with(draw_grids, [cells._replace(arrows=arrows) for cells in panels], chart)
    if grid:
        raise ModelError("The states are not named (row, column). Give shape=(rows, columns).")
    if values is None:
        return _with(draw_policy, policy)
    return _with(draw_values, states, values, bounds=bounds, policy=policy, measure=measure)


def _has_ties(solution: Solution) -> bool:
    """Whether its bounds can tell which other actions are as good as the policy's."""
    is_plain = not (isinstance(solution.model, ByStep) or solution.objective.is_per_step)
    is_best = solution.is_optimal and solution.converged and not solution.prices
    return is_plain and is_best and solution.policy.is_deterministic


def _with(draw: Callable[..., None], *arguments: Any, **keywords: Any) -> _Drawing:
    return lambda ax: draw(ax, *arguments, **keywords)
