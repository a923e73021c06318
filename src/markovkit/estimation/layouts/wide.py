"""A table with a row for each episode, and a column for each time."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.layouts.cells import as_weights, counted_rows, numbers_or_none, states_in
from markovkit.estimation.layouts.columns import (
    account_for,
    find,
    find_all,
    is_identity,
    note_unused,
    spare,
    titles_of,
)
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.row_order import note_uneven_gaps
from markovkit.estimation.layouts.sequences import log_of_sequences
from markovkit.estimation.layouts.unused import is_tabulation, refuse_counts
from markovkit.estimation.log import Log
from markovkit.numerics.arrays import Floats
from markovkit.tables.dates import MONTH, ordered
from markovkit.tables.header import title_key
from markovkit.tables.numbers import CellFault
from markovkit.tables.table import Table
from markovkit.tables.times import is_time

_NUMBER = re.compile(r"[0-9]+")
_MONTH = re.compile(rf"(?<![a-z])({MONTH})(?![a-z])", re.IGNORECASE)
_BACKWARDS = re.compile(r"(?:^|[\W_]|^t)-[0-9]|lag|ago|before|prior", re.IGNORECASE)
_LIST_THEM = "List the columns in order of time with wide=[...] (--wave, once for each)"


def read_wide(table: Table, reading: Reading, columns: list[int]) -> Log:
    table, counts = wide_rows(table, reading, columns, "States")
    states, codes = states_in(table, reading, *columns)
    lengths = np.full(len(table), len(columns))
    time = np.tile(np.arange(len(columns), dtype=np.int32), len(table))
    cells = np.column_stack(codes).ravel()
    weights = as_weights(None if counts is None else np.repeat(counts, len(columns)), reading)
    return log_of_sequences(states, cells, lengths, reading, time=time, **weights)


def wide_rows(
    table: Table, reading: Reading, columns: list[int], kind: str
) -> tuple[Table, Floats | None]:
    """The rows that happened, and how often. `kind` is what the columns hold."""
    keywords = ("wide", "episode", "count", "weight", "ignore", "sheet")
    reading.allow(keywords, "a table with a row per episode")
    if len(columns) < 2:
        raise ModelError(f"{table.source}: a wide log needs two columns of states or more.")
    counted = find(table, reading, "weight" if reading.named("weight") else "count")
    episode = find_all(table, reading, "episode")
    unused = spare(table, reading, [*columns, counted, *episode])
    episode += [at for at in unused if is_identity(table, at)]
    unused = [at for at in unused if at not in episode]
    counts = None
    if counted is None:
        refuse_counts(table, reading, unused, is_tabulation(table, columns, unused, 1))
    else:
        table, (counts,) = counted_rows(table, counted)
    note_unused(
        table, reading, unused, f"The {kind.lower()} are read from {titles_of(table, columns)}."
    )
    if (times := _times(table, columns)) is not None:
        note_uneven_gaps(np.abs(np.diff(times)), "the columns' titles", table, reading)
    uses = {kind: columns, "Episode": episode, "Count": [] if counted is None else [counted]}
    account_for(table, reading, "an episode each", uses)
    return table, counts


def wide_columns(table: Table, reading: Reading) -> list[int]:
    """Those that were named, or else a numbered series such as time1, time2. In order of time."""
    asked = reading.layout.get("wide")
    if isinstance(asked, str):
        raise ModelError(f"wide= is True or a list of columns, not {asked!r}.")
    if asked is not None and asked is not True:
        return list(map(table.position, reading.named("wide")))
    used = [at for role in ("episode", "count", "weight") for at in find_all(table, reading, role)]
    free = spare(table, reading, used)
    free = [at for at in free if title_key(table.titles[at]) not in ("", "unnamed0")]
    if asked:
        _refuse_without_header(table, free)
    by_stem = defaultdict(list)
    for at, title in enumerate(table.titles):
        # A wave that nobody answered is still a wave.
        if _NUMBER.search(title) and (at in free or table.blank(at).all()):
            by_stem[title_key(_NUMBER.sub("", _MONTH.sub("", title)))].append(at)
    series = [columns for columns in by_stem.values() if len(columns) > 1]
    if len(series) > 1 and asked:
        raise ModelError(
            f"{table.source} has several series of columns, which start with "
            f"{titles_of(table, [columns[0] for columns in series])}. {_LIST_THEM}."
        )
    if len(series) == 1:
        rest = [at for at in free if at not in series[0]]
        if not asked:
            _refuse_head_counts(table, series[0], rest)
        if not (strays := _holding_states(table, series[0], rest)):
            return _in_order_of_time(table, series[0])
        if not asked or any(numbers_or_none(table, at) is not None for at in strays):
            title = table.titles[strays[0]]
            raise ModelError(
                f"{table.source}: {title!r} holds the same states as "
                f"{titles_of(table, series[0])}, but its place among them is unknown. "
                f"{_LIST_THEM}. If it is not one of them, pass {reading.ignoring(title)}."
            )
        return sorted(series[0] + strays)
    if not asked:
        return []
    empty = [at for at, title in enumerate(table.titles) if title and table.blank(at).all()]
    columns = [at for at in sorted({*free, *empty}) if not is_identity(table, at)]
    return columns[1:] if len(columns) > 2 and _names_the_rows(table, columns) else columns


def _values(table: Table, column: int) -> set[str]:
    return set(table.column(column).head(10_000).drop_nulls().unique().cast(pl.String))


def _holding_states(table: Table, waves: list[int], columns: list[int]) -> list[int]:
    """Those of `columns` that hold nothing but what the waves hold."""
    states = set().union(*(_values(table, at) for at in waves)) if columns else set()
    return [at for at in columns if _values(table, at) <= states and not is_identity(table, at)]


def _names_the_rows(table: Table, columns: list[int]) -> bool:
    """Whether the first column has another value on each row, and none that the others have."""
    first, *later = (_values(table, at) for at in columns)
    return len(first) == min(len(table), 10_000) > 1 and all(map(first.isdisjoint, later))


def _refuse_without_header(table: Table, columns: list[int]) -> None:
    cells = set().union(*(_values(table, at) for at in columns))
    words = [table.titles[at] for at in columns if not table.titles[at].isdecimal()]
    if 2 * len(cells.intersection(words)) >= len(set(words)) > 0:
        raise ModelError(
            f"{table.source} seems to have no header: its first row is {table.listing()}. Put a "
            "line above it that titles any id 'id', and the other columns t1, t2 and so on."
        )


def _refuse_head_counts(table: Table, columns: list[int], rest: list[int]) -> None:
    """A row for each period and a column for each state, which is a wide log turned round."""
    numbers = [numbers_or_none(table, at) for at in columns]
    if len(table) < 2 or any(each is None for each in numbers):
        return
    cells = np.array(numbers, np.float64)
    sums, is_varied = cells.sum(axis=0), 2 * len(np.unique(cells)) > cells.size
    by_period = any(is_time(table, at) and table.column(at).is_unique().all() for at in rest)
    if is_varied and (by_period or np.allclose(sums, sums[0], 1e-3)):
        raise ModelError(
            f"{table.source}: {titles_of(table, columns)} seem to count the heads in each state, "
            "which does not show who moved where. Give a row for each subject, or the columns "
            "from, to and count. If the numbers are states, pass wide=True (--wide)."
        )


def _times(table: Table, columns: list[int]) -> NDArray[Any] | None:
    """What each title says of its time: a date, or its one number, less than 0 for "lag 3"."""
    titles = [table.titles[at] for at in columns]
    numbers = [_NUMBER.findall(title) for title in titles]
    if {*map(len, numbers)} != {1} or any(map(_MONTH.search, titles)):
        with suppress(CellFault):
            return ordered(pl.Series(titles), None).to_physical().to_numpy()
        is_sortable = all(len(found) > 1 and len(found[0]) == 4 for found in numbers)
        return np.array([12 * int(f[0]) + int(f[1]) for f in numbers]) if is_sortable else None
    signs = np.array([-1 if _BACKWARDS.search(title) else 1 for title in titles])
    times = np.array([float(found[0]) for found in numbers])
    # In "wave-1, wave-2" the dash is no minus.
    is_dashed = (signs < 0).all() and (np.diff(times) > 0).all() and "-" in titles[0]
    return times if is_dashed else signs * times


def _in_order_of_time(table: Table, columns: list[int]) -> list[int]:
    """Titles such as 2024-01, time10 or Jul 2003 say their order. Others stand as they are."""
    if (times := _times(table, columns)) is None:
        return columns
    comes_round = len(times) > 2 and (np.diff(times) < 0).sum() == 1 and times[-1] < times[0]
    if len(set(times)) < len(times) or comes_round:
        raise ModelError(
            f"{table.source}: the numbers in the titles {titles_of(table, columns)} repeat or come "
            f"round, so their order is unknown. {_LIST_THEM}, or number the titles."
        )
    return [columns[at] for at in np.argsort(times)]
