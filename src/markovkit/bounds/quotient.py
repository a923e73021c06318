"""The end-component quotient: states are merged where moving is free, so staying cannot tie."""

from collections import defaultdict
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from markovkit.bounds.problem import Problem, Row, stored_row
from markovkit.bounds.shortest_path import ShortestPath
from markovkit.bounds.tolerance import Bounds
from markovkit.models.rewards import Reward
from markovkit.numerics.arrays import Floats, Indices, Integers, Mask, frozen, offsets_from
from markovkit.numerics.graph.end_components import EndComponents, leaves
from markovkit.numerics.graph.reachability import Graph
from markovkit.numerics.jit import kernel
from markovkit.numerics.pairs import Pairs


class Quotient:
    """`merged` is the problem in which an end component's representative has all its ways out.

    With `staying`, the bounds on what staying in each is worth, it may also move to an extra
    state of that value. The other states are fixed, and nothing leads to them.
    """

    def __init__(
        self, ssp: ShortestPath, mecs: EndComponents, staying: tuple[Floats, Floats] | None
    ) -> None:
        self._ssp, self._mecs = ssp, mecs
        pairs, count = ssp.problem.pairs.unshifted(), ssp.problem.pairs.n_states
        representatives, in_loop = mecs.representatives(), mecs.labels >= 0
        self._representative = np.arange(count, dtype=np.int32)
        self._representative[in_loop] = representatives[mecs.labels[in_loop]]
        lower, upper = (np.zeros(0), np.zeros(0)) if staying is None else staying
        extra = np.arange(len(lower))

        kept = np.flatnonzero(ssp.allowed & ~mecs.inner)
        owners = np.append(self._representative[ssp.graph.owner[kept]], representatives[extra])
        order = np.argsort(owners, kind="stable")
        self._origin = np.append(kept, np.full(len(extra), -1))[order]  # -1 for staying
        rows: Integers = np.append(pairs.row_of_pair[kept], len(pairs.first_outcome) - 1 + extra)
        merged = Pairs.of(
            np.append(pairs.first_outcome, pairs.n_outcomes + 1 + extra),
            np.append(self._representative[pairs.targets], count + extra),
            np.append(pairs.probabilities, np.ones(len(extra))),
            first_pair=offsets_from(np.bincount(owners, minlength=count + len(extra))),
            row_of_pair=rows[order],
        )
        rewards = ssp.problem.rewards.take(self._origin)
        for part in rewards[:3]:
            if part is not None:
                part[self._origin < 0] = 0
        origins = self._origin, self._representative, merged
        is_leader = self._representative == np.arange(count)
        self.merged = ShortestPath(
            Problem(merged, rewards, source=partial(_merged_row, ssp.problem, *origins)),
            Graph(merged),
            np.append(ssp.maybe & is_leader, np.zeros(len(extra), np.bool_)),
            np.ones(merged.n_pairs, np.bool_),
            np.append(ssp.lower, lower),
            np.append(ssp.upper, upper),
            np.full(merged.n_states, -1, np.int32),
        )

    def expand_states(self, of_merged: np.ndarray) -> np.ndarray:
        return of_merged[self._representative]

    def expand(self, bounds: Bounds, staying_choices: Indices | None = None) -> Bounds:
        """Give every state its representative's value, and a way to the exit that was chosen."""
        graph, mecs = self._ssp.graph, self._mecs
        choices = self._ssp.choices.copy()
        if staying_choices is None:
            graph.choose(mecs.inner, choices)
        else:
            choices = np.where(mecs.labels >= 0, staying_choices, choices)
        exits = np.append(self._origin, -1)[bounds.choices]
        exits = exits[exits >= 0]
        choices[graph.owner[exits]] = exits
        takes_exit = np.zeros(len(choices), np.bool_)
        takes_exit[graph.owner[exits]] = True
        graph.can_reach(takes_exit, mecs.inner, choices)
        values, lower, upper = map(self.expand_states, bounds[:3])
        return Bounds(values, lower, upper, choices)


class Lumped(NamedTuple):
    """A component in which each class of states has become one. Its exits are still the last."""

    pairs: Pairs
    chosen: Indices  # where each pair came from
    place: Indices  # where each state went


def lump(pairs: Pairs, labels: Indices, is_harmless: Mask) -> Lumped:
    """Merge the states that share a label. Exits, and others that stay single, have -1.

    A vector that no backup raises here, spread over each class, is one for `pairs` too: the rows
    are the same, and a pair that is left out stays in its class and `is_harmless`, gaining nothing.
    """
    is_single, count = labels < 0, labels.max() + 1
    place = np.where(is_single, count + np.cumsum(is_single) - 1, labels).astype(np.int32)
    owner = place[pairs.state_of_pair()]
    is_kept = ~is_harmless | (owner >= count)
    _keep_leaving(pairs, place, owner, is_kept)
    kept = np.flatnonzero(is_kept)
    chosen = kept[np.argsort(owner[kept], kind="stable")].astype(np.int32)
    merged = pairs.take(chosen, offsets_from(np.bincount(owner[chosen])))
    return Lumped(merged._replace(targets=frozen(place[merged.targets], np.int32)), chosen, place)


@kernel
def _keep_leaving(pairs: Pairs, place: Indices, owner: Indices, is_kept: Mask) -> None:
    for pair in range(len(owner)):
        is_kept[pair] |= leaves(pairs, pair, place, owner[pair])


def _merged_row(
    problem: Problem, origin: Integers, representative: Indices, merged: Pairs, pair: int
) -> Row:
    if origin[pair] < 0:
        return stored_row(merged, Reward(), 1, pair)
    (reward, onward), moves = (
        problem.exact_row(int(origin[pair])),
        defaultdict[int, Fraction](Fraction),
    )
    for target, probability in onward.items():
        moves[int(representative[target])] += probability
    return reward, moves
