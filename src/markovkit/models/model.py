"""What chains, reward processes and decision processes have in common."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

import numpy as np

from markovkit.checks import checked_number, checks_keywords
from markovkit.display import notebook_table
from markovkit.errors import ModelError
from markovkit.models.build.assembly import NamingOptions, allowed_mask, annotations, assemble
from markovkit.models.build.coerce import Labels, aligned, as_array, select_states
from markovkit.models.build.draft import Draft
from markovkit.models.build.reward_arrays import (
    by_state_and_action,
    check_still_ruled_out,
    with_rewards,
)
from markovkit.models.build.timing import with_durations
from markovkit.models.names import Names, listing, renamed
from markovkit.models.rewards import LARGEST_REWARD, Reward, WeightedReward
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, frozen, largest_magnitude
from markovkit.numerics.pairs import Pairs

if TYPE_CHECKING:
    import polars as pl

LIMITS = ("lower_chances", "upper_chances")


class Changes(NamingOptions, total=False):
    rewards: Any


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A finite Markov model. It is checked when it is made, and never changes.

    Every constructor takes these keywords where they make sense:

    - `states`, `actions`: names, in order. Without them the names are 0, 1, 2 and so on.
    - `discount`: from 0 to 1, for solving without an objective.
    - `allowed`: a mask [state, action] of the actions that may be taken.
    - `terminal`: where the process ends. A reward given per state is earned there once.
    - `start`: a state, several equally likely ones, a mapping to weights or an array of weights.
    - `labels`: named sets of states.
    - `normalize`: rescale rows whatever they sum to.
    - `costs`: the numbers are to be minimised.
    - `rates`: time is continuous, and the transitions are rates. Rewards by state or by action
      accrue for each unit of time, and those by outcome are paid at the jump.
    - `reward_rate`: with rates, more that accrues. It takes the forms of `durations`.
    - `durations`: the time until the next decision. A number, [state], [state, action], or a
      function of the state and the action.

    A tuple is one state, a list or set is several, and a NumPy array is by position.
    """

    pairs: Pairs
    action_of_pair: Indices  # rising within a state; NO_ACTION where there is nothing to choose
    states: Names
    actions: Names
    rewards: Mapping[str, Reward]
    discount: float | None
    costs: bool
    start: Floats | None
    labels: Labels
    _local_states: range | None = None  # on an MPI rank that has only these rows; see `own_rows`
    # Rows of [state, action] that only an infinite reward ruled out. None if that is not known.
    forbidden: Integers | None = None
    mean_rewards: bool = False  # how rewards vary with the outcome is no longer known
    averaged_rewards: bool = False  # each outcome has only the mean of the amounts that it paid
    split_rewards: tuple[str, ...] = ()  # given by outcome, though a part is stored by pair
    # In continuous time `pairs` is the jump chain, and these are its outcomes' rates as given.
    # A pair that stays for ever has one outcome, its own state, at the rate 0.
    rates: Floats | None = None
    durations: Floats | None = None  # by pair; 0 for a terminal state's
    # The least and greatest chance of each outcome, in a model that is known only so far. No two
    # pairs then share a row, and `pairs` holds chances between the two.
    lower_chances: Floats | None = None
    upper_chances: Floats | None = None

    def __post_init__(self) -> None:
        for name in ("rewards", "labels"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @classmethod
    @checks_keywords
    def _from_draft(cls, draft: Draft, **options: Unpack[NamingOptions]) -> Self:
        """Check what a reader has found, and make a model of it."""
        return cls._from_fields(assemble(draft, **options))

    def to_frame(self) -> "pl.DataFrame":
        """The table that `from_table` takes: a row for each transition and each terminal state."""
        from markovkit.models.exporting import frame_of

        self._require_all_rows()
        return frame_of(self)

    @overload
    def to_arrays(self, *, timing: Literal[False] = ...) -> tuple[Any, Any, Indices, Indices]: ...

    @overload
    def to_arrays(
        self, *, timing: Literal[True]
    ) -> tuple[Any, Any, Indices, Indices, dict[str, Any]]: ...

    def to_arrays(self, *, timing: bool = False) -> tuple[Any, ...]:
        """`(transitions, rewards, state_of_pair, action_of_pair)`, as `MDP.from_pairs` takes them.

        The transitions are a SciPy CSR array [pair, next state]. A reward is [pair], or sparse like
        the transitions if it depends on the outcome; several are a dict by name, and none is None.
        States and actions are positions. A terminal state has one pair, with the action -1, an
        empty row, and what is earned there once. Costs stay costs.

        With rates, the transitions are those, with an empty diagonal. `timing=True` adds a fifth
        item, the keywords `rates`, `reward_rate` or `durations` that `from_pairs` then needs.
        """
        from markovkit.models.exporting import arrays_of

        self._require_chances("to_arrays, unlike to_frame,")
        return arrays_of(self, bool(timing))

    @classmethod
    def _from_fields(cls, values: Mapping[str, Any]) -> Self:
        """A model from fields that are known to be valid. Nothing is checked or copied."""
        (model := cls.__new__(cls))._fill(values)
        return model

    def _fill(self, values: Mapping[str, Any]) -> None:
        """As `__init__`, which is slow in a frozen dataclass."""
        vars(self).update(_DEFAULTS, **values)
        self.__post_init__()

    def _fields(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(Model)}
        return values | {"rewards": dict(self.rewards), "labels": dict(self.labels)}

    @cached_property
    def terminal(self) -> Mask:
        """Which states end the process."""
        pairs = self.pairs
        if self._local_states is None:
            return frozen(pairs.terminal(), np.bool_)
        return frozen(pairs.row_of_pair[pairs.first_pair[:-1]] == pairs.n_rows - 2, np.bool_)

    def _require_all_rows(self) -> None:
        if self._local_states is not None:
            raise ModelError(
                "This rank holds only its own rows of the model, which serves only mk.solve and "
                "mk.evaluate with communicator=. For anything else, build or read it without one."
            )

    @property
    def has_intervals(self) -> bool:
        """Whether each chance is known only to lie between a lower and an upper limit."""
        return self.lower_chances is not None

    def middle(self) -> Self:
        """The plain model whose chances lie midway in this one's intervals, if it has any."""
        if not self.has_intervals:
            return self
        return self._from_fields(self._fields() | dict.fromkeys(LIMITS))

    def _require_chances(self, task: str) -> None:
        """The one refusal for what would take the middle of intervals for the truth."""
        self._require_all_rows()
        if self.has_intervals:
            raise ModelError(
                f"{task} needs one chance for each move, and this model has intervals. Solve or "
                "evaluate it, and use solution.nature (--nature) for the plain model of its worst "
                "case. Or take the chances midway with model.middle() (markovkit convert --middle)."
            )

    @property
    def is_timed(self) -> bool:
        """Whether it has rates or durations, and so steps of different lengths."""
        return self.rates is not None or self.durations is not None

    def _require_steps(self, task: str) -> None:
        """The one refusal for what has no meaning, or is not served, unless time goes in steps."""
        if self.is_timed:
            kind = "durations" if self.rates is None else "rates"
            remedy = "" if self.rates is None else " mk.chains.rescale gives a chain such steps."
            raise ModelError(
                f"{task} needs steps of one length, and this model has {kind}. It can be solved, "
                f"evaluated and simulated.{remedy}"
            )

    def _idle_pairs(self) -> Mask:
        """Those whose rates are all 0."""
        pairs = self.pairs
        if self.rates is None:
            return np.zeros(pairs.n_pairs, np.bool_)
        is_idle = np.zeros(pairs.n_rows, np.bool_)
        is_idle[
            np.searchsorted(pairs.first_outcome, np.flatnonzero(self.rates == 0), "right") - 1
        ] = True
        return is_idle[pairs.row_of_pair]

    def _numbers_of(self, pairs: Any, outcomes: Any) -> dict[str, Floats]:
        """The durations, rates and limits that it has, for these pairs and outcomes alone."""
        places = {"durations": pairs} | dict.fromkeys(("rates", *LIMITS), outcomes)
        return {
            name: frozen(numbers[at], np.float64)
            for name, at in places.items()
            if (numbers := getattr(self, name)) is not None
        }

    def index(self, state: Any) -> int:
        """The position of a state in `states` and in every array of results."""
        return self.states.index(state)

    def select(self, which: Any) -> Mask:
        """The mask of a state, a label, a list or set of them, a NumPy array or a predicate."""
        return select_states(which, self.states, self.labels)

    def reward(self, name: str | Mapping[str, float] | None = None) -> Reward:
        """The reward of this name, or the only one. A mapping to weights gives a weighted sum."""
        if not self.rewards:
            raise ModelError(
                "This model has no rewards. Give it some with mk.MRP or rewards=, "
                "or add a reward column to its table."
            )
        if name is None and len(self.rewards) == 1:
            return next(iter(self.rewards.values()))
        if isinstance(name, Mapping) and name and all(isinstance(key, str) for key in name):
            return self._weighted(name)
        if not isinstance(name, str | None):
            raise ModelError(
                f"reward= takes a name or weights by name, not {name!r:.60}. Pick one of "
                f"{listing(list(self.rewards))}, or write {dict.fromkeys(self.rewards, 1)!r:.60}."
            )
        if name is not None and name in self.rewards:
            return self.rewards[name]
        problem = "This model has several rewards" if name is None else f"No reward is {name!r}"
        raise ModelError(
            f"{problem}. Pick one of {listing(list(self.rewards))} with reward= (--reward)"
            + ("." if self.costs else ", and if it is a cost, add minimize=True (--minimize).")
        )

    def _weighted(self, weights: Mapping[str, float]) -> Reward:
        terms = [
            (checked_number(weight, f"The weight of {name!r}"), self.reward(name))
            for name, weight in weights.items()
        ]
        largest = sum(abs(w) * largest_magnitude(x) for w, r in terms for x in r.parts().values())
        if largest > LARGEST_REWARD:
            raise ModelError(f"The weighted rewards pass {LARGEST_REWARD:g}. Use smaller weights.")
        return WeightedReward.of([term for term in terms if term[0]] or terms[:1])

    @checks_keywords
    def replace(self, **options: Unpack[Changes]) -> Self:
        """A model that differs in `rewards` or in any keyword of the constructors.

        `terminal` and `allowed` can only take actions away, and add to what is ruled out already.
        """
        values, changes = self._fields(), dict[str, Any](options)
        for kind in ("state", "action"):
            if (names := changes.pop(f"{kind}s", None)) is not None:
                values[f"{kind}s"] = renamed(names, kind, len(values[f"{kind}s"]))
        kept = {name: changes.pop(name, values[name]) for name in ("discount", "start", "labels")}
        values |= annotations(values["states"], **kept)
        if changes.pop("rates", None) not in (None, self.rates is not None):
            raise ModelError("rates= (--rates) cannot change once a model is made. Leave it out.")
        values["costs"] = bool(changes.pop("costs", self.costs))
        model = self._from_fields(values)
        return model._rebuilt(**changes) if changes else model

    def _rebuilt(self, terminal: Any = None, **changes: Any) -> Self:
        if changes.get("reward_rate") is not None and self.rewards and "rewards" not in changes:
            raise ModelError(
                "A reward rate has become part of its reward, and cannot be replaced alone. Give "
                "rewards= with it, which is None if nothing else is earned."
            )
        kept = () if "rewards" in changes else ("mean_rewards", "averaged_rewards", "split_rewards")
        draft = self._to_draft(keep_shared=self.pairs.shares_rows)
        ends = self.terminal | self.select([] if terminal is None else terminal)
        forbidden = self.forbidden
        if forbidden is not None and len(forbidden):
            forbidden = forbidden[~ends[forbidden[:, 0]]]
            if (allowed := changes.get("allowed")) is not None:
                forbidden = forbidden[
                    allowed_mask(allowed, self.states, self.actions)[*forbidden.T]
                ]
        if "rewards" in changes:
            draft = _with_other_rewards(draft, changes.pop("rewards"), self.costs, forbidden)
        if self.durations is not None and "durations" not in changes:
            draft = with_durations(
                draft, self.durations[~self.terminal[self.pairs.state_of_pair()]]
            )
        values = assemble(
            draft,
            rates=self.rates is not None,
            terminal=ends,
            discount=self.discount,
            start=self.start,
            labels=self.labels,
            costs=self.costs,
            **changes,
        )
        if forbidden is not None:
            forbidden = np.vstack([forbidden, values["forbidden"]])
        return self._from_fields(
            values | {"forbidden": forbidden} | {name: getattr(self, name) for name in kept}
        )

    def _unshared(self) -> Self:
        """The same model, in which pair k has row k."""
        self._require_all_rows()
        pairs, every = self.pairs, np.arange(self.pairs.n_pairs)
        is_plain = pairs.n_rows == pairs.n_pairs and pairs.shift_of_pair is None
        if is_plain and np.array_equal(pairs.row_of_pair, every):
            return self
        first, outcomes, targets, probabilities = pairs.transitions()
        rewards = {name: one.take(every, outcomes).frozen() for name, one in self.rewards.items()}
        changes = {
            "pairs": Pairs.of(first, targets, probabilities, first_pair=pairs.first_pair),
            "rewards": rewards,
        }
        return self._from_fields(self._fields() | changes | self._numbers_of(every, outcomes))

    def _to_draft(self, *, keep_shared: bool = False) -> Draft:
        """The pairs of the states that are not terminal, by default each with a row of its own.

        Rates or upper limits stand in the place of the probabilities. Durations are left out.
        """
        self._require_all_rows()
        state_of_pair = self.pairs.state_of_pair()
        live = np.flatnonzero(~self.terminal[state_of_pair])
        pairs, shifts = self.pairs, self.pairs.shift_of_pair
        stored: Any = pairs.first_outcome, slice(None), pairs.targets, pairs.probabilities
        first, outcomes, targets, probabilities = stored if keep_shared else pairs.transitions(live)
        numbers = self._numbers_of(live, outcomes)
        draft = Draft(
            self.states,
            state_of_pair[live],
            first,
            targets,
            numbers.get("rates", numbers.get("upper_chances", probabilities)),
            rewards={name: reward.take(live, outcomes) for name, reward in self.rewards.items()},
            row_of_pair=pairs.row_of_pair[live] if keep_shared else None,
            shift_of_pair=shifts[live] if keep_shared and shifts is not None else None,
            lower=numbers.get("lower_chances"),
        )
        if not self.actions:
            return draft
        return replace(draft, actions=self.actions, action_of_pair=self.action_of_pair[live])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpickled, (self._fields(),)

    @classmethod
    def _unpickled(cls, values: dict[str, Any]) -> Self:
        """Pickling and deep copying make arrays writeable, so they are frozen again."""
        arrays = [*values["pairs"], values["action_of_pair"], values["start"]]
        arrays += map(values.get, ("rates", "durations", *LIMITS))
        arrays += values["labels"].values()
        for reward in values["rewards"].values():
            arrays += reward.parts().values()
        for array in arrays:
            if array is not None:
                array.flags.writeable = False
        return cls._from_fields(values)

    def _repr_html_(self) -> str:
        return notebook_table(self, _transitions_of(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {', '.join(facts_of(self))}>"


_DEFAULTS = {field.name: field.default for field in fields(Model) if field.default is not MISSING}


def _with_other_rewards(
    draft: Draft, rewards: Any, costs: bool, forbidden: Integers | None
) -> Draft:
    """Rows stay shared, unless a reward depends on the pair and the next state together."""
    by_action = []

    def read(given: Any) -> Reward:
        axes = as_array(given, "the rewards").ndim
        has_next_state = axes > 1 + bool(draft.actions)
        reward = by_state_and_action(given, draft.unshared() if has_next_state else draft)
        if draft.actions and axes > 1:
            by_action.append(aligned(given, [draft.states, draft.actions], "the rewards"))
        return reward

    found = with_rewards(draft, rewards, {"costs": costs}, read).rewards
    if by_action:
        check_still_ruled_out(draft, by_action, forbidden, costs)
    if any(reward.of_outcome is not None for reward in found.values()):
        draft = draft.unshared()
    return replace(draft, rewards=found)


def hidden_state_error(task: str) -> ModelError:
    """For a POMDP that is given to `task`, the subject of a sentence."""
    return ModelError(
        f"{task} needs a model whose state is seen, but this is a POMDP. For the process "
        "behind it, use pomdp.mdp (--observed)."
    )


def facts_of(model: Model, observations: int = 0) -> list[str]:
    counts = {
        "state": len(model.states),
        "action": len(model.actions),
        "observation": observations,
        "transition": int(model.pairs.n_transitions()),
    }
    facts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n]
    if len(model.rewards) > 1:
        facts.append(f"rewards {listing(list(model.rewards))}")
    if model._local_states is not None:
        facts.append(f"on the rank that holds the rows of {len(model._local_states):,} states")
    if model.is_timed:
        facts.append("durations" if model.rates is None else "rates")
    if model.has_intervals:
        facts.append("intervals")
    if model.costs:
        facts.append("costs")
    if model.discount is not None:
        facts.append(f"discount {model.discount}")
    return facts


def outcome_columns(model: Model) -> dict[str, Floats]:
    """What a table says of each stored outcome, by its title."""
    if model.lower_chances is not None and model.upper_chances is not None:
        return {"lower": model.lower_chances, "upper": model.upper_chances}
    if model.rates is not None:
        return {"rate": model.rates}
    return {"probability": model.pairs.probabilities}


def _transitions_of(model: Model) -> Iterator[dict[str, Any]]:
    """One at a time, since only the first few are shown."""
    if model._local_states is not None:
        return
    pairs, columns = model.pairs, outcome_columns(model)
    for at, state in enumerate(model.states):
        for pair in range(*pairs.first_pair[at : at + 2]):
            action, (row, targets, _) = model.action_of_pair[pair], pairs.row(pair)
            for outcome, target in enumerate(targets, row.start):
                yield {
                    "state": state,
                    **({"action": model.actions[action]} if model.actions else {}),
                    "next_state": model.states[target],
                    **{title: numbers[outcome] for title, numbers in columns.items()},
                    **({} if model.durations is None else {"duration": model.durations[pair]}),
                }
