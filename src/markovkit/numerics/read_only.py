"""Results whose arrays cannot be written to, so that what was worked out from them stays true."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")


def read_only(item: Any) -> Any:
    """An array as a view that cannot be written to, and likewise the arrays in a tuple."""
    if isinstance(item, np.ndarray) and item.flags.writeable:
        item = item.view()
        item.setflags(write=False)
    elif isinstance(item, tuple) and any(isinstance(part, np.ndarray | tuple) for part in item):
        return tuple.__new__(type(item), map(read_only, item))
    elif type(item).__name__ == "csr_array":  # by name, since SciPy is slow to import
        item.data = read_only(item.data)
    return item


def owned(item: Any) -> Any:
    """A copy of an array that is a view of other memory. Anything else is left as it is."""
    return item.copy() if isinstance(item, np.ndarray) and not item.flags.owndata else item


def made(kind: type[Item], fields: dict[str, Any]) -> Item:
    """A frozen dataclass without its slow `__init__`. Fields left out have their defaults."""
    item = object.__new__(kind)
    object.__setattr__(item, "__dict__", fields)
    return item


def changed(item: Item, **fields: Any) -> Item:
    """A quick `dataclasses.replace`. It checks nothing, and keeps what the item has cached."""
    return made(type(item), item.__dict__ | fields)


class ReadOnly:
    """A class that is no dataclass calls `__post_init__` itself."""

    def __post_init__(self) -> None:
        self.__setstate__(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickling and copying thaw arrays."""
        vars(self).update({name: read_only(item) for name, item in state.items()})


def kept(find: Callable[[Any], Item]) -> "cached_property[Item]":
    """A `cached_property` that is read-only too."""
    return cached_property(wraps(find)(lambda result: read_only(find(result))))
