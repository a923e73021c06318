"""What the columns of a log are for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from markovkit.errors import ModelError
from markovkit.estimation.layouts.options import STEP, Reading
from markovkit.models.build.from_table.roles import REMARKS
from markovkit.models.build.from_table.roles import TITLES as MODEL_TITLES
from markovkit.models.names import listing
from markovkit.numerics.arrays import Indices
from markovkit.tables.header import has_word, title_key
from markovkit.tables.table import Table
from markovkit.tables.times import TIME_WORDS, is_date

TITLES = {
    "state": MODEL_TITLES["state"],
    "next_state": MODEL_TITLES["next_state"],
    "action": MODEL_TITLES["action"],
    "episode": ("episode",),
    "sort_by": ("step",),
    "time": (),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "terminated": ("terminated",),
    "truncated": ("truncated",),
    "count": ("count",),
    "weight": (),
    "path": ("path", "paths"),
}
_IDENTITY = (
    "id|^(user|customer|client|patient|subject|person|session|visitor|account|journey|trajectory|"
    "episode|run|case|unit|name) ?(id|no|nr|num|number|name|code|key|idx|index)?\\W*$"
)
_MOST_LISTED = 30


def find_all(table: Table, reading: Reading, role: str) -> list[int]:
    """The columns that the user named for a role, or else the one with its usual title."""
    if reading.layout.get(role) is not None:
        return list(dict.fromkeys(map(table.position, reading.named(role))))
    # To ignore the episodes or the steps says only that their order has no bearing.
    roles = [*TITLES, *["ignore"] * (role not in ("episode", "sort_by"))]
    named = {title_key(title) for other in roles for title in reading.named(other)}
    found = table.find(*(title for title in TITLES[role] if title_key(title) not in named))
    return [] if found is None else [found]


def find(table: Table, reading: Reading, role: str) -> int | None:
    if len(found := find_all(table, reading, role)) > 1:
        raise ModelError(f"{role}= takes one column here, not {titles_of(table, found)}.")
    return found[0] if found else None


def ignored(table: Table, reading: Reading) -> list[int]:
    """Those that ignore= lists, or whose usual title is overruled, as by action=False."""
    titles = reading.named("ignore")
    found = [table.position(t) for t in titles if t != STEP or table.find(STEP) is not None]
    overruled = [role for role in TITLES if isinstance(reading.layout.get(role), bool)]
    keys = {title_key(title) for role in overruled for title in TITLES[role]}
    return found + [at for at, title in enumerate(table.titles) if title_key(title) in keys]


def others(table: Table, used: Iterable[int | None]) -> list[int]:
    return sorted(set(range(len(table.titles))) - set(used))


def spare(table: Table, reading: Reading, used: Iterable[int | None]) -> list[int]:
    """The columns that hold something, and are neither used nor ignored."""
    left = others(table, [*used, *ignored(table, reading)])
    return [at for at in left if table.column(at).null_count() < len(table)]


def is_identity(table: Table, column: int) -> bool:
    return has_word(table.titles[column], _IDENTITY)


def is_label(table: Table, column: int) -> bool:
    """Whether its numbers can only be ids or times, unlike those of "Revenue this month"."""
    is_titled = re.fullmatch(rf"({TIME_WORDS})(no|number|index)?", title_key(table.titles[column]))
    return bool(is_titled) or is_identity(table, column) or is_date(table, column)


def codes_of(table: Table, columns: Sequence[int]) -> Indices:
    """The same number from 0 for rows that agree in all these columns, blanks too."""
    return joint_ranks(map(table.column, columns))


def joint_ranks(keys: Iterable[Any]) -> Indices:
    cells = pl.DataFrame({str(place): key for place, key in enumerate(keys)})
    return cells.to_struct().rank("dense").to_numpy().astype(np.int32) - 1


def titles_of(table: Table, columns: Iterable[int]) -> str:
    return listing([table.titles[at] for at in columns])


def note_unused(table: Table, reading: Reading, unused: Iterable[int], remedy: str) -> None:
    if telling := [at for at in unused if title_key(table.titles[at]) not in REMARKS]:
        reading.note(f"{table.source}: did not use {titles_of(table, telling)}. {remedy}")


def account_for(
    table: Table, reading: Reading, kind: str, uses: Mapping[str, Sequence[int]]
) -> None:
    """Say what each column was taken for. `uses` goes from words to columns."""

    def sentences(parts: Mapping[str, Sequence[int]]) -> str:
        return " ".join(f"{words}: {_all_titles(table, at)}." for words, at in parts.items() if at)

    used = [at for columns in uses.values() for at in columns]
    dropped = sorted(set(ignored(table, reading)) - set(used))
    rest = sentences({"Not used": others(table, used + dropped), "Ignored": dropped})
    opening = f"{table.source}: {len(table):,} rows, {kind}."
    reading.account[:0] = [opening, sentences(uses), *[rest] * bool(rest)]


def _all_titles(table: Table, columns: Sequence[int]) -> str:
    titles = [repr(table.titles[at]) if table.titles[at] else f"column {at + 1}" for at in columns]
    if (more := len(titles) - _MOST_LISTED) > 1:
        titles[_MOST_LISTED - 1 : -1] = [f"{more:,} more"]
    return ", ".join(titles)
