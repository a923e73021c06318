"""A log whose states are numbers, as a batch for fitted Q iteration."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.estimator import final_rewards
from markovkit.estimation.layouts.cells import amounts_in
from markovkit.estimation.layouts.columns import find_all, ignored, note_unused, spare
from markovkit.estimation.layouts.long import read_long
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.roles import roles_in, used_in
from markovkit.estimation.layouts.tabular import table_of
from markovkit.estimation.log import UNKNOWN, Log
from markovkit.learning.fitted_q import Batch
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats
from markovkit.tables.header import title_key
from markovkit.tables.table import Table


def read_batch(
    source: Any, layout: dict[str, Any], discount: float
) -> tuple[Batch, Log, tuple[str, ...], str]:
    """The steps, the log that they are of, the titles of the state, and the reading in words."""
    reading = Reading(layout, Names([]))  # with states declared, nobody asks for bins
    table = table_of(source, reading)
    if not (state := find_all(table, reading, "state")):
        raise ModelError(
            f"{table.source} has no column 'state'; its columns are {table.listing()}. List the "
            "columns of numbers that make up the state with state=."
        )
    titles = tuple(table.titles[at] for at in state)
    reading.layout = layout | _next_columns(table, reading, state)
    roles = roles_in(table, reading, state, {})
    if not (roles["action"] and roles["reward"] + roles["cost"]):
        raise ModelError(
            f"{table.source}: FittedQ needs each step's action, and its reward or cost. Name them "
            f"with action=, and reward= or cost=, from {table.listing()}."
        )
    if roles["count"]:
        raise ModelError(f"{table.source}: FittedQ takes no counts. Give each step its own row.")
    ranked, levels = _ranked(table, [side for side in (state, roles["next_state"]) if side])
    all_ended = layout.get("terminated") is True
    has_blanks = any(ranked.column(at).null_count() for at in roles["next_state"])
    if all_ended and has_blanks and not roles["episode"]:
        # The blanks are the endings, and the table's last row is no more one than any other.
        reading.layout = {**reading.layout, "terminated": False}
    log = read_long(ranked, reading, state)
    _refuse_doubts(table, reading)
    unused = spare(table, reading, used_in(roles))
    note_unused(table, reading, unused, "List them in state= if they matter, or else in ignore=.")

    assert log.action is not None
    assert log.reward is not None
    steps = log.next_state != UNKNOWN
    if (log.action[steps] == UNKNOWN).any():
        raise ModelError(
            f"{table.source}: some steps have no action. Name it, even if it was to do nothing, "
            "or remove the rows that follow the end of an episode."
        )
    is_open = ~steps & (log.action != UNKNOWN) & ~np.isnan(log.reward) & ~log.terminal[log.state]
    if has_blanks and is_open.any():
        if not all_ended or roles["truncated"]:
            raise ModelError(
                f"{table.source}: the next state is blank in {is_open.sum():,} of the rows that "
                f"have an action and a reward, such as one of "
                f"{log.actions[int(log.action[is_open.argmax()])]!r}. If they ended there, mark "
                "them in a column named with terminated=, or without truncated= pass "
                "terminated=True. If only the record stops, remove them."
            )
        steps |= is_open
    if not steps.any():
        raise ModelError(f"{table.source} shows no step from one state to the next. Give some.")
    live = np.flatnonzero(~log.terminal)
    ranks = np.reshape(log.states.take(live), (len(live), len(state)))
    inputs = np.column_stack([level[rank] for level, rank in zip(levels, ranks.T, strict=True)])
    # The entries appended are for an UNKNOWN next state, which by now is an ending.
    row = np.append(np.where(log.terminal, -1, np.cumsum(~log.terminal) - 1), -1)
    allowed = np.ones((len(live), len(log.actions)), np.bool_)
    final = np.append(final_rewards(log, log.reward), 0)[log.next_state[steps]]
    reward = (log.reward[steps] + discount * final) * (-1 if log.costs else 1)
    ends = row[log.state[steps]], row[log.next_state[steps]]
    batch = Batch(inputs, allowed, ends[0], log.action[steps].astype(np.int64), reward, ends[1])
    return batch, log, titles, reading.in_words()


def _next_columns(table: Table, reading: Reading, state: list[int]) -> dict[str, list[str]]:
    """next_state=, where the titles give it. Titles that show a slip are refused."""
    titles = [table.titles[at] for at in state]
    after = [table.find(f"next {title}", f"{title} next") for title in titles]
    if reading.layout.get("next_state") is not None:
        given = find_all(table, reading, "next_state")
        is_misplaced = any(at in after and at != own for at, own in zip(given, after, strict=False))
        named = [table.titles[at] for at in given]
        if len(given) == len(state) and (is_misplaced or _is_shuffled(titles, named)):
            raise ModelError(
                f"{table.source}: the state is {titles}, but the next state is {named}, in "
                "another order. List next_state= in the order of state=."
            )
        return {}
    taken = {*state, *ignored(table, reading)}
    found = [table.titles[at] for at in after if at is not None and at not in taken]
    if found and len(found) < len(state):
        lacking = next(x for x, at in zip(titles, after, strict=True) if at is None or at in taken)
        raise ModelError(
            f"{table.source} has {found[0]!r}, but no such column for {lacking!r}. Add one, even "
            "if it never changes, or list them all in next_state=. If each row's successor is the "
            "row below, pass next_state=False."
        )
    return {"next_state": found} if found else {}


def _is_shuffled(titles: list[str], named: list[str]) -> bool:
    """Whether these are the titles with one affix, as in "wear after", but in another order."""
    keys, given = [*map(title_key, titles)], [*map(title_key, named)]
    cuts = [cut(key) for key in keys if key for cut in (given[0].partition, given[0].rpartition)]
    meant = [[head + key + tail for key in keys] for head, found, tail in cuts if found]
    return given not in meant and sorted(given) in map(sorted, meant)


def _ranked(table: Table, sides: list[list[int]]) -> tuple[Table, list[Floats]]:
    """With each variable's numbers as ranks, which the reader of logs takes for names."""
    cells, levels = table.cells, []
    for columns in zip(*sides, strict=True):
        numbers = np.array([amounts_in(table, at) for at in columns])
        levels.append(np.unique(numbers))
        for at, values in zip(columns, numbers, strict=True):
            if (bad := np.isinf(values)).any():
                problem = f"{table.titles[at]!r} is infinite. Give a number, or leave it blank."
                raise table.fault(int(bad.argmax()), problem)
            ranks = np.where(np.isnan(values), np.nan, np.searchsorted(levels[-1], values))
            column = pl.Series(cells.columns[at], ranks, nan_to_null=True)
            cells = cells.with_columns(column.cast(pl.Int64))
    return replace(table, cells=cells), levels


def _refuse_doubts(table: Table, reading: Reading) -> None:
    """Unlike in `fit`, a last state cannot show that it is an end: hardly any is seen twice."""
    if reading.doubts:
        raise ModelError(reading.doubts[0])
    if reading.dropouts is not None and len(reading.dropouts.rows):
        raise ModelError(
            f"{table.source}: {reading.dropouts}. How did they end? Name the column that says so "
            "with terminated=, or pass terminated=True if all ended, or False if none did."
        )
