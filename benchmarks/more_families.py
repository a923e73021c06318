"""Further discounted families, shaped like the models that users bring."""

from collections.abc import Callable

import numpy as np
from families import Problem, maze, pack


def moves_in_box(shape: tuple[int, ...]) -> np.ndarray:
    """For each cell, its neighbour down and up every axis; the edge holds one in place."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    neighbours = [
        cells.take(np.arange(length) + step, axis=axis, mode="clip").ravel()
        for axis, length in enumerate(shape)
        for step in (-1, 1)
    ]
    return np.stack(neighbours, axis=1)


def drone(side=40, gust=0.04, discount=0.995, seed=0) -> Problem:
    """Fly through a box of uneven air to a pad: three dimensions, so factorising fills in."""
    rng = np.random.default_rng(seed)
    moved = moves_in_box((side, side, side))
    effort = 1 + rng.random(len(moved))
    pad = rng.integers(len(moved))
    moved[pad], effort[pad] = pad, 0
    weights = np.tile(gust + (1 - 6 * gust) * np.eye(6), (len(moved), 1))
    return pack(moved.repeat(6, axis=0), weights, -effort.repeat(6), [6] * len(moved), discount)


def pricing(stock=5000, prices=200, discount=0.999) -> Problem:
    """Price the next unit, which sells or does not: many actions, two successors."""
    left = np.repeat(np.arange(stock + 1), prices)
    price = np.tile(np.linspace(0.5, 10, prices), stock + 1)
    sale = np.where(left > 0, np.exp(-price / 3), 0.05)
    targets = np.column_stack([np.where(left > 0, left - 1, stock), left])
    rewards = np.where(left > 0, sale * price, 0) - 0.0002 * left
    weights = np.column_stack([sale, 1 - sale])
    return pack(targets, weights, rewards, [prices] * (stock + 1), discount)


def admission(capacity=50_000, arrival=0.49, discount=0.9995) -> Problem:
    """Admit a customer to one queue or turn them away: a long, thin chain."""
    waiting = np.repeat(np.arange(capacity + 1), 2)
    admitted = np.tile([0, 1], capacity + 1) * (waiting < capacity)
    targets = np.column_stack([waiting + admitted, np.maximum(waiting - 1, 0)])
    rewards = arrival * admitted - 0.001 * np.sqrt(waiting)
    return pack(targets, [arrival, 1 - arrival], rewards, [2] * (capacity + 1), discount)


def impatient() -> Problem:
    """A maze at a low discount: most cells never feel the goal."""
    return maze(side=500, discount=0.95, seed=1)


def courier(side=200, slip=0.1, discount=0.999, seed=0) -> Problem:
    """A grid that restarts at its goal: every policy worth having is one long cycle."""
    rng = np.random.default_rng(seed)
    moved = moves_in_box((side, side))
    rewards = -0.02 * rng.random(len(moved))
    moved[-1], rewards[-1] = 0, 10
    targets = moved[:, [[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]]].reshape(-1, 3)
    return pack(targets, [1 - 2 * slip, slip, slip], rewards.repeat(4), [4] * side**2, discount)


def treatment(side=250, doses=5, discount=0.999) -> Problem:
    """Dose a patient until cure or death, which both end it: terminal states."""
    living = side * side
    cured, dead = living, living + 1
    illness, harm = np.divmod(np.repeat(np.arange(living), doses), side)
    dose = np.tile(np.linspace(0, 1, doses), living)
    here = illness * side + harm
    outcomes = [
        (np.where(illness > 0, here - side, cured), 0.15 + 0.3 * dose),
        (np.where(illness < side - 1, here + side, dead), np.full(len(here), 0.25)),
        (np.where(harm < side - 1, here + 1, dead), 0.05 + 0.25 * dose**2),
        (np.where(harm > 0, here - 1, here), np.full(len(here), 0.15)),
    ]
    targets, weights = (np.column_stack(part) for part in zip(*outcomes, strict=True))
    payoff = 100.0 * (targets == cured) - 100.0 * (targets == dead)
    rewards = (weights * payoff).sum(axis=1) / weights.sum(axis=1) - 0.05 * dose
    return pack(
        np.vstack([targets, np.full(4, cured), np.full(4, dead)]),
        np.vstack([weights, np.ones((2, 4))]),
        np.append(rewards, [0, 0]),
        [doses] * living + [1, 1],
        discount,
    )


def roads(junctions=200_000, exits=4, discount=0.999, seed=0) -> Problem:
    """Drive round a road network for fares: deterministic, so nothing mixes."""
    rng = np.random.default_rng(seed)
    here = np.repeat(np.arange(junctions), exits)
    reach = np.where(rng.random(len(here)) < 0.01, junctions, 50)
    targets = (here + rng.integers(-reach, reach + 1)) % junctions
    return pack(targets[:, None], [1.0], rng.random(len(here)), [exits] * junctions, discount)


def regimes(clusters=50, size=1000, leak=1e-3, discount=0.999, seed=0) -> Problem:
    """Markets that mix quickly within a regime and rarely leave it: weakly coupled clusters."""
    rng = np.random.default_rng(seed)
    states, actions, branching = clusters * size, 4, 5
    regime = np.repeat(np.arange(states) // size, actions)
    inside = regime[:, None] * size + rng.integers(size, size=(len(regime), branching))
    targets = np.column_stack([inside, rng.integers(states, size=len(regime))])
    shares = (1 - leak) * rng.dirichlet(np.ones(branching), size=len(regime))
    weights = np.column_stack([shares, np.full(len(regime), leak)])
    rewards = rng.random(clusters)[regime] + rng.random(len(regime))
    return pack(targets, weights, rewards, [actions] * states, discount)


def fitted(states=2000, actions=25, branching=100, discount=0.999, seed=0) -> Problem:
    """A mid-sized random model, as one estimated from records: a few states draw most traffic."""
    rng = np.random.default_rng(seed)
    shape = (states * actions, branching)
    targets = rng.permutation(states)[(states * rng.random(shape) ** 2).astype(int)]
    weights = rng.exponential(size=shape) ** 3
    return pack(targets, weights, rng.normal(size=shape[0]), [actions] * states, discount)


MORE_FAMILIES: dict[str, Callable[[], Problem]] = {
    make.__name__: make
    for make in (drone, pricing, admission, impatient, courier, treatment, roads, regimes, fitted)
}
