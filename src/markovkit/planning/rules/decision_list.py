"""Decision lists (Rivest 1987): the first rule that holds, and whose action is allowed, decides."""

from typing import Any, Literal, NamedTuple

import numpy as np

from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, Offsets
from markovkit.numerics.jit import inline, kernel, u32, u64
from markovkit.numerics.pairs import row_range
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
    is_reached: Mask  # the states that no rule above took
    is_own: Mask  # those of them that this rule decides
    is_hindered: bool  # whether its action is not allowed somewhere that it holds
    is_tied: bool  # whether two amounts are then equally near


class _Actions(NamedTuple):
    first_pair: Offsets
    of_pair: Indices
    amounts: Floats
    is_numeric: bool


class Chooser:
    """Turns choices into the pairs of a model, or of one of its steps."""

    def __init__(self, model: Model, variables: Variables, time: int = 0) -> None:
        self.model, self.variables, self.time = model, variables, time
        amounts = numbers_of(model.actions)
        self.is_numeric = not np.isnan(amounts).any()
        self.amounts = amounts if self.is_numeric else np.arange(len(amounts), dtype=float)
        layout = model.pairs.first_pair, model.action_of_pair
        self._actions = _Actions(*layout, self.amounts, self.is_numeric)

    def values(self, feature: Feature, states: Integers | None) -> Floats:
        return self.variables.values(feature, states, self.time)

    def take(self, choice: Choice, states: Integers) -> tuple[Indices, Mask]:
        """An allowed pair for each state, and whether it is the very one chosen."""
        pairs, is_met = np.empty(len(states), np.int32), np.empty(len(states), np.bool_)
        _take(self._actions, *self._wanted(choice, states), states, pairs, is_met)
        return pairs, is_met

    def decide(self, rules: DecisionList, among: Mask) -> tuple[Indices, list[Decided]]:
        """A pair for each state, its first unless it is among these; and what each rule did.

        A top-up is never passed over, and nor is the last rule.
        """
        pairs, found = self._actions.first_pair[:-1].astype(np.int32), []
        for at, (conditions, choice) in enumerate(rules, 1):
            holds = self._holding(conditions, among)
            may_pass, flaws = choice.feature is None and at < len(rules), (False, False)
            if holds.any():
                flaws = _decide(self._actions, *self._wanted(choice, None), may_pass, holds, pairs)
            found.append(Decided(among, holds, *flaws))
            among = among ^ holds
        return pairs, found

    def _holding(self, conditions: tuple[Condition, ...], among: Mask) -> Mask:
        timed = [x for x in conditions if x.feature == self.variables.clock]
        if not all(x.holds(np.array([self.time]))[0] for x in timed):
            return np.zeros_like(among)
        holds = among.copy()
        for condition in set(conditions).difference(timed):
            holds &= condition.holds(self.values(condition.feature, None))
        return holds

    def _wanted(self, choice: Choice, states: Integers | None) -> tuple[float, Floats]:
        """An amount; or a level, and what each state has already."""
        if choice.feature is None:
            return float(self.amounts[int(choice.value)]), np.empty(0)
        return float(choice.value), self.values(choice.feature, states)


@kernel
def _take(
    actions: _Actions, level: float, present: Floats, states: Integers, pairs: Indices, is_met: Mask
) -> None:
    for at in range(len(states)):
        pairs[at], is_met[at], _ = _nearest(actions, states[at], level, present, at)


@kernel
def _decide(
    actions: _Actions, level: float, present: Floats, may_pass: bool, holds: Mask, pairs: Indices
) -> tuple[bool, bool]:
    """Clears `holds` where the rule is passed over. Returns whether it was hindered, and tied."""
    is_hindered = is_tied = False
    for state in range(u64(len(holds))):
        if holds[state]:
            pair, is_met, has_tie = _nearest(actions, state, level, present, state)
            is_hindered |= not is_met
            if is_met or not may_pass:
                pairs[state] = pair
                is_tied |= has_tie
            else:
                holds[state] = False
    return is_hindered, is_tied


@inline
def _nearest(
    actions: _Actions, state: Any, level: float, present: Floats, at: int
) -> tuple[Any, bool, bool]:
    """The pair for what is wanted, whether it is that very amount, and whether it tied.

    In its place comes the nearest amount, the smaller of two, or among named actions the first.
    """
    wanted, rounding = level, 0.0
    if len(present):
        wanted = level - present[at] if level > present[at] else 0.0
        rounding = 1e-12 * (abs(level) + wanted)
    own = row_range(actions.first_pair, state)
    best, taken, least, is_tied = u32(own.start), np.inf, np.inf, False
    for pair in own:
        amount = actions.amounts[u32(actions.of_pair[pair])]
        gap = abs(amount - wanted)
        if gap == 0:
            return u32(pair), True, False
        if not actions.is_numeric:
            continue
        # 0.1 and 0.3 are as near to 0.2.
        if abs(gap - least) <= 1e-9 * gap and (amount < wanted) != (taken < wanted):
            is_tied = True
            if amount < taken:
                best, taken, least = u32(pair), amount, gap
        elif gap < least:
            best, taken, least, is_tied = u32(pair), amount, gap, False
    return best, least <= rounding, is_tied
