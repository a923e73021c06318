"""A log and an objective, as one sum to maximise that ends in some states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.estimator import final_rewards
from markovkit.estimation.fit import Fit
from markovkit.estimation.hidden.fit import HiddenFit
from markovkit.estimation.log import UNKNOWN
from markovkit.estimation.rates.results import RateFit
from markovkit.models.build.coerce import select_states, start_distribution
from markovkit.models.objectives import Objective, default_objective
from markovkit.numerics.arrays import Floats, Indices, Mask, row_indices

FEWEST_EPISODES = 30  # to resample; fewer are cut into stretches
_STRETCHES, _MOST_UNITS, _MOST_STEPS = 200, 2000, 100_000_000
_LONGEST_HORIZON, _MOST_VALUES = 100_000, 50_000_000


@dataclass(frozen=True, eq=False)
class OfflineProblem:
    fit: Fit
    objective: Objective
    sign: float  # -1 where the user minimises
    discount: float
    steps: int | None  # of a horizon
    stops: Mask  # of each state
    final: Floats  # what each is worth if the sum stops there
    reward: Floats  # of each row of the log
    start: Floats
    n_starts: float  # the episodes that `start` was estimated from; inf if it was given

    @classmethod
    def of(cls, fit: Any, objective: Any, minimize: bool | None, start: Any) -> "OfflineProblem":
        if isinstance(fit, RateFit | HiddenFit):
            fit.refuse("Judging decisions, as improve and appraise do,")
        if not isinstance(fit, Fit):
            raise ModelError(f"Expected a fit, not {fit!r:.60}. Make one with mk.fit(log).")
        fit.behaviour  # noqa: B018  (refuses a log without actions)
        objective = default_objective(fit.discount) if objective is None else objective
        objective, log = _checked_objective(objective), fit.lifted
        if log.sampling_weight is not None:
            raise ModelError(
                "Decisions are not judged from rows with sampling weights. Give whole counts, or "
                "name that column under ignore= (--ignore) in place of weight= or count=."
            )
        discount, steps = objective.discount_or(fit.discount), _checked_steps(fit, objective)
        stops, final, reward = _terms(fit, objective, discount)
        if discount == 1 and steps is None and not stops.any():
            raise ModelError(
                "No episode is known to end, so there is no total. Say where they end with "
                "terminal=, terminated= or ended_before= (--terminal, --terminated, --ended, "
                "--ended-before), or give a discount."
            )
        if minimize is None:
            minimize = log.costs if objective.minimizes is None else objective.minimizes
        sign = -1.0 if minimize else 1.0
        if start is not None:
            weights, n_starts = start_distribution(start, log.states, {}), np.inf
        else:
            seen = fit.counts.departures if log.start is None else log.start
            weights, n_starts = seen / seen.sum(), float(seen.sum())
        final, reward = sign * final, sign * reward
        return cls(fit, objective, sign, discount, steps, stops, final, reward, weights, n_starts)

    @property
    def is_total(self) -> bool:
        """Whether nothing but an ending bounds the sum."""
        return self.discount == 1 and self.steps is None

    @property
    def horizon(self) -> float:
        """The sum of 1 a step, if nothing ends."""
        steps = np.inf if self.steps is None else self.steps
        return steps if self.discount == 1 else (1 - self.discount**steps) / (1 - self.discount)

    @cached_property
    def cell(self) -> Indices:
        """Where each row was counted; -1 if it is no step, or one after the sum has stopped."""
        log = self.fit.lifted
        return np.where(self.stops[log.state], np.int32(-1), self.fit.counts.cells_of(log))

    @cached_property
    def pair_of_cell(self) -> Indices:
        return self.fit.counts.tally.rows()

    def resampling_units(self, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """The rows of all steps, and for each its unit: what is kept together when resampling.

        Units are episodes in random order, in groups if there are very many. Stretches of a long
        episode serve as well, since given its state and action each outcome is independent.
        """
        log, rows = self.fit.lifted, np.flatnonzero(self.cell >= 0).astype(np.int32)
        if not len(rows):
            raise ModelError("Every step of the log comes after the end. Check the goal and ends.")
        if log.start is None:  # steps in no order are put in one, whatever the file's was
            rows = rows[np.lexsort((self.reward[rows], self.cell[rows]))]
        if log.weight is not None:
            if log.weight[rows].sum() > _MOST_STEPS:
                raise ModelError(f"The counts add up to over {_MOST_STEPS:,} steps. Use a sample.")
            rows = np.repeat(rows, log.weight[rows])
        if log.weight is not None or log.start is None:
            part = np.arange(len(rows), dtype=np.int32)
        elif len(log.first_row) > FEWEST_EPISODES:
            part = row_indices(log.first_row)[rows]
        else:
            part = np.arange(len(rows), dtype=np.int32) // max(len(rows) // _STRETCHES, 1)
        return rows, random_units(int(part[-1]) + 1, rng)[part]

    def in_users_sign(self, value: float, lower: float, upper: float) -> tuple[float, float, float]:
        low, high = sorted(self.sign * float(end) + 0.0 for end in (lower, upper))
        return self.sign * float(value) + 0.0, low, high


def random_units(count: int, rng: np.random.Generator) -> Indices:
    """Deal items at random into few enough units to resample quickly."""
    return (rng.permutation(count) % _MOST_UNITS).astype(np.int32)


def _checked_objective(objective: Any) -> Objective:
    if isinstance(objective, Objective):
        has_deadline = objective.is_probability and objective.step_limit is not None
        if not (objective.is_per_step or has_deadline):
            return objective
    unfit = f"{objective!r:.60} cannot be judged from a log"
    raise ModelError(
        f"{'No objective is given' if objective is None else unfit}. Use "
        "mk.Discounted(0.99) (--discount), Total() (--total), CostToReach(goal) (--cost-to-reach) "
        "or Reach(goal) (--reach) without a limit on the steps."
    )


def _checked_steps(fit: Fit, objective: Objective) -> int | None:
    if getattr(objective, "final", None) is not None:
        raise ModelError("A horizon is judged from a log without final=. Leave it out.")
    most = min(_LONGEST_HORIZON, _MOST_VALUES // len(fit.states))
    if (objective.step_limit or 0) > most:
        raise ModelError(f"This log can judge up to {most:,} steps. Use Discounted or Total.")
    return objective.step_limit


def _terms(fit: Fit, objective: Objective, discount: float) -> tuple[Mask, Floats, Floats]:
    """Where the sum stops, what those states are worth, and what each row earns."""
    log = fit.lifted
    if objective.stops_at:
        goal, *avoid = (select_states(which, log.states, {}) for which in objective.stops_at)
        if objective.is_probability:
            stops = np.any([log.terminal, goal, *avoid], axis=0)
            return stops, goal.astype(np.float64), np.zeros(len(log.state))
        if len(missed := np.flatnonzero(log.terminal & ~goal)):
            raise ModelError(
                f"Episodes end in {log.states.listing(missed)}, short of the goal, which costs "
                "infinitely much. Count that as a goal, or use Reach (--reach) or Total (--total)."
            )
        costs = np.ones(len(log.state)) if log.reward is None else np.nan_to_num(log.reward)
        return goal, np.zeros(len(goal)), costs
    if log.reward is None:
        raise ModelError(
            "The log has no rewards. Name their column with reward= or cost= (--reward, --cost), "
            "or ask for a goal with Reach (--reach) or CostToReach (--cost-to-reach)."
        )
    final, reward = final_rewards(log, log.reward), np.nan_to_num(log.reward)
    # Luck in what a terminal state pays belongs to the step that led there.
    ends = np.flatnonzero(log.terminal[log.next_state[:-1]] & (log.next_state[:-1] != UNKNOWN))
    ends = ends[~log.begins()[ends + 1]]
    reward[ends] += discount * np.nan_to_num(log.reward[ends + 1] - final[log.state[ends + 1]])
    return log.terminal, final, reward
