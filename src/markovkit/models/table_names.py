"""The order of the names in a table, and what the keywords say about them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.names import Names, listing
from markovkit.models.selection import select_states
from markovkit.numerics.arrays import Indices, Mask
from markovkit.tables.coding import Coded


def arranged(coded: Coded, kind: str, options: Mapping[str, Any]) -> tuple[Names, list[Indices]]:
    """In the order of `states=` or `actions=`, else of their numbers, else of appearance."""
    found = coded.names
    are_numbered = isinstance(found, range) or (
        all(type(name) is int for name in found) and set(found) == set(range(len(found)))
    )
    given = options.get(f"{kind}s")
    if given is None and (isinstance(found, range) or not are_numbered):
        return Names(found, kind), coded.codes
    names = Names.checked(range(len(found)) if given is None else given, kind)
    if given is not None and all(name in names for name in found):
        positions = [names.index(name) for name in found]
    elif are_numbered and len(names) == len(found):
        positions = list(found)
    else:
        raise ModelError(
            f"{kind}s= lacks {listing([name for name in found if name not in names])}. "
            f"List all the table's {kind}s, in the order that you want."
        )
    new_codes = np.array([*positions, -1], np.int32)
    return names, [new_codes[codes] for codes in coded.codes]


def named_ends(states: Names, options: Mapping[str, Any]) -> Mask:
    """The states that `terminal=` picks."""
    if (terminal := options.get("terminal")) is None:
        return np.zeros(len(states), np.bool_)
    given = options.get("labels") or {}
    labels = {name: select_states(which, states, {}) for name, which in given.items()}
    return select_states(terminal, states, labels)
