"""From a solution to a few rules that keep its value.

By the performance difference lemma (Kakade and Langford 2002), a policy loses the sum over states
of its own occupancy times the regret of its action. So rules are fitted to the regrets, weighed
first by the optimum's occupancy and then by their own, as in DAgger (Ross et al. 2011). That only
proposes them: each list is evaluated, and the best is kept.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from markovkit.models.by_step import ByStep
from markovkit.models.model import LIMITS
from markovkit.models.objectives import Discounted
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask
from markovkit.numerics.jit import kernel, u32
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.query import holding
from markovkit.planning.rules.cases import (
    TIED,
    WORSE,
    Grades,
    chooser_at,
    has_choice,
    is_over,
    is_topped_up,
    sampled,
    search_of,
    stages_of,
    start_of,
    visits,
)
from markovkit.planning.rules.decision_list import Choice, DecisionList, Rule
from markovkit.planning.rules.remarks import Remarks, remarks_on
from markovkit.planning.rules.rules import Rules
from markovkit.planning.rules.search import Search
from markovkit.planning.rules.variables import Variables
from markovkit.planning.solution import Estimate, NotConverged, Solution, weighted_mean
from markovkit.planning.solve import evaluate, solve

_CASES, _MOST_SAMPLES = 3_000, 12
_SMALL, _LARGE = 200_000, 1_000_000  # pairs times steps; larger models get fewer tries
_NUDGE = 1e-3  # what any other action than the policy's costs, as a share of the mean stake
_TIE = 1e-6  # what taking a tied action costs, as a share of a mistake
_ELSEWHERE = 1e-3  # the weight spread over all states, so that rules make sense off the usual path


class Trial(NamedTuple):
    rules: DecisionList
    value: Solution
    loss: Estimate
    is_exact: bool
    rank: tuple[float, ...]  # lower is better


class Fitter:
    def __init__(self, solution: Solution, options: dict[str, Any]) -> None:
        self._solution, self._options = solution, options | {"at_most": None, "at_least": None}
        model, self._steps = solution.model, solution.policy.horizon
        clock = "the step" if isinstance(model, ByStep) else "the number of steps left"
        self._variables = Variables(model.states, clock if self._steps else None)
        self._stages = stages_of(solution, self._variables)
        self._start, self._trials = start_of(solution), dict[DecisionList, Trial]()
        finite = np.nan_to_num(solution.values, posinf=0, neginf=0)
        self._size = float((self._start * np.abs(finite)).sum())
        self._work = model.pairs.n_pairs * (self._steps or 1)
        self._is_open = np.array([stage.is_open for stage in self._stages])

    def exact(self, most: int) -> Trial | None:
        """Tied actions may form a loop that never ends, so the policy's own are the second try."""
        if not self._is_open.any():
            return self.tried((Rule((), Choice(0)),))
        for wrong in (WORSE, TIED):
            if (rules := self._matching(wrong, most)) is None:
                return None
            if (trial := self.tried(rules)).is_exact:
                return trial
            if self._work > _LARGE:  # its values take as much room as the solution's
                del self._trials[rules], trial
            if not any((stage.grades == TIED).any() for stage in self._stages):
                break
        return None

    def _matching(self, wrong: int, most: int) -> DecisionList | None:
        """Rules that take no pair of this grade or worse. Misses outside the sample join it."""
        stages, rules = self._stages, DecisionList()
        prices = np.array([0, 1 if wrong == TIED else _TIE, 1], float)

        def costs(at: int, pairs: Integers) -> Any:
            return prices.take(stages[at].grades[pairs])

        cases, starts = _some(self._is_open, _CASES), 4 if self._work <= _SMALL else 1
        for _ in range(_MOST_SAMPLES):
            search = search_of(stages, costs, cases, np.ones(len(cases)), rules)
            if not (rules := search.faultless(most, rules, starts) or ()):
                return None
            missed = np.empty_like(self._is_open)
            least = wrong if search.case_costs(rules).any() else TIED
            for row, stage in zip(missed, stages, strict=True):
                pairs, _ = stage.chooser.decide(rules, stage.is_open)
                _mark_misses(stage.is_open, stage.grades, pairs, least, row)
            if not missed.any():
                return rules
            cases = np.union1d(cases, _some(missed, _CASES // 3))
        return None

    def nearest(self, most: int, is_hasty: bool = False) -> Trial:
        solution, stages = self._solution, self._stages
        rounds = 1 if self._work > _LARGE else 2 if is_hasty or self._work > _SMALL else 6
        weights, trials = self._visits(solution), list[Trial]()
        for turn in range(rounds):
            best = min(trials, key=lambda trial: trial.rank, default=None)
            costs, seed = [x.regrets for x in stages], best.rules if best and turn % 3 else ()
            if best is not None and turn % 3 == 2:  # a step of policy iteration among rules
                costs = [stage.regrets_in(best.value.at(stage.step)) for stage in stages]
            search = self._search(costs, weights, seed)
            singles = search.single_rules()
            trials.append(self.tried(search.turned(search.improved(seed or singles[0], most))))
            if turn + 1 < rounds:
                weights = (weights + self._visits(trials[-1].value)) / 2
        # The regrets may mislead, and rules must not be worse than none.
        trials += [self.tried(rules) for rules in singles[: 2 * (rounds - 1)]]
        best = min(trials, key=lambda trial: trial.rank)
        objective = solution.objective
        is_endless = not (self._steps or objective.is_contraction or objective.is_per_step)
        if is_endless and rounds > 2 and best.loss.value > 0.02 * self._size:
            trials += [self.tried(self._hurried(steps, most)) for steps in (30, 300)]
        return min(trials, key=lambda trial: trial.rank)

    def _hurried(self, steps: int, most: int) -> DecisionList:
        """Rules for the model in which waiting so many steps costs the whole value.

        Without a discount the best policy may dawdle, and rules that are near it never arrive.
        """
        model, (stage,), over = self._solution.model, self._stages, is_over(self._solution)
        is_live = ~(over | model.terminal)[model.pairs.state_of_pair()]
        costs = (stage.regrets + (self._size or 1) / steps) * is_live
        fields = model._fields() | dict.fromkeys(("rates", "durations", *LIMITS))
        fields |= {"pairs": holding(model.pairs, over), "costs": True, "split_rewards": ()}
        fields |= {"rewards": {"cost": Reward(of_pair=costs).frozen()}}
        options: Any = {"rtol": 1e-3}
        proxy = solve(model._from_fields(fields), Discounted(1 - 0.1 / steps), **options)
        return Fitter(proxy, options).nearest(most, is_hasty=True).rules

    def _visits(self, value: Solution) -> Floats:
        """Under uncertainty without a horizon, by the chances that nature picks."""
        solution = self._solution
        if value._nature is not None and self._steps is None:
            solution = replace(solution, model=value.nature)
        return visits(solution, value.policy, self._stages, self._start)

    def _search(self, costs: Sequence[Floats], weights: Floats, known: DecisionList) -> Search:
        solution, stages, steps = self._solution, self._stages, float(weights.sum())
        stakes = np.empty_like(weights)
        for row, stage, of_pair in zip(stakes, stages, costs, strict=True):
            stage.stakes(of_pair, row)
        weights = weights + _ELSEWHERE * steps / weights.size
        weights *= self._is_open
        # Among ties the policy's own action is preferred, since the others may never end.
        nudge = _NUDGE * float(np.einsum("ij,ij", weights, stakes)) / steps or 1.0
        stakes += nudge
        stakes *= weights
        cases, chances = sampled(stakes.ravel(), _CASES)

        def nudged(at: int, pairs: Integers) -> Any:
            return costs[at][pairs] + nudge * (stages[at].grades[pairs] > 0)

        search = search_of(stages, nudged, cases, weights.ravel()[cases] / chances, known)
        # A rule is not worth reading for a crumb of the value, unless all that is at stake is one.
        size = self._size * (steps if solution.objective.is_per_step else 1)
        search.floor = min(0.005 * size, 0.2 * search.score(search.single_rules()[0]))
        return search

    def tried(self, rules: DecisionList) -> Trial:
        if rules not in self._trials:
            self._trials[rules] = self._evaluated(rules)
        return self._trials[rules]

    def _evaluated(self, rules: DecisionList) -> Trial:
        solution, policy = self._solution, self._policy(rules)
        is_same = self._steps is None and policy.pair_weights.equals(solution.policy.pair_weights)
        if is_same and not solution.prices:
            value = replace(solution, policy=policy, is_optimal=False)  # the bounds hold for it
        else:
            warm: Any = {"warm_start": solution.values} if _takes_warm_start(solution) else {}
            try:
                value = evaluate(solution.model, policy, solution.objective, **self._options | warm)
            except NotConverged as error:  # its bounds are true all the same
                if (value := error.solution) is None:
                    raise
        both: Any = [(x.values, x.lower, x.upper) for x in (solution, value)]
        shares = self._start
        if solution.prices:  # the optimum within limits is known only at the start
            both, shares = [np.array([x.start]).T for x in (solution, value)], np.ones(1)
        used = (shares != 0).nonzero()[0]
        best, kept = ([x[used] for x in ends] for ends in both)
        weights, (middle, lower, upper) = shares[used], _gaps(best, kept, solution.minimize)
        least, most = max(weighted_mean(lower, weights, -1), 0.0), weighted_mean(upper, weights, 1)
        loss = Estimate(min(max(weighted_mean(middle, weights, 0), least), most), least, most)
        high, low = both[::-1] if solution.minimize else both
        is_exact = solution.converged and value.converged and not (high[1] > low[2]).any()
        endless = float(weights[np.isinf(middle)].sum())
        rank = (
            endless,
            float((weights * middle)[np.isfinite(middle)].sum()) * bool(least),
            len(rules),
        )
        return Trial(rules, value, loss, is_exact, rank)

    def _policy(self, rules: DecisionList) -> Policy:
        solution, clock = self._solution, self._variables.clock
        at_step = _Steps(solution, self._variables, rules)
        has_clock = any(x.feature == clock for rule in rules for x in rule.conditions)
        if self._steps and (has_clock or isinstance(solution.model, ByStep)):
            return Policy.from_steps(solution.model, self._steps, at_step(0), at_step)
        return Policy.from_weights(solution.model, at_step(0))

    def finished(self, trial: Trial) -> Rules:
        rules, solution, variables = trial.rules, self._solution, self._variables
        remarks, over = [Remarks() for _ in rules], is_over(solution)
        at_step = _Steps(solution, variables, rules)
        # Every step that differs is looked at, since the stages are only a sample.
        for step in {at_step.key(step): step for step in range(self._steps or 1)}.values():
            chooser = chooser_at(solution, variables, step)
            _, decided = chooser.decide(rules, ~(chooser.model.terminal | over))
            for rule, found, one in zip(rules, remarks, decided, strict=True):
                found |= remarks_on(rule, variables, one.is_reached, one.is_own, chooser.time)
                if one.is_hindered:
                    found.add("hindered")
                if one.is_tied:
                    found.add("tied")
        stages = [stage for stage in self._stages if stage.is_open.any()]
        stages = (
            stages[:: len(stages) // 4 + 1] if isinstance(solution.model, ByStep) else stages[:1]
        )
        for (_, (_, feature)), found in zip(rules, remarks, strict=True):
            if feature is not None and all(is_topped_up(stage, feature) for stage in stages):
                found.add("adds")
        return Rules(trial.value, trial.loss, trial.is_exact, rules, variables, remarks)


def _some(mask: Mask, count: int) -> Integers:
    """The flat positions of so many of the marked, with the first and the last."""
    if (marked := np.count_nonzero(mask)) <= count:
        return np.flatnonzero(mask)
    drawn = np.random.default_rng(0).integers(marked, size=count)
    _locate(mask.ravel(), places := np.union1d(drawn, [0, marked - 1]))
    return places


@kernel
def _mark_misses(is_open: Mask, grades: Grades, pairs: Indices, least: int, missed: Mask) -> None:
    for state in range(len(pairs)):
        missed[state] = is_open[state] & (grades[u32(pairs[state])] >= least)


@kernel
def _locate(mask: Mask, ranks: Integers) -> None:
    """Replace rising ranks among the marked by their positions."""
    seen = at = 0
    for place in range(len(ranks)):
        while seen <= ranks[place]:
            seen += mask[at]
            at += 1
        ranks[place] = at - 1


class _Steps:
    """The pairs that rules take at a step. They are kept until the clock changes some test."""

    def __init__(self, solution: Solution, variables: Variables, rules: DecisionList) -> None:
        self._terms, self._rules = (solution, variables), rules
        self._timed = [x for rule in rules for x in rule.conditions if x.feature == variables.clock]
        self._is_by_step, self._last = isinstance(solution.model, ByStep), dict[Any, Any]()

    def key(self, step: int) -> tuple[Any, ...]:
        """The same for steps at which the rules do the same."""
        if self._is_by_step:
            return (step,)
        left = np.array([(self._terms[0].policy.horizon or 0) - step])
        return tuple(x.holds(left)[0] for x in self._timed)

    def __call__(self, step: int) -> PolicyWeights:
        if (found := self._last.get(key := self.key(step))) is None:
            chooser = chooser_at(*self._terms, step)
            pairs, _ = chooser.decide(self._rules, has_choice(chooser.model))
            found = PolicyWeights.deterministic(pairs)
            self._last = {key: found}
        return found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": {}}


def _takes_warm_start(solution: Solution) -> bool:
    return solution.objective.is_contraction and not solution.model.is_timed


def _gaps(best: Sequence[Floats], kept: Sequence[Floats], minimize: bool) -> list[Floats]:
    """Losses, from values: each as a value, lower and upper. Equal infinities lose nothing."""
    high, low = (kept, best) if minimize else (best, kept)
    with np.errstate(invalid="ignore", over="ignore"):
        ends = high[0] - low[0], high[1] - low[2], high[2] - low[1]
    slack = 2 * np.finfo(float).eps  # for the rounding of the difference
    return [np.fmax(x, 0) * scale for x, scale in zip(ends, (1, 1 - slack, 1 + slack), strict=True)]
