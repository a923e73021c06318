"""The values in a file that `markovkit solve --out` wrote, for a warm start."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.models.names import Names, plain
from markovkit.models.space import Space
from markovkit.numerics.arrays import Floats, Integers
from markovkit.tables.reading import read_table
from markovkit.tables.table import Table


def read_values(path: Path, states: Names) -> Floats:
    """States that the model lacks are passed over, and those that the file lacks get 0."""
    read = _from_json if path.suffix.lower() == ".json" else _from_table
    positions, numbers = read(path.expanduser(), states)
    if not (known := positions >= 0).any():
        raise ModelError(
            f"{path} names none of the model's states, which are {states}. "
            "Give what --out wrote for this model, or for one like it."
        )
    values = np.zeros(len(states))
    values[positions[known]] = numbers[known]
    return values


def _from_json(path: Path, states: Names) -> tuple[Integers, Floats]:
    try:
        rows = json.loads(path.read_bytes())["states"]
        names, values = [plain(row["state"]) for row in rows], [float(row["value"]) for row in rows]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ModelError(
            f"{path} is not JSON as markovkit solve writes it ({type(error).__name__}: {error}). "
            "Give a table with the columns state and value."
        ) from None
    return _positions(names, states), np.array(values)


def _from_table(path: Path, states: Names) -> tuple[Integers, Floats]:
    table = read_table(path, expected=("state", "value"))
    table.require("state", "Name the state.")
    table.require("value", "Give its value, or leave the row out.")
    [values] = table.numbers("value")
    if isinstance(states, Space):
        return _positions_in_space(table, states), values
    [codes], names = table.names("state")
    return (codes if states == names else _positions(names, states)[codes]), values


def _positions(names: Iterable[object], states: Names) -> Integers:
    found = map(states.find, names)
    return np.fromiter((-1 if at is None else at for at in found), np.int64)


def _positions_in_space(table: Table, space: Space) -> Integers:
    integers = " *, *".join(["(-?[0-9]+)"] * len(space.shape))
    parts = table.column("state").cast(pl.String).str.extract_groups(rf"^\( *{integers}[ ,]*\)$")
    return space.to_numbers(*(x.cast(pl.Float64).to_numpy() for x in parts.struct.unnest()))
