"""Incremental cost-effectiveness, and over draws, acceptability and the value of information.

The definitions are those of Briggs, Claxton and Sculpher (2006), Decision Modelling for Health
Economic Evaluation, chapters 5 and 6.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.checks import checked_number
from markovkit.cohorts.cohort import Weighing, follow, reward_names
from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.models.names import listing
from markovkit.models.policy import Policy
from markovkit.numerics.arrays import Floats
from markovkit.numerics.read_only import ReadOnly
from markovkit.planning.solution import Estimate
from markovkit.simulation.intervals import checked_confidence

if TYPE_CHECKING:
    import polars as pl

SAME = 1e-12  # relative differences this small come from rounding


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ReadOnly):
    """`costs` and `effects` are [draw, strategy]. Without draws they have one row."""

    strategies: tuple[Any, ...]
    costs: Floats
    effects: Floats
    has_draws: bool

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        costs, effects = self.costs.mean(axis=0).tolist(), self.effects.mean(axis=0).tolist()
        found = zip(self.strategies, costs, effects, *_frontier(costs, effects), strict=True)
        titles = "strategy", "cost", "effect", "icer", "status"
        return [dict(zip(titles, row, strict=True)) for row in found]

    def to_frame(self) -> "pl.DataFrame":
        """A Polars row for each strategy: strategy, cost, effect, icer and status.

        Over draws these are from the means. The ICER is against the next cheaper strategy on the
        frontier, and null for the cheapest and for dominated ones.
        """
        import polars as pl

        return pl.DataFrame(self._rows, schema_overrides={"icer": pl.Float64})

    def acceptability(self, willingness: float) -> dict[Any, float]:
        """The share of draws in which each strategy has the greatest net benefit. Ties are split.

        `willingness` is what a unit of effect is worth.
        """
        benefits, slack = self._net_benefits(willingness)
        wins = benefits >= benefits.max(axis=1, keepdims=True) - slack
        shares = (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0)
        return dict(zip(self.strategies, shares.tolist(), strict=True))

    def evpi(self, willingness: float) -> float:
        """The expected value of perfect information, for one member of the cohort."""
        return float(self._regrets(willingness).mean())

    def acceptability_intervals(
        self, willingness: float, confidence: float = 0.95
    ) -> dict[Any, Estimate]:
        """Clopper-Pearson intervals, for the error that comes of the number of draws."""
        from scipy.stats import beta

        count, tail = len(self.costs), (1 - checked_confidence(confidence)) / 2

        def least(share: float) -> float:
            return float(beta.ppf(tail, share * count, count - share * count + 1)) if share else 0.0

        shares = self.acceptability(willingness).items()
        return {name: Estimate(x, least(x), 1 - least(1 - x)) for name, x in shares}

    def evpi_interval(self, willingness: float, confidence: float = 0.95) -> Estimate:
        """Student's interval, which is too narrow if a rare and costly draw was not seen."""
        from scipy.stats import t

        regrets, level = self._regrets(willingness), (1 + checked_confidence(confidence)) / 2
        mean, count, radius = float(regrets.mean()), len(regrets), np.inf
        if count > 1:
            radius = float(t.ppf(level, count - 1) * regrets.std(ddof=1) / count**0.5)
        return Estimate(mean, max(mean - radius, 0.0), mean + radius)

    def _regrets(self, willingness: float) -> Floats:
        benefits, _ = self._net_benefits(willingness)
        return np.asarray(benefits.max(axis=1) - benefits[:, benefits.mean(axis=0).argmax()])

    def _net_benefits(self, willingness: float) -> tuple[Floats, Floats]:
        """[draw, strategy], and for each draw the difference that is only rounding."""
        if not self.has_draws:
            raise ModelError("This comparison has no draws. Give mk.compare a function and draws=.")
        worths = checked_number(willingness, "The willingness to pay", 0) * self.effects
        sizes = (np.abs(worths) + np.abs(self.costs)).max(axis=1, keepdims=True)
        return worths - self.costs, SAME * sizes

    def _repr_html_(self) -> str:
        return notebook_table(self, iter(self._rows))

    def __repr__(self) -> str:
        draws = f", {len(self.costs):,} draws" * self.has_draws
        best = listing([row["strategy"] for row in self._rows if row["status"] == "frontier"])
        return f"<Comparison: {len(self.strategies):,} strategies{draws}; on the frontier {best}>"


def compare(
    strategies: Mapping[Any, Any] | Callable[..., Mapping[Any, Any]],
    steps: int,
    cost: str | Sequence[str] = "cost",
    effect: str | Sequence[str] = "qaly",
    rate: float | Mapping[str, float] | None = None,
    correction: Any = None,
    *,
    draws: Any = None,
    start: Any = None,
) -> Comparison:
    """Follow a cohort under each strategy, and rank them by cost and effect.

    `strategies` maps names to models, or to policies of a decision process. With `draws`, a data
    frame with a column for each parameter, it is a function that gives such a mapping for `**row`.
    `cost` and `effect` each name a reward, or several to be summed. The rest is as in `cohort`.
    """
    weighing, costs = Weighing(steps, rate, correction), _names(cost, "cost")
    names = (*costs, *_names(effect, "effect"))
    if callable(strategies) != (draws is not None):
        raise ModelError(
            "Give a mapping from names to models, or else both draws= and a function that builds "
            "such a mapping from each row."
        )
    order: dict[Any, Any] = {}
    totals = []
    for number, row in enumerate([{}] if draws is None else _rows_of(draws)):
        try:
            built = strategies(**row) if callable(strategies) else strategies
            _check_strategies(built, order)
            order = order or dict.fromkeys(built)
            totals.append([_totals(name, built[name], start, weighing, names) for name in order])
        except ModelError as error:
            raise ModelError(f"Draw {number}: " * (draws is not None) + str(error)) from None
    if not totals:
        raise ModelError("draws= has no rows. Give it a row for each draw.")
    parts = (part.sum(axis=2) for part in np.split(np.array(totals), [len(costs)], axis=2))
    return Comparison(tuple(order), next(parts), next(parts), draws is not None)


def _names(given: Any, keyword: str) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise ModelError(f"{keyword}= is {given!r:.60}. Name a reward, or list several once each.")
    return names


def _rows_of(draws: Any) -> Iterable[Mapping[str, Any]]:
    if hasattr(draws, "iter_rows"):
        return list(draws.iter_rows(named=True))
    if hasattr(draws, "iloc") and draws.ndim == 2:
        return list(draws.to_dict("records"))
    if isinstance(draws, list) and all(isinstance(row, Mapping) for row in draws):
        return draws
    lengths = {np.shape(x)[:1] for x in draws.values()} if isinstance(draws, Mapping) else set()
    if len(lengths) != 1 or () in lengths:
        raise ModelError("draws= takes a data frame, or a mapping to columns of one length.")
    return (dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True))


def _check_strategies(built: Any, earlier: dict[Any, Any]) -> None:
    if not isinstance(built, Mapping) or not built:
        raise ModelError(f"The strategies are {built!r:.60}. Give a mapping from names to models.")
    if earlier and built.keys() != earlier.keys():
        raise ModelError(
            f"The strategies are {listing(list(built))}, but those of the first draw are "
            f"{listing(list(earlier))}. Build the same ones for every draw."
        )


def _totals(
    name: Any, strategy: Any, start: Any, weighing: Weighing, names: tuple[str, ...]
) -> Floats:
    model, policy = (strategy.model, strategy) if isinstance(strategy, Policy) else (strategy, None)
    try:
        offered = reward_names(model)
        for wanted in names:
            if wanted not in offered:
                raise ModelError(
                    f"No reward is {wanted!r}; it has {listing(offered) or 'none'}. "
                    "Name them with cost= and effect= (--cost, --effect)."
                )
        if policy is None and model.actions and model.pairs.has_choices:
            raise ModelError("It has actions to choose from. Give mk.Policy(model, choices).")
        return follow(model, policy, start, weighing, names)[1]
    except ModelError as error:
        raise ModelError(f"Strategy {name!r}: {error}") from None


def _frontier(costs: list[float], effects: list[float]) -> tuple[list[float | None], list[str]]:
    """Each strategy's ICER and status. Of strategies that are equal, the first is kept."""
    costs, effects = _levelled(costs), _levelled(effects)
    icers: list[float | None] = [None] * len(costs)
    statuses, hull = ["dominated"] * len(costs), list[int]()

    def icer(cheaper: int, dearer: int) -> float:
        return (costs[dearer] - costs[cheaper]) / (effects[dearer] - effects[cheaper])

    for at in sorted(range(len(costs)), key=lambda at: (costs[at], -effects[at])):
        if hull and effects[at] <= effects[hull[-1]]:
            continue
        while len(hull) > 1 and icer(*hull[-2:]) > icer(hull[-1], at) * (1 + 1000 * SAME):
            beaten = hull.pop()
            icers[beaten], statuses[beaten] = None, "extended dominated"
        icers[at], statuses[at] = icer(hull[-1], at) if hull else None, "frontier"
        hull.append(at)
    return icers, statuses


def _levelled(numbers: list[float]) -> list[float]:
    """With those that only rounding tells apart made equal, lest an ICER divide by noise."""
    return [next(x for x in numbers if abs(x - number) <= SAME * abs(number)) for number in numbers]
