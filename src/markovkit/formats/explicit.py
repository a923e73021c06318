"""The explicit model that the model checkers' files hold, and how it becomes one of ours."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.models.build.draft import Draft, no_actions
from markovkit.models.build.timing import check_declared
from markovkit.models.mdp import KINDS
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import (
    Floats,
    Indices,
    Integers,
    Mask,
    Offsets,
    offsets_from,
    row_indices,
)
from markovkit.numerics.jit import allocating_kernel

UNNAMED = ("", "__NOLABEL__")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")

INIT = "init"  # the label of the states where the process starts
_MOST_LABEL_CELLS = 2_000_000_000  # a label takes a byte for each state


@dataclass(eq=False)
class ExplicitModel:
    """Pairs in order of state, each with its own row. No state is terminal.

    In a CTMC the `probabilities` are rates. A state's reward accrues, as ours does, but a pair's is
    paid at each jump.
    """

    first_pair: Offsets
    first_outcome: Offsets
    targets: Integers
    probabilities: Floats
    actions: tuple[list[str], Indices] | None  # the words, and that of each pair; None in a chain
    rewards: dict[str, Reward]
    labels: dict[str, Mask]
    locate: Callable[[int], str] | None = None
    states: Sequence[Any] | None = None
    has_rates: bool = False
    lower: Floats | None = None  # in an interval model, whose `probabilities` are the upper limits

    @property
    def n_states(self) -> int:
        return len(self.first_pair) - 1

    def draft(self) -> Draft:
        actions, action_of_pair = no_actions(), None
        if self.actions is not None:
            actions, action_of_pair = _distinct_actions(self.first_pair, *self.actions)
        return Draft(
            Names(self.states or range(self.n_states)),
            row_indices(self.first_pair),
            self.first_outcome,
            self.targets,
            self.probabilities,
            actions,
            action_of_pair,
            {name: self._as_ours(reward) for name, reward in self.rewards.items()},
            locate=self.locate,
            lower=self.lower,
        )

    def _as_ours(self, reward: Reward) -> Reward:
        if self.has_rates and reward.of_pair is not None:
            paid = np.repeat(reward.of_pair, np.diff(self.first_outcome))
            paid += 0 if reward.of_outcome is None else reward.of_outcome
            reward = Reward(reward.of_state, None, paid)
        return _without_zeros(reward)

    def sums(self) -> Floats:
        """Of each row. In a CTMC they are the exit rates."""
        sums = np.bincount(row_indices(self.first_outcome), self.probabilities, self.first_pair[-1])
        return sums.astype(np.float64)

    def keywords(self) -> dict[str, Any]:
        count = np.count_nonzero(self.labels[INIT]) if INIT in self.labels else 0
        return {"labels": self.labels, "start": self.labels[INIT] / count if count else None}

    def with_timing(self, options: dict[str, Any], place: object) -> dict[str, Any]:
        check_declared(options, self.has_rates, place)
        return options | {"rates": self.has_rates}

    def model(self, options: dict[str, Any]) -> Model:
        return model_of(self.draft(), self.keywords() | options)

    def without_deadlocks(self, place: object) -> "ExplicitModel":
        """A state without a choice stays where it is, as it does in the model checkers."""
        counts = np.diff(self.first_pair)
        if not len(stuck := np.flatnonzero(counts == 0)):
            return self
        note(
            f"{place}: no transition leaves state {listing(stuck.tolist())}, so the process stays "
            "there. List a state in terminal= (--terminal) if it ends there."
        )
        return self.with_sure_pairs(stuck, stuck, 0 if self.has_rates else 1)

    def with_sure_pairs(
        self, stuck: Integers, targets: Integers, weight: int = 1
    ) -> "ExplicitModel":
        """Give states that have no pair an unnamed one, with no reward and a single target."""
        pairs, locate = self.first_pair[stuck], self.locate
        outcomes, actions = self.first_outcome[pairs], self.actions

        def padded(part: Floats | None, places: Offsets) -> Floats | None:
            return None if part is None else np.insert(part, places, 0)

        def moved(pair: int) -> int:
            return pair - int(np.searchsorted(pairs + np.arange(len(pairs)), pair))

        return replace(
            self,
            first_pair=offsets_from(np.maximum(np.diff(self.first_pair), 1)),
            first_outcome=offsets_from(np.insert(np.diff(self.first_outcome), pairs, 1)),
            targets=np.insert(self.targets, outcomes, targets),
            probabilities=np.insert(self.probabilities, outcomes, weight),
            lower=None if self.lower is None else np.insert(self.lower, outcomes, weight),
            actions=actions and _with_unnamed(*actions, pairs),
            rewards={
                name: Reward(r.of_state, padded(r.of_pair, pairs), padded(r.of_outcome, outcomes))
                for name, r in self.rewards.items()
            },
            locate=None if locate is None else lambda pair: locate(moved(pair)),
        )


def model_of(draft: Draft, options: dict[str, Any]) -> Model:
    return KINDS[draft.kind]._from_draft(draft, **options)


def label_masks(names: list[str], codes: Integers, states: Integers, count: int) -> dict[str, Mask]:
    if len(names) * count > _MOST_LABEL_CELLS:
        raise ModelError(
            f"The file has {len(names):,} labels for {count:,} states, and their product may be "
            f"at most {_MOST_LABEL_CELLS:,}. Export it with only the labels that you need."
        )
    masks = np.zeros((len(names), count), np.bool_)
    masks[codes, states] = True
    return {name: masks[row] for row, name in enumerate(names)}


def _distinct_actions(
    first_pair: Offsets, words: list[str], word_of_pair: Indices
) -> tuple[Names, Indices]:
    """A name for each choice. In a state, a second "go" is "go#2", and unnamed ones 0, 1, 2."""
    action_of_pair = np.empty(len(word_of_pair), np.int32)
    repeats = _number_repeats(first_pair, word_of_pair, len(words), action_of_pair).tolist()
    names: dict[int | str, None] = {}
    for code, repeat in repeats:
        name = _name(words[code], repeat)
        while name in names:
            name = f"{name}'"
        names[name] = None
    listed, positions = list(names), range(len(names))
    return Names(positions if listed == list(positions) else listed, "action"), action_of_pair


def _name(word: str, repeat: int) -> int | str:
    if word in UNNAMED:
        return repeat
    if repeat:
        return f"{word}#{repeat + 1}"
    return int(word) if _INTEGER.fullmatch(word) else word


@allocating_kernel
def _number_repeats(
    first_pair: Offsets, word_of_pair: Indices, n_words: int, action_of_pair: Indices
) -> Indices:
    """Make an action of each word's first use in a state, another of its second, and so on.

    Gives each action's word, and how many uses come before it.
    """
    found, following = np.empty((len(word_of_pair), 2), np.int32), np.empty_like(word_of_pair)
    first, latest = np.full(n_words, -1, np.int32), np.full(n_words, -1, np.int64)
    count = 0
    for state in range(len(first_pair) - 1):
        for pair in range(first_pair[state], first_pair[state + 1]):
            word = word_of_pair[pair]
            before = action_of_pair[latest[word]] if latest[word] >= first_pair[state] else -1
            action = first[word] if before < 0 else following[before]
            if action < 0:
                action, count = count, count + 1
                found[action, 0], following[action] = word, -1
                if before < 0:
                    first[word], found[action, 1] = action, 0
                else:
                    following[before], found[action, 1] = action, found[before, 1] + 1
            action_of_pair[pair], latest[word] = action, pair
    return found[:count]


def _with_unnamed(words: list[str], codes: Indices, places: Offsets) -> tuple[list[str], Indices]:
    words = words if "" in words else [*words, ""]
    return words, np.insert(codes, places, words.index(""))


def _without_zeros(reward: Reward) -> Reward:
    parts = reward.parts()
    kept = {name: part for name, part in parts.items() if np.count_nonzero(part)}
    return Reward(**kept or dict(list(parts.items())[:1]))
