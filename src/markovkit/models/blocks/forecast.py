"""Size a model up from a sample of its states, and share it out among ranks."""

from typing import NamedTuple

import numpy as np

from markovkit.models.blocks.builder import Builder
from markovkit.models.blocks.store import Room
from markovkit.models.capacity import SOLVING_BYTES, check_count, check_room
from markovkit.numerics.arrays import Integers, Mask
from markovkit.numerics.team import Team

_SAMPLE = 512  # states
_MOST_SAMPLED = 2**21  # pairs
_PARTS_PER_RANK = 8


class Forecast(NamedTuple):
    own_bytes: int
    description: str
    own: range  # the states that this rank builds
    room: Room


def forecast(trial: Builder, ends: Mask, team: Team) -> Forecast:
    """From one state at random in each of many stretches. A stride could follow a variable."""
    count, store, decision = len(ends), trial.store, trial.recipe.decision
    size = min(count, _SAMPLE, max(_MOST_SAMPLED // len(trial.recipe.actions), 1))
    edges = np.arange(size + 1) * count // size
    sample = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    parts = 1 if team.is_alone else team.size * _PARTS_PER_RANK
    cuts, work_before = np.arange(parts + 1) * size // parts, [0]
    for part in np.split(sample, cuts[1:-1]):
        trial.add(part, ends[part])
        work_before.append(store.n_pairs + (0 if decision else store.n_outcomes))

    pairs, rows = store.n_pairs * count // size, store.n_rows * count // size
    if decision:
        rows = min(rows, len(decision.post_states))
    outcomes = rows * store.n_outcomes // max(store.n_rows, 1)
    pair_bytes, outcome_bytes = store.item_sizes()
    everywhere = count * (8 + SOLVING_BYTES) + pairs * (pair_bytes + 8)
    own_bytes = everywhere + (8 * rows + outcomes * outcome_bytes) // team.size
    description = f"{count:,} states with about {float(f'{outcomes:.2g}'):,.0f} transitions"
    check_room(own_bytes, description, team)
    check_count(pairs, "state-action pairs, judging by a sample")
    own = range(count) if team.is_alone else _share(work_before, edges[cuts], team)
    room = Room(len(own), pairs // team.size, rows // team.size, outcomes // team.size)
    return Forecast(own_bytes, description, own, room)


def _share(work_before: list[int], states: Integers, team: Team) -> range:
    """The own states, given the work that comes before some."""
    shares = np.arange(1, team.size) * work_before[-1] / team.size
    inner = np.interp(shares, work_before, states).round().astype(int).tolist()
    cuts = team.gather([[0, *inner, int(states[-1])]])[0]
    return team.hold(range(cuts[team.rank], cuts[team.rank + 1]))
