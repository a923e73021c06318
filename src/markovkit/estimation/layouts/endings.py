"""Which episodes ended, and which were only cut off (censored)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.layouts.cells import flags_in
from markovkit.estimation.layouts.columns import find_all, titles_of
from markovkit.estimation.layouts.options import Dropouts, Reading, remedy, spelt
from markovkit.estimation.layouts.row_order import RowOrder
from markovkit.estimation.layouts.variables import as_cut, comparable
from markovkit.numerics.arrays import Integers, Mask
from markovkit.tables.table import Table
from markovkit.tables.times import is_date

_ROWS = 100_000  # that show how long a step takes


class Endings(NamedTuple):
    """Of each row, in order."""

    terminated: Mask | None
    truncated: Mask | None
    is_told: bool  # whether every episode's end is accounted for


def flag_columns(table: Table, reading: Reading, role: str) -> list[tuple[int, str | None]]:
    """Each column, and the value that raises the flag if it is named as in "status=closed"."""
    if reading.layout.get(role) is None:
        return [(at, None) for at in find_all(table, reading, role)]
    parts = [[name] if name in table.titles else name.split("=", 1) for name in reading.named(role)]
    return [(table.position(title), value[0] if value else None) for title, *value in parts]


def endings_in(table: Table, reading: Reading, order: RowOrder, clocks: Sequence[int]) -> Endings:
    """`clocks` are the column that the rows are sorted by, if any, and the other dates."""
    given, before = reading.layout.get("terminated"), reading.layout.get("ended_before")
    terminated, truncated = (_flags(table, reading, r, order) for r in ("terminated", "truncated"))
    if terminated is not None and truncated is not None and (truncated <= terminated).all():
        terminated = terminated & ~truncated  # as in Gym, whose `done` is set at a time limit too
    if before is not None and isinstance(given, bool):
        raise ModelError(
            "ended_before= (--ended-before) contradicts terminated=True or False (--ended, "
            "--cut-off). Give one of them."
        )
    if given is True or before is not None:
        ends = order.ends() if truncated is None else order.ends() & ~truncated
        if before is not None:
            ends &= _are_before(table, reading, before, order, clocks)
        terminated = ends if terminated is None else terminated | ends
    return Endings(terminated, truncated, terminated is not None or given is False)


def _flags(table: Table, reading: Reading, role: str, order: RowOrder) -> Mask | None:
    if not (columns := flag_columns(table, reading, role)):
        return None
    flags: Mask = np.any([flags_in(table, *column) for column in columns], axis=0)[order.rows]
    # A mark on every row of some episodes, and on no row of the others, is about the episode.
    goes_on = ~order.begins[1:]
    is_of_episode = order.begins[1:].any() and not (goes_on & (flags[1:] != flags[:-1])).any()
    return flags & order.ends() if is_of_episode else flags


def _are_before(
    table: Table, reading: Reading, given: Any, order: RowOrder, clocks: Sequence[int]
) -> Mask:
    cut = as_cut(given, "ended_before= (--ended-before)")
    fitting = [at for at in clocks if is_date(table, at) != isinstance(cut, float)] or clocks
    is_named = len(reading.named("sort_by")) == 1 and fitting[:1] == clocks[:1]
    if not (len(fitting) == 1 or is_named):
        found = f"{titles_of(table, fitting)} could each be it" if fitting else "there is none"
        raise ModelError(
            f"{table.source}: ended_before= needs one column of times, and {found}. "
            "Name it with sort_by= (--sort-by)."
        )
    times, (limit,) = comparable(table, fitting[0], [cut])
    title, are_before = table.titles[fitting[0]], np.asarray(times[order.rows] < limit)
    if are_before.all() or not are_before.any():
        last = _cut_at(table, fitting[0], int(np.argmax(times)))
        which = "every" if are_before.any() else "no"
        switch = "True (--ended)" if are_before.any() else "False (--cut-off)"
        raise ModelError(
            f"{table.source}: {which} {title!r} is before {spelt(cut)}. Give the time of the log's "
            f"last period, as in {remedy(ended_before=last)}. If {which} episode ended, pass "
            f"terminated={switch}."
        )
    ended, count = np.count_nonzero(are_before[order.ends()]), np.count_nonzero(order.begins)
    reading.account.append(
        f"{ended:,} of {count:,} episodes have their last {title!r} before {spelt(cut)}, and "
        "ended. The others were cut off."
    )
    return are_before


def find_dropouts(
    table: Table, order: RowOrder, clocks: Sequence[int], known: Mask, truncated: Mask | None
) -> Dropouts | None:
    """Those that stop a step or more before the last time or, without times, before the longest."""
    if len(lasts := np.flatnonzero(order.ends())) < 2:
        return None
    reached, slack, clock = _reached(table, order, clocks, lasts)
    times, counts = np.unique(reached, return_counts=True)
    # A few stray rows after the period in which the rest stop do not move the end.
    is_end = counts > 5 * np.maximum(len(lasts) - counts.cumsum(), np.append(0, counts[:-1]) / 2)
    is_early = reached < min(times[-3:][is_end[-3:]], default=times[-1]) - slack
    ended = "terminated=True (--ended) if every episode ended with its last row"
    is_dated = clock is not None and is_date(table, clock)
    if clock is not None and is_early.any():
        row = order.table_rows(lasts[~is_early][reached[~is_early].argmin()])
        if (cut := _cut_at(table, clock, int(row))) is not None:
            # Those that are still there on the last date have not ended, whatever the rest did.
            other = f", {ended}" * (not is_dated)
            ended = f"{remedy(ended_before=cut)} if those that stop early have ended{other}"
    remedies = (
        f"Pass {ended}, or terminated=False (--cut-off) if the process went on and only the "
        "record stops. If a column or a state says which, name it with terminated= or terminal=."
    )
    if not is_dated:
        dated = "If they began at different times, sort by a column of dates, such as 2024-12-01."
        remedies = f"{dated} If not, p{remedies[1:]}"
    is_early &= known[lasts] if truncated is None else known[lasts] & ~truncated[lasts]
    rows = lasts[is_early] - np.searchsorted(np.flatnonzero(~known), lasts[is_early])
    return Dropouts(rows, len(lasts), table.source, remedies)


def _reached(
    table: Table, order: RowOrder, clocks: Sequence[int], lasts: Integers
) -> tuple[Any, float, int | None]:
    """How far each episode comes, nearly the longest that a step takes, and by which clock."""
    for clock in sorted(clocks, key=lambda at: not is_date(table, at)):
        with suppress(ModelError):
            time = order.time if clock == order.clock else table.sort_key(clock)[order.rows]
            assert time is not None
            head, within = time[:_ROWS], ~order.begins[1:_ROWS]
            places = np.diff(np.unique(head, return_inverse=True)[1])[within]
            if not len(places) or not (usual := np.median(places)):
                continue
            # Periods may be numbered with leaps, as 202312 and 202401 are.
            gaps = np.diff(head)[within]
            longest = np.median(gaps) if usual == 1 else np.quantile(gaps, 0.95)
            return time[lasts], 0.85 * float(longest), clock
    return np.diff(lasts, prepend=-1), 0.0, None


def _cut_at(table: Table, clock: int, row: int) -> Any:
    """This row's time as ended_before= takes it, if it can."""
    cells = table.column(clock)
    if cells.name in table.orders or cells.dtype == pl.Time:
        return None
    return spelt(as_cut(table.ordered(clock)[row], "The time"))
