"""The decisions that rules are fitted to: what each action gives up, and how often that matters."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from markovkit.bounds.timed import Timed
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Integers, Mask, frozen, gather_ranges, row_indices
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
    """One step of a solution, or its only one."""

    def __init__(self, solution: Solution, variables: Variables, step: int) -> None:
        self.step, self.chooser = step, chooser_at(solution, variables, step)
        self._solution, self.first_pair = solution, self.chooser.model.pairs.first_pair
        self.states = np.flatnonzero((np.diff(self.first_pair) > 1) & ~is_over(solution))
        self.owner = self.chooser.model.pairs.state_of_pair()

    @cached_property
    def _now(self) -> Solution:
        return self._solution.at(self.step)

    @cached_property
    def best(self) -> Integers:
        mixture = self._now.policy.pair_weights
        return mixture.pairs[mixture.offsets[:-1]]

    @cached_property
    def regrets(self) -> Floats:
        return self.regrets_in(self._now)

    def regrets_in(self, now: Solution) -> Floats:
        """How far each pair falls short of its state's best. What is infinite is merely large."""
        q = -now.pair_values if now.minimize else now.pair_values
        with np.errstate(invalid="ignore"):
            regrets = np.fmax(np.maximum.reduceat(q, self.first_pair[:-1])[self.owner] - q, 0)
        if (is_infinite := np.isinf(regrets)).any():
            regrets[is_infinite] = 100 * regrets[~is_infinite].max() or 1.0
        return regrets

    @cached_property
    def is_other(self) -> Mask:
        """The pairs that the solution's policy does not take."""
        (is_other := np.ones(len(self.owner), np.bool_))[self.best] = False
        return is_other

    @cached_property
    def is_worse(self) -> Mask:
        """Those of them that the bounds do not leave tied with it."""
        now = self._now
        with np.errstate(invalid="ignore"):
            noise = np.fmax(now.upper - now.lower, 0) + 1e-13 * np.abs(now.values)
        noise[np.isinf(noise)] = 0
        is_worse: Mask = self.is_other & (self.regrets > noise[self.owner])
        return is_worse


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
    steps, here = [stage.step for stage in stages], start
    for step in range(solution.policy.horizon or 0):
        found[np.searchsorted(steps, step, "right") - 1] += here
        offsets, pairs, weights = policy._weights_at(step)
        amounts, here = weights * (here * ~over)[row_indices(offsets)], np.zeros(len(start))
        now = model.at(step) if isinstance(model, ByStep) else model
        push(now.pairs, frozen(pairs, np.int32), discount * amounts, here)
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
    places = np.flatnonzero(sizes > 0)
    if len(places) <= count:
        return places, np.ones(len(places))
    sizes = sizes[places] / sizes.max()
    scale = count / sizes.sum()
    for _ in range(4):  # the largest are certain, and leave their excess to the rest
        scale *= count / np.minimum(scale * sizes, 1).sum()
    chances = np.minimum(scale * sizes, 1)
    # One draw from each stretch, since a fixed stride could keep in step with a variable.
    ends = np.cumsum(light := chances * (chances < 1))
    marks = np.arange(int(ends[-1])) + np.random.default_rng(0).random(int(ends[-1]))
    drawn = np.union1d(np.searchsorted(ends, marks), np.flatnonzero(light < chances))
    return places[drawn], chances[drawn]


def search_of(
    stages: Sequence[Stage],
    costs: Sequence[Floats],
    cases: Integers,
    weights: Floats,
    known: DecisionList = (),
) -> Search:
    """A case is stage x states + state, in rising order. Each stage has `costs` by pair."""
    at, states = np.divmod(cases, len(stages[0].first_pair) - 1)
    parts = [(stage, costs[k], states[at == k]) for k, stage in enumerate(stages)]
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
        taken = [(of_pair, *stage.chooser.take(choice, own)) for stage, of_pair, own in parts]
        table[row] = weights * np.concatenate([of_pair[pairs] for of_pair, pairs, *_ in taken])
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
    if not len(states := stage.states[:: len(stage.states) // 97 + 1]):
        return 0.0, False
    pairs, _ = gather_ranges(stage.first_pair, states)
    pairs = pairs[np.lexsort((chooser.amounts[model.action_of_pair[pairs]], stage.owner[pairs]))]
    first, _, targets, chances = model.pairs.transitions(pairs)
    after, owner = chooser.values(feature, targets), stage.owner[pairs]
    means = np.add.reduceat(chances * np.nan_to_num(after), first[:-1])
    within = np.diff(owner) == 0
    rises, steps = (
        np.diff(x)[within] for x in (means, chooser.amounts[model.action_of_pair[pairs]])
    )
    if (is_up := rises > 1e-9).mean() <= 0.55 or (rises < -1e-9).mean() >= 0.05:
        return 0.0, False
    grows = (chances > 0) & (after > np.repeat(chooser.values(feature, owner), np.diff(first)))
    return float(np.median(rises[is_up] / steps[is_up])), bool(grows.any())
