"""Weighted rewards, totals, the occupancy and the frontier."""

import pickle
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from exact import assert_inside, chain_values, exact_rows, optimal_values, solve_linear, under
from occupancy import KINDS, STEPS, random_case
from scipy.linalg import expm

import markovkit as mk

WEIGHTS = {"a": 0.1, "b": -0.1, "c": 1e-18}


def cancelling(seed, shape):
    """Rewards whose weighted sum is far below the rounding of its terms."""
    a, c = np.random.default_rng(seed).uniform(1, 2, (2, *shape))
    return {"a": a, "b": np.nextafter(a, 0), "c": c}


def weighted(rewards):
    exact = np.vectorize(Fraction, otypes=[object])
    return sum(Fraction(WEIGHTS[name]) * exact(numbers) for name, numbers in rewards.items())


@pytest.mark.parametrize("shape", [(3, 2), (3, 2, 3)])
def test_weighted_rewards_that_cancel_keep_their_digits(shape):
    model = mk.MDP(np.random.default_rng(0).dirichlet(np.ones(3), (3, 2)), cancelling(1, shape))
    rows = {name: exact_rows(model, name) for name in WEIGHTS}
    summed = [
        {
            action: (sum(Fraction(w) * rows[x][at][action][0] for x, w in WEIGHTS.items()), moves)
            for action, (_, moves) in options.items()
        }
        for at, options in enumerate(rows["a"])
    ]
    solution = mk.solve(model, mk.Discounted(0.9), reward=WEIGHTS, atol=1e-300)
    assert_inside(solution, optimal_values(summed, 0.9))
    assert (solution.upper - solution.lower < 1e-5 * solution.values).all()


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
@pytest.mark.parametrize("rtol", [1e-6, 1e-14])
def test_they_do_so_with_rates_too(shape, rtol):
    (up, down), rewards = map(Fraction, (0.3, 0.7)), cancelling(2, shape)
    model = mk.MRP([[0, 0.3], [0.7, 0]], rewards, rates=True)
    earning = weighted(rewards)
    earning = earning if len(shape) == 1 else [up * earning[0, 1], down * earning[1, 0]]
    gain = (down * earning[0] + up * earning[1]) / (up + down)
    force = Fraction("0.693147180559945309417232121458176568075500134360255")
    matrix = [[force + up, -up], [-down, force + down]]

    def solve(objective):
        return mk.solve(model, objective, reward=WEIGHTS, rtol=rtol, atol=1e-300, seconds=20)

    assert_inside(solve(mk.Discounted(0.5)), solve_linear(matrix, earning))
    assert_inside(solve(mk.CostToReach(1)), [earning[0] / up, 0])
    assert_inside(average := solve(mk.Average()), [gain] * 2)
    generator = np.array([[-up, up, earning[0]], [down, -down, earning[1]], [0, 0, 0]], float)
    generator[:, 2] *= 1e17
    within = solve(mk.Horizon(2))
    assert within.values * 1e17 == pytest.approx(expm(2 * generator)[:2, 2], rel=1e-6)
    assert rtol < 1e-6 or (average.converged and within.converged)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("states", [5, 150])
def test_totals_and_occupancy_of_a_random_policy_match_dense_algebra(kind, states):
    case = random_case(rng := np.random.default_rng(7), kind, states)
    shares = rng.dirichlet(np.ones(case.moves.shape[1]), states)
    solution = mk.evaluate(case.model(), shares, case.objective(), reward="r")
    flow = case.occupancy([shares] * STEPS)
    assert solution.occupancy == pytest.approx(flow, rel=1e-8, abs=1e-11)
    assert list(solution.totals) == list("rabc")
    for name, (_, lower, upper) in solution.totals.items():
        assert lower - 1e-10 <= (flow * case.rewards[name]).sum() <= upper + 1e-10


def test_totals_are_plain_expectations_whatever_the_policy_was_chosen_for():
    model = random_case(np.random.default_rng(1), "discounted", 4).model()
    logit = mk.solve(model, mk.Discounted(0.9), reward="r", temperature=2)
    values = chain_values(under(exact_rows(model, "r"), logit.policy), 0.9)
    total = pickle.loads(pickle.dumps(logit)).totals["r"]
    assert total.lower <= np.dot(values, model.start) <= total.upper < logit.start.lower
    wary = mk.solve(model, mk.Horizon(5, final=np.arange(4.0)), reward="r", risk_aversion=1).at(2)
    assert wary.totals["a"] == mk.evaluate(model, wary.policy, mk.Horizon(3), reward="a").start
    assert wary.occupancy.sum() == pytest.approx(3)


@pytest.mark.parametrize("objective", [mk.Discounted(0.8), mk.Average(), mk.CostToReach(2)])
@pytest.mark.parametrize("timing", [{"rates": True}, {"durations": [[1, 2], [0.5, 3], [2, 1]]}])
def test_the_occupancy_of_a_timed_model_weighs_its_rewards_into_their_totals(objective, timing):
    rng = np.random.default_rng(0)
    moves, rewards = rng.random((3, 2, 3)) * (1 - np.eye(3))[:, None], rng.random((3, 2))
    model = mk.MDP(moves, rewards, start=0, normalize="durations" in timing, **timing)
    solution = mk.evaluate(model, "uniform", objective)
    each = rewards / timing.get("durations", 1) if objective.is_per_step else rewards
    assert (solution.occupancy * each).sum() == pytest.approx(solution.start.value, rel=1e-6)


def test_chains_and_changing_models_have_an_occupancy():
    chain = mk.Chain([[0.5, 0.5, 0], [0, 0.75, 0.25], [0, 0, 1]], start=0)
    assert mk.solve(chain, mk.Reach(2)).occupancy[:, 0] == pytest.approx([2, 4, 0])
    assert mk.solve(chain, mk.Reach(1, within=2)).occupancy[:, 0] == pytest.approx([1.5, 0, 0])
    model = mk.MRP.by_step([np.eye(2)[::-1], np.eye(2)], [[1, 2], [3, 4]], start=0)
    solution = mk.solve(model, mk.Horizon(2, 0.5))
    assert solution.occupancy.tolist() == [[1], [0.5]]
    assert [x.totals["reward"].value for x in (solution, solution.at(1))] == [3, 3]


def test_shares_of_time_are_right_where_most_states_are_almost_never_seen():
    def outcomes(length):
        return [(0.6, min(length + 1, 2999), 0), (0.4, max(length - 1, 0), 0)]

    shares = mk.solve(mk.MRP.from_function(0, outcomes), mk.Average()).occupancy[::-1, 0]
    assert shares == pytest.approx((2 / 3) ** np.arange(3000) / 3, abs=1e-10)


def test_what_has_no_meaning_is_refused():
    model = mk.MRP([[0, 1], [0, 1]], {"a": [1, 0], "b": [0, 0]}, start=0)
    solution = mk.solve(model, mk.Total(), reward="a")
    with pytest.raises(mk.ModelError, match="may visit state 1 for ever"):
        _ = solution.occupancy
    with pytest.raises(KeyError, match="No reward is 'c'"):
        solution.totals["c"]
    with pytest.raises(mk.ModelError, match="divides by a total of 0"):
        solution.totals["a/b"]
    with pytest.raises(mk.ModelError, match="Reach counts no rewards"):
        _ = mk.solve(model, mk.Reach(1)).totals
    worst = mk.solve(model, mk.Horizon(2), reward="a", uncertainty=mk.Uncertainty(relative=0.1))
    nowhere = mk.solve(model.replace(start=None), mk.Total(), reward="a")
    for name in ("totals", "occupancy"):
        with pytest.raises(mk.ModelError, match="mk.evaluate.solution.nature, solution.policy"):
            getattr(worst, name)
        with pytest.raises(mk.ModelError, match="Give it start="):
            getattr(nowhere, name)


@pytest.mark.parametrize(("kind", "seed"), list(product(KINDS, (0, 1, 3))))
def test_the_frontier_has_just_the_corners_of_the_occupancy_programme(kind, seed):
    case = random_case(np.random.default_rng(seed), kind, 5)
    case.rewards.update({name: abs(case.rewards[name]) for name in "ab"})
    sign = 1 if seed == 1 and not case.ends else -1
    found = mk.frontier(case.model(), case.objective(), "a", "b", minimize=sign < 0 or "a")
    frame, gains = found.to_frame(), [-case.rewards["a"], sign * case.rewards["b"]]
    assert frame.columns == ["a", "b", "r", "c", "price"]
    points = frame.select("a", "b").to_numpy() * [-1, sign]
    assert (np.diff(points, axis=0) * [-1, 1] > 0).all()
    assert (np.diff(frame["price"][1:]) > 0).all()
    for price in (1e-6, *frame["price"][1:], 1e6):  # each edge, and both ends
        weights = np.array([1, price]) / (1 + price)
        truth = case.optimum(np.tensordot(weights, gains, 1), [])
        assert (points @ weights).max() == pytest.approx(-truth.fun, abs=1e-7)
    last = mk.evaluate(
        found.model, pickle.loads(pickle.dumps(found))[-1], found.objective, reward="b"
    )
    assert last.start.value == pytest.approx(frame["b"][-1])


def test_a_rough_or_hurried_frontier_has_fewer_corners():
    model = random_case(np.random.default_rng(3), "discounted", 25).model()
    fine, rough, hurried = (
        mk.frontier(model, mk.Discounted(0.9), "a", "b", **effort)
        for effort in ({}, {"rtol": 0.01}, {"seconds": 0})
    )
    assert len(fine) > len(rough) > len(hurried) == 2
    assert rough.converged
    assert not hurried.converged


def test_a_frontier_without_an_end_or_without_two_rewards_is_refused():
    moves = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    model = mk.MDP(moves, {"r": [[1, 0], [0, 0]], "c": [[1, 0], [0, 0]]}, start=0, terminal=1)
    for names, minimize, message in [
        ("rc", "c", "has no end"),
        ("rr", None, "needs two rewards"),
        ("rx", None, "No reward is 'x'"),
        ("rc", "x", "minimize= is True, False, 'r' or 'c'"),
    ]:
        with pytest.raises(mk.ModelError, match=message):
            mk.frontier(model, mk.Total(), *names, minimize=minimize)
