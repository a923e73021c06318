"""A model, a policy and a start, ready to run episodes; and the checks on what sampling takes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

import numpy as np

from markovkit.checks import MAX_STEPS, checked_count, checked_steps
from markovkit.errors import ModelError, note
from markovkit.models.build.coerce import start_distribution
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Mask, frozen
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.memory import installed_memory
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.numerics.random import Words, outcome_table
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.simulation.rollouts import (
    PolicySampler,
    Segment,
    Trajectories,
    TransitionSampler,
    advance,
    reset_rollouts,
)
from markovkit.simulation.time_parallel import advance_time_parallel

_BYTES_PER_EPISODE = 100
_TYPICAL_LENGTH = 100  # of an episode that may end; it only decides whether threads are woken
_NO_CHOICES = PolicySampler.of(PolicyWeights.deterministic(np.empty(0, np.int32)))
_TABLES: WeakKeyDictionary[Model, Words] = WeakKeyDictionary()


class SamplingOptions(TypedDict, total=False):
    """`simulate` says what they mean."""

    start: Any
    reward: str | Mapping[str, float] | None
    threads: int | None
    progress: Callable[[int], None] | None


@dataclass(frozen=True, eq=False)
class Process:
    model: Model
    policy: Policy | None
    start: Floats
    reward: Reward
    options: SamplingOptions

    @classmethod
    def of(cls, model: Model, policy: Any, options: SamplingOptions) -> "Process":
        policy, name = checked_policy(model, policy), options.get("reward")
        if (threads := options.get("threads")) is not None:
            options["threads"] = checked_count(threads, "threads= (--threads)")
        reward = model.reward(name) if model.rewards or name is not None else Reward()
        return cls(model, policy, start_of(model, options.get("start")), reward, options)

    @cached_property
    def sampler(self) -> TransitionSampler:
        return sampler_of(self.model, self.reward, self.options.get("threads"))

    @cached_property
    def used_pairs(self) -> Mask:
        """The pairs that the policy may take. One that changes with the step may take any."""
        pairs = self.model.pairs
        if self.policy is None or self.policy.horizon is not None:
            return np.ones(pairs.n_pairs, np.bool_)
        return np.bincount(self.policy.pair_weights.pairs, minlength=pairs.n_pairs) > 0

    @cached_property
    def endless(self) -> Mask:
        """The states from which an episode may go on for ever."""
        terminal = self.model.terminal
        if not terminal.any():
            return ~terminal
        pairs, used = self.model.pairs, np.flatnonzero(self.used_pairs)
        graph = Graph(pairs.select(used, np.searchsorted(used, pairs.first_pair)))
        allowed = ~graph.pairs_of(terminal)
        return graph.can_reach(~graph.can_reach(terminal, allowed), allowed)

    @property
    def outcome_rewards(self) -> Floats:
        """What each outcome earns, or the least and the most where that is left to chance."""
        return self.sampler.outcome_rewards

    def asked(self, steps: Any) -> int | None:
        return checked_limit(self.policy, steps)

    def limit(self, steps: Any) -> int | None:
        """The most steps that an episode takes, or None if each is sure to end by itself."""
        limit = self.asked(steps)
        if limit is None and len(starts := np.flatnonzero(self.endless & (self.start > 0))):
            how = "until= (--until)" if self.model.is_timed else "steps= (--steps)"
            raise ModelError(
                f"An episode from state {self.model.states[int(starts[0])]!r} may never end. "
                f"Say how long to run with {how}, or where to stop with terminal= (--terminal)."
            )
        return limit

    def reset(self, key: int, episodes: int) -> Any:
        check_memory(episodes * _BYTES_PER_EPISODE, f"{episodes:,} episodes", "Ask for fewer.")
        return reset_rollouts(self.model.pairs, self.start, key, episodes)

    def run(
        self,
        rollouts: Any,
        limit: int | None,
        discount: float = 1.0,
        tape: Trajectories | None = None,
    ) -> Iterator[int]:
        """Take the rollouts to their ends. Now and then, yield the number of steps so far."""
        tape = Trajectories.of(np.zeros(1, np.int64)) if tape is None else tape
        progress = self.options.get("progress")
        for taken in accumulate(self._chunks(rollouts, limit, discount, tape)):
            if progress is not None:
                progress(taken)
            if limit is None and taken >= MAX_STEPS:
                _refuse_overlong(rollouts)
            yield taken

    def closing_rewards(self, rollouts: Any, limit: int | None) -> Floats:
        """What each episode earns in its terminal state, which takes one more step to collect."""
        if self.reward.of_state is None:
            return np.zeros(len(rollouts))
        collects = self.model.terminal[rollouts["state"]]
        if limit is not None:
            collects &= rollouts["steps"] < limit
        return np.where(collects, self.reward.of_state[rollouts["state"]], 0.0)

    def _chunks(
        self, rollouts: Any, limit: int | None, discount: float, tape: Trajectories
    ) -> Iterator[int]:
        move = advance_time_parallel if tape.is_lockstep else advance
        for rule in self._segments(limit):
            segment = Segment(self.sampler, *rule, discount, self.options.get("threads"))
            has_moved = False
            for steps in move(segment, rollouts, tape):
                has_moved |= steps > 0
                yield steps
            if not has_moved:
                return

    def _segments(self, limit: int | None) -> Iterator[tuple[PolicySampler, int, int]]:
        """The `policy`, `until` and `length` of each `Segment`."""
        if self.policy is not None and self.policy.horizon is not None:
            for step in range(limit or 0):
                yield PolicySampler.of(self.policy.at(step).pair_weights), step + 1, 1
        elif limit is None:
            yield self.policy_sampler, MAX_STEPS, _TYPICAL_LENGTH
        else:
            yield self.policy_sampler, limit, limit

    @cached_property
    def policy_sampler(self) -> PolicySampler:
        """Of a policy that is the same at every step."""
        return _NO_CHOICES if self.policy is None else PolicySampler.of(self.policy.pair_weights)


def sampler_of(model: Model, reward: Reward, threads: int | None = None) -> TransitionSampler:
    """The model as kernels sample it. Its alias table is made once, and goes when it does."""
    model._require_chances("Sampling")
    model._require_steps("Sampling for learning, searching or estimating")
    if model not in _TABLES:
        _TABLES[model] = outcome_table(model.pairs, threads)
    by_pair = reward.of_pair
    if reward.of_state is not None:
        by_pair = Reward(reward.of_state, reward.of_pair).expected(model.pairs).high
    parts = (frozen(() if p is None else p, np.float64) for p in (by_pair, reward.of_outcome))
    actions = model.action_of_pair if model.actions else model.action_of_pair[:0]
    return TransitionSampler(model.pairs, _TABLES[model], actions, *parts)


def checked_policy(model: Model, policy: Any) -> Policy | None:
    """The policy of a model with actions, and None for one without."""
    refuse_hidden(model, "This")
    if not isinstance(model, Model):
        raise ModelError(
            f"Expected a model, not {model!r:.60}. Make one with mk.Chain, mk.MRP or mk.MDP."
        )
    model._require_chances("Simulation")
    return policy_of(model, policy)


def policy_of(model: Model, policy: Any) -> Policy | None:
    """The same, for a model that is known to be served."""
    if not model.actions:
        if not (policy is None or isinstance(policy, Policy)):
            raise ModelError(
                f"This model has no actions, so it takes no policy, but got {policy!r:.60}. "
                "Give episodes= and steps= by name."
            )
        return None
    if policy is None and (model.stack if isinstance(model, ByStep) else model).pairs.has_choices:
        raise ModelError(
            "This model has actions to choose from. Give policy= (--policy): an action, "
            "'uniform', a table of choices, or the policy of a solution."
        )
    return Policy(model, "uniform" if policy is None else policy)


def checked_limit(policy: Policy | BeliefPolicy | None, steps: Any) -> int | None:
    """The steps asked for, or else those that the policy covers, or else None."""
    horizon = None if policy is None else policy.horizon
    limit = horizon if steps is None else checked_steps(steps, "steps= (--steps)")
    if horizon is not None and limit is not None and limit > horizon:
        raise ModelError(
            f"This policy covers {horizon:,} steps, not {limit:,}. "
            "Leave out steps= (--steps), or solve for a longer horizon."
        )
    return limit


def key_of(seed: Any) -> int:
    """The 64 bits that fix every stream, from a whole number, a NumPy generator or None."""
    if not (seed is None or isinstance(seed, np.random.Generator | np.random.SeedSequence)):
        seed = checked_count(seed, "seed=", least=0)
    return int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64))


def check_memory(needed: int, what: str, remedy: str) -> None:
    """One request may take half of the memory."""
    if needed > (limit := installed_memory(if_unknown=2**34) / 2):
        raise ModelError(f"{what} would take over {limit / 1e9:.3g} GB of memory. {remedy}")


def start_of(model: Model, start: Any) -> Floats:
    if start is not None:
        return start_distribution(start, model.states, model.labels)
    if model.start is not None:
        return model.start
    note(
        "The model has no start, so episodes start in any state that is not terminal, all equally "
        "likely. Name one with start= (--start)."
    )
    is_start = model.terminal if model.terminal.all() else ~model.terminal
    return is_start / float(is_start.sum())


def _refuse_overlong(rollouts: Any) -> None:
    if rollouts["steps"].max() >= MAX_STEPS:
        raise ModelError(
            f"An episode has not ended after {MAX_STEPS:,} steps. Cut it off with steps= (--steps)."
        )
