"""What a solution's policy does from the start: the total of each reward, and its occupancy."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from markovkit.bounds.timed import Timed, force_of_interest
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.objectives import Horizon, Objective
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Mask, frozen, row_indices
from markovkit.numerics.double_double import group_sums
from markovkit.options import Options
from markovkit.planning.query import Query
from markovkit.planning.solution import Estimate, NotConverged, Solution
from markovkit.planning.tradeoffs.limits import ratio_of, unknown
from markovkit.planning.tradeoffs.programme import in_steps
from markovkit.planning.tradeoffs.visits import (
    Equations,
    chain_of,
    ended,
    long_run,
    push,
    reachable,
    recurrent_classes,
)

Solve = Callable[[Query], Solution]
_MOST_STEPS = 1_000_000


def start_of(model: Model, what: str) -> Floats:
    if model.start is None:
        raise ModelError(
            f"{what} from the start, and the model has none. Give it start= (--start)."
        )
    return model.start


def without_final(objective: Objective) -> Objective:
    """`final` is in the units of the reward that is solved for, and part of no named reward."""
    return replace(objective, final=None) if isinstance(objective, Horizon) else objective


@dataclass(frozen=True)
class Ledger:
    """The accuracy that a solution was asked for, and the means to evaluate its policy."""

    solve: Solve
    effort: dict[str, Any]
    asked: Options
    is_uncertain: bool = False

    @classmethod
    def of(cls, query: Query, solve: Solve) -> "Ledger":
        effort = {x: getattr(query.options, x) for x in ("rtol", "atol", "seconds", "threads")}
        return cls(solve, effort, query.options, bool(query.uncertainty))

    def _start(self, solution: Solution, what: str) -> Floats:
        if self.is_uncertain:
            raise ModelError(
                f"Under uncertainty, {what.lower()} by chances that nature picks. Ask it of "
                "mk.evaluate(solution.nature, solution.policy, solution.objective), or of the "
                "model that --nature writes."
            )
        if solution.model._local_states is not None:
            solution.model._require_all_rows()
        return start_of(solution.model, what)

    def totals(self, solution: Solution) -> "RewardTotals":
        self._start(solution, "Totals are counted")
        if solution.objective.is_probability:
            raise ModelError(
                "Reach counts no rewards, so it has no totals. Evaluate the policy for "
                "CostToReach, Total or Horizon."
            )
        return RewardTotals(self, solution.policy, solution.objective, dict(solution._totals))

    def total(self, policy: Policy, objective: Objective, name: str) -> Estimate:
        options = Options(reward=name, **self.effort)
        found = self.solve(Query(policy.model, without_final(objective), policy, options))
        if not found.converged and options.seconds is None:
            raise NotConverged(
                f"The bounds on the total of {name!r} stopped short of the accuracy asked for. "
                "Raise rtol or atol. They are true, and stand in this error's .solution.",
                found,
            )
        assert found.start is not None
        return found.start

    def occupancy(self, solution: Solution, table: Floats) -> Floats:
        """Fills in the table of zeros."""
        model, objective = solution.model, solution.objective
        start = self._start(solution, "The occupancy is counted")
        is_over = np.zeros(len(start), np.bool_)
        for states in objective.stops_at:
            is_over |= model.select(states)
        visited = _in_all if objective.time_limit is None else _by_step
        for step, pairs, amounts in visited(solution.policy, objective, start, is_over):
            states = np.searchsorted(step.pairs.first_pair, pairs, "right") - 1
            table[states, step.action_of_pair[pairs]] += (
                amounts * ~(is_over | step.terminal)[states]
            )
        return table


class RewardTotals(Mapping[str, Estimate]):
    """By name, each worked out when first asked for. "a/b" gives the ratio of two."""

    def __init__(
        self, ledger: Ledger, policy: Policy, objective: Objective, known: dict[str, Estimate]
    ) -> None:
        self._ledger, self._terms, self._known = ledger, (policy, objective), known
        self._model = policy.model

    def __getitem__(self, name: str) -> Estimate:
        if (ratio := ratio_of(self._model, name)) is not None:
            return _divided(name, self[ratio[0]], self[ratio[1]])
        if name not in self:
            raise KeyError(unknown(self._model, name))
        if name not in self._known:
            self._known[name] = self._ledger.total(*self._terms, name)
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._model.rewards

    def __iter__(self) -> Iterator[str]:
        return iter(self._model.rewards)

    def __len__(self) -> int:
        return len(self._model.rewards)

    def __repr__(self) -> str:
        return repr(dict(self))


def _divided(name: str, above: Estimate, below: Estimate) -> Estimate:
    if not (below.lower > 0 and math.isfinite(below.upper)):
        raise ModelError(
            f"{name!r} has no value, since it divides by a total of {below.value:.3g}."
        )
    ends = [a / b for a in above[1:] for b in below[1:]]
    lower, upper = math.nextafter(min(ends), -math.inf), math.nextafter(max(ends), math.inf)
    return Estimate(above.value / below.value, lower, upper)


def _by_step(
    policy: Policy, objective: Objective, start: Floats, is_over: Mask
) -> Iterator[tuple[Model, Any, Floats]]:
    model, steps, here = policy.model, objective.step_limit or 0, start
    if not isinstance(model, ByStep):
        model._require_steps("The occupancy within a limit of time")
    discount = objective.discount_or(model.discount)
    if 0 < discount < 1:  # after so many, nothing is left
        steps = min(steps, 1 + int(math.log(1e-17) / math.log(discount)))
    if steps > _MOST_STEPS:
        raise ModelError(
            f"The occupancy is followed for up to {_MOST_STEPS:,} steps. Use Average or a discount."
        )
    for step in range(steps):
        now = model.at(step) if isinstance(model, ByStep) else model
        offsets, pairs, weights = policy._weights_at(step)
        amounts, here = weights * (here * ~is_over)[row_indices(offsets)], np.zeros(len(start))
        push(now.pairs, frozen(pairs, np.int32), discount * amounts, here)
        yield now, pairs, amounts


def _in_all(
    policy: Policy, objective: Objective, start: Floats, is_over: Mask
) -> Iterator[tuple[Model, Any, Floats]]:
    model, mixture, options = policy.model, policy.pair_weights, Options()
    if model.is_timed and objective.is_per_step:
        mixture = Timed(model).by_time(mixture)
    owner, used, weights = row_indices(mixture.offsets), mixture.pairs, mixture.weights
    pairs, discount = in_steps(model, objective, Reward()).pairs, objective.discount_or(None)
    if extra := pairs.n_states - len(start):
        mixture = Timed(model).with_end(mixture)
    chain = ended(chain_of(pairs, mixture), np.pad(is_over, (0, extra)))
    start = np.pad(start, (0, extra))
    if objective.is_per_step:
        yield model, used, weights * long_run(chain, start, options).staying[owner]
        return
    if discount == 1:
        is_endless = recurrent_classes(chain) >= 0
        if (found := is_endless & reachable(chain, np.ones(len(start), np.bool_), start > 0)).any():
            raise ModelError(
                f"The policy may visit state {model.states[int(found.argmax())]!r} for ever, so "
                "the occupancy is infinite. Use a discount, a horizon or Average (--average)."
            )
        chain = ended(chain, is_endless)
    amounts = weights * Equations(chain, 1.0 if extra else discount, options).visits(start)[owner]
    if model.rates is not None:  # from jumps to time
        leaving = group_sums(model.pairs.first_outcome, model.rates).high[model.pairs.row_of_pair]
        leaving = leaving[used] + float(force_of_interest(discount))
        amounts = np.divide(amounts, leaving, out=np.zeros(len(used)), where=leaving > 0)
    yield model, used, amounts
