"""Rates and durations, against fractions and 100-digit decimals made from the numbers as given."""

from decimal import Decimal, localcontext
from fractions import Fraction as F
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from exact import exact, solve_linear, within

import markovkit as mk
from markovkit import tuning


def drawn(seed, actions=2):
    """Rates [state, action, next state] that may be stiff, rewards that accrue, and of jumps."""
    rng, size = np.random.default_rng(seed), 4
    spread = rng.choice([0, 2, 6])
    rates = rng.random((size, actions, size)) * 10.0 ** rng.integers(
        -spread, spread + 1, (size, actions, size)
    )
    rates *= (rng.random(rates.shape) < 0.6) | np.roll(np.eye(size, dtype=bool), 1, 1)[:, None]
    rates[range(size), :, range(size)] = 0
    low = rng.choice([0, -1])
    return rates, rng.uniform(low, 1, (size, actions)), rng.uniform(low, 1, rates.shape)


def digits(call, *numbers):
    with localcontext(prec=100):
        return F(call(*map(Decimal, numbers)))


def under(policy, rates, accruing, paid):
    """The generator and the mean reward for each unit of time."""
    at = range(len(rates)), policy
    moves = exact(rates[*at])
    return moves - np.diag(moves.sum(1)), exact(accruing[*at]) + (moves * exact(paid[*at])).sum(1)


def discounted(generator, earning, discount):
    force = -digits(Decimal.ln, discount)
    return solve_linear(force * np.eye(len(earning), dtype=int) - generator, earning)


def until_last(generator, earning):
    return [*solve_linear(-generator[:-1, :-1], earning[:-1]), 0]


def gain(generator, earning):
    equations = np.vstack([generator.T[1:], np.ones(len(earning), int).astype(object)])
    shares = solve_linear(equations, [0] * (len(earning) - 1) + [1])
    return [np.dot(shares, earning)] * len(earning)


def first_of_last_two(generator, _):
    return [*solve_linear(-generator[:-2, :-2], generator[:-2, -2]), 1, 0]


def assert_encloses(solution, truth):
    assert all(map(lambda a, b, c: F(a) <= b <= F(c), solution.lower, truth, solution.upper))


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_for_the_rates_as_given(seed):
    rates, accruing, paid = numbers = drawn(seed)
    model, is_least = mk.MDP(rates, paid, rates=True, reward_rate=accruing), seed % 2 == 1
    discount = [0.5, 0.97, 1 - 1e-9][seed % 3]
    for objective, asked, value in [
        (mk.Discounted(discount), model, lambda *chain: discounted(*chain, discount)),
        (mk.Total(), model.replace(terminal=[3]), until_last),
        (mk.CostToReach(3), model, until_last),
        (mk.Reach(2, avoid=3), model, first_of_last_two),
        (mk.Average(), model, gain),
    ]:
        truths = {policy: value(*under(policy, *numbers)) for policy in product(*[range(2)] * 4)}
        best = mk.solve(asked, objective, minimize=is_least, rtol=[1e-6, 1e-11][seed % 4 // 2])
        assert_encloses(best, map(min if is_least else max, *truths.values()))
        assert_encloses(best, truths[tuple(best.policy.to_array().clip(0))])
        assert_encloses(mk.evaluate(asked, np.array([1, 0, 0, 1]), objective), truths[1, 0, 0, 1])
        chosen = best.q[range(2), best.policy.to_array()[:2]]
        expected = best.bias[:2] if objective.is_per_step else best.values[:2]
        assert chosen == pytest.approx(expected, rel=1e-4, abs=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(30))
def test_a_random_policy_draws_at_each_jump(seed):
    rates, accruing, paid = drawn(seed)
    model = mk.MDP(rates, paid, rates=True, reward_rate=accruing)
    # Each state and action becomes a state, entered with half the rate.
    lifted = np.repeat(exact(rates).reshape(8, 4), 2, axis=1) / 2
    earning = (exact(accruing) + (exact(rates) * exact(paid)).sum(2)).ravel()
    generator = lifted - np.diag(lifted.sum(1))
    truth = np.reshape(discounted(generator, earning, 0.9), (4, 2)).sum(1) / 2
    assert_encloses(mk.evaluate(model, "uniform", mk.Discounted(0.9)), truth)
    assert_encloses(mk.evaluate(model, "uniform", mk.Average()), gain(generator, earning)[:4])


@pytest.mark.parametrize("seed", range(40))
def test_bounds_hold_for_durations(seed):
    weights, rewards, _ = drawn(seed)
    durations = 10.0 ** np.random.default_rng(seed).uniform(-3, 2, (4, 2))
    model = mk.MDP(weights, rewards, durations=durations, normalize=True)
    moves = exact(model.pairs.matrix().toarray().reshape(4, 2, 4))
    moves /= moves.sum(2, keepdims=True)
    present, means, times = [], [], []
    for policy in product(*[range(2)] * 4):
        at, identity = (range(4), policy), np.eye(4, dtype=int)
        kept = np.array([digits(pow, 0.8, each) for each in durations[*at]])
        present.append(solve_linear(identity - kept[:, None] * moves[*at], rewards[*at]))
        lengths = exact(durations[*at])
        means.append(
            gain((moves[*at] - identity) / lengths[:, None], exact(rewards[*at]) / lengths)
        )
        times.append(until_last(moves[*at] - identity, lengths))
    assert_encloses(mk.solve(model, mk.Discounted(0.8)), map(max, *present))
    assert_encloses(mk.solve(model, mk.Average()), map(max, *means))
    assert_encloses(mk.solve(model.replace(rewards=None), mk.CostToReach(3)), map(min, *times))


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_within_a_time(seed, monkeypatch):
    rates, accruing, paid = numbers = drawn(seed, actions=1)
    time, discount, final = [0.01, 2.5, 300][seed % 3], [1, 0.9][seed % 2], paid[0, 0]
    if rates.max() * time < 1e4:
        monkeypatch.setattr(tuning, "SQUARING_COST", [0, np.inf][seed % 4 // 2])
        monkeypatch.setattr(tuning, "LARGEST_SQUARED", [9, 0][seed % 4 // 2])
    model = mk.MRP(rates[:, 0], paid[:, 0], rates=True, reward_rate=accruing[:, 0])
    generator, earning = under([0] * 4, *numbers)
    killed = generator + digits(Decimal.ln, discount) * np.eye(4, dtype=int)
    solution = mk.solve(model, mk.Horizon(time, discount, final))
    assert_encloses(solution, within(killed, earning, final, time)[0])
    assert_encloses(solution.at(time / 2), within(killed, earning, final, time / 2)[0])
    after = within(generator, earning, final, time)[1][1]
    assert mk.chains.evolve(model, time, start=1).values == pytest.approx(
        after, rel=1e-9, abs=1e-14
    )
    generator[2:] = 0
    chances = within(generator, [0] * 4, np.array([0.0, 0, 0, 1]), time)[0]
    assert_encloses(
        mk.solve(model, mk.Reach(3, avoid=2, within=time), minimize=seed % 5 == 0), chances
    )


@pytest.mark.parametrize(
    ("rate", "paid", "time"),
    [(1e-30, 1e-295, 1e100), (0.3, -1e-315, 7.7), (0.7, 3e-320, 0.01), (3e-20, 1e-300, 1e25)],
)
def test_bounds_hold_where_earnings_underflow(rate, paid, time):
    flip = np.array([[0, 1], [1, 0]])
    model, gain = mk.MRP(rate * flip, paid * flip, rates=True), F(rate) * F(paid)
    assert_encloses(mk.solve(model, mk.Horizon(time), seconds=0.2), [gain * F(time)] * 2)
    assert_encloses(mk.solve(model, mk.Average(), seconds=0.2), [gain] * 2)
    force = -digits(Decimal.ln, 1 - 1e-12)
    assert_encloses(mk.solve(model, mk.Discounted(1 - 1e-12), seconds=0.2), [gain / force] * 2)
    accruing = mk.MRP(rate * flip, [abs(paid)] * 2, rates=True)
    truth = [abs(F(paid)) * F(time)] * 2
    assert_encloses(mk.solve(accruing, mk.Horizon(time), seconds=0.2), truth)


def queue(size, arrival=1.0, service=2.0):
    return sp.diags_array([[service] * (size - 1), [arrival] * (size - 1)], offsets=[-1, 1])


def test_a_queue_has_its_textbook_figures():
    chain = mk.Chain(queue(60), rates=True)
    assert mk.chains.stationary(chain).values[:3] == pytest.approx([1 / 2, 1 / 4, 1 / 8])
    assert mk.chains.hitting_time(chain, 0)[1] == pytest.approx(1)  # the busy period
    assert mk.chains.return_time(chain)[0] == pytest.approx(2)
    assert mk.chains.expected_visits(chain.replace(terminal=[0]), start=1)[1] == pytest.approx(0.5)
    assert mk.chains.classify(chain).is_aperiodic
    assert mk.chains.evolve(chain, 1e15, start=9)[0] == pytest.approx(0.5)


def test_a_large_chain_counts_poisson_events():
    from scipy.stats import poisson

    chain = mk.MRP(queue(5000, 3.0, 0.0), np.ones(5000), rates=True, start=0)
    assert mk.chains.evolve(chain, 400.5).values == pytest.approx(
        poisson.pmf(range(5000), 1201.5), abs=1e-13
    )
    reached = mk.chains.hitting_probability(chain, 1500, within=400.5)
    assert reached.values[:1500] == pytest.approx(
        poisson.sf(np.arange(1499, -1, -1), 1201.5), rel=1e-6
    )
    assert mk.solve(chain, mk.Horizon(7.25)).values == pytest.approx(7.25)


def test_values_that_have_settled_end_a_very_long_time_early():
    rng = np.random.default_rng(0)
    rates = sp.random_array((3000, 3000), density=0.004, rng=rng).tolil()
    rates.setdiag(0)
    chain = mk.MRP(rates.tocsr(), 1 + rng.random(3000), rates=True)
    long = mk.solve(chain, mk.Horizon(1e12), rtol=1e-4)
    assert long.values / 1e12 == pytest.approx(mk.solve(chain, mk.Average()).values, rel=2e-4)


def test_a_row_without_rates_stays_for_ever():
    model = mk.MRP([[-2, 2], [0, 0]], [3, 1], rates=True, start=0)
    assert not model.terminal.any()
    assert mk.solve(model, mk.Discounted(np.exp(-1))).values == pytest.approx([5 / 3, 1])
    assert mk.solve(model, mk.Average()).values == pytest.approx([1, 1])
    assert mk.solve(model, mk.Average()).bias == pytest.approx([1, 0])
    assert mk.solve(model, mk.Total())[0].value == np.inf
    assert mk.solve(model.replace(terminal=[1]), mk.Total()).values == pytest.approx([2.5, 1])
    with pytest.raises(mk.ModelError, match="stays in state 1 for ever"):
        mk.simulate(model, steps=5)


def admit(state, action):
    yield 1.0, np.minimum(state + action, 9), 4.0 * action * (state < 9)
    yield 1.5 * (state > 0), np.maximum(state - 1, 0), 0.0


def test_every_constructor_gives_the_same_model(tmp_path):
    options = {"rates": True, "reward_rate": lambda state, action: -1.0 * state}
    blocks = mk.MDP.from_blocks(10, 2, admit, start=0, **options)
    mk.write(blocks, tmp_path / "model.npz")
    others = [
        mk.MDP.from_function(
            0, [0, 1], lambda s, a: [(r, int(t), x) for r, t, x in admit(s, a)], **options
        ),
        mk.read(tmp_path / "model.npz"),
        blocks.replace(allowed=np.ones((10, 2), bool)),
    ]
    # Admitting up to k customers gives an M/M/1/k queue.
    shares = [(2 / 3) ** np.arange(k + 1) for k in range(10)]
    best = max((4 * p[:-1].sum() - p @ np.arange(len(p))) / p.sum() for p in shares)
    for model in (blocks, *others):
        assert mk.solve(model, mk.Average())[0].value == pytest.approx(best)


@pytest.mark.parametrize("has_rates", [True, False])
def test_simulated_returns_average_to_the_value(has_rates):
    rates, accruing, paid = drawn(1)
    rates = np.sign(rates) * (1 + paid.clip(0))
    timing = (
        {"rates": True, "reward_rate": accruing}
        if has_rates
        else {"durations": 0.2 + abs(accruing), "normalize": True}
    )
    model = mk.MDP(rates, paid, start=0, **timing)
    episodes = mk.simulate(model, "uniform", 4000, until=40, seed=0)
    returns = episodes.returns(0.7)
    truth = mk.evaluate(model, "uniform", mk.Discounted(0.7)).start.value
    assert returns.mean() == pytest.approx(truth, abs=4 * returns.std() / 4000**0.5)
    first = mk.simulate(model, "uniform", 2, until=40, seed=0)
    assert np.array_equal(first[1].times, episodes[1].times)
    assert first.to_frame()["duration"].sum() == pytest.approx(
        first[0].times[-1] + first[1].times[-1]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: mk.Chain([[0, -1], [1, 0]], rates=True),
            "state 0 leads to 1 at a negative rate -1",
        ),
        (lambda: mk.Chain([[-1, 1], [2, -3]], rates=True), "diagonal of state 1 is -3.*0 or -2"),
        (lambda: mk.Chain([[0.5, 0.5], [0.1, 0.9]], rates=True), "leave out rates=True"),
        (lambda: mk.Chain([[-1, 2], [1, -2]], rates=True), "transpose"),
        (lambda: mk.Chain([[0, np.nan], [1, 0]], rates=True), "at the rate nan"),
        (lambda: mk.Chain([[-1, 1], [2, -2]]), "give rates=True"),
        (lambda: mk.Chain([[0, 1], [1, 0]], durations=[1, 0]), "duration of state 1 is 0"),
        (lambda: mk.Chain([[0, 1], [1, 0]], durations=1, rates=True), "not both"),
        (lambda: mk.solve(mk.examples.forest(), mk.Horizon(2.5)), "whole number"),
        (
            lambda: mk.solve(mk.MDP(*drawn(0)[:2], rates=True), mk.Horizon(2)),
            "nothing is left to choose",
        ),
        (lambda: mk.monte_carlo(mk.MRP(queue(3), [1, 2, 3], rates=True, start=0)), "has rates"),
        (lambda: mk.chains.mixing_time(mk.Chain(queue(3), rates=True)), "rescale"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mk.ModelError, match=f"(?i){message}"):
        call()


def test_a_large_reward_for_a_short_stay_does_not_loosen_the_tolerance():
    rare = mk.MRP([[0, 1e-9], [1e6, 0]], [[0, 0], [1, 0]], rates=True)
    long = mk.MRP([[0, 1], [1, 0]], [0, 1], durations=[1e9, 1e-6])
    for model in (rare, long):
        assert mk.solve(model, mk.Average()).values == pytest.approx(1e-9, rel=2e-6, abs=0)
    brief = mk.MRP([[0, 1e12], [1, 0]], [1, 0], rates=True)
    assert mk.solve(brief, mk.Horizon(1e7))[1].value == pytest.approx(1e-5, rel=2e-6, abs=0)


def test_large_rewards_on_the_way_do_not_widen_the_gain():
    rates, paid = [[0, 1e10, 0], [0, 0, 1e10], [0, 0, 0]], [[0, -1, 0], [0, 0, 1], [0, 0, 0]]
    model = mk.MRP(rates, paid, reward_rate=[0, 0, 1], rates=True)
    assert mk.solve(model, mk.Average()).values == pytest.approx(1)


def test_an_action_without_rates_is_worth_staying_for_ever():
    rates = [[[0, 0], [0, 1]], [[1e6, 0], [1e6, 0]]]
    model = mk.MDP(rates, [[0, 1], [1, 1]], rates=True)
    worths = {
        mk.Discounted(0.5): 0,
        mk.Reach(1): 0,
        mk.CostToReach(1): np.inf,
        mk.Average(): -np.inf,
    }
    for objective, worth in worths.items():
        assert mk.solve(model, objective).q[0, 0] == pytest.approx(worth)
    assert mk.solve(model.replace(terminal=[1]), mk.Total()).q[0, 0] == 0
    with pytest.raises(mk.ModelError, match="always or never"):
        mk.evaluate(model, "uniform", mk.Average())
    paid = np.zeros((2, 2, 2))
    paid[0] = [[-np.inf, -np.inf], [0, -1]]
    assert mk.solve(mk.MDP(rates, paid, rates=True), mk.Average())[0].value == pytest.approx(
        -1, 1e-5
    )


def test_rates_to_one_target_are_not_rounded_into_one():
    outcomes = [(0.1, 1, 0.0)] * 1000
    options = {"rates": True, "terminal": [1], "reward_rate": 1}
    for model in (
        mk.MDP.from_function(0, [0], lambda s, a: outcomes, **options),
        mk.MDP.from_blocks(2, 1, lambda s, a: iter(outcomes), **options),
    ):
        assert_encloses(mk.solve(model, mk.Total(), rtol=1e-15), [1 / (1000 * F(0.1)), 0])


def test_one_axis_goes_by_pair_in_from_pairs():
    given = [[1, 0], [0, 1]], [1, 0], [1, 0]
    assert mk.MDP.from_pairs(*given, durations=[1, 3]).durations.tolist() == [3, 1]
    model = mk.MDP.from_pairs(*given, rates=True, reward_rate=[1, 3])
    assert model.reward().of_pair.tolist() == [3, 2]
    with pytest.raises(mk.ModelError, match="Give rewards= with it"):
        model.replace(reward_rate=0)


def test_ten_tenths_fill_a_unit_of_time():
    model = mk.MRP([[1]], [1], durations=0.1, start=0)
    assert mk.simulate(model, episodes=1, until=1).returns().tolist() == [10]


@pytest.mark.parametrize("given", [lambda s: 1, lambda s, a: (1, 2), np.timedelta64(2, "D")])
def test_durations_that_are_no_numbers_are_refused(given):
    with pytest.raises(mk.ModelError, match="durations"):
        mk.MDP(np.ones((1, 2, 1)), durations=given)


def test_a_chain_that_changes_with_the_step_evolves():
    chain = mk.Chain.by_step([[[0.5, 0.5], [0, 1]], [[1, 0], [0.25, 0.75]]], start=0)
    assert mk.chains.evolve(chain, 2).values.tolist() == [0.625, 0.375]
