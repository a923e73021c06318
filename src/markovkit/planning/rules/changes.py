"""Changes to a policy, as rules that match them state for state."""

import numpy as np

from markovkit.models.names import Names
from markovkit.numerics.arrays import Integers
from markovkit.planning.rules.cases import MANY_AMOUNTS, top_ups
from markovkit.planning.rules.decision_list import AS_BEFORE, Choice
from markovkit.planning.rules.search import Search
from markovkit.planning.rules.variables import Variables, numbers_of
from markovkit.planning.rules.wording import Wording

_MOST_RULES, _MOST_STATES, _MOST_ACTIONS = 6, 20_000, 100


def changes_in_words(
    states: Names, actions: Names, among: Integers, taken: Integers, *names: str | None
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
    return wording.sentences(rules, [False] * len(rules))
