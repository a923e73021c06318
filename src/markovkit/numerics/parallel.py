"""The processes that share a model's rows: one alone, or the ranks of an MPI communicator.

Every rank owns a run of states and their rows, and fills in that part of each vector. Decisions
rest on gathered numbers, so all ranks take the same, and one driver serves one process or many.

Threads and ranks work on `RowBlocks` that do not depend on their number, so neither does any sum.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, reduce
from itertools import count, pairwise
from operator import add
from typing import Any, NamedTuple, TypeVar
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Floats, Integers
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.jit import available_threads
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.threads import Blocks, parallel_map, partition

Result = TypeVar("Result")

_clock = count()
_NO_CUTS = np.zeros(0, np.int64)
_LONGEST_WAIT = 10.0  # seconds, for ranks that may never come


class _Failure(NamedTuple):
    error: BaseException


class RowDistribution:
    """Without a communicator, every method leaves things as they are."""

    def __init__(self, communicator: Any = None) -> None:
        self._communicator = communicator
        self.rank: int = 0 if communicator is None else communicator.rank
        self.size: int = 1 if communicator is None else communicator.size
        self.is_serial = self.size == 1
        self._cuts = _NO_CUTS
        self.has_own_rows_only = False

    def divide(self, work_before: Integers) -> range:
        """Deal out the states evenly, given the work before each and in all. Returns the own."""
        shares = np.arange(self.size) * int(work_before[-1]) // self.size
        cuts = [*np.searchsorted(work_before, shares).tolist(), len(work_before) - 1]
        self._cuts = np.array(self.gather([cuts])[0])
        return range(*self._cuts[self.rank :][:2].tolist())

    def hold(self, states: range) -> range:
        """Take this run of states as the own one, of a model that has no other rows."""
        self.has_own_rows_only = True
        self._cuts = np.array([0, *self.gather([states.stop])])
        return states

    def own(self, n_states: int) -> slice:
        return (
            slice(0, n_states) if self.is_serial else slice(*self._cuts[self.rank :][:2].tolist())
        )

    def blocks(self, pairs: Pairs, threads: int | None) -> Blocks:
        """The own states, in a run for each thread."""
        if self.is_serial:
            return pairs.blocks(threads)
        own = self.own(pairs.n_states)
        first_pair = pairs.first_pair[own.start : own.stop + 1]
        runs = partition(first_pair - first_pair[0], threads, work=pairs.work())
        return [(own.start + begin, own.start + end) for begin, end in runs]

    def gather(self, results: list[Result]) -> list[Result]:
        """The small results of all ranks. If one of them has failed, all raise its error."""
        if self.is_serial:
            return results
        messages = self._communicator.allgather(results)
        for message in messages:
            if isinstance(message, _Failure):
                raise _told(message.error)
        return [result for message in messages for result in message]

    def allgather_rows(self, *arrays: NDArray[Any], offsets: Integers | None = None) -> None:
        """Fill in the other ranks' parts of arrays by state, or by the items at these offsets."""
        if self.is_serial:
            return
        from mpi4py import MPI

        self.gather([])  # where a rank that has failed says so
        cuts = self._cuts if offsets is None else offsets[self._cuts]
        for array in arrays:
            self._communicator.Allgatherv(MPI.IN_PLACE, [array, (np.diff(cuts), cuts[:-1])])

    def halo_exchange(self, pairs: Pairs) -> Callable[[Floats], None]:
        """Like `allgather_rows`, but a rank gets only the run of states that holds its targets."""
        if self.is_serial:
            return no_exchange
        reach = pairs.reach()
        sent = np.array(self.gather([reach])).clip(*self._cuts[self.rank :][:2])
        return partial(self._exchange, sent, self._cuts.clip(*reach))

    def _exchange(self, sent: Integers, received: Integers, values: Floats) -> None:
        self.gather([])  # where a rank that has failed says so
        send_counts, receive_counts = sent[:, 1] - sent[:, 0], np.diff(received)
        send_counts[self.rank] = receive_counts[self.rank] = 0
        first = sent[send_counts > 0, 0].min(initial=len(values))
        last = sent[send_counts > 0, 1].max(initial=0)
        outgoing = [values[first:last].copy(), (send_counts, (sent[:, 0] - first).clip(0))]
        self._communicator.Alltoallv(outgoing, [values, (receive_counts, received[:-1])])

    def allgather_by_pair(self, numbers: DoubleDouble, first_pair: Integers) -> DoubleDouble:
        if self.is_serial or numbers.low is None or numbers.abs_sum is None:
            return numbers  # nothing was worked out from the rows
        self.allgather_rows(numbers.high, numbers.low, numbers.abs_sum, offsets=first_pair)
        return numbers._replace(roundings=max(self.gather([numbers.roundings])))

    def arrange_meetings(self) -> None:
        """Give `meet` a communicator of its own, so that an unanswered call upsets no other."""
        if not self.is_serial:
            self._line, self._unanswered = self._communicator.Dup(), list[Any]()
            finalize(self, self._line.free)

    def meet(self, number: int) -> bool:
        """Whether all ranks bring the same number, and soon. Once one has not come, never again."""
        if self.is_serial:
            return True
        # A rank that comes late finds the first round answered, but not the second.
        for _ in range(2):
            own, numbers = np.array([number]), np.empty(self.size, np.int64)
            if self._unanswered:
                return False
            request = self._line.Iallgather(own, numbers)
            self._unanswered.append((request, own, numbers))
            limit = time.monotonic() + _LONGEST_WAIT
            while not request.Test():
                if time.monotonic() > limit:
                    return False
                time.sleep(0)
            self._unanswered.pop()
        return bool((numbers == number).all())

    def collective_errors(self) -> AbstractContextManager[None]:
        """An error on any rank inside this block is raised on all, so that none waits for ever.

        Of several errors the lowest rank's is raised. Blocks may lie inside each other.
        """
        return nullcontext() if self.is_serial else self._shared_errors()

    @contextmanager
    def _shared_errors(self) -> Iterator[None]:
        began = next(_clock)
        try:
            yield
        except BaseException as error:
            if _was_told(error, began):
                raise
            messages = self._communicator.allgather(_Failure(_sendable(error)))
            first = next(at for at, sent in enumerate(messages) if isinstance(sent, _Failure))
            if first != self.rank:
                raise _told(messages[first].error) from None
            _told(error)
            raise
        self.gather([])


SERIAL = RowDistribution()


def no_exchange(values: Floats) -> None:
    """One process has all the values already."""


def rows_in_reach(pairs: Pairs, comm: RowDistribution) -> slice:
    """The shortest run of rows that holds all the outcomes of the own states."""
    if comm.is_serial:
        return slice(0, pairs.n_rows)
    rows = pairs.row_of_pair[_own_pairs(pairs, comm)]
    rows = rows[(pairs.first_outcome[1:] > pairs.first_outcome[:-1])[rows]]
    return slice(int(rows.min()), int(rows.max()) + 1) if len(rows) else slice(0, 0)


def own_rows(pairs: Pairs, comm: RowDistribution) -> tuple[Pairs, slice]:
    """A view in which the other ranks' pairs lead nowhere, and the outcomes that it keeps.

    Two empty rows come last: that of all terminal states, and that of the other ranks' pairs.
    """
    if comm.has_own_rows_only:
        return pairs, slice(None)
    own, reach = _own_pairs(pairs, comm), rows_in_reach(pairs, comm)
    count = reach.stop - reach.start
    kept = slice(pairs.first_outcome[reach.start], pairs.first_outcome[reach.stop])
    row_of_pair = np.full(pairs.n_pairs, count + 1, np.int32)
    np.subtract(pairs.row_of_pair[own], reach.start, out=row_of_pair[own])
    row_of_pair[pairs.first_pair[:-1][pairs.terminal()]] = count
    first_outcome = np.append(pairs.first_outcome[reach], [kept.stop] * 3)
    first_outcome -= kept.start
    outcomes = pairs.targets[kept], pairs.probabilities[kept]
    by_pair: Any = {"row_of_pair": row_of_pair, "shift_of_pair": pairs.shift_of_pair}
    return Pairs.of(first_outcome, *outcomes, first_pair=pairs.first_pair, **by_pair), kept


def _own_pairs(pairs: Pairs, comm: RowDistribution) -> slice:
    own = comm.own(pairs.n_states)
    return slice(pairs.first_pair[own.start], pairs.first_pair[own.stop])


def _told(error: BaseException) -> BaseException:
    vars(error)["_told_at"] = next(_clock)
    return error


def _was_told(error: BaseException | None, since: int) -> bool:
    """Whether all ranks have heard of this error, or of one that it rewords."""
    if error is None:
        return False
    return vars(error).get("_told_at", -1) > since or _was_told(error.__context__, since)


def _sendable(error: BaseException) -> BaseException:
    import pickle

    with suppress(Exception):
        return pickle.loads(pickle.dumps(error))  # type: ignore[no-any-return]
    return RuntimeError(f"{type(error).__name__}: {error}")


class RowBlocks(NamedTuple):
    blocks: Blocks  # of this rank
    threads: int | None = 1
    comm: RowDistribution = SERIAL
    exchange: Callable[[Floats], None] = no_exchange  # fetches what the own rows lead to
    shares: Blocks | None = None  # one for each thread, where the blocks are too few

    @classmethod
    def of_one(cls, size: int) -> "RowBlocks":
        return cls([(0, size)])

    def run(self, kernel: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call `kernel(begin, end, *arguments)` on every block."""
        if len(self.blocks) == 1:
            return [kernel(*self.blocks[0], *arguments)]

        def run_some(first: int, last: int) -> list[Result]:
            return [kernel(*block, *arguments) for block in self.blocks[first:last]]

        count = min(self.threads or available_threads(), len(self.blocks))
        shares = parallel_map(run_some, even_blocks(slice(0, len(self.blocks)), count))
        return [result for share in shares for result in share]

    def run_on_any_partition(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """The same for a kernel whose results do not depend on where the rows are cut."""
        if self.shares is None:
            self.run(kernel, *arguments)
        else:
            parallel_map(kernel, self.shares, *arguments)

    def total(self, kernel: Callable[..., Result], *arguments: Any) -> Result:
        """The sum of what the kernel returns on the blocks of all ranks."""
        if len(self.blocks) == 1 and self.comm.is_serial:
            return kernel(*self.blocks[0], *arguments)
        return reduce(add, self.comm.gather(self.run(kernel, *arguments)))


def even_blocks(items: slice, count: int) -> Blocks:
    length = items.stop - items.start
    return list(pairwise(items.start + length * cut // count for cut in range(count + 1)))
