"""Models of up to seven states, with chances and rewards of every size."""

import math
from fractions import Fraction as F
from functools import partial

import numpy as np
from exact import exact_rows, under

import markovkit as mk
from hunt.checks import Failure, answer, require_accuracy, require_inside, totals
from hunt.truth import (
    INF,
    KINDS,
    Question,
    best_bias,
    best_value,
    by_powers,
    chain_bias,
    chain_value,
    stepwise,
    trouble,
)


def small_model(rng, is_mild=False):
    n, m = rng.choice([1, 2, 3, 3, 4, 4, 5, 5, 6, 7]), rng.choice([1, 2, 2, 3])
    chances = rng.choice(
        ["halves", "halves", "any", "any", "rare"] + ["tiny", "extreme"] * (not is_mild)
    )
    amounts = rng.choice(
        ["whole", "whole", "tenths", "any", "close"] + ["wide", "extreme"] * (not is_mild)
    )
    signs, zeros = rng.choice([[1], [-1], [1, -1], [1, -1, -1, -1]]), rng.choice([0, 0, 0.3, 0.7])
    unit = 1 if is_mild else rng.choice([1, 1, 1, 1, 1e-200, 1e-12, 1e9, 1e100])

    def weight():
        if chances in ("halves", "any") or rng.random() < 0.55:
            return rng.choice([1, 1, 2]) if chances == "halves" else rng.random() + 0.01
        return 10 ** -rng.uniform(
            1, {"rare": 3 if is_mild else 6, "tiny": 18, "extreme": 310}[chances]
        )

    def amount():
        size = {
            "whole": rng.randint(1, 3),
            "tenths": rng.randint(1, 9) / 10,
            "any": rng.random(),
            "close": 1 + rng.randint(0, 3) * 10.0 ** -rng.randint(5, 16),
            "wide": 10 ** rng.uniform(-12, 12),
            "extreme": 10 ** rng.uniform(-120, 120),
        }[amounts]
        return 0.0 if rng.random() < zeros else rng.choice(signs) * size * unit

    moves = np.zeros((n, m, n))
    for s, a in np.ndindex(n, m):
        if (draw := rng.random()) < 0.1:
            moves[s, a, s] = 1  # a trap, or a loop
        elif draw < 0.2 and a:
            moves[s, a] = moves[s, a - 1]  # a tie
        else:
            for t in rng.sample(range(n), min(n, rng.choice([1, 2, 2, 3, 4]))):
                moves[s, a, t] = weight()
            moves[s, a] /= moves[s, a].sum()
    shape = rng.choice([(n, m)] if is_mild else [(n,), (n, m), (n, m), (n, m, n)])
    rewards = np.array([amount() for _ in range(math.prod(shape))]).reshape(shape)
    allowed = np.ones((n, m), bool)
    while allowed.sum(1).prod() > 36:  # there are so many policies to try
        if allowed[s := rng.randrange(n)].sum() > 1:
            allowed[s, rng.randrange(m)] = False
    terminal = np.array([s > 0 and rng.random() < 0.22 for s in range(n)])
    start = np.array([rng.random() + 0.01 for _ in range(n)])
    return mk.MDP(moves, rewards, allowed=allowed, terminal=terminal, start=start / start.sum())


def random_question(rng, n, is_mild=False):
    kind, sign = rng.choice(KINDS), rng.choice([1, -1])
    goal = frozenset(rng.sample(range(n), min(n, rng.choice([1, 1, 2]))))
    avoid = frozenset(rng.sample(range(n), rng.choice([0, 1]))) - goal
    steps = rng.choice([3, 40, 150] if is_mild else [0, 1, 2, 3, 5, 9, 20])
    if kind == "discounted":
        odd = [0.0, 1e-300, 1e-9, 1 - 1e-9, 1 - 1e-12, 1 - 1e-13, 1 - 2.0**-53] * (not is_mild)
        return Question(kind, sign, rng.choice([0.5, 0.9, 0.99, 0.9999, 0.999999, *odd]))
    if kind == "horizon":
        final = [rng.choice([0, 1, -1]) * 10 ** rng.uniform(-3, 9) for _ in range(n)]
        discount = rng.choice([1, 1, 0.5] if is_mild else [1, 1, 1, 0.9, 0.0, 1e-9, 1 - 1e-9])
        return Question(kind, sign, discount, steps, rng.choice([None, final]))
    if kind in ("reach", "within"):
        return Question(kind, sign, 1, steps, None, goal, avoid)
    return Question(kind, sign, goal=goal if kind == "cost" else frozenset())


def random_options(rng, q, n, is_chain, is_large=False):
    options = {}
    if rng.random() < 0.3:
        options["rtol"] = rng.choice([0.5, 1e-2, 1e-9, 1e-10] + [1e-13, 1e-16] * (not is_large))
    if rng.random() < 0.05:
        options["atol"] = rng.choice([1e-3, 10.0] + [0.0] * (not is_large))
    if rng.random() < 0.2:
        options["seconds"] = rng.choice([0, 0.01, 0.05, 0.2] if is_large else [0, 1e-4, 5e-4, 2e-3])
    if q.kind in ("discounted", "total", "cost", "reach") and rng.random() < (
        0.1 if is_large else 0.35
    ):
        methods = ["value_iteration", "policy_iteration"] + ["direct"] * is_chain
        options["method"] = rng.choice(
            methods + ["linear_program"] * (q.kind == "discounted" and not is_large)
        )
        if options["method"] == "value_iteration" or is_large:
            options.setdefault("seconds", 0.5 if is_large else 0.03)
    if q.kind == "discounted" and rng.random() < 0.25:
        size = rng.choice([1, 1e3, 1e15, 1e240])
        options["warm_start"] = np.random.default_rng(rng.getrandbits(32)).normal(size=n) * size
    if is_large:
        options["threads"] = rng.choice([1, 2, 3])
    return options


def random_policy(rng, model, exact):
    weights = np.zeros((len(exact), len(model.actions)))
    is_random = rng.random() < 0.6
    for s, actions in enumerate(exact):
        if -1 not in actions:
            for a in actions if is_random else ():
                weights[s, a] = rng.choice([0, 1, 1, rng.random(), 1e-9, 1e-30])
            weights[s, rng.choice(list(actions))] = 1
            weights[s] /= weights[s].sum()
    return mk.Policy(model, weights)


def plateau_case(rng, describe):
    """Mostly free moves within two groups of states, which only rare ones leave."""
    n = rng.choice([3, 4, 5])
    moves, rewards = np.zeros((n + 2, 2, n + 2)), np.zeros((n + 2, 2))
    group, paid = [rng.random() < 0.3 for _ in range(n)], rng.choice([0, 0.2, 0.4])
    for s, a in np.ndindex(n, 2):
        for t in rng.choices([t for t in range(n) if group[t] == group[s]], k=2):
            moves[s, a, t] = rng.random() + 0.01
        rare = 10 ** -rng.uniform(0, 20)
        for t in rng.sample(range(n + 2), rng.choice([0, 1, 2, 3])):
            moves[s, a, t] += rare * rng.random()
        moves[s, a] /= moves[s, a].sum()
        rewards[s, a] = (rng.random() < paid) * rare * rng.choice([1, 1, -1])
    model = mk.MDP(moves, rewards, terminal=[n, n + 1], start=0)
    exact = exact_rows(model)
    choices = [list(actions.values()) for actions in exact]
    for kind in ("reach", "total"):
        q = Question(kind, rng.choice([1, -1]), goal=frozenset([n] * (kind == "reach")))
        options = {"rtol": rng.choice([1e-2, 1e-6, 1e-9]), "method": "policy_iteration"}
        describe(q, options, "solve")
        if not trouble(choices, q)[0]:
            solution = answer(partial(mk.solve, model, q.objective(n=n + 2)), q, options)
            check_values(rng, solution, exact, choices, q, options)


def small_case(rng, describe):
    model = small_model(rng)
    exact, n = exact_rows(model), len(model.states)
    for _ in range(3):
        q, policy = random_question(rng, n), None
        choices = [list(actions.values()) for actions in exact]
        if rng.random() < 0.35:
            policy = random_policy(rng, model, exact)
            choices = [[row] for row in under(exact, policy)]
        is_chain, is_limited = all(len(c) == 1 for c in choices), q.kind in ("horizon", "within")
        options = random_options(rng, q, n, is_chain)
        if is_limited and is_chain and rng.random() < 0.15:
            q = q._replace(steps=rng.choice([1000, 10**5, 10**6, 10**9]))
            options.setdefault("seconds", 0.1)
        describe(q, options, "evaluate" if policy else "solve")

        call = partial(mk.evaluate, model, policy) if policy else partial(mk.solve, model)
        try:
            solution = answer(partial(call, q.objective(n=n)), q, options)
        except mk.ModelError as error:
            pure = [list(actions.values()) for actions in exact]  # a mixture can cancel these
            stake = max(abs(reward) for rows in pure for reward, _ in rows)
            if not (trouble(choices, q, stake)[0] or (policy and trouble(pure, q)[0])):
                raise Failure("wrong_refusal", str(error)[:150]) from None
            totals["refused_as_documented"] += 1
            continue
        check_values(rng, solution, exact, choices, q, options)
        if q.kind == "average" and solution.converged and "seconds" not in options:
            check_bias(solution, exact, choices, q)


def check_values(rng, solution, exact, choices, q, options):
    model, is_limited = solution.model, q.kind in ("horizon", "within")
    is_chain, is_long = all(len(c) == 1 for c in choices), q.steps >= 1000
    bounds = solution.lower, solution.upper
    if is_long:
        truth = by_powers([c[0] for c in choices], q)
        require_inside("false_bound", truth, *bounds, slack=F(1, 10**400))
    elif is_limited:
        for first in (rng.randint(0, q.steps), 0):
            later, truth = solution.at(first), stepwise(lambda _: choices, q, first)
            require_inside("false_bound", truth, later.lower, later.upper)
        earned = stepwise(
            lambda t: choices if t is None else [[r] for r in under(exact, solution.policy.at(t))],
            q,
        )
        require_inside("false_policy", earned, *bounds)
    else:
        require_inside("false_bound", truth := best_value(choices, q), *bounds)
        require_inside("false_policy", chain_value(under(exact, solution.policy), q), *bounds)
        if q.kind == "cost" and not is_chain and trouble(choices, q)[1]:
            raise Failure("false_bound", "a cycle lowers the cost without end, but it answered")
    if not is_long and all(abs(v) < INF for v in truth):
        weights = [F(w) for w in model.start]
        mean = sum(w * v for w, v in zip(weights, truth, strict=True)) / sum(weights)
        require_inside("false_bound", [mean], [solution.start.lower], [solution.start.upper])
    parts = [*model.reward().parts().values(), q.final or [0]]
    require_accuracy(solution, options, max(np.abs(part).max(initial=0) for part in parts))


def check_bias(solution, exact, choices, q):
    """The bias is the policy's own, and no policy with the best gain has a better one."""
    if solution.notes:
        raise Failure("not_converged", solution.notes[0])
    own, best = chain_bias(under(exact, solution.policy)), best_bias(choices, q)
    stake = max(abs(reward) for rows in choices for reward, _ in rows)
    slack = max(stake, *map(abs, own + best)) / 10**6 + F(1e-300)
    for state, (found, earned, most) in enumerate(zip(solution.bias, own, best, strict=True)):
        if not (abs(F(found) - earned) <= slack if abs(found) < INF else abs(earned) > 1e308):
            raise Failure("false_bias", f"state {state}: {found!r} is not {float(earned)!r}")
        if q.sign * (most - earned) > slack:
            raise Failure("false_policy", f"state {state}: the bias could be {float(most)!r}")
    totals["biases"] += len(own)
