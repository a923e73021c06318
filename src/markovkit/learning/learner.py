"""The base of the learners, and the schedules of their step sizes and exploration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from markovkit.checks import checked_count, checked_share
from markovkit.errors import ModelError
from markovkit.learning.state import CONSTANTS, SCHEDULES, LearnerState, Step
from markovkit.numerics.jit import inline

_TEXTBOOK_NAMES = {
    "alpha": "step_size",
    "learning_rate": "step_size",
    "epsilon": "exploration",
    "lambda_": "trace_decay",
    "n": "n_steps",
}


@dataclass(frozen=True)
class Decay:
    """A rate that goes from `start` to `end` over the run, by equal factors in equal times."""

    start: float
    end: float

    def __post_init__(self) -> None:
        start = checked_share(self.start, "The start of Decay")
        end = checked_share(self.end, "The end of Decay")
        if start == 0 or end == 0:
            raise ModelError(
                "Decay multiplies, so it cannot start or end at 0. Give a small number, or a "
                "function such as `lambda done: 1 - done`."
            )

    def __call__(self, done: float) -> float:
        return float(self.start ** (1 - done) * self.end**done)


@dataclass(frozen=True)
class ByVisits:
    """The rate `start / n ** power` at the n-th visit. As a step size, `ByVisits()` averages."""

    power: float = 1.0
    start: float = 1.0

    def __post_init__(self) -> None:
        checked_share(self.power, "The power of ByVisits")
        checked_share(self.start, "The start of ByVisits")


# A function is given the share of the run that is done.
Schedule: TypeAlias = float | ByVisits | Callable[[float], float]

_STEP_FACTOR, EXPLORATION = Decay(1.0, 0.1), Decay(1.0, 0.02)


def defaults(**settings: Schedule) -> Mapping[str, Any] | None:
    """What a learner's settings are where they are None."""
    return settings


TRACING = defaults(step_size=Decay(0.5, 0.05), exploration=Decay(1, 0.002), trace_decay=0.9)


@inline
def _nothing(agent: LearnerState) -> None:
    pass


class UpdateRule(NamedTuple):
    """`inline` functions, which are compiled into the loops when a learner is first used.

    An `update` with much to do sets `replays`. The loop counts that down, and calls `replay` each
    time, so that it can stop in between for Ctrl-C.
    """

    choose: Callable[[LearnerState, int], int]
    update: Callable[[LearnerState, Step], None]
    replay: Callable[[LearnerState], None] = _nothing


@dataclass(frozen=True, kw_only=True)
class Learner:
    """Settings for `mk.learn`. They hold nothing that is learned, and so can be used again."""

    rule: ClassVar[UpdateRule]
    n_step_rule: ClassVar[UpdateRule]
    trace_rule: ClassVar[UpdateRule]
    with_table: ClassVar[Mapping[str, Any] | None] = None
    with_features: ClassVar[Mapping[str, Any] | None] = None  # None if it needs a table
    learns: ClassVar[Literal["q", "preferences", "values"]] = "q"
    remembers: ClassVar[Literal["nothing", "episode", "outcomes"]] = "nothing"

    def __new__(cls, *unnamed: Any, **settings: Any) -> Self:
        """Say what to write, where Python would only refuse."""
        known = [field.name for field in fields(cls)]
        offer = f"It takes {', '.join(f'{name}=' for name in known)}."
        if unnamed:
            raise TypeError(f"Name each setting of {cls.__name__}. {offer}")
        for name in settings:
            if name in known:
                continue
            if _TEXTBOOK_NAMES.get(name) in known:
                offer = f"Here it is called {_TEXTBOOK_NAMES[name]}=."
            elif name in ("gamma", "discount"):
                offer = "Give discount= to mk.learn, or to the model."
            raise TypeError(f"{cls.__name__} has no setting {name!r}. {offer}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if self.lookahead > 1 and vars(self).get("trace_decay"):
            raise ModelError(
                "n_steps= (--n-steps) and trace_decay= (--trace-decay) are two ways to look "
                "further ahead. Give only one."
            )
        self.settings_at(0.0)

    @property
    def lookahead(self) -> int:
        return checked_count(vars(self).get("n_steps", 1), "n_steps= (--n-steps)")

    @property
    def chosen_rule(self) -> UpdateRule:
        if self.lookahead > 1:
            return self.n_step_rule
        return (
            getattr(self, "trace_rule", self.rule) if vars(self).get("trace_decay") else self.rule
        )

    @property
    def is_steady(self) -> bool:
        """Whether no setting depends on how much of the run is done."""
        given = (one for name, one in self._settings().items() if name in SCHEDULES)
        return not any(one is None or callable(one) for one in given)

    def for_features(self) -> Self:
        """With the defaults that suit linear functions filled in."""
        if self.with_features is None:
            raise ModelError(
                f"{type(self).__name__} needs a table. Leave out features= (--tilings), or use "
                "SARSA, QLearning or ActorCritic."
            )
        if isinstance(vars(self).get("exploration"), ByVisits):
            raise ModelError(
                "With features= (--tilings), states are not counted, so exploration= cannot be "
                "ByVisits. Give a number or a mk.Decay."
            )
        unset = {name: one for name, one in self.with_features.items() if vars(self)[name] is None}
        if self.lookahead > 1:
            unset.pop("trace_decay", None)
        return replace(self, **unset)

    def _settings(self) -> dict[str, Any]:
        usual = self.with_table or {}
        return {name: usual.get(name) if one is None else one for name, one in vars(self).items()}

    def initialize(self, agent: LearnerState) -> None:
        """Set the tables that do not start at 0."""

    def settings_at(self, done: float, budget: float = 1.0) -> dict[str, object]:
        """The numbers that the rule works with when this share of the run is done.

        `budget` is the steps of the whole run, divided by the number of pairs.
        """
        settings: dict[str, object] = {}
        chosen = self._settings()
        for name, given in chosen.items():
            if name == "planning_steps":
                count = checked_count(given, "planning_steps= (--planning-steps)", least=0)
                settings[name] = min(count, 2**62)
            elif name in CONSTANTS:
                settings[name] = checked_share(0 if given is None else given, f"{name}=")
        for name, given in chosen.items():  # a default schedule may use the constants
            if name in SCHEDULES:
                own = given is None and self.default_schedule(name, done, budget)
                settings |= own or {name: _rate_at(given, done, name)}
        return settings

    def default_schedule(self, name: str, done: float, budget: float) -> dict[str, object]:
        """The numbers for a setting that is None, if the learner has a schedule for it."""
        return {}


@dataclass(frozen=True, kw_only=True)
class ValueLearner(Learner):
    """A learner of Q that acts at random with probability `exploration`, and else greedily.

    Without a `step_size`, a pair's n-th is min(1, c / sqrt(n)), and c falls from 4 to 0.4 in a run.
    """

    step_size: Schedule | None = None
    exploration: Schedule | None = None

    with_table = defaults(exploration=EXPLORATION)

    def first_step_size(self, done: float) -> float:
        return 4 * _STEP_FACTOR(done)

    def default_schedule(self, name: str, done: float, budget: float) -> dict[str, object]:
        # By visits to the pair, or rare actions would lag behind as values grow, and so stay rare.
        return {name: (self.first_step_size(done), 0.5)} if name == "step_size" else {}


def _rate_at(schedule: Schedule, done: float, name: str) -> tuple[float, float]:
    """The rate at a first visit, and the power of the visits by which it is divided."""
    if isinstance(schedule, ByVisits):
        return schedule.start, schedule.power
    if callable(schedule):
        return checked_share(schedule(done), f"With {done:.1%} of the run done, {name}="), 0.0
    return checked_share(schedule, f"{name}= (--{name.replace('_', '-')})"), 0.0
