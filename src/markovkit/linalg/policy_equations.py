"""One policy's equations (I - gP) x = b, in the order and the blocks that a strategy wants."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from markovkit import tuning
from markovkit.bounds.m_matrix import MMatrix, policy_system, switch_rows
from markovkit.linalg.direct import Elimination
from markovkit.linalg.iterative import IterativeSolver, MakePreconditioner, StallRule
from markovkit.linalg.ordering import DOWNWIND, downwind_order
from markovkit.numerics.arrays import IDENTITY, Floats, Indices, Offsets, Permutation, row_indices
from markovkit.numerics.pairs import Pairs
from markovkit.numerics.parallel import RowBlocks, RowDistribution, even_blocks
from markovkit.numerics.threads import parallel_map, partition
from markovkit.options import Options

_LONG_ROW, _MOST_ROOM = 16, 1.2  # entries; times the usual row
_SAMPLE = 200  # rows


def effective_horizon(discount: float) -> float:
    return 1 / max(1 - discount, 1e-12)


class PolicyEquations:
    """It keeps its order from one policy to the next, until many choices have changed."""

    def __init__(self, pairs: Pairs, discount: float, options: Options, max_flops: float) -> None:
        self.pairs, self.discount, self.horizon = pairs, discount, effective_horizon(discount)
        self.options, self.comm, self.max_flops = options, options.comm, max_flops
        self.elimination = Elimination(pairs, discount, options)
        self.own = self.comm.own(pairs.n_states)
        self.choices = self._ordered_for = np.broadcast_to(np.int32(-1), pairs.n_states)
        self.order, self._blocks = IDENTITY, self.comm.blocks(pairs, options.threads)
        self._kept: tuple[Permutation, MMatrix] | None = None

    def matrix(self, dtype: DTypeLike = np.float64, order: Permutation | None = None) -> MMatrix:
        """The latest is kept until `drop_matrix`, since the next strategy may want the same."""
        order = order or self.order
        if not (self._kept and self._kept[0] is order and self._kept[1].rates.dtype == dtype):
            self.drop_matrix()
            policy = self.pairs, self.choices, self.discount
            self._kept = order, policy_system(*policy, order, self._blocks, dtype, self._room)
        return self._kept[1]

    def drop_matrix(self) -> None:
        self._kept = None

    def switch_in_place(self, old: Indices, solver: IterativeSolver) -> bool:
        """Rewrite the rows whose choices have changed, if they all fit."""
        change = self.pairs, old, self.choices, self.discount, solver.order.rank, solver.system
        return all(self.comm.gather(parallel_map(switch_rows, self._blocks, *change)))

    def is_stale(self, tolerated: float) -> bool:
        return float(np.mean(self.choices != self._ordered_for)) > tolerated

    def reorder(self, tolerated: float) -> bool:
        """Order the states downwind of these choices, if more than a share of them are new."""
        if is_due := self.is_stale(tolerated):
            self.order = downwind_order(self.pairs.take(self.choices), DOWNWIND)
            self._ordered_for = self.choices
        return is_due

    def gcr(
        self, system: MMatrix, rule: StallRule, make: MakePreconditioner, blocks: int = 1
    ) -> IterativeSolver | None:
        comm, threads, shares = self.comm, self.options.threads, None
        if blocks <= 1 and comm.is_serial:  # rows in the cache cost a third as much
            shares = partition(system.first, threads, work=system.entries // 3)
        own_blocks = even_blocks(self.own, max(blocks // comm.size, 1))
        rows = RowBlocks(own_blocks, threads, comm, self._exchange, shares)
        if (precondition := make(system, rows)) is None:
            return None
        check = self.options.check_deadline
        return IterativeSolver(self.order, system, precondition, rows, rule, check, make)

    @cached_property
    def usual_entries(self) -> int:
        """Those of one policy's matrix, since the next is much like it."""
        return self.matrix().entries

    @cached_property
    def _room(self) -> Offsets | None:
        """Where rows are long and about equally so, room for any choice spares all rebuilding."""
        pairs = self.pairs
        is_long = pairs.n_outcomes >= _LONG_ROW * pairs.n_rows
        if not (is_long and pairs.has_choices and self.comm.is_serial):
            return None
        lengths = np.diff(pairs.first_outcome)[pairs.row_of_pair]
        room: Offsets = np.maximum.reduceat(lengths, pairs.first_pair[:-1])
        return room if room.mean() <= _MOST_ROOM * lengths.mean() else None

    @cached_property
    def _exchange(self) -> Callable[[Floats], None]:
        return self.comm.halo_exchange(self.pairs)


def count_blocks(
    pairs: Pairs, choices: Indices, order: Permutation, horizon: float, comm: RowDistribution
) -> int:
    """A power of two, such that value crosses few borders before the discount ends it.

    It is 0 unless transitions are short, and 1 if they are but the model is too small to divide.
    """
    if pairs.n_states < tuning.BLOCKS_FROM:
        return 0
    own = comm.own(pairs.n_states)
    states = np.arange(own.start, own.stop, (own.stop - own.start) // _SAMPLE + 1)
    rows = pairs.take(choices[states])
    sources = order.place_of(states)[row_indices(rows.first_outcome)]
    jumps = np.abs(order.place_of(rows.targets) - sources)
    sums = np.array([(rows.probabilities * jumps).sum(), np.count_nonzero(jumps), len(states)])
    travel, entries, sampled = np.sum(comm.gather([sums]), axis=0)
    if entries <= 2 * sampled:  # a line, which elimination solves at once
        return 0
    steps = horizon if horizon > tuning.SHORT_HORIZON else min(horizon, tuning.STEPS_TO_A_BLOCK)
    reach = steps * travel / sampled
    if 2 * reach > pairs.n_states:
        return 0
    most = min(
        pairs.n_states / tuning.SHORTEST_BLOCK,
        max(2, pairs.n_states / (tuning.BLOCK_MARGIN * reach)),
    )
    return 1 << max(int(most).bit_length() - 1, 0)
