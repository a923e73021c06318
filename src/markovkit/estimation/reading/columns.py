"""What the columns of a log are for."""

import re
from collections.abc import Iterable

from markovkit.estimation.reading.layout import Reading
from markovkit.models.names import listing
from markovkit.models.tabular.columns import REMARKS
from markovkit.models.tabular.columns import TITLES as MODEL_TITLES
from markovkit.tables.header import title_key
from markovkit.tables.table import Table

TITLES = {
    "state": MODEL_TITLES["state"],
    "next_state": MODEL_TITLES["next_state"],
    "action": MODEL_TITLES["action"],
    "episode": ("episode",),
    "sort_by": ("step",),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "terminated": ("terminated",),
    "count": ("count",),
    "path": ("path", "paths"),
}

_IDENTITY = re.compile(
    r"(^|[\W_])id($|[\W_])|(?-i:[a-z](ID|Id)$)|^(user|customer|client|patient|subject|person|"
    r"session|visitor|account|journey|trajectory|episode|run|case|unit|name)s?(id|no|num)?($|[\W_])",
    re.IGNORECASE,
)
_TIME = re.compile(
    r"^t$|(^|[\W_])(time|timestamp|datetime|date|day|week|month|quarter|year|period|wave|step|seq)"
    r"s?($|[\W_])",
    re.IGNORECASE,
)


def find(table: Table, reading: Reading, role: str) -> int | None:
    """The column that the user named for a role, or else the one with its usual title."""
    if (title := reading.layout.get(role)) is not None:
        return None if isinstance(title, bool) else table.position(str(title))
    named = {title_key(given) for given in reading.layout.values() if isinstance(given, str)}
    return table.find(*(title for title in TITLES[role] if title_key(title) not in named))


def others(table: Table, used: Iterable[int | None]) -> list[int]:
    return sorted(set(range(len(table.titles))) - set(used))


def is_identity(table: Table, column: int) -> bool:
    return bool(_IDENTITY.search(table.titles[column]))


def is_time(table: Table, column: int) -> bool:
    return table.column(column).dtype.is_temporal() or bool(_TIME.search(table.titles[column]))


def titles_of(table: Table, columns: Iterable[int]) -> str:
    return listing([table.titles[at] for at in columns])


def note_unused(table: Table, reading: Reading, unused: Iterable[int], remedy: str) -> None:
    if telling := [at for at in unused if title_key(table.titles[at]) not in REMARKS]:
        reading.note(f"{table.source}: did not use {titles_of(table, telling)}. {remedy}")
