"""Step sizes and rates of exploration that change as learning goes on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from markovkit.errors import ModelError
from markovkit.learning.checks import checked_share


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


def rate_at(schedule: Schedule, done: float, name: str) -> tuple[float, float]:
    """The rate at a first visit, and the power of the visits by which it is divided."""
    if isinstance(schedule, ByVisits):
        return schedule.start, schedule.power
    if callable(schedule):
        return checked_share(schedule(done), f"With {done:.1%} of the run done, {name}="), 0.0
    return checked_share(schedule, f"{name}= (--{name.replace('_', '-')})"), 0.0
