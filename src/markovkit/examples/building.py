"""What the examples share: a limit on their size, and a draft from regular arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovkit.errors import ModelError
from markovkit.models.build.draft import Draft
from markovkit.models.names import Names
from markovkit.models.rewards import Reward

MAX_TRANSITIONS = 500_000_000


def check_transitions(count: int) -> None:
    if count > MAX_TRANSITIONS:
        raise ModelError(
            f"This example would have {count:,} transitions, and the limit is "
            f"{MAX_TRANSITIONS:,}. Choose a smaller size."
        )


def regular_draft(
    targets: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    *,
    actions: Sequence[Any],
    states: Sequence[Any] | None = None,
    variables: tuple[str, ...] = (),
    amount: str | None = None,
    name: str = "reward",
) -> Draft:
    """From `targets` [state, action, outcome], to which the other arrays are broadcast.

    `rewards` are by outcome if they have three axes, and otherwise [state, action].
    `variables` name the parts of states that are tuples, or what plain states count.
    `amount` names what numbered actions count.
    """
    shape = n_states, n_actions, branching = np.shape(targets)
    by_outcome = np.ndim(rewards) == 3
    numbers = np.broadcast_to(rewards, shape if by_outcome else shape[:2]).astype(float).ravel()
    state_of_pair, action_of_pair = np.indices((n_states, n_actions), np.int32).reshape(2, -1)
    return Draft(
        Names(range(n_states) if states is None else states, titles=variables),
        state_of_pair,
        np.arange(n_states * n_actions + 1) * branching,
        np.asarray(targets, np.int32).ravel(),
        np.broadcast_to(np.asarray(probabilities, float), shape).ravel(),
        Names(actions, "action", (amount,) if amount else ()),
        action_of_pair,
        {name: Reward(of_outcome=numbers) if by_outcome else Reward(of_pair=numbers)},
    )
