"""Learn by interaction, with one seed or many."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from itertools import compress, islice
from threading import Event
from typing import Any, TypedDict, Unpack

from markovkit.errors import ModelError, ModelNote
from markovkit.estimation.intervals import checked_confidence
from markovkit.learning.learner import Learner
from markovkit.learning.results import Learned, Runs
from markovkit.learning.task import ModelTask, Task
from markovkit.learning.training import Training
from markovkit.models.keywords import checks_keywords
from markovkit.models.model import Model
from markovkit.models.objectives import checked_steps
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.models.validation import checked_discount
from markovkit.numerics.workers import available_threads
from markovkit.simulation.discounting import horizon_for
from markovkit.simulation.process import checked_policy
from markovkit.simulation.settings import check_memory, checked_count, key_of

ENVIRONMENT_DISCOUNT = 0.99
MOST_SEEDS = 100_000


class LearningOptions(TypedDict, total=False):
    """`learn` says what they mean."""

    discount: float | None
    policy: Any
    reward: str | None
    episode_steps: int | None
    progress: Callable[[int], None] | None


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
    training = _training(model_or_env, learner, steps, options)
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
    training = _training(model_or_env, learner, steps, options)
    if not isinstance(seeds, Iterable):
        seeds = range(checked_count(seeds, "seeds"))
    if len(given := list(islice(seeds, MOST_SEEDS + 1))) > MOST_SEEDS:
        raise ModelError(f"seeds= (--seeds) asks for too many runs. Give at most {MOST_SEEDS:,}.")
    model = training.task.model
    size = 200 * len(model.states) + 8 * model.pairs.n_pairs
    check_memory(len(given) * size, f"{len(given):,} runs", "Ask for fewer seeds.")
    listed = tuple(checked_count(seed, "seeds", least=0) for seed in given)
    if not listed or len(set(listed)) < len(listed):
        raise ModelError("seeds= must list at least one seed, and none of them twice.")
    threads = available_threads() if threads is None else checked_count(threads, "threads")
    if not isinstance(training.task, ModelTask):
        threads = 1  # an environment can be in only one episode at a time
    keys = [key_of(seed) for seed in listed]
    return Runs(listed, confidence, _run_all(training, keys, threads, options.get("progress")))


def _run_all(
    training: Training, keys: list[int], threads: int, progress: Callable[[int], None] | None
) -> tuple[Learned, ...]:
    taken, stop = [0] * len(keys), Event()
    report = progress or (lambda _: None)

    def run(at: int) -> Learned:
        def pulse(steps: int) -> None:
            taken[at] += steps
            if stop.is_set():
                raise CancelledError
            if threads == 1:
                report(at * training.steps + taken[at])

        return training.run(keys[at], pulse)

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


def _training(given: Any, learner: Learner, steps: Any, options: LearningOptions) -> Training:
    refuse_hidden(given, "Learning")
    if not (isinstance(learner, Learner) and hasattr(learner, "rule")):
        raise ModelError(f"{learner!r:.60} is no learner. Give one such as mk.QLearning().")
    steps = checked_steps(checked_count(steps, "steps"), "steps= (--steps)")
    make = _on_model if isinstance(given, Model) else _on_environment
    task = make(given, learner, options)
    if (limit := options.get("episode_steps")) is not None:
        return Training(task, learner, steps, min(checked_count(limit, "episode_steps"), 2**62))
    # Long enough for the start to have faded, and for a walk through every state.
    faded = 1000 if task.discount == 1 else horizon_for(1e-3 / (1 - task.discount), task.discount)
    walk = len(task.model.states) if task.discount == 1 else 0
    return Training(task, learner, steps, task.time_limit or max(100, faded, 10 * walk))


def _on_model(model: Model, learner: Learner, options: LearningOptions) -> Task:
    if options.get("discount") is not None:
        model = model.replace(discount=options["discount"])
    if model.discount is None:
        raise ModelError(
            "The model has no discount, and learning needs one. Give discount= (--discount), "
            "such as 0.99, or 1 if episodes end."
        )
    policy = _followed(model, learner, options.get("policy"))
    return ModelTask(model, model.discount, policy, options.get("reward"))


def _on_environment(env: Any, learner: Learner, options: LearningOptions) -> Task:
    from gymnasium import Env

    from markovkit.learning.environment_task import EnvironmentTask
    from markovkit.learning.spaces import stand_in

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
        discount = ENVIRONMENT_DISCOUNT
        message = f"An environment has no discount, so {discount} is used. Set it with discount=."
        warnings.warn(message, ModelNote, stacklevel=5)
    if isinstance(given := options.get("policy"), Policy):
        # A model's policy is silent in its terminal states, which an environment does not mark.
        ends = compress(given.model.states, given.model.terminal)
        given = Policy(model, given, {end: model.actions[0] for end in ends if end in model.states})
    policy = _followed(model, learner, given)
    return EnvironmentTask(model, checked_discount(discount), policy, env)


def _followed(model: Model, learner: Learner, given: Any) -> Policy | None:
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
