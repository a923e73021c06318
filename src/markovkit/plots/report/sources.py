"""Tell a log from a model."""

from pathlib import Path

from markovkit.errors import ModelError
from markovkit.estimation.reading.columns import TITLES as LOG_TITLES
from markovkit.models.tabular.columns import EXPECTED, REMARKS, TITLES
from markovkit.models.tabular.square import Square
from markovkit.tables.header import title_key
from markovkit.tables.reading import read_table
from markovkit.tables.writing import SUFFIXES

_OF_A_LOG = [title for titles in LOG_TITLES.values() for title in titles]


def is_log(source: str, sheet: str | None = None) -> bool:
    """A model's table has probabilities or is square. One that might be either is refused."""
    if not (source.lower().endswith(SUFFIXES) and Path(source).expanduser().is_file()):
        return False
    table = read_table(source, expected=[*EXPECTED, *_OF_A_LOG], sheet=sheet, is_long=True)
    if not len(table) or table.find(*TITLES["probability"]) is not None or Square.of(table):
        return False
    is_ordered = any(table.find(*LOG_TITLES[role]) is not None for role in ("episode", "sort_by"))
    if is_ordered or table.find(*TITLES["next_state"]) is None:
        return True
    known = {*map(title_key, _OF_A_LOG), *REMARKS}
    if unknown := [title for title in table.titles if title_key(title) not in known]:
        raise ModelError(
            f"{source} may be a model or a log, depending on what its column {unknown[0]!r} holds. "
            "For a model, title the chances 'probability'. For a log, pass --log, or mk.fit(path)."
        )
    return True
