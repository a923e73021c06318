"""Rules that keep limits, by Lagrangian relaxation (Everett 1963).

The limited rewards are priced into the objective, rules are fitted to that, and each price is
bisected. Rules draw no lots, so they may have to stay well inside a limit.
"""

from collections import Counter
from typing import Any

import numpy as np

from markovkit.bounds.tolerance import DEFAULT_RTOL
from markovkit.errors import ModelError
from markovkit.options import Options
from markovkit.planning.rules.fitter import Fitter, Trial
from markovkit.planning.solution import Solution
from markovkit.planning.solve import solve
from markovkit.planning.tradeoffs.limits import Limit, limits_of

_ROUNDS = 10


def within_limits(solution: Solution, options: dict[str, Any], judge: Fitter, most: int) -> Trial:
    limits = limits_of(solution.model, Options(**options))
    prices = np.array([1.01 * _price(solution, limit) for limit in limits])
    low, high, kept = np.zeros(len(limits)), np.full(len(limits), np.inf), list[Trial]()
    for _ in range(_ROUNDS):
        priced = options | {"at_most": None, "at_least": None}
        priced["reward"] = _priced(solution, options["reward"], limits, prices.tolist())
        fitter = Fitter(solve(solution.model, solution.objective, **priced), priced)
        trial = judge.tried((fitter.exact(most) or fitter.nearest(most, is_hasty=True)).rules)
        is_met = np.array([_keeps(trial.value, limit, options) for limit in limits])
        if is_met.all():
            kept.append(trial)
            if trial.is_exact or not prices.any():
                break
            high = prices
        else:  # the other prices stay, since those limits were kept only at this one's expense
            low = np.where(is_met, low, prices)
            high = np.where(high <= low, np.inf, high)
        first = np.array([_rough_price(trial.value, limit) for limit in limits])
        moved = np.where(
            np.isinf(high), np.where(prices > 0, 2.5 * prices, first), (low + high) / 2
        )
        prices = np.where(is_met & ~is_met.all(), prices, moved)
    if not kept:
        broken = " and ".join(str(x) for x, met in zip(limits, is_met, strict=True) if not met)
        raise ModelError(
            f"No {most} rule{'s' * (most != 1)} could be found to keep {broken}, which may take a "
            "policy that draws lots. Allow more with most= (--rules), or loosen the limit."
        )
    return min(kept, key=lambda trial: trial.rank)


def _price(solution: Solution, limit: Limit) -> float:
    """Of a unit of `limit.reward`. Of two limits on one reward, only the one that binds has it."""
    total, price = solution.totals[limit.name].value, np.nan_to_num(solution.prices[limit.name])
    if limit.sign * (total - limit.bound) > 1e-3 * max(abs(total), abs(limit.bound)):
        return 0.0
    return float(price / solution.totals[limit.ratio[1]].value if limit.ratio else price)


def _rough_price(value: Solution, limit: Limit) -> float:
    assert value.start is not None
    total = value.totals[limit.ratio[0] if limit.ratio else limit.name].value
    price = 0.02 * (abs(value.start.value) or 1.0) / (abs(total) or 1.0)
    return price if 0 < price < np.inf else 1.0


def _priced(
    solution: Solution, reward: Any, limits: list[Limit], prices: list[float]
) -> dict[str, float]:
    def weights(given: Any) -> Any:
        return (
            given if isinstance(given, dict) else {given or next(iter(solution.model.rewards)): 1}
        )

    total: Any = Counter(weights(reward))
    for limit, price in zip(limits, prices, strict=True):
        scale = price * limit.sign * (-1 if solution.minimize else 1)
        total.update({name: scale * weight for name, weight in weights(limit.reward).items()})
    return dict(total)


def _keeps(value: Solution, limit: Limit, options: dict[str, Any]) -> bool:
    """As closely as `solve` promises, and by the far end of the bounds."""
    try:
        total = value.totals[limit.name]
    except ModelError:  # a ratio of nothing
        return False
    rtol = DEFAULT_RTOL if options["rtol"] is None else options["rtol"]
    room = max(options["atol"] or 0, rtol * abs(limit.bound))
    return bool(all(limit.sign * (end - limit.bound) >= -room for end in total))
