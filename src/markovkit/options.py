"""The options of one run, its deadline, and the record of what it did."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, TypedDict

from markovkit.checks import checked_count
from markovkit.errors import ModelError
from markovkit.numerics.dispatch import clock
from markovkit.numerics.parallel import RowDistribution

_SECONDS_BETWEEN_REPORTS = 0.1


class Progress(NamedTuple):
    """How far a solver has come."""

    rounds: int
    error: float | None = None  # the most that any value may still be off by
    fraction: float | None = None  # of the work, where that is known


class TraceEntry(NamedTuple):
    """A method that was tried, how often, and the seconds that it took in all."""

    method: str
    calls: int
    seconds: float
    gave_way: bool = False  # whether it stalled or did not suit, so that another took over


class Trace:
    """Charges the time to whichever method began last. Compiling does not count."""

    def __init__(self) -> None:
        self._totals: dict[str, list[Any]] = {}
        self._running: list[Any] | None = None
        self._since = 0.0

    def begin(self, method: str) -> None:
        self._charge()
        self._running = self._totals.setdefault(method, [0, 0.0, False])
        self._running[0] += 1

    def give_way(self, method: str) -> None:
        self._totals[method][2] = True

    def finish(self) -> tuple[TraceEntry, ...]:
        self._charge()
        self._running = None
        return tuple(TraceEntry(method, *totals) for method, totals in self._totals.items())

    def _charge(self) -> None:
        since, self._since = self._since, clock()
        if self._running is not None:
            self._running[1] += self._since - since


class SolveOptions(TypedDict, total=False):
    """The keywords of `solve`, which says what they mean."""

    reward: str | Mapping[str, float] | None
    minimize: bool | None
    rtol: float | None
    atol: float | None
    method: str | None
    seconds: float | None
    threads: int | None
    progress: Callable[[Progress], None] | None
    warm_start: Any
    communicator: Any
    at_most: Mapping[str, float] | None
    at_least: Mapping[str, float] | None
    uncertainty: Any
    temperature: float | None
    risk_aversion: float | None


class OutOfTime(Exception):
    """Unwinds a solver to the last bounds that it proved."""


@dataclass
class Options:
    """The options of one run, and its clock."""

    reward: str | Mapping[str, float] | None = None
    minimize: bool | None = None
    rtol: float | None = None
    atol: float | None = None
    method: str | None = None
    seconds: float | None = None
    threads: int | None = None
    progress: Callable[[Progress], None] | None = None
    warm_start: Any = None
    communicator: Any = None
    at_most: Mapping[str, float] | None = None
    at_least: Mapping[str, float] | None = None
    uncertainty: Any = None
    temperature: float | None = None
    risk_aversion: float | None = None
    reached: Progress = field(default=Progress(0), init=False)

    def __post_init__(self) -> None:
        for name in ("rtol", "atol", "seconds"):
            given = getattr(self, name)
            if given is not None and not (isinstance(given, Real) and float(given) >= 0):
                raise ModelError(f"{name} is {given!r}. Give a number that is at least 0.")
        if self.rtol == 0 and self.atol == 0:
            raise ModelError("rtol and atol are both 0, which rounding rules out. Raise one.")
        for name in ("reward", "at_most", "at_least"):  # a solution reads them again later
            if (given := getattr(self, name)) is not None and isinstance(given, Mapping):
                setattr(self, name, dict(given))
        if self.threads is not None:
            self.threads = checked_count(self.threads, "threads= (--threads)")
        self.comm = RowDistribution(self.communicator)
        if self.threads is None and not self.comm.is_serial:
            self.threads = 1  # ranks are started one to a core
        self.trace, self._reported = Trace(), clock()
        self._deadline = self._reported + (math.inf if self.seconds is None else self.seconds)

    def __getstate__(self) -> dict[str, Any]:
        """A solution keeps its options, and must pickle."""
        return vars(self) | {"progress": None, "warm_start": None}

    def by_default(self, more_seconds: float = 0.0) -> "Options":
        """For a side question, under the same clock but with the default method."""
        options = object.__new__(Options)
        vars(options).update(vars(self), method=None, _deadline=self._deadline + more_seconds)
        return options

    @property
    def is_late(self) -> bool:
        return self.seconds is not None and any(self.comm.gather([clock() >= self._deadline]))

    def check_deadline(self) -> None:
        """Solvers call this every few tens of milliseconds."""
        if self.is_late:
            raise OutOfTime
        now = clock()
        if self.progress is not None and now >= self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            self.progress(self.reached)
