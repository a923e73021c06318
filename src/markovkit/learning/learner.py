"""What the loops need to know of a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from markovkit.learning.mind import CONSTANTS, SCHEDULES, Mind, Step
from markovkit.learning.schedules import Decay, Schedule, checked_share, rate_at
from markovkit.simulation.settings import checked_count

_STEP_SIZE, _EXPLORATION = Decay(0.5, 0.005), Decay(1.0, 0.02)


class Rule(NamedTuple):
    """Two `inline` functions, which are compiled into the loops when a learner is first used."""

    choose: Callable[[Mind, int], int]
    update: Callable[[Mind, Step], None]


@dataclass(frozen=True, kw_only=True)
class Learner:
    """Settings for `mk.learn`. They hold nothing that is learned, and so can be used again."""

    rule: ClassVar[Rule]
    learns: ClassVar[Literal["q", "preferences", "values"]] = "q"
    remembers: ClassVar[Literal["nothing", "episode", "outcomes"]] = "nothing"
    first_spare: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        self.settings_at(0.0)

    def settings_at(self, done: float) -> dict[str, object]:
        """The numbers that the rule works with when this share of the run is done."""
        settings: dict[str, object] = {}
        for name, given in vars(self).items():
            if name in SCHEDULES:
                settings[name] = rate_at(given, done, name)
            elif name == "planning_steps":
                settings[name] = checked_count(given, name, least=0)
            elif name in CONSTANTS:
                settings[name] = checked_share(given, f"{name}=")
        return settings


@dataclass(frozen=True, kw_only=True)
class ValueLearner(Learner):
    """A learner of Q that acts at random with probability `exploration`, and else greedily."""

    step_size: Schedule = _STEP_SIZE
    exploration: Schedule = _EXPLORATION
