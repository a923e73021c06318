"""Belief states and the Bayes filter (Kaelbling, Littman and Cassandra 1998, "Planning and acting
in partially observable stochastic domains").

    b'(s')  is proportional to  O(o | a, s') sum_s P(s' | s, a) b(s)

Ours takes the step of `numerics/trellis` on logarithms, so that a long history cannot round a
possible state down to zero.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from markovkit.display import and_more
from markovkit.errors import ModelError
from markovkit.models.build.coerce import start_distribution
from markovkit.models.emissions import Emissions
from markovkit.models.mdp import MDP
from markovkit.models.names import Names, plain
from markovkit.numerics.arrays import Floats, frozen, gather_ranges
from markovkit.numerics.read_only import ReadOnly
from markovkit.numerics.trellis.forward_backward import predicted_logs
from markovkit.numerics.trellis.steps import Moves

_MOST_SHOWN = 6


class HiddenModel(Protocol):
    """What the filter reads of a POMDP."""

    @property
    def mdp(self) -> MDP: ...
    @property
    def states(self) -> Names: ...
    @property
    def observations(self) -> Names: ...
    @property
    def emissions(self) -> Emissions: ...
    @property
    def _moves(self) -> Moves: ...


@dataclass(frozen=True, eq=False, repr=False)
class Belief(ReadOnly):
    """A probability for each state: `belief[state]` by name, `probabilities` by position."""

    model: HiddenModel
    probabilities: Floats
    _logs: Floats | None = None

    @classmethod
    def of(cls, model: HiddenModel, weights: Any = None) -> "Belief":
        if weights is None:
            assert model.mdp.start is not None
            return cls(model, model.mdp.start)
        if isinstance(weights, Belief):
            if weights.model.states == model.states:
                return cls(model, weights.probabilities, weights._logs)
            weights = weights.to_dict()
        try:
            weights = start_distribution(weights, model.states, model.mdp.labels)
        except ModelError as error:
            raise ModelError(str(error).replace("start=", "the belief")) from None
        return cls(model, frozen(weights, np.float64))

    def update(self, action: Any, observation: Any) -> "Belief":
        """The belief after taking an action and seeing an observation.

        That a step was taken shows that the state before it was not terminal.
        """
        model = self.model
        states, seen, logs = self._joint(action)
        agrees = seen == model.observations.index(observation)
        if not agrees.any():
            possible = model.observations.listing(np.unique(seen))
            raise ModelError(
                f"Observation {plain(observation)!r} is impossible after action {plain(action)!r} "
                f"from {self!r}: only {possible} can follow. Check the history and the start, or "
                "give the observation a small chance in the model."
            )
        after = np.full(len(model.states), -np.inf)
        after[states[agrees]] = logs[agrees] - logs[agrees].max()
        weights = np.exp(after)
        return Belief(model, frozen(weights / weights.sum(), np.float64), after)

    def predict(self, action: Any) -> dict[Any, float]:
        """The probability of each observation that can follow an action."""
        _, seen, logs = self._joint(action)
        weights = np.exp(logs - logs.max())
        totals = np.bincount(seen, weights) / weights.sum()
        return {self.model.observations[at]: float(totals[at]) for at in np.flatnonzero(totals)}

    def through(self, history: Iterable[tuple[Any, Any]]) -> list["Belief"]:
        """This belief, and the one after each `(action, observation)`."""
        beliefs = [self]
        for step, event in enumerate(history):
            try:
                beliefs.append(beliefs[-1].update(*checked_event(event)))
            except ModelError as error:
                raise ModelError(f"Step {step} of the history: {error}") from None
        return beliefs

    def _joint(self, action: Any) -> tuple[Any, Any, Floats]:
        """Each next state and observation that can follow an action, and their log weight."""
        mdp, emissions, logs = self.model.mdp, self.model.emissions, self._logs
        taken, count = mdp.actions.index(action), len(mdp.states)
        if logs is None:
            with np.errstate(divide="ignore"):
                logs = np.log(self.probabilities)
        after = predicted_logs(self.model._moves, taken, logs)
        if not len(reached := np.flatnonzero(after > -np.inf)):
            raise ModelError("The process has surely ended, so no action can follow.")
        entries, first = gather_ranges(emissions.first, taken * count + reached)
        states = np.repeat(reached, np.diff(first))
        joint = after[states] + np.log(emissions.probabilities[entries])
        return states, emissions.observations[entries], joint

    def to_dict(self) -> dict[Any, float]:
        """The states that are possible, and their probabilities."""
        possible = np.flatnonzero(self.probabilities)
        states, weights = self.model.states.take(possible), self.probabilities[possible].tolist()
        return dict(zip(states, weights, strict=True))

    def __getitem__(self, state: Any) -> float:
        return float(self.probabilities[self.model.states.index(state)])

    __iter__ = None  # or Python would iterate by asking for states 0, 1, 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.probabilities.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.probabilities, dtype, copy=copy)

    def __repr__(self) -> str:
        count = int(np.count_nonzero(self.probabilities))
        likeliest = np.argsort(-self.probabilities, kind="stable")[: min(count, _MOST_SHOWN)]
        shown = [f"{self.model.states[at]!r} {self.probabilities[at]:.4g}" for at in likeliest]
        return f"<Belief: {', '.join(shown)}{and_more(count, _MOST_SHOWN)}>"


def checked_event(event: Any) -> Any:
    if not (isinstance(event, tuple | list | np.ndarray) and len(event) == 2):
        raise ModelError(f"Give (action, observation), not {event!r:.60}.")
    return event
