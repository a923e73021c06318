import itertools

import numpy as np
import pytest

import markovkit as mk
from markovkit.simulation.intervals import tail_interval


def exact_cvar(values, chances, level):
    """Rockafellar and Uryasev's formula for the lower tail, whose maximum is at an atom."""
    values, chances = np.array(values, float), np.array(chances)
    return max(t - chances @ (t - values).clip(0) / level for t in values)


def lottery(values, chances, **options):
    count = len(values)
    moves, pay = np.zeros((2, count + 1, count + 1))
    moves[:, 1:], pay[0, 1:] = chances, values
    return mk.MRP(moves, pay, start=0, terminal=list(range(1, count + 1)), **options)


LOTTERIES = {
    "an atom across the quantile": ([-5, 0, 3], [0.02, 0.5, 0.48]),
    "atoms that end at the quantile": ([-5, 0, 3], [0.05, 0.5, 0.45]),
    "a rare loss": ([-1000, 1, 2], [0.002, 0.5, 0.498]),
    "many small atoms": (np.linspace(-3, 3, 200) ** 3, np.full(200, 0.005)),
}


@pytest.mark.parametrize("name", LOTTERIES)
@pytest.mark.parametrize(("episodes", "confidence"), [(1, 0.9), (30, 0.5), (400, 0.5), (400, 0.95)])
def test_each_end_of_the_interval_holds_as_often_as_it_should(name, episodes, confidence):
    (values, chances), rng = LOTTERIES[name], np.random.default_rng(0)
    truth, ends = exact_cvar(values, chances, 0.05), (min(values), max(values))
    samples = rng.choice(values, (80, episodes), p=chances).astype(float)
    found = np.array([tail_interval(x, 0.05, lambda _: ends, confidence) for x in samples])
    risks = np.mean(found[:, 1] > truth + 1e-12), np.mean(found[:, 2] < truth - 1e-12)
    assert max(risks) <= (1 - confidence) / 2


def test_with_one_sample_the_ends_are_the_sharpest_there_are():
    # At 90%, a twentieth of the chance may lie above the sample, or all but that below it.
    assert tail_interval(np.array([4.0]), 1, lambda _: (0, 10), 0.9) == pytest.approx((4, 0.2, 9.7))


@pytest.mark.parametrize("costs", [False, True])
@pytest.mark.parametrize("level", [0.013, 0.05, 0.5, 1])
def test_the_value_is_that_of_the_sample_and_the_interval_closes_on_the_truth(costs, level):
    values, chances, sign = np.array([-5, 0, 3, 4]), [0.02, 0.5, 0.45, 0.03], -1 if costs else 1
    run = mk.monte_carlo(lottery(values, chances, costs=costs), episodes=20_001, steps=1, seed=0)
    seen, counts = np.unique(sign * run.returns, return_counts=True)
    value, lower, upper = run.cvar(level)
    assert value == pytest.approx(sign * exact_cvar(seen, counts / counts.sum(), level))
    assert lower <= sign * exact_cvar(sign * values, chances, level) <= upper < lower + 1


def test_minimize_overrules_the_model():
    run = mk.monte_carlo(lottery([1, 7], [0.5, 0.5]), steps=1, seed=0)
    assert (run.cvar(0.1).value, run.cvar(0.1, minimize=True).value) == pytest.approx((1, 7))


def test_a_loss_that_was_never_seen_is_allowed_for():
    values, chances = LOTTERIES["a rare loss"]
    for steps in (1, None):  # by the range of the returns, and by their variance
        run = mk.monte_carlo(lottery(values, chances), episodes=50, steps=steps, seed=0)
        assert run.returns.min() > 0 > exact_cvar(values, chances, 0.05) > run.cvar(0.05).lower


def test_a_cost_without_a_limit_is_covered():
    wait = mk.MRP([[0.9, 0.1], [0, 1]], [1, 0], terminal=1, start=0, costs=True)
    steps = np.arange(1, 500)
    truth = -exact_cvar(-steps, 0.1 * 0.9 ** (steps - 1), 0.05)
    for episodes in (3, 100, 50_000):
        for seed in range(5):
            _, lower, upper = mk.monte_carlo(wait, episodes=episodes, seed=seed).cvar(0.05)
            assert lower <= truth <= upper < np.inf
    assert upper - lower < 0.2 * truth


def test_a_policy_over_some_steps_matches_enumeration():
    rng = np.random.default_rng(1)
    moves, pay = rng.dirichlet([1, 1], (2, 2)), rng.normal(size=(2, 2, 2))
    paths = np.array([(0, *rest) for rest in itertools.product([0, 1], repeat=6)])
    taken = paths[:, 0:-1:2], paths[:, 1::2], paths[:, 2::2]
    truth = exact_cvar(pay[taken] @ 0.7 ** np.arange(3), (moves[taken] / 2).prod(axis=1), 0.1)
    model = mk.MDP(moves, pay, discount=0.7, start=0)
    _, lower, upper = mk.monte_carlo(model, "uniform", 100_000, 3, seed=0).cvar(0.1)
    assert lower <= truth <= upper < lower + 0.1


@pytest.mark.parametrize("pay", [0.1, -0.1])
def test_a_sure_return_is_covered_despite_truncation(pay):
    run = mk.monte_carlo(mk.MRP([[1]], [pay], start=0, discount=0.9), episodes=2)
    _, lower, upper = run.cvar(0.05)
    assert lower <= 10 * pay <= upper < lower + 1e-6


@pytest.mark.parametrize("question", [{"steps": 4}, {"discount": 0.5}, {}])
def test_weights_give_the_weighted_sum_of_the_same_episodes(question):
    rewards = {"a": [1, 2, 7], "b": [[0, 3, 1], [5, 0, 0], [0, 0, 0]]}
    model = mk.MRP([[0.2, 0.5, 0.3], [0.5, 0, 0.5], [0, 0, 1]], rewards, start=0, terminal=2)
    a, b, both = (
        mk.monte_carlo(model, seed=0, reward=reward, **question)
        for reward in ("a", "b", {"a": 2, "b": -3})
    )
    assert both.returns == pytest.approx(2 * a.returns - 3 * b.returns)
    assert both.possible[0] <= both.returns.min() < both.returns.max() <= both.possible[1]
    assert both.lower < both.value < both.upper


def test_a_weight_scales_rewards_by_observation(tmp_path):
    (tmp_path / "coin.pomdp").write_text(
        "discount: 0.5\nvalues: reward\nstates: 1\nactions: 1\nobservations: 2\n"
        "T: * identity\nO: * uniform\nR: * : * : * : 1 4\n"
    )
    coin = mk.read(tmp_path / "coin.pomdp")
    run = mk.monte_carlo(coin, steps=1, seed=0, reward=dict.fromkeys(coin.mdp.rewards, -2))
    assert (set(run.returns), run.possible) == ({0, -8}, (-8, 0))


def test_mean_rewards_and_bad_levels_are_refused():
    model = lottery([1, 7], [0.5, 0.5])
    for level in (0, 5, -0.1, np.nan, "5%"):
        with pytest.raises(mk.ModelError, match=r"such as 0\.05"):
            mk.monte_carlo(model, steps=1).cvar(level)

    def outcomes(state, action):
        yield 0.5, state, 1.0
        yield 0.5, state, 7.0

    means = mk.MDP.from_blocks(1, 1, outcomes, mean_rewards=True, start=0)
    with pytest.raises(mk.ModelError, match="without mean_rewards=True"):
        mk.monte_carlo(means, steps=1).cvar(0.05)
