"""The names of states or actions, in order: listed, or worked out from integer variables."""

import math
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, product, repeat
from numbers import Integral
from operator import eq
from typing import Any

import numpy as np

from markovkit.display import and_more, did_you_mean
from markovkit.errors import ModelError
from markovkit.models.build.memory_limits import check_count
from markovkit.numerics.arrays import Integers

_SIMPLE = frozenset({int, float, str, bool})
_MOST_LISTED = 6
_MOST_COMPARED = 20_000  # a suggestion must not hold up the error


class Names(Sequence[Any]):
    """Distinct names. The table from name to position is built when it is first needed."""

    titles: tuple[str, ...] = ()  # of the variables whose values the names are

    def __init__(
        self, names: Sequence[Any], kind: str = "state", titles: tuple[str, ...] = ()
    ) -> None:
        """Trust that `names` are distinct; `Names.checked` is for those that a user gives."""
        self._names, self.kind, self.titles = names, kind, titles

    @classmethod
    def checked(cls, given: Iterable[Any], kind: str, count: int | None = None) -> "Names":
        if isinstance(given, (str, set, frozenset)) or not isinstance(given, (list, Iterable)):
            raise ModelError(f"{kind}s= takes a list of names in order, not {given!r:.60}.")
        if type(given) is not list and isinstance(given, Names):
            names, are_distinct = cls(given._names, kind, given.titles), True
        else:
            are_distinct = isinstance(given, range)
            names = cls(given if isinstance(given, range) else all_plain(given), kind)
        if count is not None and len(names) != count:
            raise ModelError(
                f"{kind}s= has {len(names)} names, but the model has {count} {kind}s. "
                "Give one name for each."
            )
        if not are_distinct and len(names._positions) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise ModelError(f"The {kind} name {repeated!r} is given twice. Rename one of them.")
        return names

    @property
    def are_positions(self) -> bool:
        """Whether nothing was named, so that the names are 0, 1, 2 and so on."""
        return self._names == range(len(self))

    def find(self, name: object) -> int | None:
        """The position of a name, or None."""
        if isinstance(self._names, range):
            if type(name) is not int:
                name = _whole_number(name)
            return self._names.index(name) if name is not None and name in self._names else None
        try:
            return self._positions.get(name)
        except TypeError:  # not hashable, so not a name
            return None

    def index(self, name: object) -> int:  # type: ignore[override]
        position = self.find(name)
        if position is None:
            raise ModelError(f"There is no {self.kind} {plain(name)!r}. {self.suggest(name)}")
        return position

    def find_all(self, names: Sequence[Any]) -> Integers:
        """The position of each name, or -1."""
        if isinstance(names, Names) and self == names:
            return np.arange(len(self))
        with suppress(TypeError, OverflowError):
            if (positions := self._find_at_once(names)) is not None:
                return positions
        return np.fromiter((-1 if at is None else at for at in map(self.find, names)), np.int64)

    def _find_at_once(self, names: Sequence[Any]) -> Integers | None:
        """None for odd names, which are looked up one by one."""
        if not isinstance(self._names, range):
            return np.fromiter(map(self._positions.get, names, repeat(-1)), np.int64)
        if not (self.are_positions and set(map(type, names)) <= {int}):
            return None
        numbers = np.fromiter(names, np.int64, len(names))
        return np.where((numbers >= 0) & (numbers < len(self)), numbers, -1)

    def take(self, positions: Integers) -> list[Any]:
        """The names at these positions."""
        return list(map(self._names.__getitem__, positions.tolist()))

    @property
    def is_one_variable(self) -> bool:
        """Whether the names are a variable's plain values, and not tuples."""
        return len(self.titles) == 1 and not isinstance(self[0], tuple)

    def columns(self) -> dict[str, Any]:
        """Each variable's values, with None for a name that is not made of them, such as "end"."""
        if not (width := len(self.titles)) or self.is_one_variable:
            return {}
        rows = [n if type(n) is tuple and len(n) == width else (None,) * width for n in self]
        return dict(zip(self.titles, zip(*rows, strict=True), strict=True))

    def index_all(self, names: Sequence[Any]) -> Integers:
        positions = self.find_all(names)
        if len(unknown := np.flatnonzero(positions < 0)):
            self.index(names[unknown[0]])
        return positions

    def suggest(self, name: object, others: Iterable[Hashable] = ()) -> str:
        """A sentence that helps to mend an unknown name."""
        known = chain(others, islice(self, _MOST_COMPARED))
        return did_you_mean(name, known, 0.7, _folded) or f"The {self.kind}s are {listing(self)}."

    def listing(self, positions: Any) -> str:
        """The first few of the names at these positions, for a message."""
        return listing([self[int(at)] for at in positions[:_MOST_LISTED]], len(positions))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        try:
            return {name: at for at, name in enumerate(self._names)}  # unlike zip, interruptible
        except TypeError as error:
            raise ModelError(
                f"A name must be hashable ({error}). Use text, integers or tuples of them."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_positions"}

    def __getitem__(self, position: Any) -> Any:
        return self._names[position]

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return self.find(name) is not None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Names) and self._names == other._names:
            return True
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"[{listing(self)}]"


class Space(Names):
    """Every combination of some variables, as in `Space(stock=range(-5, 100), season=4)`.

    A variable is a range, or a count n for 0 to n - 1. The last variable changes fastest.
    """

    def __init__(self, /, **variables: int | range) -> None:
        if not variables:
            raise ModelError("A Space needs variables, as in Space(stock=100, season=4).")
        super().__init__(self, titles=tuple(variables))
        self.variables = {name: as_range(given, f"{name}=") for name, given in variables.items()}
        self.shape = tuple(map(len, self.variables.values()))
        check_count(math.prod(self.shape), "states")

    @classmethod
    def of(cls, variables: Mapping[str, range], kind: str) -> "Space":
        space = cls(**variables)
        space.kind = kind
        return space

    def to_variables(self, numbers: Any) -> tuple[Integers, ...]:
        """An array for each variable, from an array of positions."""
        flat = np.unravel_index(np.ravel(numbers), self.shape)
        return tuple(
            (values.start + values.step * digits).reshape(np.shape(numbers))
            for values, digits in zip(self.variables.values(), flat, strict=True)
        )

    def columns(self) -> dict[str, Any]:
        return dict(zip(self.titles, self.to_variables(np.arange(len(self))), strict=True))

    def to_numbers(self, *variables: Any) -> Integers:
        """Positions, from arrays that broadcast. What lies outside the space gets -1."""
        if len(variables) != len(self.shape):
            raise ModelError(f"Give a tuple with an array for each variable of {self!r}.")
        numbers: Any = 0
        inside: Any = True
        for values, given in zip(self.variables.values(), variables, strict=True):
            digits, is_digit = _digits(values, np.asarray(given))
            numbers = numbers * len(values) + digits
            if is_digit is not True:
                inside = inside & is_digit
        return numbers if inside is True else np.where(inside, numbers, -1)

    def find(self, name: object) -> int | None:
        if not (isinstance(name, tuple) and len(name) == len(self.shape)):
            return None
        position = 0
        for values, value in zip(self.variables.values(), name, strict=True):
            if (digit := Names(values).find(value)) is None:
                return None
            position = position * len(values) + digit
        return position

    def _find_at_once(self, names: Sequence[Any]) -> Integers | None:
        width = len(self.shape)
        if set(map(type, names)) != {tuple} or set(map(len, names)) != {width}:
            return None
        if set(map(type, values := list(chain.from_iterable(names)))) != {int}:
            return None
        return self.to_numbers(*np.array(values, np.int64).reshape(-1, width).T)

    def take(self, positions: Integers) -> list[Any]:
        return list(zip(*(column.tolist() for column in self.to_variables(positions)), strict=True))

    def suggest(self, name: object, others: Any = ()) -> str:
        return f"The {self.kind}s are the tuples of {self!r}."

    def __getitem__(self, position: Any) -> Any:
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return self.take(np.arange(chosen.start, chosen.stop, chosen.step))
        backwards = []
        for values in reversed(self.variables.values()):
            chosen, digit = divmod(chosen, len(values))
            backwards.append(values[digit])
        return tuple(backwards[::-1])

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __iter__(self) -> Iterator[Any]:
        return product(*self.variables.values())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Space):
            return list(self.variables.values()) == list(other.variables.values())
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{name}={values}' for name, values in self.variables.items())})"


def renamed(given: Any, kind: str, count: int | None = None) -> Names:
    """As `Names.checked`, but a space stays one."""
    names = Names.checked(given, kind, count)
    return Space.of(given.variables, kind) if isinstance(given, Space) else names


def as_range(given: Any, what: str) -> range:
    values = range(int(given)) if isinstance(given, Integral) else given
    if not (isinstance(values, range) and values):
        raise ModelError(
            f"{what} is {given!r:.60}. Give a count from 1 up, or a range that is not empty."
        )
    check_count((values[-1] - values[0]) // values.step + 1, "states")
    return values


def plain(name: Any) -> Any:
    """A name in Python's own types: NumPy scalars as numbers or text, lists as tuples."""
    if type(name) in _SIMPLE:
        return name
    if isinstance(name, np.generic | np.ndarray):
        name = name.tolist()
    if type(name) in (list, tuple):
        return tuple(map(plain, name))
    return name


def all_plain(given: Iterable[Any]) -> list[Any]:
    """Each name as `plain` gives it, without a call for each where that would change nothing."""
    names = list(given.tolist() if isinstance(given, np.ndarray) else given)
    types = set(map(type, names))
    if types == {tuple}:
        types = set(map(type, chain.from_iterable(names)))
    return names if types <= _SIMPLE else [plain(name) for name in names]


def listing(names: Sequence[Any], total: int | None = None) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(map(repr, islice(names, _MOST_LISTED)))
    return shown + and_more(len(names) if total is None else total, _MOST_LISTED)


def _folded(name: object) -> str:
    """As text, without what letter case and a full-width keyboard do to it."""
    return unicodedata.normalize("NFKC", str(name)).casefold()


def _whole_number(name: object) -> int | None:
    """The integer that a dict would take this name for."""
    if isinstance(name, int | float | np.integer | np.floating | np.bool_):
        return int(name) if float(name).is_integer() else None
    return None


def _digits(values: range, given: Any) -> tuple[Any, Any]:
    """The place of each number in a range, and whether it has one: simply True if all do."""
    if given.dtype.kind not in "biuf":
        raise ModelError(f"A variable must be whole numbers, not {given.dtype}.")
    with np.errstate(invalid="ignore"):
        digits = given.astype(np.int64, copy=False)
    is_digit = digits == given if given.dtype.kind in "uf" else True
    if (values.start, values.step) != (0, 1):
        digits, rest = np.divmod(digits - values.start, values.step)
        is_digit = is_digit & (rest == 0)
    if np.all(is_digit) and np.asarray(digits).view(np.uint64).max(initial=0) < len(values):
        return digits, True
    return digits, is_digit & (digits >= 0) & (digits < len(values))
