"""Rows as they are collected, each stored once however often it comes back, shifted or not."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markovkit.numerics.arrays import Floats, Indices, Integers, paged
from markovkit.numerics.jit import inline, kernel, prefetch_stream, u32, u64
from markovkit.numerics.pairs import row_range
from markovkit.numerics.rows import Rows, bits_of, mixed
from markovkit.numerics.threads import parallel_map, partition

WORTH_SHARING = 100_000  # transitions
LEAST_USES = 3  # of a row on average, for sharing to pay
_HEAD_START = 16  # one row in so many may be new before any repeats
_MANY = 32  # rows that come twice in a sample
_MOST_PROBES = 8  # beyond them a row counts as new, which costs only room
_MOST_SLOTS = 2**23
_SPOTS = np.linspace(0, 1, 7)  # along a row, where a sample looks
_LARGE = 2**23  # items
_CHUNK = 2**17  # outcomes
_PART, _MOST_PARTS = 2**22, 4  # of a search; its outcomes, counting each row as four more


class Column:
    """Zeros, but for what is put in.

    It grows by `realloc`, which moves the pages of a large array but copies a small one. So it
    starts at the size that is expected, or large.
    """

    def __init__(self, expected: int, dtype: type[np.generic] = np.float64) -> None:
        self._array = np.zeros(0, dtype)
        # Not `np.zeros` of that size, which asks for huge pages, slow in a virtual machine.
        self._array.resize(min(expected + expected // 32, _LARGE), refcheck=False)

    def with_room(self, end: int) -> NDArray[Any]:
        """The array, which is good until the column next grows."""
        if end > len(self._array):
            self._array.resize(end + end // 16, refcheck=False)
        return self._array

    def put(self, begin: int, items: NDArray[Any]) -> None:
        self.with_room(end := begin + len(items))[begin:end] = items

    def finish(self, length: int, lead: int = 0) -> NDArray[Any]:
        """An array of this length, in which the items come after `lead` zeros."""
        array, self._array = self._array, np.zeros(0)
        if not lead:
            array.resize(length, refcheck=False)
            return array
        whole, items = np.zeros(length, array.dtype), array[: length - lead]
        whole[lead : lead + len(items)] = items
        return whole


class RowStore:
    """A stored row has the targets of its first user.

    It looks for repeats among `to_search` rows or so, and gives up where too few turn up. Where it
    will get only some of them, `slots` says how many.
    """

    def __init__(
        self, rows: int, outcomes: int, to_search: int = 0, shifts: bool = True, slots: int = 0
    ) -> None:
        self.n_rows = self.n_outcomes = self.n_offered = 0
        self.first_outcome, self.targets = Column(rows, np.int64), Column(outcomes, np.int32)
        self.numbers: dict[Hashable, Column] = {}
        self._outcomes, self._to_search, self._shifts = outcomes, to_search, shifts
        self._following = Column(0, np.int32)
        self._table = np.zeros(min(1 << (slots or to_search).bit_length(), _MOST_SLOTS), np.int32)

    @property
    def is_searching(self) -> bool:
        allowed = self._to_search // _HEAD_START + self.n_offered // LEAST_USES
        return self._to_search > 0 and self.n_rows <= allowed

    @classmethod
    def for_sample(cls, rows: int) -> "RowStore":
        """One that never gives up."""
        return cls(0, 0, _HEAD_START * rows)

    def column(self, key: Hashable) -> Column:
        if key not in self.numbers:
            self.numbers[key] = Column(self._outcomes)
        return self.numbers[key]

    def add(
        self,
        first_outcome: Integers,
        targets: Integers,
        numbers: Mapping[Any, Floats],
        may_share: bool = True,
    ) -> tuple[Indices, Indices]:
        """The stored row and the shift of each of these rows. Numbers that are left out are 0."""
        count, size = len(first_outcome) - 1, len(targets)
        for key in numbers:
            self.column(key)
        copies, shifts = np.zeros((2, count), np.int32)
        if may_share and self.is_searching and count:
            given = (numbers[key] if key in numbers else np.zeros(size) for key in self.numbers)
            end, last = self.n_outcomes + size, self.n_rows + count
            kept = Rows(
                self.first_outcome.with_room(last + 1),
                self.targets.with_room(end),
                tuple(column.with_room(end) for column in self.numbers.values()),
            )
            search = self._table, self._following.with_room(last), self._shifts
            rows = Rows.of(first_outcome, targets, given)
            self.n_rows = _keep_distinct(rows, kept, self.n_rows, *search, copies, shifts)
            self.n_outcomes = int(kept.first_outcome[self.n_rows])
        else:
            self.first_outcome.put(self.n_rows + 1, first_outcome[1:] + self.n_outcomes)
            self.targets.put(self.n_outcomes, targets)
            for key, column in numbers.items():
                self.numbers[key].put(self.n_outcomes, column)
            copies[:] = np.arange(self.n_rows, self.n_rows + count)
            self.n_rows, self.n_outcomes = self.n_rows + count, self.n_outcomes + size
        self.n_offered += count
        return copies, shifts

    def finish(self, width: int) -> Rows:
        """The stored rows, with the columns whose keys are 0 up to `width`."""
        columns = (self.column(key).finish(self.n_outcomes) for key in range(width))
        first = self.first_outcome.finish(self.n_rows + 1)
        return Rows(first, self.targets.finish(self.n_outcomes), tuple(columns))


def sample_size(count: int) -> int:
    """Among so many of `count` rows that are each used m times, about 8 (m - 1) come twice."""
    return 4 * math.isqrt(count)


def searches_to_try(
    first_outcome: Integers, targets: Integers, probabilities: Floats
) -> list[bool]:
    """Judging by a sample: False to look for equal rows, and True for shifted ones."""
    count = len(first_outcome) - 1
    sample = np.unique(np.random.default_rng(0).integers(count, size=sample_size(count)))
    begin, length = first_outcome[sample], first_outcome[sample + 1] - first_outcome[sample]
    spots = (begin + np.outer(_SPOTS, length - 1).astype(np.int64)).clip(0, len(targets) - 1)
    places, chances = targets[spots].astype(np.float64), probabilities[spots].clip(0, 1)
    marks, shapes = (
        (np.exp(_SPOTS)[:, None] * (x + chances)).sum(0) for x in (places, places - places[0])
    )
    # Shifted rows save only room, so more of them must repeat.
    are_equal = len(targets) >= LEAST_USES * count and do_repeat(marks)
    are_shifted = len(targets) >= 2 * count and do_repeat(shapes, 2 * _MANY)
    return [False] * are_equal + [True] * are_shifted


def do_repeat(sample: NDArray[Any], many: int = _MANY) -> bool:
    """Whether most items repeat, or many do. One common item says little of the others."""
    uses = np.unique(sample, return_counts=True)[1]
    return LEAST_USES * len(uses) <= len(sample) or int(np.count_nonzero(uses > 1)) >= many


def distinct_rows(
    first: Integers, targets: Indices, numbers: Sequence[Floats], shifts: bool
) -> tuple[Rows, Indices, Indices | None] | None:
    """One copy of each row, and the copy and any shift of every row. None if the copies are many.

    Threads search parts that depend on the rows alone, whose copies are then searched together.
    """
    count, size = len(first) - 1, len(targets)
    copy_of_row, shift_of_row = paged(count, np.int32), paged(count * shifts, np.int32)
    step = max(count * _CHUNK // size, 1)
    n_parts = min((size + 4 * count) // _PART + 1, _MOST_PARTS)
    cuts, given_up = np.arange(n_parts + 1) * count // n_parts, list[int]()

    def search(part: int) -> Rows | None:
        start, end = cuts[part : part + 2].tolist()
        store = RowStore(0, 0, count, shifts, end - start)
        for begin in range(start, end, step):
            if given_up or not store.is_searching:
                given_up.append(part)  # so that the others stop too
                return None
            offsets = first[begin : min(begin + step, end) + 1]
            own, at = slice(offsets[0], offsets[-1]), slice(begin, begin + len(offsets) - 1)
            columns = {n: each[own] for n, each in enumerate(numbers)}
            copy_of_row[at], moved = store.add(offsets - offsets[0], targets[own], columns)
            if shifts:
                shift_of_row[at] = moved
        return store.finish(len(numbers))

    blocks = partition(np.arange(n_parts + 1), work=size)
    found = parallel_map(lambda begin, end: [*map(search, range(begin, end))], blocks)
    if given_up:
        return None
    parts = [rows for block in found for rows in block if rows is not None]
    offered = sum(len(rows.first_outcome) for rows in parts)
    store = RowStore(0, 0, _HEAD_START * offered, shifts, 2 * offered)
    for begin, end, rows in zip(cuts, cuts[1:], parts, strict=False):
        renamed = store.add(rows.first_outcome, rows.targets, dict(enumerate(rows.numbers)))
        _rename(*renamed, copy_of_row[begin:end], shift_of_row[begin:end])
    if LEAST_USES * store.n_outcomes > size:
        return None
    return store.finish(len(numbers)), copy_of_row, shift_of_row if shifts else None


@kernel
def _rename(copies: Indices, shifts: Indices, copy_of_row: Indices, shift_of_row: Indices) -> None:
    for row in range(len(shift_of_row)):
        shift_of_row[row] += shifts[u32(copy_of_row[row])]
    for row in range(len(copy_of_row)):
        copy_of_row[row] = copies[u32(copy_of_row[row])]


@kernel
def _keep_distinct(
    rows: Rows,
    kept: Rows,
    count: int,
    table: Indices,
    following: Indices,
    may_shift: bool,
    copy_of_row: Indices,
    shift_of_row: Indices,
) -> int:
    """Rows tend to repeat in runs, so the copy that followed the last one before is tried first."""
    last = 0
    for row in range(len(copy_of_row)):
        begin, end = rows.first_outcome[row], rows.first_outcome[row + 1]
        prefetch_stream(rows.targets, rows.numbers[0], begin)
        copy = following[u32(last)]
        if not (count and _are_equal(rows, row, kept, copy, may_shift)):
            following[u32(last)] = copy = _look_up(rows, row, kept, table, count, may_shift)
        start = kept.first_outcome[u32(copy)]
        if copy == count:
            for at in range(end - begin):
                kept.targets[u64(start + at)] = rows.targets[u64(begin + at)]
            for column in range(len(rows.numbers)):
                stored, own = kept.numbers[column], rows.numbers[column]
                for at in range(end - begin):
                    stored[u64(start + at)] = own[u64(begin + at)]
            count += 1
            kept.first_outcome[count] = start + end - begin
        elif begin < end:
            shift_of_row[row] = rows.targets[u64(begin)] - kept.targets[u64(start)]
        copy_of_row[row] = last = copy
    return count


@inline
def _look_up(rows: Rows, row: int, kept: Rows, table: Indices, count: int, may_shift: bool) -> int:
    """The copy that equals this row. If there is none it enters `count`, the next, and gives it."""
    mark, own = u64(0), row_range(rows.first_outcome, row)
    origin = rows.targets[own.start] if may_shift and len(own) else 0
    for column in range(len(rows.numbers)):
        numbers = rows.numbers[column]
        for outcome in own:
            place = u64(u32(rows.targets[outcome] - origin))
            mark += mixed(bits_of(numbers[outcome]) + mixed(place + u64(column)))
    mark = mixed(mark)
    for probe in range(_MOST_PROBES):
        slot = (mark + u64(probe)) & u64(len(table) - 1)
        if not table[slot]:
            break
        if _are_equal(rows, row, kept, table[slot] - 1, may_shift):
            return int(table[slot] - 1)
    table[slot] = count + 1
    return count


@inline
def _are_equal(rows: Rows, row: int, kept: Rows, copy: Any, may_shift: bool) -> bool:
    begin, twin = u64(rows.first_outcome[row]), u64(kept.first_outcome[u32(copy)])
    length = len(row_range(rows.first_outcome, row))
    if length != len(row_range(kept.first_outcome, copy)):
        return False
    shift = rows.targets[begin] - kept.targets[twin] if may_shift and length else 0
    are_equal = True
    for at in range(u64(length)):
        are_equal &= rows.targets[begin + at] - kept.targets[twin + at] == shift
        are_equal &= rows.numbers[0][begin + at] == kept.numbers[0][twin + at]
    for column in range(1, len(rows.numbers)):
        for at in range(u64(length)):
            are_equal &= rows.numbers[column][begin + at] == kept.numbers[column][twin + at]
    return are_equal
