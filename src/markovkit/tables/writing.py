"""Write files whole or not at all, and keep text as text."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.numerics.arrays import Integers
from markovkit.tables.spelling import MAY_NOT_BE_ITS_NAME, REMARK, name_to_text

if TYPE_CHECKING:
    import polars as pl

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
SUFFIXES = (*_SEPARATORS, ".parquet", ".xlsx")

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH, _CELL_DIGITS = 1_048_575, 16_384, 32_767, 15
_MISREAD = rf"^[=+\-@\t\r]|{REMARK}"
_MAY_NEED_QUOTES = rf"{MAY_NOT_BE_ITS_NAME}|^[ #]| $|^$"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path of the same name, which takes the place of `path` if all goes well."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is a folder, a device or a read-only file")
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
            temporary = Path(folder, Path(path).name)
            yield temporary
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except OSError as error:
        missing = "" if target.parent.is_dir() else f"there is no folder {target.parent}"
        raise ModelError(
            f"Cannot write {path}: {missing or error.strerror or error}. Choose another place."
        ) from error


def write_frame(frame: "pl.DataFrame", path: str | os.PathLike[str]) -> None:
    """Write a table in the format that the path's ending names."""
    suffix = next(filter(Path(path).name.lower().endswith, SUFFIXES), None)
    if suffix is None:
        raise ModelError(f"Cannot write a table to {path}. End the name in {', '.join(SUFFIXES)}.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".parquet":
            frame.write_parquet(file)
        elif suffix == ".xlsx":
            _write_workbook(frame, file, path)
        else:
            _without_formulas(frame).write_csv(
                file,
                separator=_SEPARATORS[suffix],
                compression="gzip" if suffix.endswith(".gz") else "uncompressed",
                compression_level=1,  # a third of the time, for a slightly larger file
                check_extension=False,
            )


def name_column(title: str, names: Sequence[Any], positions: Integers | None = None) -> "pl.Series":
    """The names, or those at `positions` with -1 as null: as integers if all are, else as text."""
    import polars as pl

    if hasattr(names, "to_variables"):  # a grid of integers, which needs no tuple for each name
        variables = [pl.lit(pl.Series(part)) for part in names.to_variables(np.arange(len(names)))]
        pattern = f"({', '.join(['{}'] * len(variables))}{',' * (len(variables) == 1)})"
        column = pl.select(pl.format(pattern, *variables).alias(title)).to_series()
        return column if positions is None else take(column, positions)
    names = names[:]  # a wrapper gives up the list or range that it holds
    if isinstance(names, range):
        column = pl.Series(title, np.arange(names.start, names.stop, names.step, dtype=np.int64))
    elif (types := set(map(type, names))) == {int} and max(map(abs, names)) < 2**63:
        column = pl.Series(title, names, pl.Int64)
    elif types == {str}:
        column = pl.Series(title, names, pl.String)
        if len(odd := column.str.contains(_MAY_NEED_QUOTES).arg_true()):
            column.scatter(odd, [name_to_text(names[at]) for at in odd])
    elif types == {tuple} and set(map(type, chain.from_iterable(names))) <= {int, str}:
        column = pl.Series(title, list(map(repr, names)), pl.String)
    else:
        column = pl.Series(title, [name_to_text(name) for name in names], pl.String)
    return column if positions is None else take(column, positions)


def take(column: "pl.Series", positions: Integers) -> "pl.Series":
    """The cells at these positions, with null for -1."""
    import polars as pl

    return column.gather(pl.Series(positions).cast(pl.UInt32, strict=False))


def _without_formulas(frame: "pl.DataFrame") -> "pl.DataFrame":
    """Quote what a spreadsheet would run or our reader skip. `name_from_text` unquotes it."""
    import polars as pl

    def quoted(text: pl.Series) -> pl.Series:
        risky = text.filter(text.str.contains(_MISREAD)).unique()
        risky = risky.filter(~risky.str.contains(_NEGATIVE_NUMBER))
        return text.replace(risky, [repr(cell) for cell in risky]) if len(risky) else text

    texts = frame.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum())
    frame = frame.with_columns(quoted(column.cast(pl.String)) for column in texts)
    return frame.rename(dict(zip(frame.columns, quoted(pl.Series(frame.columns)), strict=True)))


def _write_workbook(frame: "pl.DataFrame", file: Any, path: object) -> None:
    from xlsxwriter import Workbook

    too_large = ModelError(
        f"Cannot write {path}: a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} cells, "
        f"each of up to {_CELL_LENGTH:,} characters. Write .csv or .parquet."
    )
    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        raise too_large
    with Workbook(file, {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns)
        for number, row in enumerate(frame.iter_rows(), start=1):
            if sheet.write_row(number, 0, map(_sheet_value, row)):
                raise too_large


def _sheet_value(value: Any) -> Any:
    """As text, the numbers that a cell cannot hold."""
    is_long = isinstance(value, int) and abs(value) >= 10**_CELL_DIGITS
    is_infinite = isinstance(value, float) and not math.isfinite(value)
    return str(value) if is_long or is_infinite else value
