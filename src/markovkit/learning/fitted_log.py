"""A log whose states are numbers, as a batch for fitted Q iteration."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.estimator import final_rewards
from markovkit.estimation.layouts.cells import amounts_in
from markovkit.estimation.layouts.columns import find_all, note_unused, spare
from markovkit.estimation.layouts.long import read_long
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.roles import roles_in, used_in
from markovkit.estimation.layouts.tabular import table_of
from markovkit.estimation.log import UNKNOWN, Log
from markovkit.learning.fitted_q import Batch
from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats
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
    after = [table.find(f"next {title}", f"{title} next") for title in titles]
    if layout.get("next_state") is None and None not in after:
        reading.layout = layout | {
            "next_state": [table.titles[at] for at in after if at is not None]
        }
    roles = roles_in(table, reading, state, {})
    if not (roles["action"] and roles["reward"] + roles["cost"]):
        raise ModelError(
            f"{table.source}: FittedQ needs each step's action, and its reward or cost. Name them "
            f"with action=, and reward= or cost=, from {table.listing()}."
        )
    if roles["count"]:
        raise ModelError(f"{table.source}: FittedQ takes no counts. Give each step its own row.")
    ranked, levels = _ranked(table, [side for side in (state, roles["next_state"]) if side])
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
    if not steps.any():
        raise ModelError(f"{table.source} shows no step from one state to the next. Give some.")
    live = np.flatnonzero(~log.terminal)
    ranks = np.reshape(log.states.take(live), (len(live), len(state)))
    inputs = np.column_stack([level[rank] for level, rank in zip(levels, ranks.T, strict=True)])
    row = np.where(log.terminal, -1, np.cumsum(~log.terminal) - 1)
    allowed = np.ones((len(live), len(log.actions)), np.bool_)
    final = final_rewards(log, log.reward)[log.next_state[steps]]
    reward = (log.reward[steps] + discount * final) * (-1 if log.costs else 1)
    ends = row[log.state[steps]], row[log.next_state[steps]]
    batch = Batch(inputs, allowed, ends[0], log.action[steps].astype(np.int64), reward, ends[1])
    return batch, log, titles, reading.in_words()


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
