"""Examples from Sutton and Barto 2018, "Reinforcement Learning: An Introduction".

Their grid worlds and blackjack have modules of their own.
"""

from dataclasses import replace
from itertools import product
from math import comb

import numpy as np

from markovkit.checks import checked_count
from markovkit.examples.building import check_transitions, regular_draft
from markovkit.models.mdp import MDP, MRP
from markovkit.numerics.arrays import Floats

_RENT, _MOVING_COST, _MOST_MOVED = 10, 2, 5
_SITES = ("cars_at_first", "cars_at_second")
_TOSSES = 16  # of a coin, whose sum stands for normal noise


def car_rental(size: int = 20, *, discount: float | None = 0.9) -> MDP:
    """Example 4.2. States are the cars at Jack's two sites in the evening, up to `size` at each.

    An action moves up to 5 cars from the first to the second, or back if negative, at 2 a car.
    The next day's requests are Poisson with means 3 and 4, and each that is met pays 10. Then cars
    come back, with means 3 and 2. Rewards are the day's expected ones.
    """
    size = checked_count(size, "size=")
    count, transfers = size + 1, range(-min(size, _MOST_MOVED), min(size, _MOST_MOVED) + 1)
    check_transitions(count**4 * len(transfers))
    (days_1, rented_1), (days_2, rented_2) = _site(size, 3, 3), _site(size, 4, 2)
    first, second = np.divmod(np.arange(count**2)[:, None], count)
    moved = np.array(transfers)
    morning_1, morning_2 = (first - moved).clip(0, size), (second + moved).clip(0, size)
    probabilities = np.kron(days_1, days_2)[morning_1 * count + morning_2]
    rewards = _RENT * (rented_1[morning_1] + rented_2[morning_2]) - _MOVING_COST * abs(moved)
    targets = np.broadcast_to(np.arange(count**2, dtype=np.int32), probabilities.shape)
    states = list(product(range(count), repeat=2))
    draft = regular_draft(
        targets,
        probabilities,
        rewards,
        actions=transfers,
        states=states,
        variables=_SITES,
        amount="cars_moved",
    )
    allowed = (moved <= first) & (-moved <= second)
    return MDP._from_draft(draft, allowed=allowed, discount=discount, start=(size // 2, size // 2))


def gambler(size: int = 100, *, heads: float = 0.4, discount: float | None = 1.0) -> MDP:
    """Example 4.3. States are the capital, and actions the stake on a coin.

    It wins with probability `heads`. Play ends at 0 or at `size`, which pays 1. So a value is the
    probability of getting there.
    """
    size = checked_count(size, "size=", least=2)
    check_transitions((size + 1) * (size // 2 + 1) * 2)
    capital, stake, wins = np.ogrid[: size + 1, : size // 2 + 1, :2]
    after = (capital + stake * (2 * wins - 1)).clip(0, size)
    allowed = (stake > 0) & (stake <= np.minimum(capital, size - capital))
    draft = regular_draft(
        after,
        [1 - heads, heads],
        after == size,
        actions=range(size // 2 + 1),
        variables=("capital",),
        amount="stake",
    )
    return MDP._from_draft(
        draft, allowed=allowed[..., 0], terminal=[0, size], start=size // 2, discount=discount
    )


def random_walk(size: int = 5, *, left: float = 0, discount: float | None = 1.0) -> MRP:
    """Example 6.2. From the middle of the places 1 to `size`, step either way with equal chances.

    The walk ends at `size + 1`, which pays 1, or at 0, which pays `left`. Example 7.1 has size 19
    and `left=-1`.
    """
    size = checked_count(size, "size=")
    check_transitions(2 * size)
    targets = (np.arange(size + 2)[:, None, None] + [-1, 1]).clip(0, size + 1)
    draft = regular_draft(targets, 0.5, (targets > size) + left * (targets == 0), actions=())
    draft = replace(draft, action_of_pair=None)
    return MRP._from_draft(draft, terminal=[0, size + 1], start=(size + 1) // 2, discount=discount)


def maximization_bias(size: int = 10, *, discount: float | None = 1.0) -> MDP:
    """Example 6.7. From A, "right" ends with nothing, and "left" leads to B and its `size` bets.

    Each bet ends the episode, and pays -0.1 on average with a standard deviation of 1. The book's
    noise is normal; ours is binomial, on 17 values.
    """
    size = checked_count(size, "size=")
    check_transitions(3 * (size + 2) * (_TOSSES + 1))
    heads = np.arange(_TOSSES + 1)
    targets, rewards = np.full((3, size + 2, len(heads)), 2), np.zeros((3, 1, len(heads)))
    targets[0, 0], rewards[1] = 1, (2 * heads - _TOSSES) / _TOSSES**0.5 - 0.1
    chances = [comb(_TOSSES, count) / 2**_TOSSES for count in heads]
    actions = ["left", "right", *(f"bet {number + 1}" for number in range(size))]
    draft = regular_draft(targets, chances, rewards, actions=actions, states=["A", "B", "end"])
    is_bet = np.arange(size + 2) >= 2
    allowed = np.array([~is_bet, is_bet, is_bet])
    return MDP._from_draft(
        draft.merged(), allowed=allowed, terminal="end", start="A", discount=discount
    )


def baird(*, discount: float | None = 0.99) -> MDP:
    """Figure 11.1. "dashed" leads to any of the states 1 to 6, and "solid" to 7. Nothing is paid.

    Every value is 0, yet off-policy updates of the weights of `baird_features` can diverge.
    """
    matrices = {"dashed": np.tile([1 / 6] * 6 + [0], (7, 1)), "solid": np.eye(7)[[6] * 7]}
    states = range(1, 8)
    return MDP.from_action_matrices(
        matrices, np.zeros(7), states=states, start=list(states), discount=discount
    )


def baird_features(state: int) -> Floats:
    """Eight features, by which state i is worth 2 w[i] + w[8], but state 7 is w[7] + 2 w[8]."""
    features = np.zeros(8)
    features[[state - 1, 7]] = (1, 2) if state == 7 else (2, 1)
    return features


def _site(size: int, requests: float, returns: float) -> tuple[Floats, Floats]:
    """The probabilities [cars in the morning, cars in the evening], and the mean number rented."""
    cars = np.arange(size + 1)
    left = _drawn_down(size, requests)
    refilled = _drawn_down(size, returns)[::-1, ::-1]  # returns draw down the free places
    return left @ refilled, cars - left @ cars


def _drawn_down(size: int, mean: float) -> Floats:
    """The probabilities [stock, what is left of it] after a Poisson demand."""
    from scipy.linalg import toeplitz
    from scipy.special import gammainc, gammaln

    counts = np.arange(size + 1)
    poisson = np.exp(counts * np.log(mean) - mean - gammaln(counts + 1))
    probabilities: Floats = np.tril(toeplitz(poisson))
    probabilities[:, 0] = gammainc(counts, mean)  # that the demand is at least the stock
    return probabilities
