"""What solving gives back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.models.build.draft import NO_ACTION
from markovkit.models.by_step import stacked
from markovkit.models.mdp import changing
from markovkit.models.model import Model
from markovkit.models.objectives import Objective
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats, row_indices
from markovkit.numerics.double_double import ROUNDOFF, DoubleDouble, underflow
from markovkit.numerics.read_only import ReadOnly, kept
from markovkit.options import TraceEntry

if TYPE_CHECKING:
    import polars as pl

    from markovkit.planning.rules.rules import Rules

_LARGEST_TABLE = 500_000_000

_MOST_OF_NATURE, _STEP_COST = 100_000_000, 1000  # transitions of all steps; as many for each


class Estimate(NamedTuple):
    """A value, and bounds between which the truth lies."""

    value: float
    lower: float
    upper: float

    def __float__(self) -> float:
        return self.value


class Iterate(NamedTuple):
    """A method's `values` after `step` rounds, their greedy policy, and bounds on the truth."""

    step: int
    values: Floats
    lower: Floats
    upper: Floats
    policy: Policy


class Ledger(Protocol):
    """Works out what a solution's policy does from the start."""

    def totals(self, solution: "Solution") -> Mapping[str, Estimate]: ...
    def occupancy(self, solution: "Solution", table: Floats) -> Floats: ...


@dataclass(frozen=True, eq=False, repr=False)
class Solution(ReadOnly):
    """The value of every state, in the order of `model.states`.

    The true value, and what `policy` really earns, both lie between `lower` and `upper`. Under
    limits, which hold from the start alone, those are the policy's, and `start` has the optimum.
    """

    model: Model
    objective: Objective
    values: Floats
    lower: Floats
    upper: Floats
    policy: Policy
    converged: bool
    is_optimal: bool  # false where the policy was given
    minimize: bool
    method: str
    rounds: int
    _pair_values: Callable[["Solution"], Floats]
    trace: tuple[TraceEntry, ...]
    notes: tuple[str, ...] = ()
    _worst: int = 0  # the state whose bounds are furthest from the tolerance
    _later: Callable[[int], "Solution"] | None = None
    _bias: Callable[[], Floats | str] | None = None  # or why there is none
    _nature: Callable[["Solution"], Model] | None = None

    _ledger: Ledger | None = None
    _start: Estimate | None = None  # the rest is what limits add
    _prices: tuple[tuple[str, float], ...] = ()
    _totals: tuple[tuple[str, Estimate], ...] = ()

    __iter__ = None  # or Python would try the states 0, 1, 2 and so on

    def __getitem__(self, state: Any) -> Estimate:
        at = self.model.index(state)
        return Estimate(float(self.values[at]), float(self.lower[at]), float(self.upper[at]))

    @cached_property
    def start(self) -> Estimate | None:
        """The value at the model's start, or None if it has none."""
        if self._start is not None or self.model.start is None:
            return self._start
        states = (self.model.start > 0).nonzero()[0]
        if len(states) == 1:
            return self[self.model.states[states[0]]]
        weights = self.model.start[states]
        return Estimate(
            weighted_mean(self.values[states], weights, 0),
            weighted_mean(self.lower[states], weights, -1),
            weighted_mean(self.upper[states], weights, +1),
        )

    @cached_property
    def totals(self) -> Mapping[str, Estimate]:
        """What the policy earns of each named reward from the start, summed as the objective sums.

        Each is worked out when it is first asked for. "sold/demand" gives the ratio of two.
        """
        assert self._ledger is not None
        return self._ledger.totals(self)

    @kept
    def occupancy(self) -> Floats:
        """The visits [state, action] expected from the start, discounted as the objective is.

        With rates they are times, and under `Average` shares of time. Terminal states and goals
        take no action, and count none.
        """
        assert self._ledger is not None
        return self._ledger.occupancy(self, self._table(0.0, "Use totals instead."))

    @property
    def prices(self) -> dict[str, float]:
        """For each limit, what one more unit of room in it is worth at the start."""
        return dict(self._prices)

    @kept
    def bias(self) -> Floats:
        """Under `Average`: how much more than its gain the policy earns in all, from each state."""
        if self._bias is None:
            raise AttributeError("Only a solution under Average has a bias.")
        if isinstance(bias := self._bias(), str):
            raise NotConverged(f"{bias} The values and their bounds are not affected.", self)
        return bias

    @cached_property
    def nature(self) -> Model:
        """Under uncertainty: the model with nature's chances. Over a horizon it changes by step."""
        if self._nature is None:
            raise AttributeError("Only a solution with uncertainty= has nature's chances.")
        first, steps = self._nature(self), self.objective.step_limit or 0
        if steps <= 1:
            return first
        if steps * (first.pairs.n_outcomes + _STEP_COST) > _MOST_OF_NATURE:
            raise ModelError(
                f"Nature's chances for {steps:,} steps would take too much room. Ask for those of "
                "fewer, with solution.at(step).nature or a shorter horizon."
            )
        later = (self.at(step) for step in range(1, steps))
        items = [first, *(each._nature(each) for each in later if each._nature)]
        return changing((stacked(items), vars(first)))

    @kept
    def pair_values(self) -> Floats:
        """The numbers of `q`, one for each of the model's pairs."""
        return self._pair_values(self)

    @kept
    def q(self) -> Floats:
        """The value [state, action] of taking an action once and following the policy after.

        An action that is not allowed has the worst value, -inf or +inf. A terminal state has its
        own value throughout. Under `Average` it is the reward less the gain, plus the bias after,
        and infinite for an action that changes the gain.
        """
        table = self._table(np.inf if self.minimize else -np.inf, "Use q_of(state) instead.")
        table[self.model.pairs.state_of_pair(), self.model.action_of_pair] = self.pair_values
        ends = self.model.terminal
        table[ends] = self.pair_values[self.model.pairs.first_pair[:-1][ends], None]
        return table

    def _table(self, filler: float, remedy: str) -> Floats:
        shape = len(self.model.states), max(len(self.model.actions), 1)
        if math.prod(shape) > _LARGEST_TABLE:
            raise ModelError(f"A table of shape {shape} is too large. {remedy}")
        return np.full(shape, filler)

    def q_of(self, state: Any) -> dict[Any, float]:
        """One state's row of `q`, by the names of the actions that it allows."""
        at = self.model.index(state)
        pairs = slice(*self.model.pairs.first_pair[at : at + 2])
        found = zip(self.model.action_of_pair[pairs], self.pair_values[pairs].tolist(), strict=True)
        return {self.model.actions[action]: q for action, q in found if action != NO_ACTION}

    def at(self, step: int) -> "Solution":
        """The solution from a step on, counted from 0. It differs only where steps are limited."""
        if self._later is None or step == 0:
            return self
        return replace(self._later(step), _ledger=self._ledger)

    def rules(self, most: int = 8) -> "Rules":
        """The policy as at most so many rules, chosen for the value that they keep.

        They are exact where a few can be, and their `loss` says what they give up otherwise.
        """
        from markovkit.planning.rules.driver import rules_of

        return rules_of(self, most)

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each state. A random policy gets one for each action that it uses.

        A policy that changes with the step is shown at its first, and a `step` column says so.
        """
        import polars as pl

        from markovkit.tables.name_columns import name_column, state_columns

        mixture = self.policy.pair_weights
        states = row_indices(mixture.offsets)
        columns = state_columns(self.model.states, states)
        numbers = {"value": self.values, "lower": self.lower, "upper": self.upper}
        columns += [pl.Series(title, column[states]) for title, column in numbers.items()]
        if self.model.actions:
            actions = self.model.action_of_pair[mixture.pairs]
            columns.append(name_column("action", self.model.actions, actions))
        if not mixture.is_deterministic:
            columns.append(pl.Series("probability", mixture.weights))
        if self.policy.horizon is not None and self.model.actions:
            columns.insert(0, pl.Series("step", np.zeros(len(states), np.int64)))
        return pl.DataFrame(columns)

    def _repr_html_(self) -> str:
        def row(state: Any) -> dict[str, Any]:
            action = {"action": self.policy[state]} if self.model.actions else {}
            return {"state": state, **self[state]._asdict(), **action}

        return notebook_table(self, map(row, self.model.states))

    def __repr__(self) -> str:
        facts = [f"{len(self.values):,} states", repr(self.objective)]
        if self.start is not None:
            facts.append(f"{self.start.value:.6g} at the start")
        if not self.converged:
            facts.append("not converged")
        return f"<Solution: {', '.join(facts)}>"


class NotConverged(RuntimeError):
    """The bounds are wider than was asked. `solution` holds them, and they are still true.

    It is None for an analysis of a chain that has no bounds to give.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.solution)


def weighted_mean(numbers: Floats, weights: Floats, direction: int) -> float:
    """The weighted mean, rounded downwards, to the nearest, or upwards."""
    infinite = set(numbers[np.isinf(numbers)].tolist())
    if len(infinite) == 2 and not direction:
        raise ModelError(
            "The start mixes states worth +inf and -inf, so it has no value. Start elsewhere."
        )
    if infinite:
        return float(infinite.pop() if len(infinite) == 1 else direction * np.inf)
    if numbers.min() == numbers.max():
        return float(numbers[0])
    mean = DoubleDouble(numbers).means(np.array([0, len(numbers)]), weights)
    error = 4 * ROUNDOFF * abs(mean.high[0]) + mean.cancellation_error() + underflow()
    return float(mean.high[0] + direction * error)
