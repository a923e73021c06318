"""Find a model's states and pairs among those of a fit, by name."""

from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.log import UNSEEN, with_new_name
from markovkit.models.model import Model
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.arrays import Integers, Mask

if TYPE_CHECKING:
    from markovkit.estimation.counts import Counts

_TASK = "Setting a fit's intervals"
_OWN = "Use fit.model, or a model that fit.model.replace makes."


def matched(model: Any, counts: "Counts", terminal: Mask) -> tuple[Integers, Integers]:
    """The fit's position of each state, and its row of counts for each pair, or -1 for none."""
    refuse_hidden(model, _TASK)
    if not isinstance(model, Model):
        raise ModelError(f"Expected a model, not {model!r:.60}. {_OWN}")
    model._require_steps(_TASK)
    model._require_chances(_TASK)
    states = _states(model, counts, terminal)
    owners = states[model.pairs.state_of_pair()]
    if counts.pairs is None and model.actions:
        raise ModelError(f"The model has actions, but the fit has none. {_OWN}")
    if counts.pairs is None:
        return states, owners
    if not model.actions:
        raise ModelError(
            "The fit has actions, but the model has none. For one policy, use "
            "mk.evaluate(fit.model, policy, uncertainty=fit.intervals())."
        )
    actions = with_new_name(counts.actions, UNSEEN).find_all(model.actions)
    used = np.unique(model.action_of_pair[model.action_of_pair >= 0])
    if len(unknown := used[actions[used] < 0]):
        raise ModelError(
            f"The log never shows the action {model.actions.listing(unknown)}; it has "
            f"{counts.actions}. Name the model's actions so, or rule the others out with allowed=."
        )
    return states, counts.pairs.cells(owners, actions[model.action_of_pair])


def _states(model: Model, counts: "Counts", terminal: Mask) -> Integers:
    states = counts.states.find_all(model.states)
    if len(unknown := np.flatnonzero(states < 0)):
        raise ModelError(
            f"The model has the state {model.states.listing(unknown)}, but the fit has only "
            f"{counts.states}. {_OWN} Or list the model's states in states= when fitting."
        )
    if len(lacking := np.setdiff1d(np.arange(len(counts.states)), states)):
        raise ModelError(
            f"The fit has the state {counts.states.listing(lacking)}, but the model lacks it. "
            f"{_OWN}"
        )
    if len(endless := np.flatnonzero(terminal[states] & ~model.terminal)):
        raise ModelError(
            f"The fit ends in {model.states.listing(endless)}, but the model goes on from there. "
            "End it there too, with model.replace(terminal=fit.terminal)."
        )
    return states
