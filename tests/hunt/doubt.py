"""Small models with uncertain chances, against all policies and all of nature's corners."""

import math
from fractions import Fraction as F
from itertools import permutations, product

import numpy as np
import scipy.sparse as sp
from exact import solve_linear

import markovkit as mk
from hunt.checks import totals

GOAL, TRAP = 0, 1


def draw(rng):
    """Rows of (chance, next state, reward) by state and action. Zeros and ties are common."""
    count, is_dyadic = rng.choice([3, 4, 5, 5]), rng.random() < 0.7
    amounts = rng.choice([[0, 0, 1], [0, 1, 2, 5], [1], [0.1, 3.7, 1e3], [-1, 0, 0.5, 2]])
    by_outcome, rows = rng.random() < 0.5, {}
    for state, action in product(range(2, count), range(2)):
        if action and rng.random() < 0.3:
            continue
        targets = rng.sample(range(count), rng.choice([1, 2, 2, 3]))
        cuts = sorted(rng.sample(range(1, 8), len(targets) - 1))
        weights = np.diff([0, *cuts, 8]) / 8
        if not is_dyadic:
            weights = np.array([rng.choice([1, 1, rng.random(), 1e-4, 1e-9]) for _ in targets])
        paid = [rng.choice(amounts) for _ in targets]
        paid = paid if by_outcome else paid[:1] * len(targets)
        rows[state, action] = list(zip(weights / weights.sum(), targets, paid, strict=True))
    return count, rows, is_dyadic


def corners(lower, upper):
    found = set()
    for order in permutations(range(len(lower))):
        row, spare = list(lower), 1 - sum(lower)
        for at in order:
            row[at] += (taken := min(spare, upper[at] - lower[at]))
            spare -= taken
        found.add(tuple(row))
    return found


def ball_corners(chances, moved):
    found = set()
    for *order, gaining in permutations(range(len(chances))):
        row, left = list(chances), moved
        for at in order:
            taken = min(left, row[at])
            row[at], row[gaining], left = row[at] - taken, row[gaining] + taken, left - taken
        found.add(tuple(row))
    return found


def draw_sets(rng, model, rows, is_dyadic):
    """The keywords of Uncertainty, and each pair's corners."""
    form = rng.choice(["relative", "absolute", "total_variation", *["lower"] * is_dyadic])
    size = rng.choice([0, 0.125, 0.25, 0.5, 1] if is_dyadic else [0.1, 0.3, 1e-3])
    lower, upper = (sp.lil_array(model.to_arrays()[0].shape) for _ in "lu")
    _, _, states, actions = model.to_arrays()
    sets, x = {}, F(size)
    for key, row in rows.items():
        total = sum(F(chance) for chance, _, _ in row)
        chances = [F(chance) / total for chance, _, _ in row]
        if form == "total_variation":
            sets[key] = ball_corners(chances, x)
            continue
        widths = [x * p if form == "relative" else x for p in chances]
        if form == "lower":
            widths = [F(rng.choice([0, 1, 2, 8]), 8) for _ in row]
        least = [max(p - width, 0) for p, width in zip(chances, widths, strict=True)]
        most = [min(p + width, 1) for p, width in zip(chances, widths, strict=True)]
        sets[key] = corners(least, most)
        pair = np.flatnonzero((states == key[0]) & (actions == key[1]))[0]
        for (_, target, _), low, high in zip(row, least, most, strict=True):
            lower[pair, target], upper[pair, target] = float(low), float(high)
    return {"lower": lower, "upper": upper} if form == "lower" else {form: size}, sets


def mixed(count, rows, weights, picked):
    """The mean reward and the chances of each live state."""
    chain = {}
    for state in range(2, count):
        earned, moves = F(0), [F(0)] * count
        for key in (key for key in weights if key[0] == state):
            for chance, (_, target, paid) in zip(picked[key], rows[key], strict=True):
                earned += weights[key] * chance * F(paid)
                moves[target] += weights[key] * chance
        chain[state] = earned, moves
    return chain


def chain_value(count, chain, kind, discount):
    def can_reach(targets):
        for _ in range(count):
            targets = targets | {s for s in chain if any(chain[s][1][t] for t in targets)}
        return targets

    values, live = [F(0)] * count, sorted(chain)
    if kind != "discounted":
        hopeless = set(range(count)) - can_reach({GOAL})
        fixed = hopeless if kind == "reach" else can_reach(hopeless)
        live = [state for state in live if state not in fixed]
        values = [math.inf if kind == "cost" and s in fixed else F(0) for s in range(count)]
        values[GOAL] = F(kind == "reach")
    matrix = [[(s == t) - discount * chain[s][1][t] for t in live] for s in live]
    right = [chain[s][1][GOAL] if kind == "reach" else chain[s][0] for s in live]
    for state, value in zip(live, solve_linear(matrix, right), strict=True):
        values[state] = value
    return values


def against_nature(count, rows, sets, weights, kind, discount, pick):
    replies = (dict(zip(weights, x, strict=True)) for x in product(*map(sets.get, weights)))
    values = (chain_value(count, mixed(count, rows, weights, x), kind, discount) for x in replies)
    return list(map(pick, zip(*values, strict=True)))


def by_induction(count, rows, sets, rules, kind, discount, picks):
    """`rules` are each step's weights of the pairs, or None for the best."""
    values = [F(kind == "reach" and state == GOAL) for state in range(count)]
    for weights in reversed(rules):
        gains = {
            key: [F(paid) * (kind != "reach") + discount * values[to] for _, to, paid in row]
            for key, row in rows.items()
        }
        q = {key: picks[1](np.dot(row, gains[key]) for row in sets[key]) for key in rows}
        for state in range(2, count):
            own = [key for key in weights or rows if key[0] == state]
            mean = weights and sum(weights[key] * q[key] for key in own)
            values[state] = picks[0](map(q.get, own)) if weights is None else mean
    return values


def weights_of(policy, count):
    found = {}
    for state in range(2, count):
        shares = {action: F(share) for action, share in policy.probabilities(state).items()}
        found |= {(state, action): x / sum(shares.values()) for action, x in shares.items()}
    return found


def doubt_case(rng, describe):
    count, rows, is_dyadic = draw(rng)
    model = mk.MDP.from_function(
        list(range(count)),
        lambda state: [action for at, action in rows if at == state],
        lambda state, action: rows[state, action],
        terminal=[GOAL, TRAP],
    ).replace(start=2)
    keywords, sets = draw_sets(rng, model, rows, is_dyadic)
    kind = rng.choice(["discounted", "reach", "reach", "cost", "cost"])
    steps = rng.choice([None, None, None, 1, 6]) if kind != "cost" else None
    discount = rng.choice([0.5, 0.9, 0.999]) if kind == "discounted" else 1
    objective = {
        "discounted": mk.Horizon(steps, discount) if steps else mk.Discounted(min(discount, 0.999)),
        "reach": mk.Reach(GOAL, within=steps),
        "cost": mk.CostToReach(GOAL),
    }[kind]
    minimize, optimistic = rng.random() < 0.5, rng.random() < 0.4
    picks = min if minimize else max, min if minimize == optimistic else max
    options = {"minimize": minimize}
    options["uncertainty"] = mk.Uncertainty(**keywords, optimistic=optimistic)
    given = "uniform" if count < 5 and rng.random() < 0.3 else None
    describe([objective], options, given or "solve")
    try:
        if given:
            solution = mk.evaluate(model, given, objective, **options)
        else:
            solution = mk.solve(model, objective, **options)
    except mk.NotConverged as error:  # values that cancel to 0 have no digits to give
        if not np.abs([(solution := error.solution).lower, solution.upper]).max() < 1e-9:
            raise
    except mk.ModelError as error:
        has_refunds = min(paid for row in rows.values() for _, _, paid in row) < 0
        if not (has_refunds and "negative cost" in str(error)):
            raise
        totals["refused"] += 1
        return
    terms = count, rows, sets
    if steps:
        rules = [weights_of(solution.policy.at(step), count) for step in range(steps)]
        earned = by_induction(*terms, rules, kind, F(discount), picks)
        best = by_induction(*terms, [None] * steps, kind, F(discount), picks)
    else:
        asked = kind, F(discount), picks[1]
        earned = against_nature(*terms, weights_of(solution.policy, count), *asked)
        every = product(*([key for key in rows if key[0] == state] for state in range(2, count)))
        values = (against_nature(*terms, dict.fromkeys(keys, 1), *asked) for keys in every)
        best = list(map(picks[0], zip(*values, strict=True)))
    for name, truth in {"earned": earned, "best": earned if given else best}.items():
        for low, value, high in zip(solution.lower, truth, solution.upper, strict=True):
            assert float(low) <= value <= float(high), (name, low, float(value), high)
    again = mk.evaluate(solution.nature, solution.policy, objective, minimize=minimize)
    scale = np.abs(solution.values[np.isfinite(solution.values)]).max()
    np.testing.assert_allclose(again.values, solution.values, rtol=1e-4, atol=1e-7 * scale + 1e-12)
    totals["checked"] += 1
