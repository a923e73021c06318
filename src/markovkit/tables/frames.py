"""A Polars or pandas data frame, or a dict of columns, without importing pandas or PyArrow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.tables.name_columns import take
from markovkit.tables.spelling import name_to_text
from markovkit.tables.table import Table

_USUAL_NUMBERS = (np.int32, np.int64, np.float32, np.float64)


def read_frame(frame: Any, source: str = "The data frame", first_row: int = 0) -> Table:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        titles, columns = frame.columns, frame.get_columns()
    elif hasattr(frame, "iloc") and hasattr(frame, "columns"):
        labelled = [*_index_columns(frame), *frame.items()]
        titles = [_text(title) for title, _ in labelled]
        columns = [_from_pandas(column) for _, column in labelled]
    elif isinstance(frame, Mapping):
        titles = list(map(_text, frame))
        columns = [_from_sequence(column) for column in frame.values()]
        if len({len(column) for column in columns}) > 1:
            raise ModelError("The columns differ in length. Give each a cell for every row.")
    else:
        raise ModelError(
            f"A table is a file, or a pandas or Polars data frame, not a {type(frame).__name__}."
        )
    cells = pl.DataFrame({str(place): _simple(column) for place, column in enumerate(columns)})
    return Table.of(cells, titles, source, first_row)


def _index_columns(frame: Any) -> list[tuple[Any, Any]]:
    """The index, unless it only counts the rows."""
    index = frame.index
    if any(name is not None for name in index.names):
        levels = [(name, index.get_level_values(at)) for at, name in enumerate(index.names)]
        return [("" if name in (None, *frame.columns) else name, level) for name, level in levels]
    is_edge = len(index) <= frame.shape[1] and {*map(str, index)} <= {*map(str, frame.columns)}
    return [("", index.to_flat_index())] if is_edge or index.dtype.kind == "O" else []


def _from_pandas(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None) is not None:
        return pl.Series(column.to_numpy(f"datetime64[{column.dtype.unit}]").astype("M8[us]"))
    if type(column.dtype).__module__.startswith("numpy") and column.dtype.kind in "biufMm":
        values = column.to_numpy()
        is_coarse = values.dtype.name.endswith("[s]")
        return pl.Series(values.astype(f"{values.dtype.kind}8[ms]") if is_coarse else values)
    codes, distinct = column.factorize()
    return take(_from_objects(distinct.tolist()), codes)


def _from_sequence(column: Any) -> pl.Series:
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype in _USUAL_NUMBERS:
        return pl.Series(column)
    values = list(column)
    kinds = set(map(type, values))
    is_numeric = kinds == {float} or (kinds == {int} and max(map(abs, values)) < 2**63)
    return pl.Series(values) if is_numeric else _from_objects(values)


def _from_objects(values: list[Any]) -> pl.Series:
    if {*map(type, values)} <= {str, type(None)}:
        return pl.Series(values, dtype=pl.String)
    blank = [value is None or (isinstance(value, float) and value != value) for value in values]
    texts = [None if gone else _text(value) for value, gone in zip(values, blank, strict=True)]
    return pl.Series(texts, dtype=pl.String)


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if isinstance(value, str) else name_to_text(value)


def _simple(column: pl.Series) -> pl.Series:
    """Numbers, dates and truth values as they are, and anything else as text."""
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype == pl.Struct:
        return _from_objects([row and tuple(row.values()) for row in column.to_list()])
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return _from_objects(column.to_list())
    if column.dtype.is_integer() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
        return column
    return column.cast(pl.String)
