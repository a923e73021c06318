"""What the value of a state means.

An objective carries its traits, which the solvers ask about, and its words, which the pictures, the
report and the command line show. A new one overrides those in which it differs.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import InitVar, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from markovkit.checks import checked_discount, checked_steps, checked_time
from markovkit.errors import ModelError
from markovkit.models.names import listing
from markovkit.numerics.read_only import ReadOnly, read_only

if TYPE_CHECKING:
    from markovkit.models.model import Model

_AnyOf = Callable[[Any], str]


class Unit(NamedTuple):
    """A value is shown times `scale`, with `symbol` after it."""

    scale: int = 1
    symbol: str = ""
    of_difference: str = ""  # the symbol after a difference of two values
    in_full: str = ""  # the same, spelt out


class Objective:
    """A question to ask of a model."""

    is_probability: ClassVar[bool] = False  # from 0 to 1, whatever the rewards are
    is_per_step: ClassVar[bool] = False  # a mean over the steps, which no one step can move
    is_discounted_sum: ClassVar[bool] = False  # of all rewards for ever, if only at a discount of 1
    is_contraction: ClassVar[bool] = False  # so any start converges, and every tie is harmless
    minimizes: ClassVar[bool | None] = None  # by default; None leaves it to the model

    unit: ClassVar[Unit] = Unit()
    why_infinite: ClassVar[str] = "the total grows without end"

    __setstate__ = ReadOnly.__setstate__

    @property
    def time_limit(self) -> float | None:
        """In steps, or for a model with rates in units of time."""
        return None

    @property
    def step_limit(self) -> int | None:
        """The same, refused unless it is whole."""
        what = "Without rates, the horizon or within= (--horizon, --within)"
        return None if self.time_limit is None else checked_steps(self.time_limit, what)

    @property
    def stops_at(self) -> tuple[Any, ...]:
        """The selections of states in which the question is settled: the goal, and any to avoid."""
        return ()

    def discount_or(self, of_model: float | None) -> float:
        """The discount that applies to a model with this one of its own."""
        return 1.0

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        """What a value is, to follow the word "the". `any_of` names a selection of states."""
        raise NotImplementedError

    def title(self, model: "Model") -> str:
        """Of a column of values, for a reader who does not program."""
        return "Cost" if model.costs else "Worth"

    def axis_label(self, model: "Model") -> str:
        return "cost" if model.costs else "value"

    def caption(self, model: "Model", best: str) -> str:
        """What to say after the model's own caption. `best` is "least ", "greatest " or empty."""
        return f"{best}{self}"

    def _own(self, *names: str) -> None:
        """A solution reads these again later, when the caller may have changed the originals."""
        for name in names:
            if isinstance(given := getattr(self, name), np.ndarray | list | set | dict):
                object.__setattr__(self, name, read_only(copy(given)))


@dataclass(frozen=True)
class Discounted(Objective):
    """The expected sum of rewards, that of step t weighted by `discount ** t`, from t = 0.

    An interest `rate` a step, such as 0.03, stands for the discount 1 / (1 + rate).
    """

    discount: float
    is_discounted_sum = is_contraction = True

    def __init__(self, discount: float | None = None, *, rate: float | None = None) -> None:
        if (discount := discount_from(discount, rate)) is None:
            raise ModelError("Give a discount or a rate: Discounted(0.97), Discounted(rate=0.03).")
        object.__setattr__(self, "discount", discount)
        if self.discount == 1:
            raise ModelError(
                "Discounted needs a discount below 1. Without one, use Total (--total)."
            )

    def discount_or(self, of_model: float | None) -> float:
        return self.discount

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        return f"expected total {_noun(model)}{_weighting(self.discount, model)}"

    def caption(self, model: "Model", best: str) -> str:
        return ""  # the model's gives the discount


@dataclass(frozen=True)
class Horizon(Objective):
    """The expected sum of the next `steps` rewards, or with rates, of those within that time.

    They are discounted by `discount` or at the interest `rate`, or else as the model says, or else
    not at all. `final` is what each state is worth if the process is still running when the steps
    are over: an array, a function of the state, or a mapping in which missing states get zero.
    """

    steps: float
    discount: float | None = None
    final: Any = None
    rate: InitVar[float | None] = None

    def __post_init__(self, rate: float | None) -> None:
        object.__setattr__(self, "steps", checked_time(self.steps, "The horizon"))
        object.__setattr__(self, "discount", discount_from(self.discount, rate))
        self._own("final")

    @property
    def time_limit(self) -> float:
        return self.steps

    def discount_or(self, of_model: float | None) -> float:
        return next(g for g in (self.discount, of_model, 1.0) if g is not None)

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        weighting = _weighting(self.discount_or(model.discount), model)
        return f"expected total {_noun(model)} of the next {_steps(self.steps, model)}{weighting}"

    def caption(self, model: "Model", best: str) -> str:
        return f"horizon {self.steps:,}" + ", at the first step" * (not model.is_timed)


@dataclass(frozen=True)
class Total(Objective):
    """The expected sum of all rewards, undiscounted; +inf or -inf where it diverges."""

    is_discounted_sum = True

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        rest = "time" if model.is_timed else "steps"
        return f"expected total {_noun(model)} over all the {rest} to come"

    def __str__(self) -> str:
        return "total"


@dataclass(frozen=True)
class CostToReach(Objective):
    """The expected sum until the goal, read as a cost, and minimised by default.

    It is +inf if the goal may be missed. In a model without rewards each step costs 1.
    """

    goal: Any
    minimizes = True
    why_infinite = "the goal may never be reached"

    def __post_init__(self) -> None:
        self._own("goal")

    @property
    def stops_at(self) -> tuple[Any, ...]:
        return (self.goal,)

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        what = "total cost" if model.rewards else "time" if model.is_timed else "number of steps"
        return f"expected {what} until {any_of(self.goal)} is reached"

    def title(self, model: "Model") -> str:
        return "Cost" if model.rewards else "Time" if model.is_timed else "Steps"

    def axis_label(self, model: "Model") -> str:
        return "cost"

    def __str__(self) -> str:
        return f"cost to reach {_described(self.goal)}"


@dataclass(frozen=True)
class Reach(Objective):
    """The probability of reaching the goal, maximised by default.

    The way there may not pass through `avoid`, nor take more than `within` steps.
    """

    goal: Any
    avoid: Any = None
    within: float | None = None
    is_probability, minimizes = True, False
    unit = Unit(100, "%", " points", " percentage points")

    def __post_init__(self) -> None:
        self._own("goal", "avoid")
        if self.within is not None:
            object.__setattr__(self, "within", checked_time(self.within, "within= (--within)"))

    @property
    def time_limit(self) -> float | None:
        return self.within

    @property
    def stops_at(self) -> tuple[Any, ...]:
        return (self.goal,) if self.avoid is None else (self.goal, self.avoid)

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        avoiding = "" if self.avoid is None else f" without meeting {any_of(self.avoid)}"
        within = "" if self.within is None else f" within {_steps(self.within, model)}"
        return f"chance of reaching {any_of(self.goal)}{avoiding}{within}"

    def title(self, model: "Model") -> str:
        return "Chance"

    def axis_label(self, model: "Model") -> str:
        return "probability"

    def caption(self, model: "Model", best: str) -> str:
        unit = "" if self.within is None else f" {tick(model, self.within != 1)}"
        return f"{best}{self}{unit}"

    def __str__(self) -> str:
        avoiding = "" if self.avoid is None else f", avoiding {_described(self.avoid)}"
        within = "" if self.within is None else f", within {self.within:,}"
        return f"probability of reaching {_described(self.goal)}{avoiding}{within}"


@dataclass(frozen=True)
class Average(Objective):
    """The long-run reward per step, from each state. A process that ends averages 0."""

    is_per_step = True

    def measure(self, model: "Model", any_of: _AnyOf) -> str:
        return f"average {_noun(model)} per {tick(model)} in the long run"

    def __str__(self) -> str:
        return "long-run average"


def default_objective(discount: float | None) -> Objective | None:
    """What is asked of a model or log with this discount, if nothing else is."""
    return None if discount is None else Total() if discount == 1 else Discounted(discount)


def discount_from(discount: Any, rate: Any) -> float | None:
    if rate is None:
        return None if discount is None else checked_discount(discount)
    if discount is not None:
        raise ModelError("A discount and a rate (--discount, --rate) say the same. Give one.")
    if not (isinstance(rate, Real) and 0 <= float(rate) < 1):
        raise ModelError(
            f"The rate is {rate!r}, but it must be at least 0 and below 1. For 3% a step, write "
            "rate=0.03 (--rate 3%)."
        )
    return 1 / (1 + float(rate))


def _described(states: Any) -> str:
    if isinstance(states, list | set):
        return listing(list(states))
    return repr(states) if isinstance(states, str | Integral | tuple) else "the states given"


def _noun(model: "Model") -> str:
    return "cost" if model.costs else "reward"


def tick(model: "Model", are_several: bool = False) -> str:
    return ("unit{} of time" if model.is_timed else "step{}").format("s" * are_several)


def _steps(count: float, model: "Model") -> str:
    return f"{count:,} {tick(model, count != 1)}"


def brief_discount(discount: float, scale: int = 1) -> str:
    """With three digits of its distance from 0 or 1, so that it never passes for either."""
    distance = min(discount, 1 - discount) or 1
    decimals = 2 - int(np.floor(np.log10(scale * distance)))
    return f"{round(scale * discount, decimals):.15g}"


def _weighting(discount: float, model: "Model") -> str:
    share = brief_discount(discount, 100)
    aside = f", where each {tick(model)} counts {share}% as much as the one before it"
    return "" if discount == 1 else aside
