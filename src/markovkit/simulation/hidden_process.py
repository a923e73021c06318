"""A POMDP and a policy that does not see its state, ready to run episodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, frozen, offsets_from
from markovkit.numerics.rollouts import Tape, bursts
from markovkit.numerics.sampling import alias_table
from markovkit.numerics.workers import split
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.simulation.hidden_walks import Minds, Plans, Senses, walk_hidden
from markovkit.simulation.process import Process, checked_limit
from markovkit.simulation.settings import SamplingOptions

_WORK_OF_A_STEP = 10  # in transitions read; it only decides whether threads are woken


def process_of(model: Model | POMDP, policy: Any, options: SamplingOptions) -> Process:
    if not isinstance(model, POMDP):
        if isinstance(policy, BeliefPolicy):
            raise ModelError("This policy acts on beliefs. Simulate its POMDP, policy.model.")
        return Process.of(model, policy, options)
    plan = None
    if isinstance(policy, BeliefPolicy):
        plan, policy = fitted(policy, model), "uniform"  # it may take any action
    elif not (policy is None or policy in model.actions or _is_uniform(policy)):
        raise ModelError(
            f"The state of a POMDP is hidden, so {policy!r:.60} cannot be followed. Give the "
            "policy of its solution, one action's name, or 'uniform'."
        )
    seen = Process.of(model.mdp, policy, options)
    return HiddenProcess(seen.model, seen.policy, seen.start, seen.reward, options, model, plan)


def fitted(policy: BeliefPolicy, model: POMDP) -> BeliefPolicy:
    if policy.model.states != model.states or policy.model.actions != model.actions:
        raise ModelError(
            f"This policy is for {policy.model!r}, whose states or actions differ from this "
            "model's. Solve this one, and give its policy."
        )
    return policy


def _is_uniform(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "uniform"


@dataclass(frozen=True, eq=False)
class HiddenProcess(Process):
    pomdp: POMDP
    plan: BeliefPolicy | None  # or else `policy`, which is the same in every state

    def asked(self, steps: Any) -> int | None:
        return checked_limit(self.plan, steps)

    def limit(self, steps: Any) -> int:
        if (limit := self.asked(steps)) is None:
            raise ModelError("Say how long to run a POMDP's episodes with steps= (--steps).")
        return limit

    @property
    def outcome_rewards(self) -> Floats:
        if (rewards := self.pomdp.sighting_rewards) is None:
            return self.world.outcome_rewards
        first = self.pomdp.first_sighting[:-1]
        return np.column_stack([end.reduceat(rewards, first) for end in (np.minimum, np.maximum)])

    def _bursts(
        self, walkers: Any, limit: int | None, discount: float, tape: Tape
    ) -> Iterator[int]:
        until, count = self.limit(limit), len(walkers)
        work = _WORK_OF_A_STEP * until * count
        blocks = split(np.arange(count + 1), self.options.get("threads"), work)
        minds = Minds.of([end for _, end in blocks], self._plans)
        fixed = self.world, self._senses, self._chooser, self._plans
        return bursts(walk_hidden, blocks, *fixed, minds, walkers, tape, until, discount)

    @cached_property
    def _senses(self) -> Senses:
        emissions, rewards = self.pomdp.emissions, self.pomdp.sighting_rewards
        first, observations, chances = emissions
        return Senses(
            *emissions,
            alias_table(first, chances, observations, self.options.get("threads")),
            frozen(() if rewards is None else self.pomdp.first_sighting, np.int64),
            frozen(() if rewards is None else rewards, np.float64),
        )

    @cached_property
    def _plans(self) -> Plans:
        stages = [] if self.plan is None else list(map(self.plan.at, range(self.plan.horizon or 1)))
        values = [-stage.vectors.T if stage.minimize else stage.vectors.T for stage in stages]
        actions = [stage.actions for stage in stages]
        states = np.flatnonzero(self.start)
        return Plans(
            offsets_from(np.fromiter(map(len, actions), np.int64)),
            frozen(np.hstack(values) if stages else np.empty((0, 0)), np.float64),
            frozen(np.hstack(actions) if stages else (), np.int32),
            frozen(states, np.int32),
            frozen(self.start[states], np.float64),
        )
