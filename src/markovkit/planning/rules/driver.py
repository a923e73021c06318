"""From a solution to a few rules that keep its value.

By the performance difference lemma (Kakade and Langford 2002), a policy loses the sum over states
of its own occupancy times the regret of its action. So rules are fitted to the regrets, weighed
first by the optimum's occupancy and then by their own, as in DAgger (Ross et al. 2011). That only
proposes them: each list is evaluated, and the best is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from markovkit.checks import checked_count
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.rules.cases import (
    chooser_at,
    sampled,
    search_of,
    stages_of,
    start_of,
    visits,
)
from markovkit.planning.rules.decision_list import Choice, DecisionList, Rule
from markovkit.planning.rules.question import options_of
from markovkit.planning.rules.rules import Rules
from markovkit.planning.rules.variables import Variables
from markovkit.planning.solution import Estimate, NotConverged, Solution, weighted_mean
from markovkit.planning.solve import evaluate

MOST_RULES = 50
_CASES = 3_000
_TIE = 1e-6  # what taking a tied action costs, as a share of a mistake
_ELSEWHERE = 1e-3  # the weight spread over all states, so that rules make sense off the usual path


class Trial(NamedTuple):
    rules: DecisionList
    value: Solution
    loss: Estimate
    is_exact: bool
    rank: tuple[float, ...]  # lower is better


def rules_of(solution: Solution, most: int) -> Rules:
    most = checked_count(most, "most= (--rules)", most=MOST_RULES)
    options = options_of(solution)
    if solution.prices:
        raise ModelError("Rules are not served under limits.")
    fitter = Fitter(solution, options)
    return fitter.finished(fitter.exact(most) or fitter.nearest(most))


def exact_rules(solution: Solution, most: int) -> Rules | None:
    """Only if so few lose nothing from any state, which is much quicker to find."""
    options = options_of(solution)
    if solution.prices:
        return None
    fitter = Fitter(solution, options)
    return None if (trial := fitter.exact(most)) is None else fitter.finished(trial)


class Fitter:
    def __init__(self, solution: Solution, options: dict[str, Any]) -> None:
        self._solution, self._options = solution, options
        model, self._steps = solution.model, solution.policy.horizon
        clock = "the step" if isinstance(model, ByStep) else "the number of steps left"
        self._variables = Variables(model.states, clock if self._steps else None)
        self._stages = stages_of(solution, self._variables)
        self._start, self._trials = start_of(solution), dict[DecisionList, Trial]()
        self._is_open = np.zeros((len(self._stages), len(self._start)), np.bool_)
        for row, stage in zip(self._is_open, self._stages, strict=True):
            row[stage.states] = True

    def exact(self, most: int) -> Trial | None:
        """Tied actions may form a loop that never ends, so the policy's own are the second try."""
        if not self._is_open.any():
            return self.tried((Rule((), Choice(0)),))
        for wrong in ("is_worse", "is_other"):
            if (rules := self._matching([getattr(x, wrong) for x in self._stages], most)) is None:
                return None
            if (trial := self.tried(rules)).is_exact:
                return trial
        return None

    def _matching(self, wrong: Sequence[Mask], most: int) -> DecisionList | None:
        """Rules that take no wrong pair. Each miss outside the sample is added to it."""
        stages, rules = self._stages, DecisionList()
        costs = [np.maximum(x, _TIE * one.is_other) for x, one in zip(wrong, stages, strict=True)]
        cases = _some(self._is_open, _CASES)
        for _ in range(12):
            search = search_of(stages, costs, cases, np.ones(len(cases)), rules)
            found, least = None, np.inf
            for seed in [rules] * bool(rules) + search.single_rules()[:3]:
                other = search.improved(seed, len(found) if found else most)
                misses = (search.case_costs(other) >= 1).sum()
                if not misses:
                    other = search.shortest(other)
                    found = min(found or other, other, key=lambda x: (len(x), search.score(x)))
                least = min(least, misses)
                if (found and len(found) <= 2) or least > max(20, len(cases) / 50):
                    break
            if found is None:
                return None
            rules, missed = search.turned(found), np.zeros_like(self._is_open)
            for row, stage, is_wrong in zip(missed, stages, wrong, strict=True):
                for states, pairs, _ in stage.chooser.decide(rules, stage.states):
                    row[states] = is_wrong[pairs]
            if not missed.any():
                return rules
            cases = np.union1d(cases, _some(missed, _CASES // 3))
        return None

    def nearest(self, most: int) -> Trial:
        return min(self._proposals(most), key=lambda trial: trial.rank)

    def _proposals(self, most: int) -> Iterator[Trial]:
        solution, stages = self._solution, self._stages
        work = solution.model.pairs.n_pairs * (self._steps or 1)
        rounds = 7 if work <= 200_000 else 3 if work <= 1_000_000 else 1
        regrets, weights = [stage.regrets for stage in stages], self._visits(solution)
        best: Trial | None = None
        for turn in range(rounds):
            costs, seed = regrets, best.rules if best and turn % 3 else ()
            if best is not None and turn % 3 == 2:  # a step of policy iteration among rules
                costs = [stage.regrets_in(best.value.at(stage.step)) for stage in stages]
            search = self._search(costs, weights, seed)
            singles = search.single_rules()
            rules = search.turned(search.improved(seed or singles[0], most))
            trials = [self.tried(x) for x in [rules, *singles[: 4 * (turn == 1)]]]
            yield from trials
            best = min([best or trials[0], *trials], key=lambda trial: trial.rank)
            if turn + 1 < rounds:
                weights = (weights + self._visits(trials[0].value)) / 2

    def _visits(self, value: Solution) -> Floats:
        """Under uncertainty, by the chances that nature picks first."""
        solution, policy = self._solution, value.policy
        if value._nature is not None and not isinstance(solution.model, ByStep):
            solution = replace(solution, model=value.nature)
        return visits(solution, policy, self._stages, self._start)

    def _search(self, costs: Sequence[Floats], weights: Floats, known: DecisionList) -> Any:
        stakes = np.array(
            [
                np.maximum.reduceat(x, s.first_pair[:-1])
                for x, s in zip(costs, self._stages, strict=True)
            ]
        )
        weights = (weights + _ELSEWHERE / weights.size) * self._is_open
        # Among ties the policy's own action is preferred, since the others may never end.
        nudge = 1e-3 * float((weights * stakes).sum()) or 1.0
        costs = [x + nudge * stage.is_other for x, stage in zip(costs, self._stages, strict=True)]
        cases, chances = sampled((weights * (stakes + nudge)).ravel(), _CASES)
        return search_of(self._stages, costs, cases, weights.ravel()[cases] / chances, known)

    def tried(self, rules: DecisionList) -> Trial:
        if rules not in self._trials:
            self._trials[rules] = self._evaluated(rules)
        return self._trials[rules]

    def _evaluated(self, rules: DecisionList) -> Trial:
        solution, policy = self._solution, self._policy(rules)
        if self._steps is None and policy.pair_weights.equals(solution.policy.pair_weights):
            value = replace(solution, policy=policy, is_optimal=False)  # the bounds hold for it
        else:
            warm = {"warm_start": solution.values} if _takes_warm_start(solution) else {}
            try:
                value = evaluate(solution.model, policy, solution.objective, **self._options | warm)
            except NotConverged as error:  # its bounds are true all the same
                if (value := error.solution) is None:
                    raise
        gaps, used = _gaps(solution, value), np.flatnonzero(self._start)
        weights, (middle, lower, upper) = self._start[used], (x[used] for x in gaps)
        least, most = max(weighted_mean(lower, weights, -1), 0.0), weighted_mean(upper, weights, 1)
        loss = Estimate(min(max(weighted_mean(middle, weights, 0), least), most), least, most)
        is_exact = solution.converged and value.converged and not gaps[1].any()
        endless = float(weights[np.isinf(middle)].sum())
        rank = (
            endless,
            float((weights * middle)[np.isfinite(middle)].sum()) * bool(least),
            len(rules),
        )
        return Trial(rules, value, loss, is_exact, rank)

    def _policy(self, rules: DecisionList) -> Policy:
        solution, clock = self._solution, self._variables.clock
        at_step = partial(_weights_at, solution, self._variables, rules)
        has_clock = any(x.feature == clock for rule in rules for x in rule.conditions)
        if self._steps and (has_clock or isinstance(solution.model, ByStep)):
            return Policy.from_steps(solution.model, self._steps, at_step(0), at_step)
        return Policy.from_weights(solution.model, at_step(0))

    def finished(self, trial: Trial) -> Rules:
        hindered = np.zeros(len(trial.rules), np.bool_)
        for stage in self._stages:
            hindered |= [x.is_hindered for x in stage.chooser.decide(trial.rules, stage.states)]
        found = trial.value, trial.loss, trial.is_exact, trial.rules
        return Rules(*found, self._variables, hindered.tolist())


def _some(mask: Mask, count: int) -> Any:
    """The flat positions of so many of the marked, with the first and the last."""
    places = np.flatnonzero(mask)
    if len(places) <= count:
        return places
    drawn = np.random.default_rng(0).integers(len(places), size=count)
    return places[np.union1d(drawn, [0, len(places) - 1])]


def _weights_at(
    solution: Solution, variables: Variables, rules: DecisionList, step: int
) -> PolicyWeights:
    chooser = chooser_at(solution, variables, step)
    states = np.flatnonzero(np.diff(chooser.model.pairs.first_pair) > 1)
    return PolicyWeights.deterministic(chooser.follow(rules, states))


def _takes_warm_start(solution: Solution) -> bool:
    return solution.objective.is_contraction and not solution.model.is_timed


def _gaps(best: Solution, kept: Solution) -> tuple[Floats, Floats, Floats]:
    """Each state's loss and its bounds. Equal infinities lose nothing."""
    high, low = (kept, best) if best.minimize else (best, kept)
    with np.errstate(invalid="ignore", over="ignore"):
        ends = high.values - low.values, high.lower - low.upper, high.upper - low.lower
    middle, lower, upper = (np.fmax(x, 0) for x in ends)
    slack = 2 * np.finfo(float).eps  # for the rounding of the difference
    return middle, lower * (1 - slack), upper * (1 + slack)
