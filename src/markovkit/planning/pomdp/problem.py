"""A POMDP and an objective as numbers to maximise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markovkit.bounds.pomdp.dynamics import Distributions, Dynamics, Rounding
from markovkit.errors import ModelError
from markovkit.models.objectives import Discounted, Horizon
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, Offsets, gather_ranges
from markovkit.numerics.double_double import ROUNDOFF
from markovkit.planning.horizon.driver import final_values
from markovkit.planning.query import Query

LONG_HORIZON = "Take fewer steps, or solve with mk.Discounted(0.95) (--discount)"
_MOST_STEPS = 1_000
_MOST_UNROLLED = 20_000_000  # transitions and emissions, over all steps


@dataclass(frozen=True, eq=False)
class BeliefProblem:
    """Under a `Horizon` the step is part of the state, so one search serves both objectives."""

    model: POMDP
    query: Query
    objective: Discounted | Horizon

    @property
    def steps(self) -> int | None:
        return self.objective.step_limit

    @cached_property
    def pair_of(self) -> Offsets:
        """The pair of each [action, state]. A terminal state's only pair stands for all."""
        mdp = self.model.mdp
        return mdp.pairs.first_pair[:-1] + np.outer(np.arange(len(mdp.actions)), ~mdp.terminal)

    @cached_property
    def dynamics(self) -> Dynamics:
        model, pairs, emissions = self.model, self.model.mdp.pairs, self.model.emissions
        discount = self.objective.discount_or(model.discount)
        first, _, targets, probabilities = pairs.transitions(self.pair_of.ravel())
        dynamics = Dynamics(
            self.query.whole.rewards.high[self.pair_of],
            Distributions.of(first, targets, probabilities),
            Distributions.of(emissions.first, emissions.observations, emissions.probabilities),
            len(model.observations),
            float(discount),
            1 / (1 - discount) if discount < 1 else np.inf,
        )
        if not isinstance(self.objective, Horizon):
            return dynamics
        final = final_values(self.query, self.objective)
        return _unrolled(dynamics, self.objective.step_limit or 0, final)

    def embedded(self, belief: Floats) -> Floats:
        """A belief at the first step, over the states of `dynamics`."""
        return np.pad(belief, (0, self.dynamics.rewards.shape[1] - len(belief)))

    @cached_property
    def rounding(self) -> Rounding:
        lost = self.query.whole.rewards.cancellation_error()
        if (seen := self.model.sighting_rewards) is not None:
            # The MDP holds their rounded means, in which gains and losses may have cancelled.
            ((weight, _),) = self.model.mdp.reward(self.query.options.reward).terms()
            cancelled = abs(weight) * min(seen.max(initial=0.0), -seen.min(initial=0.0))
            lost += 8 * (self.dynamics.emissions.longest() + 2) * ROUNDOFF * cancelled
        return Rounding.of(self.dynamics, len(self.model.states), lost)


def _unrolled(dynamics: Dynamics, steps: int, final: Floats) -> Dynamics:
    """A copy of the states for each step, and a last one that pays `final` and ends."""
    (n_actions, n), transitions, emissions = (
        dynamics.rewards.shape,
        dynamics.transitions,
        dynamics.emissions,
    )
    most = min(_MOST_STEPS, _MOST_UNROLLED // (len(transitions.items) + len(emissions.items)))
    if steps > most:
        raise ModelError(
            f"A horizon of {steps:,} steps is too long for this POMDP, whose limit is {most:,}. "
            f"{LONG_HORIZON}."
        )
    action, step, state = np.indices((n_actions, steps + 1, n), np.int32).reshape(3, -1)
    rows = action * n + state
    # The last copy takes an empty row, which is added after the others.
    padded = np.append(transitions.first, transitions.first[-1])
    outcomes, first = gather_ranges(padded, np.where(step < steps, rows, n_actions * n))
    targets = transitions.items[outcomes] + np.repeat((step + 1) * n, np.diff(first))
    seen, first_seen = gather_ranges(emissions.first, rows)
    return dynamics._replace(
        rewards=np.hstack([np.tile(dynamics.rewards, steps), np.tile(final, (n_actions, 1))]),
        transitions=Distributions.of(first, targets, transitions.probabilities[outcomes]),
        emissions=Distributions.of(
            first_seen, emissions.items[seen], emissions.probabilities[seen]
        ),
        horizon=min(dynamics.horizon, steps + 1.0),
    )
