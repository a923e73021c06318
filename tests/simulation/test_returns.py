import numpy as np
import pytest

import markovkit as mk

DRIFT = mk.examples.mars_rover_mrp()
WAIT = mk.MRP([[0.9, 0.1], [0, 1]], [1, 0], terminal=1, start=0)  # a geometric number of steps
LOTTERY = mk.MRP([[0, 0.999, 0.001]] * 3, [0, 0, 1000], terminal=[1, 2], start=0)


def test_the_textbook_returns():
    assert mk.returns([0, 0, 10, 10, 0], 0.9) == pytest.approx([15.39, 17.1, 19, 10, 0])
    paths = [[0, 0, 0, 10], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert mk.returns(paths, 0.5)[:, 0].tolist() == [1.25, 0, 0.125]
    assert mk.returns([], 0.5).tolist() == []


@pytest.mark.parametrize("discount", [0, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("error", [10 / 2**9, 0.1, 50])
def test_the_horizon_is_the_shortest_that_keeps_the_error(discount, error):
    steps = mk.horizon_for(error, discount, largest_reward=10)
    assert steps == next(h for h in range(9999) if discount**h * 10 / (1 - discount) <= error)
    model = DRIFT.replace(discount=discount)
    assert abs(mk.solve(model).values - mk.solve(model, mk.Horizon(steps)).values).max() <= error


@pytest.mark.parametrize(
    ("model", "discount", "episodes"),
    [(DRIFT, 0.5, 3), (DRIFT, 0.9, 200), (LOTTERY, 0.9, 100), (LOTTERY, 1, 100), (WAIT, 1, 5)],
)
def test_intervals_cover(model, discount, episodes):
    model = model.replace(discount=discount)
    truth = mk.solve(model).start.value
    runs = [mk.monte_carlo(model, episodes=episodes, seed=seed) for seed in range(150)]
    assert np.mean([run.lower <= truth <= run.upper for run in runs]) >= 0.95


@pytest.mark.parametrize("discount", [0.5, 1])
def test_an_interval_is_a_few_standard_errors_wide(discount):
    run = mk.monte_carlo(WAIT, episodes=100_000, seed=0, discount=discount)
    assert run.lower < 1 / (1 - 0.9 * discount) < run.upper < run.lower + 10 * run.standard_error


def test_a_sure_return_is_covered_despite_truncation():
    run = mk.monte_carlo(mk.MRP([[1]], [0.1], start=0, discount=0.9), episodes=2)
    assert 0.99999 < run.lower <= 1 <= run.upper < 1.00001


def test_monte_carlo_sees_the_episodes_that_simulate_does():
    given = mk.examples.mars_rover(discount=0.9), "uniform", 100, 30, 4
    assert mk.monte_carlo(*given).returns == pytest.approx(mk.simulate(*given).returns())


def test_quantiles_of_a_geometric_wait():
    assert mk.monte_carlo(WAIT, episodes=50_000, seed=0).quantile(0.5) == (7, 7, 7)
    assert mk.monte_carlo(WAIT, episodes=10, seed=0).quantile(0.99).upper == np.inf


def test_variances_known_in_closed_form():
    assert mk.return_variance(WAIT).values == pytest.approx([90, 0], rel=1e-9)
    assert mk.return_variance(LOTTERY, discount=0.5).start == pytest.approx(250 * 0.999, rel=1e-9)
    coin = mk.MRP([[0.5, 0.5]] * 2, [1e6 - 1, 1e6 + 1], start=[0.5, 0.5])
    assert mk.return_variance(coin, discount=0.9).start == pytest.approx(1 / 0.19, rel=1e-5)
    assert mk.return_variance(coin)[0] == np.inf
    assert mk.return_variance(mk.MRP([[1]], [3], terminal=0))[0] == 0


def test_the_variance_under_a_changing_random_policy_matches_enumeration():
    rng = np.random.default_rng(0)
    moves, pay = rng.dirichlet([1, 1], (2, 2)), rng.normal(size=(2, 2, 2))
    plan, model = rng.dirichlet([1, 1], (2, 2)), mk.MDP(moves, pay, discount=0.7)
    a, s, b, t = np.indices((2, 2, 2, 2)).reshape(4, -1)
    chances = plan[0, 0, a] * moves[0, a, s] * plan[1, s, b] * moves[s, b, t]
    totals = pay[0, a, s] + 0.7 * pay[s, b, t]
    found = mk.return_variance(model, mk.Policy.by_step(model, list(plan)))
    assert found[0] == pytest.approx(chances @ (totals - chances @ totals) ** 2, rel=1e-12)


def test_variances_are_an_array_too():
    assert np.asarray(mk.return_variance(WAIT)) == pytest.approx([0.9 / 0.1**2, 0])


def test_a_fit_that_averaged_its_rewards_has_no_variance_but_can_be_sampled():
    log = {"state": ["a"] * 4, "next_state": ["a", "a", "end", "end"]}
    even = mk.fit(log | {"reward": [4, 4, 0, 0]}, terminal="end").model
    assert mk.return_variance(even)["a"] == pytest.approx(16 * 2)  # of a geometric count
    spread = mk.fit(log | {"reward": [1, 7, 0, 0]}, terminal="end").model
    with pytest.raises(mk.ModelError, match="too small.*part of the next state"):
        mk.return_variance(spread)
    sampled = mk.monte_carlo(spread, seed=0, start="a")
    assert sampled.lower < 4 < sampled.upper
