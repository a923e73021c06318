"""Numbers as people type them: 0,5 and 1,234.5 and 80% and 1/3 and $12."""

from collections.abc import Sequence

import polars as pl

from markovkit.numerics.arrays import Floats
from markovkit.tables.faults import refuse

_GROUPED = r"[1-9][0-9]{0,2}(?:MARK[0-9]{3})+"
_EITHER = r"^[-+]?[1-9][0-9]{0,2}MARK[0-9]{3}%?$"  # a decimal mark, or one between thousands
_DECIMAL = r"^[-+]?(?:[0-9]*|GROUPED)MARK[0-9]+(?:[eE][-+]?[0-9]+)?%?$"
_OTHER = {".": ",", ",": "."}


def parse_numbers(columns: Sequence[pl.Series], separator: str | None) -> list[Floats]:
    """NaN stands for an empty cell. `separator` is that of the file, if it is text."""
    plain = [_plain(column) for column in columns]
    pairs = zip(columns, plain, strict=True)
    all_plain = all(column.null_count() == read.null_count() for column, read in pairs)
    if all_plain and separator != ";":
        return [read.to_numpy() for read in plain]
    texts = {at: _tidy(column) for at, column in enumerate(columns) if column.dtype == pl.String}
    marks = {mark for mark in _OTHER if any(_shows(text, mark) for text in texts.values())}
    if separator is None or (not marks and separator != ";"):
        marks.add(".")  # a program wrote these numbers
        doubted = "," if marks == {"."} and not _any_shows(texts, ".") else ""
    else:
        doubted = ""
    for at, column in enumerate(columns):
        if at in texts:
            plain[at] = _typed(texts[at], marks, doubted, at)
        refuse(
            plain[at].is_null() & column.is_not_null(),
            "is not a number. Write one like 0.25, 25% or 1/4.",
            at,
        )
    return [read.to_numpy() for read in plain]


def _plain(column: pl.Series) -> pl.Series:
    if column.dtype.is_temporal():
        return pl.Series([None] * len(column), dtype=pl.Float64)
    if column.dtype == pl.Float32:  # the 0.1 that was meant, not 0.10000000149
        column = column.cast(pl.String)
    return column.cast(pl.Float64, strict=False).fill_nan(None)


def _pattern(template: str, mark: str) -> str:
    grouped = _GROUPED.replace("MARK", f"[{_OTHER[mark]}]")
    return template.replace("MARK", f"[{mark}]").replace("GROUPED", grouped)


def _tidy(text: pl.Series) -> pl.Series:
    """Without currency signs, spaces between thousands, or an accountant's way with minus."""
    return (
        text.str.replace_all(r"[\u2212\u2013]", "-")
        .str.replace_all(r"\s*\p{Sc}\s*", "")
        .str.replace_all(r"([0-9])[\s'\u2019]([0-9]{3})\b", "${1}_${2}")
        .str.replace_all(r"(_[0-9]{3})[\s'\u2019]([0-9]{3})\b", "${1}${2}")
        .str.replace_all(r"([0-9])_([0-9]{3})", "${1}${2}")
        .str.replace_all(r"\s*([%/])\s*", "${1}")
        .str.replace(r"^\(([0-9.,]+%?)\)$|^([0-9.,]+)-$", "-${1}${2}")
    )


def _shows(text: pl.Series, mark: str) -> bool:
    """Whether some cell can only be read with this decimal mark."""
    fits = text.str.contains(_pattern(_DECIMAL, mark))
    return (fits & ~text.str.contains(_pattern(_EITHER, mark))).any()


def _any_shows(texts: dict[int, pl.Series], mark: str) -> bool:
    return any(_shows(text, mark) for text in texts.values())


def _typed(text: pl.Series, marks: set[str], doubted: str, column: int) -> pl.Series:
    for mark in doubted if len(marks) == 1 else _OTHER:
        refuse(
            text.str.contains(_pattern(_EITHER, mark)),
            f"is ambiguous: {mark!r} may mark decimals or thousands. "
            "Write thousands without a mark, or give decimals one more digit.",
            column,
        )
    cell = pl.first()
    for mark, other in _OTHER.items():
        # 1.234 is a thousand only where the comma is known to be the decimal mark.
        is_grouped = cell.str.contains(_pattern(r"^[-+]?GROUPED(?:MARK[0-9]*)?%?$", mark))
        if marks != {mark}:
            is_grouped &= ~cell.str.contains(_pattern(_EITHER, other))
        ungrouped = cell.str.replace_all(other, "", literal=True)
        text = text.to_frame().select(pl.when(is_grouped).then(ungrouped).otherwise(cell))[:, 0]
    # An exponent, unlike a division, makes 7% the very number that 0.07 is.
    text = text.str.replace_all(",", ".", literal=True).str.replace("%$", "e-2")
    parts = text.str.splitn("/", 2).struct.unnest()
    return (_plain(parts[:, 0]) / _divisor(parts[:, 1])).fill_nan(None)


def _divisor(text: pl.Series) -> pl.Series:
    return _plain(text.fill_null("1")).replace(0.0, None)
