"""What was seen at each step, from any layout of log. Unlike a blank state, a blank is kept."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.layouts.detect import as_table, is_path, items_in_time
from markovkit.estimation.layouts.options import Reading
from markovkit.estimation.layouts.sequences import code_sequences, refuse_padding
from markovkit.models.build.draft import no_actions
from markovkit.models.names import Names
from markovkit.models.observed import is_blank, is_sequence, items_of, values_of
from markovkit.numerics.arrays import Floats, Indices, Mask, Offsets, offsets_from
from markovkit.numerics.trellis.steps import MISSING
from markovkit.simulation.simulate import Episodes

MOST_GRADES = 30  # whole numbers that pass for symbols without a word
_MOST_COLUMNS = 10  # of an array that is taken for [step, column]


@dataclass(frozen=True, eq=False)
class Series:
    """Sequences end to end. With actions, a step's observation follows its action."""

    seen: Any  # positions in `symbols` or MISSING; or measurements [step, column] with NaN
    symbols: Names | None
    first_step: Offsets
    titles: tuple[str, ...] = ()  # of the columns, in a table
    weight: Floats | None = None  # of each sequence
    action: Indices | None = None
    actions: Names = field(default_factory=no_actions)
    reward: Floats | None = None
    ends: Mask | None = None  # the steps with which the process ended
    costs: bool = False
    keys: tuple[Any, ...] = ()  # a table's own columns of episodes and times, by step

    @property
    def is_seen(self) -> Mask:
        known = ~np.isnan(self.seen).all(axis=1) if self.symbols is None else self.seen != MISSING
        return np.asarray(known)


def read_series(source: Any, reading: Reading, emissions: str | None) -> Series:
    """`reading.layout` has `observation` beside the usual keywords."""
    if isinstance(source, Episodes):
        return _simulated(source, reading, emissions)
    if isinstance(source, Mapping) and (
        all(map(is_path, source)) or not any(map(is_sequence, source.values()))
    ):
        source = {"path": [*source], "count": [*source.values()]}
    if as_table(source) is None:
        if isinstance(source, Set) or not isinstance(source, Iterable):
            raise ModelError(
                "A log is a sequence of observations, a list of sequences, a data frame or a "
                f"file, not a {type(source).__name__}."
            )
        source = items_in_time(source, reading)
        if not len(source):
            raise ModelError("The log is empty. Give a sequence of observations.")
        if is_path(source[0]):
            source = {"path": source}
    if (table := as_table(source)) is None:
        return _listed(source, reading, emissions)
    from markovkit.estimation.hidden.tables import series_in  # only tables need Polars

    return series_in(table, reading, emissions)


def are_measured(values: Floats, has_floats: bool) -> bool:
    """Floats are, unless blanks alone made floats of a few whole numbers, as they do in pandas."""
    return has_floats and not (np.isnan(values).any() and are_grades(values))


def are_grades(values: Floats) -> bool:
    known = values[~np.isnan(values)]
    return bool((known == np.round(known)).all() and len(np.unique(known)) <= MOST_GRADES)


def _listed(items: Any, reading: Reading, emissions: str | None) -> Series:
    reading.allow(["wide"], "a log without columns")
    is_array = isinstance(items, np.ndarray) and items.dtype != object
    if not is_array and len({is_sequence(item) for item in items if type(item) is not tuple}) > 1:
        raise ModelError("The log mixes sequences and single observations. Make each a list.")
    parts = list(map(items_of, items)) if is_sequence(items[0]) else [items]
    kinds = _kinds([items] if is_array else parts)
    is_numeric = all(issubclass(kind, int | float | np.number) for kind in kinds)
    has_floats = is_numeric and any(issubclass(kind, float | np.floating) for kind in kinds)
    if emissions == "gaussian" or (emissions is None and has_floats):
        is_narrow = (
            is_array and items.ndim == 2 and items.shape[1] <= min(_MOST_COLUMNS, len(items))
        )
        parts = [items] if is_narrow and not reading.layout.get("wide") else parts
        arrays = [values_of(part) for part in parts if len(part)]
        if len({array.shape[1] for array in arrays}) > 1:
            raise ModelError("The sequences differ in their number of columns. Give each the same.")
        values = np.concatenate(arrays)
        is_measured = emissions or values.shape[1] > 1 or are_measured(values, has_floats)
        # Unlike NaN, neither None nor a mask makes floats of whole numbers.
        if is_measured or not any(cell != cell for part in parts for cell in part):
            first = offsets_from(np.fromiter(map(len, arrays), np.int64))
            return _accounted(Series(values, None, first), reading)
    symbols, codes, lengths = code_sequences(items)
    if isinstance(items, np.ndarray) and symbols and symbols[0] == -1:
        refuse_padding(items)
    return _accounted(Series(codes, symbols, offsets_from(lengths[lengths > 0])), reading)


def _kinds(parts: list[Any]) -> set[type]:
    """The types of the cells that are not None."""
    kinds: set[type] = set()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            kinds.add(part.dtype.type)
        elif any(isinstance(row, tuple) or is_sequence(row) for row in part[:100]):
            rows = (row for row in part if isinstance(row, Iterable))
            kinds |= set(map(type, chain.from_iterable(rows)))
        else:
            kinds |= {type(cell) for cell in part if isinstance(cell, float) or not is_blank(cell)}
    return kinds - {type(None)}


def _accounted(series: Series, reading: Reading) -> Series:
    count, width = len(series.first_step) - 1, series.seen.shape[1:]
    columns = f", in {width[0]} columns" if width > (1,) else ""
    steps = f"{len(series.seen):,} steps in all{columns}"
    reading.account.append(f"{count:,} sequence{'s' * (count != 1)} of {steps}.")
    return series


def _simulated(episodes: Episodes, reading: Reading, emissions: str | None) -> Series:
    """Only what could be seen of them is used."""
    model, tape = episodes.model, episodes.tape
    if model.actions:
        from markovkit.estimation.hidden.tables import series_in

        return series_in(episodes.to_frame(), reading, emissions)
    reading.allow((), "simulated episodes")
    if episodes.emitted is None:
        model._require_steps("A fit with hidden=")
        return _listed([path.states for path in episodes], reading, emissions)
    if emissions not in (None, "gaussian" if episodes.observations is None else "categorical"):
        return _listed([path.observations for path in episodes], reading, emissions)
    return _accounted(Series(episodes.emitted, episodes.observations, tape.offsets), reading)
