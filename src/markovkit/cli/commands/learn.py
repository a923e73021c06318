"""markovkit learn"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from typing import Annotated, Any

from typer import Option

import markovkit as mk
from markovkit.cli.options import (
    ConfidenceOption,
    OtherwiseOption,
    RewardOption,
    Source,
    ThreadsOption,
)
from markovkit.cli.output import Output
from markovkit.cli.session import session

_LEARNERS = {
    "q_learning": "QLearning",
    "sarsa": "SARSA",
    "expected_sarsa": "ExpectedSARSA",
    "double_q_learning": "DoubleQLearning",
    "dyna_q": "DynaQ",
    "model_based": "ModelBased",
    "reinforce": "Reinforce",
    "actor_critic": "ActorCritic",
    "monte_carlo_control": "MonteCarloControl",
    "monte_carlo": "MonteCarloPrediction",
    "td": "TD",
}


@dataclass(frozen=True)
class LearnerFlags:
    """The fields are settings of the learners."""

    step_size: Annotated[
        str | None, Option(metavar="X[:Y]", help="A constant, or a decay from X to Y.")
    ] = None
    exploration: Annotated[
        str | None, Option(metavar="X[:Y]", help="A constant, or a decay from X to Y.")
    ] = None
    planning_steps: Annotated[
        int | None, Option(metavar="N", help="For dyna_q and model_based: backups after each step.")
    ] = None
    bonus: Annotated[
        float | None, Option(metavar="X", help="For model_based: the pay for what is little known.")
    ] = None
    trace_decay: Annotated[
        float | None, Option(metavar="X", help="For td, sarsa and q_learning: lambda.")
    ] = None
    n_steps: Annotated[
        int | None, Option(metavar="N", help="For td and sarsa: the rewards in each target.")
    ] = None


@dataclass(frozen=True)
class TileFlags:
    """Any of these puts tile coding in the place of the table."""

    tilings: Annotated[
        int | None, Option(metavar="N", help="Learn by tile coding, with N grids, such as 16.")
    ] = None
    tiles: Annotated[str | None, Option(metavar="N[,N]", help="The tiles along each variable.")] = (
        None
    )
    low: Annotated[str | None, Option(metavar="X[,X]", help="Where the tiles begin.")] = None
    high: Annotated[str | None, Option(metavar="X[,X]", help="Where the tiles end.")] = None

    def coding(self) -> Any:
        given = {name: one for name, one in vars(self).items() if one is not None}
        for name in given.keys() - {"tilings"}:
            try:
                given[name] = [float(part) for part in given[name].split(",")]
            except ValueError:
                raise mk.ModelError(
                    f"--{name} is {given[name]!r}. Give a number, or one for each variable, as 4,8."
                ) from None
        return mk.TileCoding(**given) if given else None


@dataclass(frozen=True)
class TrainingFlags:
    """How much to learn."""

    steps: Annotated[
        int | None, Option(metavar="N", help="The steps of each run: a million, unless --episodes.")
    ] = None
    episodes: Annotated[int | None, Option(metavar="N", help="The episodes of each run.")] = None
    initial: Annotated[
        float | None, Option(metavar="X", help="The value at which every estimate starts.")
    ] = None
    checkpoints: Annotated[int, Option(metavar="N", help="The rows of the curve.")] = 20
    seed: Annotated[int | None, Option(metavar="N", help="The seed of the first run.")] = None
    seeds: Annotated[int, Option(metavar="N", help="How many runs, with consecutive seeds.")] = 1
    episode_steps: Annotated[
        int | None, Option(metavar="N", help="Cut episodes off after N steps.")
    ] = None
    reward: RewardOption = None
    confidence: ConfidenceOption = 0.95
    threads: ThreadsOption = None


def learn(
    source: Source,
    *,
    learner: Annotated[
        str, Option(metavar="NAME", help=f"One of {', '.join(_LEARNERS)}.")
    ] = "q_learning",
    policy: Annotated[
        str | None,
        Option("--policy", metavar="POLICY", help="For td and monte_carlo: the policy to value."),
    ] = None,
    otherwise: OtherwiseOption = None,
    settings: LearnerFlags,
    tiling: TileFlags,
    training: TrainingFlags,
    output: Output,
) -> None:
    """Learn by trial and error, and see how far that ends from the optimum."""
    with session():
        from markovkit.cli.views.learning import run

        output.check_table(source.model, policy, otherwise, or_json=True)
        chosen = _learner(learner, vars(settings))
        features = tiling.coding()
        with _task(source, policy, otherwise) as task:
            run(task | vars(training) | {"learner": chosen, "features": features}, output)


def _learner(name: str, flags: dict[str, Any]) -> Any:
    if (title := _LEARNERS.get(name.lower().replace("-", "_"))) is None:
        raise mk.ModelError(f"There is no learner {name!r}. Pick one of {', '.join(_LEARNERS)}.")
    kind, settings = getattr(mk, title), {}
    for setting, given in flags.items():
        flag = f"--{setting.replace('_', '-')}"
        if given is None:
            continue
        if setting not in {field.name for field in fields(kind)}:
            raise mk.ModelError(f"The learner {name} has no {flag}. Leave it out.")
        settings[setting] = _schedule(given, flag) if isinstance(given, str) else given
    return kind(**settings)


def _schedule(text: str, flag: str) -> Any:
    try:
        numbers = [float(part) for part in text.split(":", 1)]
    except ValueError:
        raise mk.ModelError(f"{flag} is {text!r}. Give a rate, 0.1, or a decay, 1:0.01.") from None
    return mk.Decay(*numbers) if len(numbers) > 1 else numbers[0]


@contextmanager
def _task(source: Source, policy: str | None, otherwise: str | None) -> Iterator[dict[str, Any]]:
    """Keywords of `mk.learn`. An environment that lists its transitions is read as a model."""
    from markovkit.cli.policies import read_policy

    with ExitStack() as stack:
        env = model = None
        if source.model.startswith("gym:"):
            from markovkit.formats.gym import make

            env = stack.enter_context(make(source.model.removeprefix("gym:")))
        if env is None or hasattr(env.unwrapped, "P"):
            env, model = None, source.read()
        else:
            from markovkit.learning.spaces import stand_in

            changes = vars(source).keys() - {"model", "discount", "rate"}
            if any(getattr(source, name) for name in changes):
                raise mk.ModelError(
                    f"{source.model} does not list its transitions, so of the flags that change a "
                    "model only --discount applies. Leave out the others."
                )
            model = None if policy is None and otherwise is None else stand_in(env)
        yield {
            "model_or_env": model if env is None else env,
            "discount": source.discount,
            "policy": None if model is None else read_policy(model, policy, otherwise),
        }
