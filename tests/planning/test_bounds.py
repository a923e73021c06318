"""Discounted and finite-horizon bounds, against exact fractions on seeded random models."""

from fractions import Fraction

import numpy as np
import pytest
from exact import assert_inside, chain_values, exact_rows, optimal_values, under, worth

import markovkit as mk
from markovkit.numerics import threads as workers

DISCOUNTS = [0, 1e-9, 0.3, 0.9, 0.999, 1 - 1e-5, 1 - 1e-7, 1 - 1e-9]


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def threads(request, monkeypatch):
    monkeypatch.setattr(workers, "SMALLEST_BLOCK", 1)
    return request.param


def awkward_model(seed):
    """Ties, traps, rare moves, terminal states, and rewards of every scale and form."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(1, 7), rng.integers(1, 4)
    shape = (states, actions, states)
    weights = rng.random(shape) ** rng.choice([0, 1, 20]) * (rng.random(shape) < rng.random())
    weights[*np.indices(shape[:2]), rng.integers(states, size=shape[:2])] += 1
    reward_shape = shape[: rng.integers(1, 4)]
    rewards = (
        rng.integers(-2, 3, reward_shape) if rng.random() < 0.5 else rng.normal(size=reward_shape)
    )
    scale = 10.0 ** rng.integers(-12, 13, reward_shape if rng.random() < 0.3 else None)
    allowed = rng.random(shape[:2]) < 0.8
    allowed[:, 0] = True
    return mk.MDP(
        weights,
        rewards * scale,
        normalize=True,
        allowed=allowed,
        terminal=rng.random(states) < rng.choice([0, 0.3]),
        costs=rng.random() < 0.5,
        start=rng.random(states),
    )


def random_policy(model, seed):
    weights = np.random.default_rng(seed).random((len(model.states), len(model.actions)))
    weights *= mk.Policy(model, "uniform").to_matrix() > 0
    return mk.Policy(model, weights / weights.sum(axis=1, keepdims=True).clip(1e-9))


def assert_accurate(solution, truth):
    assert_inside(solution, truth)
    reward = solution.model.reward()
    stake = sum(np.abs(part).max(initial=0) for part in reward.parts().values())
    atol = max(1e-9 * max(map(abs, truth)), 1e-12 * stake)
    for value, true in zip(solution.values, truth, strict=True):
        assert abs(Fraction(value) - true) <= max(atol, 1e-6 * abs(true))
    weights = list(map(Fraction, solution.model.start))
    at_start = sum(w * true for w, true in zip(weights, truth, strict=True)) / sum(weights)
    assert solution.start.lower <= at_start <= solution.start.upper


@pytest.mark.parametrize("discount", DISCOUNTS)
def test_the_optimum_and_what_the_policy_earns_lie_in_the_bounds(discount, threads):
    for seed in range(60):
        model = awkward_model(seed + 100 * threads)
        solution, rows = (
            mk.solve(model, mk.Discounted(discount), threads=threads),
            exact_rows(model),
        )
        assert_accurate(solution, optimal_values(rows, discount, model.costs))
        assert_inside(solution, chain_values(under(rows, solution.policy), discount))


@pytest.mark.parametrize("method", ["value_iteration", "policy_iteration", "linear_program"])
def test_the_textbook_methods_are_held_to_the_same_bounds(method):
    for seed in range(40):
        discount = DISCOUNTS[seed % (4 if method == "value_iteration" else 8)]
        model = awkward_model(seed)
        solution, rows = mk.solve(model, mk.Discounted(discount), method=method), exact_rows(model)
        assert_accurate(solution, optimal_values(rows, discount, model.costs))
        assert_inside(solution, chain_values(under(rows, solution.policy), discount))


@pytest.mark.parametrize("method", [None, "direct"])
@pytest.mark.parametrize("discount", DISCOUNTS)
def test_a_random_policy_is_worth_what_its_bounds_say(discount, method):
    for seed in range(25):
        model = awkward_model(seed)
        policy = random_policy(model, seed)
        solution = mk.evaluate(model, policy, mk.Discounted(discount), method=method)
        assert_accurate(solution, chain_values(under(exact_rows(model), policy), discount))


@pytest.mark.parametrize("options", [{"seconds": 0}, {"rtol": 0.5}, {"rtol": 1e-18, "atol": 0}])
def test_bounds_hold_however_early_or_late_the_solver_stops(options):
    for seed in range(80):
        model, discount = awkward_model(seed), DISCOUNTS[seed % 8]
        try:
            solution = mk.solve(model, mk.Discounted(discount), **options)
        except mk.NotConverged as error:
            solution = error.solution
            assert options["rtol"] < 1e-16
        rows = exact_rows(model)
        assert_inside(solution, optimal_values(rows, discount, model.costs))
        assert_inside(solution, chain_values(under(rows, solution.policy), discount))


@pytest.mark.parametrize("options", [{}, {"seconds": 0}, {"rtol": 3e-15, "seconds": 60}])
@pytest.mark.slow
def test_every_step_of_a_horizon_is_inside_its_bounds(options, threads):
    for seed in range(40):
        model, rng = awkward_model(seed), np.random.default_rng(seed)
        steps, discount = int(rng.integers(0, 25)), rng.choice([0, 0.7, 1])
        final = rng.normal(size=len(model.states)) * ~model.terminal * (seed % 2)
        objective = mk.Horizon(steps, discount, final)
        if "rtol" in options:  # beyond what single doubles reach
            options = options | {"atol": 0}
        solution, rows = mk.solve(model, objective, threads=threads, **options), exact_rows(model)
        best = min if model.costs else max
        optimum = earned = list(map(Fraction, final))
        for step in reversed(range(steps)):
            optimum = [best(worth(x, optimum, discount) for x in row.values()) for row in rows]
            earned = [worth(x, earned, discount) for x in under(rows, solution.policy.at(step))]
            assert_inside(solution.at(step), optimum)
            assert_inside(solution.at(step), earned)
        assert_inside(solution, optimum)
        assert solution.converged or options
        assert_inside(mk.evaluate(model, solution.policy, objective, **options), earned)


def test_value_iteration_gives_up_with_true_bounds_where_it_would_take_for_ever():
    model = mk.MRP(np.eye(2), [1, 2])
    with pytest.raises(mk.NotConverged, match="leave out method=") as caught:
        mk.solve(model, mk.Discounted(1 - 1e-9), method="value_iteration")
    assert_inside(caught.value.solution, optimal_values(exact_rows(model), 1 - 1e-9))
