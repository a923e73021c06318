"""The reward process that a policy makes of a decision process."""

from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.draft import NO_ACTION, no_actions
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import frozen
from markovkit.numerics.mixtures import mixed_pairs


def followed(policy: Policy) -> dict[str, Any]:
    """The fields of the reward process. Each outcome keeps the reward that it had."""
    if policy.horizon is not None:
        raise ModelError(
            "This policy changes with the step, so no one reward process describes it. "
            "Follow policy.at(step), or evaluate the whole policy under mk.Horizon."
        )
    model, mixture = policy.model, policy.mixture
    outcomes, offsets = model.pairs.outcomes_of(mixture.pairs)

    def induced(reward: Reward) -> Reward:
        taken = reward.take(mixture.pairs, outcomes)
        if taken.of_pair is None or mixture.is_deterministic:
            return taken
        by_action = np.repeat(taken.of_pair, np.diff(offsets))
        by_outcome = by_action if taken.of_outcome is None else by_action + taken.of_outcome
        return Reward(taken.of_state, None, by_outcome)

    return model.fields() | {
        "pairs": mixed_pairs(model.pairs, mixture),
        "actions": no_actions(),
        "action_of_pair": frozen(np.full(len(model.states), NO_ACTION), np.int32),
        "rewards": {name: induced(reward).frozen() for name, reward in model.rewards.items()},
    }
