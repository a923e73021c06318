"""A model's transitions as flat arrays, thinned where there are too many to look at."""

from typing import NamedTuple

import numpy as np

from markovkit.models.model import Model
from markovkit.numerics.arrays import Floats, Indices, group_of_each


class Moves(NamedTuple):
    sources: Indices
    actions: Indices
    targets: Indices
    chances: Floats
    is_whole: bool


def sampled_moves(model: Model, most: int = 500_000) -> Moves:
    """All the outcomes of all pairs or, past `most`, of a fixed random sample of them."""
    model.require_all_rows()
    pairs = model.pairs
    wanted = max(int(pairs.n_pairs * most / max(pairs.n_transitions(), 1)), 1)
    is_whole = wanted >= pairs.n_pairs
    rng = np.random.default_rng(0)
    chosen = np.arange(pairs.n_pairs) if is_whole else rng.integers(pairs.n_pairs, size=wanted)
    chosen.sort()
    outcomes, offsets = pairs.outcomes_of(chosen)
    owners = group_of_each(offsets)
    sources = np.searchsorted(pairs.first_pair, chosen, side="right").astype(np.int32) - 1
    actions = model.action_of_pair[chosen][owners]
    return Moves(
        sources[owners], actions, pairs.targets[outcomes], pairs.probabilities[outcomes], is_whole
    )
