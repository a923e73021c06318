"""The edge between a user's model and the solvers, which only maximise and know no names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from markovkit.bounds.nature import Nature
from markovkit.bounds.nonlinear import NonlinearProblem
from markovkit.bounds.problem import Problem, stored_row
from markovkit.bounds.timed import Timed
from markovkit.bounds.tolerance import Bounds, Check
from markovkit.errors import ModelError
from markovkit.models.build.coerce import number_per_state
from markovkit.models.model import Model
from markovkit.models.objectives import Objective
from markovkit.models.policy import Policy
from markovkit.models.rewards import LARGEST_REWARD, Reward
from markovkit.models.uncertainty import Ambiguity, Uncertainty, ambiguity_of, uncertainty_of
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.double_double import DoubleDouble, flushes
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import own_rows
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.numerics.read_only import made, read_only
from markovkit.options import Options
from markovkit.planning.solution import Iterate, Solution


@dataclass(frozen=True, eq=False)
class Query:
    """An objective, asked of a model's best policy or of the one given."""

    model: Model
    objective: Objective
    policy: Policy | None
    options: Options
    # What an objective may put in place of the model's own.
    reward_override: DoubleDouble | None = None
    held: Mask | None = None  # states that are never left
    first_step: int = 0  # where the model is one step of a longer one

    @property
    def minimize(self) -> bool:
        default = self.model.costs if self.objective.minimizes is None else self.objective.minimizes
        return default if self.options.minimize is None else bool(self.options.minimize)

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        return uncertainty_of(self.model, self.options.uncertainty)

    @cached_property
    def ambiguity(self) -> Ambiguity:
        assert self.uncertainty is not None
        return ambiguity_of(self.model, self.uncertainty)

    @property
    def is_linear(self) -> bool:
        return not (self.uncertainty or self.options.temperature or self.options.risk_aversion)

    def nominal(self) -> "Query":
        """The plain question that is nearest, to be answered roughly as a first guess."""
        options = self.options.by_default()
        options.uncertainty = options.temperature = options.risk_aversion = options.atol = None
        options.rtol, options.progress = 1e-2, None
        return replace(self, model=self.model.middle(), options=options)

    def signed(self, numbers: Floats) -> Floats:
        """From the user's sign to the solvers', or back."""
        return 0.0 - numbers if self.minimize else numbers

    @cached_property
    def whole(self) -> Problem:
        """The model with all its choices."""
        if self.model.is_timed:
            return self._by_jumps()
        if not self.is_linear:
            return self._nonlinear()
        pairs, rewards, comm = (
            self._holding(self.model.pairs),
            self.reward_override,
            self.options.comm,
        )
        source = None
        if rewards is None:
            reward = self.model.reward(self.options.reward)
            if not comm.is_serial:
                pairs, outcomes = own_rows(pairs, comm)
                reward = reward.take(slice(None), outcomes)
            rewards = comm.allgather_by_pair(reward.expected(pairs), pairs.first_pair)
            source = partial(stored_row, pairs, reward, -1 if self.minimize else 1)
        return Problem(pairs, rewards.negated() if self.minimize else rewards, None, comm, source)

    def _holding(self, pairs: Pairs) -> Pairs:
        return pairs if self.held is None else holding(pairs, self.held)

    def _nonlinear(self) -> Problem:
        model, options, nature = self.model, self.options, None
        if self.uncertainty is not None:
            model, side = self.ambiguity.model, -1.0 if self.uncertainty.optimistic else 1.0
            nature = Nature.of(self.ambiguity, side)
        pairs = self._holding(model.pairs)
        if nature is not None and (held := pairs.n_rows - model.pairs.n_rows):
            nature = nature.with_rows(np.ones(held), held)
        own = self.reward_override
        return NonlinearProblem.of(
            pairs,
            model.reward(options.reward) if own is None else Reward(of_pair=own.high),
            -1 if self.minimize else 1,
            nature=nature,
            temperature=float(options.temperature or 0),
            aversion=float(options.risk_aversion or 0),
            first_step=self.first_step,
        )

    def _by_jumps(self) -> Problem:
        """An objective's own rewards are for each unit of time."""
        timed, own = Timed(self.model), self.reward_override
        if own is None:
            reward = timed.model.reward(self.options.reward)
        else:
            reward = Reward(of_pair=own.high * (1 if timed.has_rates else timed.mean_stays()))
        return timed.problem(reward, -1 if self.minimize else 1)

    def problem(self) -> Problem:
        """What is left to solve once the policy, if there is one, has chosen."""
        return self.whole if self.policy is None else self.whole.under(self.fixed_weights())

    def fixed_weights(self) -> PolicyWeights:
        assert self.policy is not None
        if self.policy.horizon is not None:
            raise ModelError(
                f"This policy changes with the step and ends after {self.policy.horizon:,}. "
                "Give the objective a limit (--horizon, --within), or evaluate policy.at(step)."
            )
        model, mixture = self.model, self.policy.pair_weights
        if model.rates is not None and not mixture.is_deterministic:
            drawn = mixture.pairs[mixture.weights < 1]
            if len(idle := drawn[model._idle_pairs()[drawn]]):
                state = model.states[model.pairs.state_of_pair()[idle[0]]]
                raise ModelError(
                    f"In state {state!r} the policy may draw an action whose rates are all 0, and "
                    "would never draw again. Take that action always or never."
                )
        return mixture

    def pair_values(
        self, discount: float, ends: Mask | None, later: Solution, step: int = 0
    ) -> Floats:
        """What each pair earns with a solution after it. At the `ends` no pair changes anything."""
        self.model._require_all_rows()
        pairs, ahead = self.model.pairs, self.signed(later.values)
        if (whole := self.whole).is_linear:  # on a rank it has only the own rows
            whole = replace(whole, pairs=self._holding(pairs))
        values = whole.pair_values(ahead, discount, step)
        if ends is not None:
            owner = pairs.state_of_pair()
            values = np.where(ends[owner], ahead[owner], values)
        return self.signed(values)

    def picked(self, discount: float, later: Solution) -> Model:
        """The model with nature's reply to a solution after the step."""
        whole = replace(self, held=None).whole if self.held is not None else self.whole
        assert isinstance(whole, NonlinearProblem)
        chances = whole.bellman(discount, None).chances(self.signed(later.values))
        return self.ambiguity.with_chances(chances)

    def given_values(self, given: Any, keyword: str, remedy: str) -> Floats:
        """A value for each state, from the user's form and sign to the solvers'."""
        states = self.model.states
        values = number_per_state(given, states, keyword)
        if len(bad := np.flatnonzero(~(np.abs(values) <= LARGEST_REWARD))):
            raise ModelError(
                f"{keyword} gives state {states[bad[0]]!r} the value {values[bad[0]]}. {remedy}"
            )
        return self.signed(values)

    def naming(self, states: Mask) -> str:
        """These states in a message."""
        positions = np.flatnonzero(states)
        return f"state{'s' * (len(positions) > 1)} {self.model.states.listing(positions)}"

    def solution(
        self,
        check: Check,
        pair_values: Callable[[Solution], Floats],
        *,
        objective: Objective | None = None,
        policy: Policy | None = None,
        **details: Any,
    ) -> Solution:
        """The checked bounds in the user's terms. `details` are further fields of `Solution`."""
        values, lower, upper = map(read_only, self._in_users_sign(check.bounds))
        fields = {
            "model": self.model,
            "objective": objective or self.objective,
            "values": values,
            "lower": lower,
            "upper": upper,
            "policy": self._policy(check.bounds, check.mixture) if policy is None else policy,
            "converged": check.converged,
            "is_optimal": self.policy is None,
            "minimize": self.minimize,
            "method": self.options.method or "auto",
            "rounds": self.options.reached.rounds,
            "_pair_values": pair_values,
            "_worst": check.worst,
            "trace": self.options.trace.finish(),
        }
        return made(Solution, fields | details)

    def iterate(self, step: int, bounds: Bounds, mixture: PolicyWeights | None) -> Iterate:
        values, lower, upper = self._in_users_sign(bounds)
        return Iterate(step, values.copy(), lower, upper, self._policy(bounds, mixture))

    def _in_users_sign(self, bounds: Bounds) -> tuple[Floats, Floats, Floats]:
        if not self.minimize:
            return bounds[:3]
        return self.signed(bounds.values), self.signed(bounds.upper), self.signed(bounds.lower)

    def _policy(self, bounds: Bounds, mixture: PolicyWeights | None) -> Policy:
        if self.policy is not None:
            return self.policy
        mixture = mixture or PolicyWeights.deterministic(bounds.choices)
        return Policy.from_weights(self.model, mixture)


def holding(pairs: Pairs, ends: Mask) -> Pairs:
    """The same pairs, but those of the ends stay where they are, at each step of a stack too."""
    states = np.tile(ends, pairs.n_states // len(ends))
    held, owner = np.flatnonzero(states), pairs.state_of_pair()
    own_row = len(pairs.first_outcome) - 2 + np.cumsum(states)
    shifts = pairs.shift_of_pair
    return Pairs.of(
        np.append(pairs.first_outcome, pairs.n_outcomes + 1 + np.arange(len(held))),
        np.append(pairs.targets, held % len(ends)),
        np.append(pairs.probabilities, np.ones(len(held))),
        first_pair=pairs.first_pair,
        row_of_pair=np.where(states[owner], own_row[owner], pairs.row_of_pair),
        shift_of_pair=None if shifts is None else shifts * ~states[owner],
    )


def refuse_subnormals(model: Model) -> None:
    """Where the processor reads them as 0, a rare move or a small reward would vanish."""
    if not flushes():
        return
    rewards = (part for reward in model.rewards.values() for part in reward.parts().values())
    for numbers in (model.pairs.probabilities, *rewards):
        if ((numbers == 0) & (numbers.view(np.int64) << 1 != 0)).any():
            raise ModelError(
                "The model holds numbers below 2.3e-308, which this process now takes for 0: a "
                "library built with -ffast-math has been loaded. Solve it before loading that."
            )
