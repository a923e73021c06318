"""What `Solution.rules` gives back."""

from collections.abc import Sequence
from copyreg import __newobj__  # type: ignore[attr-defined]
from typing import Any

from markovkit.display import amount, notebook_table, outward
from markovkit.models.policy import Policy
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.planning.rules.decision_list import DecisionList
from markovkit.planning.rules.remarks import Remarks
from markovkit.planning.rules.variables import Variables
from markovkit.planning.rules.wording import Wording
from markovkit.planning.solution import Estimate, Solution


class Rules(Policy):
    """A policy that is a short list of rules, of which the first that applies decides.

    - `loss`: what it gives up against the best policy at the start, with bounds. In a model without
      a start, that is the mean over all states that are neither terminal nor a goal.
    - `value`: the `Solution` of evaluating it.
    - `is_exact`: whether it is as good as the best policy from every state, within the bounds.

    Its `len` counts the rules, the last "otherwise" among them.
    """

    loss: Estimate
    value: Solution
    is_exact: bool

    def __init__(
        self,
        value: Solution,
        loss: Estimate,
        is_exact: bool,
        rules: DecisionList,
        variables: Variables,
        remarks: Sequence[Remarks],
    ) -> None:
        vars(self).update(vars(value.policy), value=value, loss=loss, is_exact=is_exact)
        self._rules, self._variables, self._remarks = rules, variables, remarks

    def words(self, state_name: str | None = None, action_name: str | None = None) -> list[str]:
        """A sentence for each rule.

        `state_name` says what a state is, where it has no named variables, and `action_name` what
        an action is, where it is a number.
        """
        wording = Wording(self._variables, self.model.actions, state_name, action_name)
        return wording.sentences(self._rules, self._remarks)

    def __len__(self) -> int:
        return len(self._rules)

    def __str__(self) -> str:
        return "\n".join(self.words())

    def __repr__(self) -> str:
        return f"<{self._caption()}: {' '.join(self.words())}>"

    def _repr_html_(self) -> str:
        return notebook_table(self._caption(), [], str(self))

    def _caption(self) -> str:
        value, lower, upper = self.loss
        size = amount(value) if lower >= 0.999 * upper else f"at most {outward(0, upper)[1]}"
        loss = "exact" if self.is_exact else f"loss {size}"
        return f"{len(self)} rule{'s' * (len(self) != 1)}, {loss}"

    def __reduce__(self) -> tuple[Any, ...]:
        return __newobj__, (type(self),), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickling makes arrays writeable."""
        vars(self).update(state, pair_weights=PolicyWeights.of(*state["pair_weights"]))
