"""Put the rows of a long log in order: by episode, and then by time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.counting import counting_sort
from markovkit.estimation.layouts.cells import MISSING
from markovkit.estimation.layouts.columns import joint_ranks, titles_of
from markovkit.estimation.layouts.options import Reading, remedy
from markovkit.numerics.arrays import Indices, Integers, Mask
from markovkit.tables.dates import are_even
from markovkit.tables.factorize import fuzzy_key
from markovkit.tables.table import Table
from markovkit.tables.times import is_date, is_time

OWN_ORDER = "keep the rows' own order with sort_by=False (--row-order)"


class RowOrder(NamedTuple):
    rows: Indices | slice
    begins: Mask  # in the new order
    time: NDArray[Any] | None
    clock: int | None  # the column of those times, if it is one

    def table_rows(self, places: Any) -> Integers:
        """Where these rows of the new order stand in the table."""
        if not isinstance(self.rows, slice):
            return np.asarray(self.rows[places])
        return np.flatnonzero(places) if np.result_type(places) == np.bool_ else np.asarray(places)

    def ends(self) -> Mask:
        return np.append(self.begins[1:], True)

    def ties(self) -> Mask:
        """The rows that have the time of the one before."""
        if self.time is None:
            return np.zeros_like(self.begins)
        return ~(changes(self.time) | self.begins)


def order_rows(table: Table, episode: Sequence[int], sort_by: Sequence[int]) -> RowOrder:
    """Episodes go in the order of their names, so that the file's own order changes nothing."""
    rows: Indices | slice = slice(None)
    codes = np.zeros(len(table), np.int32)
    if episode:
        codes = _jointly([_episode_ranks(table, column) for column in episode])
    time = _jointly([table.sort_key(column) for column in sort_by]) if sort_by else None
    begins = changes(codes)
    falls = time is not None and _falls(time, begins).any()
    if falls or (codes[1:] < codes[:-1]).any():
        is_in_time = not falls and np.count_nonzero(begins) == codes.max() + 1
        by_time = np.arange(len(table)) if time is None or is_in_time else np.argsort(time)
        rows = counting_sort(by_time, codes)
        begins, time = changes(codes[rows]), None if time is None else time[rows]
    return RowOrder(rows, begins, time, sort_by[0] if len(sort_by) == 1 else None)


def tie_fault(
    table: Table, order: RowOrder, sort_by: Sequence[int], has_episodes: bool
) -> ModelError:
    at = int(order.ties().argmax())
    apart = "If they are of different journeys, name the column that says so with episode=. "
    return table.fault(
        order.table_rows(np.array([at - 1, at])),
        f"these rows have the same {titles_of(table, sort_by)}, so their order is unknown. "
        f"{apart * (not has_episodes)}Remove a repeated row, sort by a finer column, or "
        f"{OWN_ORDER}.",
    )


def confirming_time(
    table: Table, order: RowOrder, columns: list[int]
) -> tuple[int, RowOrder] | None:
    """The finest column of times that was not named, if the rows are in its order."""
    rising, falling = [], []
    for column in (at for at in columns if is_time(table, at)):
        try:
            time = table.sort_key(column)[order.rows]
        except ModelError:
            continue
        if (falls := _falls(time, order.begins)).any():
            place = int(falls.argmax()) + 1
            falling.append((not is_date(table, column), column, place, falls.sum()))
        elif rises := np.count_nonzero(changes(time) & ~order.begins):  # unlike a date of birth
            rising.append((rises, is_date(table, column), column, time))
    if rising:
        rises, _, column, time = max(rising, key=lambda found: found[:2])
        # A month may well go back, within rising years. A date may not.
        if 2 * rises > np.count_nonzero(~order.begins) or not falling or min(falling)[0]:
            return column, order._replace(time=time, clock=column)
    if not falling:
        return None
    _, column, place, count = min(falling)
    title = table.titles[column]
    remedies = [f"put the rows in order with {remedy(sort_by=title)}", OWN_ORDER]
    if not is_date(table, column) and 4 * count < np.count_nonzero(~order.begins):
        remedies = [f"{OWN_ORDER} if it only comes round, as months do", remedies[0]]
    raise table.fault(
        int(order.table_rows(place)),
        f"{title!r} goes back here. Either {remedies[0]}, or {remedies[1]}, or tell journeys "
        "apart with episode= (--episode).",
    )


def note_uneven_gaps(gaps: NDArray[Any], what: str, table: Table, reading: Reading) -> None:
    if not are_even(gaps):
        reading.note(
            f"{table.source}: the gaps in {what} are uneven. A step is from one observation to the "
            "next, so results are in steps, not in units of time. For rates, see time= (--time)."
        )


def changes(values: NDArray[Any]) -> Mask:
    return np.append(True, values[1:] != values[:-1])


def _falls(time: NDArray[Any], begins: Mask) -> Mask:
    return np.asarray((time[1:] < time[:-1]) & ~begins[1:])


def _episode_ranks(table: Table, column: int) -> Indices:
    table.require(column, "Name the episode on every row.")
    (codes,), names = table.names(column)
    if isinstance(names, range):
        return codes
    texts = pl.Series("text", list(map(str, names)))
    if (is_missing := texts.is_in(MISSING)).any():
        row = int(np.argmax(codes == is_missing.arg_true()[0]))
        problem = f"{table.titles[column]!r} is {texts[int(codes[row])]!r}"
        raise table.fault(
            row, f"{problem}, which stands for a blank. Name the episode on every row."
        )
    keys = pl.DataFrame([fuzzy_key(texts).alias("key"), texts])
    by_name = keys.select(pl.arg_sort_by(pl.col("key").str.len_bytes(), "key", "text"))  # C9, C10
    return np.argsort(by_name.to_series().to_numpy()).astype(np.int32)[codes]


def _jointly(keys: list[NDArray[Any]]) -> NDArray[Any]:
    """One key that sorts as these do, the first before the second."""
    return keys[0] if len(keys) == 1 else joint_ranks(keys)
