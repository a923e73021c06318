"""Learn by interaction, with one seed or many: the checks, and the runs on threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import compress, islice
from threading import Event
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from markovkit.checks import (
    MAX_STEPS,
    checked_count,
    checked_discount,
    checked_steps,
    checks_keywords,
)
from markovkit.errors import ModelError, note
from markovkit.learning.bandits.strategies import BanditStrategy
from markovkit.learning.features import rows_of
from markovkit.learning.fitted_q import FittedQ
from markovkit.learning.fitted_run import serves_fitted_q
from markovkit.learning.learner import Learner
from markovkit.learning.learners.model_based import ModelBased
from markovkit.learning.results import Learned, Runs
from markovkit.learning.spaces import action_names, actions_of, size_of, stand_in, still_model
from markovkit.learning.tasks import EnvironmentTask, ModelTask
from markovkit.learning.training import LearnerTraining, Plan, Training
from markovkit.learning.unlisted import UnlistedTask
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.jit import available_threads
from markovkit.simulation.intervals import checked_confidence
from markovkit.simulation.process import check_memory, checked_policy, key_of
from markovkit.simulation.returns import horizon_for

if TYPE_CHECKING:
    from markovkit.simulation.agents import Agent

_STEPS = 1_000_000
_CHECKPOINTS = 20
_ENVIRONMENT_DISCOUNT = 0.99
_MOST_SEEDS = 100_000
_MOST_LOGGED = 10_000_000  # episodes of all runs together, unless episodes= asks for more


class LearningOptions(TypedDict, total=False):
    """`learn` says what they mean."""

    discount: float | None
    policy: Any
    reward: str | None
    episodes: int | None
    episode_steps: int | None
    checkpoints: int | None
    initial: Any
    features: Any
    progress: Callable[[int], None] | None


@serves_fitted_q
@checks_keywords
def learn(
    model_or_env: Any,
    learner: "Learner | Agent",
    steps: int | None = None,
    seed: Any = None,
    **options: Unpack[LearningOptions],
) -> Learned:
    """Let a learner, or an agent of your own, take `steps` steps on a model or in an environment.

    - `episodes`: stop after so many. Only without it are `steps` a million by default.
    - `initial`: the value at which every estimate starts, or with features their weights.
    - `features`: `TileCoding()`, or a function from a state to numbers, in place of a table.
    - `checkpoints`: how many rows the curve has.
    - `discount`: in place of the model's. An environment has none, and gets 0.99 with a note.
    - `policy`: the one whose values `TD` or `MonteCarloPrediction` is to learn.
    - `reward`: which of a model's named rewards to use.
    - `episode_steps`: cut episodes off after so many steps. What would have followed still counts.
    - `progress`: a function that is called with the number of steps so far, many times a second.
    """
    setup = _prepare(model_or_env, learner, steps, options)
    return _run_all(setup, [key_of(seed)], 1, options.get("progress"))[0]


@checks_keywords
def learn_many(
    model_or_env: Any,
    learner: "Learner | Agent",
    steps: int | None = None,
    seeds: int | Iterable[int] = 10,
    *,
    confidence: float = 0.95,
    threads: int | None = None,
    **options: Unpack[LearningOptions],
) -> Runs:
    """`learn` with each of `seeds`, or with so many from 0. On a model they share all cores."""
    confidence = checked_confidence(confidence)
    setup = _prepare(model_or_env, learner, steps, options)
    listed = _checked_seeds(seeds, setup)
    threads = available_threads() if threads is None else threads
    threads = checked_count(threads, "threads= (--threads)")
    if not (isinstance(setup.task, ModelTask) and isinstance(learner, Learner)):
        threads = 1  # an environment can be in only one episode at a time
    logged = setup.plan.episodes or min(setup.plan.logged, _MOST_LOGGED // len(listed))
    setup = replace(setup, plan=replace(setup.plan, logged=logged), copies=True)
    keys = [key_of(seed) for seed in listed]
    return Runs(listed, confidence, _run_all(setup, keys, threads, options.get("progress")))


@dataclass(frozen=True)
class _Setup:
    task: ModelTask | EnvironmentTask
    plan: Plan
    learner: Any
    initial: Any
    copies: bool = False  # whether an agent is left as it is

    def training(self, key: int) -> Training:
        if isinstance(self.learner, Learner):
            return LearnerTraining(self.task, self.plan, self.learner, self.initial, key)
        from markovkit.learning.own_agent import AgentTraining, copy_of  # which needs Gymnasium

        own = copy_of(self.learner) if self.copies else self.learner
        return AgentTraining(self.task, self.plan, own, key)


def _run_all(
    setup: _Setup, keys: list[int], threads: int, progress: Callable[[int], None] | None
) -> tuple[Learned, ...]:
    taken, stop = [0] * len(keys), Event()
    report = progress or (lambda _: None)

    def run(at: int) -> Learned:
        earlier = sum(taken) if progress and threads == 1 else 0

        def on_progress(steps: int) -> None:
            taken[at] = steps
            if stop.is_set():
                raise CancelledError
            if threads == 1:
                report(earlier + steps)

        return setup.training(keys[at]).run(on_progress)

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


def _prepare(given: Any, learner: Any, steps: Any, options: LearningOptions) -> _Setup:
    refuse_hidden(given, "Learning")
    learner = _checked_learner(learner, options)
    if (episodes := options.get("episodes")) is not None:
        episodes = checked_steps(episodes, "episodes= (--episodes)", least=1)
        check_memory(64 * episodes, f"{episodes:,} episodes", "Ask for fewer.")
    steps = (MAX_STEPS if episodes else _STEPS) if steps is None else steps
    steps = checked_steps(steps, "steps= (--steps)", least=1)
    task = (_on_model if isinstance(given, Model) else _on_environment)(given, learner, options)
    if (limit := options.get("episode_steps")) is None:
        limit = task.time_limit or _episode_steps(task, learner, episodes)
    limit = min(checked_count(limit, "episode_steps= (--episode-steps)"), 2**62)
    rows = _CHECKPOINTS if options.get("checkpoints") is None else options["checkpoints"]
    rows = checked_count(rows, "checkpoints= (--checkpoints)", most=100_000)
    room = int((2 * steps + 50) / task.live_share)  # some episodes may take no step
    plan = Plan(steps, episodes, limit, rows, episodes or min(room, _MOST_LOGGED))
    if isinstance(task, UnlistedTask) and task.coder is not None:
        slots = Names(range(plan.remembered(learner) + 2), "observation")
        task = replace(task, model=still_model(slots, task.model.actions))
    setup = _Setup(task, plan, learner, options.get("initial"))
    check_memory(_bytes_of_result(setup), "The curve", "Give fewer checkpoints=.")
    return setup


def _checked_learner(learner: Any, options: LearningOptions) -> Any:
    if isinstance(learner, Learner) and hasattr(learner, "rule"):
        if isinstance(learner, ModelBased) and options.get("initial") is not None:
            raise ModelError(
                "ModelBased works its values out from its counts. Leave out initial= (--initial), "
                "and make it bolder with bonus=."
            )
        return learner if options.get("features") is None else learner.for_features()
    if isinstance(learner, FittedQ):
        raise ModelError("learn_many does not serve FittedQ. Call mk.learn with each seed.")
    if isinstance(learner, BanditStrategy):
        raise ModelError(f"{learner!r:.60} plays bandits. Give it to mk.regret.")
    if isinstance(learner, type) or not callable(getattr(learner, "act", None)):
        raise ModelError(
            f"{learner!r:.60} is no learner. Give one such as mk.QLearning(), or an agent of your "
            "own with the methods act and observe."
        )
    for name in "policy", "initial", "features":
        if options.get(name) is not None:
            raise ModelError(f"An agent of your own does its own learning. Leave out {name}=.")
    return learner


def _episode_steps(task: ModelTask | EnvironmentTask, learner: Any, episodes: int | None) -> int:
    """Long enough for the start to have faded, and for a random walk to find an end."""
    walk = max(1000, 10 * len(task.model.states))
    if episodes and task.may_end:
        walk *= 10  # a cut would show in the steps of each episode
    if task.discount == 1:
        return walk
    faded = max(100, horizon_for(1e-3, task.discount, largest_reward=1 - task.discount))
    waits_for_ends = getattr(learner, "remembers", None) == "episode" and not episodes
    return max(faded, walk) if task.may_end and not waits_for_ends else faded


def _on_model(model: Model, learner: Any, options: LearningOptions) -> ModelTask:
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
    task = ModelTask(model, model.discount, policy, options.get("reward"))
    features = options.get("features")
    return task if features is None else replace(task, rows=rows_of(model, features))


def _on_environment(env: Any, learner: Any, options: LearningOptions) -> EnvironmentTask:
    from gymnasium import Env

    if not isinstance(env, Env):
        raise ModelError(
            f"Expected a model or a single Gymnasium environment, not {env!r:.60}. "
            "Make one with mk.MDP, mk.read, mk.to_env or gymnasium.make."
        )
    if options.get("reward") is not None:
        raise ModelError("An environment has only one reward. Leave out reward= (--reward).")
    is_listed = isinstance(learner, Learner) and options.get("features") is None
    model = stand_in(env) if is_listed else None
    discount, source = options.get("discount"), getattr(env.unwrapped, "model", None)
    if discount is None and isinstance(source, Model):
        discount = source.discount
    if discount is None:
        discount = _ENVIRONMENT_DISCOUNT
        note(f"An environment has no discount, so {discount} is used. Set it with discount=.")
    if model is None:
        return _unlisted(env, checked_discount(discount), learner, options)
    if isinstance(given := options.get("policy"), Policy):
        # A model's policy is silent in its terminal states, which an environment does not mark.
        ends = compress(given.model.states, given.model.terminal)
        given = Policy(model, given, {end: model.actions[0] for end in ends if end in model.states})
    policy = _evaluated_policy(model, learner, given)
    return EnvironmentTask(model, checked_discount(discount), policy, env)


def _unlisted(env: Any, discount: float, learner: Any, options: LearningOptions) -> UnlistedTask:
    is_own, follower = not isinstance(learner, Learner), options.get("policy")
    chooses = bool(size_of(env.action_space)) if is_own else learner.learns != "values"
    names = action_names(env) if chooses else Names(range(1), "action")
    model = still_model(Names(range(1), "observation"), names)
    if chooses:
        _evaluated_policy(model, learner, follower)
    elif not is_own and (follower is None or isinstance(follower, str)):
        raise ModelError(
            f"{type(learner).__name__} values a policy. With features, give policy= as an agent "
            "or as a function of the observation."
        )
    task = UnlistedTask(model, discount, None, env, actions_of(env) if chooses else [], follower)
    return task if is_own else task.with_coder(options["features"])


def _evaluated_policy(model: Model, learner: Any, given: Any) -> Policy | None:
    """The policy whose values are to be learned, or None if the learner finds its own."""
    name = type(learner).__name__
    if not isinstance(learner, Learner) or learner.learns != "values":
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


def _bytes_of_result(setup: _Setup) -> int:
    model, plan = setup.task.model, setup.plan
    by_state = 8 * (min(plan.checkpoints, plan.episodes or plan.steps) + 5) * len(model.states)
    return by_state + 8 * model.pairs.n_pairs + 32 * (plan.episodes or 0)


def _checked_seeds(seeds: int | Iterable[int], setup: _Setup) -> tuple[int, ...]:
    if not isinstance(seeds, Iterable):
        seeds = range(checked_count(seeds, "seeds= (--seeds)"))
    if len(given := list(islice(seeds, _MOST_SEEDS + 1))) > _MOST_SEEDS:
        raise ModelError(f"seeds= (--seeds) asks for too many runs. Give at most {_MOST_SEEDS:,}.")
    bytes_each = _bytes_of_result(setup)
    check_memory(len(given) * bytes_each, f"{len(given):,} runs", "Ask for fewer seeds.")
    listed = tuple(checked_count(seed, "A seed", least=0) for seed in given)
    if not listed or len(set(listed)) < len(listed):
        raise ModelError("seeds= must list at least one seed, and none of them twice.")
    return listed
