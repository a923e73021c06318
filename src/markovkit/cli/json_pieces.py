"""The pieces from which the commands stream their JSON."""

import json
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import numpy as np
import orjson

from markovkit.numerics.arrays import Floats
from markovkit.planning.solution import Estimate

_ROWS_AT_ONCE = 4096


def opening(head: dict[str, Any], key: str) -> bytes:
    """An object with these entries, left open for the value of one more key."""
    return _dumps(head)[:-1] + b"," + _dumps(key) + b":"


def array(count: int, rows: Callable[[int, int], list[Any]]) -> Iterator[bytes]:
    """An array of `count` rows, at least one, of which `rows(begin, end)` makes a few at a time."""
    for begin in range(0, count, _ROWS_AT_ONCE):
        yield b"," if begin else b"["
        yield _dumps(rows(begin, begin + _ROWS_AT_ONCE))[1:-1]
    yield b"]"


def estimate(found: Estimate | None) -> dict[str, float | str] | None:
    return None if found is None else dict(zip(found._fields, map(_number, found), strict=True))


def numbers(values: Floats) -> list[Any]:
    """JSON has no infinities, so they become strings."""
    plain: list[Any] = values.tolist()
    return plain if np.isfinite(values).all() else [*map(_number, plain)]


def _number(number: float) -> float | str:
    return float(number) if isfinite(number) else str(number)


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # a name past 64 bits, or a named tuple
        return json.dumps(value, separators=(",", ":")).encode()
