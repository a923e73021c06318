"""A discounted MDP as plain arrays that any solver can take, and what builds one.

One row of ``transitions`` and one entry of ``rewards`` per state-action pair;
the pairs of state ``s`` are rows ``offsets[s]:offsets[s + 1]``. Rewards are maximised.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Problem(NamedTuple):
    transitions: sp.csr_array
    rewards: np.ndarray
    offsets: np.ndarray
    discount: float

    @property
    def state_of_pair(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def action_of_pair(self) -> np.ndarray:
        return np.arange(len(self.rewards)) - self.offsets[self.state_of_pair]


def pack(targets, weights, rewards, actions_per_state, discount: float) -> Problem:
    """Build a problem from (pairs, branching) arrays of successors and their weights."""
    pairs, branching = targets.shape
    weights = np.broadcast_to(weights, targets.shape)
    weights = weights / weights.sum(axis=1, keepdims=True)
    starts = np.arange(0, pairs * branching + 1, branching, dtype=np.int32)
    matrix = sp.csr_array(
        (weights.ravel(), targets.astype(np.int32).ravel(), starts),
        shape=(pairs, len(actions_per_state)),
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    offsets = np.concatenate([[0], np.cumsum(actions_per_state)])
    return Problem(matrix, np.asarray(rewards, float).ravel(), offsets, discount)


def shuffled(problem: Problem, seed=0) -> Problem:
    """The same problem with its states renumbered at random, so that their order tells nothing."""
    old_of_new = np.random.default_rng(seed).permutation(len(problem.offsets) - 1)
    new_of_old = np.argsort(old_of_new).astype(np.int32)
    rows = np.argsort(new_of_old[problem.state_of_pair], kind="stable")
    moved = problem.transitions[rows]
    matrix = sp.csr_array((moved.data, new_of_old[moved.indices], moved.indptr), shape=moved.shape)
    matrix.sort_indices()
    offsets = np.concatenate([[0], np.cumsum(np.diff(problem.offsets)[old_of_new])])
    return Problem(matrix, problem.rewards[rows], offsets, problem.discount)


def moves_in_box(shape: tuple[int, ...]) -> np.ndarray:
    """For each cell, its neighbour down and up every axis; the edge holds one in place."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    neighbours = [
        cells.take(np.arange(length) + step, axis=axis, mode="clip").ravel()
        for axis, length in enumerate(shape)
        for step in (-1, 1)
    ]
    return np.stack(neighbours, axis=1)


def between(position: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The two grid points round each position, and their weights."""
    position = position.clip(0, points - 1.000001)
    lower = position.astype(int)
    share = position - lower
    return np.column_stack([lower, lower + 1]), np.column_stack([1 - share, share])


def ragged(counts):
    """For groups of these sizes, each member's group and its rank within it."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def pack_ragged(pair, targets, weights, rewards, counts, discount) -> Problem:
    """As `pack`, from flat lists of transitions: for rows of very uneven length."""
    weights = weights / np.bincount(pair, weights)[pair]
    where = pair.astype(np.int32), targets.astype(np.int32)
    matrix = sp.csr_array((weights, where), shape=(np.size(rewards), len(counts)))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    offsets = np.concatenate([[0], np.cumsum(counts)])
    return Problem(matrix, np.asarray(rewards, float).ravel(), offsets, discount)
