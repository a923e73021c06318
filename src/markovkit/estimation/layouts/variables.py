"""States and actions that are made of several columns, or of numbers in bins."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.layouts.cells import amounts_in, states_in
from markovkit.estimation.layouts.columns import titles_of
from markovkit.estimation.layouts.options import Cut, Reading, remedy, spelt
from markovkit.estimation.layouts.state_codes import are_measurements, code_array
from markovkit.estimation.log import UNKNOWN
from markovkit.models.names import Names
from markovkit.numerics.arrays import Indices
from markovkit.tables.table import Table
from markovkit.tables.times import is_date

Bins = dict[int, list[Cut]]  # the edges of each column


def bins_of(table: Table, reading: Reading) -> Bins:
    given = reading.layout.get("bins") or {}
    if not isinstance(given, Mapping):
        raise ModelError("bins= maps a column to its edges, as in {'Age': [18, 65]}.")
    bins = {}
    for title, edges in given.items():
        is_several = isinstance(edges, Iterable) and not isinstance(edges, str)
        cuts = [as_cut(at, f"An edge of {title!r}") for at in (edges if is_several else [edges])]
        if len({*map(type, cuts)}) != 1 or not all(a < b for a, b in pairwise(cuts)):  # type: ignore[operator]
            raise ModelError(f"The edges of {title!r} must rise, as in [18, 65] (--bin Age=18,65).")
        bins[table.position(str(title))] = cuts
    return bins


def as_cut(given: Any, what: str) -> Cut:
    """A number, or a date that can be read in one way only."""
    text = str(given).strip()
    for parse in (float, datetime.fromisoformat, lambda month: datetime.strptime(month, "%Y-%m")):
        try:
            cut = parse(text)
        except ValueError:
            continue
        if isinstance(cut, datetime):
            return (cut - offset).replace(tzinfo=None) if (offset := cut.utcoffset()) else cut
        if not math.isnan(cut):
            return cut
    raise ModelError(f"{what} is {text!r:.60}. Give a number, or a date such as 2024-12-01.")


def comparable(table: Table, column: int, cuts: list[Cut]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The column, with NaN for a blank number, and the cuts on the same scale."""
    title = table.titles[column]
    if not isinstance(cuts[0], datetime):
        if is_date(table, column):
            raise ModelError(f"{table.source}: {title!r} holds dates. Give one as 2024-12-01.")
        return amounts_in(table, column), np.array(cuts)
    moments = table.ordered(column, exact=True)
    if moments.dtype != pl.Datetime:
        raise ModelError(f"{table.source}: {title!r} holds no dates. Cut it at a number.")
    return moments.to_numpy(), np.array([spelt(cut) for cut in cuts], "datetime64[us]")


def variables_in(
    table: Table, reading: Reading, bins: Bins, *roles: Sequence[int], kind: str = "state"
) -> tuple[Names, list[Indices]]:
    """The names, and the codes of each role, such as state and next state. Blank if any part is."""
    sides = list(zip(*roles, strict=True))
    parts = [_variable(table, reading, bins, at, kind, at is sides[0]) for at in sides]
    if len(parts) == 1:
        return parts[0]
    digits = [np.concatenate(codes) for _, codes in parts]
    is_blank = np.min(digits, axis=0) == UNKNOWN
    if is_blank.any():
        _refuse_telling_blanks(table, roles[0], [names for names, _ in parts], digits, is_blank)
    places: list[Any] = []  # of each combination's parts
    codes: Any = np.zeros(len(is_blank), np.int32)
    for (names, _), digit in zip(parts, digits, strict=True):
        keys = codes.astype(np.int64) * len(names) + digit
        seen, codes = code_array(np.ma.masked_array(keys, is_blank) if is_blank.any() else keys)
        earlier, own = np.divmod(np.array(seen[:], np.int64), len(names))
        places = [*(place[earlier] for place in places), own]
    columns = (names.take(place) for (names, _), place in zip(parts, places, strict=True))
    tuples = list(zip(*columns, strict=True))
    titles = tuple(table.titles[at] for at in roles[0])
    return Names(tuples, kind, titles), np.split(codes, len(roles))


def _variable(
    table: Table, reading: Reading, bins: Bins, columns: Sequence[int], kind: str, is_first: bool
) -> tuple[Names, list[Indices]]:
    if (cuts := bins.get(columns[0])) is None:
        names, codes = states_in(table, reading, *columns, kind=kind)
        if reading.states is None and are_measurements(names):
            _ask_for_bins(table, reading, columns[0], names, kind)
        return names, codes
    edges = list(map(spelt, cuts))
    labels = [f"under {edges[0]}", *(f"{a} to {b}" for a, b in pairwise(edges))]
    labels += [f"{edges[-1]} and over", "blank"]
    # Beside a state that is known, a number that was not measured is a circumstance too.
    blank = UNKNOWN if is_first else len(labels) - 1
    reading.account.append(f"{table.titles[columns[0]]!r} is cut at {', '.join(map(str, edges))}.")
    places = []
    for column in columns:
        values, scaled = comparable(table, column, cuts)
        place = np.searchsorted(scaled, values, side="right")
        places.append(np.where(np.isnan(values), blank, place))
    seen, joined = code_array(np.ma.masked_equal(np.concatenate(places), UNKNOWN))
    return Names([labels[at] for at in seen], kind), np.split(joined, len(columns))


def _ask_for_bins(table: Table, reading: Reading, column: int, names: Names, kind: str) -> None:
    title = table.titles[column]
    quartiles = np.nanquantile(amounts_in(table, column), [0.25, 0.5, 0.75])
    edges = sorted({spelt(float(f"{edge:.3g}")) for edge in quartiles})
    message = (
        f"{table.source}: {title!r} holds {len(names):,} different numbers, and each is a {kind} "
        f"of its own. Group them, as with {remedy(bins={title: edges})}."
    )
    if kind == "state" and 2 * len(names) > len(table):
        raise ModelError(f"{message} To keep them apart, list them with states= (--states).")
    reading.note(message)


def _refuse_telling_blanks(
    table: Table, columns: Sequence[int], parts: list[Names], digits: list[Indices], is_blank: Any
) -> None:
    """A blank that means "does not apply" would take a whole state out of the log."""
    for column, names, digit in zip(columns, parts, digits, strict=True):
        whole, broken = (
            np.bincount(digit[rows] + 1, minlength=len(names) + 1)[1:]
            for rows in (~is_blank, is_blank)
        )
        if len(lost := np.flatnonzero((broken > 2) & (broken > whole))):
            row = int(np.argmax(is_blank & (digit == lost[0]))) % len(table)
            blanks = [at for at in columns if at != column]
            raise table.fault(
                row,
                f"where {table.titles[column]!r} is {names[lost[0]]!r}, a cell under "
                f"{titles_of(table, blanks)} is mostly blank, so those steps would be lost. "
                "Write a word such as 'none' there.",
            )
