"""Discounted families from energy, insurance, marketing, transport and control."""

from collections.abc import Callable

import numpy as np
from families import Problem, pack
from scipy import spatial, stats
from textbook_families import between


def hydropower(levels=40, discount=0.995) -> Problem:
    """Open or shut three dams on one river: a three-dimensional grid with a drift."""
    shape, states = (levels,) * 3, levels**3
    water = np.indices(shape).reshape(3, -1).T.repeat(8, axis=0)
    released = np.minimum(2 * np.tile(list(np.ndindex(2, 2, 2)), (states, 1)), water)
    kept = water - released
    kept[:, 1:] += released[:, :2]
    rain = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [2, 0, 1], [4, 1, 1]])
    targets = np.ravel_multi_index((kept[:, None] + rain).T, shape, mode="clip").T
    rewards = np.sqrt((released * (0.5 + water / levels)) @ [1.0, 0.7, 0.5])
    return pack(targets, [0.4, 0.3, 0.15, 0.1, 0.05], rewards, [8] * states, discount)


def bidding(purse=8000, bids=250, allowance=20, discount=0.99) -> Problem:
    """Bid for adverts out of a budget that trickles back: many actions, two successors."""
    counts = np.minimum(np.arange(purse) + 1, bids)
    budget = np.repeat(np.arange(purse), counts)
    bid = np.concatenate([np.arange(n) for n in counts])
    wins = bid**2 / (bid**2 + 90.0**2)
    targets = np.minimum(np.column_stack([budget - bid, budget]) + allowance, purse - 1)
    return pack(targets, np.column_stack([wins, 1 - wins]), wins, counts, discount)


def dividends(reserves=40_000, discount=0.9995) -> Problem:
    """An insurer pays out its surplus or keeps it against ruin: a long, thin chain."""
    surplus = np.repeat(np.arange(reserves), 5)
    paid = np.minimum(np.tile([0, 1, 2, 4, 8], reserves), surplus)
    targets = np.clip((surplus - paid)[:, None] + [2, 1, -2, -7], 0, reserves - 1)
    targets[surplus == 0] = 0
    return pack(targets, [0.5, 0.25, 0.17, 0.08], np.log1p(paid), [5] * reserves, discount)


def rideshare(corners=60_000, ways=5, discount=0.998, seed=0) -> Problem:
    """Cruise for passengers among scattered street corners, numbered arbitrarily."""
    rng = np.random.default_rng(seed)
    place = rng.random((corners, 2))
    tree = spatial.KDTree(place)
    nearby = tree.query(place, ways + 1)[1][:, 1:].ravel()
    dropped = tree.query(place[:, None] + rng.normal(0, 0.05, (corners, 2, 2)))[1]
    busy = np.exp(-8 * spatial.KDTree(rng.random((6, 2))).query(place)[0])
    hailed = 0.2 * busy * rng.random(corners)
    fare = 2 + 100 * np.linalg.norm(place[dropped] - place[:, None], axis=2).mean(axis=1)
    fuel = 20 * np.linalg.norm(place[nearby] - place.repeat(ways, axis=0), axis=1)
    targets = np.column_stack([nearby, dropped[nearby]])
    weights = np.column_stack([1 - hailed, hailed / 2, hailed / 2])[nearby]
    return pack(targets, weights, (hailed * fare)[nearby] - fuel, [ways] * corners, discount)


def battery(hours=48, charges=100, prices=21, discount=0.999) -> Problem:
    """Store power when it is cheap and sell it when dear: the clock makes it periodic."""
    shape, states = (hours, charges, prices), hours * charges * prices
    hour, charge, shock = np.unravel_index(np.repeat(np.arange(states), 5), shape)
    stored = np.clip(charge + np.tile([-8, -3, 0, 3, 8], states), 0, charges - 1)
    level = np.linspace(-1, 1, prices)[shock]
    price = np.exp(0.6 * level - 0.5 * np.cos(2 * np.pi * hour / hours))
    following = np.clip(shock[:, None] + [-1, 0, 1], 0, prices - 1)
    targets = (((hour + 1) % hours * charges + stored) * prices)[:, None] + following
    weights = 1 / 3 + level[:, None] * [0.2, 0, -0.2]
    flow = stored - charge
    rewards = -price * np.where(flow > 0, flow / 0.92, flow * 0.92) - 0.004 * flow**2
    return pack(targets, weights, rewards, [5] * states, discount)


def sysadmin(servers=15, discount=0.95, seed=0) -> Problem:
    """Mend one of a ring of servers whose faults spread: the states form a hypercube."""
    rng = np.random.default_rng(seed)
    states, bits = 2**servers, 1 << np.arange(servers)
    here = np.repeat(np.arange(states), servers)
    mended = np.tile(np.eye(servers, dtype=bool), (states, 1))
    down = (here[:, None] & bits) > 0
    faults = 0.006 + 0.015 * np.roll(down, 1, axis=1) + 0.015 * np.roll(down, -1, axis=1)
    flips = np.where(down, 0.5 * mended, faults)
    targets = np.column_stack([here[:, None] ^ bits, here])
    weights = np.column_stack([flips, 1 - flips.sum(axis=1)])
    rewards = ~down @ rng.uniform(0.5, 1.5, servers) - (down & mended) @ rng.random(servers)
    return pack(targets, weights, rewards, [servers] * states, discount)


def coupons(months=120, orders=400, discount=0.9) -> Problem:
    """Tempt a customer by recency and frequency: a sale resets one, and anyone may leave."""
    gone = months * orders
    idle, bought = np.divmod(np.repeat(np.arange(gone), 6), orders)
    rebate = np.tile(np.linspace(0, 0.5, 6), gone)
    buys = stats.logistic.cdf(-1.6 + 0.5 * np.log1p(bought) - 0.8 * np.log1p(idle) + 4 * rebate)
    leaves = (1 - buys) * (0.01 + 0.1 * idle / months)
    lapsed = np.minimum(idle + 1, months - 1) * orders + bought
    targets = np.column_stack([np.minimum(bought + 1, orders - 1), lapsed, 0 * idle + gone])
    weights = np.column_stack([buys, 1 - buys - leaves, leaves])
    return pack(
        np.vstack([targets, np.full(3, gone)]),
        np.vstack([weights, np.ones(3)]),
        np.append(80 * buys * (0.55 - rebate) - 0.3 * (rebate > 0), 0),
        [6] * gone + [1],
        discount,
    )


def pendulum(angles=300, speeds=301, torques=7, discount=0.98) -> Problem:
    """Swing a weak pendulum up and hold it there: a grid wrapped round a cylinder."""
    states = angles * speeds
    turn, spin = np.divmod(np.repeat(np.arange(states), torques), speeds)
    angle, speed = 2 * np.pi * turn / angles - np.pi, np.linspace(-8, 8, speeds)[spin]
    torque = np.tile(np.linspace(-2, 2, torques), states)
    rewards = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
    turns, by_turn = between((turn + 0.05 * speed * angles / (2 * np.pi)) % angles, angles + 1)
    spins, by_spin = between((speed + 8) / 16 * (speeds - 1), speeds)
    targets = (turns[:, :, None] % angles * speeds + spins[:, None, :]).reshape(-1, 4)
    weights = (by_turn[:, :, None] * by_spin[:, None, :]).reshape(-1, 4)
    return pack(targets, weights, rewards, [torques] * states, discount)


APPLIED_FAMILIES: dict[str, Callable[[], Problem]] = {
    make.__name__: make
    for make in (hydropower, bidding, dividends, rideshare, battery, sysadmin, coupons, pendulum)
}
