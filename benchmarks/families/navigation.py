"""Steering through grids, roads and other graphs."""

import numpy as np
from scipy import spatial, stats

from families.problem import Problem, between, moves_in_box, pack, pack_ragged, ragged, shuffled


def maze(side=500, walls=0.2, slip=0.1, discount=0.999, seed=0) -> Problem:
    """A slippery grid with one goal: value has to travel a long way."""
    rng = np.random.default_rng(seed)
    blocked = np.pad(rng.random((side, side)) < walls, 1, constant_values=True)
    gy, gx = rng.integers(1, side - 1, size=2)
    blocked[gy : gy + 3, gx : gx + 3] = False
    cell = np.arange(side * side)
    y, x = np.divmod(cell, side)
    moved = np.stack(
        [
            np.where(blocked[y + dy + 1, x + dx + 1], cell, cell + dy * side + dx)
            for dy, dx in [(-1, 0), (0, 1), (1, 0), (0, -1)]
        ],
        axis=1,
    )
    goal = gy * side + gx
    moved[goal] = goal
    targets = moved[:, [[0, 1, 3], [1, 0, 2], [2, 1, 3], [3, 0, 2]]].reshape(-1, 3)
    rewards = np.repeat(np.where(cell == goal, 0.0, -1.0), 4)
    return pack(targets, [1 - 2 * slip, slip, slip], rewards, np.full(side * side, 4), discount)


def small() -> Problem:
    """A classroom-sized grid: overhead per call decides."""
    return maze(side=20, discount=0.99)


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


def drone(side=40, gust=0.04, discount=0.995, seed=0) -> Problem:
    """Fly through a box of uneven air to a pad: three dimensions, so factorising fills in."""
    rng = np.random.default_rng(seed)
    moved = moves_in_box((side, side, side))
    effort = 1 + rng.random(len(moved))
    pad = rng.integers(len(moved))
    moved[pad], effort[pad] = pad, 0
    weights = np.tile(gust + (1 - 6 * gust) * np.eye(6), (len(moved), 1))
    return pack(moved.repeat(6, axis=0), weights, -effort.repeat(6), [6] * len(moved), discount)


def parking(side=70, headings=24, discount=0.99) -> Problem:
    """Steer a skidding van into a bay: a three-dimensional grid whose heading wraps round."""
    shape, states = (side, side, headings), side * side * headings
    here = np.repeat(np.arange(states), 6)
    x, y, heading = np.unravel_index(here, shape)
    gear, steer = np.tile([2.5, -1.2], 3 * states), np.tile([-1, -1, 0, 0, 1, 1], states)
    heading = (heading + steer)[:, None] + [-1, 0, 1]
    angle = 2 * np.pi * heading / headings
    x = np.rint(x[:, None] + gear[:, None] * np.cos(angle)).astype(int)
    y = np.rint(y[:, None] + gear[:, None] * np.sin(angle)).astype(int)
    targets = np.ravel_multi_index((x, y, heading), shape, mode=("clip", "clip", "wrap"))
    scrapes = (np.minimum(x, y) < 0) | (np.maximum(x, y) >= side)
    parked = here == np.ravel_multi_index((side // 4, side - 6, headings // 4), shape)
    targets[parked] = here[parked, None]
    weights = np.array([0.1, 0.8, 0.1])
    rewards = np.where(parked, 0, -1 - 0.1 * abs(steer) - 10 * scrapes @ weights)
    return pack(targets, weights, rewards, [6] * states, discount)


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


def river(length=100_000, discount=0.999) -> Problem:
    """Swim up a current to a large reward, or drift down to a small one."""
    place, swims = np.repeat(np.arange(length), 2), np.tile([False, True], length)
    targets = np.clip(place[:, None] + [-1, 0, 1], 0, length - 1)
    weights = np.where(swims[:, None], [0.05, 0.6, 0.35], [1, 0, 0])
    rewards = 0.005 * ((place == 0) & ~swims) + ((place == length - 1) & swims)
    return pack(targets, weights, rewards, [2] * length, discount)


def roads(junctions=200_000, exits=4, discount=0.999, seed=0) -> Problem:
    """Drive round a road network for fares: deterministic, so nothing mixes."""
    rng = np.random.default_rng(seed)
    here = np.repeat(np.arange(junctions), exits)
    reach = np.where(rng.random(len(here)) < 0.01, junctions, 50)
    targets = (here + rng.integers(-reach, reach + 1)) % junctions
    return pack(targets[:, None], [1.0], rng.random(len(here)), [exits] * junctions, discount)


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


def hanoi(discs=11, fumble=0.1, discount=0.999) -> Problem:
    """The towers of Hanoi with a clumsy hand: a fractal graph, numbered arbitrarily."""
    states, worth = 3**discs, 3 ** np.arange(discs + 1)
    here = np.arange(states)
    peg = here[:, None] // worth[:-1] % 3
    top = np.column_stack([np.where(peg == p, np.arange(discs), discs).min(1) for p in range(3)])
    first, second = np.array([0, 0, 1]), np.array([1, 2, 2])
    direction = np.sign(top[:, second] - top[:, first]) * (second - first)
    disc = np.minimum(top[:, first], top[:, second])
    moved = here[:, None] + direction * worth[disc]
    moved[-1] = states - 1
    weights = np.tile(fumble / 2 + (1 - 1.5 * fumble) * np.eye(3), (states, 1))
    rewards = -(1 + 0.1 * disc) * (here < states - 1)[:, None]
    return shuffled(pack(moved.repeat(3, axis=0), weights, rewards, [3] * states, discount))


def sailing(side=130, discount=0.994) -> Problem:
    """Tack across a lake to a buoy as the wind veers: a grid in sixteen layers, no way upwind."""
    shape = (side, side, 8, 2)
    x, y, wind, tack, turn = np.indices((*shape, 7), dtype=np.int32).reshape(5, -1)
    heading, boom = (wind + turn + 1) % 8, np.where(turn == 3, tack, turn > 3)
    east = np.array([0, 1, 1, 1, 0, -1, -1, -1])
    dx, dy = east[heading], np.roll(east, -2)[heading]
    after = ((x + dx)[:, None], (y + dy)[:, None], wind[:, None] + [-1, 0, 1], boom[:, None])
    targets = np.ravel_multi_index(after, shape, mode=("clip", "clip", "wrap", "clip"))
    veers = 0.1 * np.sin(np.pi * wind / 4)
    weights = [0.25, 0.5, 0.25] + veers[:, None] * [1, 0, -1]
    moored = (x == side // 2) & (y == side - 10)
    targets[moored] = np.flatnonzero(moored)[:, None] // 7
    time = np.hypot(dx, dy) * (1 + abs(turn - 3)) + 3 * (boom != tack)
    return pack(targets, weights, -0.25 * time * ~moored, [7] * (16 * side**2), discount)


def relay(nodes=25_000, radius=0.0125, discount=0.998, seed=0) -> Problem:
    """Forward a packet over lossy radio links to any of five gateways: an irregular mesh."""
    rng = np.random.default_rng(seed)
    place = rng.random((nodes, 2))
    side = int(1 / radius)
    column, row = (place * side).astype(int).T
    cell = (column + 1) * (side + 2) + row + 1
    order = np.argsort(cell, kind="stable")
    size = np.bincount(cell, minlength=(side + 2) ** 2)
    near = (cell[:, None] + np.add.outer([-side - 2, 0, side + 2], [-1, 0, 1]).ravel()).ravel()
    group, rank = ragged(size[near])
    node, peer = group // 9, order[(np.cumsum(size) - size)[near[group]] + rank]
    span = np.linalg.norm(place[node] - place[peer], axis=1) / radius
    heard = (span < 1) & ((node >= 5) | (node == peer))
    node, peer, span = node[heard], peer[heard], span[heard]
    success = stats.norm.cdf(2.5 - 3 * span + rng.normal(0, 0.6, len(span)))
    pair = np.arange(len(node)).repeat(2)
    targets = np.column_stack([peer, node]).ravel()
    weights = np.column_stack([success, 1 - success]).ravel()
    costs = (rng.uniform(0.3, 1, nodes)[node] + 0.5 * span**2) * (node >= 5)
    return pack_ragged(pair, targets, weights, -costs, np.bincount(node), discount)


def racetrack(side=60, fastest=5, skid=0.1, discount=0.95) -> Problem:
    """Accelerate round a hairpin to the finish: place and velocity, and a crash starts it again."""
    x, y = np.indices((2 * side, side))
    radius = np.hypot(x - side + 0.5, y) / side
    track = (radius > 0.62 + 0.08 * np.cos(6 * np.arctan2(y, x - side))) & (radius < 0.97)
    cells, speeds = np.argwhere(track), 2 * fastest + 1
    number = np.where(track, np.cumsum(track).reshape(track.shape) - 1, -1)
    number, done = np.pad(number, fastest, constant_values=-1), len(cells) * speeds**2
    cell, *motion = np.indices((len(cells), speeds, speeds, 3, 3)).reshape(5, -1)
    start = number[fastest + side // 6, fastest] * speeds**2 + speeds**2 // 2
    outcomes = []
    for grips in 1, 0:
        gear = np.clip(np.array(motion[:2]) + grips * (np.array(motion[2:]) - 1), 0, speeds - 1)
        place, velocity = cells[cell].T, gear - fastest
        midway, reached = (number[*(place + velocity // part + fastest)] for part in (2, 1))
        moved = np.where(
            (midway < 0) | (reached < 0), start, reached * speeds**2 + gear.T @ [speeds, 1]
        )
        finishes = (place[0] > side) & (place[1] + velocity[1] < 0)
        outcomes.append(np.append(np.where(finishes, done, moved), done))
    rewards = np.append(np.full(len(cell), -1), 0)
    return pack(np.column_stack(outcomes), [1 - skid, skid], rewards, [9] * done + [1], discount)


def collision(heights=61, rates=7, seconds=30, discount=0.99) -> Problem:
    """Tell a pilot to climb or descend as another aircraft nears: five variables, one a clock."""
    shape = (seconds, heights, rates, rates, 3)
    states = np.prod(shape)
    time, gap, own, other, last, advice = np.indices((*shape, 3)).reshape(6, -1, 1)
    mine, theirs = np.indices((3, 3)).reshape(2, -1) - 1
    after = (time - 1, gap + own - other, own + mine, other + theirs, advice)
    targets = np.where(time > 0, np.ravel_multi_index(after, shape, mode="clip"), states)
    obeys = np.array([[0.15, 0.7, 0.15], [0.02, 0.28, 0.7], [0.7, 0.28, 0.02]])
    heeded = np.where(advice == last, advice, 0)  # a pilot takes a second to respond
    weights = obeys[heeded, mine + 1] * obeys[0, theirs + 1]
    alarms = (advice > 0) * (0.1 + 1.0 * (advice != last) + 2.0 * (advice + last == 3))
    costs = alarms + 100 * ((time == 0) & (abs(gap - heights // 2) <= 5))
    targets, weights = np.vstack([targets, [states] * 9]), np.vstack([weights, np.ones(9)])
    return pack(targets, weights, np.append(-costs, 0), [3] * states + [1], discount)
