"""Uncertain chances, logit choice and aversion to risk. tests/hunt/doubt.py enumerates corners."""

import pickle
from decimal import Decimal, localcontext
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from grids import slippery_box
from hunt import fault_in
from scipy.optimize import linprog

import markovkit as mk

TENTH = mk.Uncertainty(relative=0.1)


@pytest.mark.parametrize("count", [250, pytest.param(2500, marks=pytest.mark.slow)])
def test_bounds_hold_against_all_policies_and_all_corners(count):
    assert [*filter(None, (fault_in("doubt", count + number) for number in range(count)))] == []


def random_arrays(seed, states=3):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(states) / 2, (states, 2))
    return p, rng.normal(size=p.shape) * rng.choice([1e-3, 1, 300])


def decimals(array):
    return np.vectorize(Decimal, otypes=[object])(array)


def assert_inside(solution, truth):
    assert (decimals(solution.lower) <= truth).all()
    assert (truth <= decimals(solution.upper)).all()


def soft_mean(theta, weights, values):
    top = max(theta * value for value in values)
    total = sum(w * (theta * x - top).exp() for w, x in zip(weights, values, strict=True))
    return (top + (total / sum(weights)).ln()) / theta


def logit_backup(p, r, values, g, t, policy=None):
    q = (p * (r + g * values)).sum(axis=2) / p.sum(axis=2)
    if policy is None:
        return np.array([soft_mean(1 / t, [1, 1], row) + t * Decimal(2).ln() for row in q])
    shares = decimals(policy.to_matrix())
    shares /= shares.sum(axis=1, keepdims=True)
    logs = np.array([[x.ln() if x else 0 for x in row] for row in shares])
    return (shares * (q - t * logs)).sum(axis=1)


@pytest.mark.parametrize(("seed", "t"), [*enumerate([1e-4, 0.3, 1, 1e4])])
@pytest.mark.parametrize("sign", [1, -1])
def test_logit_values_and_what_their_policy_earns_match_iteration_in_50_digits(seed, t, sign):
    p, r = random_arrays(seed)
    model = mk.MDP(p, r, costs=sign < 0)
    found = mk.solve(model, mk.Discounted(0.5), temperature=t, rtol=1e-11)
    finite = mk.solve(model, mk.Horizon(4, 0.5), temperature=t)
    again = mk.evaluate(model, found.policy, mk.Discounted(0.5), temperature=t)
    with localcontext(prec=50):
        terms, g, t = (decimals(p), decimals(sign * r)), Decimal("0.5"), Decimal(t)
        best = earned = stepwise = np.zeros(3, object)
        for step in range(70):
            best = logit_backup(*terms, best, g, t)
            earned = logit_backup(*terms, earned, g, t, found.policy)
            if step < 4:
                stepwise = logit_backup(*terms, stepwise, g, t, finite.policy.at(3 - step))
                assert_inside(finite.at(3 - step), sign * best)
                assert_inside(finite.at(3 - step), sign * stepwise)
        for solution, truth in ((found, best), (found, earned), (again, earned)):
            assert_inside(solution, sign * truth)
    plain = mk.evaluate(model, found.policy, mk.Discounted(0.5))
    assert (sign * plain.values <= sign * found.values + 1e-6 * np.abs(found.values)).all()


@pytest.mark.parametrize("option", [{"uncertainty": TENTH}, {"temperature": 1}])
def test_eleven_digits_can_be_had_at_a_discount_near_one(option):
    """Every state is alike, so the value is that of one step over 1 - g."""
    model = mk.MDP(np.full((2, 2, 2), 0.5), np.tile([[1.0, 3], [2, 2.5]], (2, 1, 1)))
    found = mk.solve(model, mk.Discounted(0.99999), rtol=1e-11, **option)
    with localcontext(prec=50):
        one_step = Decimal("2.25") - Decimal.from_float(0.1) / 4
        if "temperature" in option:
            one_step = (Decimal(2).exp() + Decimal("2.25").exp()).ln()
        assert_inside(found, one_step / (1 - Decimal.from_float(0.99999)))


def certainty_equivalent(p, r, rules, start, g, b):
    """From the distribution of the whole return, path by path."""
    paths = [(Decimal(1), start, 0)]
    for step, rule in enumerate(rules):
        paths = [
            (chance * rule[s, a] * p[s, a, to] / sum(p[s, a]), to, paid + g**step * r[s, a, to])
            for (chance, s, paid), a, to in product(paths, range(2), range(len(p)))
            if rule[s, a]
        ]
    chances, _, returns = zip(*paths, strict=True)
    return soft_mean(-b, chances, returns)


@pytest.mark.parametrize(("seed", "b"), [*enumerate([1e-12, 0.1, -0.5, 3, 1e4])])
@pytest.mark.parametrize(("sign", "g"), [(1, 1.0), (-1, 0.7)])
def test_risk_aversion_matches_all_policies_over_all_paths(seed, b, sign, g):
    p, r = random_arrays(seed, 2)
    model, objective = mk.MDP(p, r, costs=sign < 0), mk.Horizon(3, g)
    found = mk.solve(model, objective, risk_aversion=b)
    mixed = mk.evaluate(model, "uniform", objective, risk_aversion=b)
    with localcontext(prec=60):

        def value(rules):
            terms = decimals(p), decimals(sign * r), [*map(decimals, rules)]
            return np.array([certainty_equivalent(*terms, s, *decimals([g, b])) for s in (0, 1)])

        rules = [np.eye(2)[list(actions)] for actions in product(range(2), repeat=2)]
        assert_inside(found, sign * np.max([value(x) for x in product(rules, repeat=3)], axis=0))
        assert_inside(found, sign * value([found.policy.at(t).to_matrix() for t in range(3)]))
        assert_inside(mixed, sign * value([np.full((2, 2), 0.5)] * 3))
    assert sign * (sign * found.at(1).q).max(axis=1) == pytest.approx(found.at(1).values)


def test_a_rare_disaster_counts_under_strong_aversion():
    model = mk.MRP([[1, 1e-300], [0, 1]], [[0, -1000], [0, 0]])
    found = mk.solve(model, mk.Horizon(1), risk_aversion=1)
    assert found.values[0] == pytest.approx(-1000 + 300 * np.log(10))


def test_long_rows_get_the_reply_of_a_linear_programme():
    p, r = random_arrays(1, 40)
    lower, upper = (p * 0.3).reshape(80, 40), (p + 0.02).reshape(80, 40)
    limits = mk.Uncertainty(lower=lower, upper=upper)
    found = mk.solve(mk.MDP(p, r), mk.Discounted(0.9), uncertainty=limits, rtol=1e-10)
    gains = (r + 0.9 * found.values).reshape(80, 40)
    for pair in range(0, 80, 9):
        box = np.column_stack([lower[pair], upper[pair]])
        reply = linprog(gains[pair], A_eq=np.ones((1, 40)), b_eq=[1], bounds=box)
        assert found.q.ravel()[pair] == pytest.approx(reply.fun)
        assert found.nature.to_arrays()[0].toarray()[pair] == pytest.approx(reply.x)
    assert found.q.max(axis=1) == pytest.approx(found.values)


@pytest.mark.parametrize("size", [0.05, 0.45])
def test_on_a_grid_the_default_agrees_with_plain_iteration(size):
    """With the larger size Newton's method cycles."""
    model = slippery_box((9, 9), slip=0.5, ending="terminal")
    asked = {"objective": mk.Discounted(0.99), "uncertainty": mk.Uncertainty(absolute=size)}
    expected = mk.solve(model, **asked, method="value_iteration").values
    assert mk.solve(model, **asked).values == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("within", [None, 50, 10**8])
def test_a_tiny_chance_of_failure_keeps_its_digits(within):
    ladder = np.zeros((12, 12))
    ladder[range(10), range(1, 11)], ladder[:10, 11] = 1e-9, 1 - 1e-9
    chain = mk.Chain(ladder, terminal=[10, 11])
    found = mk.solve(chain, mk.Reach(10, within=within), minimize=True, uncertainty=TENTH)
    assert found.values[0] == pytest.approx(1.1e-9**10, rel=1e-6, abs=0)


def test_a_cycle_that_ends_once_in_a_trillion_rounds_is_solved():
    chain = mk.MRP([[0, 1 - 1e-12, 1e-12], [1, 0, 0], [0, 0, 1]], [1, 2, 0])
    found = mk.solve(chain, mk.CostToReach(2), uncertainty=TENTH)
    assert found.values[0] == pytest.approx(3 / 0.9e-12)


def test_limits_that_add_up_to_one_as_typed_let_nature_cut_off_the_goal():
    p = [[0.3, 0.6, 0.1], [1, 0, 0], [0, 0, 1]]
    upper, lower = [[0.3, 0.7, 0.1], *p[1:]], [[0.3, 0.5, 0], *p[1:]]
    found = mk.solve(mk.Chain(p), mk.Reach(2), uncertainty=mk.Uncertainty(lower=lower, upper=upper))
    assert found.values.tolist() == [0, 0, 1]


def test_outcomes_that_repeat_share_one_interval():
    twice = sp.csr_array(([0.25, 0.25, 0.5, 1, 1], [1, 1, 2, 1, 2], [0, 3, 4, 5]))
    found = mk.solve(mk.Chain(twice), mk.Reach(1), uncertainty=mk.Uncertainty(absolute=0.1))
    assert found.values[0] == pytest.approx(0.4)


@pytest.mark.parametrize(
    "option", [{"uncertainty": TENTH}, {"temperature": 0.5}, {"risk_aversion": 0.4}]
)
def test_a_model_whose_steps_are_alike_gives_what_the_plain_one_does(option):
    p, r = random_arrays(1)
    plain = mk.solve(mk.MDP(p, r), mk.Horizon(5, 0.8), **option)
    found = mk.solve(mk.MDP.by_step([p] * 5, [r] * 5), mk.Horizon(5, 0.8), **option)
    found = pickle.loads(pickle.dumps(found))
    for step in (0, 3):
        assert found.at(step).q == pytest.approx(plain.at(step).q)
        assert found.policy.at(step).to_matrix() == pytest.approx(plain.policy.at(step).to_matrix())
    if "uncertainty" in option:
        ours, theirs = (x.nature.at(3).to_arrays()[0].toarray() for x in (found, plain))
        assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("objective", [mk.Discounted(0.99), mk.Horizon(500), mk.CostToReach(0)])
def test_bounds_hold_when_time_runs_out(objective):
    p, r = random_arrays(3, 20)
    model = mk.MDP(p, np.abs(r))
    truth = mk.solve(model, objective, uncertainty=TENTH, rtol=1e-9)
    early = mk.solve(model, objective, uncertainty=TENTH, seconds=0)
    assert not early.converged
    assert ((early.lower <= truth.values) & (truth.values <= early.upper)).all()


def test_a_move_that_a_log_never_shows_earns_what_its_next_state_always_pays():
    moves = ["aa", "ab", "ba", "bc", "ca", "ca"] * 25
    log = {"state": [x[0] for x in moves], "next_state": [x[1] for x in moves]}
    fit = mk.fit(log | {"reward": [-1000.0 * (x[1] == "c") for x in moves]})
    most = fit.intervals().together(fit.model)[1][0, 2]
    found = mk.solve(fit.model, mk.Horizon(1), uncertainty=fit.intervals())
    assert found["a"].value == pytest.approx(-1000 * most)


def test_risk_is_refused_where_a_fit_has_averaged_it_away(tmp_path):
    log = {"state": ["a"] * 20, "next_state": ["a"] * 20, "reward": [-20.0, 30.0] * 10}
    mk.write(mk.fit(log).model.replace(start="a"), tmp_path / "model.npz")
    model = mk.read(tmp_path / "model.npz")
    with pytest.raises(mk.ModelError, match="spread"):
        mk.solve(model, mk.Horizon(1), risk_aversion=1)
    with pytest.raises(mk.ModelError, match="spread"):
        mk.monte_carlo(model, steps=1, episodes=10, seed=0).cvar(0.5)
    assert mk.solve(model, mk.Horizon(1), uncertainty=TENTH).start.value == pytest.approx(5)
    steady = mk.fit(log | {"reward": [0.1] * 20}).model
    assert mk.solve(steady, mk.Horizon(1), risk_aversion=1).values[0] == pytest.approx(0.1)


def test_a_ratio_is_not_met_by_nothing_over_nothing():
    amounts = {"cost": [[0, 1.0]], "sold": [[0, 1.0]], "asked": [[0, 2.0]]}
    model = mk.MDP(np.ones((1, 2, 1)), amounts, start=0, costs=True, discount=0.5)
    with pytest.raises(mk.ModelError, match="0/0"):
        mk.solve(model, reward="cost", at_least={"sold/asked": 0.95})


COIN = mk.MRP([[0.5, 0.5], [0, 1]], [[1, 2], [0, 0]], start=0)
HALF, OPEN = mk.Discounted(0.5), np.ones((2, 2))


@pytest.mark.parametrize(
    ("message", "objective", "options"),
    [
        ("not served for Average", mk.Average(), lambda: {"uncertainty": TENTH}),
        ("not served for Discounted", HALF, lambda: {"risk_aversion": 1}),
        ("not served together", HALF, lambda: {"uncertainty": TENTH, "temperature": 1}),
        ("not served together", HALF, lambda: {"uncertainty": TENTH, "at_most": {"reward": 1}}),
        ("temperature=.* is -1", HALF, lambda: {"temperature": -1}),
        ("0.1 for 10%", HALF, lambda: {"uncertainty": mk.Uncertainty(relative=10)}),
        ("does not say how far", HALF, lambda: {"uncertainty": 0.1}),
        ("Say how far", HALF, lambda: {"uncertainty": mk.Uncertainty(optimistic=True)}),
        ("above the upper", HALF, lambda: between(OPEN / 2, np.eye(2))),
        ("sum to 0.8", HALF, lambda: between(0 * OPEN, 0.4 * OPEN)),
        ("have the shapes", HALF, lambda: between(np.eye(3), np.eye(3))),
        ("not known for them", HALF, lambda: between(0 * OPEN, OPEN)),
    ],
)
def test_what_is_not_served_is_refused_by_name(message, objective, options):
    with pytest.raises(mk.ModelError, match=message):
        mk.solve(COIN, objective, **options())


def between(lower, upper):
    return {"uncertainty": mk.Uncertainty(lower=lower, upper=upper)}


@pytest.mark.parametrize("option", [{"uncertainty": TENTH}, {"risk_aversion": 1}])
def test_mean_rewards_are_refused_where_the_outcome_matters(option):
    outcomes = [(0.5, 0, 1), (0.5, 1, 2)]
    model = mk.MDP.from_blocks(2, 1, lambda *_: iter(outcomes), mean_rewards=True)
    with pytest.raises(mk.ModelError, match="mean_rewards"):
        mk.solve(model, mk.Horizon(2), **option)
