"""Saving, investing, betting and policy."""

import numpy as np
from scipy import stats

from families.problem import Problem, between, pack, pack_ragged


def savings(assets=800, incomes=7, interest=0.015, discount=0.98) -> Problem:
    """A household picks next period's assets under a persistent income shock."""
    grid = np.linspace(0, 1, assets) ** 2 * 40
    level = np.linspace(-0.8, 0.8, incomes)
    shock = stats.norm.pdf(level[None, :], 0.9 * level[:, None], 0.25)
    cash = ((1 + interest) * grid[:, None] + np.exp(level)).ravel()
    counts = np.searchsorted(grid, cash - 0.01)
    state = np.repeat(np.arange(len(cash)), counts)
    kept = np.concatenate([np.arange(n) for n in counts])
    targets = kept[:, None] * incomes + np.arange(incomes)
    return pack(targets, shock[state % incomes], np.log(cash[state] - grid[kept]), counts, discount)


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


def dividends(reserves=40_000, discount=0.9995) -> Problem:
    """An insurer pays out its surplus or keeps it against ruin: a long, thin chain."""
    surplus = np.repeat(np.arange(reserves), 5)
    paid = np.minimum(np.tile([0, 1, 2, 4, 8], reserves), surplus)
    targets = np.clip((surplus - paid)[:, None] + [2, 1, -2, -7], 0, reserves - 1)
    targets[surplus == 0] = 0
    return pack(targets, [0.5, 0.25, 0.17, 0.08], np.log1p(paid), [5] * reserves, discount)


def mothball(prices=30_000, discount=0.9995) -> Problem:
    """Close, idle or run a mine as its price wanders: a long chain, three states wide."""
    tick, was, now = np.indices((prices, 3, 3)).reshape(3, -1)
    level = np.linspace(-1, 1, prices)[tick]
    targets = np.clip(tick[:, None] + [-3, -1, 1, 3], 0, prices - 1) * 3 + now[:, None]
    weights = 0.25 + level[:, None] * [0.02, 0.01, -0.01, -0.02]
    switching = np.array([[0, 250, 300], [20, 0, 30], [40, 10, 0]])
    rewards = np.choose(now, [0, -0.02, np.exp(level) - 1]) - switching[was, now]
    return pack(targets, weights, rewards, [3] * (3 * prices), discount)


def liquidation(shares=800, prices=25, largest=120, discount=0.997) -> Problem:
    """Sell a holding in lots that depress the price: many actions, two successors."""
    counts = np.minimum(np.arange(shares).repeat(prices), largest) + 1
    held, tick = np.divmod(np.repeat(np.arange(shares * prices), counts), prices)
    lot = np.concatenate([np.arange(n) for n in counts])
    rises = 0.7 - 0.4 * tick / (prices - 1) - 0.25 * lot / largest
    targets = (held - lot)[:, None] * prices + np.clip(tick[:, None] + [1, -1], 0, prices - 1)
    rewards = lot * (np.linspace(0.7, 1.3, prices)[tick] - 0.002 * lot)
    return pack(targets, np.column_stack([rises, 1 - rises]), rewards, counts, discount)


def gambler(goal=3000, heads=0.45, discount=0.995) -> Problem:
    """Stake any part of the capital on a coin: hundreds of actions, two successors."""
    counts = np.maximum(np.minimum(np.arange(goal + 1), np.arange(goal, -1, -1)), 1)
    capital = np.repeat(np.arange(goal + 1), counts)
    stake = np.concatenate([np.arange(1, n + 1) for n in counts]) * (capital % goal > 0)
    targets = np.column_stack([capital + stake, capital - stake])
    rewards = heads * ((capital + stake == goal) & (stake > 0))
    return pack(targets, [heads, 1 - heads], rewards, counts, discount)


def sovereign(debts=300, incomes=21, steps=41, discount=0.953) -> Problem:
    """Roll a nation's debt over or default and wait to be let back: 42 actions, rows of 21."""
    level, states = np.linspace(-0.2, 0.2, incomes), debts * incomes
    shock = stats.norm.pdf(level, 0.9 * level[:, None], 0.04)
    owed, income, choice = np.indices((debts, incomes, steps + 1)).reshape(3, -1)
    defaults, issued = choice == steps, np.clip(owed + choice - steps // 2, 0, debts - 1)
    price = stats.logistic.cdf(7 - 10 * issued / debts + 12 * level[income]) / 1.017
    spent = np.exp(level[income]) + 0.6 * (price * issued - owed) / debts
    alone = np.minimum(np.exp(level), 0.93)
    following = np.append(np.where(defaults, debts, issued), np.full(incomes, debts))
    targets = np.outer(following, [incomes, 0] * incomes) + np.arange(incomes).repeat(2)
    forgiven = 0.1 * (following == debts)
    access = np.column_stack([1 - forgiven, forgiven])
    weights = shock[np.append(income, np.arange(incomes)), :, None] * access[:, None]
    rewards = -1 / np.append(np.where(defaults, alone[income], spent), alone)
    counts = [steps + 1] * states + [1] * incomes
    return pack(targets, weights.reshape(targets.shape), rewards, counts, discount)


def blockchain(longest=300, power=0.4, sway=0.5, discount=0.999) -> Problem:
    """Hide, match or publish mined blocks: two chains race, and fall back to a short fork."""
    shape = (longest, longest, 3)
    own, rival, fork, move = np.indices((*shape, 4)).reshape(4, -1)
    room = np.maximum(own, rival) < longest - 1
    level = (own >= rival) & (rival > 0)
    allowed = np.choose(move, [True, own > rival, room, room & level & (fork == 1)])
    racing = level & ((move == 3) | ((move == 2) & (fork == 2)))
    kept, behind = np.choose(move, [0, own - rival - 1, own, own]), rival * (move > 1)
    after = [(kept + 1, behind, 2 * racing), (kept, behind + 1, 1), (own - rival, 1, 1)]
    targets = np.column_stack([np.ravel_multi_index(x, shape, mode="clip") for x in after])
    swayed = sway * (1 - power) * racing
    weights = np.column_stack([np.full(len(own), power), 1 - power - swayed, swayed])
    rewards = 0.52 * ((move == 1) * (rival + 1) + swayed * rival) - 0.48 * (move == 0) * rival
    counts = allowed.reshape(-1, 4).sum(axis=1)
    return pack(targets[allowed], weights[allowed], rewards[allowed] / 50, counts, discount)


def habitat(sites=11, species=40, discount=0.9, seed=0) -> Problem:
    """Buy one wild site a year before builders take it: three fates each, and no way back."""
    rng = np.random.default_rng(seed)
    worth = 3 ** np.arange(sites)
    fate = np.arange(3**sites)[:, None] // worth % 3
    choices = np.column_stack([np.ones(len(fate), bool), fate == 0])
    here, choice = np.nonzero(choices)
    following = here + np.append(0, worth)[choice]
    threat = rng.uniform(0.02, 0.08, sites) * (1 + np.roll(fate == 2, 1, axis=1)) * (fate == 0)
    lost = np.column_stack([np.zeros(len(fate), int), 2 * worth * (fate == 0)])
    weights = np.column_stack([1 - threat.sum(axis=1), threat])[following]
    lives = 1.0 * (rng.random((sites, species)) < 0.18)
    saved = ((fate == 1) @ lives > 0).mean(axis=1)
    rewards = saved[following] - np.append(0, rng.uniform(0.3, 1.2, sites))[choice]
    targets = following[:, None] + lost[following]
    return pack(targets, weights, rewards, choices.sum(axis=1), discount)


def option(side=140, discount=0.9998) -> Problem:
    """Exercise a perpetual put on a basket of two shares: rows of 289 beside rows of one."""
    states = side * side
    a, b = np.divmod(np.arange(states), side)
    da, db = np.indices((17, 17)).reshape(2, -1) - 8
    shock = (1 + ((da - 0.02) ** 2 - 1.1 * da * db + db**2) / 8) ** -3.5
    held = np.clip(a[:, None] + da, 0, side - 1) * side + np.clip(b[:, None] + db, 0, side - 1)
    price = np.exp(np.linspace(-1.5, 1.5, side))
    payoff = np.maximum(1 - 0.6 * price[a] - 0.4 * price[b], 0)
    pair = np.concatenate(
        [2 * np.arange(states).repeat(289), 2 * np.arange(states) + 1, [2 * states]]
    )
    targets = np.append(held, np.full(states + 1, states))
    weights = np.append(np.tile(shock, states), np.ones(states + 1))
    rewards = np.append(np.column_stack([0 * payoff, payoff]), 0)
    return pack_ragged(pair, targets, weights, rewards, [2] * states + [1], discount)


def mortgage(rates=61, balances=60, discount=0.996) -> Problem:
    """Keep or refinance a loan as rates wander: the debt runs down until paid or the house sold."""
    shape = (balances, rates, rates)
    states = np.prod(shape)
    owed, locked, market, switch = np.indices((*shape, 2)).reshape(4, -1)
    locked = np.where(switch, market, locked)
    step = np.arange(-2, 3)
    moves = stats.norm.pdf(step, 0.015 * (rates // 2 - market[:, None]), 0.9)
    moves /= moves.sum(axis=1, keepdims=True)
    debt = owed[:, None] - np.repeat([0, 1], 5)
    after = (debt, locked[:, None], market[:, None] + np.tile(step, 2))
    targets = np.where(debt < 0, states, np.ravel_multi_index(after, shape, mode="clip"))
    targets = np.column_stack([targets, np.full(len(owed), states)])
    weights = np.column_stack([0.83 * moves, 0.165 * moves, np.full(len(owed), 0.005)])
    costs = (owed + 1) / balances * (0.2 + 0.6 * locked / rates + switch) + 0.8 * switch
    targets, weights = np.vstack([targets, [states] * 11]), np.vstack([weights, np.ones(11)])
    return pack(targets, weights, np.append(-costs, 0), [2] * states + [1], discount)


def climate(carbons=150, degrees=60, efforts=11, discount=0.985) -> Problem:
    """Abate emissions before the climate tips: slow drift in two dimensions, three one-way eras."""
    era, carbon, heat, effort = np.indices((3, carbons, degrees, efforts)).reshape(4, -1)
    cut, warming = effort / (efforts - 1), 6 * heat / degrees
    stock, stock_share = between(0.997 * carbon + 1.6 * (1 - cut) + 0.15 * era, carbons)
    settled = 0.75 * degrees * np.log2(1 + carbon / carbons) + 4 * era
    warm, warm_share = between(heat + 0.06 * (settled - heat), degrees)
    tips = 0.004 * np.maximum(warming - 1, 0) * (era < 2)
    eras, era_share = np.minimum(era[:, None] + [0, 1], 2), np.column_stack([1 - tips, tips])
    targets = (eras[:, :, None] * carbons + stock[:, None])[..., None] * degrees
    targets = (targets + warm[:, None, None]).reshape(-1, 8)
    weights = np.einsum("pi,pj,pk->pijk", era_share, stock_share, warm_share).reshape(-1, 8)
    rewards = 1 - 0.02 * warming**2 - 0.15 * era - 0.35 * cut**2.6
    return pack(targets, weights, rewards, [efforts] * (3 * carbons * degrees), discount)


def cricket(balls=120, wickets=10, runs=200, discount=0.9995) -> Problem:
    """Block, push or slog in a run chase: the balls run out, and the match is won or lost."""
    shape = (balls, wickets, runs)
    states = np.prod(shape)
    ball, spare, needed, style = np.indices((*shape, 3), dtype=np.int32).reshape(4, -1)
    ball = ball[:, None] - [1, 1, 1, 1, 1, 1, 0]
    spare = spare[:, None] - [0, 0, 0, 0, 0, 1, 0]
    needed = needed[:, None] - [0, 1, 2, 4, 6, 0, 1]
    odds = [[50, 36, 5, 4, 0, 1.5, 3], [32, 38, 9, 11, 3, 4, 3], [27, 22, 8, 17, 12, 11, 3]]
    weights = np.array(odds)[style]
    weights[:, 5] *= 1 + 1.5 * (1 - spare[:, 0] / (wickets - 1)) ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    targets = np.ravel_multi_index((ball, spare, needed), shape, mode="clip")
    targets[(ball < 0) | (spare < 0) | (needed < 0)] = states
    rewards = np.append((weights * (needed < 0)).sum(axis=1), 0)
    targets, weights = np.vstack([targets, [states] * 7]), np.vstack([weights, np.ones(7)])
    return pack(targets, weights, rewards, [3] * states + [1], discount)


def portfolio(side=41, largest=6, discount=0.999) -> Problem:
    """Rebalance two drifting holdings at a fixed and a proportional fee: up to 169 trades."""
    held = np.indices((side, side)).reshape(2, -1).T
    trades = np.indices((2 * largest + 1,) * 2).reshape(2, -1).T - largest
    here, trade = np.nonzero((abs(held[:, None] + trades - side // 2) <= side // 2).all(axis=2))
    after = (held[here] + trades[trade]) @ [side, 1]
    share = 0.2 + 0.2 * held / (side - 1)
    spread = share * (1 - share) * [0.025, 0.018] * (side - 1) / 0.2
    steps = np.indices((5, 5)).reshape(2, -1).T - 2
    x, y = ((steps - [0.05, 0.02]) / spread[:, None]).transpose(2, 0, 1)
    weights = np.exp(-(x**2 + 0.6 * x * y + y**2) / 1.82)
    drifted = np.clip(held[:, None] + steps, 0, side - 1) @ [side, 1]
    gap = share - [0.32, 0.28]
    risk = 300 * ((gap @ [[1, 0.3], [0.3, 0.55]]) * gap).sum(axis=1)
    fees = abs(trades) @ [0.1, 0.06] + 0.15 * (trades != 0).sum(axis=1)
    costs = risk[after] + fees[trade]
    return pack(drifted[after], weights[after], -costs, np.bincount(here), discount)


def darts(start=1001, scatter=28.0, discount=0.985) -> Problem:
    """Aim at one of 181 spots to count down and end on a double: one dimension, long leaps."""
    sectors = np.array([20, 1, 18, 4, 13, 6, 10, 15, 2, 17, 3, 19, 7, 16, 8, 11, 14, 9, 12, 5])
    turns = np.exp(2j * np.pi * np.arange(20) / 20)
    aims = np.append(0, np.outer([25, 50, 75, 90, 103, 120, 140, 166, 180], turns))
    error = scatter * stats.norm.ppf((np.arange(40) + 0.5) / 40)
    lands = aims[:, None] + (error[:, None] + 1j * error).ravel()
    ring = np.searchsorted([6.35, 15.9, 99, 107, 162, 170], abs(lands))
    sector = sectors[np.rint(np.angle(lands) * 10 / np.pi).astype(int) % 20]
    points = np.where(ring < 2, 25, sector) * np.array([2, 1, 1, 3, 1, 2, 0])[ring]
    beds = 2 * points + np.isin(ring, [0, 5])
    hits = np.array([np.bincount(row, minlength=122) for row in beds])
    aim, bed = np.nonzero(hits)
    score = np.arange(start + 1)[:, None]
    left = score - bed // 2
    targets = np.where((left > 1) | ((left == 0) & (bed % 2 == 1)), left, score)
    targets[:2] = 0
    pair, weights = (score * len(aims) + aim).ravel(), np.tile(hits[aim, bed], start + 1)
    rewards = np.repeat(-1.0 * (score > 1), len(aims))
    return pack_ragged(pair, targets.ravel(), weights, rewards, [len(aims)] * len(score), discount)
