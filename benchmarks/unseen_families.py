"""Discounted families from robotics, finance, health care, policy and the web."""

from collections.abc import Callable

import numpy as np
from families import Problem, pack, shuffled
from scipy import stats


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


def liquidation(shares=800, prices=25, largest=120, discount=0.997) -> Problem:
    """Sell a holding in lots that depress the price: many actions, two successors."""
    counts = np.minimum(np.arange(shares).repeat(prices), largest) + 1
    held, tick = np.divmod(np.repeat(np.arange(shares * prices), counts), prices)
    lot = np.concatenate([np.arange(n) for n in counts])
    rises = 0.7 - 0.4 * tick / (prices - 1) - 0.25 * lot / largest
    targets = (held - lot)[:, None] * prices + np.clip(tick[:, None] + [1, -1], 0, prices - 1)
    rewards = lot * (np.linspace(0.7, 1.3, prices)[tick] - 0.002 * lot)
    return pack(targets, np.column_stack([rises, 1 - rises]), rewards, counts, discount)


def mothball(prices=30_000, discount=0.9995) -> Problem:
    """Close, idle or run a mine as its price wanders: a long chain, three states wide."""
    tick, was, now = np.indices((prices, 3, 3)).reshape(3, -1)
    level = np.linspace(-1, 1, prices)[tick]
    targets = np.clip(tick[:, None] + [-3, -1, 1, 3], 0, prices - 1) * 3 + now[:, None]
    weights = 0.25 + level[:, None] * [0.02, 0.01, -0.01, -0.02]
    switching = np.array([[0, 250, 300], [20, 0, 30], [40, 10, 0]])
    rewards = np.choose(now, [0, -0.02, np.exp(level) - 1]) - switching[was, now]
    return pack(targets, weights, rewards, [3] * (3 * prices), discount)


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


def playlist(songs=80_000, choices=10, discount=0.9, seed=0) -> Problem:
    """Suggest the next song to a listener who may skip or stop: a few hits are hubs."""
    rng = np.random.default_rng(seed)
    here = np.repeat(np.arange(songs), choices)
    hits = (songs ** rng.random((len(here), 3))).astype(int)
    related = np.clip(here + rng.integers(-300, 301, len(here)), 1, songs - 1)
    suggested = np.where(rng.random(len(here)) < 0.3, hits[:, 0], related)
    liked = rng.beta(3, 2, songs)[suggested] * rng.uniform(0.7, 1, len(here))
    targets = np.column_stack([suggested, hits[:, 1:], 0 * here]) * (here > 0)[:, None]
    weights = np.column_stack([liked, np.outer(1 - liked, [0.4, 0.3, 0.3])])
    rewards = liked * rng.lognormal(0, 0.5, songs)[suggested] * (here > 0)
    return pack(targets, weights, rewards, [choices] * songs, discount)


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


def monetary(side=101, rates=21, discount=0.98) -> Problem:
    """Set an interest rate against inflation and slack: a noisy linear system, with a floor."""
    grid = np.linspace(-6, 6, side)
    axes = np.meshgrid(grid, grid, np.linspace(-3, 9, rates), indexing="ij")
    inflation, gap, rate = (axis.ravel() for axis in axes)
    shock = np.linspace(-2.4, 2.4, 7)
    prices = (0.95 * inflation + 0.15 * gap)[:, None] + 0.4 * shock
    output = (0.85 * gap - 0.2 * (rate - inflation))[:, None] + 0.6 * shock
    row, column = np.rint((np.clip([prices, output], -6, 6) + 6) / 12 * (side - 1)).astype(int)
    targets = (row[:, :, None] * side + column[:, None, :]).reshape(-1, 49)
    weights = np.outer(stats.norm.pdf(shock), stats.norm.pdf(shock)).ravel()
    rewards = -(inflation**2 + 0.5 * gap**2 + 0.1 * rate**2)
    return pack(targets, weights, rewards, [rates] * side**2, discount)


UNSEEN_FAMILIES: dict[str, Callable[[], Problem]] = {
    make.__name__: make
    for make in (parking, liquidation, mothball, hanoi, platelets, playlist, freshness, monetary)
}
