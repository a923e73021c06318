"""A table of paths such as "ad > search > shop", with a count for each way of ending."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.log import Log
from markovkit.estimation.reading.cells import counted_rows, states_in
from markovkit.estimation.reading.columns import find, is_identity, note_unused, others
from markovkit.estimation.reading.layout import Reading
from markovkit.estimation.reading.sequences import log_of_sequences
from markovkit.models.names import Names
from markovkit.numerics.arrays import (
    Indices,
    Integers,
    Offsets,
    group_of_each,
    members,
    offsets_from,
)
from markovkit.tables.table import Table

USUAL_ENDINGS = {
    "conversion": ("total_conversions", "conversions"),
    "null": ("total_null", "total_nulls", "nulls"),
}
_ARROW = r"\s*(?:-+>|=>|>+|\u2192)\s*"


def read_paths(table: Table, reading: Reading, path: int) -> Log:
    reading.allow(("path", "endings", "count", "episode", "sheet"), "a table of paths")
    endings = _endings(table, reading)
    count = None if endings else find(table, reading, "count")
    unused = others(table, [path, count, find(table, reading, "episode"), *endings.values()])
    remedy = "If one counts the paths, name it with count= or endings= (--count, --endings)."
    note_unused(table, reading, [at for at in unused if not is_identity(table, at)], remedy)
    table.require(path, "Give a path on every row, or remove the row.")
    counted = [*endings.values()] if count is None else [count]
    counts: Integers = np.ones((1, len(table)), np.int64)
    if counted:
        table, counts = counted_rows(table, *counted)
    states, codes, first = _split(table, reading, path)

    ending, row = np.nonzero(counts)
    items, first = members(first, row)
    codes, lengths = codes[items], np.diff(first) + bool(endings)
    if clash := [name for name in endings if name in states]:
        raise ModelError(
            f"{table.source}: {clash[0]!r} is both an ending and a state on a path. "
            "Name the endings otherwise, as in endings={'won': COLUMN} (--endings won=COLUMN)."
        )
    if endings:
        codes = np.insert(codes, first[1:], len(states) + ending)
    weight = np.repeat(counts[ending, row], lengths) if counted else None
    log = log_of_sequences(Names([*states, *endings]), codes, lengths, reading, weight=weight)
    return replace(log, terminal=np.arange(len(log.states)) >= len(states))


def _endings(table: Table, reading: Reading) -> dict[Any, int]:
    """The column that counts each ending."""
    given = reading.layout.get("endings")
    if given and reading.layout.get("count"):
        raise ModelError("endings= already counts the paths. Leave out count=.")
    if given is None and not reading.layout.get("count"):
        found = {name: table.find(*titles) for name, titles in USUAL_ENDINGS.items()}
        usual = {name: at for name, at in found.items() if at is not None}
        return usual if len(usual) == len(found) else {}
    if not isinstance(given, Mapping):
        given = {title: title for title in ([given] if isinstance(given, str) else given or ())}
    return {name: table.position(str(title)) for name, title in given.items()}


def _split(table: Table, reading: Reading, path: int) -> tuple[Names, Indices, Offsets]:
    parts = table.column(path).cast(pl.String).str.replace_all(_ARROW, ">").str.split(">")
    first = offsets_from(parts.list.len().to_numpy())
    cells = parts.explode(empty_as_null=False)
    if (empty := cells == "").any():
        row = int(group_of_each(first)[empty.arg_true()[0]])
        raise table.fault(row, "this path has a '>' with no state on one side. Mend the path.")
    lines = np.repeat(np.asarray(table.lines), np.diff(first))
    visits = Table(cells.to_frame("0"), (table.titles[path],), table.source, lines, table.separator)
    states, (codes,) = states_in(visits, reading, 0, missing=())
    return states, codes, first
