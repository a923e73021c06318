"""The processes that share a model's rows: one alone, or the ranks of an MPI communicator.

Every rank owns a run of states and their rows. Vectors are whole on every rank, so all ranks take
the same decisions, and the same driver serves one process or many.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Integers
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.precise import Precise
from markovkit.numerics.workers import Blocks, split

Result = TypeVar("Result")


class _Failure(NamedTuple):
    error: BaseException


class Team:
    """Without a communicator, every method leaves things as they are."""

    def __init__(self, communicator: Any = None) -> None:
        self._communicator = communicator
        self.rank: int = 0 if communicator is None else communicator.rank
        self.size: int = 1 if communicator is None else communicator.size
        self._cuts = np.zeros(0, np.int64)
        self._shared_error: BaseException | None = None

    @property
    def is_alone(self) -> bool:
        return self.size == 1

    def divide(self, work_before: Integers) -> range:
        """Deal out the states evenly, given the work before each and in all. Returns the own."""
        shares = np.arange(self.size) * int(work_before[-1]) // self.size
        cuts = [*np.searchsorted(work_before, shares).tolist(), len(work_before) - 1]
        return self.hold(range(cuts[self.rank], cuts[self.rank + 1]))

    def hold(self, states: range) -> range:
        """Take this run of states as the own one."""
        self._cuts = np.array([0, *self.gather([states.stop])])
        return states

    def own(self, n_states: int) -> slice:
        return slice(0, n_states) if self.is_alone else slice(*self._cuts[self.rank :][:2].tolist())

    def blocks(self, pairs: Pairs, threads: int | None) -> Blocks:
        """The own states, in a run for each thread."""
        if self.is_alone:
            return pairs.blocks(threads)
        own = self.own(pairs.n_states)
        first_pair = pairs.first_pair[own.start : own.stop + 1]
        runs = split(first_pair - first_pair[0], threads, work=len(pairs.targets))
        return [(own.start + begin, own.start + end) for begin, end in runs]

    def gather(self, results: list[Result]) -> list[Result]:
        """The small results of all ranks. If one of them has failed, all raise its error."""
        if self.is_alone:
            return results
        messages = self._communicator.allgather(results)
        for message in messages:
            if isinstance(message, _Failure):
                self._shared_error = message.error
                raise message.error
        return [result for message in messages for result in message]

    def share(self, *arrays: NDArray[Any], offsets: Integers | None = None) -> None:
        """Fill in the other ranks' parts of arrays by state, or by the items at these offsets."""
        if self.is_alone:
            return
        from mpi4py import MPI

        self.gather([])  # where a rank that has failed says so
        cuts = self._cuts if offsets is None else offsets[self._cuts]
        for array in arrays:
            self._communicator.Allgatherv(MPI.IN_PLACE, [array, (np.diff(cuts), cuts[:-1])])

    def share_by_pair(self, numbers: Precise, first_pair: Integers) -> Precise:
        if self.is_alone or numbers.low is None or numbers.uncancelled is None:
            return numbers  # nothing was worked out from the rows
        self.share(numbers.high, numbers.low, numbers.uncancelled, offsets=first_pair)
        return numbers._replace(roundings=max(self.gather([numbers.roundings])))

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error on any rank inside this block is raised on all, so that none waits for ever."""
        try:
            yield
        except BaseException as error:
            if not self.is_alone and error is not self._shared_error:
                self._shared_error = error
                self._communicator.allgather(_Failure(_sendable(error)))
            raise
        self.gather([])


ALONE = Team()


def own_rows(pairs: Pairs, team: Team) -> tuple[Pairs, slice]:
    """A view in which the other ranks' pairs lead nowhere, and the outcomes that it keeps."""
    own = team.own(pairs.n_states)
    own_pairs = slice(pairs.first_pair[own.start], pairs.first_pair[own.stop])
    rows = pairs.row_of_pair[own_pairs]
    begin, end = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
    row_of_pair = np.full(pairs.n_pairs, end - begin, np.int32)
    row_of_pair[own_pairs] = rows - begin
    kept = slice(pairs.first_outcome[begin], pairs.first_outcome[end])
    first_outcome = np.append(pairs.first_outcome[begin : end + 1], kept.stop) - kept.start
    outcomes = pairs.targets[kept], pairs.probabilities[kept]
    return Pairs.of(
        first_outcome, *outcomes, first_pair=pairs.first_pair, row_of_pair=row_of_pair
    ), kept


def _sendable(error: BaseException) -> BaseException:
    import pickle

    with suppress(Exception):
        return pickle.loads(pickle.dumps(error))  # type: ignore[no-any-return]
    return RuntimeError(f"{type(error).__name__}: {error}")
