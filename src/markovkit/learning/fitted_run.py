"""Fitted Q iteration on a log, a model or an environment: gathering the steps, and the result."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import count, islice
from math import isfinite
from typing import Any, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np

from markovkit.checks import checked_count, checked_discount, checked_steps, checks_keywords
from markovkit.errors import ModelError, note
from markovkit.learning.fitted_q import Batch, FittedQ, QFunction, iterate
from markovkit.models.build.from_gymnasium import time_limit
from markovkit.models.model import Model
from markovkit.models.names import Names, plain
from markovkit.models.policy import Policy
from markovkit.models.pomdp import refuse_hidden
from markovkit.numerics.arrays import Floats, Mask
from markovkit.simulation.process import check_memory, key_of
from markovkit.simulation.returns import horizon_for

_STEPS, _DISCOUNT, _BLOCK = 20_000, 0.99, 1024
_ALWAYS = ("discount", "progress", "features")

P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)


class FittedOptions(TypedDict, total=False):
    """Those of `learn`, and from `reward` on those of `fit`."""

    discount: float | None
    features: Callable[[Any], Any] | None
    progress: Callable[[int], None] | None
    episode_steps: int | None
    episodes: None  # known, so as to be refused by name
    reward: Any
    state: Any
    next_state: Any
    action: Any
    cost: Any
    episode: Any
    sort_by: Any
    terminated: Any
    truncated: Any
    ended_before: Any
    ignore: Any
    sheet: str | None


@dataclass(frozen=True, eq=False, repr=False)
class FittedAgent:
    """Takes the allowed action of the best fitted value. It is a function of the state, too."""

    actions: Names
    _q: QFunction
    _encode: Callable[[Any], Any]
    _width: int
    _sign: float

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        inputs = _numbers(self._encode, observation, self._width)[None]
        return self.actions[int(self._q.greedy(inputs, _allowed(self.actions, info)[None])[0])]

    __call__ = act

    def action_values(self, observation: Any) -> dict[Any, float]:
        """The estimate for each action that was ever tried."""
        inputs = _numbers(self._encode, observation, self._width)[None]
        values = self._sign * self._q(inputs, _allowed(self.actions, None)[None])[0]
        return {a: q for a, q in zip(self.actions, values.tolist(), strict=True) if isfinite(q)}

    def __repr__(self) -> str:
        return f"<FittedAgent: {self._width:,} inputs, {len(self.actions):,} actions>"


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What `FittedQ` has learned. Its values are estimates, without bounds."""

    policy: Any  # a Policy on a model, and otherwise a FittedAgent
    steps: int
    changes: Floats  # the largest in any target, after each iteration
    q: Floats | None = None  # on a model: [state, action], laid out as that of a Solution
    reading: str | None = None  # of a log: what each column was taken for

    def action_values(self, state: Any) -> dict[Any, float]:
        """The estimate for each action that was ever tried, and on a model is allowed here."""
        if self.q is None:
            return dict(self.policy.action_values(state))
        model = self.policy.model
        values = self.q[model.index(state)].tolist()
        return {a: q for a, q in zip(model.actions, values, strict=True) if isfinite(q)}

    def __repr__(self) -> str:
        return f"<Fitted Q from {self.steps:,} steps, in {len(self.changes):,} iterations>"


class _Learn(Protocol[P, T_co]):
    @overload
    def __call__(
        self,
        model_or_env: Any,
        learner: FittedQ,
        steps: int | None = None,
        seed: Any = None,
        **options: Unpack[FittedOptions],
    ) -> Fitted: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


def serves_fitted_q(learn: Callable[P, T_co]) -> _Learn[P, T_co]:
    """`FittedQ` has keywords, defaults and a result of its own, so `learn` hands it over whole."""

    @wraps(learn)
    def either(*args: Any, **kwargs: Any) -> Any:
        learner = args[1] if len(args) > 1 else kwargs.get("learner")
        return (_learn if isinstance(learner, FittedQ) else learn)(*args, **kwargs)

    return cast("_Learn[P, T_co]", either)


@checks_keywords
def _learn(
    model_or_env: Any,
    learner: FittedQ,
    steps: int | None = None,
    seed: Any = None,
    **options: Unpack[FittedOptions],
) -> Fitted:
    from gymnasium import Env

    from markovkit.estimation.layouts.detect import as_table

    refuse_hidden(source := model_or_env, "Learning")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not callable(given.get("features", plain)):
        raise ModelError("FittedQ takes a plain function as features=. Give one, or leave it out.")
    rng = np.random.default_rng(key_of(seed))
    if isinstance(source, Model | Env):
        steps = checked_steps(_STEPS if steps is None else steps, "steps=", least=1)
        return _by_interaction(source, learner, steps, rng, given)
    if (table := as_table(source)) is None:
        raise ModelError(
            "FittedQ learns on a model, in a single Gymnasium environment, or from a log in a "
            f"data frame or a file. Give one of those, not {source!r:.60}."
        )
    given |= {} if steps is None else {"steps": steps}
    given |= {} if learner.rounds == 1 else {"rounds": learner.rounds}
    return _from_log(table, learner, rng, given)


def _allow(options: Mapping[str, Any], kind: str, *keywords: str) -> None:
    if unserved := sorted(options.keys() - {*_ALWAYS, *keywords}):
        raise ModelError(f"FittedQ takes no {unserved[0]}= for {kind}. Leave it out.")


def _from_log(
    table: Any, learner: FittedQ, rng: np.random.Generator, options: dict[str, Any]
) -> Fitted:
    from markovkit.learning.fitted_log import read_batch  # only tables need Polars

    _allow(options, "a log", *FittedOptions.__annotations__.keys() - {"episode_steps", "episodes"})
    discount = _discount(options, None, "A log")
    layout = {name: value for name, value in options.items() if name not in _ALWAYS}
    batch, log, titles, reading = read_batch(table, layout, discount)
    encode = partial(_from_columns, titles, options.get("features"))
    if "features" in options:
        width = len(_numbers(encode, batch.inputs[0], None))
        batch = batch._replace(inputs=np.array([_numbers(encode, x, width) for x in batch.inputs]))
    q, changes = _fit(learner, batch, discount, rng, options)
    agent = FittedAgent(log.actions, q, encode, batch.inputs.shape[1], -1.0 if log.costs else 1.0)
    return Fitted(agent, len(batch.reward), changes, reading=reading)


def _by_interaction(
    source: Any, learner: FittedQ, steps: int, rng: np.random.Generator, options: dict[str, Any]
) -> Fitted:
    from gymnasium import spaces

    from markovkit.simulation.environment import model_behind, to_env

    if isinstance(env := source, Model):
        _allow(options, "a model", "episode_steps", "reward")
        if not source.actions:
            raise ModelError("FittedQ finds a policy, so it needs a model with actions.")
        if source.discount is None and "discount" not in options:
            raise ModelError("The model has no discount. Give discount=, such as 0.99.")
        env = to_env(source, reward=options.get("reward"))
    else:
        _allow(options, "an environment", "episode_steps")
    if not isinstance(space := env.action_space, spaces.Discrete):
        raise ModelError(
            f"FittedQ needs Discrete actions, not {space!r:.60}. Wrap the environment, as with "
            "gymnasium.wrappers.DiscretizeAction."
        )
    model = model_behind(env) if space is env.unwrapped.action_space else None
    discount = _discount(options, None if model is None else model.discount, "An environment")
    limit = time_limit(env) or max(100, horizon_for(1e-3, min(discount, _DISCOUNT)))
    limit = checked_count(options.get("episode_steps", limit), "episode_steps=")
    encode = options.get("features", partial(spaces.flatten, env.observation_space))
    if model is not None:
        encode = _encoder_of(model.states, options.get("features")) or encode
    actions = Names(range(int(space.start), int(space.start + space.n)), "action")
    gatherer = _Gatherer(env, encode, actions, steps, learner.exploration, rng)
    stream, rounds = gatherer.steps(limit), min(int(learner.rounds), steps)
    for part in range(1, rounds + 1):
        for step in islice(stream, steps * part // rounds - len(gatherer.taken)):
            gatherer.taken.append(step)
            if "progress" in options:
                options["progress"](len(gatherer.taken))
        batch = gatherer.batch()
        q, changes = _fit(learner, batch, discount, rng, options)
        gatherer.q = q
    if model is not None:
        policy, table = _tabulated(model, q, encode, batch.inputs.shape[1], env.unwrapped.reward)
        return Fitted(policy, steps, changes, table)
    return Fitted(FittedAgent(actions, q, encode, batch.inputs.shape[1], 1.0), steps, changes)


def _discount(options: Mapping[str, Any], own: float | None, kind: str) -> float:
    if (discount := options.get("discount", own)) is None:
        note(f"{kind} has no discount, so {_DISCOUNT} is used. Set it with discount=.")
    return checked_discount(_DISCOUNT if discount is None else discount)


def _fit(
    learner: FittedQ,
    batch: Batch,
    discount: float,
    rng: np.random.Generator,
    options: Mapping[str, Any],
) -> tuple[QFunction, Floats]:
    if np.ptp(batch.reward) == 0 and (batch.reward[0] == 0 or batch.next_state.min() >= 0):
        note(
            f"All {len(batch.reward):,} steps earned {batch.reward[0] + 0.0:g}, and nothing in "
            "them tells one action from another. Give more steps, or say where episodes ended."
        )
    report = partial(options.get("progress", lambda _: None), len(batch.reward))
    q, changes = iterate(learner, batch, discount, int(rng.integers(2**31)), report)
    return q, np.array(changes)


@dataclass
class _Gatherer:
    """Acts at random until it has a `q`. States that look alike share a row, to predict once."""

    env: Any
    encode: Callable[[Any], Any]
    actions: Names
    total: int
    exploration: float
    rng: np.random.Generator
    q: QFunction | None = None
    taken: list[tuple[int, int, float, int]] = field(default_factory=list)
    _seen: list[tuple[Floats, Mask]] = field(default_factory=list)
    _rows: dict[bytes, int] = field(default_factory=dict)

    def steps(self, limit: int) -> Iterator[tuple[int, int, float, int]]:
        for episode in count():
            state = self._row(
                *self.env.reset(seed=None if episode else int(self.rng.integers(2**63)))
            )
            for _ in range(limit):
                action = self._choose(*self._seen[state])
                seen, reward, terminated, truncated, info = self.env.step(self.actions[action])
                if not isfinite(reward):
                    raise ModelError(f"The environment paid {reward}. Make rewards finite.")
                after = -1 if terminated else self._row(seen, info)
                yield state, action, float(reward), after
                if terminated or truncated:
                    break
                state = after

    def batch(self) -> Batch:
        return Batch(
            *(
                np.array(column)
                for rows in (self._seen, self.taken)
                for column in zip(*rows, strict=True)
            )
        )

    def _choose(self, inputs: Floats, allowed: Mask) -> int:
        if self.q is not None and self.rng.random() >= self.exploration:
            return int(self.q.greedy(inputs[None], allowed[None])[0])
        choices = allowed.nonzero()[0]
        return int(choices[self.rng.integers(len(choices))])

    def _row(self, observation: Any, info: Mapping[str, Any]) -> int:
        inputs = _numbers(self.encode, observation, len(self._seen[0][0]) if self._seen else None)
        if not self._seen:
            what = f"{self.total:,} steps of {len(inputs):,} numbers each"
            remedy = "Take fewer steps, or describe a state in fewer numbers with features=."
            check_memory(self.total * (32 * len(inputs) + 500), what, remedy)
        allowed = _allowed(self.actions, info)
        row = self._rows.setdefault(inputs.tobytes() + allowed.tobytes(), len(self._seen))
        if row == len(self._seen):
            self._seen.append((inputs, allowed))
        return row


def _encoder_of(states: Names, features: Any) -> Callable[[int], Any] | None:
    """From a state's position. None if the names are no numbers, and so to be one-hot."""
    if features is not None:
        return lambda position: features(states[position])
    if not states.are_positions:
        with suppress(ValueError):  # tuples of several lengths
            if (numbers := np.array(list(states))).dtype.kind in "biuf":
                return lambda position: numbers[position]
    return None


def _tabulated(
    model: Model, q: QFunction, encode: Callable[[int], Any], width: int, reward: Any
) -> tuple[Policy, Floats]:
    shape = len(model.states), len(model.actions)
    allowed, table = np.zeros(shape, np.bool_), np.empty(shape)
    allowed[model.pairs.state_of_pair(), model.action_of_pair] = True
    live = np.flatnonzero(~model.terminal)
    for rows in np.array_split(live, len(live) // _BLOCK + 1):
        inputs = [_numbers(encode, at, width) for at in rows.tolist()]
        table[rows] = q(np.reshape(inputs, (-1, width)), allowed[rows])
    table[model.terminal] = 0.0
    chosen = np.where(np.isfinite(table).any(axis=1), table.argmax(axis=1), allowed.argmax(axis=1))
    table *= -1.0 if model.costs else 1.0
    if reward.of_state is not None:
        table[model.terminal] = reward.of_state[model.terminal, None]
    return Policy(model, chosen), table


def _from_columns(titles: tuple[str, ...], features: Any, state: Any) -> Any:
    """A log's state is given by title, or in the order of its columns."""
    if hasattr(state, "keys"):
        state = [state[title] for title in titles if title in state]
    if np.size(state) != len(titles):
        raise ModelError(f"A state has a number for each of {list(titles)}. Give them all.")
    return state if features is None else features(np.ravel(state))


def _numbers(encode: Callable[[Any], Any], observation: Any, width: int | None) -> Floats:
    encoded = encode(observation)
    with suppress(TypeError, ValueError):
        numbers = np.array(encoded, np.float64).ravel()
        if len(numbers) == (width or len(numbers)) > 0 and np.isfinite(numbers).all():
            return numbers
    raise ModelError(
        f"The state {observation!r:.60} comes to {encoded!r:.60}, but the regressor needs "
        f"{width or 'some'} finite numbers. Mend the state, or give features= that makes them."
    )


def _allowed(actions: Names, info: Mapping[str, Any] | None) -> Mask:
    """A mask goes by position in the action space, in which a log's actions may leave gaps."""
    mask = None if info is None else info.get("action_mask")
    if mask is None or not all(isinstance(action, int) for action in actions):
        return np.ones(len(actions), np.bool_)
    allowed = np.array(mask, np.bool_)
    if allowed.shape != (len(actions),):
        allowed = np.isin(list(actions), np.flatnonzero(allowed))
    if not allowed.any():
        raise ModelError(
            f"The action_mask {mask!r:.60} allows none of the actions {actions}. It must allow one "
            "unless the episode terminates."
        )
    return allowed
