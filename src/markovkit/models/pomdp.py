"""A decision process whose state is hidden, and seen only through observations."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np

from markovkit.checks import checks_keywords
from markovkit.errors import ModelError
from markovkit.models.belief import Belief
from markovkit.models.emissions import Emissions, checked_emissions, read_emissions
from markovkit.models.mdp import MDP
from markovkit.models.model import Changes, facts_of, hidden_state_error
from markovkit.models.names import Names, listing
from markovkit.numerics.arrays import Floats, Offsets, frozen, gather_ranges, offsets_from


@dataclass(frozen=True, eq=False, repr=False, init=False)
class POMDP:
    """An MDP, and the probabilities [action, next state, observation] of what is seen after a step.

    These are a dense or sparse array, a list with a matrix [next state, observation] for
    each action, a mapping from actions to such matrices, or one matrix for all actions. `names`
    names the observations, and `normalize` rescales rows whatever they sum to.

    The MDP's start is the first belief. Without one, all states that are not terminal are equally
    likely. Every action must be allowed in each of them, since the agent cannot tell them apart.
    """

    mdp: MDP
    observations: Names
    emissions: Emissions
    # Where the reward depends on what is seen: one for each outcome and each observation that can
    # follow it, as `first_sighting` lays them out. The MDP holds their means.
    sighting_rewards: Floats | None

    def __init__(
        self,
        mdp: MDP,
        observations: Any,
        *,
        names: Iterable[Any] | None = None,
        normalize: bool = False,
    ) -> None:
        mdp = _checked_base(mdp)
        rows, names = read_emissions(observations, mdp, names)
        self._fill(mdp, names, checked_emissions(rows, mdp, names, normalize), None)

    @classmethod
    def from_parts(
        cls,
        mdp: MDP,
        observations: Names,
        emissions: Emissions,
        sighting_rewards: Floats | None = None,
    ) -> Self:
        """From emissions that are known to be valid."""
        pomdp = cls.__new__(cls)
        pomdp._fill(_checked_base(mdp), observations, emissions, sighting_rewards)
        return pomdp

    def _fill(self, mdp: MDP, names: Names, emissions: Emissions, rewards: Floats | None) -> None:
        vars(self).update(
            mdp=mdp,
            observations=names,
            emissions=Emissions.of(*emissions),
            sighting_rewards=None if rewards is None else frozen(rewards, np.float64),
        )

    @property
    def states(self) -> Names:
        return self.mdp.states

    @property
    def actions(self) -> Names:
        return self.mdp.actions

    @property
    def discount(self) -> float | None:
        return self.mdp.discount

    @property
    def costs(self) -> bool:
        return self.mdp.costs

    @property
    def start(self) -> Floats:
        """The first belief, in the order of `states`."""
        assert self.mdp.start is not None
        return self.mdp.start

    def index(self, state: Any) -> int:
        """The position of a state in `states` and in every belief."""
        return self.mdp.index(state)

    @cached_property
    def first_sighting(self) -> Offsets:
        """Where each outcome's observations start in `sighting_rewards`."""
        sizes = np.diff(self.emissions.first)[self.emissions.rows_after(self.mdp)]
        return frozen(offsets_from(sizes), np.int64)

    def belief(self, weights: Any = None) -> Belief:
        """The first belief, or one given in any of the ways that `start=` takes."""
        return Belief.of(self, weights)

    def filter(self, history: Iterable[tuple[Any, Any]], *, start: Any = None) -> list[Belief]:
        """The belief at the start, and after each `(action, observation)` of a history."""
        return self.belief(start).through(history)

    @checks_keywords
    def replace(self, **options: Unpack[Changes]) -> Self:
        """A POMDP whose MDP differs in `rewards` or in any keyword of its constructors."""
        mdp = _checked_base(self.mdp.replace(**options))
        rewards = None if "rewards" in options else self.sighting_rewards
        if rewards is not None and mdp.pairs is not self.mdp.pairs:
            pairs = self.mdp.pairs
            first_of_state = self.first_sighting[pairs.first_outcome[pairs.first_pair]]
            rewards = rewards[gather_ranges(first_of_state, np.flatnonzero(~mdp.terminal))[0]]
        return self.from_parts(mdp, self.observations, self.emissions, rewards)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_parts, (self.mdp, self.observations, self.emissions, self.sighting_rewards)

    def __repr__(self) -> str:
        return f"<POMDP: {', '.join(facts_of(self.mdp, len(self.observations)))}>"


def _checked_base(mdp: MDP) -> MDP:
    """The MDP with a start, if an agent that cannot see the state can act in it."""
    if not isinstance(mdp, MDP) or not mdp.actions:
        raise ModelError(f"A POMDP is made of an mk.MDP and its observations, not {mdp!r:.60}.")
    mdp._require_steps("A POMDP")
    mdp._require_chances("A POMDP")
    mdp = mdp._unshared()
    first_pair = mdp.pairs.first_pair
    if len(short := np.flatnonzero((np.diff(first_pair) < len(mdp.actions)) & ~mdp.terminal)):
        state = int(short[0])
        allowed = mdp.action_of_pair[first_pair[state] : first_pair[state + 1]]
        missing = np.setdiff1d(np.arange(len(mdp.actions)), allowed)
        raise ModelError(
            f"State {mdp.states[state]!r} does not allow {listing([mdp.actions[missing[0]]])}, "
            "but in a POMDP every action must be allowed in every state that is not terminal. "
            "Let the action leave the state as it is, at a cost if you wish."
        )
    if mdp.start is not None:
        return mdp
    return mdp.replace(start=(~mdp.terminal | mdp.terminal.all()).astype(np.float64))


def refuse_hidden(model: object, task: str) -> None:
    """For a task that needs to see the state."""
    if isinstance(model, POMDP):
        raise hidden_state_error(task)
