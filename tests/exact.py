"""Values in exact fractions, by methods that share nothing with the solvers."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np


def exact(array):
    return np.vectorize(Fraction, otypes=[object])(array)


def exact_rows(model, reward=None):
    """For each state, {action: (expected reward, {next state: probability})}."""
    pairs, rows = model.pairs, []
    given = model.reward(reward) if model.rewards else None
    for state in range(len(model.states)):
        rows.append({})
        for pair in range(*pairs.first_pair[state : state + 2]):
            row = pairs.row_of_pair[pair]
            outcomes = range(*pairs.first_outcome[row : row + 2])
            total = sum(Fraction(pairs.probabilities[k]) for k in outcomes)
            earned, moves = Fraction(0), {}
            for k in outcomes:
                chance, target = Fraction(pairs.probabilities[k]) / total, int(pairs.targets[k])
                moves[target] = moves.get(target, 0) + chance
                if given and given.of_outcome is not None:
                    earned += chance * Fraction(given.of_outcome[k])
            if given and given.of_pair is not None:
                earned += Fraction(given.of_pair[pair])
            if given and given.of_state is not None:
                earned += Fraction(given.of_state[state])
            rows[state][int(model.action_of_pair[pair])] = earned, moves
    return rows


def under(rows, policy):
    """The one (reward, moves) that a Policy leaves in each state."""
    chain = []
    for options, weights in zip(rows, policy.to_matrix(), strict=True):
        if len(options) == 1:
            chain.append(*options.values())
            continue
        total, earned, moves = sum(map(Fraction, weights)), 0, {}
        for action in np.flatnonzero(weights):
            share = Fraction(weights[action]) / total
            earned += share * options[action][0]
            for target, chance in options[action][1].items():
                moves[target] = moves.get(target, 0) + share * chance
        chain.append((earned, moves))
    return chain


def solve_linear(matrix, right):
    size = len(right)
    rows = [[*map(Fraction, row), Fraction(b)] for row, b in zip(matrix, right, strict=True)]
    for column in range(size):
        pivot = next(at for at in range(column, size) if rows[at][column])
        rows[column], rows[pivot] = rows[pivot], rows[column]
        rows[column] = [x / rows[column][column] for x in rows[column]]
        for at in range(size):
            if at != column and (factor := rows[at][column]):
                rows[at] = [x - factor * y for x, y in zip(rows[at], rows[column], strict=True)]
    return [row[-1] for row in rows]


def chain_values(chain, discount):
    states, discount = range(len(chain)), Fraction(discount)
    matrix = [[(i == j) - discount * chain[i][1].get(j, 0) for j in states] for i in states]
    return solve_linear(matrix, [earned for earned, _ in chain])


def worth(option, values, discount):
    earned, moves = option
    return earned + Fraction(discount) * sum(p * values[target] for target, p in moves.items())


def optimal_values(rows, discount, minimize=False):
    """Policy iteration, which in exact arithmetic ends at the optimum."""
    best = min if minimize else max
    chain = [next(iter(options.values())) for options in rows]
    while True:
        values = chain_values(chain, discount)
        chain = [
            best(options.values(), key=lambda x: worth(x, values, discount)) for options in rows
        ]
        if [worth(option, values, discount) for option in chain] == values:
            return values


def exact_value(pomdp, belief, steps, discount, policy=None, final=None, minimize=False):
    """The best value of `steps` steps, or that of a policy, by trying every history.

    After them comes the best mean of any of the vectors in `final`.
    """
    best = min if minimize or pomdp.costs else max
    rows, n, emissions = exact_rows(pomdp.mdp), len(pomdp.states), pomdp.emissions

    def signals(action, state):
        entries = range(*emissions.first[action * n + state :][:2])
        chances = {emissions.observations[k]: Fraction(emissions.probabilities[k]) for k in entries}
        return [(seen, chance / sum(chances.values())) for seen, chance in chances.items()]

    def worth(weights, step, action):
        total, after = 0, {}
        for state, weight in weights.items():
            earned, moves = rows[state].get(action) or rows[state][-1]
            total += weight * earned
            for target, chance in moves.items():
                for seen, odds in signals(action, target):
                    branch = after.setdefault(seen, {})
                    branch[target] = branch.get(target, 0) + weight * chance * odds
        return total + Fraction(discount) * sum(value(b, step + 1) for b in after.values())

    def value(weights, step):
        if step == steps:
            means = (sum(w * Fraction(v[s]) for s, w in weights.items()) for v in final or [])
            return best(means, default=0)
        if policy is not None:
            chances = np.array([float(weights.get(s, 0) / sum(weights.values())) for s in range(n)])
            return worth(weights, step, pomdp.actions.index(policy.at(step).action(chances)))
        options = [worth(weights, step, action) for action in range(len(pomdp.actions))]
        return best(options)

    weights = {state: Fraction(weight) for state, weight in enumerate(belief) if weight}
    return value(weights, 0) / sum(weights.values())


def within(generator, earning, final, time):
    """Through the exponential of the generator with the earnings as one more column."""
    size = len(final)
    with localcontext(prec=100):
        matrix = np.zeros((size + 1, size + 1), object)
        matrix[:size] = np.column_stack([generator, earning]) * Fraction(time) / 2**60
        matrix = np.vectorize(lambda x: Decimal(x.numerator) / x.denominator)(exact(matrix))
        power = identity = np.eye(size + 1, dtype=int)
        for term in range(14, 0, -1):
            power = identity + matrix @ power / term
        for _ in range(60):
            power = power @ power
    return exact(power[:size]) @ exact(np.append(final, 1.0)), power[:size, :size].astype(float)


def assert_inside(solution, truth):
    for state, value in enumerate(truth):
        assert float(solution.lower[state]) <= value <= float(solution.upper[state]), state
