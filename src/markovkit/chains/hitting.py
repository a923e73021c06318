"""Whether and when a chain first enters a goal: a state, a label, or several."""

from typing import Any

import numpy as np

from markovkit.chains.inputs import check_chain, start_of, transition_matrix
from markovkit.chains.results import BoundedValues
from markovkit.errors import ModelError
from markovkit.models.model import Model
from markovkit.models.objectives import CostToReach, Reach
from markovkit.models.whole_numbers import checked_steps
from markovkit.numerics.arrays import Floats
from markovkit.numerics.walking import Walk
from markovkit.planning.solving import solve

_LONGEST_DISTRIBUTION = 10_000_000


def hitting_probability(
    chain: Model,
    goal: Any,
    *,
    avoid: Any = None,
    within: int | None = None,
    start: Any = None,
    rtol: float | None = None,
) -> BoundedValues:
    """From each state, the chance of reaching the goal, before `avoid` and `within` some steps."""
    solution = solve(_plain(chain, start), Reach(goal, avoid, within), rtol=rtol)
    return BoundedValues(solution, "probability")


def hitting_time(
    chain: Model, goal: Any, *, start: Any = None, rtol: float | None = None
) -> BoundedValues:
    """From each state, the mean steps to the goal: 0 inside it, and inf if it may be missed."""
    return BoundedValues(solve(_plain(chain, start), CostToReach(goal), rtol=rtol), "steps")


def hitting_distribution(chain: Model, goal: Any, steps: int, *, start: Any = None) -> Floats:
    """The chance that the goal is first entered at step 0, 1, ..., `steps`."""
    if (steps := checked_steps(steps, "steps=")) > _LONGEST_DISTRIBUTION:
        raise ModelError(
            f"The distribution is listed for up to {_LONGEST_DISTRIBUTION:,} steps. "
            "For one later step, evolve chain.replace(terminal=goal)."
        )
    mass, inside = start_of(chain, start).copy(), np.flatnonzero(chain.select(goal))
    chances = np.zeros(steps + 1)
    Walk(transition_matrix(chain)).drain(mass, inside, chances)
    return chances


def _plain(chain: Model, start: Any) -> Model:
    """Without its rewards, so that each step counts 1."""
    check_chain(chain)
    changes = {"rewards": {}, "costs": False, "discount": None}
    weights = chain.start if start is None else start_of(chain, start)
    return chain.from_fields(chain.fields() | changes | {"start": weights})
