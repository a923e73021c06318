"""Models that each show one pitfall of learning.

A clone of a good driver never learns to recover. A tutor does what it is paid for, which need not
be what was wanted. A robot's senses are not Markov. Only eating tells how good a restaurant is.
Random play seldom gets up a river.
"""

from numbers import Real

import numpy as np

from markovkit.checks import checked_count
from markovkit.errors import ModelError
from markovkit.examples.building import check_transitions, regular_draft
from markovkit.models.mdp import MDP, MRP
from markovkit.models.names import Names

_PLACES = 5  # across the road; the outer two are the ditch


def lane(size: int = 30, *, wind: float = 0.1) -> MDP:
    """Drive `size` lengths. States are (length, offset), and the offsets -2 and 2 are ditches.

    Steering moves the car one place, and so does a gust, with probability `wind`, to either side.
    A length pays 1 from the middle of the lane and 0.5 from its edge.
    """
    size = checked_count(size, "size=")
    check_transitions(9 * _PLACES * size)
    if not (isinstance(wind, Real) and 0 <= wind <= 1):
        raise ModelError(f"wind is {wind!r}. Give a probability, from 0 to 1.")
    length, place = np.divmod(np.arange((size + 1) * _PLACES), _PLACES)
    offset, shifts = place - _PLACES // 2, np.arange(-1, 2)
    across = (place[:, None, None] + shifts[:, None] + shifts).clip(0, _PLACES - 1)
    draft = regular_draft(
        np.minimum(length + 1, size)[:, None, None] * _PLACES + across,
        [wind / 2, 1 - wind, wind / 2],
        1 - np.abs(offset)[:, None] / 2,
        actions=["left", "straight", "right"],
        states=list(zip(length.tolist(), offset.tolist(), strict=True)),
        variables=("length", "offset"),
    )
    ends = (length == size) | (np.abs(offset) == _PLACES // 2)
    return MDP._from_draft(draft, terminal=ends, start=(0, 0), discount=1)


def tutor(size: int = 5, *, paid_for: str = "answers", discount: float | None = 0.95) -> MDP:
    """States are the pupil's levels. The tutor is `paid_for` right "answers", or for "progress".

    An easy question is answered right 9 times in 10, and teaches nothing. A hard one is answered
    right 4 times in 10, and then the pupil rises a level, up to the one labelled "mastery".
    """
    size = checked_count(size, "size=", least=2)
    check_transitions(4 * size)
    if paid_for not in ("answers", "progress"):
        raise ModelError(f"paid_for is {paid_for!r}. Give 'answers' or 'progress'.")
    level, is_hard, is_right = np.ogrid[:size, :2, :2]
    after = np.minimum(level + is_hard * is_right, size - 1)
    rewards = is_right if paid_for == "answers" else after - level
    draft = regular_draft(after, [[0.1, 0.9], [0.6, 0.4]], rewards, actions=["easy", "hard"])
    return MDP._from_draft(draft, discount=discount, start=0, labels={"mastery": size - 1})


def corridor(size: int = 5, *, discount: float | None = 0.9) -> MRP:
    """States are (place, heading). At a wall the robot earns 1, and sets off with probability 0.5.

    The label "wall" is all that it senses. That alone is not Markov: to know when the next wall
    comes takes the last `size - 2` readings.
    """
    from scipy.sparse import diags_array, eye_array

    size = checked_count(size, "size=", least=3)
    check_transitions(4 * size)
    states = [(place, "east") for place in range(size - 1)]
    states += [(place, "west") for place in range(size - 1, 0, -1)]
    count = len(states)
    at_wall = np.arange(count) % (size - 1) == 0
    waits = 0.5 * at_wall
    onward = eye_array(count, k=1) + eye_array(count, k=1 - count)
    transitions = diags_array(waits) + diags_array(1 - waits) @ onward
    labels, names = {"wall": at_wall}, Names(states, titles=("place", "heading"))
    return MRP(
        transitions, 1.0 * at_wall, states=names, labels=labels, start=states[0], discount=discount
    )


def restaurants(size: int = 10, *, discount: float | None = 0.9) -> MDP:
    """A bandit: there is one state, and an action for each restaurant. A good meal pays 1.

    Its probability rises evenly from 0.2 in the first restaurant to 0.9 in the last.
    """
    size = checked_count(size, "size=", least=2)
    check_transitions(2 * size)
    good = np.linspace(0.2, 0.9, size)
    weights, targets = np.column_stack([1 - good, good]), np.zeros((1, size, 2), np.int32)
    draft = regular_draft(targets, weights, [[[0, 1]]], actions=range(size), states=["hungry"])
    return MDP._from_draft(draft, discount=discount, start="hungry")


def river_swim(size: int = 6, *, discount: float | None = 0.99) -> MDP:
    """RiverSwim, with the chances of Osband, Russo and Van Roy (2013). Start at place 0.

    "left" drifts down a place, and pays 0.005 at place 0. "right" pays 1 at the last place. It
    gains a place with probability 0.35 and loses one with 0.05, but from the first place it gains
    with 0.6, and from the last it loses with 0.4.
    """
    size = checked_count(size, "size=", least=2)
    check_transitions(6 * size)
    targets = (np.arange(size)[:, None, None] + [[-1, 0, 1]] * 2).clip(0, size - 1)
    chances = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (size, 1, 1))
    chances[0, 1], chances[-1, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    rewards = np.zeros((size, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    draft = regular_draft(targets, chances, rewards, actions=["left", "right"])
    return MDP._from_draft(draft, discount=discount, start=0)
