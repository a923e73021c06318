"""What the columns of a log are for, and their cells as states, counts and flags."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.log import UNKNOWN
from markovkit.estimation.reading.layout import Reading
from markovkit.estimation.reading.states import code_objects
from markovkit.models.names import Names, listing
from markovkit.models.tabular.columns import REMARKS
from markovkit.models.tabular.columns import TITLES as MODEL_TITLES
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask
from markovkit.tables.coding import likeness
from markovkit.tables.header import title_key
from markovkit.tables.table import Table

TITLES = {
    "state": MODEL_TITLES["state"],
    "next_state": MODEL_TITLES["next_state"],
    "action": MODEL_TITLES["action"],
    "episode": ("episode",),
    "sort_by": ("step",),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "terminated": ("terminated",),
    "count": ("count",),
    "path": ("path", "paths"),
}
MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "<NA>")

_IDENTITY = re.compile(
    r"(^|[\W_])id($|[\W_])|(?-i:[a-z](ID|Id)$)|^(user|customer|client|patient|subject|person|"
    r"session|visitor|account|journey|trajectory|episode|run|case|unit|name)s?(id|no|num)?($|[\W_])",
    re.IGNORECASE,
)
_TIME = re.compile(
    r"^t$|(^|[\W_])(time|timestamp|datetime|date|day|week|month|quarter|year|period|wave|step|seq)"
    r"s?($|[\W_])",
    re.IGNORECASE,
)
_WHOLE = re.compile(r"-?[0-9]{1,15}\.0+|-?[0-9](\.0+)?[eE]\+[0-9]?[0-9]")
_DASHES = frozenset("-.?")
_TRUTH = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTH |= {"false": False, "no": False, "0": False, "0.0": False}
_MOST_COUNTED = 2**53


def find(table: Table, reading: Reading, role: str) -> int | None:
    """The column that the user named for a role, or else the one with its usual title."""
    if (title := reading.layout.get(role)) is not None:
        return None if isinstance(title, bool) else table.position(str(title))
    named = {title_key(given) for given in reading.layout.values() if isinstance(given, str)}
    return table.find(*(title for title in TITLES[role] if title_key(title) not in named))


def others(table: Table, used: Iterable[int | None]) -> list[int]:
    return sorted(set(range(len(table.titles))) - set(used))


def is_identity(table: Table, column: int) -> bool:
    return bool(_IDENTITY.search(table.titles[column]))


def is_time(table: Table, column: int) -> bool:
    return table.column(column).dtype.is_temporal() or bool(_TIME.search(table.titles[column]))


def titles_of(table: Table, columns: Iterable[int]) -> str:
    return listing([table.titles[at] for at in columns])


def note_unused(table: Table, reading: Reading, unused: Iterable[int], remedy: str) -> None:
    if telling := [at for at in unused if title_key(table.titles[at]) not in REMARKS]:
        reading.note(f"{table.source}: did not use {titles_of(table, telling)}. {remedy}")


def states_in(
    table: Table,
    reading: Reading,
    *columns: int,
    missing: Iterable[str] = MISSING,
    kind: str = "state",
) -> tuple[Names, list[Indices]]:
    coded = table.names(*columns)
    names, declared = list(coded.names), (reading.states or ()) if kind == "state" else ()
    texts = {name for name in names if isinstance(name, str) and name not in declared}
    blanks = texts & set(missing)
    if all(_WHOLE.fullmatch(text) for text in texts - blanks - _DASHES):
        # Among whole numbers, a dash is a blank, and 2.0 is how pandas writes 2 beside a blank.
        blanks |= texts & _DASHES if len(texts & _DASHES) + len(blanks) < len(names) else set()
        wholes = {text: int(float(text)) for text in texts - blanks - _DASHES}
        names = [wholes.get(name, name) for name in names]
    if blanks and kind == "state":
        reading.note(
            f"{table.source}: read {listing(sorted(blanks))} as blank. For a state of that name, "
            "list the states with states= (--states)."
        )
    states, positions = code_objects([None if name in blanks else name for name in names])
    states.kind = kind
    if not declared and texts:
        _note_lookalikes(states, table, reading)
    positions = np.append(positions, np.int32(UNKNOWN))
    return states, [positions[codes] for codes in coded.codes]


def amounts_in(table: Table, column: int) -> Floats:
    """NaN for a blank, however it is written."""
    cells = table.column(column)
    if cells.dtype == pl.String and (marked := cells.is_in(MISSING)).any():
        table = replace(table, cells=table.cells.with_columns(cells.set(marked, None)))
    return table.numbers(column, dash_is_zero=True)[0]


def counts_in(table: Table, *columns: int) -> list[Integers]:
    counts = table.numbers(*columns, dash_is_zero=True)
    for column, numbers in zip(columns, counts, strict=True):
        table.require(column, "Give a count on every row, 0 if there is none.")
        if (bad := (numbers < 0) | (numbers != np.floor(numbers))).any():
            problem = f"{numbers[bad.argmax()]:g} in column {table.titles[column]!r} is no count."
            raise table.fault(int(bad.argmax()), f"{problem} Write a whole number, 0 or more.")
        if numbers.sum() > _MOST_COUNTED:
            raise ModelError(f"{table.source}: the counts add up to over 2**53. Check them.")
    return [numbers.astype(np.int64) for numbers in counts]


def flags_in(table: Table, column: int) -> Mask:
    """An empty cell is false."""
    cells = table.column(column)
    if cells.dtype != pl.Boolean:
        text = cells.cast(pl.String)
        meaning = {cell: _TRUTH.get(cell.lower()) for cell in text.unique().drop_nulls()}
        if odd := [cell for cell, truth in meaning.items() if truth is None]:
            row = text.is_in(odd).arg_true()[0]
            problem = f"{text[row][:60]!r} in column {table.titles[column]!r}"
            raise table.fault(row, f"{problem} is neither true nor false. Write one, or 1 or 0.")
        cells = text.is_in([cell for cell, truth in meaning.items() if truth])
    return cells.fill_null(False).to_numpy()


def _note_lookalikes(states: Names, table: Table, reading: Reading) -> None:
    texts = pl.Series([str(name) for name in states], dtype=pl.String)
    if len(alike := texts.filter(likeness(texts).is_duplicated())):
        reading.note(
            f"{table.source}: the {states.kind}s {listing(alike.to_list())} differ only in how "
            "they are typed, and are kept apart. Spell them alike if they are the same."
        )
