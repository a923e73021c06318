"""Gymnasium's discrete spaces as names, and a model that stands in for an environment."""

from itertools import product
from math import prod
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.mdp import MDP
from markovkit.models.model import Model
from markovkit.models.names import Names
from markovkit.numerics.arrays import frozen
from markovkit.numerics.pairs import Pairs

_MOST_PAIRS = 50_000_000
_DISCRETE = "Discrete, MultiDiscrete, MultiBinary or a Tuple of them"


def stand_in(env: Any) -> MDP:
    """A model with the environment's observations and actions, in which nothing moves.

    Where they are positions in a model, they get its names.
    """
    remedy = "Give features=mk.TileCoding() (--tilings 16) to learn without a table."
    count, actions = size_of(env.observation_space), action_names(env)
    if count is None:
        raise ModelError(
            f"The observations of this environment are {env.observation_space!r:.60}, but a table "
            f"needs {_DISCRETE}. {remedy}"
        )
    if count * len(actions) > _MOST_PAIRS:
        raise ModelError(
            f"The environment has {count:,} observations and {len(actions):,} actions, and a table "
            f"holds at most {_MOST_PAIRS:,} pairs. {remedy}"
        )
    source = source_of(env)
    return still_model(source.states if source else observations_of(env), actions)


def action_names(env: Any) -> Names:
    if (size_of(env.action_space) or _MOST_PAIRS) >= _MOST_PAIRS:
        raise ModelError(
            f"The actions of this environment are {env.action_space!r:.60}, but a learner needs "
            f"{_DISCRETE}, with under {_MOST_PAIRS:,} in all. Wrap it, as with "
            "gymnasium.wrappers.DiscretizeAction(env, bins=5)."
        )
    source = source_of(env)
    return (source and source.actions) or Names(_members(env.action_space), "action")


def actions_of(env: Any) -> list[Any]:
    """In the form that `step` takes."""
    return [_as_member(env.action_space, name) for name in _members(env.action_space)]


def still_model(names: Names, actions: Names) -> MDP:
    count, width = len(names), len(actions)
    states, edges = np.arange(count, dtype=np.int32), np.arange(count + 1)
    rows = np.repeat(states, width)
    pairs = Pairs.of(edges, states, np.ones(count), first_pair=edges * width, row_of_pair=rows)
    fields = {
        "pairs": pairs,
        "action_of_pair": frozen(np.tile(np.arange(width, dtype=np.int32), count), np.int32),
        "states": names,
        "actions": actions,
    }
    empty: dict[str, Any] = {"rewards": {}, "labels": {}, "discount": None, "start": None}
    return MDP._from_fields(fields | empty | {"costs": False})


def source_of(env: Any) -> Model | None:
    """The model from which `to_env` made it, unless a wrapper has changed a space."""
    from markovkit.simulation.environment import model_behind

    return model_behind(env) if env.action_space is env.unwrapped.action_space else None


def observations_of(env: Any) -> Names:
    return Names(_members(env.observation_space), "observation")


def _as_member(space: Any, name: Any) -> Any:
    """A name in the form that `step` takes."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return tuple(map(_as_member, space, name))
    return name if isinstance(space, spaces.Discrete) else np.array(name, space.dtype)


def parts_of(space: Any) -> list[Any] | None:
    from gymnasium import spaces

    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if isinstance(space, spaces.MultiDiscrete):
        return [space[(at,)] for at in range(len(space.start))]
    return list(space) if isinstance(space, spaces.Tuple) else None


def size_of(space: Any) -> int | None:
    """None unless the space is discrete."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return int(space.n)
    sizes = [size_of(part) or 0 for part in parts_of(space) or []]
    return prod(sizes or [0]) or None


def _members(space: Any) -> Any:
    if (parts := parts_of(space)) is None:
        return range(int(space.start), int(space.start + space.n))
    return [member for member in product(*map(_members, parts))]  # noqa: C416 (list() ignores Ctrl-C)
