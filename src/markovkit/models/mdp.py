"""Markov chains, reward processes and decision processes, and their constructors."""

from collections.abc import Callable, Iterable
from typing import Any, Self, Unpack, cast

import numpy as np

from markovkit.checks import checks_keywords
from markovkit.errors import ModelError
from markovkit.models.build.assembly import CommonOptions, ModelOptions, NamingOptions, assemble
from markovkit.models.build.dense import small_fields
from markovkit.models.build.draft import NO_ACTION, in_use, no_actions
from markovkit.models.build.from_arrays import (
    action_matrices_draft,
    cube_draft,
    pairs_draft,
    square_draft,
)
from markovkit.models.build.from_blocks.driver import built_from_blocks
from markovkit.models.build.from_function import MAX_STATES, explore
from markovkit.models.build.from_gymnasium import gymnasium_draft
from markovkit.models.build.from_steps import Stack, stack_from_items
from markovkit.models.build.timing import check_declared
from markovkit.models.by_step import ByStep
from markovkit.models.model import Model
from markovkit.models.names import Space
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import frozen, gather_ranges
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import RowDistribution
from markovkit.numerics.policy_weights import induced_chain


class _FromTable(Model):
    @classmethod
    @checks_keywords
    def from_table(
        cls, frame: Any, *, by_step: bool = False, **options: Unpack[NamingOptions]
    ) -> Self:
        """From a pandas or Polars data frame with a row per transition, or a square one.

        The columns are `state`, `action`, `next_state`, `probability`, and `reward` or `cost`.
        `lower` and `upper` in place of `probability` give a model with intervals.
        With `by_step`, a `step` column says which step each row belongs to, counted from 0.
        """
        from markovkit.models.build.from_table.read import table_draft

        kind = cls._kind()
        if by_step:
            from markovkit.models.build.from_step_table import stack_from_table

            return cast(Self, changing(stack_from_table(frame, options, {kind: KINDS[kind]})))
        draft = table_draft(frame, options, kind)
        return cls._from_draft(draft, **options)

    @classmethod
    def _kind(cls) -> str:
        return next(name for name, base in KINDS.items() if issubclass(cls, base))


class _WithoutActions(_FromTable):
    @classmethod
    @checks_keywords
    def from_function(
        cls,
        start: Any,
        outcomes: Callable[[Any], Iterable[tuple[Any, ...]]],
        *,
        max_states: int = MAX_STATES,
        **options: Unpack[CommonOptions],
    ) -> Self:
        """From the states that `start` can lead to.

        `outcomes(state)` yields `(probability, next_state)`, and for a reward process a reward or
        a dict of named ones as a third item. With `rates=True` the first item is a rate, and the
        reward is paid at the jump. `terminal` and each label may be a function of the state.
        """
        completed: ModelOptions = {**options, "start": start}
        draft = explore([None], outcomes, max_states, completed, cls._kind())
        return cls._from_draft(draft, **completed)


def _square_fields(transitions: Any, rewards: Any, options: NamingOptions) -> dict[str, Any]:
    return small_fields(transitions, rewards, options) or assemble(
        square_draft(transitions, rewards, options), **options
    )


class Chain(_WithoutActions):
    """A Markov chain, from dense or sparse transitions [state, next state].

    See `Model` for the keywords.
    """

    @checks_keywords
    def __init__(self, transitions: Any, **options: Unpack[NamingOptions]) -> None:
        self._fill(_square_fields(transitions, None, options))

    @classmethod
    @checks_keywords
    def by_step(
        cls, transitions: Any, steps: int | None = None, **options: Unpack[NamingOptions]
    ) -> ByStep:
        """A chain that changes with the step. See `MDP.by_step`."""
        return changing(stack_from_items(Chain, False, transitions, None, steps, options))


class MRP(_WithoutActions):
    """A Markov reward process: a chain with rewards [state] or [state, next state].

    Rewards may also be a mapping from states to numbers, or from names to several rewards.
    See `Model` for the keywords.
    """

    @checks_keywords
    def __init__(self, transitions: Any, rewards: Any, **options: Unpack[NamingOptions]) -> None:
        self._fill(_square_fields(transitions, rewards, options))

    @classmethod
    @checks_keywords
    def by_step(
        cls,
        transitions: Any,
        rewards: Any,
        steps: int | None = None,
        **options: Unpack[NamingOptions],
    ) -> ByStep:
        """A reward process that changes with the step. See `MDP.by_step`."""
        if rewards is None:
            raise ModelError("A reward process needs rewards. Give some, or use Chain.by_step.")
        return changing(stack_from_items(MRP, False, transitions, rewards, steps, options))


class MDP(_FromTable):
    """A Markov decision process, from transitions [state, action, next state].

    Rewards are [state], [state, action] or [state, action, next state], a mapping from states to
    numbers, or a mapping from names to several rewards. A reward of -inf (or a cost of +inf) rules
    its action out. See `Model` for the keywords.
    """

    @checks_keywords
    def __init__(
        self, transitions: Any, rewards: Any = None, **options: Unpack[NamingOptions]
    ) -> None:
        self._fill(assemble(cube_draft(transitions, rewards, options), **options))

    @classmethod
    @checks_keywords
    def by_step(
        cls,
        transitions: Any,
        rewards: Any = None,
        steps: int | None = None,
        **options: Unpack[NamingOptions],
    ) -> ByStep:
        """A process that changes with the step, as with age or the season.

        `transitions` and `rewards` are each a sequence, or a function of the step. Item t is
        whatever the plain constructor takes, and governs the move from step t to t + 1. Rewards may
        also map names to such sequences or functions. `steps` is needed if all are functions.
        """
        return changing(stack_from_items(MDP, True, transitions, rewards, steps, options))

    @classmethod
    @checks_keywords
    def from_action_matrices(
        cls, matrices: Any, rewards: Any = None, **options: Unpack[NamingOptions]
    ) -> Self:
        """From a list, or a mapping by action name, of matrices [state, next state].

        Rewards are [state], [state, action], or a list with a matrix for each action.
        """
        draft = action_matrices_draft(matrices, rewards, options)
        return cls._from_draft(draft, **options)

    @classmethod
    @checks_keywords
    def from_pairs(
        cls,
        transitions: Any,
        rewards: Any,
        state_of_pair: Any,
        action_of_pair: Any = None,
        *,
        row_of_pair: Any = None,
        **options: Unpack[NamingOptions],
    ) -> Self:
        """From a row [pair, next state] for each state-action pair, in any order.

        Rewards are [pair] or [pair, next state]. Without `action_of_pair`, the actions of each
        state are numbered in the order of its rows.

        With `row_of_pair`, pair k has the outcomes of row `row_of_pair[k]`, which is stored once
        however many pairs use it. Rewards are then [pair] or [row, next state].
        """
        draft = pairs_draft(
            transitions, rewards, state_of_pair, action_of_pair, row_of_pair, options
        )
        return cls._from_draft(draft, **options)

    @classmethod
    @checks_keywords
    def from_function(
        cls,
        start: Any,
        actions: Callable[[Any], Iterable[Any]] | Iterable[Any],
        outcomes: Callable[[Any, Any], Iterable[tuple[Any, Any, Any]]],
        *,
        max_states: int = MAX_STATES,
        **options: Unpack[CommonOptions],
    ) -> Self:
        """From the states that `start` can lead to.

        `actions(state)` lists what may be done, and `outcomes(state, action)` yields
        `(probability, next_state, reward)`, where the reward may be a dict of named ones.
        `terminal` and each label may be a function of the state.
        """
        completed: ModelOptions = {**options, "start": start}
        draft = explore(actions, outcomes, max_states, completed)
        return cls._from_draft(draft, **completed)

    @classmethod
    @checks_keywords
    def from_blocks(
        cls,
        states: int | range | Space,
        actions: int | Iterable[Any],
        outcomes: Callable[..., Any],
        *,
        decide: Callable[[Any, Any], Any] | None = None,
        post_states: int | range | Space | None = None,
        mean_rewards: bool = False,
        communicator: Any = None,
        **options: Unpack[ModelOptions],
    ) -> Self:
        """From NumPy functions that answer for many states at once.

        `outcomes(state, action)` returns `(probability, next_state, reward)`, or yields several.
        `state` has the shape (n, 1, 1) and `action` (1, m, 1); for a `Space` each is a tuple of
        such arrays. The answers broadcast to [state, action, outcome]. `allowed` may be a function
        of the same arguments, and `terminal`, `start` and each label one of the state.

        With `decide(state, action)`, which returns `(post_state, reward)`, the outcomes are
        `outcomes(post_state)` and are stored once for all the pairs that lead there.
        `post_states` are the states themselves unless given.

        `mean_rewards=True` stores only each pair's expected reward, so that all outcomes with one
        next state merge. Values stay the same, but simulated rewards are those means.

        With an mpi4py `communicator`, every rank makes this call and builds only its own rows.
        """
        with (comm := RowDistribution(communicator)).collective_errors():
            given = states, actions, outcomes, post_states, decide, bool(mean_rewards)
            return cls._from_fields(built_from_blocks(*given, comm, options))

    @classmethod
    @checks_keywords
    def from_gymnasium(cls, env: Any, **options: Unpack[NamingOptions]) -> Self:
        """From an environment that lists its transitions in `P`, as the toy-text ones do.

        A state that is only ever entered as the episode ends becomes terminal. Other endings lead
        to an added state "end". The environment's time limit is not part of the model, and a
        wrapper that may change its steps is refused.
        """
        check_declared(options, False, "An environment")
        draft, ends, start = gymnasium_draft(env, needs_start=options.get("start") is None)
        if options.get("start") is None:
            options["start"] = start
        more_ends, options["terminal"] = options.get("terminal"), ends
        model = cls._from_draft(draft, **options)
        return model if more_ends is None else model.replace(terminal=more_ends)

    def follow(self, policy: Any) -> MRP:
        """The reward process that results from a policy, given as anything that `Policy` takes."""
        self._require_all_rows()
        return MRP._from_fields(induced_mrp(Policy(self, policy)))


KINDS: dict[str, type[Model]] = {"Chain": Chain, "MRP": MRP, "MDP": MDP}  # by `Draft.kind`


class ChainByStep(ByStep, Chain):
    """What `Chain.by_step` gives."""


class MRPByStep(ByStep, MRP):
    """What `MRP.by_step` gives."""


class MDPByStep(ByStep, MDP):
    """What `MDP.by_step` gives."""


def changing(stack: Stack) -> ByStep:
    """The model that a stack and its annotations stand for."""
    kinds: dict[type[Model], type[ByStep]] = {Chain: ChainByStep, MRP: MRPByStep, MDP: MDPByStep}
    return kinds[type(stack[0])].of(*stack)


def induced_mrp(policy: Policy) -> dict[str, Any]:
    """The fields of the reward process that a policy induces. Each outcome keeps its reward."""
    if policy.horizon is not None:
        raise ModelError(
            "This policy changes with the step, so no one reward process describes it. "
            "Follow policy.at(step), or evaluate the whole policy under mk.Horizon."
        )
    model, mixture = policy.model, policy.pair_weights
    if not mixture.is_deterministic:
        model._require_steps("Following a random policy")
        model._require_chances("Following a random policy")
    if mixture.is_deterministic and model.pairs.shares_rows:
        chosen = model.pairs.select(mixture.pairs)
        used, rows = in_use(chosen.row_of_pair, chosen.n_rows)
        outcomes, offsets = gather_ranges(chosen.first_outcome, used)
        kept = chosen.targets[outcomes], chosen.probabilities[outcomes]
        pairs = Pairs.of(offsets, *kept, row_of_pair=rows, shift_of_pair=chosen.shift_of_pair)
    else:
        pairs = induced_chain(model.pairs, mixture)
        outcomes, offsets = model.pairs.outcomes_of(mixture.pairs)

    def induced(reward: Reward) -> Reward:
        taken = reward.take(mixture.pairs, outcomes)
        if taken.of_pair is None or mixture.is_deterministic:
            return taken
        by_action = np.repeat(taken.of_pair, np.diff(offsets))
        by_outcome = by_action if taken.of_outcome is None else by_action + taken.of_outcome
        return Reward(taken.of_state, None, by_outcome)

    return model._fields() | {
        "pairs": pairs,
        "actions": no_actions(),
        "forbidden": None,
        **model._numbers_of(mixture.pairs, outcomes),
        "action_of_pair": frozen(np.full(len(model.states), NO_ACTION), np.int32),
        "rewards": {name: induced(reward).frozen() for name, reward in model.rewards.items()},
    }
