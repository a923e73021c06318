"""Looking after machines, forests and people."""

import numpy as np
from scipy import stats

from families.problem import Problem, between, pack, pack_ragged, ragged


def replacement(states=500_000, step=400, discount=0.9999) -> Problem:
    """Keep or replace a wearing engine: long cycles and a discount close to one."""
    wear = np.arange(states)
    start = np.stack([wear, np.zeros_like(wear)], axis=1).ravel()
    targets = np.minimum(start[:, None] + [0, step - 1, step, 2 * step + 1], states - 1)
    rewards = -start / states - np.tile([0, 100], states)
    return pack(targets, [0.35, 0.3, 0.3, 0.05], rewards, np.full(states, 2), discount)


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


def forest(ages=200_000, fire=0.001, discount=0.99) -> Problem:
    """Wait or cut a stand that may burn: a long, thin chain that keeps starting again."""
    age, cuts = np.repeat(np.arange(ages), 2), np.tile([False, True], ages)
    targets = np.column_stack([np.where(cuts, 0, np.minimum(age + 1, ages - 1)), 0 * age])
    return pack(targets, [1 - fire, fire], cuts * np.log1p(age) ** 3, [2] * ages, discount)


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


def epidemic(people=20_000, discount=0.95) -> Problem:
    """Choose a level of restriction against an infection: wide binomial rows."""
    contact = np.linspace(2.5, 0.6, 6)
    sick = np.repeat(np.arange(people + 1), len(contact))
    level = np.tile(np.arange(len(contact)), people + 1)
    risk = 1 - np.exp(-contact[level] * (sick + 1) / people)
    mean = np.rint((people - sick) * risk).astype(int)
    spread = np.sqrt((people - sick) * risk * (1 - risk)) + 0.3
    shift = np.rint(np.linspace(-3, 3, 41) * spread[:, None]).astype(int)
    weights = stats.norm.pdf(np.linspace(-3, 3, 41))
    targets = np.clip(mean[:, None] + shift, 0, people)
    rewards = -10 * sick / people - 0.12 * level**2
    return pack(targets, weights, rewards, np.full(people + 1, len(contact)), discount)


def flashcards(strengths=700, grades=46, gaps=16, discount=0.97) -> Problem:
    """Time the next review of a card until it is learnt: leaps forward, and long falls back."""
    strength, grade, gap = np.indices((strengths, grades, gaps)).reshape(3, -1)
    days = np.geomspace(0.5, 1000, strengths)[strength]
    hardness, recall = np.linspace(1, 10, grades)[grade], np.linspace(0.7, 0.97, gaps)[gap]
    gain = 4.5 * (11 - hardness) * days**-0.15 * np.expm1(1 - recall)
    lapsed = np.minimum(days, 1.5 * hardness**-0.2 * days**0.3 * np.exp(1 - recall))
    after = np.column_stack([lapsed, days[:, None] * (1 + gain[:, None] * [0.3, 1, 2])])
    rungs, by_rung = between(np.log(2 * after.ravel()) / np.log(2000) * (strengths - 1), strengths)
    graded = np.clip(grade[:, None] + [8, 4, 0, -4], 0, grades - 1).repeat(2, axis=1)
    targets = rungs.reshape(-1, 8) * grades + graded
    answers = np.column_stack([1 - recall, np.outer(recall, [0.15, 0.75, 0.1])])
    learnt = strength == strengths - 1
    targets[learnt] = (strength * grades + grade)[learnt, None]
    weights = by_rung.reshape(-1, 8) * answers.repeat(2, axis=1)
    rewards = np.where(learnt, 0, -1 - 3 * (1 - recall))
    return pack(targets, weights, rewards, [gaps] * (strengths * grades), discount)


def turbine(grades=10, discount=0.996) -> Problem:
    """Renew any of four wearing parts when the sea lets a boat out: 16 actions, or only one."""
    shape, subsets = (grades,) * 4, np.indices((2,) * 4).reshape(4, -1).T
    counts = np.tile([16, 1], grades**4)
    condition, rough = np.divmod(np.repeat(np.arange(len(counts)), counts), 2)
    renewed = subsets[np.concatenate([np.arange(n) for n in counts])]
    wear = np.column_stack(np.unravel_index(condition, shape)) * (1 - renewed)
    worsens = np.array([0.04, 0.07, 0.1, 0.15]) * (1 + wear / grades + 0.6 * rough[:, None])
    chance = np.where(subsets, worsens[:, None], 1 - worsens[:, None]).prod(axis=2)
    worn = np.minimum(wear[:, None] + subsets, grades - 1) @ grades ** np.arange(3, -1, -1)
    targets = (2 * worn[:, :, None] + [0, 1]).reshape(-1, 32)
    sea = np.array([[0.8, 0.2], [0.3, 0.7]])[rough]
    weights = (chance[:, :, None] * sea[:, None]).reshape(-1, 32)
    output = (wear.max(axis=1) < grades - 1) * (1 + 0.4 * rough - 0.01 * wear.sum(axis=1))
    rewards = output - renewed @ [4, 2.5, 1.5, 1] - 3 * renewed.any(axis=1)
    return pack(targets, weights, rewards, counts, discount)


def transplant(scores=60, ranks=30, organs=12, discount=0.9985) -> Problem:
    """Take an offered liver or wait while health fails: a stopping problem with long rows."""
    shape, gone = (scores, ranks, organs + 1), scores * ranks * (organs + 1)
    score, rank, organ = np.indices(shape).reshape(3, -1)
    ill, change = score / scores, np.arange(-2, 5)
    sicker = np.clip(score[:, None] + change, 0, scores - 1)
    nearer = np.maximum(rank[:, None] - [0, 1], 0)
    waiting = (sicker[:, :, None] * ranks + nearer[:, None]).reshape(gone, -1)
    following = (waiting[:, :, None] * (organs + 1) + np.arange(organs + 1)).reshape(gone, -1)
    offered = (0.05 + 0.5 * ill) * np.exp(-rank / 10)
    offers = np.column_stack([1 - offered, np.outer(offered, np.full(organs, 1 / organs))])
    course = np.outer([0.04, 0.14, 0.58, 0.15, 0.05, 0.03, 0.01], [0.85, 0.15]).ravel()
    dies = 0.0005 * np.exp(5.5 * ill)
    lives = (course[:, None] * offers[:, None]).reshape(gone, -1) * (1 - dies)[:, None]
    counts = np.append(1 + (organ > 0), 1)
    waits = (np.cumsum(counts) - counts)[:-1]
    targets = np.full((counts.sum(), following.shape[1] + 1), gone, np.int32)
    weights, rewards = np.zeros(targets.shape), np.zeros(len(targets))
    targets[waits, :-1], weights[:, -1] = following, 1
    weights[waits] = np.column_stack([lives, dies])
    rewards[waits + 1] = (organ > 0) * (3 + 5 * organ / organs) * (1 - 0.4 * ill)
    rewards[waits] = (0.9 - 0.5 * ill) / 52
    return pack(targets, weights, rewards, counts, discount)


def insulin(sugars=110, depots=24, meals=12, doses=6, discount=0.98) -> Problem:
    """Dose insulin that acts late against meals that come unannounced: three coupled stores."""
    shape = (sugars, depots, meals)
    sugar, depot, gut, dose = np.indices((*shape, doses)).reshape(4, -1)
    drift = 0.03 * (0.6 * sugars - sugar) + 1.4 * gut - 0.55 * depot
    blood, blood_share = between(sugar + drift, sugars)
    active, active_share = between(0.82 * depot + dose, depots)
    rest, rest_share = between(0.7 * gut, meals)
    food = np.column_stack([rest, np.minimum(gut + 3, meals - 1), np.minimum(gut + 8, meals - 1)])
    food_share = np.column_stack([0.91 * rest_share, np.tile([0.05, 0.04], (len(gut), 1))])
    targets = (blood[:, :, None] * depots + active[:, None])[..., None] * meals
    targets = (targets + food[:, None, None]).reshape(-1, 16)
    weights = np.einsum("pi,pj,pk->pijk", blood_share, active_share, food_share).reshape(-1, 16)
    glucose = 40 + 330 * sugar / sugars
    costs = np.log(glucose / 110) ** 2 + 2 * (glucose < 70) + 0.01 * dose
    return pack(targets, weights, -costs, [doses] * np.prod(shape), discount)


def weeds(reaches=9, discount=0.9, seed=0) -> Problem:
    """Clear or replant one reach of a river as a weed spreads downstream: three states a reach."""
    rng = np.random.default_rng(seed)
    worth = 3 ** np.arange(reaches)
    cover = np.arange(3**reaches)[:, None] // worth % 3  # bare, native or invaded
    here, choice = np.nonzero(np.column_stack([np.ones(len(cover), bool), cover != 1]))
    treated = np.arange(1, reaches + 1) == choice[:, None]
    cover = np.where(treated, np.where(cover[here] == 2, 0, 1), cover[here])
    invaded = cover == 2
    flows = np.arange(reaches) == (np.arange(reaches)[:, None] - 1) // 2
    seeds = 0.05 + invaded @ (1.0 * flows + 0.2 * flows.T)
    invade = seeds * np.where(cover == 0, 1, 0.25) * ~invaded
    other = np.array([0.3, 0.08, 0.03])[cover]
    rates = np.column_stack([invade, other])
    weights = np.column_stack([rates, 2.5 * reaches - rates.sum(axis=1)])
    jumps = [(2 - cover) * worth, ((cover == 0) - cover) * worth, np.zeros(len(cover), int)]
    targets = (cover @ worth)[:, None] + np.column_stack(jumps)
    value = rng.dirichlet(np.full(reaches, 4))
    costs = 2 * invaded @ value + 0.5 * (cover == 0) @ value + 0.6 * (choice > 0)
    return pack(targets, weights, -costs, np.bincount(here), discount)


def trial(patients=60, discount=0.97) -> Problem:
    """Give each patient one of two drugs while learning which works: four counts that only rise."""
    shape = (patients + 1,) * 4
    tallies = np.column_stack(np.nonzero(sum(np.indices(shape, np.int16, sparse=True)) <= patients))
    codes, stride = np.ravel_multi_index(tallies.T, shape), (patients + 1) ** np.arange(3, -1, -1)
    enrolling = tallies.sum(axis=1) < patients  # afterwards nothing more is learnt
    targets = np.searchsorted(codes, codes[:, None] + enrolling[:, None] * stride).reshape(-1, 2)
    beliefs = (tallies + np.array([3, 3, 1, 1])).reshape(-1, 2)
    cures = beliefs[:, 0] / beliefs.sum(axis=1)
    return pack(targets, beliefs, cures, np.full(len(codes), 2), discount)


def dairy(lactations=10, months=20, classes=31, discount=0.993) -> Problem:
    """Keep, breed or cull a cow each month: cycles of calving, and a heifer drawn afresh."""
    parity, month, carried, grade = np.indices((lactations, months, 9, classes)).reshape(4, -1)
    possible = (carried == 0) | ((month - carried >= 2) & (month - carried <= months - 9))
    number = (np.cumsum(possible) - 1).reshape(lactations, months, 9, classes)
    kept = np.where(carried == 8, parity < lactations - 1, month < months - 1)
    fertile = (carried == 0) & (month >= 2) & (month <= months - 10)
    here, choice = np.nonzero(np.column_stack([possible, possible & kept, fertile]))
    parity, month, carried, grade = (x[here, None] for x in (parity, month, carried, grade))
    culled, bred, calves = choice[:, None] == 0, choice[:, None] == 2, carried == 8
    step, conceives = np.tile(np.arange(-2, 3), 2), np.repeat([0, 1], 5)
    carrying = np.where(carried > 0, carried + 1, bred * conceives) * ~calves
    after = (parity + calves, (month + 1) * ~calves, carrying, grade + step)
    older = number.take(np.ravel_multi_index(after, number.shape, mode="clip"))
    merit, takes = grade / (classes - 1) - 0.5, 0.42 - 0.015 * parity
    course = stats.norm.pdf(step, -0.8 * merit) * np.where(conceives, takes, 1 - takes)
    leaves = np.where(culled, 1, 0.008 + 0.003 * parity)
    heifer = stats.binom.pmf(np.arange(classes), classes - 1, 0.5)
    targets = np.hstack([older, np.tile(number[0, 0, 0], (len(here), 1))])
    weights = np.hstack(
        [course / course.sum(axis=1, keepdims=True) * (1 - leaves), leaves * heifer]
    )
    curve = (month + 1) ** 0.3 * np.exp(-0.11 * month) * (1.2 - 0.2 * 0.4**parity - 0.01 * parity)
    milk = 3.5 * (1 + merit) * curve * (carried < 7)
    rewards = milk - 1.3 - 0.25 * bred + 2 * calves * ~culled - leaves * (14 - 6 * culled)
    return pack(targets, weights, rewards, np.bincount(number.take(here)), discount)


def inspection(points=12_000, shift=0.004, discount=0.9995) -> Problem:
    """Sample a line's output or stop to reset it: the state is a belief that it has slipped."""
    sizes, reach = np.array([0, 5, 10, 20, 35, 50, 75, 0]), 7
    point, choice = np.indices((points, len(sizes))).reshape(2, -1)
    resets = choice == len(sizes) - 1
    slipped = stats.logistic.cdf(np.linspace(-reach, reach, points))[point]
    prior = shift + (1 - shift) * slipped * ~resets
    pair, defects = ragged(np.minimum(sizes, 20)[choice] + 1)
    good = (1 - prior[pair]) * stats.binom.pmf(defects, sizes[choice[pair]], 0.02)
    bad = prior[pair] * stats.binom.pmf(defects, sizes[choice[pair]], 0.1)
    targets, shares = between((np.log(bad / good) / reach + 1) * (points - 1) / 2, points)
    weights = (shares * (good + bad)[:, None]).ravel()
    costs = 4 * prior + 0.02 * (sizes > 0)[choice] + 0.004 * sizes[choice] + 12 * resets
    counts = [len(sizes)] * points
    return pack_ragged(pair.repeat(2), targets.ravel(), weights, -costs, counts, discount)
