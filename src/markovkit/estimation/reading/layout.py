"""What the user says about a log's layout, and what the reader says back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

from markovkit.errors import ModelError, note
from markovkit.models.names import Names

Title: TypeAlias = str | Literal[False] | None


class Layout(TypedDict, total=False):
    """The keywords of `fit` that describe a table."""

    state: Title
    action: Title
    episode: Title
    sort_by: Title
    reward: Title
    cost: Title
    next_state: Title
    terminated: str | bool | None
    count: Title
    wide: bool | Sequence[Any] | None
    path: Title
    endings: Mapping[Any, str] | Sequence[str] | None
    sheet: str | None


@dataclass(frozen=True)
class Reading:
    layout: Mapping[str, Any]
    states: Names | None
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        self.notes.append(message)
        note(message)

    def allow(self, keywords: Iterable[str], kind: str) -> None:
        """Refuse a keyword that this kind of log would ignore."""
        for name in sorted(self.layout.keys() - set(keywords)):
            if self.layout[name] is not None and self.layout[name] is not False:
                raise ModelError(f"{name}= has no meaning for {kind}. Leave it out.")
