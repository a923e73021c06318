"""The limits as a user states them, and how closely an answer must meet them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from markovkit.bounds.tolerance import DEFAULT_RTOL, SMALLEST_ATOL
from markovkit.checks import checked_number
from markovkit.display import did_you_mean
from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.names import listing
from markovkit.numerics.arrays import Floats
from markovkit.options import Options

SMALL, _FINEST = 2_000, 1e-8  # up to so many pairs, these digits of the totals cost little


class Limit(NamedTuple):
    name: str
    sign: int  # 1 for at least, -1 for at most
    bound: float
    ratio: tuple[str, str] | None

    @property
    def reward(self) -> str | dict[str, float]:
        """A ratio is at least x just where its numerator less x denominators is at least 0."""
        return self.name if self.ratio is None else {self.ratio[0]: 1, self.ratio[1]: -self.bound}

    @property
    def floor(self) -> float:
        """For the total of `reward` times `sign`."""
        return 0.0 if self.ratio else self.sign * self.bound

    def __str__(self) -> str:
        return f"{self.name!r} at {'least' if self.sign > 0 else 'most'} {self.bound:.10g}"


def limits_of(model: Model, options: Options) -> list[Limit]:
    limits = []
    for keyword, sign in (("at_most", -1), ("at_least", 1)):
        given, flag = getattr(options, keyword), f"{keyword}= (--{keyword.replace('_', '-')})"
        if not isinstance(given, Mapping | None):
            raise ModelError(
                f"{flag} takes a number for each reward's name, such as "
                f"{dict.fromkeys(list(model.rewards)[-1:] or ['cost'], 0.2)}, not {given!r:.60}."
            )
        for name, bound in (given or {}).items():
            if name not in model.rewards and ratio_of(model, name) is None:
                raise ModelError(f"{flag}: {unknown(model, name)}")
            bound = checked_number(bound, f"The limit on {name!r}")
            limits.append(Limit(name, sign, bound, ratio_of(model, name)))
    return limits


def ratio_of(model: Model, name: Any) -> tuple[str, str] | None:
    """The two rewards of a name like "sold/demand", unless it is a reward's own."""
    if not isinstance(name, str) or name in model.rewards:
        return None
    sides = ((name[:at].strip(), name[at + 1 :].strip()) for at, x in enumerate(name) if x == "/")
    found = next((x for x in sides if x[0] != x[1] and {*x} <= model.rewards.keys()), None)
    whole = model.stack if isinstance(model, ByStep) else model
    if found and any(part.min(initial=0) < 0 for part in whole.rewards[found[1]].parts().values()):
        raise ModelError(f"{name!r} divides by {found[1]!r}, which must never be negative.")
    return found


def unknown(model: Model, name: Any, takes_ratios: bool = True) -> str:
    if not model.rewards:
        return "This model has no rewards. Give it named ones with rewards=, or as columns."
    ratio = ", or a ratio of two written as 'a/b'" * takes_ratios
    remedy = f"Pick one of {listing(list(model.rewards))}{ratio}."
    return f"No reward is {name!r:.60}. {did_you_mean(name, model.rewards) or remedy}"


class Totals(NamedTuple):
    """Of the objective and then of each limited reward, in the solvers' sign."""

    values: Floats
    sizes: Floats  # what they would be if nothing cancelled


class Goal(NamedTuple):
    floors: Floats
    rtol: float
    atol: float | None
    least: Floats  # the size of a total that has no terms at all
    finest: float

    @classmethod
    def of(cls, floors: list[float], table: Floats, options: Options) -> "Goal":
        rtol = DEFAULT_RTOL if options.rtol is None else min(float(options.rtol), 1.0)
        paid = (np.abs(row[row != 0]) for row in table)
        least = [1e-3 * np.median(x[:: len(x) // 99 + 1]) if len(x) else 0.0 for x in paid]
        finest = _FINEST if table.shape[1] <= SMALL else np.inf
        return cls(np.array(floors), rtol, options.atol, np.array(least), finest)

    def sizes(self, totals: Totals) -> Floats:
        return np.where(totals.sizes > 0, totals.sizes, self.least)

    def _weighted_sizes(self, totals: Totals, weights: Floats) -> Floats:
        sizes = self.sizes(totals)
        return np.append(weights @ sizes, sizes[1:]).clip(SMALLEST_ATOL)

    def promised(self, totals: Totals, weights: Floats) -> Floats:
        """The tolerance of the optimum and of each limit."""
        atol = 1e-9 * self._weighted_sizes(totals, weights) if self.atol is None else self.atol
        relative = self.rtol * np.abs(np.append(totals.values[0], self.floors))
        return np.asarray(np.maximum(atol, relative).clip(SMALLEST_ATOL))

    def sought(self, totals: Totals, weights: Floats) -> Floats:
        """Tighter, where it is cheap, and where a limit's tolerance would cost too much."""
        sizes = self._weighted_sizes(totals, weights)
        found = np.minimum(self.promised(totals, weights), self.finest * sizes)
        if weights[0] and len(priced := np.flatnonzero(weights[1:]) + 1):
            found[priced] = np.minimum(found[priced], found[0] / (len(priced) * weights[priced]))
        return np.asarray(np.maximum(found, 1e-12 * sizes))

    def scales(self, totals: Totals) -> Floats:
        found = np.maximum(np.abs(self.floors), 1e-3 * self.sizes(totals)[1:])
        return np.where(found > 1e-100, found, 1.0)
