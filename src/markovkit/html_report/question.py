"""What was asked of a model, and the side questions that a page puts to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from markovkit.html_report.wording import Words
from markovkit.models.model import Model
from markovkit.models.objectives import Objective
from markovkit.models.policy import Policy
from markovkit.models.uncertainty import Uncertainty, uncertainty_of
from markovkit.numerics.jit import clock
from markovkit.planning.solution import NotConverged, Solution
from markovkit.planning.solve import evaluate, solve

_SECONDS_FOR_A_VARIANT = 30.0  # or ten times what the main question took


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
        return cls(solution, words, limits, uncertainty, options | dropped | {"seconds": seconds})

    def again(
        self, objective: Objective | None = None, policy: Policy | None = None, **changes: Any
    ) -> Solution:
        """With another objective, policy or options. `uncertainty=None` also drops intervals."""
        model, objective = self.solution.model, objective or self.solution.objective
        model = model.middle() if "uncertainty" in changes else model
        if policy is None:
            return _reached(solve, model, objective, **self._options | changes)
        return _reached(evaluate, model, policy, objective, **self._options | changes)


def _reached(call: Callable[..., Solution], *arguments: Any, **options: Any) -> Solution:
    try:
        return call(*arguments, **options)
    except NotConverged as error:
        if error.solution is None:
            raise
        return cast(Solution, error.solution)
