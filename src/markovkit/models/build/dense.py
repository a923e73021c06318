"""Short cuts for plain arrays that need no repair, since draws build models by the thousand.

They give the fields that `assemble` would, or else None. It is left to `assemble` to name a fault.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.build.assembly import NONE_FORBIDDEN, NamingOptions, annotations
from markovkit.models.build.coerce import as_floats
from markovkit.models.build.draft import NO_ACTION, no_actions
from markovkit.models.build.packer import Packer
from markovkit.models.build.validation import are_usable
from markovkit.models.names import Names, renamed
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Indices, Integers, Offsets, frozen, paged
from markovkit.numerics.jit import kernel
from markovkit.numerics.pairs import Pairs

_MOST_STATES = 64
_MOST_REMEMBERED = 10_000  # pairs of a layout
_KEYWORDS = {"states", "start", "discount", "costs"}
_NAMES = {str, int}  # which equal nothing of another type here, and so can key a cache


def is_plain(given: Any) -> bool:
    """Whether it has no labels to be matched, and no mask."""
    return type(given) in (np.ndarray, list, tuple)


def named_rewards(rewards: Any, options: NamingOptions) -> dict[str, Any]:
    if type(rewards) is dict:
        return rewards
    return {} if rewards is None else {"cost" if options.get("costs") else "reward": rewards}


def small_fields(transitions: Any, rewards: Any, options: NamingOptions) -> dict[str, Any] | None:
    """Of a chain or a reward process."""
    named = named_rewards(rewards, options)
    if not (options.keys() <= _KEYWORDS and all(map(is_plain, (transitions, *named.values())))):
        return None
    if not named and rewards is not None:
        return None
    try:
        matrix, read = as_floats(transitions, ""), {}
        if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1] <= _MOST_STATES:
            return None
        found = named_and_annotated(len(matrix), options)
        for name, given in named.items():
            amounts = as_floats(given, "")
            if not is_reward_name(name, found["states"]):
                return None
            if amounts.shape == matrix.shape:
                read[name] = Reward(of_outcome=frozen(amounts[matrix != 0], np.float64))
            elif amounts.shape == matrix.shape[:1]:
                read[name] = Reward(frozen(amounts.copy(), np.float64))
            else:
                return None
    except ModelError:
        return None
    packer = Packer(len(matrix), matrix.size)
    packer.add_dense(matrix)
    fields = sound_fields(packer, len(matrix), no_actions(), read, options)
    return fields and fields | found


def is_reward_name(name: Any, states: Names) -> bool:
    return type(name) is str and name not in states and not name.startswith("\0")


def named_and_annotated(count: int, options: NamingOptions) -> dict[str, Any]:
    """The fields `states`, `discount`, `start` and `labels`. The usual ones are remembered."""
    given: Any = options
    names, discount, start, labels = map(given.get, ("states", "discount", "start", "labels"))
    if count <= _MOST_STATES and labels is None and (discount is None or type(discount) is float):
        listed = () if names is None else names if type(names) in (list, tuple) else [None]
        if {*map(type, listed)} <= _NAMES and (start is None or type(start) in _NAMES):
            return _remembered(count, None if names is None else (*names,), discount, start, None)
    return _annotated(count, names, discount, start, labels)


def _annotated(count: int, names: Any, discount: Any, start: Any, labels: Any) -> dict[str, Any]:
    states = Names(range(count)) if names is None else renamed(names, "state", count)
    return annotations(states, discount, start, labels) | {"states": states}


_remembered = lru_cache(maxsize=32)(_annotated)


def sound_fields(
    packer: Packer,
    count: int,
    actions: Names,
    rewards: Mapping[str, Reward],
    options: NamingOptions,
    row_of_pair: Integers | None = None,
) -> dict[str, Any] | None:
    """Of `count` states that allow every action. The arrays are kept, and the rewards frozen."""
    if options.get("terminal") is not None or options.get("allowed") is not None:
        return None
    parts = (part for reward in rewards.values() for part in reward.parts().values())
    if not (packer.are_stochastic and all(map(are_usable, parts))):
        return None
    rows = packer.rows()
    stored = frozen(rows[0], np.int64), frozen(rows[1], np.int32), frozen(rows[2], np.float64)
    is_small = count * (len(actions) + 1) <= _MOST_REMEMBERED
    first_pair, own, taken = (_small_layout if is_small else _layout)(count, len(actions))
    return {
        "pairs": Pairs(
            first_pair, own if row_of_pair is None else frozen(row_of_pair, np.int32), *stored
        ),
        "action_of_pair": taken,
        "actions": actions,
        "rewards": rewards,
        "costs": bool(options.get("costs")),
        "forbidden": NONE_FORBIDDEN,
    }


def _layout(count: int, n_actions: int) -> tuple[Offsets, Indices, Indices]:
    size = count * max(n_actions, 1)
    first_pair, own, taken = (
        paged(count + 1, np.int64),
        paged(size, np.int32),
        paged(size, np.int32),
    )
    _count_up(first_pair, own, max(n_actions, 1))
    taken.reshape(count, -1)[:] = np.arange(n_actions) if n_actions else NO_ACTION
    return frozen(first_pair, np.int64), frozen(own, np.int32), frozen(taken, np.int32)


_small_layout = lru_cache(maxsize=8)(_layout)


@kernel
def _count_up(first_pair: Offsets, pairs: Indices, each: int) -> None:
    for state in range(len(first_pair)):
        first_pair[state] = state * each
    for pair in range(len(pairs)):
        pairs[pair] = pair
