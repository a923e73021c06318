"""Put the rows of a long log in order, and notice what would join two journeys."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.reading.columns import is_identity, is_time, titles_of
from markovkit.estimation.reading.layout import Reading
from markovkit.numerics.arrays import Indices, Integers, Mask
from markovkit.numerics.tallies import grouped
from markovkit.tables.table import Table

_EVEN = 1.11  # the longest month over the shortest


class Order(NamedTuple):
    rows: Indices | slice
    begins: Mask  # in the new order
    time: NDArray[Any] | None

    def table_rows(self) -> Integers:
        """Where each row of the new order stands in the table."""
        return np.arange(len(self.begins))[self.rows]


def order_rows(table: Table, episode: int | None, sort_by: int | None) -> Order:
    rows: Indices | slice = slice(None)
    codes = np.zeros(len(table), np.int32)
    if episode is not None:
        table.require(episode, "Name the episode on every row.")
        codes = table.names(episode).codes[0]
    time = None if sort_by is None else table.sort_key(sort_by)
    begins = _changes(codes)
    if (codes[1:] < codes[:-1]).any() or (time is not None and _falls(time, begins).any()):
        by_time = np.arange(len(table)) if time is None else np.argsort(time)
        rows = grouped(by_time, codes)
        begins, time = _changes(codes[rows]), None if time is None else time[rows]
    order = Order(rows, begins, time)
    if time is not None and (ties := ~(_changes(time) | begins)).any():
        at = int(ties.argmax())
        remedy = "If they are of different journeys, name the column that says so with episode=. "
        raise table.fault(
            order.table_rows()[at - 1 : at + 1],
            f"these rows have the same {titles_of(table, [sort_by or 0])}, so their order is "
            f"unknown. {remedy * (episode is None)}Remove a repeated row, sort by a finer column, "
            "or keep the rows' own order with sort_by=False (--row-order).",
        )
    return order


def confirming_time(table: Table, order: Order, unused: list[int]) -> tuple[int, Order] | None:
    """A column of times that was not named, if the rows are in its order. If not, that is told."""
    refusal = None
    for column in (at for at in unused if is_time(table, at)):
        try:
            time = table.sort_key(column)[order.rows]
        except ModelError:
            continue
        if not (falls := _falls(time, order.begins)).any():
            return column, order._replace(time=time)
        title = table.titles[column]
        refusal = refusal or table.fault(
            int(order.table_rows()[falls.argmax() + 1]),
            f"{title!r} goes back here. Put the rows in order with sort_by={title!r} (--sort-by), "
            "tell journeys apart with episode= (--episode), or keep the rows' own order with "
            "sort_by=False (--row-order).",
        )
    if refusal is not None:
        raise refusal
    return None


def refuse_unnamed_episodes(table: Table, unused: list[int]) -> None:
    """An id has a title like one, or else it stays the same for some rows and never comes back."""
    for column in sorted(unused, key=lambda at: not is_identity(table, at)):
        cells, title = table.column(column), table.titles[column]
        if is_time(table, column) or not 1 < (distinct := cells.n_unique()) < len(cells):
            continue
        runs = int(cells.ne_missing(cells.shift()).slice(1).sum()) + 1
        if is_identity(table, column) or runs == distinct <= len(cells) // 2:
            raise ModelError(
                f"{table.source}: the column {title!r} seems to tell journeys apart. If it does, "
                f"pass episode={title!r} (--episode). If the rows are all one journey, pass "
                "episode=False (--one-episode)."
            )


def note_uneven_gaps(gaps: NDArray[Any], what: str, table: Table, reading: Reading) -> None:
    if len(gaps) and gaps.max() > _EVEN * gaps.min():
        reading.note(
            f"{table.source}: the gaps in {what} are uneven. A step is from one observation to the "
            "next, so results are in steps, not in units of time."
        )


def _changes(values: NDArray[Any]) -> Mask:
    return np.append(True, values[1:] != values[:-1])


def _falls(time: NDArray[Any], begins: Mask) -> Mask:
    return np.asarray((time[1:] < time[:-1]) & ~begins[1:])
