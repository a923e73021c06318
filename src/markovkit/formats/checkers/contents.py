"""What the model checkers' files have in common, and the model that it makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from markovkit.formats.checkers.actions import distinct_actions
from markovkit.models.draft import Draft, no_actions
from markovkit.models.kinds import MDP, MRP, Chain
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, Offsets, group_of_each


@dataclass(eq=False)
class Contents:
    first_pair: Offsets
    first_outcome: Offsets
    targets: Integers
    probabilities: Floats
    actions: tuple[list[str], Indices] | None  # the words, and that of each pair; None in a chain
    rewards: dict[str, Reward]
    labels: dict[str, Mask]
    locate: Callable[[int], str]
    states: Sequence[Any] | None = None

    def model(self, options: dict[str, Any]) -> Model:
        """The process starts, with equal chances, in the states labelled "init"."""
        actions, action_of_pair = no_actions(), None
        if self.actions is not None:
            actions, action_of_pair = distinct_actions(self.first_pair, *self.actions)
        draft = Draft(
            Names(self.states or range(len(self.first_pair) - 1)),
            group_of_each(self.first_pair),
            self.first_outcome,
            self.targets,
            self.probabilities,
            actions,
            action_of_pair,
            {name: _without_zeros(reward) for name, reward in self.rewards.items()},
            locate=self.locate,
        )
        found: dict[str, Any] = {"labels": self.labels}
        if "init" in self.labels and (count := np.count_nonzero(self.labels["init"])):
            found["start"] = self.labels["init"] / count
        kind = MDP if self.actions is not None else MRP if self.rewards else Chain
        return kind.from_draft(draft, **found | options)


def label_masks(names: list[str], codes: Integers, states: Integers, count: int) -> dict[str, Mask]:
    masks = np.zeros((len(names), count), np.bool_)
    masks[codes, states] = True
    return dict(zip(names, masks, strict=True))


def _without_zeros(reward: Reward) -> Reward:
    parts = reward.parts()
    kept = {name: part for name, part in parts.items() if np.count_nonzero(part)}
    return Reward(**kept or dict(list(parts.items())[:1]))
