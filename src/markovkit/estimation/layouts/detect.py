"""Tell what kind of log this is."""

import os
from collections.abc import Iterable, Mapping, Set
from itertools import chain
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.sequences import (
    code_sequences,
    log_of_sequences,
    read_simulated,
    refuse_padding,
)
from markovkit.estimation.layouts.state_codes import are_measurements
from markovkit.estimation.log import Log
from markovkit.models.observed import is_sequence, items_of, times_going_back
from markovkit.simulation.simulate import Episodes

_SORTED = "A series was put in the order of its index. Give .to_numpy() to keep its own."


def read_log(source: Any, reading: Reading) -> Log:
    if isinstance(source, Mapping) and (
        all(map(is_path, source)) or not any(map(is_sequence, source.values()))
    ):
        return _read_table({"path": [*source], "count": [*source.values()]}, reading)
    if (table := as_table(source)) is not None:
        return _read_table(table, reading)
    if isinstance(source, Episodes):
        return read_simulated(source, reading)
    if isinstance(source, Set) or not isinstance(source, Iterable):
        raise ModelError(
            "A log is a sequence of states, a list of sequences, a data frame or a file, "
            f"not a {type(source).__name__}."
        )
    items = items_in_time(source, reading)
    if (table := as_table(items)) is not None:
        return _read_table(table, reading)
    states, codes, lengths = code_sequences(items)
    if len(lengths) == 1 and reading.states is None and any(map(is_path, states[:1000])):
        return _read_table({"path": items}, reading)
    reading.allow((), "a log without columns")
    if reading.states is None and isinstance(items, np.ndarray) and states and states[0] == -1:
        refuse_padding(items)
    if reading.states is None and are_measurements(states):
        reading.note(
            f"The log holds {len(states):,} different numbers, and each is a state of its own. "
            "Group them, as in mk.fit({'x': numbers}, bins={'x': [0.5, 1.5]})."
        )
    return log_of_sequences(states, codes, lengths, reading)


def items_in_time(source: Any, reading: Reading) -> Any:
    """The items of a log without columns, with each pandas series in the order of its times."""
    items = items_of(source)
    if not len(items):
        return items
    if not is_sequence(items[0]):
        are_journeys = hasattr(source, "iloc") and any(map(is_path, items[:1000]))
        return items if are_journeys else _in_time(source, items, reading)
    if any(hasattr(item, "iloc") for item in items):
        return [_in_time(item, item, reading) for item in items]
    return items


def _in_time(series: Any, items: Any, reading: Reading) -> Any:
    if (found := times_going_back(series)) is None:
        return items
    times, is_settled = found
    if not is_settled:
        raise ModelError(
            "The index of this series goes back in time, and does not settle the order of its "
            "rows. Give .reset_index() with episode= and sort_by=, or .to_numpy() to keep the "
            "rows' own order."
        )
    if _SORTED not in reading.notes:
        reading.note(_SORTED)
    return items_of(items)[np.argsort(times)]


def as_table(source: Any) -> Any:
    """A file, a frame or columns as they are, and a list of records as columns. Otherwise None."""
    if isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "columns"):
        return source
    is_list = isinstance(source, list | np.ndarray) and getattr(source, "ndim", 1) == 1
    if not (is_list and len(source) and isinstance(source[0], Mapping)):
        return None
    titles = dict.fromkeys(chain.from_iterable(source))
    return {key: [row.get(key) for row in source] for key in titles}


def is_path(name: Any) -> bool:
    return isinstance(name, str) and " > " in name


def _read_table(source: Any, reading: Reading) -> Log:
    from markovkit.estimation.layouts.tabular import read_tabular  # only tables need Polars

    return read_tabular(source, reading)
