"""The question that a solution answers, to be asked again of rules. All refusals are here."""

from typing import Any

from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep
from markovkit.planning.solution import Solution
from markovkit.planning.tradeoffs.ledger import Ledger

MOST_STEPS = 10_000
_KEPT = "reward", "uncertainty", "risk_aversion", "at_most", "at_least"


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
    ledger = solution._ledger
    assert isinstance(ledger, Ledger)
    if ledger.asked.temperature:
        raise ModelError(
            "Rules are not served with temperature= (--temperature), whose policy is random in "
            "every state. Solve without it."
        )
    asked = {name: getattr(ledger.asked, name) for name in _KEPT}
    return {**asked, **ledger.effort, "minimize": solution.minimize}
