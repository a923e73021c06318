"""One-way sensitivity analysis: the bars of a tornado diagram, and where the policy switches.

Howard 1988, Decision analysis: practice and promise. Outwards from the base value, a scan finds
the first value at which the base policy is beaten, and the secant method on its regret the switch.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from inspect import signature
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from markovkit.checks import checked_count, checked_number, checks_keywords
from markovkit.display import and_more, notebook_table, supported
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.objectives import Objective, default_objective
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.arrays import Floats, largest_magnitude
from markovkit.options import SolveOptions
from markovkit.planning.regret import Regret, regret
from markovkit.planning.solution import Estimate, NotConverged, Solution
from markovkit.planning.solve import evaluate, solve

if TYPE_CHECKING:
    import polars as pl

_FINE, _ROUGHEST = 1e-12, 1e-8  # the search's rtol
_ACCURACY = 1e-8  # of a switch, relative to the range or to its own size, whichever is less
_SHORT = 0.01  # a secant step stops short by this share, to stay where regret can be measured
_POINTS, _POINTS_IF_LARGE, _LARGE = 64, 16, 20_000  # in transitions x steps
_MOST_SHOWN = 6
_Trial = Callable[[Any], Regret]
_NOT_SERVED = {
    "seconds": "since a solve that is cut short cannot tell where the policy switches",
    "communicator": "since it needs all of each model in one process",
}


class Swing(NamedTuple):
    """What one parameter does, with the others at base."""

    low: float
    base: float
    high: float
    at_low: Estimate  # the best value at the start
    at_high: Estimate
    same_from: float  # the base policy stays optimal from here
    same_to: float


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """`swings` has an entry for each parameter, and `solution` is that with all of them at base."""

    solution: Solution
    swings: dict[str, Swing]

    @property
    def at_base(self) -> Estimate:
        """The best value at the start."""
        assert self.solution.start is not None
        return self.solution.start

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each parameter: parameter, at_low, at_high, same_from and same_to."""
        import polars as pl

        titles = "at_low", "at_high", "same_from", "same_to"
        columns = {t: [float(getattr(one, t)) for one in self.swings.values()] for t in titles}
        return pl.DataFrame({"parameter": list(self.swings)} | columns)

    def _repr_html_(self) -> str:
        rows = (
            {"parameter": name, **one._asdict()}
            | {"at_low": supported(*one.at_low), "at_high": supported(*one.at_high)}
            for name, one in self.swings.items()
        )
        return notebook_table(f"Sensitivity: {supported(*self.at_base)} at base", rows)

    def __repr__(self) -> str:
        parts = [
            f"{name} gives {one.at_low.value:.6g} to {one.at_high.value:.6g}, same policy "
            + (
                "throughout"
                if (one.same_from, one.same_to) == (one.low, one.high)
                else f"from {one.same_from:.6g} to {one.same_to:.6g}"
            )
            for name, one in self.swings.items()
        ]
        shown = "; ".join(parts[:_MOST_SHOWN]) + and_more(len(parts), _MOST_SHOWN)
        return f"<Sensitivity: {self.at_base.value:.6g} at base; {shown}>"


@checks_keywords
def sensitivity(
    build: Callable[..., Model],
    parameters: Mapping[str, Any],
    objective: Objective | None = None,
    *,
    points: int | None = None,
    **options: Unpack[SolveOptions],
) -> Sensitivity:
    """Vary each parameter alone: how does the best value move, and when does the policy switch?

    `parameters` maps names to (low, base, high), and `build(**values)` gives a model with a start.
    Without an objective each model's own discount is used, which may be a parameter. The options
    are those of `solve`.

    The base policy is tried at `points` values on each side, by default 64, or 16 for a large
    model. If it is beaten only between two of them, that goes unseen.

    Three integers make a parameter whole if `build` annotates it as `int`, if the states or the
    actions change with it, or if `build` fails on a fraction or rounds it.
    """
    ranges = _checked_ranges(build, parameters)
    for keyword, reason in _NOT_SERVED.items():
        if options.get(keyword) is not None:
            raise ModelError(f"sensitivity takes no {keyword}=, {reason}. Leave it out.")
    if points is not None:
        points = checked_count(points, "points= (--points)")
    study = _Study(build, {name: three[1] for name, three in ranges.items()}, objective, options)
    swings = {name: study.swing(name, three, points) for name, three in ranges.items()}
    return Sensitivity(study.base, swings)


def _checked_ranges(build: Any, parameters: Any) -> dict[str, tuple[Any, ...]]:
    example = 'as in {"price": (20, 30, 50)}'
    if not callable(build):
        raise ModelError(f"build is {build!r:.60}. Give a function from parameters to a model.")
    if not (isinstance(parameters, Mapping) and parameters):
        raise ModelError(f"The parameters are {parameters!r:.60}. Map names to values, {example}.")
    ranges = {}
    for name, given in parameters.items():
        three = given.tolist() if isinstance(given, np.ndarray) else given
        if not (isinstance(name, str) and isinstance(three, list | tuple) and len(three) == 3):
            raise ModelError(
                f"The parameter {name!r} has {given!r:.60}. Give a name and its low, base and "
                f"high values, {example}."
            )
        numbers = [checked_number(x, f"A value of {name!r}") for x in three]
        if numbers != sorted(numbers):
            raise ModelError(f"{name!r} has {given!r:.60}. Put low, base and high in rising order.")
        is_whole = all(isinstance(x, Integral) for x in three)
        ranges[name] = tuple(map(int, three)) if is_whole else tuple(numbers)
    return ranges


class _Study:
    """The base solution, and trials of its policy in the models around it."""

    def __init__(
        self, build: Any, values: dict[str, Any], objective: Objective | None, options: Any
    ) -> None:
        self._build, self._values, self._objective = build, values, objective
        self._options = options | {"warm_start": None}
        self._has_limits = bool(options.get("at_most") or options.get("at_least"))
        with _naming(values):
            self.base = solve(model := self._model({}), objective, **options)
            self._rtol, self._scale = _fine_tolerance(self.base, self._has_limits)
            if model.actions:
                finest = self._finely(solve, model, self.base.values)
                self._first = model.states, finest.values
                # The first is best, and within any limits, only to the accuracy that was asked.
                if self._has_limits or self._regret(finest).is_sure:
                    self.base = finest

    def swing(self, name: str, three: tuple[Any, ...], points: int | None) -> Swing:
        low, base, high = three
        at_low, keeps_below = self._at_end(name, low)
        at_high, keeps_above = self._at_end(name, high)
        model = self.base.model
        if not model.actions or low == high:
            return Swing(low, base, high, at_low, at_high, low, high)
        if points is None:
            work = model.pairs.n_transitions() * (self.base.policy.horizon or 1)
            points = _POINTS_IF_LARGE if work > _LARGE else _POINTS
        are_integers = isinstance(base, int)
        is_whole = are_integers and not (
            keeps_below and keeps_above and self._takes(name, base + (0.5 if high > base else -0.5))
        )
        same = []
        for end in (low, high):
            trial = partial(self._trial, name, deque([(base, *self._first)], maxlen=2))
            last = _same_until(trial, base, end, points, is_whole)
            if are_integers and isinstance(last, float):
                whole = math.ceil(last) - 1 if end > base else math.floor(last) + 1
                if self._rounds(name, whole, last) and (last % 1 or trial(last).is_sure):
                    last = whole
            same.append(last)
        return Swing(low, base, high, at_low, at_high, *same)

    def _model(self, change: dict[str, Any]) -> Model:
        try:
            model: Model = self._build(**self._values | change)
        except (ModelError, MemoryError):
            raise
        except Exception as error:
            raise ModelError(f"build raised {type(error).__name__}: {error}") from error
        refuse_hidden(model, "sensitivity")
        if not isinstance(model, Model):
            raise ModelError(f"build gave {model!r:.60}. Let it return a model, such as an mk.MDP.")
        if model.start is None:
            raise ModelError(
                "The model has no start, and sensitivity is about the value there. "
                "Give it one with start= (--start)."
            )
        return model

    def _at_end(self, name: str, value: Any) -> tuple[Estimate, bool]:
        """The best value, and whether the states and the actions are those at base."""
        base = self.base.model
        with _naming({name: value}):
            model = self._model({name: value})
            self._check_discount(model)
            warm = self._warm(self.base.values if model.states == base.states else None, model)
            start = solve(model, self._objective, **self._options | warm).start
        assert start is not None
        return start, model.states == base.states and model.actions == base.actions

    def _check_discount(self, model: Model) -> None:
        own, objective = (model.discount, self.base.model.discount), self._objective
        if objective and own[0] != own[1] and len(set(map(objective.discount_or, own))) == 1:
            raise ModelError(
                f"The model's discount changes, but {objective!r} takes no notice of that. Leave "
                "out the objective, or give a Horizon without a discount."
            )

    def _takes(self, name: str, fraction: float) -> bool:
        """Whether `build` makes sense of a value between two whole ones."""
        declared = signature(self._build).parameters.get(name)
        if declared is not None and declared.annotation in (int, "int"):
            return False
        try:
            with warnings.catch_warnings(action="ignore"):
                self._model({name: fraction})
        except ModelError:
            return False
        return True

    def _rounds(self, name: str, whole: int, switch: float) -> bool:
        """Whether `build` gives one model all the way from a whole value up to the switch."""
        found = []
        for value in (whole, switch + _SHORT * (whole - switch)):
            with _naming({name: value}):
                found.append(_numbers(self._model({name: value})))
        return len(found[0]) == len(found[1]) and all(map(np.array_equal, *found))

    def _trial(self, name: str, latest: deque[tuple[Any, Names, Floats]], value: Any) -> Regret:
        """The `latest` trials give a warm start, which is exact while values move in a line."""
        with _naming({name: value}):
            model = self._model({name: value})
            known = [(x, values) for x, states, values in latest if states == model.states]
            guess = known[-1][1] if known else None
            if len(known) == 2 and known[0][0] != known[1][0] and self._warm(guess, model):
                (x, before), (y, after) = known
                guess = after + (after - before) * ((value - y) / (y - x))
            best = self._finely(solve, model, guess)
            latest.append((value, model.states, best.values))
            return self._regret(best)

    def _regret(self, best: Solution) -> Regret:
        def earned(policy: Policy) -> Solution:
            call = partial(evaluate, policy=policy)
            return self._finely(call, best.model, best.values, at_most=None, at_least=None)

        return regret(self.base.policy, best, self._options, earned)

    def _warm(self, guess: Floats | None, model: Model) -> dict[str, Any]:
        """The option, if this question takes it."""
        objective = self._objective or default_objective(model.discount)
        takes = objective and objective.is_contraction and not (model.is_timed or self._has_limits)
        return {"warm_start": guess} if takes and guess is not None else {}

    def _finely(self, call: Any, model: Model, guess: Floats | None, **changes: Any) -> Solution:
        """As accurately as rounding allows, which must be at least as was asked."""
        options = self._options | changes | self._warm(guess, model)
        fine = {"rtol": self._rtol, "atol": self._rtol * self._scale or None, "method": None}
        try:
            found: Solution = call(model, objective=self._objective, **options | fine)
        except NotConverged as error:
            asked = call(model, objective=self._objective, **options)
            found = min(asked, error.solution or asked, key=_width)
            self._rtol = min(30 * self._rtol, _ROUGHEST)
        if any("fractions" in entry.method for entry in found.trace):
            self._rtol = min(30 * self._rtol, _ROUGHEST)  # last resorts are too slow to repeat
        return found


def _width(solution: Solution) -> float:
    _, lower, upper = solution.start or (0, 0, 0)
    return upper - lower if lower < upper else 0.0


def _fine_tolerance(base: Solution, has_limits: bool) -> tuple[float, float]:
    """The search's first `rtol`, and the size of value for its `atol`, or 0 for the default.

    A switch is late by the values' error over the regret's slope. The size is that at the start,
    lest a penalty elsewhere blunt the search.
    """
    # A horizon is exact but for rounding, unless it stops early.
    if has_limits or base.policy.horizon is not None:
        return 1e3 * _FINE, 0.0
    sizes = np.where(np.isfinite(base.values), np.abs(base.values), 0)
    scale = max(float(sizes @ np.asarray(base.model.start)), 1e-3 * largest_magnitude(sizes))
    rtol = _FINE if base.objective.is_contraction else 100 * _FINE
    return rtol, 0.0 if base.objective.is_probability else scale


@contextmanager
def _naming(values: dict[str, Any]) -> Iterator[None]:
    """Let an error say at which values it arose."""
    try:
        yield
    except (ModelError, NotConverged) as error:
        place = ", ".join(f"{name}={value!r}" for name, value in values.items())
        error.args = (f"With {place}: {error}",)
        raise


def _same_until(trial: _Trial, base: Any, end: Any, points: int, is_whole: bool) -> Any:
    """The last value on the way from `base` to `end` before the policy is first beaten."""
    between = (base + (end - base) * (k / points) for k in range(1, points))
    inside = base
    for outside in dict.fromkeys([*(map(round, between) if is_whole else between), end]):
        if outside != base and (found := trial(outside)).is_sure:
            break
        inside = outside
    else:
        return end
    if is_whole:
        while abs(outside - inside) > 1:
            middle = (inside + outside) // 2
            inside, outside = (inside, middle) if trial(middle).is_sure else (middle, outside)
        return inside
    switch, error = _switch(trial, inside, outside, found, abs(end - base))
    if (switch - base if end > base else base - switch) <= error:
        return base
    digits = -math.ceil(math.log10(error))  # so that a switch at 35 does not read 35.00000001
    return float(sorted((base, round(switch, digits), end))[1]) + 0.0


def _switch(
    trial: _Trial, inside: float, outside: float, found: Regret, span: float
) -> tuple[float, float]:
    """Where the regret, which is 0 at `inside` and `found` at `outside`, starts; and the error.

    It has no sign to change, so the secant runs through the last two values that are beaten.
    Where that gains nothing, as at a jump, the range is halved.
    """
    outwards, slope = math.copysign(1, outside - inside), 0.0
    while True:
        size, width = max(abs(inside), abs(outside)), abs(outside - inside)
        accuracy = max(_ACCURACY * min(span, size), _FINE * span, 8 * math.ulp(size))
        if width <= accuracy:
            return (inside + outside) / 2, accuracy
        step = width / 2
        if slope:
            way = min(found.size / slope, width)
            if found.size * _SHORT < 2 * found.error:  # any nearer, and it would pass for a tie
                likely = _SHORT * found.error  # bounds are far wider than the errors in them
                return outside - outwards * found.size / slope, max(accuracy, likely / slope)
            step = max((1 - _SHORT) * way, 0.9 * accuracy)
        value, slope = outside - outwards * step, 0.0
        if not (here := trial(value)).is_sure:
            inside = value
            continue
        if here.size < 0.9 * found.size < math.inf:
            slope = (found.size - here.size) / step
        outside, found = value, here


def _numbers(model: Model) -> list[Any]:
    """All that a solution depends on."""
    stored = model.stack if isinstance(model, ByStep) else model
    rewards = (part for reward in stored.rewards.values() for part in reward.parts().values())
    timing, doubt = (stored.rates, stored.durations), (stored.lower_chances, stored.upper_chances)
    return [*stored.pairs, *rewards, *timing, *doubt, model.start, model.discount]
