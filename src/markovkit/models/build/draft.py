"""A model as a constructor or a reader found it, before anything is checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.models.names import Names
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import MAX_INDEX, Floats, Indices, Integers, Offsets, gather_ranges
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.read_only import changed
from markovkit.numerics.row_store import WORTH_SHARING, distinct_rows, searches_to_try
from markovkit.numerics.rows import Rows, merged, some_rows

NO_ACTION = -1  # of a terminal state, and of every state in a model without actions


def no_actions() -> Names:
    return Names((), "action")


@dataclass(frozen=True, eq=False)
class Draft:
    """Pairs in any order, each with its row of outcomes. A terminal state needs no pair.

    `first_outcome` must rise from 0 to `len(targets)`, and each reward's parts must have the right
    lengths. The arrays may be the user's own: they are never written to, and never kept.
    With `row_of_pair`, pairs may share a row, and with `shift_of_pair` add to its targets.
    """

    states: Names
    state_of_pair: Integers
    first_outcome: Integers
    targets: Integers
    probabilities: Floats
    actions: Names = field(default_factory=no_actions)
    action_of_pair: Integers | None = None
    rewards: Mapping[str, Reward] = field(default_factory=dict)
    rounding: Floats | None = None  # for each pair, a gap from 1 that typing explains
    locate: Callable[[int], str] | None = None  # a pair's place, as in "machines.csv, lines 3-5"
    row_of_pair: Integers | None = None
    shift_of_pair: Integers | None = None
    is_matrix: bool = False  # so that with rates, a state's own entry is the diagonal and no move
    lower: Floats | None = None  # by outcome; the probabilities are then upper limits, in own rows
    has_all_pairs: bool = False  # in order, so that [state, action] lists them row by row
    # The `probabilities` themselves, if the rows are copies already that `check_rows` would leave.
    checked: Floats | None = None

    @property
    def kind(self) -> str:
        earns = any(not name.startswith("\0") for name in self.rewards)  # see `timing`
        return "MDP" if self.action_of_pair is not None else "MRP" if earns else "Chain"

    def describe(self, pair: int) -> str:
        state = f"state {self.states[int(self.state_of_pair[pair])]!r}"
        if self.action_of_pair is None or self.action_of_pair[pair] == NO_ACTION:
            return state
        return f"{state}, action {self.actions[int(self.action_of_pair[pair])]!r}"

    def fault(self, pair: int, message: str) -> ModelError:
        """An error about a pair, led by its place. `message` starts in lower case."""
        if self.locate is None:
            return ModelError(message[0].upper() + message[1:])
        return ModelError(f"{self.locate(int(pair))}: {message}")

    def row_of_outcome(self, outcome: Integers) -> Integers:
        return np.searchsorted(self.first_outcome, outcome, side="right") - 1

    def first_user(self, row: int) -> int:
        """The first pair that has this row."""
        return row if self.row_of_pair is None else int(np.argmax(self.row_of_pair == row))

    def narrow_targets(self) -> Indices:
        """The targets in 32 bits, clipped so that a wild one cannot wrap round to a valid one."""
        targets = self.targets
        if targets.itemsize > 4:
            targets = targets.clip(-MAX_INDEX if targets.dtype.kind == "i" else 0, MAX_INDEX)
        return targets.astype(np.int32, copy=False)

    def unshared(self) -> "Draft":
        """With a row for each pair."""
        if self.row_of_pair is None:
            return self
        stored = self.first_outcome, self.narrow_targets(), self.probabilities
        users = Pairs.of(*stored, row_of_pair=self.row_of_pair, shift_of_pair=self.shift_of_pair)
        every = np.arange(users.n_pairs)
        return self._with_rows(users.take(every)[2:5], self.row_of_pair, every)

    def merged(self) -> "Draft":
        """Without impossible outcomes, and with those of equal target and rewards as one."""
        return self._with_outcomes(merged(self._rows()))

    def with_equal_rows_shared(self) -> "Draft":
        """Stored once, they are also checked once. Unshifted, a backup also sums them once."""
        is_plain = self.row_of_pair is None and self.rounding is None and self.lower is None
        if self.action_of_pair is None or not is_plain or len(self.targets) < WORTH_SHARING:
            return self
        for may_shift in searches_to_try(self.first_outcome, self.targets, self.probabilities):
            targets = self.narrow_targets()
            if may_shift and targets.view(np.uint32).max() >= len(self.states):
                break  # only the stored targets will be checked
            numbers = self.probabilities, *self.by_outcome().values()
            if found := distinct_rows(self.first_outcome, targets, numbers, may_shift):
                return self._with_outcomes(found[0], row_of_pair=found[1], shift_of_pair=found[2])
        return self

    def take(self, kept: Offsets) -> "Draft":
        """These distinct pairs alone, in this order, and the rows that they use."""
        stored = self.first_outcome, self.narrow_targets(), self.probabilities
        if self.row_of_pair is None:
            return self._with_rows(some_rows(*stored, kept), kept, kept)
        used, rows = in_use(self.row_of_pair[kept], len(self.first_outcome) - 1)
        shifts = None if self.shift_of_pair is None else self.shift_of_pair[kept]
        taken = self._with_rows(some_rows(*stored, used), used, kept)
        return changed(taken, row_of_pair=rows, shift_of_pair=shifts)

    def by_outcome(self) -> dict[str, Floats]:
        """The rewards that depend on the outcome."""
        return {name: x.of_outcome for name, x in self.rewards.items() if x.of_outcome is not None}

    def _rows(self) -> Rows:
        numbers = self.probabilities, *self.by_outcome().values()
        return Rows.of(self.first_outcome, self.narrow_targets(), numbers)

    def _with_outcomes(self, rows: Rows, **changes: Any) -> "Draft":
        rewards = dict(self.rewards)
        for name, numbers in zip(self.by_outcome(), rows.numbers[1:], strict=True):
            rewards[name] = replace(rewards[name], of_outcome=numbers)
        changes |= {"first_outcome": rows.first_outcome, "targets": rows.targets}
        return replace(self, probabilities=rows.numbers[0], rewards=rewards, **changes)

    def _with_rows(self, rows: tuple[Any, ...], sources: Integers, kept: Integers) -> "Draft":
        """With these copies of the rows at `sources`, and with the `kept` pairs."""
        outcomes: Any = None
        if self.by_outcome() or self.lower is not None:
            outcomes = gather_ranges(self.first_outcome.astype(np.int64, copy=False), sources)[0]
        locate = self.locate
        return changed(
            self,
            state_of_pair=self.state_of_pair[kept],
            action_of_pair=None if self.action_of_pair is None else self.action_of_pair[kept],
            first_outcome=rows[0],
            targets=rows[1],
            probabilities=rows[2],
            has_all_pairs=False,
            checked=rows[2] if self.checked is self.probabilities else None,
            lower=None if self.lower is None else self.lower[outcomes],
            rewards={name: reward.take(kept, outcomes) for name, reward in self.rewards.items()},
            rounding=None if self.rounding is None else self.rounding[kept],
            locate=None if locate is None else lambda pair: locate(int(kept[pair])),
            row_of_pair=None,
            shift_of_pair=None,
        )


def in_use(rows: Integers, n_rows: int) -> tuple[Offsets, Indices]:
    """The distinct ones of these rows, and the place of each among them."""
    is_used = np.zeros(n_rows, np.bool_)
    is_used[rows] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[rows]
