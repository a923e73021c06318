"""Columns of names, as codes into the list of the distinct ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from markovkit.numerics.arrays import Indices
from markovkit.tables.spelling import MAY_NOT_BE_TEXT, name_from_text


class Coded(NamedTuple):
    codes: list[Indices]  # for each column; -1 where the cell is empty
    names: Sequence[Any]  # in order of appearance, a column at a time; a range if 0, 1, 2...


def code_names(columns: Sequence[pl.Series]) -> Coded:
    columns = [_integers_or_text(column) for column in columns]
    if any(column.dtype == pl.String for column in columns):
        columns = [column.cast(pl.String) for column in columns]
    cells = pl.concat([column.alias("") for column in columns])
    codes, names = _code_text(cells) if cells.dtype == pl.String else _code_integers(cells)
    return Coded(np.split(codes, np.cumsum([len(column) for column in columns[:-1]])), names)


def _integers_or_text(column: pl.Series) -> pl.Series:
    """Whole floats count as integers, since one empty cell makes pandas turn those into floats."""
    if column.dtype.is_numeric() or column.dtype == pl.String:
        sample = column.head(100)
        if sample.cast(pl.Int64, strict=False).null_count() == sample.null_count():
            integers = column.cast(pl.Int64, strict=False)
            if integers.cast(column.dtype).equals(column):
                return integers
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _code_integers(cells: pl.Series) -> tuple[Indices, Sequence[Any]]:
    distinct = cells.drop_nulls().unique(maintain_order=True).to_numpy()
    count = len(distinct)
    if np.array_equal(distinct, np.arange(count)):
        return cells.cast(pl.Int32).fill_null(-1).to_numpy(), range(count)
    codes = cells.replace_strict(distinct, np.arange(count, dtype=np.int32), default=-1)
    return codes.cast(pl.Int32).to_numpy(), distinct.tolist()


def _code_text(cells: pl.Series) -> tuple[Indices, Sequence[Any]]:
    distinct = cells.drop_nulls().unique(maintain_order=True)
    codes = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    names = distinct.to_list()
    special = distinct.str.contains(MAY_NOT_BE_TEXT).arg_true()
    for at in special:
        names[at] = name_from_text(names[at])
    if len(special) and len(set(names)) < len(names):  # (1,2) and (1, 2) are one name
        merged: dict[Any, int] = {}
        new_codes = [merged.setdefault(name, len(merged)) for name in names]
        return np.array([*new_codes, -1], np.int32)[codes], list(merged)
    return codes, names
