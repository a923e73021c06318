"""Decision lists (Rivest 1987): the first rule that holds, and whose action is allowed, decides."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, Offsets
from markovkit.numerics.jit import kernel
from markovkit.planning.rules.variables import Feature, Variables, numbers_of


class Condition(NamedTuple):
    feature: Feature
    test: Literal["at most", "at least", "in", "not in"]
    values: tuple[float, ...]  # a threshold, or the positions of names

    def holds(self, found: Floats) -> Mask:
        if self.test == "at most":
            return found <= self.values[0]
        if self.test == "at least":
            return found >= self.values[0]
        return np.isin(found, self.values, invert=self.test == "not in")


class Choice(NamedTuple):
    """The action at position `value`, or with a feature, the amount that tops it up to `value`."""

    value: float
    feature: Feature | None = None


AS_BEFORE = Choice(-1)  # among the changes to a policy


class Rule(NamedTuple):
    conditions: tuple[Condition, ...]
    choice: Choice


DecisionList = tuple[Rule, ...]  # the last has no conditions


class Decided(NamedTuple):
    """The states that a rule decides, and their pairs."""

    states: Integers
    pairs: Integers
    is_hindered: bool  # whether its action is not allowed somewhere that it holds
    is_tied: bool  # whether two amounts are then equally near


class Chooser:
    """Turns choices into the pairs of a model, or of one of its steps."""

    def __init__(self, model: Model, variables: Variables, time: int = 0) -> None:
        self.model, self.variables, self.time = model, variables, time
        amounts = numbers_of(model.actions)
        self.is_numeric = not np.isnan(amounts).any()
        self.amounts = amounts if self.is_numeric else np.arange(len(amounts), dtype=float)

    def values(self, feature: Feature, states: Integers) -> Floats:
        return self.variables.values(feature, states, self.time)

    def take(self, choice: Choice, states: Integers) -> tuple[Integers, Mask, Mask]:
        """An allowed pair for each state, whether it is the very one chosen, and whether it tied.

        In its place comes the nearest amount, the smaller of two, or among named actions the first.
        """
        if choice.feature is None:
            wanted = np.full(len(states), self.amounts[int(choice.value)])
        else:
            wanted = np.fmax(choice.value - self.values(choice.feature, states), 0)
        model, pairs = self.model, np.empty(len(states), np.int64)
        layout = model.pairs.first_pair, model.action_of_pair
        is_tied = np.zeros(len(states), np.bool_)
        _nearest(*layout, self.amounts, self.is_numeric, states, wanted, pairs, is_tied)
        rounding = 0 if choice.feature is None else 1e-12 * (abs(choice.value) + wanted)
        is_met = np.abs(self.amounts[model.action_of_pair[pairs]] - wanted) <= rounding
        return pairs, is_met, is_tied

    def decide(self, rules: DecisionList, states: Integers) -> Iterator[Decided]:
        """An item for each rule. A top-up is never passed over, and nor is the last rule."""
        for at, (conditions, choice) in enumerate(rules, 1):
            holds = np.ones(len(states), np.bool_)
            for condition in conditions:
                holds &= condition.holds(self.values(condition.feature, states))
            pairs, is_met, is_tied = self.take(choice, states[holds])
            if choice.feature is None and at < len(rules):
                holds[holds], pairs, is_tied = is_met, pairs[is_met], is_tied[is_met]
            yield Decided(states[holds], pairs, not is_met.all(), bool(is_tied.any()))
            states = states[~holds]

    def follow(self, rules: DecisionList, states: Integers) -> Integers:
        """A pair for every state of the model: its first, unless it is among these."""
        pairs = self.model.pairs.first_pair[:-1].copy()
        for decided in self.decide(rules, states):
            pairs[decided.states] = decided.pairs
        return pairs


@kernel
def _nearest(
    first_pair: Offsets,
    action_of_pair: Indices,
    amounts: Floats,
    is_numeric: bool,
    states: Integers,
    wanted: Floats,
    pairs: Integers,
    is_tied: Mask,
) -> None:
    for at in range(len(states)):
        pairs[at], least = first_pair[states[at]], np.inf
        for pair in range(first_pair[states[at]], first_pair[states[at] + 1]):
            amount = amounts[action_of_pair[pair]]
            gap = abs(amount - wanted[at])
            if gap == 0:
                pairs[at], is_tied[at] = pair, False
                break
            if not is_numeric:
                continue
            if abs(gap - least) <= 1e-9 * gap:  # 0.1 and 0.3 are as near to 0.2
                other = amounts[action_of_pair[pairs[at]]]
                if (amount < wanted[at]) != (other < wanted[at]):
                    is_tied[at] = True
                    if amount < other:
                        pairs[at], least = pair, gap
                    continue
            if gap < least:
                pairs[at], least, is_tied[at] = pair, gap, False
