"""Check what is to be learned, and settle what was left open."""

from collections.abc import Callable
from itertools import compress
from typing import Any, TypedDict

from markovkit.errors import ModelError, note
from markovkit.learning.learner import Learner
from markovkit.learning.task import ModelTask, Task
from markovkit.learning.training import Training
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.models.validation import checked_discount
from markovkit.models.whole_numbers import checked_count, checked_steps
from markovkit.simulation.discounting import horizon_for
from markovkit.simulation.process import checked_policy

ENVIRONMENT_DISCOUNT = 0.99


class LearningOptions(TypedDict, total=False):
    """`learn` says what they mean."""

    discount: float | None
    policy: Any
    reward: str | None
    episode_steps: int | None
    progress: Callable[[int], None] | None


def prepare(given: Any, learner: Learner, steps: Any, options: LearningOptions) -> Training:
    refuse_hidden(given, "Learning")
    if not (isinstance(learner, Learner) and hasattr(learner, "rule")):
        raise ModelError(f"{learner!r:.60} is no learner. Give one such as mk.QLearning().")
    steps = checked_steps(steps, "steps= (--steps)", least=1)
    make = _on_model if isinstance(given, Model) else _on_environment
    task = make(given, learner, options)
    if (limit := options.get("episode_steps")) is None:
        limit = task.time_limit or _episode_steps(task)
    return Training(
        task, learner, steps, min(checked_count(limit, "episode_steps= (--episode-steps)"), 2**62)
    )


def _episode_steps(task: Task) -> int:
    """Long enough for the start to have faded, or else for a walk through every state."""
    if task.discount == 1:
        return max(1000, 10 * len(task.model.states))
    return max(100, horizon_for(1e-3, task.discount, largest_reward=1 - task.discount))


def _on_model(model: Model, learner: Learner, options: LearningOptions) -> Task:
    model.require_all_rows()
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
        note(message)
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
