"""Open a table, whatever it is kept in."""

import gzip
import os
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from markovkit.errors import ModelError
from markovkit.tables.frames import read_frame
from markovkit.tables.table import Table

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    path_or_frame: Any,
    *,
    expected: Collection[str] = (),
    sheet: str | None = None,
    is_long: bool = False,
) -> Table:
    """Read delimited text, Parquet, a workbook or a data frame. A file's content says which.

    `expected` holds titles that help to find the header, and the sheet; none is required.
    `is_long` saves memory, by keeping a text file's columns of plain integers as integers.
    """
    if isinstance(path_or_frame, Table):
        return path_or_frame
    if not isinstance(path_or_frame, str | os.PathLike):
        return read_frame(path_or_frame)
    source = os.fspath(path_or_frame)
    data = _contents(source)
    if data.startswith(_WORKBOOKS):
        from markovkit.tables.workbook import read_workbook

        return read_workbook(data, source, expected, sheet)
    if sheet is not None:
        raise ModelError(f"{source} is not a workbook, so it has no sheets. Leave sheet= out.")
    if data.startswith(_PARQUET) and (data.endswith(_PARQUET) or source.endswith(".parquet")):
        try:
            return read_frame(pl.read_parquet(data), source, first_row=1)
        except pl.exceptions.PolarsError as error:
            raise ModelError(f"Cannot read {source}: {error}. Save it again.") from None
    from markovkit.tables.delimited import read_delimited

    return read_delimited(data, source, expected, is_long)


def _contents(source: str) -> bytes:
    try:
        data = Path(source).expanduser().read_bytes()
        return gzip.decompress(data) if data.startswith(_GZIP) else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ModelError(f"Cannot unpack {source}: {error}. Save or copy it again.") from None
    except OSError as error:
        raise ModelError(f"Cannot read {source}: {error.strerror}. Check the path.") from None
