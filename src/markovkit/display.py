"""Numbers, lists and notebook tables for people. A printed bound is rounded outward."""

from collections.abc import Callable, Iterable, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from difflib import get_close_matches
from html import escape
from itertools import islice
from math import ceil, inf, isfinite, isinf, log10
from typing import Any

_MOST_ROWS, _MOST_LETTERS, _MOST_DIGITS = 12, 80, 7
_OUTWARDS = {"lower": ROUND_FLOOR, "upper": ROUND_CEILING}  # so that a printed bound still holds


def amount(number: float, digits: int = 4) -> str:
    """Whole units are never rounded away, up to where an exponent is easier to read."""
    if isinf(number):
        return "unlimited" if number > 0 else "minus unlimited"
    if 10 ** (digits - 1) <= abs(number) < 1e15:
        return f"{number:,.0f}"
    return f"{number + 0.0:.{digits}g}"


def supported(value: float, lower: float, upper: float) -> str:
    """The value, cut so that all from `lower` to `upper` is within one in its last digit."""
    if lower == upper:
        text = f"{value + 0.0:.{_MOST_DIGITS}g}"
        return f"{Decimal(text):g}" if isfinite(value) else text  # a float would write 1e-07
    error = max(value - lower, upper - value)
    if not isfinite(error):
        return "?"
    return _rounded(value, ceil(log10(2 * error)), ROUND_HALF_EVEN)


def outward(lower: float, upper: float) -> tuple[str, str]:
    """Short bounds that contain the exact ones."""
    place = _place_of(upper - lower)
    return _rounded(lower, place, ROUND_FLOOR), _rounded(upper, place, ROUND_CEILING)


def alike(value: float, lower: float, upper: float) -> list[str]:
    """An estimate and its outward bounds, to one place. All have an exponent, or none."""
    texts = [_rounded(value, _place_of(upper - lower), ROUND_HALF_EVEN), *outward(lower, upper)]
    size = max((abs(x) for x in (value, lower, upper) if isfinite(x)), default=0)
    style = "f" if 1e-6 <= size < 1e15 else "e"
    return [f"{Decimal(x):{style}}" if 0 < abs(float(x)) < inf else f"{float(x):g}" for x in texts]


def _place_of(width: float) -> int:
    return ceil(log10(width)) - 3 if isfinite(width) and width > 0 else -400


def _rounded(number: float, place: int, rounding: str) -> str:
    """To a multiple of 10 ** place, or of a higher power if that takes too many digits."""
    if not isfinite(number):
        return str(number)
    exact = Decimal(number)
    if exact:
        place = max(place, exact.adjusted() - _MOST_DIGITS + 1)
    rounded = exact.quantize(Decimal(1).scaleb(place), rounding)
    if not rounded:
        return "0" if place <= 0 else f"0e+{place}"
    return f"{rounded:g}"


def and_more(total: int, shown: int) -> str:
    """The end of a list that shows only its first items."""
    return f" and {total - shown:,} more" if total > shown else ""


def closest(
    word: Any, known: Iterable[Any], cutoff: float, key: Callable[[Any], str] = str
) -> list[Any]:
    """The known item whose `key` is most like the word's, if any is as alike as `cutoff`."""
    by_key = {key(item): item for item in known}
    return [by_key[match] for match in get_close_matches(key(word), by_key, 1, cutoff)]


def did_you_mean(
    word: Any, known: Iterable[Any], cutoff: float = 0.6, key: Callable[[Any], str] = str
) -> str:
    """The question, or the empty text if nothing is close."""
    return "".join(f"Did you mean {item!r}?" for item in closest(word, known, cutoff, key))


def notebook_table(thing: object, rows: Iterable[Mapping[str, Any]], lines: str = "") -> str:
    """A caption or a `repr`, any `lines`, and the first rows alone, all escaped."""
    first = list(islice(rows, _MOST_ROWS + 1))
    caption = thing if isinstance(thing, str) else repr(thing)[1:-1]
    heading = f"<p><b>{escape(caption)}</b></p>"
    heading += "".join(f"<p>{escape(line)}</p>" for line in lines.splitlines())
    if not first:
        return heading
    cells = ["".join(f"<th>{escape(title)}</th>" for title in first[0])]
    for row in first[:_MOST_ROWS]:
        cells.append("".join(f"<td>{escape(_text(*cell))}</td>" for cell in row.items()))
    if len(first) > _MOST_ROWS:
        cells.append("<td>…</td>" * len(first[0]))
    table = "".join(f"<tr>{line}</tr>" for line in cells)
    # A notebook would take text between dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}<table>{table}</table></div>'


def _text(title: str, cell: Any) -> str:
    if isinstance(cell, float) and title not in ("state", "next_state", "action"):
        rounded = Context(_MOST_DIGITS, _OUTWARDS.get(title)).create_decimal_from_float(cell)
        return f"{float(rounded) + 0.0:.{_MOST_DIGITS}g}"
    text = "" if cell is None else str(cell)
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}…"
