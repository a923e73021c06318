"""The cells of a log's columns, as states, amounts, counts and flags."""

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
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask
from markovkit.tables.coding import likeness
from markovkit.tables.table import Table

_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "<NA>")
_WHOLE = re.compile(r"-?[0-9]{1,15}\.0+|-?[0-9](\.0+)?[eE]\+[0-9]?[0-9]")
_DASHES = frozenset("-.?")
_TRUTH = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTH |= {"false": False, "no": False, "0": False, "0.0": False}
_MOST_COUNTED = 2**53


def states_in(
    table: Table,
    reading: Reading,
    *columns: int,
    missing: Iterable[str] = _MISSING,
    kind: str = "state",
) -> tuple[Names, list[Indices]]:
    coded = table.names(*columns)
    names, declared = list(coded.names), reading.states if kind == "state" else None
    texts = {name for name in names if isinstance(name, str)}.difference(declared or ())
    blanks = texts.intersection(missing)
    if texts and all(_WHOLE.fullmatch(text) or text in blanks or text in _DASHES for text in texts):
        # Among whole numbers, a dash is a blank, and 2.0 is how pandas writes 2 beside a blank.
        marks = blanks | (texts & _DASHES)
        blanks = marks if len(marks) < len(names) else blanks
        wholes = {text: int(float(text)) for text in texts - marks}
        names = [wholes.get(name, name) for name in names]
    if blanks:
        names = [None if name in blanks else name for name in names]
    if blanks and kind == "state":
        reading.note(
            f"{table.source}: read {listing(sorted(blanks))} as blank. For a state of that name, "
            "list the states with states= (--states)."
        )
    states, positions = code_objects(names)
    states.kind = kind
    if not declared and texts:
        _note_lookalikes(states, table, reading)
    positions = np.append(positions, np.int32(UNKNOWN))
    return states, [positions[codes] for codes in coded.codes]


def amounts_in(table: Table, column: int) -> Floats:
    """NaN for a blank, however it is written."""
    cells = table.column(column)
    if cells.dtype == pl.String and (marked := cells.is_in(_MISSING)).any():
        table = replace(table, cells=table.cells.with_columns(cells.set(marked, None)))
    return table.numbers(column, dash_is_zero=True)[0]


def counted_rows(table: Table, *columns: int) -> tuple[Table, Integers]:
    """The rows that happened at least once, and their counts [column, row]."""
    counts = table.numbers(*columns, dash_is_zero=True)
    for column, numbers in zip(columns, counts, strict=True):
        table.require(column, "Give a count on every row, 0 if there is none.")
        if (bad := (numbers < 0) | np.isinf(numbers) | (numbers != np.floor(numbers))).any():
            problem = f"{numbers[bad.argmax()]:g} in column {table.titles[column]!r} is no count."
            raise table.fault(int(bad.argmax()), f"{problem} Write a whole number, 0 or more.")
        if numbers.sum() > _MOST_COUNTED:
            raise ModelError(f"{table.source}: the counts add up to over 2**53. Check them.")
    if not (happened := np.any(counts, axis=0)).any():
        raise ModelError(f"{table.source}: every count is 0. Give some rows that happened.")
    return table.filter(happened), np.array(counts, np.int64)[:, happened]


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
    texts = pl.Series(list(map(str, states)), dtype=pl.String)
    if len(alike := texts.filter(likeness(texts).is_duplicated())):
        reading.note(
            f"{table.source}: the {states.kind}s {listing(alike.to_list())} differ only in how "
            "they are typed, and are kept apart. Spell them alike if they are the same."
        )
