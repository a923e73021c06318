"""When to stop: at the tolerance, at the deadline, or when nothing improves."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from markovkit.bounds.tolerance import Check
from markovkit.options import Options, OutOfTime, Progress


class LazyCheck(NamedTuple):
    """Stands for a check that is far from enough, and is worked out only if none is better."""

    error: float
    error_ratio: float
    in_full: Callable[[], Check]
    converged: bool = False


def converge(checks: Iterable[Check | LazyCheck], options: Options) -> Check:
    """The first check that is good enough, or else the best one. The first must come quickly."""
    best: Check | LazyCheck | None = None
    with suppress(OutOfTime):
        for check in checks:
            if best is None or check.converged or check.error <= best.error:
                best = check
            options.reached = Progress(options.reached.rounds + 1, best.error)
            if check.converged:
                break
            options.check_deadline()
    assert best is not None
    found = best.in_full() if isinstance(best, LazyCheck) else best
    if isinstance(check, LazyCheck) and check is not best:
        # Better policies can widen the bounds for a while, and a resumed run needs their values.
        bounds = found.bounds
        values = check.in_full().bounds.values.clip(bounds.lower, bounds.upper)
        return found._replace(bounds=bounds._replace(values=values))
    return found


def best_of_tries(tries: Iterable[Check | None]) -> Check | None:
    """The first that is good enough, or else the nearest to it."""
    best = None
    for check in filter(None, tries):
        best = check if best is None or check.error_ratio < best.error_ratio else best
        if best.converged:
            break
    return best


class Stall:
    """Tells when, for some rounds, no error has fallen by a factor and the values have not risen.

    While a policy improves its values rise, though no error need shrink.
    """

    def __init__(self, patience: int, factor: float) -> None:
        self._patience, self._factor = patience, factor
        self.forget()

    def forget(self) -> None:
        self._least: list[float] = []
        self._highest, self._idle, self.rounds = -math.inf, 0, 0

    def is_reached(self, errors: list[float], height: float, noise: float) -> bool:
        records = list(zip(errors, self._least or [math.inf] * len(errors), strict=True))
        has_fallen = any(now < self._factor * least for now, least in records)
        self._idle = 0 if has_fallen or height > self._highest + noise else self._idle + 1
        # The first values are only a guess, which may be above all later ones.
        self._highest = max(self._highest, height) if self.rounds else -math.inf
        self._least, self.rounds = list(map(min, records)), self.rounds + 1
        return self._idle > self._patience
