"""What the value of a state means."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from markovkit.errors import ModelError
from markovkit.models.validation import checked_discount

MAX_STEPS = 10**9


class Objective:
    """A question to ask of a model."""


@dataclass(frozen=True)
class Discounted(Objective):
    """The expected sum of rewards, that of step t weighted by `discount ** t`, from t = 0."""

    discount: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "discount", checked_discount(self.discount))
        if self.discount == 1:
            raise ModelError(
                "Discounted needs a discount below 1. Without one, use Horizon (--horizon)."
            )


@dataclass(frozen=True)
class Horizon(Objective):
    """The expected sum of the next `steps` rewards.

    They are discounted by `discount`, or else as the model says, or else not at all. `final` is
    what each state is worth if the process is still running when the steps are over: an array, a
    function of the state, or a mapping in which missing states get zero.
    """

    steps: int
    discount: float | None = None
    final: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", checked_steps(self.steps, "The horizon"))
        if self.discount is not None:
            object.__setattr__(self, "discount", checked_discount(self.discount))


def checked_steps(steps: Any, what: str) -> int:
    is_whole = isinstance(steps, Integral) or (isinstance(steps, float) and steps.is_integer())
    if is_whole and 0 <= int(steps) <= MAX_STEPS:
        return int(steps)
    raise ModelError(
        f"{what} is {steps!r}, but it must be a whole number of steps from 0 to {MAX_STEPS:,}."
    )
