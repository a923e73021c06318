"""Find the row that names the columns, and compare titles as people mean them."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

ROWS_SEARCHED = 60

_UNIT = re.compile(r"(?<=\S)\s*(\([^()]*\)|\[[^\[\]]*\])\s*$")

Rows = Sequence[Sequence[str | None]]


def title_key(title: str) -> str:
    """What `Next State`, `next_state` and `nextState`, or `Cost ($)` and `cost`, have in common."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", title)).casefold()


def unit_of(title: str) -> str:
    """The brackets at its end, which `title_key` passes over."""
    return found[1] if (found := _UNIT.search(title)) else ""


def known_titles(rows: Rows, expected: Collection[str]) -> list[int]:
    """How many of the expected titles each row holds."""
    keys = {title_key(title) for title in expected}
    return [len(keys & {title_key(cell or "") for cell in row if _is_word(cell)}) for row in rows]


def find_header(rows: Rows, expected: Collection[str]) -> int | None:
    """The row with the most expected titles, or else the first that spans the table."""
    filled = {
        number: places
        for number, row in enumerate(rows)
        if (places := [place for place, cell in enumerate(row) if cell and cell.strip()])
    }
    if not filled:
        return None
    known = known_titles(rows, expected)
    if max(known) >= 2:
        return known.index(max(known))
    sizes = sorted(map(len, filled.values()))
    usual = sizes[len(sizes) // 2]
    if usual == 1 and any(known):
        return known.index(1)
    numbers = list(filled)
    for number, following in pairwise(numbers):
        # The header of a matrix leaves its corner empty, or out.
        places, below = filled[number], filled[following]
        shares_name = not {*rows[number]}.isdisjoint(rows[following][place] for place in below)
        has_no_corner = len(places) == len(below) - 1 and shares_name
        is_full = len(places) >= max(usual - 1, min(usual, 2))
        if is_full and (places[-1] >= below[-1] or has_no_corner):
            return number
    return numbers[0]


def lacks_corner(titles: Sequence[str | None], below: Rows) -> bool:
    """Whether the rows start with a name that has no title, as R writes a matrix."""
    rows = [row for row in below if any(row)]
    is_one_short = {*map(len, rows)} == {len(titles) + 1}
    return is_one_short and bool(titles[0]) and rows[0][0] == titles[0]


def _is_word(cell: str | None) -> bool:
    """A quick test that spares the many numbers of a wide matrix a closer look."""
    return cell is not None and bool(cell.lstrip("0123456789.,-e "))


def has_word(title: str, words: str) -> bool:
    """Whether a title holds one of these alternatives as a word, or its plural."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", title)
    return bool(re.search(rf"\b({words})s?\b", spaced, re.IGNORECASE))
