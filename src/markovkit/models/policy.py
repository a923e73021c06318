"""What to do in each state."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from markovkit.display import and_more, notebook_table
from markovkit.errors import ModelError
from markovkit.models.build.draft import NO_ACTION
from markovkit.models.build.policy_input import Choices, choices_of_mixture, read_choices, resolve
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Indices, offsets_from, row_indices
from markovkit.numerics.policy_weights import PolicyWeights


class Policy:
    """An action, or probabilities of actions, for every state of a model.

    `choices` is one of:

    - a mapping from states to actions, or to mappings from actions to probabilities;
    - a function that gives the same for a state;
    - a list with an action's name for each state, or a NumPy array with its position;
    - probabilities [state, action];
    - one action, to be taken everywhere, or "uniform" for all allowed actions alike;
    - a data frame with the columns state, action and perhaps probability and step;
    - a Policy of this or another model, matched by name.

    `otherwise` takes the same forms, and serves the states that `choices` leaves out. States that
    are terminal or have one action need no entry.

    A policy with a `horizon` changes with the step. Indexing gives its first step, `at` any other.
    """

    model: Model
    pair_weights: PolicyWeights
    horizon: int | None = None
    _mixture_at: Callable[[int], PolicyWeights]

    def __init__(self, mdp: Model, choices: Any, otherwise: Any = None) -> None:
        if not isinstance(mdp, Model):
            if hasattr(mdp, "refuse"):  # something hidden, which is built on this module
                mdp.refuse("A policy by state")
            raise ModelError(f"Policy takes a model and then the choices, not {mdp!r:.60}.")
        self.model = mdp
        choices = _read_frame(choices, mdp, otherwise)
        otherwise = _read_frame(otherwise, mdp)
        if isinstance(otherwise, Policy) and otherwise.horizon is not None:
            raise ModelError(
                "otherwise= (--otherwise) changes with the step, which only the policy itself "
                "may do. Give it one step's choices."
            )
        if isinstance(choices, Policy) and _have_the_same_pairs(choices.model, mdp):
            vars(self).update(vars(choices), model=mdp)
            return
        if isinstance(mdp, ByStep):
            horizon = choices.horizon if isinstance(choices, Policy) else None
            if horizon is not None or not mdp.has_one_layout:
                steps = range(mdp.steps if horizon is None else min(horizon, mdp.steps))
                each = [choices if horizon is None else choices.at(step) for step in steps]
                vars(self).update(vars(Policy.by_step(mdp, each, otherwise)))
                return
        if isinstance(choices, Policy) and choices.horizon is not None:
            self.horizon = choices.horizon
            self._mixture_at = partial(_carried_over, mdp, choices, otherwise)
        fallback = None if otherwise is None else lambda states: _read(otherwise, mdp, states)
        self.pair_weights = resolve(
            mdp, _read(choices, mdp, np.flatnonzero(~mdp.terminal)), fallback
        )

    @classmethod
    def by_step(cls, mdp: Model, steps: Sequence[Any], otherwise: Any = None) -> Self:
        """A policy that changes with the step, from the choices of step 0, step 1 and so on."""
        if not len(steps):
            raise ModelError("by_step needs the choices of at least one step.")
        otherwise, mixtures = _read_frame(otherwise, mdp), []
        if isinstance(mdp, ByStep):
            steps = steps[: mdp.steps]
        for step, choices in enumerate(steps):
            try:
                mixtures.append(Policy(_model_at(mdp, step), choices, otherwise).pair_weights)
            except ModelError as error:
                raise ModelError(f"Step {step}: {error}") from None
        return cls.from_steps(mdp, len(mixtures), mixtures[0], mixtures.__getitem__)

    @classmethod
    def from_weights(cls, model: Model, mixture: PolicyWeights) -> Self:
        """From pairs that are known to be valid."""
        policy = cls.__new__(cls)
        policy.model, policy.pair_weights = model, mixture
        return policy

    @classmethod
    def from_steps(
        cls,
        model: Model,
        horizon: int,
        first: PolicyWeights,
        mixture_at: Callable[[int], PolicyWeights],
    ) -> Self:
        """From valid pairs that are looked up, or worked out, when their step is asked for."""
        policy = cls.from_weights(model, first)
        policy.horizon, policy._mixture_at = horizon, mixture_at
        return policy

    def at(self, step: int) -> "Policy":
        """What is done at one step, counted from 0."""
        if self.horizon is None:
            return self
        if not 0 <= step < self.horizon:
            raise ModelError(
                f"This policy covers steps 0 to {self.horizon - 1}, not step {step}. "
                "Solve for a longer horizon."
            )
        return Policy.from_weights(_model_at(self.model, step), self._weights_at(step))

    def _weights_at(self, step: int) -> PolicyWeights:
        return self._mixture_at(step) if step and self.horizon else self.pair_weights

    def stacked(self, steps: int) -> PolicyWeights:
        """The first steps end to end. For a model by step, the pairs are those of its stack."""
        self.at(steps - 1)  # refuses a policy that ends too soon
        offsets, pairs, weights = zip(*map(self._weights_at, range(steps)), strict=True)
        ends, taken = np.array(offsets), np.concatenate(pairs)
        if isinstance(self.model, ByStep):
            taken = taken + np.repeat(self.model.first_pairs[:steps], ends[:, -1])
        return PolicyWeights.of(offsets_from(np.diff(ends).ravel()), taken, np.concatenate(weights))

    @property
    def is_deterministic(self) -> bool:
        return self.pair_weights.is_deterministic

    def __getitem__(self, state: Any) -> Any:
        """The action's name; a dict of probabilities if it is random; None in a terminal state."""
        weights = self.probabilities(state)
        return weights if len(weights) > 1 else next(iter(weights), None)

    def probabilities(self, state: Any) -> dict[Any, float]:
        """The actions that may be taken in a state, with their probabilities."""
        position = self.model.index(state)
        used = slice(*self.pair_weights.offsets[position : position + 2])
        actions = self.model.action_of_pair[self.pair_weights.pairs[used]].tolist()
        return {
            self.model.actions[action]: weight
            for action, weight in zip(
                actions, self.pair_weights.weights[used].tolist(), strict=True
            )
            if action != NO_ACTION
        }

    def to_dict(self) -> dict[Any, Any]:
        """What indexing gives, for every state."""
        names: Any = [*self.model.actions, None]  # NO_ACTION is the last
        entries = [names[at] for at in self.model.action_of_pair[self.pair_weights.pairs].tolist()]
        if not self.is_deterministic:
            weights = zip(entries, self.pair_weights.weights.tolist(), strict=True)
            sizes = np.diff(self.pair_weights.offsets).tolist()
            entries = [dict(islice(weights, n)) if n > 1 else next(weights)[0] for n in sizes]
        return dict(zip(self.model.states, entries, strict=True))

    def to_array(self) -> Indices | Floats:
        """Each state's action by position, -1 where terminal; if random, as `to_matrix`."""
        if self.is_deterministic:
            return self.model.action_of_pair[self.pair_weights.pairs]
        return self.to_matrix()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """As `to_array`. NumPy would otherwise iterate, and list the states."""
        return np.asarray(self.to_array(), dtype)

    def to_matrix(self) -> Floats:
        """Probabilities [state, action]. The rows of terminal states are zero."""
        actions = self.model.action_of_pair[self.pair_weights.pairs]
        acting = actions != NO_ACTION
        matrix = np.zeros((len(self.model.states), len(self.model.actions)))
        states = row_indices(self.pair_weights.offsets)
        matrix[states[acting], actions[acting]] = self.pair_weights.weights[acting]
        return matrix

    def __iter__(self) -> Iterator[Any]:
        return iter(self.model.states)

    def __len__(self) -> int:
        return len(self.model.states)

    def __contains__(self, state: object) -> bool:
        return state in self.model.states

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (
            self.model,
            self.pair_weights,
            self.horizon,
            vars(self).get("_mixture_at"),
        )

    def items(self) -> Iterable[tuple[Any, Any]]:
        return self.to_dict().items()

    def keys(self) -> Sequence[Any]:
        return self.model.states

    def _repr_html_(self) -> str:
        first = "" if self.horizon is None else f", at the first of {self.horizon:,} steps"
        rows = ({"state": state, "action": self[state]} for state in self)
        return notebook_table(f"Policy for {len(self):,} states{first}", rows)

    def __repr__(self) -> str:
        shown = [f"{state!r}: {self[state]!r}" for state in self.model.states[:8]]
        more = f",{and_more(len(self), 8)} states" if len(self) > 8 else ""
        steps = "" if self.horizon is None else f" over {self.horizon:,} steps, first"
        return f"<Policy{steps} {{{', '.join(shown)}{more}}}>"


def _model_at(model: Model, step: int) -> Model:
    return model.at(step) if isinstance(model, ByStep) else model


def _have_the_same_pairs(one: Model, other: Model) -> bool:
    if isinstance(one, ByStep) and isinstance(other, ByStep):
        return one.stack is other.stack and one.origin == other.origin
    return one.pairs is other.pairs


def _carried_over(model: Model, source: Policy, otherwise: Any, step: int) -> PolicyWeights:
    return Policy(model, source.at(step), otherwise).pair_weights


def _unpickled(model: Model, first: PolicyWeights, horizon: int | None, mixture_at: Any) -> Policy:
    first = PolicyWeights.of(*first)  # pickling makes arrays writeable
    if horizon is None:
        return Policy.from_weights(model, first)
    return Policy.from_steps(model, horizon, first, mixture_at)


def _read_frame(given: Any, model: Model, otherwise: Any = None) -> Any:
    """What a frame with an action column holds. Anything else is left as it is."""
    titles = {str(title).strip().casefold() for title in getattr(given, "columns", ())}
    if "action" not in titles or "action" in model.actions:
        return given
    from markovkit.models.build.from_table.policy import table_choices

    found = table_choices(given, model)
    return found if isinstance(found, Choices) else Policy.by_step(model, found, otherwise)


def _read(given: Any, model: Model, states: Any) -> Choices:
    if isinstance(given, Policy):
        return choices_of_mixture(given.model, given.pair_weights, model)
    return read_choices(given, model, states)
