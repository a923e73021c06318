"""The parts of a report, and how they become HTML. All text is escaped by the template."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from markovkit.html_report.charts import Chart

MOST_ROWS = 2000
SIGNATURE = "Made with markovkit."
_FEW_ROWS = 12


class Numbers(list[str]):
    """A column that is set to the right, sorted by size and left out of searches."""


@dataclass(frozen=True)
class HtmlTable:
    columns: Mapping[str, Sequence[str]]
    # The columns that name a row. They stand apart, since a user's title may equal one of ours.
    names: Mapping[str, Sequence[str]]

    @property
    def headings(self) -> list[tuple[str, bool]]:
        every = *self.names.items(), *self.columns.items()
        return [(title, isinstance(cells, Numbers)) for title, cells in every]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.names.values(), *self.columns.values(), strict=True))

    @property
    def is_long(self) -> bool:
        return len(next(iter(self.names.values()))) > _FEW_ROWS


Part = str | HtmlTable | Chart | dict[str, str] | None  # a dict explains terms


@dataclass(frozen=True)
class Section:
    heading: str
    parts: list[Part]
    is_for_lookup: bool = False  # so its tables can be searched, and it is printed last


@dataclass
class Report:
    """What `report` wrote: its `findings` and `cautions` as sentences, and the page as `html()`."""

    title: str
    about: str = ""
    reading: list[str] = field(default_factory=list)  # of a log
    findings: list[str] = field(default_factory=list)
    leading: int = 1  # how many of the findings make the headline
    cautions: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    converged: bool = True

    def html(self) -> str:
        # A log's reading starts with its path, and the sender's folders are not for the reader.
        reading = [
            re.sub(r"^.*[/\\](?=.*: [\d,]+ row)", "", line) for line in self.reading[:1]
        ] + self.reading[1:]
        return _template().render(vars(self), reading=reading, signature=SIGNATURE)

    def __repr__(self) -> str:
        return f"<Report: {self.title}{', not converged' * (not self.converged)}>"


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html")
