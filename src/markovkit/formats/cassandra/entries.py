"""The T, O and R statements as rules. All the statements of one form are read at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from markovkit.formats.cassandra.preamble import A_STATEMENT, Preamble
from markovkit.formats.cassandra.rules import Rules, Table, check_size
from markovkit.formats.cassandra.tokens import ALL, Tokens
from markovkit.models.names import Names
from markovkit.numerics.arrays import Offsets, group_of_each, offsets_from

# The words that may stand for the numbers, by letter and by how many indices come before them.
_SHORTHANDS = {
    ("T", 1): ("uniform", "identity"),
    ("T", 2): ("uniform", "reset"),
    ("O", 1): ("uniform",),
    ("O", 2): ("uniform",),
}


@dataclass(frozen=True, eq=False)
class Entries:
    """The statements that start with one letter."""

    tokens: Tokens
    preamble: Preamble
    letter: str

    @property
    def axes(self) -> list[Names]:
        actions, states = self.preamble.actions, self.preamble.states
        seen = [] if self.preamble.observations is None else [self.preamble.observations]
        last = {"T": [states], "O": seen, "R": [states, *seen]}[self.letter]
        return [actions, states, *last]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def title(self) -> str:
        return f"{self.tokens.path}: {self.letter}"

    def table(self, first: Offsets) -> Table:
        mine = np.flatnonzero(self.tokens.are(first[:-1], self.letter))
        heads, ends = first[mine], first[mine + 1]
        depths = self._depths(heads, ends)
        none = np.empty(0, np.int64)
        parts = [Rules(np.empty((len(self.axes), 0), np.int64), np.empty(0), none)]
        for depth in np.flatnonzero(np.bincount(depths)).tolist():
            parts += self._rules(heads[depths == depth], ends[depths == depth], depth)
        return Table.of(self.title, self.shape, parts)

    def _depths(self, heads: Offsets, ends: Offsets) -> Offsets:
        """How many indices each statement gives."""
        most = len(self.axes)
        depths, goes_on = np.zeros(len(heads), np.int64), np.ones(len(heads), np.bool_)
        for ahead in range(most + 1):
            at = heads + ahead
            goes_on &= (at < ends) & self.tokens.colons.take(at, mode="clip")
            depths += goes_on
        if len(bad := heads[(depths > most) | (depths < most - 2)]):
            form = " : ".join(names.kind for names in self.axes)
            expected = f"{self.letter}: {form}, of which the last two may be left out"
            if self.preamble.observations is None:
                expected += ". The file declares no observations, so it holds an MDP"
            raise self.tokens.unexpected(bad[0], expected)
        if len(bad := heads[heads + depths + 1 >= ends]):
            raise self.tokens.error(bad[0], f"{self.letter}: lacks its numbers. Complete the line.")
        return depths

    def _rules(self, heads: Offsets, ends: Offsets, depth: int) -> Iterator[Rules]:
        cells = np.full((len(self.axes), len(heads)), ALL)
        for axis, names in enumerate(self.axes[:depth]):
            cells[axis] = self.tokens.positions(heads + 1 + axis, names)
        bodies, numeric = heads + 1 + depth, np.ones(len(heads), np.bool_)
        # A row or a matrix first clears what it covers, so that its zeros need no rules.
        ground = np.zeros(len(heads))
        for word in _SHORTHANDS.get((self.letter, depth), ()):
            uses = self.tokens.are(bodies, word)
            if len(bad := bodies[uses & (ends > bodies + 1)]):
                raise self.tokens.unexpected(bad[0] + 1, A_STATEMENT)
            numeric &= ~uses
            if word == "uniform":
                ground[uses] = 1 / self.shape[-1]
            elif uses.any():
                yield self._shorthand(word, cells[:, uses], bodies[uses])
        if depth < len(self.axes):
            yield Rules(cells, ground, heads)
        yield self._numbers(cells.compress(numeric, axis=1), bodies[numeric], ends[numeric], depth)

    def _shorthand(self, word: str, cells: Offsets, bodies: Offsets) -> Rules:
        count, start = len(self.preamble.states), self.preamble.start
        row = np.ones(count) if word == "identity" else start
        row = np.full(count, 1 / count) if row is None else row
        targets = np.flatnonzero(row)
        check_size(self.title, len(bodies) * len(targets))
        cells = np.repeat(cells, len(targets), axis=1)
        cells[1 if word == "identity" else 2 :] = np.tile(targets, len(bodies))
        return Rules(cells, row[cells[2]], np.repeat(bodies, len(targets)))

    def _numbers(self, cells: Offsets, bodies: Offsets, ends: Offsets, depth: int) -> Rules:
        first = offsets_from(ends - bodies)
        statements = group_of_each(first)
        places = np.arange(first[-1]) - first[statements]
        tokens = bodies[statements] + places
        self._check_numbers(tokens, depth)
        block = self.shape[depth:]
        if len(bad := np.flatnonzero(ends - bodies != prod(block))):
            raise self.tokens.error(
                bodies[bad[0]] - depth - 1,
                f"this {self.letter}: takes {self._wanted(depth)}, but has "
                f"{(ends - bodies)[bad[0]]:,}. Check the numbers and the colons.",
            )
        values = self.tokens.numbers[tokens]
        if not block:
            return Rules(cells, values, tokens)
        kept = np.flatnonzero(values)
        cells = cells[:, statements[kept]]
        cells[depth:] = np.unravel_index(places[kept], block)
        return Rules(cells, values[kept], tokens[kept])

    def _check_numbers(self, tokens: Offsets, depth: int) -> None:
        values = self.tokens.numbers[tokens]
        if len(bad := tokens[np.isnan(values) | self.tokens.colons[tokens]]):
            words = _SHORTHANDS.get((self.letter, depth), ())
            forms = " or ".join([self._wanted(depth), *words])
            raise self.tokens.unexpected(bad[0], f"{forms}, and then {A_STATEMENT}")
        if self.letter != "R" and len(bad := tokens[values < 0]):
            raise self.tokens.unexpected(bad[0], "probabilities from 0 to 1")

    def _wanted(self, depth: int) -> str:
        sizes = " x ".join(f"{size:,}" for size in self.shape[depth:])
        return f"{sizes} numbers" if sizes else "one number"
