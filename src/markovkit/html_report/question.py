"""What was asked of a model, and the side questions that a page puts to it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from markovkit.display import amount
from markovkit.errors import ModelError
from markovkit.html_report.wording import Words, percent, quoted
from markovkit.models.model import Model
from markovkit.models.objectives import Objective
from markovkit.models.policy import Policy
from markovkit.models.uncertainty import Uncertainty, uncertainty_of
from markovkit.numerics.dispatch import clock
from markovkit.planning.solution import NotConverged, Solution
from markovkit.planning.solve import evaluate, solve

_SECONDS_FOR_A_VARIANT = 30.0  # or ten times what the main question took
_SLACK = 1e-6  # of a limit, as `solve` allows by default


@dataclass(frozen=True)
class Question:
    solution: Solution
    words: Words
    limits: list[tuple[str, str, float]]  # such as ("short", "at most", 0.2)
    uncertainty: Uncertainty | None
    _options: dict[str, Any]  # of side questions, which have no limits

    @classmethod
    def of(
        cls, model: Model, objective: Objective | None, options: dict[str, Any], words: Words
    ) -> "Question":
        began = clock()
        solution = _reached(solve, model, objective, **options)
        seconds = options.get("seconds") or max(_SECONDS_FOR_A_VARIANT, 10 * (clock() - began))
        limits = [
            (name, way.replace("_", " "), limit)
            for way in ("at_most", "at_least")
            for name, limit in (options.get(way) or {}).items()
        ]
        dropped = dict.fromkeys(("method", "warm_start", "at_most", "at_least"))
        uncertainty = uncertainty_of(model, options.get("uncertainty"))
        words = words.counting(model, options.get("reward"))
        return cls(solution, words, limits, uncertainty, options | dropped | {"seconds": seconds})

    def again(
        self, objective: Objective | None = None, policy: Policy | None = None, **changes: Any
    ) -> Solution:
        """With another objective, policy or options. `uncertainty=None` also drops intervals."""
        model, objective = self.solution.model, objective or self.solution.objective
        model = model.middle() if changes.get("uncertainty", True) is None else model
        if policy is None:
            return _reached(solve, model, objective, **self._options | changes)
        return _reached(evaluate, model, policy, objective, **self._options | changes)

    def ends(self, doubt: Uncertainty) -> tuple[Solution, Solution]:
        """The lowest and the highest values that the chances allow."""
        low, high = (
            self.solution
            if doubt is self.uncertainty and doubt.optimistic == is_best
            else self.again(uncertainty=replace(doubt, optimistic=is_best))
            for is_best in (self.solution.minimize, not self.solution.minimize)
        )
        return low, high

    def with_limit(self, eased: int, limit: float) -> Solution:
        """With another number for one of the limits, given by its position."""
        limits: dict[str, Any] = {"at_most": {}, "at_least": {}}
        for at, (name, way, own) in enumerate(self.limits):
            limits[way.replace(" ", "_")][name] = limit if at == eased else own
        return self.again(**limits)

    def broken_limits(self, found: Solution) -> list[str]:
        """Those that a plan provably misses, in words."""
        broken = []
        for name, way, limit in self.limits:
            with suppress(ModelError, NotConverged):  # such as a ratio of nothing
                total = found.totals[name]
                excess = total.lower - limit if way == "at most" else limit - total.upper
                if excess > _SLACK * (abs(limit) or _SLACK):
                    spelt = percent if self.is_share(name, limit) else amount
                    broken.append(
                        f"the limit of {way} {spelt(limit)} on {quoted(name)}, "
                        f"with {spelt(total.value)}"
                    )
        return broken

    def is_share(self, name: str, limit: float) -> bool:
        return name not in self.solution.model.rewards and 0 <= limit <= 1


def _reached(call: Callable[..., Solution], *arguments: Any, **options: Any) -> Solution:
    try:
        return call(*arguments, **options)
    except NotConverged as error:
        if error.solution is None:
            raise
        return cast(Solution, error.solution)
