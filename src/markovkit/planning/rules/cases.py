"""The decisions that rules are fitted to: what each action gives up, and how often that matters."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from markovkit.bounds.timed import Timed
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import (
    Floats,
    Indices,
    Integers,
    Mask,
    Offsets,
    frozen,
    gather_ranges,
    paged,
)
from markovkit.numerics.jit import fastmath_kernel, kernel
from markovkit.numerics.pairs import row_range
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.options import Options
from markovkit.planning.rules.decision_list import Choice, Chooser, DecisionList
from markovkit.planning.rules.remarks import MOST_PER_UNIT
from markovkit.planning.rules.search import Search
from markovkit.planning.rules.variables import Feature, Variables
from markovkit.planning.solution import NotConverged, Solution
from markovkit.planning.tradeoffs.visits import Equations, chain_of, ended, push

MANY_AMOUNTS = 10  # so many numeric actions are taken for amounts
_MOST_FIXED, _MOST_LEVELS = 40, 64
_MOST_STAGES, _STAGE_PAIRS = 128, 10_000_000
_FAR_SIGHTED = 0.999  # the discount that stands in for none, and keeps a loop's visits finite

Grades = NDArray[np.uint8]  # of pairs; 0 for the one that the solution's policy takes
TIED, WORSE = 1, 2  # the others, by whether the bounds leave them tied with it
Costs = Callable[[int, Integers], Floats]  # of a stage's position, and some of its pairs


def is_over(solution: Solution) -> Mask:
    """Where the question is settled, so that no action counts."""
    over = np.zeros(len(solution.values), np.bool_)
    for states in solution.objective.stops_at:
        over |= solution.model.select(states)
    return over


def chooser_at(solution: Solution, variables: Variables, step: int) -> Chooser:
    model = solution.model
    if isinstance(model, ByStep):
        return Chooser(model.at(step), variables, model.origin + step)
    return Chooser(model, variables, (solution.policy.horizon or 0) - step)


def start_of(solution: Solution) -> Floats:
    """The model's own, or else all states in which something may yet happen alike."""
    if (start := solution.model.start) is not None:
        return start
    is_live = ~(solution.model.terminal | is_over(solution))
    return is_live / is_live.sum() if is_live.any() else np.full(len(is_live), 1 / len(is_live))


class Stage:
    """One step of a solution, or its only one. It keeps little, since a model may be large."""

    def __init__(self, solution: Solution, variables: Variables, step: int) -> None:
        self.step, self.chooser = step, chooser_at(solution, variables, step)
        self._solution, self.first_pair = solution, self.chooser.model.pairs.first_pair
        self.is_open = has_choice(self.chooser.model) & ~is_over(solution)

    @cached_property
    def _judged(self) -> tuple[Indices, Floats, Grades]:
        now = self._solution.at(self.step)
        mixture, regrets = now.policy.pair_weights, self.regrets_in(now)
        best = mixture.pairs if mixture.is_deterministic else mixture.pairs[mixture.offsets[:-1]]
        grades, best = np.empty(len(regrets), np.uint8), frozen(best, np.int32)
        values, lower, upper = (frozen(x, np.float64) for x in (now.values, now.lower, now.upper))
        _grade(self.first_pair, best, regrets, values, lower, upper, grades)
        return best, regrets, grades

    best = property(lambda self: self._judged[0])
    regrets = property(lambda self: self._judged[1])
    grades = property(lambda self: self._judged[2])

    def regrets_in(self, now: Solution) -> Floats:
        """How far each pair falls short of its state's best. What is infinite is merely large."""
        q = frozen(now.pair_values, np.float64)
        regrets = paged(len(q), np.float64)
        if _regrets(self.first_pair, q, -1.0 if now.minimize else 1.0, regrets) == np.inf:
            is_infinite = np.isinf(regrets)
            regrets[is_infinite] = 100 * regrets[~is_infinite].max() or 1.0
        return regrets

    def stakes(self, costs: Floats, out: Floats) -> None:
        """The greatest of each state's costs."""
        _greatest(self.first_pair, costs, out)


@kernel
def _regrets(first_pair: Offsets, q: Floats, sign: float, regrets: Floats) -> float:
    """Returns the greatest."""
    greatest = 0.0
    for state in range(len(first_pair) - 1):
        best = -np.inf
        for pair in row_range(first_pair, state):
            best = max(best, sign * q[pair])
        for pair in row_range(first_pair, state):
            regrets[pair] = regret = best - sign * q[pair] if best > sign * q[pair] else 0.0
            greatest = max(greatest, regret)
    return greatest


@kernel
def _grade(
    first_pair: Offsets,
    best: Indices,
    regrets: Floats,
    values: Floats,
    lower: Floats,
    upper: Floats,
    grades: Grades,
) -> None:
    for state in range(len(best)):
        noise = upper[state] - lower[state] + 1e-13 * abs(values[state])
        noise = noise if noise < np.inf else 0.0
        for pair in row_range(first_pair, state):
            grades[pair] = WORSE if regrets[pair] > noise else TIED
        grades[best[state]] = 0


@kernel
def _greatest(first_pair: Offsets, costs: Floats, stakes: Floats) -> None:
    for state in range(len(stakes)):
        most = 0.0
        for pair in row_range(first_pair, state):
            most = max(most, costs[pair])
        stakes[state] = most


def has_choice(model: Model) -> Mask:
    first_pair = model.pairs.first_pair
    return first_pair[1:] - first_pair[:-1] > 1


def stages_of(solution: Solution, variables: Variables) -> list[Stage]:
    """Of a long horizon: its last steps, where a policy changes most, and a spread of the rest."""
    steps = solution.policy.horizon or 1
    count = min(max(_STAGE_PAIRS // solution.model.pairs.n_pairs, 4), _MOST_STAGES)
    chosen = set(range(steps))
    if steps > count:
        chosen = {*range(steps - count // 2, steps)}
        chosen |= {*np.linspace(0, min(chosen), count // 2, endpoint=False).astype(int).tolist()}
    return [Stage(solution, variables, step) for step in sorted(chosen)]


def visits(solution: Solution, policy: Policy, stages: Sequence[Stage], start: Floats) -> Floats:
    """Roughly the policy's occupancy [stage, state]. It only weighs cases."""
    model, over = solution.model, is_over(solution)
    discount = solution.objective.discount_or(model.discount)
    found = np.zeros((len(stages), len(start)))
    if solution.policy.horizon is None:
        found[0] = _visits_in_all(model, policy, discount, start, over)
    rows, here, is_by_step = (
        {x.step: at for at, x in enumerate(stages)},
        start,
        isinstance(model, ByStep),
    )
    for step in range(solution.policy.horizon or 0):
        if step in rows:
            row = rows[step]
        if step in rows or is_by_step:  # the steps between go as the stage before them
            is_own = (
                step in rows and policy is solution.policy and policy.pair_weights.is_deterministic
            )
            mixture = (
                PolicyWeights.deterministic(stages[row].best)
                if is_own
                else policy._weights_at(step)
            )
        states = (here != 0).nonzero()[0]
        found[row, states] += here[states]
        states = states[~over[states]]
        used, first = gather_ranges(mixture.offsets, states)
        amounts = discount * mixture.weights[used] * np.repeat(here[states], np.diff(first))
        here, now = np.zeros(len(start)), model.at(step) if isinstance(model, ByStep) else model
        push(now.pairs, frozen(mixture.pairs[used], np.int32), amounts, here)
    return found


def _visits_in_all(
    model: Model, policy: Policy, discount: float, start: Floats, over: Mask
) -> Floats:
    if model.is_timed:
        stays = Timed(model).mean_stays()
        stays = stays[np.isfinite(stays) & (stays > 0)]
        discount **= float(np.median(stays)) if len(stays) else 1
    chain = ended(chain_of(model.pairs, policy.pair_weights), over)
    try:
        return Equations(chain, min(discount, _FAR_SIGHTED), Options()).visits(start, None, 1e-3)
    except NotConverged:
        return start


def sampled(sizes: Floats, count: int) -> tuple[Integers, Floats]:
    """About `count` positions, drawn systematically by size, and the chance that each had."""
    if np.count_nonzero(sizes) <= count:
        return (places := np.flatnonzero(sizes)), np.ones(len(places))
    sizes = sizes / sizes.max()
    scale = count / sizes.sum()
    for _ in range(4):  # the largest are certain, and leave their excess to the rest
        scale *= count / _expected_draws(sizes, scale)
    is_drawn = np.empty(len(sizes), np.bool_)
    # One draw from each stretch, since a fixed stride could keep in step with a variable.
    _draw(sizes, scale, np.arange(count + 2) + np.random.default_rng(0).random(count + 2), is_drawn)
    return (drawn := np.flatnonzero(is_drawn)), np.minimum(scale * sizes[drawn], 1)


@fastmath_kernel
def _expected_draws(sizes: Floats, scale: float) -> float:
    total = 0.0
    for size in sizes:
        total += min(scale * size, 1.0)
    return total


@kernel
def _draw(sizes: Floats, scale: float, marks: Floats, is_drawn: Mask) -> None:
    end, passed = 0.0, 0
    for at in range(len(sizes)):
        is_drawn[at] = scale * sizes[at] >= 1
        end += 0.0 if is_drawn[at] else scale * sizes[at]
        while passed < len(marks) and marks[passed] < end:
            is_drawn[at], passed = True, passed + 1


def search_of(
    stages: Sequence[Stage],
    costs: Costs,
    cases: Integers,
    weights: Floats,
    known: DecisionList = (),
) -> Search:
    """A case is stage x states + state, in rising order."""
    at, states = np.divmod(cases, len(stages[0].first_pair) - 1)
    parts = [(stage, k, states[at == k]) for k, stage in enumerate(stages)]
    variables = stages[0].chooser.variables
    values = {
        feature: np.concatenate([stage.chooser.values(feature, own) for stage, _, own in parts])
        for feature in variables.features
    }
    best = np.concatenate([x.chooser.model.action_of_pair[x.best[own]] for x, _, own in parts])
    amounts = stages[0].chooser.amounts
    commonest = np.argsort(-np.bincount(best, weights, len(amounts)), kind="stable")[:_MOST_FIXED]
    levels = {x: values[x] for x in variables.levels if _may_be_level(stages[0], x)}
    found = [*map(Choice, np.sort(commonest).tolist()), *top_ups(levels, amounts[best], weights)]
    choices = list(dict.fromkeys([*found, *(rule.choice for rule in known)]))
    table, applies = (
        np.empty((len(choices), len(cases))),
        np.empty((len(choices), len(cases)), bool),
    )
    for row, choice in enumerate(choices):
        taken = [(k, *stage.chooser.take(choice, own)) for stage, k, own in parts]
        table[row] = weights * np.concatenate([costs(k, pairs) for k, pairs, _ in taken])
        applies[row] = choice.feature is not None or np.concatenate([x[2] for x in taken])
    return Search(values, variables, choices, table, applies)


def top_ups(values: dict[Feature, Floats], amounts: Floats, weights: Floats) -> Iterator[Choice]:
    """The levels to which these amounts most often raise each feature."""
    for feature, before in values.items():
        is_raised = (reached := before + amounts) > before
        distinct, places = np.unique(reached[is_raised], return_inverse=True)
        order = np.argsort(-np.bincount(places, weights[is_raised]), kind="stable")
        for level in distinct[order[: max(_MOST_LEVELS // len(values), 8)]].tolist():
            yield Choice(float(f"{level:.15g}"), feature)


def _may_be_level(stage: Stage, feature: Feature) -> bool:
    """A few numbers may just name directions, unless a greater one brings more of the feature."""
    if not stage.chooser.is_numeric or (count := len(stage.chooser.amounts)) < 3:
        return False
    return count >= MANY_AMOUNTS or _effect(stage, feature)[0] > 0


def is_topped_up(stage: Stage, feature: Feature) -> bool:
    """Whether the action adds to it. A high price leaves more stock too, but never brings any."""
    per_unit, does_grow = _effect(stage, feature)
    return does_grow and 0 < per_unit <= MOST_PER_UNIT


def _effect(stage: Stage, feature: Feature) -> tuple[float, bool]:
    """What a unit more of the action adds, or 0 unless it mostly does; and whether it can grow."""
    chooser, model = stage.chooser, stage.chooser.model
    if not len(states := np.flatnonzero(stage.is_open)):
        return 0.0, False
    states = states[:: len(states) // 97 + 1]
    pairs, offsets = gather_ranges(stage.first_pair, states)
    owner = np.repeat(states, np.diff(offsets))
    pairs = pairs[np.lexsort((chooser.amounts[model.action_of_pair[pairs]], owner))]
    first, _, targets, chances = model.pairs.transitions(pairs)
    after = chooser.values(feature, targets)
    means = np.add.reduceat(chances * np.nan_to_num(after), first[:-1])
    within = np.diff(owner) == 0
    rises, steps = (
        np.diff(x)[within] for x in (means, chooser.amounts[model.action_of_pair[pairs]])
    )
    if (is_up := rises > 1e-9).mean() <= 0.55 or (rises < -1e-9).mean() >= 0.05:
        return 0.0, False
    grows = (chances > 0) & (after > np.repeat(chooser.values(feature, owner), np.diff(first)))
    return float(np.median(rises[is_up] / steps[is_up])), bool(grows.any())
