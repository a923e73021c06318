"""The question that a solution answers, to be asked again of rules. All refusals are here."""

from functools import partial
from typing import Any

from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.planning.query import Query
from markovkit.planning.solution import Solution

MOST_STEPS = 10_000
_KEPT = "reward", "uncertainty", "risk_aversion"


def options_of(solution: Solution) -> dict[str, Any]:
    """The keywords of `solve` that say what was asked, and how accurately."""
    model, steps = solution.model, solution.objective.time_limit
    if not model.actions:
        raise ModelError("Rules say which action to take, and this model has no actions.")
    if not solution.is_optimal:
        raise ModelError(
            "Rules stand for the best policy, and this solution values one that was given. Ask "
            "mk.solve(...) for them."
        )
    if not isinstance(model, ByStep):
        model._require_all_rows()
    if steps is not None and model.is_timed:
        model._require_steps("Finding rules within a limit of time")
    if steps is not None and not 0 < steps <= MOST_STEPS:
        raise ModelError(
            f"Rules are found for a horizon of 1 to {MOST_STEPS:,} steps, not {steps:,}. For a "
            "long one, solve with a discount or for Average (--average)."
        )
    if solution.prices:
        raise ModelError(
            "Rules are not served with at_most= or at_least= (--at-most, --at-least). Solve for "
            "the rewards weighed by solution.prices, and read the totals of those rules' value."
        )
    query = _query_in(solution._pair_values)
    assert query is not None or model.is_timed
    if query is None and len(model.rewards) > 1:
        raise ModelError(
            "Rules are not served for Average in a model that has both rates or durations and "
            "several rewards. Build it with only the reward that is solved for, or use a discount."
        )
    if query is not None and query.options.temperature:
        raise ModelError(
            "Rules are not served with temperature= (--temperature), whose policy is random in "
            "every state. Solve without it."
        )
    asked = {} if query is None else {name: getattr(query.options, name) for name in _KEPT}
    effort = getattr(solution._ledger, "effort", {})
    return {**asked, **effort, "minimize": solution.minimize}


def _query_in(source: Any) -> Query | None:
    """A solution keeps its query only in the function that gives its action values."""
    if isinstance(source, partial):
        return next(filter(None, map(_query_in, (source.func, *source.args))), None)
    source = getattr(source, "__self__", source)
    source = getattr(source, "_query", source)
    return source if isinstance(source, Query) else None
