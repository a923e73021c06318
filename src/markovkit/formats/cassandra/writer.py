"""A model as a file that keeps to the grammar, so that other solvers read it too."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from markovkit.errors import ModelError, note
from markovkit.formats.archives import write_compressed
from markovkit.formats.cassandra.lexer import ASIDE
from markovkit.formats.cassandra.parser import DECLARATIONS, ENTRIES
from markovkit.formats.export import Export
from markovkit.formats.text import marking_the_end
from markovkit.models.model import Model
from markovkit.models.names import Names, listing
from markovkit.models.pomdp import POMDP
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Integers, row_indices

_RESERVED = {*DECLARATIONS, *ENTRIES, "uniform", "identity", "reset"}
_RESERVED |= {"reward", "cost", "include", "exclude"}
_UNFIT = re.compile(r"[^A-Za-z0-9_-]")
_TINY = 1e-10  # pomdp-solve stores no smaller number
_BATCH = 1 << 20  # lines that are in memory at once

# Lines of one form: their letter, a column or a word for each index, and their numbers.
_Block: TypeAlias = tuple[str, list[Any], Floats]


def write(model: Model | POMDP, path: Path) -> None:
    mdp, pomdp = (model.mdp, model) if isinstance(model, POMDP) else (model, None)
    _check_fits(mdp, pomdp, path)
    writer, has_tiny = _Writer(mdp, pomdp), False
    with write_compressed(path) as file, marking_the_end(file, "#"):
        file.write("".join(f"{line}\n" for line in writer.preamble()).encode())
        for letter, indices, numbers in writer.entries():
            file.write(b"\n")
            _write_lines(file, letter, indices, numbers)
            has_tiny |= bool(((numbers != 0) & (abs(numbers) < _TINY)).any())
    if changes := " ".join(writer.changes(has_tiny)):
        note(f"{path} has no place for some of the model. {changes}")


def _check_fits(mdp: Model, pomdp: POMDP | None, path: Path) -> None:
    if mdp.is_timed:
        raise ModelError(f"{path} has no place for rates or durations. Write .npz or a table.")
    mdp._require_chances(f"Writing {path.name}, unlike a table, .npz, .drn or .umb,")
    if pomdp is None and ".pomdp" in map(str.lower, path.suffixes[-2:]):
        raise ModelError(f"{path}: this model has no observations. Use the suffix .mdp.")
    if len(mdp.rewards) > 1:
        raise ModelError(
            f"{path} can hold one reward, but the model has {listing(list(mdp.rewards))}. "
            "Keep one with model.replace(rewards=...), or write .npz."
        )
    counts = np.diff(mdp.pairs.first_pair)
    if len(short := np.flatnonzero((counts < len(mdp.actions)) & ~mdp.terminal)):
        raise ModelError(
            f"{path} cannot rule an action out, as state {mdp.states[int(short[0])]!r} does. "
            "Write .npz, .csv or .drn."
        )


class _Writer:
    def __init__(self, mdp: Model, pomdp: POMDP | None) -> None:
        self.mdp, self.pomdp = mdp, pomdp
        self.export = Export(mdp)
        self.explicit = self.export.explicit
        self.added = self.explicit.n_states - len(mdp.states)
        # The grammar lets an MDP start in one state only.
        self.hides_start = pomdp is None and mdp.start is not None and (mdp.start > 0).sum() > 1
        states = mdp.states
        if self.added:
            named = not states.are_positions
            states = Names([*states, "the-end"] if named else range(len(states) + 1))
        self.names = {"states": states, "actions": mdp.actions or Names(range(1), "action")}
        if pomdp is not None:
            self.names["observations"] = pomdp.observations
        self.words = {kind: _spelt(names) for kind, names in self.names.items()}

    def preamble(self) -> Iterator[str]:
        mdp = self.mdp
        if mdp.discount is not None:
            yield f"discount: {mdp.discount}"
        yield f"values: {'cost' if mdp.costs else 'reward'}"
        for kind, words in self.words.items():
            yield f"{kind}: {len(self.names[kind]) if words is None else ' '.join(words)}"
        if mdp.start is None:
            return
        if self.pomdp is None and not self.hides_start:
            yield f"start: {np.argmax(mdp.start)}"
        else:
            weights = " ".join(map(str, np.pad(mdp.start.clip(max=1), (0, self.added)).tolist()))
            yield f"{ASIDE if self.hides_start else ''}start: {weights}"

    def entries(self) -> Iterator[_Block]:
        explicit, pomdp = self.explicit, self.pomdp
        state_of_pair = row_indices(explicit.first_pair)
        pair = row_indices(explicit.first_outcome)
        actions = np.full(len(state_of_pair), -1)  # a terminal state's one pair stands for all
        if explicit.actions is not None:
            actions = explicit.actions[1]
        pairs = [self._column("actions", actions), self._column("states", state_of_pair)]
        outcomes = [
            *(part.gather(pair) for part in pairs),
            self._column("states", explicit.targets),
        ]
        yield "T", outcomes, explicit.probabilities
        if pomdp is not None:
            yield from self._observations(pomdp)
            if pomdp.sighting_rewards is not None:
                yield "R", self._sightings(pomdp), pomdp.sighting_rewards
                return
        reward = next(iter(explicit.rewards.values()), Reward())
        numbers = reward.by_pair(explicit.first_pair)
        unseen = [] if pomdp is None else ["*"]
        if reward.of_outcome is None:
            yield "R", [*pairs, "*", *unseen], numbers
        else:
            yield "R", [*outcomes, *unseen], numbers[pair] + reward.of_outcome

    def _observations(self, pomdp: POMDP) -> Iterator[_Block]:
        first, seen, weights = pomdp.emissions
        actions, states = np.divmod(row_indices(first), len(pomdp.states))
        columns = {"actions": actions, "states": states, "observations": seen}
        yield "O", [self._column(*column) for column in columns.items()], weights
        if self.added:
            yield "O", ["*", str(len(pomdp.states)), "0"], np.ones(1)

    def _sightings(self, pomdp: POMDP) -> list[Any]:
        kinds = ("actions", "states", "states", "observations")
        cells = pomdp.emissions.sightings(pomdp.mdp).cells
        return list(map(self._column, kinds, cells))

    def _column(self, kind: str, positions: Integers) -> Any:
        import polars as pl

        words, count = self.words[kind], len(self.names[kind])
        every = pl.Series(np.arange(count) if words is None else words).cast(pl.String)
        return every.append(pl.Series(["*"])).gather(positions)

    def changes(self, has_tiny: bool) -> Iterator[str]:
        for kind, names in self.names.items():
            if not names.are_positions and self.words[kind] != list(names):
                how = "numbered" if self.words[kind] is None else "spelt as its grammar asks"
                yield f"The {kind} are {how}."
        if self.mdp.terminal.any():
            yield "Terminal states stay where they are, and earn nothing more."
        yield from self.export.changes
        if self.hides_start:
            yield "Only markovkit will read the start, since it is more than one state."
        if has_tiny:
            yield f"pomdp-solve will take numbers below {_TINY:g} for 0."
        if self.mdp.labels:
            yield "The labels are left out."
        if self.mdp.discount is None:
            yield "Other tools will ask for a discount; give one with discount= (--discount)."


def _spelt(names: Names) -> list[str] | None:
    """Distinct words of the grammar for these names, or None if they have to be counted."""
    if names.are_positions:
        return None
    words = [_UNFIT.sub("_", str(name)) for name in names]
    words = [w if w[:1].isalpha() and w not in _RESERVED else names.kind[0] + w for w in words]
    return words if len(set(words) - _RESERVED) == len(words) else None


def _write_lines(file: Any, letter: str, indices: list[Any], numbers: Floats) -> None:
    import polars as pl

    if letter != "R":
        numbers = numbers.clip(max=1)  # pomdp-solve refuses a probability rounded above 1
    written = np.flatnonzero(numbers)
    if not len(written):  # pomdp-solve crashes on a file without a reward
        file.write(f"{letter}: {' : '.join('*' * len(indices))} 0\n".encode())
    for begin in range(0, len(written), _BATCH):
        rows = written[begin : begin + _BATCH]
        parts = [pl.lit(part if isinstance(part, str) else part.gather(rows)) for part in indices]
        head = pl.concat_str(parts, separator=" : ")
        line = pl.concat_str(pl.lit(f"{letter}:"), head, pl.lit(numbers[rows]), separator=" ")
        pl.select(line).write_csv(file, include_header=False, quote_style="never")
