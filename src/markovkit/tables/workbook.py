"""A sheet of an Excel or OpenDocument workbook."""

import io
import re
import zlib
from collections.abc import Collection
from zipfile import BadZipFile, ZipFile, is_zipfile

import fastexcel
import polars as pl

from markovkit.errors import ModelError
from markovkit.tables.header import ROWS_SEARCHED, find_header, known_titles
from markovkit.tables.table import Table

_ERROR_TYPE = re.compile(rb' t="e"(?=[^<>]*>)')  # inside a tag, and so in nobody's text


def read_workbook(data: bytes, source: str, expected: Collection[str], sheet: str | None) -> Table:
    try:
        book = fastexcel.read_excel(_with_errors_as_text(data, source))
        sheet = _chosen_sheet(book, source, expected, sheet)
        cells = _exact_text(book, sheet)
    except (fastexcel.FastExcelError, BadZipFile, zlib.error) as error:
        reason = str(error).splitlines()[0]
        raise ModelError(f"Cannot open {source} as a workbook: {reason}. Save it again.") from None
    if len(book.sheet_names) > 1:
        source += f", sheet {sheet!r}"
    if (header := find_header(cells.head(ROWS_SEARCHED).rows(), expected)) is None:
        raise ModelError(f"{source} is empty. It needs a header and at least one row.")
    titles = [title or "" for title in cells.row(header)]
    return Table.of(cells.slice(header + 1), titles, source, header + 2).without_header_copies()


def _with_errors_as_text(data: bytes, source: str) -> bytes:
    """The reader takes a cell like #DIV/0! for an empty one, unless it is marked as text."""
    if not is_zipfile(io.BytesIO(data)):
        return data
    with ZipFile(io.BytesIO(data)) as book, ZipFile(marked := io.BytesIO(), "w") as copy:
        if any(name.endswith(".npy") for name in book.namelist()):
            raise ModelError(
                f"{source} is an .npz file, not a table. Give a CSV, Parquet or Excel file: to "
                "fit, a log of steps; for --warm-start or --policy, what solve --out wrote."
            )
        for name in book.namelist():
            part = book.read(name)
            copy.writestr(name, _ERROR_TYPE.sub(b' t="str"', part) if "sheets/" in name else part)
    return marked.getvalue()


def _chosen_sheet(
    book: fastexcel.ExcelReader, source: str, expected: Collection[str], sheet: str | None
) -> str:
    """The sheet asked for, or the only one with the expected titles, or the only one in use."""
    names = book.sheet_names
    if sheet is not None:
        fitting = [name for name in names if name.casefold() == str(sheet).casefold()]
    elif len(names) > 1:
        tops = {name: _load(book, name, "string", ROWS_SEARCHED).rows() for name in names}
        used = [name for name in names if tops[name]]
        fitting = [name for name in used if max(known_titles(tops[name], expected)) > 1] or used
    else:
        fitting = names
    if len(fitting) != 1:
        problem = "has several sheets" if sheet is None else f"has no sheet {sheet!r}"
        choices = ", ".join(map(repr, fitting or names))
        raise ModelError(f"{source} {problem}. Pick one of {choices} with sheet= (--sheet).")
    return fitting[0]


def _load(
    book: fastexcel.ExcelReader, sheet: str, dtype: fastexcel.DType, rows: int | None = None
) -> pl.DataFrame:
    loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=rows, dtypes=dtype)
    return loaded.to_polars()


def _exact_text(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """The reader rounds a number that it turns into text, so those digits are put back."""
    texts, numbers = _load(book, sheet, "string"), _load(book, sheet, "float")
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        differs = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(number.cast(pl.String).zip_with(differs & number.is_finite(), text))
    return pl.DataFrame(columns)
