"""The observations in a table: long, wide, or of paths."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.hidden.series import Series, are_grades, are_measured
from markovkit.estimation.layouts.amounts import net_amounts
from markovkit.estimation.layouts.cells import MISSING as BLANKS
from markovkit.estimation.layouts.cells import amounts_in, numbers_or_none, states_in
from markovkit.estimation.layouts.columns import (
    TITLES,
    account_for,
    find,
    find_all,
    note_unused,
    others,
    spare,
    titles_of,
)
from markovkit.estimation.layouts.endings import endings_in
from markovkit.estimation.layouts.journeys import journeys_in
from markovkit.estimation.layouts.long import WORDS, counted
from markovkit.estimation.layouts.options import Reading, remedy
from markovkit.estimation.layouts.paths import read_paths
from markovkit.estimation.layouts.roles import Roles, not_a_log, roles_in, used_in
from markovkit.estimation.layouts.row_order import RowOrder, changes
from markovkit.estimation.layouts.tabular import is_square, only_candidate, table_of
from markovkit.estimation.layouts.variables import Bins, bins_of, variables_in
from markovkit.estimation.layouts.wide import wide_columns, wide_rows
from markovkit.models.names import Names
from markovkit.models.observed import LARGEST_VALUE
from markovkit.numerics.arrays import Floats, Mask, row_indices
from markovkit.numerics.trellis.steps import MISSING
from markovkit.tables.header import title_key
from markovkit.tables.table import Table
from markovkit.tables.times import is_date

_OBSERVATION = re.compile(r"(observations?|obs)[0-9]*")


def series_in(source: Any, reading: Reading, emissions: str | None) -> Series:
    layout = dict(reading.layout)
    if (named := layout.pop("observation", None)) is not None:
        if layout.get("state"):
            raise ModelError("With hidden=, the state is not seen. Leave out state= (--state).")
        layout["state"] = named
    reading.layout = layout
    table = table_of(source, reading)
    if is_square(table) and not layout.get("wide"):
        raise not_a_log(table)
    if not (layout.get("wide") or layout.get("path")):
        titled = [at for at, t in enumerate(table.titles) if _OBSERVATION.fullmatch(title_key(t))]
        titled = _titled(table, "observation") or titled
        is_long = any(find_all(table, reading, role) for role in ("sort_by", "action"))
        ids = find_all(table, reading, "episode")
        is_long = is_long or any(table.column(at).n_unique() < len(table) for at in ids)
        is_numbered = len(titled) > 1 and not is_long  # as the columns of a wide log are
        seen = [] if layout.get("state") or is_numbered else titled
        if (seen := seen or find_all(table, reading, "state")) or layout.get("bins"):
            return _long(table, reading, seen, emissions)
    if not layout.get("wide") and (path := find(table, reading, "path")) is not None:
        return _paths(table, reading, path)
    if layout.get("wide") is not False and (columns := wide_columns(table, reading)):
        return _wide(table, reading, columns, emissions)
    only = only_candidate(table, reading, "observation")
    if table.column(only).head(100).cast(str).str.contains(" > ", literal=True).any():
        return _paths(table, reading, only)
    return _long(table, reading, [only], emissions)


def _paths(table: Table, reading: Reading, column: int) -> Series:
    """How a path ends is its last observation."""
    log = read_paths(table, reading, column)
    weight = None if log.mass is None else log.mass[log.first_row[:-1]].astype(np.float64)
    return Series(log.state, log.states, log.first_row, weight=weight)


def _wide(table: Table, reading: Reading, columns: list[int], emissions: str | None) -> Series:
    table, counts = wide_rows(table, reading, columns, "Observations")
    first = np.arange(len(table) + 1) * len(columns)
    keys = _keys(table, find_all(table, reading, "episode"), row_indices(first))
    if (values := _measurements(table, columns, emissions)) is not None:
        return Series(values.reshape(-1, 1), None, first, weight=counts, keys=keys)
    symbols, codes = states_in(table, reading, *columns, kind="observation")
    return Series(np.column_stack(codes).ravel(), symbols, first, weight=counts, keys=keys)


def _keys(table: Table, columns: list[int], rows: Any) -> tuple[pl.Series, ...]:
    return tuple(table.column(at)[rows].alias(table.titles[at]) for at in dict.fromkeys(columns))


def _measurements(table: Table, columns: list[int], emissions: str | None) -> Floats | None:
    """[row, column], unless these columns hold symbols."""
    if emissions == "categorical":
        return None
    has_floats = any(_has_decimals(table, at) for at in columns)
    if not (has_floats or emissions):
        return None
    if not (emissions or all(_is_mostly_numbers(table, at) for at in columns)):
        return None
    values = np.column_stack([amounts_in(table, at) for at in columns])
    for place, at in enumerate(columns):  # a dash is 0 among amounts, but here nothing was measured
        if (cells := table.column(at)).dtype == pl.String:
            values[cells.str.contains(r"^\p{Pd}$").fill_null(False).to_numpy(), place] = np.nan
    if (bad := (np.abs(values) > LARGEST_VALUE).any(axis=1)).any():
        raise table.fault(int(bad.argmax()), "this measurement is too large. Mend it, or blank it.")
    return values if emissions or are_measured(values, has_floats) else None


def _has_decimals(table: Table, column: int) -> bool:
    cells = table.column(column)
    if cells.dtype == pl.String:
        return cells.str.contains(r"[0-9]?[.,][0-9]|[0-9][eE]-[0-9]").any()
    return cells.dtype.is_float() or cells.dtype.is_decimal()


def _is_mostly_numbers(table: Table, column: int) -> bool:
    """A stray word among measurements is a fault, and does not make symbols of them."""
    if numbers_or_none(table, column) is not None:
        return True
    cells = table.column(column).head(1000).cast(pl.String).drop_nulls()
    are_numbers = cells.filter(~cells.is_in(BLANKS)).str.contains(r"^\W*[0-9][0-9.,eE+-]*\W*$")
    return 2 * int(are_numbers.sum()) > len(are_numbers)


def _long(table: Table, reading: Reading, seen: list[int], emissions: str | None) -> Series:
    keywords = {*TITLES, "sheet", "bins", "ignore", "ended_before"} - {"path", "next_state"}
    reading.allow(keywords, "a table of observations with a row per step")
    # A simulated log has the true states too, which tell nothing about what was seen.
    truth = [
        at for role in ("state", "next_state") for at in _titled(table, role) if at not in seen
    ]
    if truth and seen == _titled(table, "state") and not find_all(table, reading, "episode"):
        raise ModelError(
            f"{table.source} lists single steps, but hidden states show only in whole sequences. "
            "Give a row for each observation, and name the sequences with episode= (--episode)."
        )
    is_of_states = seen == _titled(table, "state") and not reading.named("state")
    ignored = [*reading.named("ignore"), *(table.titles[at] for at in truth)]
    reading.layout = {**reading.layout, "next_state": False, "ignore": ignored}
    bins = bins_of(table, reading)
    roles = roles_in(table, reading, seen, bins)
    if is_of_states and seen and roles["action"]:
        raise ModelError(
            f"{table.source} has no column 'observation', and a row's state comes before its "
            "action. Name the column of what was seen after it with observation= (--observation)."
        )
    if not roles["action"]:
        _drop_rewards(table, reading, roles)
    table, counts = counted(table, roles)
    is_lone = len(table.titles) == 1 and reading.layout.get("episode") is None
    table = _with_blank_rows(table) if is_lone else table
    order, told = journeys_in(table, reading, roles), len(reading.notes)
    clocks = [] if order.clock is None else [order.clock]
    clocks += [at for at in others(table, used_in(roles)) if is_date(table, at)]
    endings, begins = endings_in(table, reading, order, clocks), order.begins.copy()
    for flags in (endings.terminated, endings.truncated):
        begins[1:] |= False if flags is None else flags[:-1]
    symbols, cells = _observations(table, reading, bins, roles, emissions)
    series = Series(
        cells[order.rows],
        symbols,
        np.append(np.flatnonzero(begins), len(begins)),
        tuple(table.titles[at] for at in roles["state"]),
        None if counts is None else _weights(table, order, begins, counts[order.rows]),
        keys=_keys(table, roles["episode"] + roles["sort_by"], order.rows),
    )
    if roles["action"]:
        series = _with_decisions(series, table, reading, bins, roles, order, endings.terminated)
    if not told:
        advice = "Name what is observed with observation=, or pass ignore= (--ignore)."
        note_unused(table, reading, spare(table, reading, used_in(roles)), advice)
    count, words = len(series.first_step) - 1, WORDS | {"state": "Observation"}
    words |= {"cost": "Taken off it"} if roles["reward"] else {}
    uses = {words[role]: roles[role] for role in words}
    account_for(table, reading, f"a step each, in {count:,} sequence{'s' * (count != 1)}", uses)
    return series


def _titled(table: Table, role: str) -> list[int]:
    return [at for at, title in enumerate(table.titles) if title_key(title) == title_key(role)]


def _with_blank_rows(table: Table) -> Table:
    """In a lone column, an empty row is an observation that is missing."""
    places = np.asarray(table.lines) - table.lines[0]
    if places[-1] + 1 == len(table):
        return table
    rows = pl.repeat(None, int(places[-1]) + 1, dtype=pl.Int64, eager=True)
    cells = table.cells.select(pl.all().gather(rows.scatter(places, np.arange(len(table)))))
    return replace(table, cells=cells, lines=range(table.lines[0], table.lines[-1] + 1))


def _drop_rewards(table: Table, reading: Reading, roles: Roles) -> None:
    for role in ("reward", "cost"):
        if reading.named(role):
            raise ModelError(
                f"{table.source} has no actions, and an HMM earns nothing. Leave out {role}= "
                f"(--{role}), or name the decisions with action= (--action)."
            )
        roles[role] = []


def _observations(
    table: Table, reading: Reading, bins: Bins, roles: Roles, emissions: str | None
) -> tuple[Names | None, Any]:
    columns = roles["state"]
    plain = [at for at in columns if at not in bins]
    values = _measurements(table, plain, emissions) if plain else None
    if values is not None and roles["action"] and not emissions and are_grades(values):
        values = None
    if values is None and not (emissions == "gaussian" and bins):
        symbols, (codes,) = variables_in(table, reading, bins, columns, kind="observation")
        return symbols, codes
    if values is not None and not roles["action"] and plain == columns:
        return None, values
    if values is None:
        raise ModelError("bins= (--bin) makes symbols of numbers. Leave out that or emissions=.")
    edges = sorted({float(f"{x:.3g}") for x in np.nanquantile(values[:, 0], [0.25, 0.5, 0.75])})
    why = "A POMDP's observations are symbols" if roles["action"] else "The others are in bins"
    raise ModelError(
        f"{table.source}: {table.titles[plain[0]]!r} holds measurements. {why}, so group them, as "
        f"with {remedy(bins={table.titles[plain[0]]: edges})}."
    )


def _weights(table: Table, order: RowOrder, begins: Mask, counts: Floats) -> Floats:
    if (bad := changes(counts) & ~begins).any():
        problem = "the count or weight changes within a sequence. Give all its rows the same."
        raise table.fault(int(order.table_rows(int(bad.argmax()))), problem)
    return np.asarray(counts[begins])


def _with_decisions(
    series: Series,
    table: Table,
    reading: Reading,
    bins: Bins,
    roles: Roles,
    order: RowOrder,
    ends: Mask | None,
) -> Series:
    actions, (taken,) = variables_in(table, reading, bins, roles["action"], kind="action")
    action, paid = taken[order.rows], roles["reward"] + roles["cost"]
    reward = net_amounts(table, roles["reward"], roles["cost"])[order.rows] if paid else None
    is_idle = action == MISSING
    is_closing = np.zeros(len(action), np.bool_)
    is_closing[series.first_step[1:] - 1] = True
    if (bad := is_idle & ~is_closing).any() or is_idle.all():
        raise table.fault(
            order.table_rows(bad if bad.any() else is_idle),
            f"{titles_of(table, roles['action'])} is blank. Name each step's action, even if it "
            "was to do nothing, or fit without actions with action=False (--pool-actions).",
        )
    if reward is not None and (bad := np.isinf(reward) | (np.isnan(reward) & ~is_idle)).any():
        problem = f"{titles_of(table, paid)} is empty or infinite. Give each step what it earned."
        raise table.fault(order.table_rows(bad), problem)
    costs = bool(roles["cost"] and not roles["reward"])
    return replace(series, action=action, actions=actions, reward=reward, ends=ends, costs=costs)
