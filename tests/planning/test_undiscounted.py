"""Each undiscounted objective, against enumeration of all policies in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from exact import assert_inside, exact_rows, under, worth
from hunt.truth import Question, best_bias, best_value, chain_bias, chain_value, trouble

import markovkit as mk
from markovkit.bounds import rational
from markovkit.planning.undiscounted import ssp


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


def question(name, model, minimize=False):
    goal, bad = (frozenset(np.flatnonzero(model.labels[x]).tolist()) for x in ("goal", "bad"))
    goal = goal if name in ("cost", "reach") else frozenset()
    avoid = bad - goal if name == "reach" else frozenset()
    return Question(name, -1 if minimize else 1, goal=goal, avoid=avoid)


CASES = {
    "total": mk.Total(),
    "cost": mk.CostToReach("goal"),
    "reach": mk.Reach("goal", avoid="bad"),
    "average": mk.Average(),
}


def choices(model):
    return [list(options.values()) for options in exact_rows(model)]


def check_optimum(name, model, minimize, **options):
    q = question(name, model, minimize)
    try:
        solution = mk.solve(model, CASES[name], minimize=minimize, **options)
    except mk.ModelError:
        assert trouble(choices(model), q)[0]
        return False
    assert_inside(solution, optimum := best_value(choices(model), q))
    assert_inside(solution, chain_value(under(exact_rows(model), solution.policy), q))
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
    for seed in range(100):
        model = tangled_model(seed, rare)
        chain, q = under(exact_rows(model), mk.Policy(model, "uniform")), question(name, model)
        try:
            assert_inside(mk.evaluate(model, "uniform", CASES[name]), chain_value(chain, q))
        except mk.ModelError:
            assert name == "total"
            assert trouble([[row] for row in chain], q)[0]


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
        q = question("reach", model, minimize)
        assert_inside(solution, best_value(choices(model), q))
        uniform = chain_value(under(exact_rows(model), mk.Policy(model, "uniform")), q)
        assert_inside(mk.evaluate(model, "uniform", objective), uniform)


@pytest.mark.parametrize("rare", [0, 1e-3])
@pytest.mark.slow
def test_the_policy_has_the_best_bias_without_the_help_of_fractions(rare, monkeypatch):
    monkeypatch.setattr(rational, "_MOST_STATES", -1)
    for seed in range(200):
        model, minimize = tangled_model(seed, rare), seed % 2 == 0
        solution = mk.solve(model, mk.Average(), minimize=minimize)
        best = best_bias(choices(model), question("average", model, minimize))
        tolerance = 1e-7 * max(abs(earned) for rows in choices(model) for earned, _ in rows)
        assert not solution.notes
        for bias in (solution.bias, chain_bias(under(exact_rows(model), solution.policy))):
            assert list(map(float, bias)) == pytest.approx(best, rel=1e-7, abs=tolerance)


@pytest.mark.parametrize("sweeps", [0.0, 200.0])
def test_a_huge_loss_that_every_state_avoids_does_not_loosen_the_average(sweeps, monkeypatch):
    monkeypatch.setitem(ssp._SWEEP_BUDGETS, "auto", ssp.SweepBudget(sweeps, 0.0))
    if not sweeps:
        monkeypatch.setattr(ssp, "direct_policy_iteration", lambda *_: None)
    assert check_optimum("average", tangled_model(1150, 1e-3), False)
