"""Horizons that outlast the process, whose earlier steps follow the policy of `Total`.

The solver's thresholds are lowered, so that it takes this way within a few dozen steps, and the
chance that it neglects is large enough to show.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
from exact import exact_rows, under

import markovkit as mk
from hunt.checks import answer, require_accuracy, require_inside, totals
from hunt.small import random_policy
from hunt.truth import Question, stepwise
from markovkit.planning.horizon import driver


def ending_model(rng, sign):
    n, m = rng.choice([1, 2, 3, 4]), rng.choice([1, 2, 2, 3])
    moves, rewards = np.zeros((n + 1, m, n + 1)), np.zeros((n + 1, m))
    for s, a in np.ndindex(n, m):
        for t in rng.choices(range(n), k=2):
            moves[s, a, t] += 1
        moves[s, a, n] = rng.choice([0, 2, 2, 6, 30])
        moves[s, a] /= moves[s, a].sum()
        if moves[s, a, n] or rng.random() < 0.1:  # so most loops are free
            rewards[s, a] = rng.choice([0, 1, 1, 3, 2.0**-20] * 6 + [-1])
    moves[n, :, n] = 1
    return mk.MDP(moves, sign * rewards, terminal=[n] * (rng.random() < 0.7))


def ending_case(rng, describe):
    q = Question("horizon", rng.choice([1, -1]), steps=rng.choice([12, 30, 70]))
    model = ending_model(rng, q.sign)
    exact, call = exact_rows(model), partial(mk.solve, model)
    choices = [list(actions.values()) for actions in exact]
    if rng.random() < 0.3:
        policy = random_policy(rng, model, exact)
        choices, call = [[row] for row in under(exact, policy)], partial(mk.evaluate, model, policy)
    chance, options = rng.choice([(0.1, {"atol": 3.0}), (1e-3, {"atol": 0.1}), (1e-7, {})])
    describe(q, options, f"neglecting {chance}")
    lowered = {"_LONG_HORIZON": 0, "_WORTH_STOPPING_EARLY": 0, "_FIRST_STEPS": 1}
    with patch.multiple(driver, _CHANCE_TO_GO_ON=chance, **lowered):
        solution = answer(partial(call, q.objective()), q, options)
        totals["by_total"] += solution._later.func.__self__._near > 0
        require_accuracy(solution, options, 3)

        def followed(t):
            return choices if t is None else [[r] for r in under(exact, solution.policy.at(t))]

        for first in (0, *rng.sample(range(q.steps + 1), 3)):
            bounds = solution.at(first).lower, solution.at(first).upper
            require_inside("false_bound", stepwise(lambda _: choices, q, first), *bounds)
            require_inside("false_policy", stepwise(followed, q, first), *bounds)
