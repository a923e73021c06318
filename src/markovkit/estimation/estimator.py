"""From counts to a model."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.counts import Counts
from markovkit.estimation.log import Log
from markovkit.models.draft import Draft
from markovkit.models.kinds import MRP, Chain
from markovkit.models.reading import as_floats
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Integers, Mask, group_of_each
from markovkit.numerics.tallies import group_means

MOST_INVENTED = 50_000_000  # transitions that a flat prior or uniform rows may add


@dataclass(frozen=True, eq=False)
class Estimator:
    """Each probability is its count, with the prior's added, as a share of its row."""

    prior: Any = None
    unseen: str | None = None

    def __post_init__(self) -> None:
        if self.unseen not in (None, "uniform", "stay"):
            raise ModelError(f"unseen= is 'uniform' or 'stay', not {self.unseen!r}.")

    def weights(self, counts: Counts, terminal: Mask) -> Any:
        """The counts and the prior's, as a CSR array."""
        weights = counts.matrix.astype(np.float64)
        return weights if self.prior is None else weights + _pseudocounts(self.prior, terminal)

    def model(self, log: Log, counts: Counts, discount: float | None) -> Chain | MRP:
        live = np.flatnonzero(~log.terminal)
        rows = self._completed(self.weights(counts, log.terminal), log)[live]
        row = group_of_each(rows.indptr)
        rewards = {}
        if log.reward is not None:
            name = "cost" if log.costs else "reward"
            rewards[name] = _mean_reward(log, log.reward, counts, live[row], rows.indices)
        probabilities = rows.data / rows.sum(axis=1)[row]
        draft = Draft(log.states, live, rows.indptr, rows.indices, probabilities, rewards=rewards)
        return (MRP if rewards else Chain).from_draft(
            draft, terminal=log.terminal, start=log.start, discount=discount, costs=log.costs
        )

    def _completed(self, weights: Any, log: Log) -> Any:
        from scipy.sparse import csr_array

        empty = np.flatnonzero((np.diff(weights.indptr) == 0) & ~log.terminal)
        if not len(empty):
            return weights
        if self.unseen is None:
            raise ModelError(
                f"The log never shows what follows {log.states.listing(empty)}. If the process "
                "ends there, say so with terminal= (--terminal). Otherwise choose a row with "
                'unseen="stay" or unseen="uniform" (--unseen).'
            )
        if self.unseen == "uniform":
            return weights + _full_rows(empty, len(log.states), "unseen='stay'")
        return weights + csr_array((np.ones(len(empty)), (empty, empty)), shape=weights.shape)


def _pseudocounts(prior: Any, terminal: Mask) -> Any:
    from scipy.sparse import csr_array, issparse

    size = len(terminal)
    if isinstance(prior, Real):
        live = np.flatnonzero(~terminal & (prior != 0))
        added = _full_rows(live, size, "a sparse matrix as the prior") * float(prior)
    else:
        added = prior if issparse(prior) else as_floats(prior, "prior=")
    if added.shape == (size, size):
        added = csr_array(added)
        if (np.isfinite(added.data) & (added.data >= 0)).all():
            return added
    raise ModelError(
        f"prior= is a count to add to every transition, or a {size} x {size} matrix of counts "
        "in the order of the states. None may be negative or infinite."
    )


def _full_rows(rows: Integers, size: int, remedy: str) -> Any:
    from scipy.sparse import csr_array

    if (count := len(rows) * size) > MOST_INVENTED:
        raise ModelError(
            f"Filling {len(rows):,} rows of {size:,} states would add over {MOST_INVENTED:,} "
            f"transitions. Use {remedy}."
        )
    cells = np.repeat(rows, size), np.tile(np.arange(size), len(rows))
    return csr_array((np.ones(count), cells), shape=(size, size))


def _mean_reward(
    log: Log, reward: Floats, counts: Counts, sources: Integers, targets: Integers
) -> Reward:
    """A transition earns its mean in the log or, if it was never seen, its state's mean."""
    seen = counts.tally
    of_cell = group_means(
        seen.cells(log.state, log.next_state), reward, len(seen.counts), log.weight
    )
    cells = seen.cells(sources, targets)
    if (cells >= 0).all() and not log.terminal.any():
        return Reward(of_outcome=of_cell[cells])
    # A terminal state pays once, however long the log goes on showing it.
    lingers = log.terminal[log.state] & (log.state == np.roll(log.state, 1))
    lingers[log.first_row[:-1]] = False
    visits = np.where(lingers, np.int32(-1), log.state)
    of_state = group_means(visits, reward, len(log.states), log.weight)
    final = np.where(log.terminal, of_state, 0.0)
    of_outcome = np.where(cells >= 0, of_cell[cells], of_state[sources])
    return Reward(final if final.any() else None, of_outcome=of_outcome)
