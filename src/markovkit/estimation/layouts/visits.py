"""A table with a row for each visit, at any time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from markovkit.errors import ModelError
from markovkit.estimation.layouts.columns import (
    TITLES,
    account_for,
    find,
    find_all,
    note_unused,
    spare,
)
from markovkit.estimation.layouts.journeys import refuse_unnamed_episodes
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.roles import refuse_empty_state
from markovkit.estimation.layouts.row_order import changes, order_rows
from markovkit.estimation.layouts.tabular import only_candidate, table_of
from markovkit.estimation.layouts.unused import is_titled_as_count_or_ending
from markovkit.estimation.layouts.variables import bins_of, variables_in
from markovkit.estimation.log import UNKNOWN, Log, log_of
from markovkit.numerics.arrays import Floats, Integers
from markovkit.tables.header import title_key
from markovkit.tables.table import Table
from markovkit.tables.times import is_packed_date

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
SECONDS |= {"months": 2_629_800, "years": 31_557_600}  # of 365.25 days
_SHORTEST, _LONGEST = 1e-30, 1e30  # gaps whose rates a model can hold
_MOST_SPREAD = 1e11  # the longest gap over the median
_OF_STEPS = {
    "action": "To pool the actions, pass action=False (--pool-actions).",
    "next_state": "Give every visit a row, the last too, and pass next_state=False (--next-row).",
}


@dataclass(frozen=True, eq=False)
class Visits:
    log: Log
    gaps: Floats  # from each row of the log to the next, where that is of the same episode
    unit: str | None  # of the gaps, if the times are dates
    table: Table
    rows: Integers  # where the log's rows stand in the table

    def fault(self, first: int, message: str) -> ModelError:
        """An error at this row of the log and the next."""
        return self.table.fault(self.rows[first : first + 2], message)


def read_visits(source: Any, reading: Reading, unit: str | None) -> Visits:
    table = table_of(source, reading)
    time, bins = find(table, reading, "time"), bins_of(table, reading)
    if time is None:
        raise ModelError("time= (--time) takes the title of the column that holds the times.")
    state = find_all(table, reading, "state")
    state += [at for at in bins if at not in state]
    state, episode = state or [only_candidate(table, reading)], find_all(table, reading, "episode")
    used = [*state, *episode, time]
    if twice := [at for at in used if used.count(at) > 1]:
        raise ModelError(
            f"{table.source}: {table.titles[twice[0]]!r} is named for two purposes. Name it once."
        )
    refuse_empty_state(table, state)
    _audit(table, reading, spare(table, reading, used), state, episode)
    times, ticks, unit = _times(table, time, unit, _holds_spans(source, table.titles[time]))
    order = order_rows(table, episode, [time])
    states, (codes,) = variables_in(table, reading, bins, state)
    rows = order.table_rows(np.arange(len(table)))
    journeys = order.begins.cumsum()
    if not (known := codes[rows] != UNKNOWN).all():
        reading.note(f"{table.place(rows[~known])}: the state is blank, so the visit is left out.")
        rows, journeys = rows[known], journeys[known]
    if (begins := changes(journeys)).all():
        raise ModelError(
            f"{table.source} shows nobody's state twice. Give an episode of two visits or more, "
            "and check that episode= (--episode) names what the rows of a journey share."
        )
    log = log_of(states, codes[rows], begins)
    visits = Visits(log, np.diff(times[rows]) / ticks, unit, table, rows)
    _check_gaps(visits, table.titles[time], bool(episode))
    count = len(log.first_row) - 1
    kind = f"a visit each, in {count:,} episode{'s' * (count != 1)}"
    account_for(table, reading, kind, {"State": state, "Episode": episode, "Time": [time]})
    clock = f"in {unit}" if unit else f"in the unit of {table.titles[time]!r}"
    reading.account.append(f"Times are {clock}, and rates are per that unit.")
    return visits


def _audit(
    table: Table, reading: Reading, unused: list[int], state: list[int], episode: list[int]
) -> None:
    """Speak up about the columns that a fit of steps would have used."""
    for role, remedy in _OF_STEPS.items():
        for column in set(find_all(table, reading, role)).intersection(unused):
            raise ModelError(
                f"{table.source}: a fit with time= has no use for the column "
                f"{table.titles[column]!r}. {remedy}"
            )
    if not episode and reading.layout.get("episode") is None:
        refuse_unnamed_episodes(table, unused, state)
        note_unused(table, reading, unused, "The rows are read as one journey (see episode=).")
        return
    amounts = {*TITLES["reward"], *TITLES["cost"]}
    telling = [
        at
        for at in unused
        if title_key(table.titles[at]) in amounts or is_titled_as_count_or_ending(table.titles[at])
    ]
    remedy = "With time=, a row is one visit, nothing is earned, and an ending must be a state."
    note_unused(table, reading, telling, remedy)


def _holds_spans(source: Any, title: str) -> bool:
    """Whether a frame's column is of timedeltas, which a table has turned into seconds."""
    is_polars = isinstance(source, pl.DataFrame | pl.LazyFrame)
    kinds: Any = source.collect_schema() if is_polars else getattr(source, "dtypes", {})
    return str(kinds.get(title)).lower().startswith(("duration", "timedelta"))


def _times(
    table: Table, column: int, unit: str | None, are_spans: bool
) -> tuple[NDArray[Any], float, str | None]:
    """The times, how many of them make a unit, and its name. Integers stay so, for exact gaps."""
    cells, title = table.column(column), table.titles[column]
    if unit is not None and not (isinstance(unit, str) and unit in SECONDS):
        raise ModelError(f"unit= (--unit) is one of {', '.join(SECONDS)}, not {unit!r:.60}.")
    table.require(column, "Give each visit its time, or remove the row.")
    if cells.name in table.orders or cells.dtype == pl.Boolean or cells.dtype.is_nested():
        raise ModelError(f"{table.source}: {title!r} holds no times. Give numbers or dates.")
    if are_spans:
        return table.sort_key(column), SECONDS[unit or "days"], unit or "days"
    if is_packed_date(table, column):
        raise table.fault(
            0,
            f"{cells[0]} in column {title!r} may be a date or a number. Write dates as "
            "2024-12-31, or count numbers from 0.",
        )
    is_clock = cells.dtype == pl.Time
    moments = cells.cast(pl.Duration("ns")) if is_clock else table.ordered(column, exact=True)
    if moments.dtype.is_temporal():
        microseconds = moments.dt.cast_time_unit("us").to_physical().to_numpy()
        return microseconds, 1e6 * SECONDS[unit or "days"], unit or "days"
    if unit is not None:
        raise ModelError(
            f"{table.source}: unit= (--unit) is for dates, but {title!r} holds numbers, which are "
            "taken as they are. Leave it out."
        )
    times = moments.to_numpy() if moments.dtype == pl.Int64 else table.numbers(column)[0]
    if not (is_finite := np.isfinite(times)).all():
        raise table.fault(int(is_finite.argmin()), f"{title!r} is no time. Give a finite number.")
    return times, 1.0, None


def _check_gaps(visits: Visits, title: str, has_episodes: bool) -> None:
    gaps, goes_on = visits.gaps, visits.log.next_state[:-1] != UNKNOWN
    if (ties := goes_on & (gaps == 0)).any():
        apart = " If they are of different journeys, name the column that says so with episode=."
        raise visits.fault(
            int(ties.argmax()),
            f"two visits have the same {title!r}. Remove one, or give the times more finely."
            f"{apart * (not has_episodes)}",
        )
    if (odd := goes_on & (gaps / _MOST_SPREAD > np.median(gaps[goes_on]))).any():
        raise visits.fault(
            int(odd.argmax()),
            f"these visits are over {_MOST_SPREAD:g} times as far apart as is usual. Check them.",
        )
    if (odd := goes_on & ~((gaps >= _SHORTEST) & (gaps <= _LONGEST))).any():
        raise visits.fault(
            int(odd.argmax()),
            f"these visits are {gaps[odd.argmax()]:g} apart. Give {title!r} in a unit in which "
            f"gaps are from {_SHORTEST:g} to {_LONGEST:g}.",
        )
