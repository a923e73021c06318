"""Which columns, and which levels of a pandas index, hold times."""

import re
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.tables.dates import MONTH
from markovkit.tables.frames import read_frame
from markovkit.tables.header import has_word
from markovkit.tables.table import Table

TIME_WORDS = (
    "^t$|time|timestamp|datetime|date|day|week|month|quarter|year|period|wave|step|timestep|seq"
)
_DATES = (
    r"(\w{3,9},? )?[0-9]{1,4}([-/. ])\w{1,9}\3[0-9]{2,4}",
    r"[12][0-9]{3}(-[01][0-9]|-Q[1-4]|-W[0-5][0-9]|年.+)|(Q[1-4] |[01]?[0-9]/)[12][0-9]{3}",
    rf"[0-9]{{0,2}}({MONTH})[-. ]?([0-9]{{1,2}}, )?[0-9]{{2,4}}",
)
_DATE = re.compile(rf"({'|'.join(_DATES)})([ T].*)?", re.IGNORECASE)
_PACKED_DATE = r"^(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])?$"


def is_date(table: Table, column: int) -> bool:
    cells = table.column(column)
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    first = cells.head(1000).drop_nulls().head(5)
    return len(first) > 0 and all(map(_DATE.fullmatch, first))


def is_time(table: Table, column: int) -> bool:
    if has_word(table.titles[column], TIME_WORDS) or table.column(column).dtype.is_temporal():
        return True
    return is_date(table, column) or is_packed_date(table, column)


def is_packed_date(table: Table, column: int) -> bool:
    """Whether its numbers are all like 202412 or 20241231."""
    if table.column(column).dtype.is_temporal():
        return False
    is_packed = table.column(column).head(1000).cast(pl.String).str.contains(_PACKED_DATE)
    return is_packed.all(ignore_nulls=False) is True


def falling_times(index: Any) -> tuple[NDArray[Any], bool] | None:
    """The times in a pandas index, if they ever go back, and whether they settle the rows' order.

    Numbers do not, since they may come round as months do; nor does one level among several.
    """
    for level in map(index.get_level_values, range(index.nlevels)):
        table = read_frame(level.dropna().to_frame(index=False, name=level.name or "index"))
        is_clock = level.dtype.kind == "m" or is_date(table, 0) or is_packed_date(table, 0)
        if not (len(table) and (is_clock or is_time(table, 0))):
            continue
        try:
            times = table.sort_key(0)
        except ModelError:  # only its title is a time's
            continue
        if (times[1:] < times[:-1]).any():
            return times, is_clock and index.nlevels == 1 and len(np.unique(times)) == len(index)
    return None
