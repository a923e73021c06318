"""Each undiscounted objective, against enumeration of all policies in exact fractions."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from exact import assert_inside, exact_rows, solve_linear, under, worth

import markovkit as mk
from markovkit.planning.undiscounted import attempt

UNDEFINED = None


def tangled_model(seed, rare=0.0):
    """Full of free loops, traps, terminal states, periodic cycles and rewards of both signs."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(1, 7), rng.integers(1, 4)
    weights = np.zeros((states, actions, states))
    for state, action in np.ndindex(states, actions):
        for target in rng.integers(states, size=rng.integers(1, 4)):
            weights[state, action, target] += (
                rare if rare and rng.random() < 0.3 else rng.integers(1, 4)
            )
    palette = [[0, 0, 1, 2], [0, 0, -1, -3], [0, 0, 1, -2, -3], [0, 1, -1, 2, -3], [-1, -2, 0.5]]
    rewards = rng.choice(palette[rng.integers(5)], (states, actions)[: rng.integers(1, 3)])
    allowed = rng.random((states, actions)) < 0.7
    allowed[:, 0] = True
    return mk.MDP(
        weights,
        rewards * 10.0 ** rng.choice([-12, 0, 0, 12]),
        normalize=True,
        allowed=allowed,
        terminal=rng.random(states) < 0.2,
        labels={"goal": rng.random(states) < 0.3, "bad": rng.random(states) < 0.15},
    )


def reachable(chain):
    found = [{state, *moves} for state, (_, moves) in enumerate(chain)]
    for via in range(len(chain)):
        found = [seen | found[via] if via in seen else seen for seen in found]
    return found


def sums(chain, known):
    """The expected reward until a state of `known` value, which must come."""
    states = range(len(chain))
    chain = [(known[s], {}) if s in known else chain[s] for s in states]
    matrix = [[(i == j) - chain[i][1].get(j, 0) for j in states] for i in states]
    return solve_linear(matrix, [earned for earned, _ in chain])


def recurrent_gains(chain):
    """For each recurrent state, the reward of a round trip over its length."""
    seen, gains = reachable(chain), {}
    for state, (_, moves) in enumerate(chain):
        if moves and all(state in seen[other] for other in seen[state]):
            outside = {s: 0 for s in range(len(chain)) if s == state or s not in seen[state]}
            timed = [(1, moves) for _, moves in chain]
            trip = [worth(c[state], sums(c, outside), 1) for c in (chain, timed)]
            gains[state] = trip[0] / trip[1]
    return gains


def average(chain, model):
    return sums([(0, moves) for _, moves in chain], recurrent_gains(chain))


def total(chain, model):
    gains, seen = recurrent_gains(chain), reachable(chain)
    finite = sums(chain, dict.fromkeys(gains, 0))
    values = []
    for state, value in enumerate(finite):
        signs = {np.sign(gains[s]) for s in seen[state] if s in gains and (gains[s] or chain[s][0])}
        values.append(
            UNDEFINED
            if 0 in signs or len(signs) > 1
            else signs.pop() * math.inf
            if signs
            else value
        )
    return values


def stopped(chain, states):
    return [(0, {}) if states[s] else option for s, option in enumerate(chain)]


def reach(chain, model):
    goal = model.labels["goal"]
    chain = stopped([(0, moves) for _, moves in chain], goal | model.labels["bad"])
    hopeless = {s: 0 for s, seen in enumerate(reachable(chain)) if not goal[list(seen)].any()}
    return sums(chain, hopeless | dict.fromkeys(np.flatnonzero(goal).tolist(), 1))


def cost_to_reach(chain, model):
    goal = model.labels["goal"]
    seen = reachable(chain := stopped(chain, goal))
    missing = [s for s in range(len(chain)) if not all(goal[list(seen[t])].any() for t in seen[s])]
    values = sums(chain, dict.fromkeys(missing, 0))
    return [math.inf if state in missing else value for state, value in enumerate(values)]


CASES = {
    "total": (mk.Total(), total),
    "cost": (mk.CostToReach("goal"), cost_to_reach),
    "reach": (mk.Reach("goal", avoid="bad"), reach),
    "average": (mk.Average(), average),
}


def all_chains(model):
    return [list(chain) for chain in product(*(row.values() for row in exact_rows(model)))]


def assert_ill_posed(name, model, minimize):
    """Some policy must really have a cycle that gains or balances, or an undefined sum."""
    if name == "total":
        assert any(
            UNDEFINED in total(chain, model) or balances(chain) for chain in all_chains(model)
        )
        return
    assert (name, minimize) == ("cost", True)
    chains = [stopped(chain, model.labels["goal"]) for chain in all_chains(model)]
    assert any(
        gain < 1e-14 * abs(c[s][0]) for c in chains for s, gain in recurrent_gains(c).items()
    )


def balances(chain):
    return any(abs(gain) < 1e-14 * abs(chain[s][0]) for s, gain in recurrent_gains(chain).items())


def check_optimum(name, model, minimize, **options):
    objective, values_of = CASES[name]
    try:
        solution = mk.solve(model, objective, minimize=minimize, **options)
    except mk.ModelError:
        assert_ill_posed(name, model, minimize)
        return False
    by_state = zip(*(values_of(chain, model) for chain in all_chains(model)), strict=True)
    best = min if minimize else max
    optimum = [best(value for value in values if value is not UNDEFINED) for values in by_state]
    assert_inside(solution, optimum)
    assert_inside(solution, values_of(under(exact_rows(model), solution.policy), model))
    if name == "reach" and solution.converged:
        for state, value in enumerate(optimum):
            assert abs(Fraction(solution.values[state]) - value) <= (value != 1) * 1e-6 * value
    return True


@pytest.mark.parametrize("method", [None, "policy_iteration"])
@pytest.mark.parametrize("name", CASES)
def test_the_optimum_and_what_the_policy_earns_lie_in_the_bounds(name, method):
    options = {} if name == "average" else {"method": method}
    seeds = range(120) if method is None else range(120, 200)
    solved = [check_optimum(name, tangled_model(seed), seed % 2 == 0, **options) for seed in seeds]
    assert sum(solved) > 0.7 * len(solved)


@pytest.mark.parametrize("rare", [1e-6, 1e-11])
@pytest.mark.parametrize("name", CASES)
def test_rare_moves_do_not_break_the_bounds(name, rare):
    for seed in range(40):
        check_optimum(name, tangled_model(seed, rare), seed % 2 == 0)


@pytest.mark.parametrize("name", ["cost", "reach", "average"])
def test_bounds_hold_when_time_runs_out(name):
    for seed in range(40):
        model = tangled_model(seed)
        if name != "cost" or min(part.min() for part in model.reward().parts().values()) >= 0:
            check_optimum(name, model, seed % 2 == 0, seconds=0)


@pytest.mark.parametrize("rare", [0, 1e-17])
@pytest.mark.parametrize("name", CASES)
def test_a_random_policy_is_worth_what_its_bounds_say(name, rare):
    objective, values_of = CASES[name]
    for seed in range(100):
        model = tangled_model(seed, rare)
        chain = under(exact_rows(model), mk.Policy(model, "uniform"))
        truth = values_of(chain, model)
        try:
            assert_inside(mk.evaluate(model, "uniform", objective), truth)
        except mk.ModelError:
            assert name == "total"
            assert UNDEFINED in truth or balances(chain)


def check_last_steps(model, solution, minimize, steps):
    """Check these many steps before the deadline, and return what the policy earns in them."""
    rows, best = exact_rows(model), min if minimize else max
    goal, ends = model.labels["goal"], model.select(["goal", "bad"])

    def chance(state, option, ahead):
        return int(goal[state]) if ends[state] else worth((0, option[1]), ahead, 1)

    optimum = earned = goal.astype(int).tolist()
    for step in range(solution.objective.within)[::-1][:steps]:
        chain = under(rows, solution.policy.at(step))
        optimum = [best(chance(s, x, optimum) for x in row.values()) for s, row in enumerate(rows)]
        earned = [chance(state, option, earned) for state, option in enumerate(chain)]
        assert_inside(solution.at(step), optimum)
        assert_inside(solution.at(step), earned)
    return earned


@pytest.mark.parametrize("minimize", [False, True])
def test_every_step_before_a_deadline_is_inside_its_bounds(minimize):
    for seed in range(60):
        model, steps = tangled_model(seed, 1e-30), seed % 9
        objective = mk.Reach("goal", avoid="bad", within=steps)
        solution = mk.solve(model, objective, minimize=minimize)
        earned = check_last_steps(model, solution, minimize, steps)
        assert_inside(mk.evaluate(model, solution.policy, objective), earned)


@pytest.mark.parametrize("minimize", [False, True])
def test_a_far_deadline_ends_early_with_bounds_that_hold_before_and_after(minimize):
    for seed in range(60):
        model, objective = tangled_model(seed), mk.Reach("goal", avoid="bad", within=10**9)
        solution = mk.solve(model, objective, minimize=minimize, rtol=10.0 ** -(2 + seed % 7))
        assert solution.rounds < 1000
        check_last_steps(model, solution, minimize, solution.rounds + 5)
        limits = zip(*(reach(chain, model) for chain in all_chains(model)), strict=True)
        assert_inside(solution, list(map(min if minimize else max, limits)))
        uniform = reach(under(exact_rows(model), mk.Policy(model, "uniform")), model)
        assert_inside(mk.evaluate(model, "uniform", objective), uniform)


def test_the_bias_solves_its_equations_and_averages_zero():
    for seed in range(60):
        model = tangled_model(seed)
        solution = mk.solve(model, mk.Average(), minimize=seed % 2 == 0)
        chain = under(exact_rows(model), solution.policy)
        bias = list(map(Fraction, solution.bias))
        tolerance = 1e-8 * max(abs(earned) for earned, _ in chain)
        for state, gain in enumerate(average(chain, model)):
            assert abs(worth(chain[state], bias, 1) - gain - bias[state]) <= tolerance
        as_rewards = [(level, moves) for level, (_, moves) in zip(bias, chain, strict=True)]
        assert all(abs(mean) <= tolerance for mean in recurrent_gains(as_rewards).values())


@pytest.mark.parametrize("sweeps", [0.0, 200.0])
def test_a_huge_loss_that_every_state_avoids_does_not_loosen_the_average(sweeps, monkeypatch):
    monkeypatch.setitem(attempt._PATIENCE, "auto", attempt.Patience(sweeps, 0.0))
    if not sweeps:
        monkeypatch.setattr(attempt, "solve_by_cores", lambda *_: None)
    assert check_optimum("average", tangled_model(1150, 1e-3), False)
