"""A table with a row for each episode, and a column for each time."""

import re
from collections import defaultdict

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.log import Log
from markovkit.estimation.reading.cells import counted_rows, states_in
from markovkit.estimation.reading.columns import find, is_identity, note_unused, others, titles_of
from markovkit.estimation.reading.layout import Reading
from markovkit.estimation.reading.ordering import note_uneven_gaps
from markovkit.estimation.reading.sequences import log_of_sequences
from markovkit.tables.header import title_key
from markovkit.tables.table import Table

_NUMBER = re.compile(r"[0-9]+")


def wide_columns(table: Table, reading: Reading) -> list[int]:
    """Those that were named, or else a numbered series such as time1, time2. In order of time."""
    asked = reading.layout.get("wide")
    if isinstance(asked, str):
        raise ModelError(f"wide= is True or a list of columns, not {asked!r}.")
    if asked is not None and asked is not True:
        return [table.position(str(title)) for title in asked]
    free = others(table, [find(table, reading, role) for role in ("episode", "count")])
    free = [at for at in free if title_key(table.titles[at]) not in ("", "unnamed0")]
    by_stem = defaultdict(list)
    for at in free:
        if _NUMBER.search(table.titles[at]):
            by_stem[title_key(_NUMBER.sub("", table.titles[at]))].append(at)
    series = [columns for columns in by_stem.values() if len(columns) > 1]
    if len(series) == 1:
        return _in_order_of_time(table, series[0])
    if series and asked:
        raise ModelError(
            f"{table.source} has several series of columns, which start with "
            f"{titles_of(table, [columns[0] for columns in series])}. List one with wide=."
        )
    return [at for at in free if not is_identity(table, at)] if asked else []


def read_wide(table: Table, reading: Reading, columns: list[int]) -> Log:
    reading.allow(("wide", "episode", "count", "sheet"), "a table with a row per episode")
    if len(columns) < 2:
        raise ModelError(f"{table.source}: a wide log needs two columns of states or more.")
    count = find(table, reading, "count")
    unused = others(table, [*columns, count, find(table, reading, "episode")])
    unused = [at for at in unused if not is_identity(table, at)]
    note_unused(table, reading, unused, f"The states are read from {titles_of(table, columns)}.")
    if (times := _times(table, columns)) is not None:
        note_uneven_gaps(np.abs(np.diff(times)), "the columns' numbers", table, reading)
    weight = None
    if count is not None:
        table, (counts,) = counted_rows(table, count)
        weight = np.repeat(counts, len(columns))
    states, codes = states_in(table, reading, *columns)
    lengths = np.full(len(table), len(columns))
    time = np.tile(np.arange(len(columns), dtype=np.int32), len(table))
    cells = np.column_stack(codes).ravel()
    return log_of_sequences(states, cells, lengths, reading, weight=weight, time=time)


def _times(table: Table, columns: list[int]) -> list[float] | None:
    """The number in each title, if each has just one."""
    numbers = [_NUMBER.findall(table.titles[at]) for at in columns]
    return [float(found[0]) for found in numbers] if {*map(len, numbers)} == {1} else None


def _in_order_of_time(table: Table, columns: list[int]) -> list[int]:
    """Titles such as 2024-01 or time10 say their order. Others stand as they are."""
    numbers = [_NUMBER.findall(table.titles[at]) for at in columns]
    if not all(len(found) == 1 or len(found[0]) == 4 for found in numbers):
        return columns
    keys = [tuple(map(float, found)) for found in numbers]
    if len(set(keys)) < len(keys):
        raise ModelError(
            f"{table.source}: the numbers in the titles {titles_of(table, columns)} repeat. "
            "Give the table a header that numbers its columns in order of time."
        )
    return [at for _, at in sorted(zip(keys, columns, strict=True))]
