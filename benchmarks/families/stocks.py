"""Ordering and storing goods, water and power."""

import numpy as np
from scipy import stats

from families.problem import Problem, between, pack


def inventory(capacity=2000, max_order=150, demand=20, discount=0.995) -> Problem:
    """Lost-sales stock control with a fixed ordering cost: many actions, long rows."""
    counts = np.minimum(max_order, capacity - np.arange(capacity + 1)) + 1
    stock = np.repeat(np.arange(capacity + 1), counts)
    order = np.concatenate([np.arange(n) for n in counts])
    asked = np.arange(int(demand + 7 * demand**0.5))
    chance = stats.poisson.pmf(asked, demand)
    left = np.maximum((stock + order)[:, None] - asked, 0)
    held = left @ chance / chance.sum()
    rewards = 3 * (stock + order - held) - 0.05 * held - order - 40 * (order > 0)
    return pack(left, chance, rewards, counts, discount)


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


def platelets(life=5, batch=8, demand=4, discount=0.95) -> Problem:
    """Order blood that spoils and issue the oldest first: the state is a shift register."""
    states, asked = batch**life, np.arange(14)
    stock = np.indices((batch,) * life).reshape(life, -1).T
    chance = stats.poisson.pmf(asked, demand) / stats.poisson.cdf(asked[-1], demand)
    left = np.clip(stock.cumsum(axis=1)[:, None] - asked[:, None], 0, stock[:, None])
    short = np.maximum(asked - stock.sum(axis=1)[:, None], 0)
    aged = left[:, :, 1:] @ batch ** np.arange(life - 1, 0, -1)
    order = np.arange(batch)
    targets = (aged[:, None] + order[:, None]).reshape(-1, len(asked))
    loss = (20 * short + 5 * left[:, :, 0] + 0.2 * left.sum(axis=2)) @ chance
    rewards = -loss[:, None] - order - 3 * (order > 0)
    return pack(targets, chance, rewards, [batch] * states, discount)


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


def generator(outputs=60, loads=240, cooling=12, discount=0.985) -> Problem:
    """Ramp or stop a plant to meet demand net of wind: noise, gusts, and a wait to restart."""
    shape = (cooling + outputs, loads)
    mode, load, move = np.indices((*shape, 8)).reshape(3, -1)
    running, ready = mode >= cooling, mode == 0
    allowed = running | (move == 0) | (ready & (move == 1))
    ramped = np.clip(mode + move - 4, cooling, shape[0] - 1)
    resting = np.where(ready, cooling * move.clip(0, 1), mode - 1)
    after = np.where(running, np.where(move == 0, cooling - 1, ramped), resting)
    gusts = np.array([-40, -12, -6, -3, 0, 3, 6, 12, 40])
    ticks, by_tick = between(((0.97 * load + 0.015 * loads)[:, None] + gusts).ravel(), loads)
    targets = after[:, None] * loads + ticks.reshape(-1, 18)
    weights = by_tick.reshape(-1, 18) * np.repeat([1, 5, 12, 20, 24, 20, 12, 5, 1], 2)
    power = (after >= cooling) * (0.3 + 0.7 * (after - cooling) / (outputs - 1))
    short = np.maximum(np.linspace(-0.4, 1.1, loads)[load] - power, 0)
    cost = 0.3 * (power > 0) + power + 1.5 * short + 4 * short**2 + 3 * (ready & (move == 1))
    counts = allowed.reshape(-1, 8).sum(axis=1)
    return pack(targets[allowed], weights[allowed], -cost[allowed], counts, discount)


def sourcing(levels=60, batch=7, rush=4, discount=0.99) -> Problem:
    """Order from a slow, cheap supplier and a fast, dear one: a pipeline, and 28 actions."""
    shape = (levels, batch, batch, batch)
    stock, first, second, third, slow, fast = np.indices((*shape, batch, rush)).reshape(6, -1)
    demand = np.arange(8)
    chance = stats.binom.pmf(demand, 7, 0.55)
    left = (stock + first + 2 * fast)[:, None] - demand
    after = (left, second[:, None], third[:, None], slow[:, None])
    targets = np.ravel_multi_index(after, shape, mode="clip")
    net = left - 20
    costs = np.maximum(0.02 * net, -0.2 * net) @ chance + 0.1 * slow + 0.3 * fast
    return pack(targets, chance, -costs, [batch * rush] * np.prod(shape), discount)


def bikeshare(docks=44, van=4, discount=0.97) -> Problem:
    """Truck bicycles between two stations overnight: few states, and rows of up to 289."""
    side = docks + 1
    a, b, moved = np.indices((side, side, 2 * van + 1)).reshape(3, -1)
    state = a * side + b
    moved = moved - van
    a, b = a - moved, b + moved
    fits = (np.minimum(a, b) >= 0) & (np.maximum(a, b) <= docks)
    a, b, moved = a[fits, None], b[fits, None], moved[fits]
    net = np.arange(-8, 9)
    hill, valley = stats.skellam.pmf(net, 3, 4.5), stats.skellam.pmf(net, 4.5, 3)
    x, y = (a + net).clip(0, docks), (b + net).clip(0, docks)
    targets = (x[:, :, None] * side + y[:, None]).reshape(len(a), -1)
    refused = abs(a + net - x) @ hill + abs(b + net - y) @ valley
    rewards = 1 - 0.5 * refused - 0.05 * abs(moved) - 0.3 * (moved != 0)
    weights = np.outer(hill, valley).ravel()
    return pack(targets, weights, rewards, np.bincount(state[fits]), discount)


def fishery(side=72, efforts=6, discount=0.9) -> Problem:
    """Set catches of a predator and its prey: two noisy stocks that cycle, and 36 actions."""
    small, large, nets, lines = np.indices((side, side, efforts, efforts)).reshape(4, -1)
    prey, hunters = 1.5 * (small + 1) / side, 1.2 * (large + 1) / side
    netted, hooked = 0.1 * nets, 0.08 * lines
    profit = (prey * netted) ** 0.8 + 2.5 * (hunters * hooked) ** 0.8 - 0.25 * (netted + hooked)
    prey, hunters = prey * (1 - netted), hunters * (1 - hooked)
    eaten = prey / (0.6 + prey)
    grown = prey * np.exp(0.9 * (1 - prey) - 0.9 * hunters / (0.6 + prey))
    bred = hunters * np.exp(1.1 * eaten - 0.25 - 0.2 * hunters)
    season, odds = np.exp([-0.2, 0, 0.2]), np.repeat([1, 4, 1], 2)
    first, first_share = between(np.outer(grown, season).ravel() * side / 1.5 - 1, side)
    second, second_share = between(np.outer(bred, season**0.6).ravel() * side / 1.2 - 1, side)
    targets = (first.reshape(-1, 6, 1) * side + second.reshape(-1, 1, 6)).reshape(-1, 36)
    weights = first_share.reshape(-1, 6, 1) * second_share.reshape(-1, 1, 6) * np.outer(odds, odds)
    return pack(targets, weights.reshape(-1, 36), profit, [efforts**2] * side**2, discount)


def thermostat(airs=41, walls=31, weathers=15, powers=5, discount=0.996) -> Problem:
    """Run a heat pump as people come and go: air warms fast, and walls store heat for days."""
    shape = (airs, walls, weathers, 2)
    air, wall, weather, home, power = np.indices((*shape, powers)).reshape(5, -1)
    air, wall = 12 + 12 * air / (airs - 1), 12 + 12 * wall / (walls - 1)
    outside, heat = 20 * weather / (weathers - 1) - 6, 2.4 * power / (powers - 1)
    warmed = air + heat + 0.25 * (wall - air) + 0.04 * (outside - air)
    stored = wall + 0.03 * (air - wall) + 0.004 * (outside - wall)
    room, room_share = between((warmed - 12) / 12 * (airs - 1), airs)
    mass, mass_share = between((stored - 12) / 12 * (walls - 1), walls)
    indoors = (room[:, :, None] * walls + mass[:, None]).reshape(-1, 4)
    sky = np.clip(weather[:, None] + [-1, 0, 1, 0], 0, weathers - 1)
    outdoors = 2 * sky + (home[:, None] ^ [0, 0, 0, 1])
    odds = np.column_stack([4 + outside / 4, 40 + 0 * home, 6 - outside / 4, 3.0 - home])
    targets = (indoors[:, :, None] * 2 * weathers + outdoors[:, None]).reshape(-1, 16)
    weights = np.einsum("pi,pj,pk->pijk", room_share, mass_share, odds).reshape(-1, 16)
    costs = heat * (1 + 0.15 * heat) / (3 + 0.08 * outside) + 0.15 * home * (warmed - 21) ** 2
    return pack(targets, weights, -costs, [powers] * np.prod(shape), discount)
