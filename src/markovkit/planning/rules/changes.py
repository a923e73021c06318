"""Changes to a policy, as rules that match them state for state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Integers
from markovkit.planning.rules.cases import MANY_AMOUNTS, top_ups
from markovkit.planning.rules.decision_list import AS_BEFORE, Choice
from markovkit.planning.rules.remarks import MOST_PER_UNIT, remarks_on
from markovkit.planning.rules.search import Search
from markovkit.planning.rules.variables import Feature, Variables, numbers_of
from markovkit.planning.rules.wording import Wording

_MOST_RULES, _MOST_STATES, _MOST_ACTIONS = 6, 20_000, 100
_LEAST_PER_UNIT = 0.1


class Steps(NamedTuple):
    """How often each step was seen."""

    state: Integers
    action: Integers
    next_state: Integers
    times: Floats


def changes_in_words(
    states: Names,
    actions: Names,
    among: Integers,
    taken: Integers,
    steps: Steps,
    no_advice: Sequence[Any],
    *names: str | None,
) -> list[str]:
    """`taken` has an action for each state `among`, or -1 to do as before. Empty unless short."""
    variables = Variables(states)
    wording, used = Wording(variables, actions, *names), np.unique(taken).tolist()
    if max(used, default=-1) < 0 or len(among) > _MOST_STATES or len(used) > _MOST_ACTIONS:
        return []
    values = {feature: variables.values(feature, among) for feature in variables.features}
    matches = {Choice(action): taken == action for action in used}
    if len(actions) >= MANY_AMOUNTS:
        amounts = np.where(taken == AS_BEFORE.value, np.nan, numbers_of(actions)[taken])
        levels = {feature: values[feature] for feature in variables.levels}
        for choice in top_ups(levels, amounts, np.ones(len(among))):
            assert choice.feature is not None
            matches[choice] = np.maximum(choice.value - values[choice.feature], 0) == amounts
    costs = 1.0 - np.array([*matches.values()])
    search = Search(values, variables, [*matches], costs, np.ones(costs.shape, np.bool_))
    rules = search.faultless(_MOST_RULES) or ()
    remarks, is_left = [], np.zeros(len(states), np.bool_)
    is_left[among] = True
    for rule in rules:
        holds = is_left.copy()
        for condition in rule.conditions:
            holds[among] &= condition.holds(values[condition.feature])
        remarks.append(remarks_on(rule, variables, is_left, holds))
        is_left &= ~holds
        feature = rule.choice.feature
        if feature is not None and _is_topped_up(variables, feature, numbers_of(actions), steps):
            remarks[-1].add("adds")
    return wording.sentences(rules, remarks, no_advice)


def _is_topped_up(variables: Variables, feature: Feature, amounts: Floats, steps: Steps) -> bool:
    """Whether the log shows that the action adds to it, by a regression within states."""
    after = variables.values(feature, steps.next_state)
    growth = after - variables.values(feature, steps.state)
    # An empty or a full store hides what was added.
    is_known = (np.fmin.reduce(after) < after) & (after < np.fmax.reduce(after))
    is_known &= ~np.isnan(growth + amounts[steps.action])
    if not (growth[is_known] > 0).any():
        return False
    state, count = np.unique(steps.state[is_known], return_inverse=True)[1], steps.times[is_known]
    x, y = (
        column - (np.bincount(state, count * column) / np.bincount(state, count))[state]
        for column in (amounts[steps.action][is_known], growth[is_known])
    )
    if not (spread := count @ x**2):
        return False
    slope = count @ (x * y) / spread
    error = np.sqrt(count @ (y - slope * x) ** 2 / count.sum() / spread)
    return bool(max(3 * error, _LEAST_PER_UNIT) < slope <= MOST_PER_UNIT + 3 * error)
