"""Numbers, dates and times as keys to sort rows by."""

import re
from typing import Any

import polars as pl
from numpy.typing import NDArray

from markovkit.tables.faults import CellFault, refuse
from markovkit.tables.numbers import parse_numbers

_DAYS = [
    "%Y-%m-%d",
    *("%d-%m-%y", "%m-%d-%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y"),
]
_TIMES = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S-%p", "%I:%M-%p"]
_NUMBER = re.compile(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?")
_DOTTED_DAY = re.compile(r"[0-9]+\.[0-9]{1,2}\.[0-9]+")
_TIME_ZONE = re.compile(r":[0-9.]+ ?(Z|UTC|[-+][0-9]{2}:?[0-9]{0,2})$")
_UNKNOWN = "is not a number or a date like the first row's. Write dates as 2024-12-31 23:59:00."


def sort_key(column: pl.Series, separator: str | None) -> NDArray[Any]:
    """For a column without empty cells."""
    if column.dtype != pl.String:
        return column.to_physical().to_numpy()
    if not (integers := column.cast(pl.Int64, strict=False)).has_nulls():
        return integers.to_numpy()  # nanoseconds since 1970 do not fit a float
    if _NUMBER.fullmatch(column[0]) and not _DOTTED_DAY.fullmatch(column[0]):
        return parse_numbers([column], separator)[0]
    return _moments(column).to_physical().to_numpy()


def _moments(column: pl.Series) -> pl.Series:
    if _TIME_ZONE.search(column[0]):
        text = column.str.replace(r" ?(Z|UTC)$", "+00:00").str.replace(" ", "T")
        zoned = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False)
        refuse(zoned.is_null(), _UNKNOWN)
        return zoned
    text = _in_one_style(column)
    days = [day for day in _DAYS if not _parse_day(text.head(1), day).has_nulls()]
    readings = [_parse_day(text, day) for day in days]
    if not readings:
        raise CellFault(0, _UNKNOWN)
    best = min(readings, key=pl.Series.null_count)
    refuse(best.is_null(), _UNKNOWN)
    for reading in readings:
        if not reading.has_nulls() and not reading.rank("dense").equals(best.rank("dense")):
            refuse(
                reading != best,
                "is ambiguous: day and month could stand either way round, and the order of the "
                "rows depends on it. Write dates as 2024-12-31.",
            )
    return best


def _in_one_style(column: pl.Series) -> pl.Series:
    """As day-time with hyphens throughout, so that few layouts need trying."""
    return (
        column.str.replace(r"^([0-9]{1,2}:)", "2000-01-01-${1}")
        .str.replace(r"^([0-9]{4})-?Q([1-4])$", "${1}-${2}")
        .str.replace(r"^([0-9]{1,4})\.([0-9]{1,2})\.", "${1}-${2}-")
        .str.replace(r"([0-9])T([0-9])", "${1}-${2}")
        .str.replace_all(r"[\s,/]+", "-")
        .str.replace(r"^([0-9]{4}-[0-9]{1,2})$", "${1}-01")
        .str.replace(r"^(\p{L}+)-([0-9]{4})$", "${1}-01-${2}")
        .str.replace(r"^([^:]*)$", "${1}-00:00:00")
    )


def _parse_day(text: pl.Series, day: str) -> pl.Series:
    """Every row has the same layout of day, but may write its time in any way."""
    moments = _parse(text, f"{day}-{_TIMES[0]}")
    for time in _TIMES[1:]:
        if moments.has_nulls():
            moments = moments.zip_with(moments.is_not_null(), _parse(text, f"{day}-{time}"))
    return moments


def _parse(text: pl.Series, layout: str) -> pl.Series:
    moments = text.str.to_datetime(layout, time_unit="us", strict=False)
    return moments.set(moments.dt.year() < 1000, None)  # %Y also takes the 01 of 01-02-24
