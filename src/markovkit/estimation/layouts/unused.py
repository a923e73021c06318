"""Unused columns: refuse what looks like a count or an ending, and keep the rest as covariates.

A title may say what a column is, but its cells decide as well. A test of significance here has a
level of under one in a hundred, so that a column of no bearing passes.
"""

from contextlib import suppress

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.layouts.cells import TRUTH, numbers_or_none
from markovkit.estimation.layouts.columns import codes_of, ignored, is_identity, is_label
from markovkit.estimation.layouts.options import STEP, Covariate, Covariates, Reading, remedy, spelt
from markovkit.estimation.layouts.row_order import RowOrder, changes
from markovkit.estimation.layouts.variables import Bins
from markovkit.estimation.log import Log
from markovkit.models.build.from_table.roles import REMARKS
from markovkit.numerics.arrays import Integers, Mask
from markovkit.numerics.read_only import owned
from markovkit.tables.header import has_word, title_key
from markovkit.tables.table import Table
from markovkit.tables.times import is_date

_COUNT = "^n$|^n obs$|count|freq|frequency|occurrence"
_WEIGHT = "[pfs]?weight|wt|wgt"
_CUT_OFF = "truncated|truncation|time ?out|timed out|censored|cut ?off"
_ENDED = "done|terminal|terminat(ed|ion)|ended|finished|churn(ed)?|dead|died|death|deceased|last"
ROWS_TESTED, LEVEL = 100_000, 1e-3
_MOST_ROWS = 200_000


def refuse_counts(
    table: Table,
    reading: Reading,
    unused: list[int],
    is_tabulated: bool,
    order: RowOrder | None = None,
) -> None:
    """A column of numbers is a count if it is titled so, or if hardly a row repeats another.

    Where rows follow each other in an `order`, it must also be the same throughout an episode.
    """
    for column in unused:
        title = table.titles[column]
        is_weight = has_word(title, _WEIGHT)
        is_titled = is_weight or has_word(title, _COUNT)
        if not is_titled and (not is_tabulated or _is_aside(table, column)):
            continue
        numbers = numbers_or_none(table, column)
        if numbers is None or not (numbers >= 0).all() or (numbers == 1).all():
            continue
        if not is_titled and len(numbers) > 2 and (np.diff(numbers) == 1).all():  # a row number
            continue
        if order is not None and (changes(numbers[order.rows]) & ~order.begins).any():
            continue
        use = remedy(**{"weight" if is_weight else "count": title})
        raise ModelError(
            f"{table.source}: the column {title!r} looks like a count, but each row would be "
            f"counted once. If it says how much a row stands for, pass {use}. If not, pass "
            f"{reading.ignoring(title)}."
        )


def is_titled_as_count_or_ending(title: str) -> bool:
    return has_word(title, f"{_COUNT}|{_ENDED}")


def is_tabulation(table: Table, keys: list[int], unused: list[int], least: float) -> bool:
    """Whether no two rows are alike, where `least` pairs or more would be by chance.

    Rows may be told apart by further categories, as in a table of counts by region.
    """
    if len(table) > ROWS_TESTED or not unused:
        return False
    strata = [at for at in unused if 2 * table.column(at).n_unique() <= len(table)]
    strata = [at for at in strata if not is_identity(table, at)]
    for columns, expected in ((keys, least), (keys + strata, 3)):
        # A list of steps with few repeats is no sample of them either.
        if codes_of(table, columns).max() + 1 >= len(table) * (1 if expected else 0.75):
            shares = [np.bincount(codes_of(table, [at])) / len(table) for at in columns]
            by_chance = pairs_among(np.array([len(table)])) * np.prod([p @ p for p in shares])
            return bool(by_chance >= expected)
    return False


def refuse_endings(
    table: Table, reading: Reading, unused: list[int], order: RowOrder, log: Log, known: Mask
) -> None:
    """An ending is titled like one, or marks only rows after which the log starts afresh."""
    if not unused:
        return
    rows, is_last = order.table_rows(known), np.roll(log.begins(), -1)
    is_final = ~log.are_left()[log.last_seen(slice(None))]  # the state says as much already
    for column in unused:
        title, cells = table.titles[column], table.column(column)
        is_titled = has_word(title, f"{_ENDED}|{_CUT_OFF}")
        if (not is_titled and _is_aside(table, column)) or cells.head(1000).n_unique() > 4:
            continue
        within = cells.gather(rows[:1000][~is_last[:1000]])
        if not is_titled and len(log.first_row) > 2 and within.n_unique() > 1:
            continue
        cells, usual = cells.gather(rows), within.mode().sort()[:1].to_list()
        values = cells.unique().drop_nulls().sort().to_list()
        is_flag = all(str(value).lower() in TRUTH for value in values)
        if is_flag and is_titled:
            is_denied = has_word(title, "not|non")
            usual = [None, *(value for value in values if TRUTH[str(value).lower()] == is_denied)]
        marks = [value for value in values if value not in usual]
        marked = cells.is_in(marks).fill_null(False).to_numpy()
        is_cut = has_word(title, _CUT_OFF)
        if not 0 < len(marks) <= 3 or (is_final[marked].all() and not is_cut):
            continue
        # "Inspection done" is no ending if the episodes go on, unless it marks whole ones.
        is_within = (marked & ~is_last).any() and (changes(marked) & ~log.begins()).any()
        is_bare = has_word(title, f"^(is |not |time ?limit\\W)?({_ENDED}|{_CUT_OFF})s?$")
        is_named = is_titled and is_flag and (is_bare or not is_within)
        if not is_named and not (usual and _start_afresh(log, marked, is_last)):
            continue
        flags = [f"{title}={value}" for value in marks]
        if is_flag and all(TRUTH[str(value).lower()] for value in marks):
            flags = [title]
        uses = [
            f"If the process ended there, pass {remedy(terminated=flags)}.",
            f"If only the record stops there, pass {remedy(truncated=flags)}.",
        ]
        uses = uses[::-1] if is_cut else uses
        raise table.fault(
            int(rows[marked.argmax()]),
            f"{title!r} seems to mark the end of an episode. {' '.join(uses)} If it marks "
            f"neither, pass {reading.ignoring(title)}.",
        )


def _start_afresh(log: Log, marked: Mask, is_last: Mask) -> bool:
    """Whether the marked rows are all last ones or, in one long journey, all lead to its start."""
    if len(log.first_row) > 2:
        count, level = np.count_nonzero(marked), max(LEVEL, 2 / len(marked))
        return bool(is_last[marked].all() and count > 1 and is_last.mean() ** count < level)
    after, is_start = marked[:-1], log.state[1:] == log.state[0]
    given = log.with_action(log.state)[:-1].clip(0)
    # Where the state and the action always lead to the start, the mark adds nothing.
    p_value = (np.bincount(given, is_start) / np.bincount(given).clip(1))[given[after]].prod()
    return bool(is_start[after].all() and p_value < LEVEL)


def _is_aside(table: Table, column: int) -> bool:
    is_remark = title_key(table.titles[column]) in REMARKS
    return is_remark or is_label(table, column)


def pairs_among(sizes: np.ndarray) -> float:
    return float((sizes * (sizes - 1.0)).sum() / 2)


def sample_of(log: Log) -> Integers:
    """All rows, or as many as a test needs. The same log gives the same ones."""
    if (count := len(log.state)) <= _MOST_ROWS:
        return np.arange(count)
    return np.unique(np.random.default_rng(0).integers(count, size=_MOST_ROWS))


def covariates_in(
    table: Table,
    reading: Reading,
    unused: list[int],
    roles: dict[str, list[int]],
    bins: Bins,
    log: Log,
    rows: Integers,
) -> Covariates:
    """The unused columns, what bins leave of theirs, and the period. `table` holds these rows."""
    dropped, episode = ignored(table, reading), roles["episode"]
    columns = dict.fromkeys([*unused, *bins, *roles["sort_by"]])
    found = [
        _covariate(table, at, list(map(spelt, bins.get(at, []))))
        for at in columns
        if at not in dropped and at not in roles["action"]
    ]
    place = rows.astype(np.float64)
    if log.start is not None and not roles["sort_by"] and STEP not in reading.named("ignore"):
        if episode:
            place = place - log.first_row[np.searchsorted(log.first_row, rows, side="right") - 1]
        found.append(Covariate(STEP, "order", place, []))
    # What the period does would show in the episodes too.
    is_timeless = STEP in reading.named("ignore") or not {*dropped}.isdisjoint(roles["sort_by"])
    if episode and not (is_timeless or episode[0] in dropped or episode[0] in columns):
        number = np.searchsorted(log.first_row, rows, side="right").astype(np.float64)
        found.append(Covariate(table.titles[episode[0]], "order", number, []))
    states = [table.titles[at] for at in roles["state"]]
    return Covariates(table.source, rows, tuple(found), states, reading.named("ignore"))


def _covariate(table: Table, column: int, edges: list[object]) -> Covariate:
    title, cells = table.titles[column], table.column(column)
    if is_date(table, column):
        with suppress(ModelError):
            microseconds = table.ordered(column).dt.epoch("us").to_numpy() * 1.0
            return Covariate(title, "date", microseconds, edges)
    if not is_identity(table, column) and (numbers := numbers_or_none(table, column)) is not None:
        return Covariate(title, "number", owned(numbers), edges)
    if cells.dtype.is_temporal() or cells.name in table.orders:
        key = cells.to_physical() if cells.dtype.is_temporal() else cells.rank("dense")
        if cells.n_unique() > 12:
            return Covariate(title, "order", key.cast(pl.Float64).to_numpy(), edges)
    return Covariate(title, "category", cells.rank("dense").cast(pl.Float64).to_numpy(), edges)
