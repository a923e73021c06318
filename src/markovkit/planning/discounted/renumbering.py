"""A long run on a model whose numbering scatters neighbours is made on a renumbered copy.

Its sweeps then read the cache, and its ordered methods follow the model's shape. The copy only
proposes values, which the model's own backup judges.
"""

from collections.abc import Callable, Iterator

import numpy as np

from markovkit.bounds.bellman import Backup, Bellman
from markovkit.linalg.ordering import level_order
from markovkit.numerics.arrays import Floats, Permutation, gather_ranges, thawed
from markovkit.numerics.double_double import DoubleDouble
from markovkit.numerics.pairs import Pairs

_ROUNDS = 8  # on the copy, for each proposal


def renumbered(
    bellman: Bellman,
    values: Floats,
    method: Callable[[Bellman, Backup], Iterator[Backup]],
    enough: Callable[[], float],
) -> Iterator[Backup]:
    """Some of the method's steps, with `v` alone in the model's order. `enough` is a span."""
    copy = _copy_in(order := level_order(bellman.pairs), bellman)
    for count, step in enumerate(method(copy, copy.backup(order.apply(values))), start=1):
        if not (count % _ROUNDS and step.span > max(enough(), 4 * step.rounding)):
            yield step._replace(v=order.restore(step.v))


def _copy_in(order: Permutation, bellman: Bellman) -> Bellman:
    from scipy.sparse import csr_array

    chosen, first_pair = gather_ranges(bellman.pairs.first_pair, order.states)
    rows = bellman.pairs.take(chosen, first_pair, bellman.threads)
    entries = (
        thawed(rows.probabilities),
        order.rank[rows.targets],
        rows.first_outcome.astype(np.int32),
    )
    moves = csr_array(entries, shape=(rows.n_pairs, rows.n_states))
    moves.sort_indices()  # so that neighbouring states read their neighbours in step
    pairs = Pairs.of(rows.first_outcome, moves.indices, moves.data, first_pair=first_pair)
    return Bellman(pairs, DoubleDouble(bellman.rewards[chosen]), bellman.discount, bellman.threads)
