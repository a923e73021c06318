"""The variables that states are made of, and the features of them that a rule may test."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from markovkit.models.names import Names
from markovkit.numerics.arrays import Floats, Integers

_MOST_COMPARED = 12  # variables; the differences grow as their square
_LARGEST_WHOLE = 2**48  # sums of larger ones might be rounded
_DECIMAL = re.compile(
    r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]+)?"
)  # 007 is a code


class Variable(NamedTuple):
    """`column` has its value in each state or NaN, or with `names` a position among them."""

    title: str | None  # None for a state that is a single unnamed thing
    column: Floats | None  # None for the clock
    names: list[Any] | None = None


class Feature(NamedTuple):
    """The sum of some variables, less another."""

    added: tuple[int, ...]
    less: int | None = None

    @property
    def is_derived(self) -> bool:
        return len(self.added) > 1 or self.less is not None


class Variables:
    def __init__(self, states: Names, clock: str | None = None) -> None:
        """`clock` names one more variable, which is the same in all states and counts steps."""
        self._all, self._named_part = list[Variable](), dict[int, int]()
        for title, values in _columns(states):
            if len(parts := _split(title, values)) == 2:
                self._named_part[len(self._all)] = len(self._all) + 1
            self._all += parts
        numbers = [at for at, one in enumerate(self._all) if one.names is None]
        numbers = [at for at in numbers if not _is_flag(self._all[at])] or numbers
        self._decimals = max((_decimals(self._all[at]) for at in numbers), default=0)
        self.levels = [Feature((at,)) for at in numbers]  # what may be topped up
        self._all += [Variable(clock, None)] if clock else []
        self.features = [Feature((at,)) for at in range(len(self._all))]
        self.clock = self.features[-1] if clock else None
        if len(numbers) > 1:
            self.levels.append(Feature(tuple(numbers)))
            self.features.append(self.levels[-1])
        self.features += [Feature((a,), b) for a, b in combinations(numbers[:_MOST_COMPARED], 2)]

    def __getitem__(self, at: int) -> Variable:
        return self._all[at]

    def names_of(self, feature: Feature) -> list[Any] | None:
        return self._all[feature.added[0]].names

    def named_parts(self, feature: Feature) -> list[Feature]:
        """The names, such as 5+, that stand among the numbers of its variables."""
        terms = (*feature.added, feature.less)
        return [Feature((self._named_part[at],)) for at in terms if at in self._named_part]

    def known_values(self, feature: Feature) -> Floats:
        """Those of a plain variable in all the states that have one, and otherwise none."""
        column = self._all[feature.added[0]].column
        return np.empty(0) if feature.is_derived or column is None else column[~np.isnan(column)]

    def values(self, feature: Feature, states: Integers | None, time: int = 0) -> Floats:
        """In these states, or in all. In all, the clock gives just one number."""

        def of(at: int) -> Floats:
            if (column := self._all[at].column) is None:
                return np.full(1 if states is None else len(states), float(time))
            return column if states is None else column[states]

        total = reduce(np.add, map(of, feature.added))
        total = total if feature.less is None else total - of(feature.less)
        # 0.3 - 0.1 is to be at least 0.2, as whoever follows the rule would say.
        return total.round(self._decimals) if feature.is_derived and self._decimals else total


def numbers_of(names: Sequence[Any]) -> Floats:
    """Each name as a number, or NaN. Text such as "2.50" is one, unless "2.5" is there too."""
    if isinstance(names, Names):
        names = names[:]
    if isinstance(names, range):
        return np.arange(names.start, names.stop, names.step, dtype=float)
    if isinstance(names, np.ndarray):
        return names.astype(float)
    read = {x: float(x) for x in names if isinstance(x, str) and _DECIMAL.fullmatch(x)}
    if read:
        spellings = Counter([*read.values(), *{x for x in names if _is_number(x)}])
        read = {
            text: x for text, x in read.items() if spellings[x] == 1 and abs(x) < _LARGEST_WHOLE
        }
    return np.array([x if _is_number(x) else read.get(x, np.nan) for x in names], float)


def _is_flag(variable: Variable) -> bool:
    assert variable.column is not None
    return (
        bool(np.nanmin(variable.column) == 0 and np.nanmax(variable.column) == 1)
        and not (variable.column % 1 > 0).any()
    )


def _decimals(variable: Variable) -> int:
    """Enough for 12 digits of its greatest value, or 0 if all are whole."""
    assert variable.column is not None
    if not (np.abs(variable.column - np.rint(variable.column)) > 0).any():
        return 0
    return min(max(12 - math.ceil(math.log10(np.nanmax(np.abs(variable.column)))), 1), 300)


def _is_number(name: Any) -> bool:
    return (type(name) is int and abs(name) < _LARGEST_WHOLE) or (
        type(name) is float and abs(name) < np.inf
    )


def _columns(states: Names) -> list[tuple[str | None, Sequence[Any]]]:
    """A name that is not made of the variables, such as "end", is a value of the state itself."""
    if hasattr(states, "to_variables"):
        return list(states.columns().items())
    names, titles = states[:], states.titles
    widths = set() if isinstance(names, range) else {len(x) for x in names if isinstance(x, tuple)}
    if len(titles) == 1 and not widths:
        return [(titles[0], names)]
    if not titles and len(widths) == 1:
        titles = tuple(f"state[{at}]" for at in range(*widths))
    if not titles:
        return [(None, names)]
    width = len(titles)
    is_made = [isinstance(name, tuple) and len(name) == width for name in names]
    rows = (name if made else (None,) * width for name, made in zip(names, is_made, strict=True))
    others = [None if made else name for name, made in zip(names, is_made, strict=True)]
    return [*zip(titles, zip(*rows, strict=True), strict=True), (None, others)]


def _split(title: str | None, values: Sequence[Any]) -> list[Variable]:
    """A variable for the numbers among these values, and one for the other names."""
    numbers = numbers_of(values)
    is_named = np.isnan(numbers)
    found = [] if is_named.all() else [Variable(title, numbers)]
    codes, places = np.full(len(numbers), -1.0), dict[Any, int]()
    for at in np.flatnonzero(is_named).tolist():
        if values[at] is not None:
            codes[at] = places.setdefault(values[at], len(places))
    return [*found, Variable(title, codes, list(places))] if places else found
