"""A user's policy, as shares of the pairs that a log has tried."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.estimation.decisions.sample import Rule
from markovkit.estimation.fitting import Fit
from markovkit.models.choices import Choices, choices_of_mixture, read_choices
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.policy import Policy
from markovkit.models.validation import ROW_TOLERANCE


def rule_of(policy: Any, fit: Fit) -> Rule:
    """In the states that the policy leaves out, it follows the log."""
    pairs, size = fit.counts.pairs, len(fit.states)
    assert pairs is not None
    shares, follows = np.zeros(len(pairs.counts)), np.ones(size, np.bool_)
    if policy is None:
        return Rule(shares, follows)
    model = fit.behaviour.model
    states, actions, weights = _choices(policy, model)
    acts = ~model.terminal[states] & (weights != 0)
    states, actions, weights = states[acts], actions[acts], weights[acts]
    follows[states] = False
    sums = np.bincount(states, weights, size)
    if len(bad := states[~(np.abs(sums[states] - 1) <= ROW_TOLERANCE) | (weights < 0)]):
        raise ModelError(
            f"The policy's probabilities in {fit.states.listing(np.unique(bad))} must be at "
            "least 0 and sum to 1. Correct them."
        )
    found = pairs.cells(states, actions)
    np.add.at(shares, found[found >= 0], (weights / sums[states])[found >= 0])
    return Rule(shares, follows)


def _choices(policy: Any, model: Model) -> Choices:
    if isinstance(policy, Policy) and policy.horizon is None:
        untried = [action for action in policy.model.actions if action not in model.actions]
        actions = Names([*model.actions, *untried], "action")
        model = model.from_fields(model.fields() | {"actions": actions})
        return choices_of_mixture(policy.model, policy.mixture, model)
    if "action" in getattr(policy, "columns", ()):
        from markovkit.models.tabular.policies import table_choices

        if isinstance(choices := table_choices(policy, model), Choices):
            return choices
    elif not isinstance(policy, Policy):
        listed = list(policy) if isinstance(policy, Mapping) else []
        is_known = model.states.find_all(listed) >= 0
        if new := list(compress(listed, ~is_known)):
            message = f"The log never visits {listing(new)}, so the policy there is not judged."
            note(message)
            policy = {state: policy[state] for state in compress(listed, is_known)}
        return read_choices(policy, model, np.flatnonzero(~model.terminal))
    raise ModelError("This policy changes with the step. Give one step's choices, as policy.at(0).")
