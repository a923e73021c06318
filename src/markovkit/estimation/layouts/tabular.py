"""Tell a long table from a wide one and from one of paths."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.layouts.cells import amounts_in
from markovkit.estimation.layouts.columns import (
    TITLES,
    find,
    find_all,
    ignored,
    is_identity,
    others,
)
from markovkit.estimation.layouts.endings import flag_columns
from markovkit.estimation.layouts.long import read_long
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.paths import USUAL_ENDINGS, read_paths
from markovkit.estimation.layouts.roles import not_a_log
from markovkit.estimation.layouts.wide import read_wide, wide_columns
from markovkit.estimation.log import Log
from markovkit.models.observed import times_going_back
from markovkit.tables.files import read_table
from markovkit.tables.table import FOOTNOTE, TOTAL, Table, without_footer
from markovkit.tables.times import is_time

_INDEX = "time index"
_NUMBER = re.compile(r"-*[0-9]+([.,][0-9]+)?")


def table_of(source: Any, reading: Reading) -> Table:
    """The rows that hold data."""
    layout = reading.layout
    expected = [title for titles in (*TITLES.values(), *USUAL_ENDINGS.values()) for title in titles]
    expected += [title for role in (*TITLES, "bins") for title in reading.named(role)]
    source = _with_time_index(source, reading)
    table = read_table(source, expected=expected, sheet=layout.get("sheet"), is_long=True)
    table, skipped = without_footer(table, FOOTNOTE)
    if skipped:
        reading.note(skipped)
    if not len(table):
        raise ModelError(f"{table.source} has no rows below its header. Give a row for each step.")
    return _without_totals(table, reading)


def _with_time_index(source: Any, reading: Reading) -> Any:
    """An index that a table would drop becomes a column, if its times bear on the order."""
    columns = source.values() if isinstance(source, Mapping) else [source]
    indexed = next((column for column in columns if hasattr(column, "iloc")), None)
    if indexed is None or _INDEX in source or (indexed is source and any(source.index.names)):
        return source
    if _INDEX not in reading.named("sort_by"):
        layout = reading.layout
        if layout.get("sort_by") is not None or layout.get("time") or layout.get("wide"):
            return source
        if indexed.index.nlevels > 1 or not times_going_back(indexed):
            return source
    if indexed is source:
        return source.rename_axis([_INDEX, *source.index.names[1:]])
    return {_INDEX: indexed.index.to_series(), **source}


def read_tabular(source: Any, reading: Reading) -> Log:
    table, layout = table_of(source, reading), reading.layout
    if layout.get("wide"):
        return read_wide(table, reading, wide_columns(table, reading))
    if is_square(table):
        raise not_a_log(table)
    if state := [] if layout.get("path") else find_all(table, reading, "state"):
        return read_long(table, reading, state)
    if layout.get("bins") and not layout.get("path"):
        return read_long(table, reading, [])
    if (path := find(table, reading, "path")) is not None:
        return read_paths(table, reading, path)
    if layout.get("wide") is None and (columns := wide_columns(table, reading)):
        return read_wide(table, reading, columns)
    only = only_candidate(table, reading)
    if table.column(only).head(100).cast(str).str.contains(" > ", literal=True).any():
        return read_paths(table, reading, only)
    return read_long(table, reading, [only])


def is_square(table: Table) -> bool:
    """Whether the states down the edge are the titles of the other columns."""
    if not 1 < len(table) < len(table.titles) or is_identity(table, 0):
        return False
    edge = set(table.column(0).cast(str))
    return len(edge) == len(table) and edge <= set(table.titles[1:])


def _without_totals(table: Table, reading: Reading) -> Table:
    """`total` may be a state, so a last row of that name is skipped only if it holds the sums."""
    first, last = table.column(0), len(table) - 1
    if not (TOTAL.fullmatch(str(first[-1])) and (first == first[-1]).sum() == 1):
        return table
    if not _ends_in_sums(table, reading):
        problem = f"{first[-1]!r} seems to head a row of totals."
        raise table.fault(last, f"{problem} Remove it, or rename it if it is data.")
    reading.note(f"{table.place(last)}: skipped a row of totals. Rename it if it is data.")
    return table.head(last)


def _ends_in_sums(table: Table, reading: Reading) -> bool:
    filled = [at for at in others(table, [0]) if table.column(at)[-1] is not None]
    # Episodes and times are not added up, though 1, 2, 3 would look so.
    keys = [at for role in ("episode", "sort_by", "time") for at in find_all(table, reading, role)]
    if len(table) < 3 or any(at in keys or is_identity(table, at) for at in filled):
        return False
    try:
        amounts = [amounts_in(table, at) for at in filled]
    except ModelError:  # text is no sum
        return False
    stated, sums = [each[-1] for each in amounts], [np.nansum(each[:-1]) for each in amounts]
    return any(stated) and np.allclose(stated, sums, rtol=1e-9, atol=0)


def only_candidate(table: Table, reading: Reading, kind: str = "state") -> int:
    """The one column that can hold the states, or the observations."""
    flags = ("terminated", "truncated")
    used = [at for role in TITLES if role not in flags for at in find_all(table, reading, role)]
    used += [at for role in flags for at, _ in flag_columns(table, reading, role)]
    left = others(table, used + ignored(table, reading))
    if len(table.titles) > 1:
        left = [at for at in left if table.titles[at]]
        left = [at for at in left if not (is_identity(table, at) or is_time(table, at))]
    if len(left) != 1:
        raise ModelError(
            f"{table.source} has no column {kind!r}; its columns are {table.listing()}. Name the "
            f"one that holds the {kind}s with {kind}= (--{kind}), or the paths with path= "
            "(--path). If each row is an episode, pass wide=True (--wide)."
        )
    title = table.titles[left[0]]
    if (table.column(left[0]).cast(str) == title).any() or _NUMBER.fullmatch(title):
        raise ModelError(
            f"{table.source} seems to have no header: it starts with the {kind} {title!r}. "
            f"Put a line above it that titles that column {kind!r}."
        )
    return left[0]
