"""The three kinds of model, and their constructors."""

from collections.abc import Callable, Iterable
from typing import Any, Self, Unpack

from markovkit.models.assembly import CommonOptions, NamingOptions, Options, assemble
from markovkit.models.exploration import MAX_STATES, explore
from markovkit.models.following import followed
from markovkit.models.gymnasium import gymnasium_draft
from markovkit.models.keywords import checks_keywords
from markovkit.models.matrices import action_matrices_draft, cube_draft, pairs_draft, square_draft
from markovkit.models.model import Model
from markovkit.models.policy import Policy


class Chain(Model):
    """A Markov chain, from dense or sparse transitions [state, next state].

    See `Model` for the keywords.
    """

    @checks_keywords
    def __init__(self, transitions: Any, **options: Unpack[NamingOptions]) -> None:
        super().__init__(**assemble(square_draft(transitions, None, options), **options))


class MRP(Model):
    """A Markov reward process: a chain with rewards [state] or [state, next state].

    Rewards may also be a mapping from states to numbers, or from names to several rewards.
    See `Model` for the keywords.
    """

    @checks_keywords
    def __init__(self, transitions: Any, rewards: Any, **options: Unpack[NamingOptions]) -> None:
        draft = square_draft(transitions, rewards, options)
        super().__init__(**assemble(draft, **options))


class MDP(Model):
    """A Markov decision process, from transitions [state, action, next state].

    Rewards are [state], [state, action] or [state, action, next state], a mapping from states to
    numbers, or a mapping from names to several rewards. A reward of -inf (or a cost of +inf) rules
    its action out. See `Model` for the keywords.
    """

    @checks_keywords
    def __init__(
        self, transitions: Any, rewards: Any = None, **options: Unpack[NamingOptions]
    ) -> None:
        super().__init__(**assemble(cube_draft(transitions, rewards, options), **options))

    @classmethod
    @checks_keywords
    def from_action_matrices(
        cls, matrices: Any, rewards: Any = None, **options: Unpack[NamingOptions]
    ) -> Self:
        """From a list, or a mapping by action name, of matrices [state, next state].

        Rewards are [state], [state, action], or a list with a matrix for each action.
        """
        draft = action_matrices_draft(matrices, rewards, options)
        return cls.from_draft(draft, **options)

    @classmethod
    @checks_keywords
    def from_pairs(
        cls,
        transitions: Any,
        rewards: Any,
        state_of_pair: Any,
        action_of_pair: Any = None,
        **options: Unpack[NamingOptions],
    ) -> Self:
        """From a row [pair, next state] for each state-action pair, in any order.

        Rewards are [pair] or [pair, next state]. Without `action_of_pair`, the actions of each
        state are numbered in the order of its rows.
        """
        draft = pairs_draft(transitions, rewards, state_of_pair, action_of_pair, options)
        return cls.from_draft(draft, **options)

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
        completed: Options = {**options, "start": start}
        draft = explore(actions, outcomes, max_states, completed)
        return cls.from_draft(draft, **completed)

    @classmethod
    @checks_keywords
    def from_gymnasium(cls, env: Any, **options: Unpack[NamingOptions]) -> Self:
        """From an environment that lists its transitions in `P`, as the toy-text ones do.

        A state that is only ever entered as the episode ends becomes terminal. Other endings lead
        to an added state "end". The environment's time limit is not part of the model.
        """
        draft, ends, start = gymnasium_draft(env, needs_start=options.get("start") is None)
        if options.get("start") is None:
            options["start"] = start
        more_ends, options["terminal"] = options.get("terminal"), ends
        model = cls.from_draft(draft, **options)
        return model if more_ends is None else model.replace(terminal=more_ends)

    def follow(self, policy: Any) -> MRP:
        """The reward process that results from a policy, given as anything that `Policy` takes."""
        return MRP.from_fields(followed(Policy(self, policy)))
