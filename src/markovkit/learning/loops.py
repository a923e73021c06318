"""The agent-environment loop, compiled around each learner's `UpdateRule`."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from markovkit.learning.estimates import refresh, take_in
from markovkit.learning.learner import UpdateRule
from markovkit.learning.state import NONE, LearnerState, Step, random_bits
from markovkit.numerics.arrays import Floats, Mask
from markovkit.numerics.jit import i64, inline, kernel, specialised, u64
from markovkit.numerics.random import Words, pick, row_of, size_of
from markovkit.simulation.rollouts import TransitionSampler, next_weight, sample_outcome

# The loops call these, and `compiled` gives them their meaning.
choose: Any = None
update: Any = None
replay: Any = None
BUSY = -2
_REPLAYS_AT_ONCE = 1000


class ModelWorld(NamedTuple):
    """A model as a learner meets it."""

    sampler: TransitionSampler
    starts: Words
    terminal: Mask
    terminal_values: Floats  # what each state pays if it is terminal
    sign: float  # -1 for costs


@cache
def compiled(loop: Callable[..., Any], rule: UpdateRule) -> Any:
    return specialised(loop, **rule._asdict())


def run_on_model(agent: LearnerState, world: ModelWorld, until: int, effort: int) -> None:
    """Learn on a model until so many steps have been taken in all, or `effort` is spent.

    A step and a replay each cost 1.
    """
    run, sampler = agent.run[0], world.sampler
    for _ in range(effort):
        if run.replays:
            run.replays -= 1
            replay(agent)
            continue
        if run.steps == until:
            return
        if run.state == NONE:
            if run.episodes == run.until_episode:
                return
            start = pick(world.starts, u64(len(world.starts)), random_bits(agent))[1]
            _begin_episode(agent, i64(start))
            if world.terminal[start]:  # an episode of no steps, as when 21 is dealt
                run.episode_return = run.episode_total = world.sign * world.terminal_values[start]
                run.state, run.opening = NONE, agent.first_pair[start]
                _end_episode(agent)
                continue
        if run.pair == NONE:
            refresh(agent, agent.features, run.state)
            run.pair = choose(agent, run.state)
        row = row_of(sampler.pairs, run.pair)
        target, next_row, reward = sample_outcome(sampler, run.pair, row, random_bits(agent))
        after, closing = i64(target), 0.0
        if not size_of(next_row):
            closing, after = world.sign * world.terminal_values[after], NONE
        update(agent, _record_step(agent, world.sign * reward, closing, after, False))


def step_on_env(agent: LearnerState, reward: float, state: int, truncated: bool) -> int:
    """Learn from an environment's step, or begin an episode. The next pair, or NONE at an end.

    After BUSY it must be called again, and then ignores the step.
    """
    run = agent.run[0]
    if not run.replays:
        if run.state == NONE:
            _begin_episode(agent, state)
        else:
            update(agent, _record_step(agent, reward, 0.0, state, truncated))
    for _ in range(min(run.replays, _REPLAYS_AT_ONCE)):
        run.replays -= 1
        replay(agent)
    if run.replays:
        return BUSY
    if run.state == NONE:
        return NONE
    if run.pair == NONE:
        refresh(agent, agent.features, run.state)
        run.pair = choose(agent, run.state)
    return int(run.pair)


@kernel
def count_step(agent: LearnerState, state: int, pair: int, reward: float, ends: bool) -> bool:
    """Keep the books for an agent that learns by itself. Say whether its episode is over."""
    run = agent.run[0]
    if run.state == NONE:
        _begin_episode(agent, state)
    run.state, run.pair = state, pair
    _record_step(agent, reward, 0.0, state, ends)
    return bool(run.state == NONE)


@inline
def _begin_episode(agent: LearnerState, state: int) -> None:
    run = agent.run[0]
    run.state, run.pair, run.t, run.weight, run.episode_return = state, NONE, 0, 1.0, 0.0
    run.episode_total = 0.0


@inline
def _end_episode(agent: LearnerState) -> None:
    run = agent.run[0]
    if run.episodes < len(agent.log):
        row = agent.log[run.episodes]
        row.steps, row.discounted = run.t, run.episode_return
        row.total, row.opening = run.episode_total, run.opening
    run.episodes += 1
    run.returns += run.episode_return


@inline
def _record_step(
    agent: LearnerState, reward: float, closing: float, after: int, truncated: bool
) -> Step:
    """Count the step that was just taken, and move on. `closing` is a terminal state's reward."""
    run = agent.run[0]
    agent.pair_visits[u64(run.pair)] += 1
    agent.visits[u64(run.state)] += 1
    run.steps += 1
    run.opening = run.opening if run.t else run.pair
    run.t += 1
    run.episode_total += reward + closing
    reward = reward + run.discount * closing
    run.episode_return += run.weight * reward
    run.weight = next_weight(run.weight, run.discount)
    is_over = truncated or after == NONE or run.t == run.episode_steps
    if is_over:
        _end_episode(agent)
    step = Step(run.state, run.pair, reward, after, is_over or run.steps == run.last_step)
    run.state, run.pair = NONE if is_over else after, NONE
    take_in(agent, agent.features, step)
    return step
