"""Prices, bids and recommendations."""

import numpy as np
from scipy import stats

from families.problem import Problem, pack, pack_ragged, ragged


def pricing(stock=5000, prices=200, discount=0.999) -> Problem:
    """Price the next unit, which sells or does not: many actions, two successors."""
    left = np.repeat(np.arange(stock + 1), prices)
    price = np.tile(np.linspace(0.5, 10, prices), stock + 1)
    sale = np.where(left > 0, np.exp(-price / 3), 0.05)
    targets = np.column_stack([np.where(left > 0, left - 1, stock), left])
    rewards = np.where(left > 0, sale * price, 0) - 0.0002 * left
    weights = np.column_stack([sale, 1 - sale])
    return pack(targets, weights, rewards, [prices] * (stock + 1), discount)


def airline(days=1000, seats=150, fares=8, discount=0.999) -> Problem:
    """Price seats until departure: time is part of the state, so nothing recurs."""
    states = days * seats
    day, left = np.divmod(np.repeat(np.arange(states), fares), seats)
    fare = np.tile(np.linspace(1, 5, fares), states)
    sale = 0.8 * np.exp(-fare / (1.5 + day / days)) * (left > 0) * (day < days - 1)
    following = np.minimum(day + 1, days - 1) * seats + left
    targets = np.column_stack([following - (left > 0), following])
    return pack(targets, np.column_stack([sale, 1 - sale]), sale * fare, [fares] * states, discount)


def bidding(purse=8000, bids=250, allowance=20, discount=0.99) -> Problem:
    """Bid for adverts out of a budget that trickles back: many actions, two successors."""
    counts = np.minimum(np.arange(purse) + 1, bids)
    budget = np.repeat(np.arange(purse), counts)
    bid = np.concatenate([np.arange(n) for n in counts])
    wins = bid**2 / (bid**2 + 90.0**2)
    targets = np.minimum(np.column_stack([budget - bid, budget]) + allowance, purse - 1)
    return pack(targets, np.column_stack([wins, 1 - wins]), wins, counts, discount)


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


def quotes(limit=100, signals=15, depths=8, discount=0.9995) -> Problem:
    """A dealer sets a bid and an ask as order flow shifts: 64 actions on a small, slow grid."""
    side = 2 * limit + 1
    held, signal, bid, ask = np.indices((side, signals, depths, depths)).reshape(4, -1)
    flow = np.linspace(-1, 1, signals)[signal]
    buys = 0.3 * np.exp(-0.4 * bid - 0.5 * flow) * (held < side - 1)
    sells = 0.3 * np.exp(-0.4 * ask + 0.5 * flow) * (held > 0)
    stock = np.clip(held[:, None] + [1, -1, 0], 0, side - 1)
    shifted = np.clip(signal[:, None] + [1, -1, 0], 0, signals - 1)
    targets = (stock[:, :, None] * signals + shifted[:, None]).reshape(-1, 9)
    trades = np.column_stack([buys, sells, 1 - buys - sells])
    shifts = [0.15, 0.15, 0.7] + flow[:, None] * [-0.05, 0.05, 0]
    weights = (trades[:, :, None] * shifts[:, None]).reshape(-1, 9)
    exposure = held / limit - 1
    rewards = buys * (bid + 0.5) + sells * (ask + 0.5) + 0.5 * flow * exposure - exposure**2
    return pack(targets, weights, rewards, [depths**2] * (side * signals), discount)


def links(pages=40_000, discount=0.9, seed=0) -> Problem:
    """Pick the link each page promotes: a power-law web, with hubs and three kinds of exit."""
    rng = np.random.default_rng(seed)
    degree = np.minimum(3 * rng.random(pages) ** -0.8 - 2, 299).astype(int)
    page, _ = ragged(degree)
    popular = rng.permutation(pages)[(pages * rng.random(len(page)) ** 5).astype(int)]
    local = page // 200 * 200 + rng.integers(200, size=len(page))
    link = np.where(rng.random(len(page)) < 0.75, local % pages, popular)
    link = np.where(rng.random(len(page)) < 0.01, pages + rng.integers(3, size=len(page)), link)
    link, degree = np.append(link, pages + np.arange(3)), np.append(degree, [1, 1, 1])
    counts = np.minimum(degree, 12)
    state, promoted = ragged(counts)
    pair, rank = ragged(degree[state])
    targets = link[(np.cumsum(degree) - degree)[state[pair]] + rank]
    weights = 1 / (1 + rank) + 2 * (rank == promoted[pair])
    worth = np.append(rng.exponential(0.4, pages), [0, 0.2, 1])
    return pack_ragged(pair, targets, weights, worth[state] - 0.01 * promoted, counts, discount)


def advertising(side=75, budgets=16, discount=0.94) -> Problem:
    """Buy goodwill against a rival who answers back: it fades, and a scandal can halve it."""
    own, rival, budget = np.indices((side, side, budgets)).reshape(3, -1)
    spend, share = budget / (budgets - 1), (own + 3) / (own + rival + 6)
    gain = np.arange(7)
    ours = stats.binom.pmf(gain, 6, 0.05 + 0.85 * np.sqrt(spend)[:, None])
    theirs = stats.binom.pmf(gain[:5], 4, (0.2 + 0.5 * share + 0.2 * spend)[:, None])
    fame = np.column_stack([np.rint(0.93 * own).astype(int)[:, None] + gain, own // 2])
    reply = np.rint(0.95 * rival).astype(int)[:, None] + gain[:5]
    after = (fame[:, :, None], reply[:, None])
    targets = np.ravel_multi_index(after, (side, side), mode="clip").reshape(-1, 40)
    ours = np.column_stack([0.98 * ours, np.full(len(own), 0.02)])
    weights = (ours[:, :, None] * theirs[:, None]).reshape(-1, 40)
    return pack(targets, weights, 2.5 * share - spend, [budgets] * side**2, discount)
