"""Queues, and information that grows old while it waits."""

import numpy as np

from families.problem import Problem, moves_in_box, pack


def admission(capacity=50_000, arrival=0.49, discount=0.9995) -> Problem:
    """Admit a customer to one queue or turn them away: a long, thin chain."""
    waiting = np.repeat(np.arange(capacity + 1), 2)
    admitted = np.tile([0, 1], capacity + 1) * (waiting < capacity)
    targets = np.column_stack([waiting + admitted, np.maximum(waiting - 1, 0)])
    rewards = arrival * admitted - 0.001 * np.sqrt(waiting)
    return pack(targets, [arrival, 1 - arrival], rewards, [2] * (capacity + 1), discount)


def tandem(capacity=300, arrival=0.27, discount=0.9995) -> Problem:
    """Two queues in series, each served slowly or fast: diffuses and mixes slowly."""
    side = capacity + 1
    a, b = np.divmod(np.arange(side * side), side)
    here = a * side + b
    targets = np.stack(
        [
            np.where(a < capacity, here + side, here),
            np.where((a > 0) & (b < capacity), here - side + 1, here),
            np.where(b > 0, here - 1, here),
            here,
        ],
        axis=1,
    ).repeat(4, axis=0)
    rates = np.array([[0.2, 0.2], [0.2, 0.33], [0.33, 0.2], [0.33, 0.33]])
    weights = np.column_stack([np.full(4, arrival), rates, 1 - arrival - rates.sum(axis=1)])
    rewards = -(0.01 * a + 0.015 * b)[:, None] - [0, 1, 1, 2]
    return pack(targets, np.tile(weights, (side**2, 1)), rewards, np.full(side**2, 4), discount)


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


def freshness(oldest=350, discount=0.995) -> Problem:
    """Poll one of two sensors over a fading link, or rest: ages rise until they are reset."""
    first, second, link, polled = np.indices((oldest, oldest, 2, 3)).reshape(4, -1)
    first, second = np.minimum(first + 1, oldest - 1), np.minimum(second + 1, oldest - 1)
    heard = np.array([[0, 0.03, 0.01], [0, 0.5, 0.25]])[link, polled]
    ages = np.column_stack(
        [first * (polled != 1) * oldest + second * (polled != 2), first * oldest + second]
    )
    targets = (2 * ages[:, :, None] + [0, 1]).reshape(-1, 4)
    fading = np.array([[0.98, 0.02], [0.04, 0.96]])[link]
    weights = (np.column_stack([heard, 1 - heard])[:, :, None] * fading[:, None]).reshape(-1, 4)
    rewards = -0.02 * first - 0.003 * second**1.3 - 2 * (polled > 0)
    return pack(targets, weights, rewards, [3] * (2 * oldest**2), discount)


def routing(room=45, load=0.9, discount=0.999) -> Problem:
    """Send each arrival to one of three queues: a grid that drains towards one corner."""
    moved, service = moves_in_box((room,) * 3), np.array([1, 0.5, 0.8])
    here, chosen = np.divmod(np.arange(3 * len(moved)), 3)
    targets = np.column_stack([moved[here, 2 * chosen + 1], moved[here, ::2]])
    waiting = np.sum(np.unravel_index(here, (room,) * 3), axis=0)
    rewards = -0.01 * (waiting + 3 * room * (targets[:, 0] == here))
    return pack(targets, [load * service.sum(), *service], rewards, [3] * room**3, discount)


def workshop(room=17, discount=0.998) -> Problem:
    """Two machines share four buffers, through which jobs cross: a four-dimensional grid."""
    shape = (room,) * 4
    jobs = np.indices(shape).reshape(4, -1).T.repeat(4, axis=0)
    first, second = np.tile([[0, 0, 3, 3], [1, 2, 1, 2]], room**4)
    unit = np.eye(4, dtype=int)
    onward = np.array([unit[1], 0 * unit[0], unit[3], 0 * unit[0]]) - unit
    after = [jobs + unit[0], jobs + unit[2]]
    for served in first, second:
        after.append(jobs + onward[served] * (jobs[np.arange(len(jobs)), served] > 0)[:, None])
    targets = np.column_stack([np.ravel_multi_index(x.T, shape, mode="clip") for x in after])
    speed = np.array([0.12, 0.12, 0.28, 0.28])
    targets = np.column_stack([targets, np.ravel_multi_index(jobs.T, shape)])
    rates = np.column_stack([np.full((len(jobs), 2), 0.07), speed[first], speed[second]])
    weights = np.column_stack([rates, 0.7001 - rates.sum(axis=1)])
    return pack(targets, weights, -0.01 * jobs.sum(axis=1), [4] * room**4, discount)


def trunks(bandwidth=64, discount=0.9993) -> Problem:
    """Choose which of five kinds of call share a link: a five-dimensional knapsack of states."""
    width, stay = np.array([1, 2, 4, 6, 10]), np.array([1, 0.7, 0.5, 0.8, 0.3])
    arrival, fee = np.array([16, 6, 2, 1.6, 0.4]), np.array([1, 4, 9, 6, 50])
    shape = bandwidth // width + 1
    calls = np.indices(shape).reshape(5, -1).T
    fits = calls @ width <= bandwidth
    number, calls = np.cumsum(fits) - 1, calls[fits]
    steps = np.vstack([np.eye(5, dtype=int), -np.eye(5, dtype=int), np.zeros(5, int)])
    moved = number[np.ravel_multi_index((calls[:, None] + steps).T, shape, mode="clip").T]
    opened = np.argsort(np.argsort(-fee * stay / width)) < np.arange(6)[:, None]
    room = (calls @ width)[:, None] + width <= bandwidth
    admitted = (room[:, None] * opened * arrival).reshape(-1, 5)
    rates = np.column_stack([admitted, (calls * stay).repeat(6, axis=0)])
    weights = np.column_stack([rates, arrival.sum() + bandwidth - rates.sum(axis=1)])
    rewards = admitted @ fee / bandwidth
    return pack(moved.repeat(6, axis=0), weights, rewards, [6] * len(calls), discount)


def autoscale(backlog=400, servers=24, booting=4, discount=0.9992) -> Problem:
    """Start or stop slow-booting servers under bursts of jobs: a long queue in many layers."""
    shape = (backlog, servers + 1, booting, 3)
    jobs, on, cold, load, change = np.indices((*shape, 3)).reshape(5, -1)
    cold = np.minimum(cold + (change == 2), np.minimum(booting - 1, servers - on))
    on = np.maximum(on - (change == 0), 0)
    after = (
        jobs[:, None] + [1, -1, 0, 0, 0, 0],
        on[:, None] + [0, 0, 1, 0, 0, 0],
        cold[:, None] + [0, 0, -1, 0, 0, 0],
        load[:, None] + [0, 0, 0, 1, -1, 0],
    )
    arrivals = np.array([5, 12, 22])[load]
    rates = np.column_stack(
        [arrivals, np.minimum(jobs, on), 0.2 * cold, 0.03 * (load < 2), 0.06 * (load > 0)]
    )
    weights = np.column_stack([rates, 23 + servers + 0.2 * booting - rates.sum(axis=1)])
    costs = 0.01 * jobs + 0.04 * (on + cold) + 0.5 * (change == 2) + (jobs == backlog - 1)
    targets = np.ravel_multi_index(after, shape, mode="clip")
    return pack(targets, weights, -costs, [3] * np.prod(shape), discount)


def elevator(floors=11, room=4, discount=0.995) -> Problem:
    """Move or open a lift that takes callers down to the lobby: a floor, a load and a bit mask."""
    shape, bits = (floors + 1, room + 1, 2**floors), 1 << np.arange(floors)
    floor, load, calls, move = np.indices((*shape, 3)).reshape(4, -1)
    button = np.append(0, bits)[floor]
    opens = move == 1
    boards = opens & (calls & button > 0) & (load < room)
    load = np.where(opens & (floor == 0), 0, load + boards)
    calls = calls - boards * button
    floor = np.clip(floor + move - 1, 0, floors)
    after = (floor[:, None], load[:, None], calls[:, None] | np.append(bits, 0))
    arrivals = 0.008 + 0.003 * (np.arange(floors) % 4)
    waiting = (calls[:, None] & bits > 0).sum(axis=1)
    costs = 0.1 * waiting + 0.06 * load + 0.03 * ~opens
    weights = np.append(arrivals, 1 - arrivals.sum())
    return pack(np.ravel_multi_index(after, shape), weights, -costs, [3] * np.prod(shape), discount)
