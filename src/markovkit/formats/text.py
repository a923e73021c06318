"""A model's file as bytes, and errors that name the line of any of them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from markovkit.errors import ModelError
from markovkit.formats.scanner import (
    OPEN,
    SLOW_PATH,
    distinct_words,
    read_intervals,
    slow_path_words,
)
from markovkit.numerics.arrays import Floats, Indices, Offsets
from markovkit.tables.contents import as_text, unpacked

INCOMPLETE = "Copy it again, or export it again from its source."
A_RATE = "a rate, which is never negative. Leave out the diagonal of a generator"
_END_MARK = "The end."
_START_MARK = f"Written by markovkit. It is cut short if it lacks the comment '{_END_MARK}'"
_UNSUPPORTED = {
    "automaton": "a Markov automaton, which mixes timed moves with instant choices. "
    "Export it as a CTMC if it leaves nothing to choose",
    "ctmdp": "a continuous-time MDP, which is not read from this format. "
    "Give it as a table with the columns action and rate",
    "interval": "an interval in place of a reward or a rate. Only probabilities may be "
    "intervals, so export it with single numbers there",
    "parametric": "a parametric model, with formulas in place of numbers. "
    "Give the parameters values and export it again",
    "pomdp": "a POMDP, which is not read from this format. Export it as an MDP to see every state",
    "game": "a game between several players. Export it as an MDP",
}

_OTHER_TYPES = {
    **dict.fromkeys(["MA", "MARKOV AUTOMATON", "MARKOVAUTOMATON"], "automaton"),
    "CTMDP": "ctmdp",
    **dict.fromkeys(["POMDP", "IPOMDP"], "pomdp"),
    **dict.fromkeys(["SMG", "CSG", "STPG"], "game"),
}


class Text:
    a_number = "a number such as 0.25 or 1/4, not a parametric formula"

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        data = as_text(unpacked(path) if content is None else content, path)
        self.path, self.data = path, data if data.endswith(b"\n") else data + b"\n"
        self.bytes = np.frombuffer(self.data, np.uint8)

    def require_end(self, comment: str) -> None:
        first, last = (f"{comment} {words}" for words in (_START_MARK, _END_MARK))
        if self.data.startswith(first.encode()) and self.data.rfind(f"\n{last}".encode()) < 0:
            raise self.fault(
                len(self.data) - 1,
                f"the file is cut short, since it lacks its last line, {last!r}. {INCOMPLETE} "
                "If you shortened it yourself, put that line back.",
            )

    def place(self, at: int) -> str:
        line = self.data.count(b"\n", 0, at) + 1
        return f"{self.path}, line {line}"

    def fault(self, at: int, message: str) -> ModelError:
        return ModelError(f"{self.place(at)}: {message}")

    def misread(self, at: int, expected: str) -> ModelError:
        """An error that quotes the line, and says what should have stood there."""
        line, _ = self.line(self.data.rfind(b"\n", 0, at) + 1)
        return self.fault(at, f"cannot read {line[:60]!r}. Expected {expected}.")

    def line(self, at: int) -> tuple[str, int]:
        """The rest of a line without blanks at its ends, and where the next line starts."""
        end = self.data.index(b"\n", at)
        return self.data[at:end].decode().strip(), end + 1

    def words(self, spans: Offsets) -> tuple[list[str], Indices]:
        """The distinct words between these starts and ends, and which of them each one is."""
        codes = np.empty(len(spans), np.int32)
        found = zip(*distinct_words(self.bytes, spans, codes).T.tolist(), strict=True)
        return [self.data[start:end].decode() for start, end in found], codes

    def finish(self, values: Floats) -> Floats:
        """Fill in the numbers that are marked SLOW_PATH, which need long arithmetic."""
        if not len(spelt := slow_path_words(self.bytes, values)):
            return values
        words, places = spelt.tobytes().split(b" ")[:-1], np.isnan(values)
        try:
            numbers = np.fromiter(map(float, words), np.float64, len(words))
        except ValueError:
            numbers = np.fromiter(map(_fraction, words), np.float64, len(words))
        if len(bad := np.flatnonzero(np.isnan(numbers))):
            at = int(values[places].view(np.int64)[bad[0]]) - SLOW_PATH
            raise self.misread(at, self.a_number)
        values[places] = numbers
        return values

    def limits(self, values: Floats, are_points: bool = False) -> tuple[Floats | None, Floats]:
        """As `finish`, with lower and upper limits if any of them is an interval.

        With `are_points`, an interval must be like [2, 2], and there are no lower limits.
        """
        marked = np.flatnonzero(np.isnan(values))
        starts = values[marked].view(np.int64) - SLOW_PATH
        if not (are_intervals := self.bytes[starts] == OPEN).any():
            return None, self.finish(values)
        places, starts = marked[are_intervals], starts[are_intervals]
        if (at := read_intervals(self.bytes, starts, found := np.empty(2 * len(starts)))) >= 0:
            raise self.misread(at, "an interval such as [0.1, 0.3]")
        least, most = self.finish(found).reshape(-1, 2).T
        if are_points and (least != most).any():
            raise unsupported(self.place(starts[np.argmax(least != most)]), "interval")
        values[places] = most
        lower = self.finish(values).copy()
        lower[places] = least
        return None if are_points else lower, values


def _fraction(word: bytes) -> float:
    numerator, slash, denominator = word.partition(b"/")
    with suppress(ValueError, ArithmeticError):
        return int(numerator) / int(denominator) if slash else float(word)
    return np.nan


def unsupported(place: object, kind: str) -> ModelError:
    return ModelError(f"{place}: this is {_UNSUPPORTED[kind]}.")


def check_type(declared: str, place: object) -> None:
    """Refuse the model checkers' types of model that are neither a chain nor an MDP."""
    if declared in _OTHER_TYPES:
        raise unsupported(place, _OTHER_TYPES[declared])


@contextmanager
def marking_the_end(file: IO[bytes], comment: str) -> Iterator[None]:
    """Text that is cut short may still make a model, so comments mark it for `Text.require_end`."""
    file.write(f"{comment} {_START_MARK}\n".encode())
    yield
    file.write(f"{comment} {_END_MARK}\n".encode())
