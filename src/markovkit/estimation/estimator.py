"""Maximum likelihood estimates of a model, and of the logged policy (behaviour cloning).

P(s' | s, a) = n(s, a, s') / n(s, a), after a Dirichlet prior's pseudocounts are added.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from markovkit.errors import ModelError
from markovkit.estimation.counting import group_means
from markovkit.estimation.counts import Counts
from markovkit.estimation.log import UNSEEN, Log, with_new_name
from markovkit.models.build.coerce import as_floats
from markovkit.models.build.draft import Draft
from markovkit.models.mdp import MDP, MRP, Chain
from markovkit.models.model import Model
from markovkit.models.policy import Policy
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Integers, Mask, row_indices
from markovkit.numerics.policy_weights import PolicyWeights
from markovkit.tables.name_columns import name_column, state_columns

if TYPE_CHECKING:
    import polars as pl

_MOST_ADDED = 50_000_000  # transitions that a flat prior or uniform rows may add


@dataclass(frozen=True, eq=False)
class Estimator:
    """Each probability is its count, with the prior's added, as a share of its row."""

    prior: Any = None
    unseen: str | None = None

    def __post_init__(self) -> None:
        if self.unseen not in (None, "uniform", "stay"):
            raise ModelError(f"unseen= is 'uniform' or 'stay', not {self.unseen!r}.")

    def weights(self, counts: Counts, terminal: Mask) -> Any:
        """The counts and the prior's, as a CSR array. A pair that was never tried has no row."""
        weights = counts.matrix.astype(np.float64)
        if self.prior is None:
            return weights
        return weights + _pseudocounts(self.prior, counts.state_of_row, terminal)

    def model(self, log: Log, counts: Counts, discount: float | None) -> Chain | MRP | MDP:
        weights = self.weights(counts, log.terminal)
        # For each row of the model, its row among the counts, or -1 for one that `unseen` adds.
        counted = np.flatnonzero((np.diff(weights.indptr) > 0) & ~log.terminal[counts.state_of_row])
        rows, owners = self._completed(weights[counted], counts.state_of_row[counted], log)
        counted = np.append(counted, np.full(len(owners) - len(counted), -1))
        row = row_indices(rows.indptr)
        rewards, is_averaged = {}, False
        if log.reward is not None:
            name = "cost" if log.costs else "reward"
            outcomes = owners[row], counted[row], rows.indices
            rewards[name], is_averaged = _mean_reward(log, log.reward, counts, *outcomes)
        probabilities = rows.data / rows.sum(axis=1)[row]
        draft = Draft(log.states, owners, rows.indptr, rows.indices, probabilities, rewards=rewards)
        kind: type[Chain | MRP | MDP] = MRP if rewards else Chain
        if counts.pairs is not None:
            taken = np.append(counts.pairs.columns, len(log.actions))[counted]
            actions = with_new_name(log.actions, UNSEEN) if (counted < 0).any() else log.actions
            kind, draft = MDP, replace(draft, actions=actions, action_of_pair=taken)
        model = kind._from_draft(
            draft, terminal=log.terminal, start=log.start, discount=discount, costs=log.costs
        )
        return kind._from_fields(model._fields() | {"averaged_rewards": is_averaged})

    def _completed(self, rows: Any, owners: Integers, log: Log) -> tuple[Any, Integers]:
        """With a row for each state that has none."""
        from scipy.sparse import csr_array, vstack

        size = len(log.states)
        empty = np.flatnonzero((np.bincount(owners, minlength=size) == 0) & ~log.terminal)
        if not len(empty):
            return rows, owners
        if self.unseen is None:
            raise ModelError(
                f"The log never shows what follows {log.states.listing(empty)}. If the process "
                "ends there, say so with terminal= (--terminal). Otherwise choose a row with "
                'unseen="stay" or unseen="uniform" (--unseen).'
            )
        each, shape = np.arange(len(empty)), (len(empty), size)
        if self.unseen == "uniform":
            added = _full_rows(each, shape, "unseen='stay'")
        else:
            added = csr_array((np.ones(len(empty)), (each, empty)), shape=shape)
        return vstack([rows, added], format="csr"), np.append(owners, empty)


def final_rewards(log: Log, reward: Floats) -> Floats:
    """What each terminal state pays: once, however long the log goes on showing it."""
    visits = np.flatnonzero(log.terminal[log.state])
    lingers = (log.state[visits] == log.state[visits - 1]) & ~log.begins()[visits]
    visits = visits[~lingers]
    weights = None if log.mass is None else log.mass[visits]
    return group_means(log.state[visits], reward[visits], len(log.states), weights)


def _pseudocounts(prior: Any, state_of_row: Integers, terminal: Mask) -> Any:
    from scipy.sparse import csr_array, issparse

    size = len(terminal)
    if isinstance(prior, Real) and 0 <= float(prior) < np.inf:
        live = np.flatnonzero(~terminal[state_of_row] & (prior != 0))
        shape = len(state_of_row), size
        return _full_rows(live, shape, "a sparse matrix as the prior") * float(prior)
    added = prior if issparse(prior) else as_floats(prior, "prior=")
    if added.shape == (size, size):
        added = csr_array(added)
        if (np.isfinite(added.data) & (added.data >= 0)).all():
            return added[state_of_row]
    raise ModelError(
        f"prior= is a count to add to every transition, or a {size} x {size} matrix of counts "
        "in the order of the states. None may be negative or infinite."
    )


def _full_rows(rows: Integers, shape: tuple[int, int], remedy: str) -> Any:
    from scipy.sparse import csr_array

    size = shape[1]
    if (count := len(rows) * size) > _MOST_ADDED:
        raise ModelError(
            f"Filling {len(rows):,} rows of {size:,} states would add over {_MOST_ADDED:,} "
            f"transitions. Use {remedy}."
        )
    cells = np.repeat(rows, size), np.tile(np.arange(size), len(rows))
    return csr_array((np.ones(count), cells), shape=shape)


def _mean_reward(
    log: Log, reward: Floats, counts: Counts, sources: Integers, rows: Integers, targets: Integers
) -> tuple[Reward, bool]:
    """A transition earns its mean in the log or, if never seen, its pair's or state's mean.

    Also tells whether any transition paid several amounts.
    """
    seen, cell_of_step = counts.tally, counts.cells_of(log)
    of_cell = group_means(cell_of_step, reward, len(seen.counts), log.mass)
    cells = seen.cells(rows, targets)
    of_outcome = of_cell[cells]
    if (cells < 0).any():
        usual = group_means(log.state, reward, len(log.states), log.mass)[sources]
        if counts.pairs is not None:
            of_pair = group_means(seen.rows(), of_cell, len(counts.trials), seen.counts)
            usual = np.where(rows >= 0, of_pair[rows], usual)
        of_outcome = np.where(cells >= 0, of_outcome, usual)
    final = final_rewards(log, reward) if log.terminal.any() else np.zeros(0)
    varies = bool((np.abs(of_cell[cell_of_step] - reward) > 0).any(where=cell_of_step >= 0))
    return Reward(final if final.any() else None, of_outcome=of_outcome), varies


class Advice(Policy):
    """`advice[state]` is None, for no advice, wherever the log shows no decision.

    Its own model ends in such states, so `otherwise=` serves them when it is used on another.
    """

    @classmethod
    def cloned(cls, log: Log, counts: Counts, discount: float | None) -> Self:
        if counts.pairs is None:
            raise ModelError(
                "The log has no actions. Name the column that holds the decisions with action= "
                "(--action)."
            )
        ending = replace(log, terminal=log.terminal | (counts.departures == 0))
        model = Estimator().model(ending, counts, discount)
        return cls.from_weights(model, _policy_weights(model, counts, counts.behaviour_probs))

    def reweighted(self, counts: Counts, shares: Floats) -> Self:
        """The policy with this probability for each pair that was tried."""
        return self.from_weights(self.model, _policy_weights(self.model, counts, shares))

    def probabilities(self, state: Any) -> dict[Any, float]:
        return super().probabilities(state) if state in self else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.model, self.pair_weights)

    def to_frame(self) -> "pl.DataFrame":
        """State, action and probability, for the states in which there is advice."""
        import polars as pl

        model, (offsets, pairs, weights) = self.model, self.pair_weights
        states = row_indices(offsets)
        acts = ~model.terminal[states]
        return pl.select(
            *state_columns(model.states, states[acts]),
            name_column("action", model.actions, model.action_of_pair[pairs[acts]]),
            probability=weights[acts],
        )


def _unpickled(model: Model, mixture: PolicyWeights) -> Advice:
    return Advice.from_weights(model, PolicyWeights.of(*mixture))  # pickling makes arrays writeable


def _policy_weights(model: Model, counts: Counts, shares: Floats) -> PolicyWeights:
    """The model's pairs are the tried ones in order, and one for each terminal state."""
    weights, acts = np.ones(model.pairs.n_pairs), ~model.terminal
    weights[acts[model.pairs.state_of_pair()]] = shares[acts[counts.state_of_row]]
    used = np.flatnonzero(weights)
    return PolicyWeights.of(np.searchsorted(used, model.pairs.first_pair), used, weights[used])
