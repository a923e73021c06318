"""Rows of a table that describe the same transition."""

from dataclasses import replace

import numpy as np

from markovkit.models.draft import Draft
from markovkit.numerics.arrays import group_of_each, members, offsets_from


def merged(draft: Draft) -> Draft:
    """Add up the outcomes of a pair that agree in their target and in every reward."""
    pairs = group_of_each(draft.first_outcome)
    keys = pairs.astype(np.int64) * len(draft.states) + draft.targets
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    # A negative entry must reach the checks, not vanish in a sum.
    if not len(repeated) or (draft.probabilities < 0).any():
        return draft
    suspects, _ = members(draft.first_outcome, np.unique(repeated // len(draft.states)))
    parts = [given.of_outcome for given in draft.rewards.values() if given.of_outcome is not None]
    suspects = suspects[np.lexsort([values[suspects] for values in (*parts, keys)])]
    is_new = np.arange(len(suspects)) == 0
    for values in (keys, *parts):
        is_new[1:] |= values[suspects[1:]] != values[suspects[:-1]]
    probabilities = draft.probabilities.copy()
    probabilities[suspects[is_new]] = np.add.reduceat(
        probabilities[suspects], np.flatnonzero(is_new)
    )
    kept = np.delete(np.arange(len(keys)), suspects[~is_new])
    return replace(
        draft,
        first_outcome=offsets_from(np.bincount(pairs[kept])),
        targets=draft.targets[kept],
        probabilities=probabilities[kept],
        rewards={name: given.take(slice(None), kept) for name, given in draft.rewards.items()},
    )
