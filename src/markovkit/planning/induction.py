"""Backward induction that keeps the square root of its steps, and works out the rest again."""

from collections.abc import Callable
from typing import NamedTuple

from markovkit.numerics.arrays import Floats, Indices
from markovkit.numerics.bellman import Backup
from markovkit.numerics.precise import ROUNDOFF
from markovkit.planning.certificate import geometric_sum


class Stage(NamedTuple):
    """The backup that gives the values with `left` steps to go."""

    left: int
    step: Backup
    inherited: float  # the most that `step.before` errs by


# From the values with so many steps left, go back at most so many more: how many, and the last.
Advance = Callable[[Floats, int, int], tuple[int, Backup]]


class Induction:
    """Backups give the same result every time, so a stage that was dropped comes back as it was."""

    def __init__(self, advance: Advance, discount: float, final: Floats, choices: Indices) -> None:
        self._advance, self._discount = advance, discount
        self.latest = Stage(0, Backup(final, final, choices, 0.0, 0.0, 0, 0.0), 0.0)
        self._kept, self._stride = [self.latest], 1
        self._run: list[Stage] = []

    def extend(self, horizon: int) -> None:
        """Go back some more steps, towards the horizon."""
        next_kept = len(self._kept) * self._stride
        self.latest = self._after(self.latest, min(horizon, next_kept) - self.latest.left)
        if self.latest.left == next_kept:
            self._kept.append(self.latest)
            if len(self._kept) > 2 * self._stride:
                self._kept, self._stride = self._kept[::2], 2 * self._stride

    def stage(self, left: int) -> Stage:
        if left == self.latest.left:
            return self.latest
        origin, offset = self._kept[left // self._stride], left % self._stride
        run = self._run if self._run and self._run[0] is origin else [origin]
        while len(run) <= offset:
            run.append(self._after(run[-1], 1))
        self._run = run
        return run[offset]

    def _after(self, stage: Stage, most: int) -> Stage:
        steps, step = self._advance(stage.step.after, stage.left, most)
        error = self._discount * stage.inherited + stage.step.rounding
        error *= self._discount ** (steps - 1)
        error += step.rounding * geometric_sum(self._discount, steps - 1)
        return Stage(stage.left + steps, step, error * (1 + 16 * ROUNDOFF))
