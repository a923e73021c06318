"""The Pareto frontier of two rewards, by dichotomic search (Aneja and Nair 1979).

Between two known corners, the weights that make them equally good find any corner beyond.
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import numpy as np

from markovkit.checks import checks_keywords
from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.objectives import Horizon, Objective
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.arrays import Floats
from markovkit.options import Options, OutOfTime, Progress
from markovkit.planning.query import Query
from markovkit.planning.solution import Estimate, NotConverged
from markovkit.planning.solve import checked_query, solved
from markovkit.planning.tradeoffs.constrained import programme_of
from markovkit.planning.tradeoffs.ledger import Ledger, RewardTotals
from markovkit.planning.tradeoffs.limits import Goal, unknown
from markovkit.planning.tradeoffs.programme import Reply

if TYPE_CHECKING:
    import polars as pl


class FrontierOptions(TypedDict, total=False):
    minimize: bool | str | Collection[str] | None
    rtol: float | None
    atol: float | None
    seconds: float | None
    threads: int | None
    progress: Callable[[Progress], None] | None


@dataclass(frozen=True, eq=False, repr=False)
class Frontier:
    """The corner policies, from the best in the first reward to the best in the second.

    Drawing lots between two neighbours reaches the points between them, and no policy does better
    in both rewards. Indexing gives a corner's policy, and `totals` what each earns from the start.
    """

    model: Model
    objective: Objective
    rewards: tuple[str, str]
    minimize: tuple[bool, bool]
    policies: tuple[Policy, ...]
    totals: tuple[Mapping[str, Estimate], ...]
    converged: bool

    def __len__(self) -> int:
        return len(self.policies)

    def __getitem__(self, corner: int) -> Policy:
        return self.policies[corner]

    def __iter__(self) -> Iterator[Policy]:
        return iter(self.policies)

    @property
    def prices(self) -> list[float | None]:
        """What a unit of the second reward costs in the first, on the way to each corner."""
        points = [[totals[name].value for name in self.rewards] for totals in self.totals]
        return [None, *(abs((a[0] - b[0]) / (a[1] - b[1])) for a, b in pairwise(points))]

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each corner: the total of each of the model's rewards, and `price`.

        A total that is undefined is null.
        """
        import polars as pl

        names = list(dict.fromkeys([*self.rewards, *self.model.rewards]))
        columns = {name: [_value(totals, name) for totals in self.totals] for name in names}
        title = next(x for at in count() if (x := "price" + "_" * at) not in columns)
        columns[title] = self.prices
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.Float64))

    def _repr_html_(self) -> str:
        rows = ({name: totals[name].value for name in self.rewards} for totals in self.totals)
        return notebook_table(self, rows)

    def __repr__(self) -> str:
        ways = ["least" if is_least else "greatest" for is_least in self.minimize]
        sides = " against ".join(f"{x} {y!r}" for x, y in zip(ways, self.rewards, strict=True))
        facts = [sides, f"{len(self):,} corner{'s' * (len(self) != 1)}"]
        return f"<Frontier: {', '.join(facts + ['not converged'] * (not self.converged))}>"


def _value(totals: Mapping[str, Estimate], name: str) -> float | None:
    with suppress(ModelError):
        return totals[name].value
    return None


@checks_keywords
def frontier(
    model: Model,
    objective: Objective | None,
    first: str,
    second: str,
    **options: Unpack[FrontierOptions],
) -> Frontier:
    """The policies that trade two named rewards against each other best, from the model's start.

    - `minimize`: True or False for both rewards, or the name of the one to make small while the
      other is made large. By default both go as in `solve`.
    - `rtol`, `atol`: no policy beats the line through the corners by more. A larger `rtol` gives
      fewer corners.
    - `seconds`: stop by then, with the corners that matter most and `converged` false.

    `threads` and `progress` are as in `solve`.
    """
    refuse_hidden(model, "A frontier")
    effort: Any = dict(options)
    minimize, query = effort.pop("minimize", None), checked_query(model, objective, None, effort)
    if not query.is_linear:
        raise ModelError("A frontier is not served under uncertainty. Use model.middle().")
    if isinstance(query.objective, Horizon) and query.objective.final is not None:
        raise ModelError("final= belongs to neither reward of a frontier. Leave it out.")
    for name in (first, second):
        if not isinstance(name, str) or name not in model.rewards:
            raise ModelError(unknown(model, name, takes_ratios=False))
    if first == second:
        raise ModelError(f"A frontier needs two rewards, and both are {first!r}. Name another.")
    found = _Search(query, (first, second), _ways(query, minimize, (first, second))).run()
    if found.converged or query.options.seconds is not None:
        return found
    raise NotConverged(
        "The frontier was not proved to the accuracy asked for. Raise rtol or atol. The corners "
        "that were found stand in this error's .solution.",
        found,
    )


def _ways(query: Query, minimize: Any, names: tuple[str, str]) -> tuple[bool, bool]:
    if minimize is None or isinstance(minimize, bool | np.bool_):
        return (query.minimize,) * 2 if minimize is None else (bool(minimize),) * 2
    lowered = minimize if isinstance(minimize, list | tuple | set) else [minimize]
    if any(name not in names for name in lowered):
        raise ModelError(
            f"minimize= is True, False, {names[0]!r} or {names[1]!r}, not {minimize!r:.60}."
        )
    return names[0] in lowered, names[1] in lowered


class _Corner(NamedTuple):
    point: Floats  # in the solvers' sign
    policy: Policy
    totals: Mapping[str, Estimate]


class _Search:
    def __init__(self, query: Query, names: tuple[str, str], minimize: tuple[bool, bool]) -> None:
        self._query, self._names, self._minimize = query, names, minimize
        self._signs = np.where(minimize, -1, 1)
        streams = list(zip(names, self._signs.tolist(), strict=True))
        self._programme = programme_of(query, streams, "A frontier")
        self._goal = goal = Goal.of([], self._programme.table, query.options)
        self._rtol = min(goal.rtol, goal.finest) if query.options.rtol is None else goal.rtol
        self._sizes = goal.least
        self._guess: Floats | None = None
        ledger = Ledger.of(query, solved)
        self._ledger = replace(ledger, effort=ledger.effort | {"rtol": 0.1 * min(self._rtol, 1e-6)})
        if goal.atol is not None:
            self._ledger.effort["atol"] = 0.1 * goal.atol

    def run(self) -> Frontier:
        options, is_proved = self._programme.options, True
        # There is no answer at all without the ends, so they do not heed the clock.
        unhurried = replace(self._programme, options=Options(threads=options.threads))
        corners = [self._corner(unhurried.reply(weights, 0.0)) for weights in np.eye(2)]
        self._sizes = np.abs([self._sizes, *(corner.point for corner in corners)]).max(axis=0)
        order = count()
        waiting = [(0.0, next(order), corners[0], corners[1])]
        try:
            while waiting:
                options.reached = Progress(len(corners))
                options.check_deadline()
                _, _, left, right = heapq.heappop(waiting)
                if (weights := self._weights(left, right)) is None:
                    continue
                tolerance, line = (
                    float(weights @ self._tolerance(left, right)),
                    weights @ left.point,
                )
                reply = self._programme.reply(weights, 0.1 * tolerance, self._guess)
                if reply.upper - line <= tolerance:
                    continue
                if (gain := weights @ (new := self._corner(reply)).point - line) < 0.3 * tolerance:
                    is_proved = False
                    continue
                corners.append(new)
                for side in ((left, new), (new, right)):
                    heapq.heappush(waiting, (-float(gain), next(order), *side))
        except OutOfTime:
            is_proved = False
        _, policies, totals = zip(*self._hull(corners), strict=True)
        terms = self._query.model, self._query.objective, self._names, self._minimize
        return Frontier(*terms, policies, totals, is_proved)

    def _corner(self, reply: Reply) -> _Corner:
        if reply.loop is not None:
            raise ModelError(
                "The frontier has no end: going round a loop gains ever more of one reward. Solve "
                "with a limit on the other, or use a discount or a horizon."
            )
        self._guess, policy = reply.values, self._programme.policy(reply.shares)
        assert policy is not None
        totals = RewardTotals(self._ledger, policy, self._query.objective, {})
        return _Corner(self._signs * [totals[name].value for name in self._names], policy, totals)

    def _tolerance(self, *corners: _Corner) -> Floats:
        atol = 1e-9 * self._sizes if self._goal.atol is None else self._goal.atol
        relative = self._rtol * np.abs([corner.point for corner in corners]).max(axis=0)
        return np.asarray(np.maximum(relative, np.maximum(atol, 1e-12 * self._sizes)))

    def _weights(self, left: _Corner, right: _Corner) -> Floats | None:
        """None if one of the two is as good as the other in both rewards."""
        gaps = (left.point - right.point) * [1, -1]
        if (gaps <= 0.3 * self._tolerance(left, right)).any():
            return None
        weights = gaps[::-1] / self._sizes[::-1]
        return np.asarray(weights / math.hypot(*weights) / self._sizes)

    def _hull(self, corners: list[_Corner]) -> list[_Corner]:
        """Without the policies that a tie let in: those on an edge, and those that are beaten."""
        kept: list[_Corner] = []
        for new in sorted(corners, key=lambda corner: -corner.point[0]):
            if kept and new.point[1] - kept[-1].point[1] <= 0.3 * self._tolerance(new)[1]:
                continue
            while kept and kept[-1].point[0] - new.point[0] <= 0.3 * self._tolerance(new)[0]:
                kept.pop()
            while len(kept) > 1 and (weights := self._weights(kept[-2], new)) is not None:
                if weights @ (kept[-1].point - new.point - 0.2 * self._tolerance(new)) > 0:
                    break
                kept.pop()
            kept.append(new)
        return kept
