"""Policies judged and improved from logs, against models whose truth is known."""

from contextlib import suppress

import numpy as np
import pytest

import markovkit as mk

TOTAL = mk.Total()
METHODS = ("model", "importance", "doubly_robust")


def small(seed, costs=False):
    """Four states and two actions. State 4 is a bad end, and state 5 a good one."""
    generator = np.random.default_rng(seed)
    moves = generator.dirichlet(np.ones(6), (6, 2))
    rewards = generator.normal(size=(6, 2, 6))
    return mk.MDP(moves, rewards, terminal=[4, 5], start=[0, 1], costs=costs)


def fitted(model, episodes, seed, policy="uniform", steps=None):
    return mk.fit(mk.simulate(model, policy, episodes=episodes, steps=steps, seed=seed))


def worth(model, policy, objective, **options):
    return mk.evaluate(model, policy, objective, otherwise="uniform", **options).start.value


@pytest.mark.slow
def test_intervals_cover_a_policys_value():
    policy, objective, ends = np.tile([0.8, 0.2], (6, 1)), mk.Discounted(0.9), []
    for seed in range(100):
        model = small(seed, costs=seed % 2 == 0)
        target = mk.Policy(model, policy)
        fit, truth = fitted(model, 150, seed, steps=5), worth(model, target, objective)
        found = [mk.appraise(fit, target, objective, method=method) for method in METHODS]
        ends.append([(one.lower - truth, one.upper - truth) for one in found])
    lower, upper = np.transpose(ends)
    assert ((lower <= 0) & (upper >= 0)).sum(axis=1).min() >= 90
    assert (upper - lower).mean(axis=1).max() < 1.2


def test_intervals_cover_a_total_of_which_few_endings_are_seen():
    moves = np.array([[[0.998, 0.002]] * 2, [[0, 1]] * 2])
    model = mk.MDP(moves, [1, 0], terminal=[1], start=0)
    found = [mk.appraise(fitted(model, 60, seed, steps=100), None, TOTAL) for seed in range(40)]
    assert sum(one.lower <= 500 <= one.upper for one in found) >= 38


def test_a_rare_disaster_is_not_taken_for_a_confirmed_gain():
    """A gamble pays 0.3, but loses 100 once in a hundred times."""
    moves, rewards = np.zeros((2, 4, 2, 4))
    moves[:, 0, 2], moves[:, 1, 2:], rewards[:, 1, 2:] = 1, (0.99, 0.01), (0.3, -100)
    model = mk.MDP(moves, rewards, terminal=[2, 3], start=[0, 1])
    covered = worse = 0
    for seed in range(30):
        result = mk.improve(fitted(model, 900, seed), TOTAL)
        gain = worth(model, result.policy, TOTAL) - worth(model, "uniform", TOTAL)
        covered += result.gain.lower <= gain <= result.gain.upper
        worse += gain < -0.1
    assert covered >= 28
    assert worse <= 3


def test_two_episodes_that_start_alike_do_not_settle_the_start():
    model = mk.MDP(np.full((2, 2, 2), 0.5), [0, 1], start=0, discount=0.5)
    fit = fitted(model, 2, 0, steps=2000)
    assert mk.appraise(fit).upper > 1 > 0.6 > mk.appraise(fit, start=0).upper


def test_weighting_covers_a_cost_that_grows_with_the_weights():
    moves = np.array([[[0.85, 0.15], [0.4, 0.6]], [[0, 1]] * 2])
    model = mk.MDP(moves, [1, 0], terminal=[1], start=0, costs=True)
    policy = {0: {0: 0.8, 1: 0.2}}
    fits, truth = (fitted(model, 100, seed) for seed in range(30)), 1 / (0.8 * 0.15 + 0.2 * 0.6)
    found = []
    for fit in fits:
        with suppress(mk.ModelError):  # too few effective episodes
            found.append(mk.appraise(fit, policy, TOTAL, method="importance"))
    assert sum(one.lower <= truth <= one.upper for one in found) >= 0.9 * len(found) > 15


def test_a_run_of_successes_is_no_certainty():
    fit = steps(("a", "x", 0, "end", 40))
    assert mk.appraise(fit, None, mk.Reach("end")).lower < 0.05 ** (1 / 40) + 0.01


def test_a_constant_added_to_every_reward_changes_nothing_else():
    log = mk.simulate(mk.examples.mars_rover(), "uniform", episodes=60, steps=30, seed=0).to_frame()
    plain, raised = (
        mk.improve(mk.fit(log.with_columns(log["reward"] + more)), mk.Discounted(0.9))
        for more in (0, 1e5)
    )
    assert [one[:2] for one in raised.changes] == [one[:2] for one in plain.changes] != []
    assert raised.gain == pytest.approx(plain.gain, abs=0.01)
    assert raised.baseline.value - 1e6 == pytest.approx(plain.baseline.value, abs=0.01)


@pytest.mark.parametrize("horizon", [mk.Horizon(0), mk.Horizon(3), mk.Horizon(9, 0.8)], ids=str)
def test_a_horizon_is_worth_what_it_is_in_the_fitted_model(horizon):
    fit, policy = fitted(small(0), 200, 0), {0: 1, 1: 0, 2: 0, 3: 1}
    expected = mk.evaluate(fit.model, policy, horizon).start.value
    assert mk.appraise(fit, policy, horizon).value == pytest.approx(expected)


def test_intervals_cover_a_horizon_that_is_longer_than_the_episodes():
    model, horizon = mk.examples.machine_replacement(size=4), mk.Horizon(20)
    truth = worth(model, "uniform", horizon)
    found = [mk.appraise(fitted(model, 60, seed, steps=8), None, horizon) for seed in range(50)]
    assert sum(one.lower <= truth <= one.upper for one in found) >= 45
    assert np.median([one.upper - one.lower for one in found]) < abs(truth) / 2


def test_a_horizon_is_refused_where_it_would_be_misjudged():
    fit = fitted(small(0), 50, 0)
    for horizon, method, message in (
        (mk.Horizon(3), "importance", "fitted model only"),
        (mk.Horizon(3, final={0: 1}), "model", "without final="),
        (mk.Horizon(10**6), "model", "up to 100,000 steps"),
    ):
        with pytest.raises(mk.ModelError, match=message):
            mk.appraise(fit, None, horizon, method=method)
    with pytest.raises(mk.ModelError, match="one policy for all steps"):
        mk.improve(fit, mk.Horizon(3))


def test_intervals_cover_the_gain():
    covered = gained = 0
    for seed in range(50):
        model = small(seed)
        result = mk.improve(fitted(model, 300, seed), TOTAL)
        gain = worth(model, result.policy, TOTAL) - worth(model, "uniform", TOTAL)
        covered += result.gain.lower <= gain <= result.gain.upper
        gained += result.gain.lower > 0
    assert covered >= 45
    assert gained >= 35


@pytest.mark.parametrize(
    "objective", [TOTAL, mk.Discounted(0.8), mk.Reach(5, avoid=3), mk.CostToReach([4, 5])], ids=str
)
@pytest.mark.parametrize("costs", [False, True])
def test_a_long_log_leads_to_the_optimum(objective, costs):
    model = small(1, costs)
    fit = fitted(model, 30_000, 0)
    result, best = mk.improve(fit, objective), mk.solve(model, objective).start.value
    usual = worth(model, "uniform", objective)
    assert worth(model, result.policy, objective) == pytest.approx(best, abs=0.01)
    assert result.gain.value == pytest.approx(abs(best - usual), abs=0.06)
    for method in METHODS:
        found = mk.appraise(fit, result.policy, objective, method=method)
        assert found.value == pytest.approx(best, abs=0.1)


def test_the_gain_is_not_fooled_by_the_luck_that_chose_the_changes():
    changes = []
    for generator in map(np.random.default_rng, range(4)):
        state, action = generator.integers((50, 10), size=(15_000, 2)).T
        log = {"episode": np.arange(15_000), "state": state, "action": action}
        fit = mk.fit(log | {"reward": generator.normal(size=15_000)}, terminated=True)
        result = mk.improve(fit, TOTAL)
        assert result.gain.lower < 0 < result.gain.upper < 0.15
        assert mk.solve(fit.model, TOTAL).start.value > 0.2
        assert mk.improve(fit, TOTAL).changes == result.changes
        changes += result.changes
    assert min(change.advantage / change.error for change in changes) > 1.25


def steps(*rows):
    titles = ("state", "action", "reward", "next_state", "count")
    return mk.fit([dict(zip(titles, row, strict=True)) for row in rows], terminal="end")


@pytest.mark.parametrize("objective", [TOTAL, mk.Discounted(0.9)], ids=str)
def test_a_state_that_is_never_left_is_not_taken_for_a_free_exit(objective):
    fit = steps(
        ("a", "work", -3, "b", 90), ("b", "work", -3, "end", 90), ("a", "flee", -1, "?!", 90)
    )
    result = mk.improve(fit, objective)
    assert (result.policy["a"], result.policy["?!"], result.no_advice) == ("work", None, ["?!"])
    found = mk.appraise(fit, {"a": "flee"}, objective, start="a")
    assert found.uncovered == ["?!"]
    assert found.value < -6 < -3 < found.upper


def test_an_action_that_was_lucky_twice_is_not_advised():
    fit = steps(("a", "x", 0, "end", 50), ("a", "x", 1, "end", 50), ("a", "y", 1, "end", 2))
    assert mk.improve(fit, TOTAL).changes == []


def test_a_change_never_keeps_an_episode_from_ending():
    fit = steps(("a", "idle", 1, "a", 90), ("a", "leave", 0, "end", 90))
    assert "leave" in mk.improve(fit, TOTAL).policy.probabilities("a")


def test_an_untried_action_widens_the_interval_and_names_its_state():
    model = small(0)
    fit = fitted(model, 2000, 0, {0: 0, 1: 0, 2: 0, 3: 1})
    inside, outside = (mk.appraise(fit, policy, TOTAL) for policy in (None, {0: 1}))
    assert (inside.uncovered, outside.uncovered) == ([], [0])
    assert outside.upper - outside.lower > 10 * (inside.upper - inside.lower)
    with pytest.raises(mk.ModelError, match="too few to weigh"):
        mk.appraise(fit, {0: 1, 1: 1}, TOTAL, method="importance")


def test_the_effective_size_counts_the_episodes_that_agree():
    log = {"episode": range(100), "state": [0] * 100, "action": [*"xyyy"] * 25}
    fit = mk.fit(log | {"reward": range(100)}, terminated=True)
    for method in METHODS:
        found = mk.appraise(fit, "x", TOTAL, method=method)
        assert (found.value, found.effective_episodes) == pytest.approx((48, 25))


def test_one_long_episode_is_enough():
    rover = mk.examples.mars_rover(discount=0.9)
    result = mk.improve(fitted(rover, 1, 0, steps=20_000))
    assert worth(rover, result.policy, None) == pytest.approx(mk.solve(rover).start.value)


@pytest.mark.parametrize(
    ("objective", "message"),
    [(None, "No objective"), (mk.Average(), "cannot be judged"), (mk.CostToReach(5), "short of")],
)
def test_a_question_that_a_log_cannot_answer_is_refused(objective, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.improve(fitted(small(0), 50, 0), objective)


def test_sepsis_is_treated_better_than_in_its_log(shared_data):
    icu = np.load(shared_data / "icu" / "icu_sepsis.npz")
    model = mk.MDP(icu["transitions"], icu["rewards"], terminal=icu["terminal"], start=icu["start"])
    clinicians = mk.Policy(model, icu["expert_policy"])
    for episodes, least in ((100, 0.77), (10_000, 0.79)):
        log = mk.simulate(model, clinicians, episodes=episodes, seed=0).to_frame()
        result = mk.improve(mk.fit(log), TOTAL)
        truth = mk.evaluate(model, result.policy, TOTAL, otherwise=clinicians).start.value
        assert truth > least
        assert result.gain.lower < truth - 0.78184 < result.gain.upper


def test_a_changes_held_out_advantage_is_that_over_the_logged_behaviour():
    model, objective = small(3), mk.Discounted(0.9)
    logged = mk.evaluate(model, "uniform", objective)
    changes = mk.improve(fitted(model, 60_000, 0), objective).changes
    truths = [logged.q_of(one.state)[one.action] - logged[one.state].value for one in changes]
    assert len(changes) >= 3
    assert [one.held_out for one in changes] == pytest.approx(truths, abs=0.04)
