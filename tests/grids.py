"""Mid-sized models that mix slowly, to reach the solvers that tiny ones never need."""

import numpy as np
import scipy.sparse as sp

import markovkit as mk


def slippery_box(shape, slip, ending, seed=0, shuffle=True, **options):
    """A walk in a box. The far corner is "terminal", a "restart" or plain."""
    rng = np.random.default_rng(seed)
    cells = (rng.permutation if shuffle else np.arange)(np.prod(shape)).reshape(shape)
    moves = np.empty((cells.size, 2 * len(shape)), int)
    for move, (axis, step) in enumerate((a, s) for a in range(len(shape)) for s in (-1, 1)):
        moved = cells.take(np.arange(shape[axis]) + step, axis=axis, mode="clip")
        moves[cells.ravel(), move] = moved.ravel()
    origin, corner, count = cells.flat[0], cells.flat[-1], moves.shape[1]
    rewards = -1 - rng.random(moves.shape)
    if ending == "restart":
        moves[corner], rewards[corner] = origin, 100
    chances = np.tile(slip / count + (1 - slip) * np.eye(count), (cells.size, 1))
    starts = np.arange(0, chances.size + 1, count)
    rows = sp.csr_array((chances.ravel(), moves.repeat(count, axis=0).ravel(), starts))
    return mk.MDP.from_pairs(
        rows,
        rewards.ravel(),
        np.arange(cells.size).repeat(count),
        terminal=[corner] if ending == "terminal" else [],
        labels={"corner": [corner]},
        start=origin,
        **options,
    )
