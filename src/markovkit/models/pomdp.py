"""A decision process whose state is hidden, and seen only through observations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Self, Unpack

import numpy as np

from markovkit.checks import checks_keywords
from markovkit.errors import ModelError
from markovkit.models.belief import Belief, checked_event
from markovkit.models.emissions import Emissions, checked_emissions, read_emissions
from markovkit.models.mdp import MDP
from markovkit.models.model import Changes, facts_of, hidden_state_error
from markovkit.models.names import Names, listing
from markovkit.models.observed import is_blank
from markovkit.numerics.arrays import Floats, Offsets, frozen, gather_ranges, offsets_from
from markovkit.numerics.trellis.forward_backward import log_likelihood, smoothed
from markovkit.numerics.trellis.steps import MISSING, Impossible, Moves, Trellis, symbol_witness
from markovkit.numerics.trellis.viterbi import likeliest_path

History = Iterable[tuple[Any, Any]]


class Hidden:
    """Something hidden, which `refuse_hidden` keeps from a task that needs to see the state."""

    def refuse(self, task: str) -> NoReturn:
        raise hidden_state_error(task)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class POMDP(Hidden):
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
        if rewards is not None:
            mdp = mdp._from_fields(mdp._fields() | {"averaged_rewards": True})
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

    def filter(self, history: History, *, start: Any = None) -> list[Belief]:
        """The belief at the start, and after each `(action, observation)` of a history."""
        return self.belief(start).through(history)

    def smooth(self, history: History, *, start: Any = None) -> list[Belief]:
        """The same beliefs in hindsight: each is given the whole history."""
        rows = self._run(smoothed, history, start)
        return [Belief(self, row) for row in rows]

    def viterbi(self, history: History, *, start: Any = None) -> list[Any]:
        """The likeliest path: the state at the start, and after each step of a history."""
        return self.states.take(self._run(likeliest_path, history, start))

    def log_likelihood(self, history: History, *, start: Any = None) -> float:
        """The natural logarithm of the chance of a history's observations, given its actions."""
        return float(self._run(log_likelihood, history, start))

    @cached_property
    def _moves(self) -> Moves:
        first, rows = self.mdp.pairs.first_pair, self.mdp.pairs.matrix()
        # A terminal state has one pair, whose row is empty.
        pairs = (np.minimum(first[:-1] + at, first[1:] - 1) for at in range(len(self.actions)))
        return Moves([rows[chosen] for chosen in pairs])

    @cached_property
    def _by_symbol(self) -> Any:
        return self.emissions.by_symbol(len(self.states), len(self.observations))

    def _run(self, method: Callable[[Trellis], Any], history: History, start: Any) -> Any:
        """Nothing is seen of the first state, nor where an observation is None."""
        events, names, steps = list(history), self.observations, [(0, MISSING)]
        for step, event in enumerate(events):
            try:
                action, seen = checked_event(event)
                taken, is_missing = self.actions.index(action), is_blank(seen) and seen not in names
                steps.append(
                    (taken, MISSING if is_missing else taken * len(names) + names.index(seen))
                )
            except ModelError as error:
                raise ModelError(f"Step {step} of the history: {error}") from None
        (actions, codes), first = np.transpose(steps), np.array([0, len(steps)])
        witness, belief = symbol_witness(self._by_symbol, codes), self.belief(start)
        try:
            return method(Trellis(belief.probabilities, self._moves, witness, first, actions))
        except Impossible as error:
            raise ModelError(
                f"Step {error.step - 1} of the history: {tuple(events[error.step - 1])!r} is "
                "impossible in every state that the process can be in by then. Check the history "
                "and the start, or give the observation a small chance in the model."
            ) from None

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
    if isinstance(model, Hidden):
        model.refuse(task)
