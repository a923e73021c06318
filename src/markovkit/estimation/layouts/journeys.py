"""Tell the journeys of a long log apart, and refuse a column that would do so but is not used."""

import re
from collections.abc import Sequence

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.counting import counting_sort
from markovkit.estimation.hypothesis_tests import independence_test
from markovkit.estimation.layouts.cells import flags_in
from markovkit.estimation.layouts.columns import (
    codes_of,
    is_identity,
    is_label,
    note_unused,
    others,
    spare,
    titles_of,
)
from markovkit.estimation.layouts.options import Reading, remedy
from markovkit.estimation.layouts.roles import Roles, used_in
from markovkit.estimation.layouts.row_order import (
    OWN_ORDER,
    RowOrder,
    changes,
    confirming_time,
    note_uneven_gaps,
    order_rows,
    tie_fault,
)
from markovkit.estimation.layouts.unused import LEVEL, ROWS_TESTED, pairs_among
from markovkit.numerics.arrays import Indices
from markovkit.tables.header import title_key
from markovkit.tables.table import Table
from markovkit.tables.times import is_date, is_time

_OPENING = re.compile("t|step|timestep|isfirst|episodestarts?|newepisode|reset")


def journeys_in(table: Table, reading: Reading, roles: Roles) -> RowOrder:
    """Also finds the column of times, if the rows are in the order of one that was not named."""
    layout, episode = reading.layout, roles["episode"]
    unused, sort_by = spare(table, reading, used_in(roles)), layout.get("sort_by")
    is_paired, is_open = bool(roles["next_state"]), not episode and layout.get("episode") is None
    may_join = is_open and not is_paired
    if is_paired and not episode and not sort_by:
        roles["sort_by"] = []  # each row is a whole step, and `step` may count within episodes
    if may_join and not sort_by and (restarted := _by_restarts(table, reading, roles)):
        return restarted
    order = order_rows(table, episode, roles["sort_by"])
    may_be_unsorted = sort_by is None and not roles["sort_by"] and (episode or not is_paired)
    times = [at for at in others(table, used_in(roles | {"state": []})) if is_time(table, at)]
    times = [at for at in times if at not in roles["state"] or is_date(table, at)]
    may_hide_episodes = may_join or (is_open and bool(sort_by))
    try:
        if may_be_unsorted and (confirmed := confirming_time(table, order, times)):
            roles["sort_by"], order = [confirmed[0]], confirmed[1]
    except ModelError:
        if may_hide_episodes:  # which is then why the times go back
            refuse_unnamed_episodes(table, unused, roles["state"])
        raise
    time, ties = roles["sort_by"], order.ties()
    unused = [at for at in unused if at not in time]
    if ties.any() and layout.get("episode") is not False:
        _refuse_tie_breakers(table, reading, unused, episode, time)
    if may_hide_episodes:
        refuse_unnamed_episodes(table, unused, roles["state"])
    elif episode and not time and not is_paired:
        _refuse_reused_names(table, unused, episode)
    is_crowded = may_join and len(times) == 1 and is_date(table, times[0]) and ties.mean() > 0.5
    if ties.any() and (is_crowded or not may_be_unsorted):
        raise tie_fault(table, order, time, bool(episode))
    if len(time) == 1 and order.time is not None:
        gaps = np.diff(order.time)[~order.begins[1:]]
        note_uneven_gaps(gaps, titles_of(table, time), table, reading)
    doubts = ["as one journey (see episode=)"] * may_join
    if may_be_unsorted and not (time or is_paired):
        doubts.append("in their own order (see sort_by=)")
    if doubts:
        note_unused(table, reading, unused, f"The rows are read {' and '.join(doubts)}.")
    if may_join and not time:
        _cut_at_blank_rows(table, reading, order)
    return order


def _by_restarts(table: Table, reading: Reading, roles: Roles) -> RowOrder | None:
    """A count of steps that starts again, or a flag on each first row, stands for the episodes."""
    for column in roles["sort_by"] + spare(table, reading, used_in(roles)):
        cells = table.column(column)
        if not _OPENING.fullmatch(title_key(table.titles[column])) or cells.has_nulls():
            continue
        if not is_time(table, column):
            begins = flags_in(table, column).copy()
        elif cells.dtype.is_integer():
            steps = cells.to_numpy()
            begins = steps == steps[0]
            if not (begins[1:] | (np.diff(steps) == 1)).all():
                continue
        else:
            continue
        is_named = any(is_identity(table, at) for at in spare(table, reading, used_in(roles)))
        # With an id, or with rows that go by time, it is for the id to tell them apart.
        if begins[0] and begins[1:].any() and begins.mean() <= 0.5 and not (is_named or begins[1]):
            roles["episode"], roles["sort_by"] = [column], []
            return RowOrder(slice(None), begins, None, None)
    return None


def _cut_at_blank_rows(table: Table, reading: Reading, order: RowOrder) -> None:
    """With nothing else to go by, an empty row is a blank state or lies between two journeys."""
    if not isinstance(table.lines, range) and (skips := np.diff(table.lines) > 1).any():
        order.begins[1:] |= skips
        reading.note(
            f"{table.place(np.flatnonzero(skips) + 1)}: the row above is blank, so a new episode "
            "starts here. Pass episode=False (--one-episode) to read across blank rows."
        )


def refuse_unnamed_episodes(table: Table, unused: list[int], state: Sequence[int]) -> None:
    """An id has a title like one, or its rows stand together, or they continue each other."""
    sizes = {at: table.column(at).n_unique() for at in unused if not _is_clock(table, at)}
    candidates = [at for at in sizes if 1 < sizes[at] < len(table)]
    candidates.sort(key=lambda at: -sizes[at])
    head = table.head(ROWS_TESTED)

    def stands_together(_: Table, at: int) -> bool:
        cells = table.column(at)
        return cells.ne_missing(cells.shift()).slice(1).sum() + 1 == sizes[at] <= len(table) // 2

    def is_continued(_: Table, at: int) -> bool:
        return _continues_better(codes_of(head, [at]), codes_of(head, state))

    for looks_like_one in (is_identity, stands_together, is_continued):
        for column in (at for at in candidates if looks_like_one(table, at)):
            title, columns = table.titles[column], [column]
            # Patients may be numbered within their site.
            for at in candidates if stands_together(table, column) else ():
                runs = _runs(head, [column, at])
                is_finer = runs is not None and 3 * sizes[column] <= runs <= len(head) // 3
                if is_finer and table.column(at).dtype.is_integer():
                    columns = [column, at]
            raise ModelError(
                f"{table.source}: the column {title!r} seems to tell journeys apart. If it does, "
                f"pass {remedy(episode=[table.titles[at] for at in columns])}. If the rows are all "
                "one journey, pass episode=False (--one-episode)."
            )


def _runs(table: Table, columns: list[int]) -> int | None:
    """How many values these columns have together, if each one's rows stand side by side."""
    codes = codes_of(table, columns)
    return runs if (runs := int(np.count_nonzero(changes(codes)))) == codes.max() + 1 else None


def _refuse_reused_names(table: Table, unused: list[int], episode: list[int]) -> None:
    """Each run of a study may count its episodes from 0."""
    head = table.head(ROWS_TESTED)
    if not unused or _runs(head, episode) is not None:
        return
    stretches = np.count_nonzero(changes(codes_of(head, episode)))
    for column in (c for c in unused if _runs(head, [*episode, c]) == stretches <= len(head) / 2):
        titles = [table.titles[at] for at in (*episode, column)]
        raise ModelError(
            f"{table.source}: the names in {titles[0]!r} come back under another {titles[-1]!r}. "
            f"If those are other journeys, pass {remedy(episode=titles)}. If they go on, pass "
            f"{remedy(ignore=titles[-1])}."
        )


def _continues_better(groups: Indices, state: Indices) -> bool:
    """Whether a group's last state says more of its next one than the row above does."""
    rows = counting_sort(np.arange(len(state)), groups)
    follows = ~changes(groups[rows])[1:] & (np.diff(rows) > 1)
    rows, earlier = rows[1:][follows], rows[:-1][follows]
    own, above = (
        independence_test(groups[rows], state[before], state[rows], quick=True)
        for before in (earlier, rows - 1)
    )
    if own is None or own.p_value > LEVEL:
        return False
    return above is None or own.statistic / own.dof > 1.5 * above.statistic / above.dof


def _refuse_tie_breakers(
    table: Table, reading: Reading, unused: list[int], episode: list[int], time: list[int]
) -> None:
    """Rows share their times, yet never both those and this column: it is an id."""
    head = table.head(ROWS_TESTED)
    moments = codes_of(head, [*episode, *time])
    tied = float(pairs_among(np.bincount(moments)))
    for column in (at for at in unused if not _is_clock(table, at)):
        sizes = np.bincount(codes_of(head, [column]))
        by_chance = tied * pairs_among(sizes) / max(pairs_among(np.array([len(head)])), 1)
        is_telling = by_chance >= (3 if episode else 1) and 2 * len(sizes) <= len(head)
        if is_telling and codes_of(head, [*episode, *time, column]).max() + 1 == len(head):
            titles = [table.titles[at] for at in (*episode, column)]
            raise ModelError(
                f"{table.source}: rows tie in {table.titles[time[0]]!r}, and {titles[-1]!r} looks "
                f"like an id that tells their journeys apart. If it is, pass "
                f"{remedy(episode=titles)}. If not, pass {reading.ignoring(titles[-1])} and "
                f"{OWN_ORDER}."
            )


def _is_clock(table: Table, column: int) -> bool:
    return is_label(table, column) and not is_identity(table, column)
