"""Discounted families after the textbooks of economics, control and operations research."""

from collections.abc import Callable

import numpy as np
from families import Problem, pack
from more_families import moves_in_box
from scipy import stats


def between(position: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The two grid points round each position, and their weights."""
    position = position.clip(0, points - 1.000001)
    lower = position.astype(int)
    share = position - lower
    return np.column_stack([lower, lower + 1]), np.column_stack([1 - share, share])


def forest(ages=200_000, fire=0.001, discount=0.99) -> Problem:
    """Wait or cut a stand that may burn: a long, thin chain that keeps starting again."""
    age, cuts = np.repeat(np.arange(ages), 2), np.tile([False, True], ages)
    targets = np.column_stack([np.where(cuts, 0, np.minimum(age + 1, ages - 1)), 0 * age])
    return pack(targets, [1 - fire, fire], cuts * np.log1p(age) ** 3, [2] * ages, discount)


def river(length=100_000, discount=0.999) -> Problem:
    """Swim up a current to a large reward, or drift down to a small one."""
    place, swims = np.repeat(np.arange(length), 2), np.tile([False, True], length)
    targets = np.clip(place[:, None] + [-1, 0, 1], 0, length - 1)
    weights = np.where(swims[:, None], [0.05, 0.6, 0.35], [1, 0, 0])
    rewards = 0.005 * ((place == 0) & ~swims) + ((place == length - 1) & swims)
    return pack(targets, weights, rewards, [2] * length, discount)


def gambler(goal=3000, heads=0.45, discount=0.995) -> Problem:
    """Stake any part of the capital on a coin: hundreds of actions, two successors."""
    counts = np.maximum(np.minimum(np.arange(goal + 1), np.arange(goal, -1, -1)), 1)
    capital = np.repeat(np.arange(goal + 1), counts)
    stake = np.concatenate([np.arange(1, n + 1) for n in counts]) * (capital % goal > 0)
    targets = np.column_stack([capital + stake, capital - stake])
    rewards = heads * ((capital + stake == goal) & (stake > 0))
    return pack(targets, [heads, 1 - heads], rewards, counts, discount)


def growth(points=3000, shares=100, discount=0.96) -> Problem:
    """Save a share of the harvest, with five shocks and capital between grid points."""
    output = np.repeat(np.linspace(0.05, 4, points), shares)
    saved = output * np.tile(np.linspace(0.01, 0.99, shares), points)
    following = saved[:, None] ** 0.4 * np.exp(np.linspace(-0.3, 0.3, 5))
    targets, weights = between((following.ravel() - 0.05) / 3.95 * (points - 1), points)
    weights = weights.reshape(-1, 10) * np.repeat([1, 4, 6, 4, 1], 2)
    rewards = np.log(output - saved)
    return pack(targets.reshape(-1, 10), weights, rewards, [shares] * points, discount)


def search(wages=1500, discount=0.99) -> Problem:
    """Take a job offer or draw a related one: long rows beside short ones."""
    level = np.linspace(-3, 3, wages)
    offers = stats.norm.pdf(level, 0.9 * level[:, None], 0.4)
    idle, hired = np.tile(np.arange(wages), (wages, 1)), np.arange(wages)[:, None] + wages
    job = np.where(np.arange(wages) == 0, hired, hired - wages)
    keeps = np.tile(np.append([0.97, 0.03], np.zeros(wages - 2)), (wages, 1))
    targets = np.vstack([np.stack([idle, job], axis=1).reshape(-1, wages), job])
    weights = np.vstack([np.stack([offers, keeps], axis=1).reshape(-1, wages), keeps])
    pay = np.exp(0.3 * level)
    rewards = np.append(np.column_stack([np.full(wages, 0.6), pay]), pay)
    return pack(targets, weights, rewards, [2] * wages + [1] * wages, discount)


def car(side=400, discount=0.999) -> Problem:
    """The mountain car on a grid: paths that spiral outwards to a goal."""
    place, speed = np.divmod(np.repeat(np.arange(side * side), 3), side)
    x, v = -1.2 + 1.8 * place / (side - 1), -0.07 + 0.14 * speed / (side - 1)
    arrived = x >= 0.5
    v = np.clip(v + 0.001 * np.tile([-1, 0, 1], side * side) - 0.0025 * np.cos(3 * x), -0.07, 0.07)
    x = x + v
    v[x < -1.2] = 0
    places, by_place = between((x + 1.2) / 1.8 * (side - 1), side)
    speeds, by_speed = between((v + 0.07) / 0.14 * (side - 1), side)
    targets = (places[:, :, None] * side + speeds[:, None, :]).reshape(-1, 4)
    targets[arrived] = (place * side + speed)[arrived, None]
    weights = (by_place[:, :, None] * by_speed[:, None, :]).reshape(-1, 4)
    return pack(targets, weights, -1.0 * ~arrived, [3] * side**2, discount)


def airline(days=1000, seats=150, fares=8, discount=0.999) -> Problem:
    """Price seats until departure: time is part of the state, so nothing recurs."""
    states = days * seats
    day, left = np.divmod(np.repeat(np.arange(states), fares), seats)
    fare = np.tile(np.linspace(1, 5, fares), states)
    sale = 0.8 * np.exp(-fare / (1.5 + day / days)) * (left > 0) * (day < days - 1)
    following = np.minimum(day + 1, days - 1) * seats + left
    targets = np.column_stack([following - (left > 0), following])
    return pack(targets, np.column_stack([sale, 1 - sale]), sale * fare, [fares] * states, discount)


def scheduling(room=45, discount=0.99) -> Problem:
    """Serve one of three queues: a three-dimensional grid that diffuses."""
    moved = moves_in_box((room, room, room))
    served = np.tile(np.arange(3), len(moved))
    here = np.repeat(np.arange(len(moved)), 3)
    targets = np.column_stack([moved[here, 1::2], moved[here, 2 * served], here])
    service = np.array([0.6, 0.5, 0.4])[served]
    weights = np.column_stack([np.tile([0.14, 0.14, 0.12], (len(here), 1)), service, 0.6 - service])
    lengths = np.column_stack(np.unravel_index(here, (room,) * 3))
    return pack(targets, weights, -(lengths**1.5) @ [0.01, 0.013, 0.02], [3] * room**3, discount)


def warehouse(room=80, discount=0.98) -> Problem:
    """Order two products on one lorry: 25 actions, and 49 outcomes of demand."""
    orders = np.arange(25)
    first, second = np.divmod(np.repeat(np.arange(room * room), 25), room)
    ordered = np.tile(np.column_stack(np.divmod(orders, 5)) * 4, (room * room, 1))
    stock = np.minimum(np.column_stack([first, second]) + ordered, room - 1)
    chance = stats.binom.pmf(np.arange(7), 6, 0.5)
    left = np.maximum(stock[:, :, None] - np.arange(7), 0)
    targets = (left[:, 0, :, None] * room + left[:, 1, None, :]).reshape(-1, 49)
    held = left @ chance
    rewards = (3 * (stock - held) - 0.05 * held - ordered).sum(axis=1) - 8 * ordered.any(axis=1)
    return pack(targets, np.outer(chance, chance).ravel(), rewards, [25] * room**2, discount)


def myopic(states=300_000, actions=4, discount=0.9, seed=0) -> Problem:
    """A random model with two successors and a low discount: few sweeps are needed."""
    rng = np.random.default_rng(seed)
    shape = (states * actions, 2)
    targets, weights = rng.integers(states, size=shape), rng.exponential(size=shape)
    return pack(targets, weights, rng.random(shape[0]), [actions] * states, discount)


TEXTBOOK_FAMILIES: dict[str, Callable[[], Problem]] = {
    make.__name__: make
    for make in (
        forest,
        river,
        gambler,
        growth,
        search,
        car,
        airline,
        scheduling,
        warehouse,
        myopic,
    )
}
