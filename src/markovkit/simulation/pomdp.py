"""Episodes of a POMDP, in which the policy sees only its belief.

The Bayes filter is b'(s') ~ O(o | a, s') sum_s P(s' | s, a) b(s). Ours holds only the states that
are possible, and caches the action of each belief that it meets.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets, frozen, offsets_from
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.pairs import Pairs, row_range
from markovkit.numerics.random import (
    Words,
    alias_table,
    draw,
    open_stream,
    pick,
    row_at,
    row_of,
    size_of,
)
from markovkit.numerics.threads import partition
from markovkit.planning.pomdp.policy import BeliefPolicy
from markovkit.simulation.by_step import unrolled_process
from markovkit.simulation.process import Process, SamplingOptions, checked_limit
from markovkit.simulation.rollouts import (
    PolicySampler,
    Trajectories,
    TransitionSampler,
    next_weight,
    reward_of,
    run_in_chunks,
    sample_pair,
)

_WORK_PER_CHUNK = 20_000_000
_WORK_OF_A_FILTER_STEP = 20
_CACHED_BELIEFS = 1 << 16  # whose actions a thread keeps
_LEAST_PROBABILITY = 1e-200  # so that a state which is possible never drops out of the belief
_WORK_OF_A_STEP = 10  # in transitions read; it only decides whether threads are woken


class _Sensor(NamedTuple):
    """The observation model, ready to sample. The last two are empty if rewards ignore it."""

    first: Offsets
    observations: Indices
    probabilities: Floats
    slots: Words
    first_sighting: Offsets
    rewards: Floats


class _Vectors(NamedTuple):
    """A policy's alpha vectors, step after step, and the first belief. A blind policy has none."""

    first: Offsets  # of each step; the last one serves from then on
    values: Floats  # [state, vector], to be maximised
    actions: Indices
    start_states: Indices
    start_belief: Floats


class _Filters(NamedTuple):
    """A row for each thread: the belief of the episode that it is running, and scratch space."""

    ends: Offsets  # of the thread's block of episodes
    sizes: Offsets
    states: Indices
    belief: Floats
    reached: Indices
    is_reached: Mask
    predicted: Floats
    scores: Floats
    hashes: Words  # of beliefs that were met before
    choices: Indices  # and what was chosen there

    @classmethod
    def of(cls, ends: list[int], vectors: _Vectors) -> "_Filters":
        count = len(ends)
        known = count, _CACHED_BELIEFS if len(vectors.actions) else 1
        # The margin keeps two threads from writing to one cache line.
        by_state = count, len(vectors.values) + 64
        return cls(
            np.array(ends, np.int64),
            np.zeros(count, np.int64),
            np.zeros(by_state, np.int32),
            np.zeros(by_state),
            np.zeros(by_state, np.int32),
            np.zeros(by_state, np.bool_),
            np.zeros(by_state),
            np.zeros((count, len(vectors.actions) + 8)),
            np.zeros(known, np.uint64),
            np.zeros(known, np.int32),
        )


def process_of(model: Model | POMDP, policy: Any, options: SamplingOptions) -> Process:
    if not isinstance(model, POMDP):
        if isinstance(policy, BeliefPolicy):
            raise ModelError("This policy acts on beliefs. Simulate its POMDP, policy.model.")
        if isinstance(model, ByStep):
            return unrolled_process(model, policy, options)
        return Process.of(model, policy, options)
    belief_policy, is_uniform = None, isinstance(policy, str) and policy == "uniform"
    if isinstance(policy, BeliefPolicy):
        belief_policy, policy = checked_belief_policy(policy, model), "uniform"  # any action
    elif not (policy is None or policy in model.actions or is_uniform):
        raise ModelError(
            f"The state of a POMDP is hidden, so {policy!r:.60} cannot be followed. Give the "
            "policy of its solution, one action's name, or 'uniform'."
        )
    base = Process.of(model.mdp, policy, options)
    if model.sighting_rewards is not None:  # they share the weight of its only reward
        ((weight, _),) = model.mdp.reward(options.get("reward")).terms()
        parts = model.mdp, model.observations, model.emissions
        model = model if weight == 1 else POMDP.from_parts(*parts, weight * model.sighting_rewards)
    return POMDPProcess(**vars(base), pomdp=model, belief_policy=belief_policy)


def checked_belief_policy(policy: BeliefPolicy, model: POMDP) -> BeliefPolicy:
    if policy.model.states != model.states or policy.model.actions != model.actions:
        raise ModelError(
            f"This policy is for {policy.model!r}, whose states or actions differ from this "
            "model's. Solve this one, and give its policy."
        )
    return policy


@dataclass(frozen=True, eq=False)
class POMDPProcess(Process):
    pomdp: POMDP
    belief_policy: BeliefPolicy | None  # or else `policy`, which is the same in every state

    def asked(self, steps: Any) -> int | None:
        return checked_limit(self.belief_policy, steps)

    def limit(self, steps: Any) -> int:
        if (limit := self.asked(steps)) is None:
            raise ModelError("Say how long to run a POMDP's episodes with steps= (--steps).")
        return limit

    @property
    def outcome_rewards(self) -> Floats:
        if (rewards := self.pomdp.sighting_rewards) is None:
            return self.sampler.outcome_rewards
        first = self.pomdp.first_sighting[:-1]
        return np.column_stack([end.reduceat(rewards, first) for end in (np.minimum, np.maximum)])

    def _chunks(
        self, rollouts: Any, limit: int | None, discount: float, tape: Trajectories
    ) -> Iterator[int]:
        until, count = self.limit(limit), len(rollouts)
        work = _WORK_OF_A_STEP * until * count
        blocks = partition(np.arange(count + 1), self.options.get("threads"), work)
        filters = _Filters.of([end for _, end in blocks], self._vectors)
        fixed = self.sampler, self._sensor, self.policy_sampler, self._vectors
        return run_in_chunks(_advance, blocks, *fixed, filters, rollouts, tape, until, discount)

    @cached_property
    def _sensor(self) -> _Sensor:
        emissions, rewards = self.pomdp.emissions, self.pomdp.sighting_rewards
        first, observations, probabilities = emissions
        return _Sensor(
            *emissions,
            alias_table(first, probabilities, observations, self.options.get("threads")),
            frozen(() if rewards is None else self.pomdp.first_sighting, np.int64),
            frozen(() if rewards is None else rewards, np.float64),
        )

    @cached_property
    def _vectors(self) -> _Vectors:
        policy = self.belief_policy
        stages = [] if policy is None else list(map(policy.at, range(policy.horizon or 1)))
        values = [-stage.vectors.T if stage.minimize else stage.vectors.T for stage in stages]
        actions = [stage.actions for stage in stages]
        states = np.flatnonzero(self.start)
        return _Vectors(
            offsets_from(np.fromiter(map(len, actions), np.int64)),
            frozen(np.hstack(values) if stages else np.empty((0, 0)), np.float64),
            frozen(np.hstack(actions) if stages else (), np.int32),
            frozen(states, np.int32),
            frozen(self.start[states], np.float64),
        )


@kernel
def _advance(
    begin: int,
    end: int,
    sampler: TransitionSampler,
    sensor: _Sensor,
    policy: PolicySampler,
    vectors: _Vectors,
    filters: _Filters,
    rollouts: Any,
    tape: Trajectories,
    until: int,
    discount: float,
) -> tuple[int, int]:
    """Return the first episode that has further to go, and the number of steps taken."""
    pairs, thread, tracks = sampler.pairs, 0, len(vectors.actions) > 0
    while filters.ends[thread] != end:
        thread += 1
    size, taken, work = filters.sizes[thread], 0, 0
    while begin < end and work < _WORK_PER_CHUNK:
        rollout = rollouts[begin]
        if rollout.steps >= until or not size_of(rollout.row):
            begin += 1
            continue
        if tracks:
            size = _first_belief(vectors, filters, thread) if rollout.steps == 0 else size
            action, effort = _act(vectors, filters, thread, size, rollout.steps)
            pair, work = u32(pairs.first_pair[rollout.state] + action), work + effort
        else:
            rollout.stream, pair = sample_pair(policy, rollout.state, rollout.stream)
            action = sampler.action_of_pair[pair]
        state, step = rollout.state, rollout.steps
        observation, reward = _step(sampler, sensor, rollout, pair)
        if len(tape.states):
            place = tape.offsets[begin] + step
            tape.states[place], tape.actions[place] = state, action
            tape.observations[place] = observation
            if len(tape.rewards):
                tape.rewards[place] = reward
        if tracks:
            size = _bayes_update(pairs, sensor, filters, thread, size, action, observation)
        rollout.total += rollout.weight * reward
        rollout.weight = next_weight(rollout.weight, discount)
        taken, work = taken + 1, work + _WORK_OF_A_FILTER_STEP * (1 + size)
    filters.sizes[thread] = size
    return begin, taken


@inline
def _step(sampler: TransitionSampler, sensor: _Sensor, rollout: Any, pair: Any) -> tuple[Any, Any]:
    """Take one step, and return the observation and the reward."""
    stream, bits = draw(rollout.stream)
    outcome, rollout.row = pick(sampler.slots, row_of(sampler.pairs, pair), bits)
    rollout.state, rollout.steps = sampler.pairs.targets[outcome], rollout.steps + 1
    row = sampler.action_of_pair[pair] * (len(sampler.pairs.first_pair) - 1) + rollout.state
    rollout.stream, bits = draw(stream)
    entry, _ = pick(sensor.slots, row_at(sensor.first, row), bits)
    if len(sensor.rewards):
        sighting = u64(sensor.first_sighting[outcome]) + entry - u64(sensor.first[row])
        return sensor.observations[entry], sensor.rewards[sighting]
    return sensor.observations[entry], reward_of(sampler, pair, outcome)


@inline
def _first_belief(vectors: _Vectors, filters: _Filters, thread: int) -> int:
    for at in range(len(vectors.start_states)):
        filters.states[thread, at] = vectors.start_states[at]
        filters.belief[thread, at] = vectors.start_belief[at]
    return len(vectors.start_states)


@inline
def _act(
    vectors: _Vectors, filters: _Filters, thread: int, size: int, step: int
) -> tuple[Any, int]:
    """The best vector's action, and the work done: none if the belief's 64-bit hash is cached."""
    stage = min(step, len(vectors.first) - 2)
    key = open_stream(0, stage)
    for at in range(size):
        bits = np.float64(filters.belief[thread, at]).view(np.uint64)
        key = draw(draw(key + u64(filters.states[thread, at]))[1] ^ bits)[1]
    slot = key & u64(_CACHED_BELIEFS - 1)
    if filters.hashes[thread, slot] == key:
        return filters.choices[thread, slot], 0
    first, last = vectors.first[stage], vectors.first[stage + 1]
    scores, best = filters.scores[thread, first:last], 0
    for vector in range(len(scores)):
        scores[vector] = 0.0
    for at in range(size):
        state, mass = filters.states[thread, at], filters.belief[thread, at]
        values = vectors.values[state, first:last]
        for vector in range(len(scores)):
            scores[vector] += mass * values[vector]
    for vector in range(len(scores)):
        best = vector if scores[vector] > scores[best] else best
    filters.hashes[thread, slot], filters.choices[thread, slot] = key, vectors.actions[first + best]
    return vectors.actions[first + best], size * len(scores)


@inline
def _bayes_update(
    pairs: Pairs, sensor: _Sensor, filters: _Filters, thread: int, size: int, action: Any, seen: Any
) -> int:
    """Return the number of states that are still possible."""
    states, belief = filters.states[thread], filters.belief[thread]
    count, kept, total = _predict(pairs, filters, thread, size, action), 0, 0.0
    for at in range(count):
        state = u32(filters.reached[thread, at])
        row = action * (len(pairs.first_pair) - 1) + filters.reached[thread, at]
        likelihood = _likelihood(sensor, row, seen)
        if likelihood > 0:
            states[kept] = state
            belief[kept] = max(filters.predicted[thread, state] * likelihood, _LEAST_PROBABILITY)
            total += belief[kept]
            kept += 1
        filters.predicted[thread, state], filters.is_reached[thread, state] = 0.0, False
    for at in range(kept):
        belief[at] /= total
    return kept


@inline
def _predict(pairs: Pairs, filters: _Filters, thread: int, size: int, action: Any) -> int:
    reached, is_reached = filters.reached[thread], filters.is_reached[thread]
    predicted, count = filters.predicted[thread], 0
    for at in range(size):
        state, mass = filters.states[thread, at], filters.belief[thread, at]
        # A terminal state has one pair, whose row is empty.
        pair = min(pairs.first_pair[state] + action, pairs.first_pair[state + 1] - 1)
        for outcome in row_range(pairs.first_outcome, pairs.row_of_pair[pair]):
            target = u32(pairs.targets[outcome])
            reached[u32(count)] = target
            count += not is_reached[target]
            is_reached[target] = True
            predicted[target] += mass * pairs.probabilities[outcome]
    return count


@inline
def _likelihood(sensor: _Sensor, row: Any, observation: Any) -> Any:
    low, high = sensor.first[row], sensor.first[row + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if sensor.observations[u64(middle)] < observation:
            low = middle + 1
        else:
            high = middle
    return sensor.probabilities[low] if sensor.observations[low] == observation else 0.0
