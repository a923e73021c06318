"""Learn by interaction, with one seed or many: the checks, one run, and the runs on threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import compress, islice, pairwise
from threading import Event
from time import monotonic
from typing import Any, TypedDict, Unpack

import numpy as np

from markovkit.checks import checked_count, checked_discount, checked_steps, checks_keywords
from markovkit.errors import ModelError, note
from markovkit.learning.fitted_run import serves_fitted_q
from markovkit.learning.learner import Learner
from markovkit.learning.results import Checkpoint, Learned, Runs
from markovkit.learning.state import LearnerState, find_greedy
from markovkit.learning.tasks import EnvironmentTask, ModelTask, Task, stand_in
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.jit import available_threads
from markovkit.simulation.intervals import checked_confidence
from markovkit.simulation.process import check_memory, checked_policy, key_of
from markovkit.simulation.returns import horizon_for

_STAGES = 200  # within each, a schedule stands still
_CHECKPOINTS = 20
_SECONDS_PER_CHUNK = 0.05
_MOST_PAIRS_PER_CHUNK = 1_000_000
_ENVIRONMENT_DISCOUNT = 0.99
_MOST_SEEDS = 100_000


class LearningOptions(TypedDict, total=False):
    """`learn` says what they mean."""

    discount: float | None
    policy: Any
    reward: str | None
    episode_steps: int | None
    progress: Callable[[int], None] | None


@serves_fitted_q
@checks_keywords
def learn(
    model_or_env: Any,
    learner: Learner,
    steps: int = 1_000_000,
    seed: Any = None,
    **options: Unpack[LearningOptions],
) -> Learned:
    """Let a learner take `steps` steps on a model, or in an environment with discrete spaces.

    - `discount`: in place of the model's. An environment has none, and gets 0.99 with a note.
    - `policy`: the one whose values `TD` or `MonteCarloPrediction` is to learn.
    - `reward`: which of a model's named rewards to use.
    - `episode_steps`: cut episodes off after so many steps. What would have followed still counts.
    - `progress`: a function that is called with the number of steps so far, many times a second.
    """
    training = _prepare(model_or_env, learner, steps, options)
    return _run_all(training, [key_of(seed)], 1, options.get("progress"))[0]


@checks_keywords
def learn_many(
    model_or_env: Any,
    learner: Learner,
    steps: int = 1_000_000,
    seeds: int | Iterable[int] = 10,
    *,
    confidence: float = 0.95,
    threads: int | None = None,
    **options: Unpack[LearningOptions],
) -> Runs:
    """`learn` with each of `seeds`, or with so many from 0. On a model they share all cores."""
    confidence = checked_confidence(confidence)
    training = _prepare(model_or_env, learner, steps, options)
    listed = _checked_seeds(seeds, training.task.model)
    threads = available_threads() if threads is None else threads
    threads = checked_count(threads, "threads= (--threads)")
    if not isinstance(training.task, ModelTask):
        threads = 1  # an environment can be in only one episode at a time
    keys = [key_of(seed) for seed in listed]
    return Runs(listed, confidence, _run_all(training, keys, threads, options.get("progress")))


@dataclass(frozen=True)
class _Training:
    task: Task
    learner: Learner
    steps: int
    episode_steps: int

    def run(self, key: int, on_progress: Callable[[int], None]) -> Learned:
        """`on_progress` is told the steps so far many times a second, and may raise."""
        agent, checkpoints, chunk = self._initial_state(key), [], 1
        advance = self.task.runner(agent, self.learner.rule, key)
        # A quick chunk may be followed by a slow one, as when an episode is replayed.
        run, widest = agent.run[0], int(np.diff(agent.first_pair).max())
        longest = max(1, _MOST_PAIRS_PER_CHUNK // widest)
        stages, budget = min(_STAGES, self.steps), self.steps / len(agent.q)
        marks = {self.steps * part // _CHECKPOINTS for part in range(1, _CHECKPOINTS + 1)}
        edges = sorted(marks.union(self.steps * stage // stages for stage in range(stages)))
        for taken, end in pairwise(edges):
            for name, setting in self.learner.settings_at(taken / self.steps, budget).items():
                agent.run[name] = setting
            while run["steps"] < end or run["replays"]:
                began = monotonic()
                advance(end, chunk)
                is_quick = monotonic() - began < _SECONDS_PER_CHUNK
                chunk = min(2 * chunk, longest) if is_quick else max(chunk // 2, 1)
                on_progress(int(run["steps"]))
            if end in marks:
                checkpoints.append(self._checkpoint(agent))
        if not all(np.isfinite(one).all() for one in (agent.q, agent.preferences, agent.values)):
            raise ModelError("The learned values overflowed. Scale the rewards down.")
        return Learned.of(self.task, self.learner, agent, checkpoints)

    def _initial_state(self, key: int) -> LearnerState:
        task, remembers = self.task, self.learner.remembers
        episode = min(self.steps, self.episode_steps) if remembers == "episode" else 0
        outcomes = min(self.steps, task.most_outcomes()) if remembers == "outcomes" else 0
        what = f"What {type(self.learner).__name__} remembers"
        check_memory(32 * (episode + outcomes), what, "Take fewer steps.")
        agent = LearnerState.blank(task.model.pairs, outcomes=outcomes, episode=episode)
        agent.run["stream"], agent.run["discount"] = key, task.discount
        agent.run["last_step"], agent.run["episode_steps"] = self.steps, self.episode_steps
        self.learner.initialize(agent)
        if task.policy is not None:
            agent.action_probs[task.policy.pair_weights.pairs] = task.policy.pair_weights.weights
        return agent

    def _checkpoint(self, agent: LearnerState) -> Checkpoint:
        run = agent.run[0]
        counts = int(run["steps"]), int(run["episodes"]), self.task.sign * float(run["returns"])
        if self.learner.learns == "values":
            return Checkpoint(*counts, self.task.sign * agent.values + self.task.terminal_values)
        if run["steps"] == self.steps:
            self.task.rule_out_unseen(agent)
        chosen = np.empty(len(agent.values), np.int32)
        find_greedy(agent, agent.q if self.learner.learns == "q" else agent.preferences, chosen)
        return Checkpoint(*counts, chosen)


def _run_all(
    training: _Training, keys: list[int], threads: int, progress: Callable[[int], None] | None
) -> tuple[Learned, ...]:
    taken, stop = [0] * len(keys), Event()
    report = progress or (lambda _: None)

    def run(at: int) -> Learned:
        def on_progress(steps: int) -> None:
            taken[at] = steps
            if stop.is_set():
                raise CancelledError
            if threads == 1:
                report(at * training.steps + taken[at])

        return training.run(keys[at], on_progress)

    if threads == 1:
        return tuple(map(run, range(len(keys))))
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(run, at) for at in range(len(keys))]
        for future in futures:
            while not wait([future], timeout=0.05).done:
                report(sum(taken))
            future.result()
        report(sum(taken))
        return tuple(future.result() for future in futures)
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _prepare(given: Any, learner: Learner, steps: Any, options: LearningOptions) -> _Training:
    refuse_hidden(given, "Learning")
    if not (isinstance(learner, Learner) and hasattr(learner, "rule")):
        raise ModelError(f"{learner!r:.60} is no learner. Give one such as mk.QLearning().")
    steps = checked_steps(steps, "steps= (--steps)", least=1)
    make = _on_model if isinstance(given, Model) else _on_environment
    task = make(given, learner, options)
    if (limit := options.get("episode_steps")) is None:
        limit = task.time_limit or _episode_steps(task)
    limit = checked_count(limit, "episode_steps= (--episode-steps)")
    return _Training(task, learner, steps, min(limit, 2**62))


def _episode_steps(task: Task) -> int:
    """Long enough for the start to have faded, or else for a walk through every state."""
    if task.discount == 1:
        return max(1000, 10 * len(task.model.states))
    return max(100, horizon_for(1e-3, task.discount, largest_reward=1 - task.discount))


def _on_model(model: Model, learner: Learner, options: LearningOptions) -> Task:
    model._require_chances("Learning")
    model._require_steps("Learning")
    if options.get("discount") is not None:
        model = model.replace(discount=options["discount"])
    if model.discount is None:
        raise ModelError(
            "The model has no discount, and learning needs one. Give discount= (--discount), "
            "such as 0.99, or 1 if episodes end."
        )
    policy = _evaluated_policy(model, learner, options.get("policy"))
    return ModelTask(model, model.discount, policy, options.get("reward"))


def _on_environment(env: Any, learner: Learner, options: LearningOptions) -> Task:
    from gymnasium import Env

    if not isinstance(env, Env):
        raise ModelError(
            f"Expected a model or a single Gymnasium environment, not {env!r:.60}. "
            "Make one with mk.MDP, mk.read, mk.to_env or gymnasium.make."
        )
    if options.get("reward") is not None:
        raise ModelError("An environment has only one reward. Leave out reward= (--reward).")
    model = stand_in(env)
    discount, source = options.get("discount"), getattr(env.unwrapped, "model", None)
    if discount is None and isinstance(source, Model):
        discount = source.discount
    if discount is None:
        discount = _ENVIRONMENT_DISCOUNT
        note(f"An environment has no discount, so {discount} is used. Set it with discount=.")
    if isinstance(given := options.get("policy"), Policy):
        # A model's policy is silent in its terminal states, which an environment does not mark.
        ends = compress(given.model.states, given.model.terminal)
        given = Policy(model, given, {end: model.actions[0] for end in ends if end in model.states})
    policy = _evaluated_policy(model, learner, given)
    return EnvironmentTask(model, checked_discount(discount), policy, env)


def _evaluated_policy(model: Model, learner: Learner, given: Any) -> Policy | None:
    """The policy whose values are to be learned, or None if the learner finds its own."""
    name = type(learner).__name__
    if learner.learns != "values":
        if given is not None or not model.actions:
            problem = "takes no policy=" if model.actions else "needs a model with actions"
            raise ModelError(
                f"{name} finds a policy, so it {problem}. To learn values, use TD (--learner td) "
                "or MonteCarloPrediction."
            )
        return None
    policy = checked_policy(model, given) or Policy(model, {})
    if policy.horizon is not None:
        raise ModelError(f"{name} needs a policy that does not change with the step. Use .at(0).")
    return policy


def _checked_seeds(seeds: int | Iterable[int], model: Model) -> tuple[int, ...]:
    if not isinstance(seeds, Iterable):
        seeds = range(checked_count(seeds, "seeds= (--seeds)"))
    if len(given := list(islice(seeds, _MOST_SEEDS + 1))) > _MOST_SEEDS:
        raise ModelError(f"seeds= (--seeds) asks for too many runs. Give at most {_MOST_SEEDS:,}.")
    bytes_each = 200 * len(model.states) + 8 * model.pairs.n_pairs
    check_memory(len(given) * bytes_each, f"{len(given):,} runs", "Ask for fewer seeds.")
    listed = tuple(checked_count(seed, "A seed", least=0) for seed in given)
    if not listed or len(set(listed)) < len(listed):
        raise ModelError("seeds= must list at least one seed, and none of them twice.")
    return listed
