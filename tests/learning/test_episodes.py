"""Runs by episode, the learners that look further ahead, and agents of one's own."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

import markovkit as mk

# 0 > 1 > 2 > the end, paying 1, 2 and 4.
LINE = mk.MDP(np.eye(4, k=1)[:, None], [[1], [2], [4], [0]], terminal=[3], start=0, discount=0.5)
# "long" pays 1 and then 4; "short" pays 2 and ends.
FORK = mk.MDP.from_function(
    "a",
    lambda state: ["short", "long"] if state == "a" else ["long"],
    lambda state, action: [
        (1, "b", 1) if (state, action) == ("a", "long") else (1, "end", 2 + 2 * (state == "b"))
    ],
    terminal=["end"],
    discount=0.5,
)
BOTH = pytest.mark.parametrize("wrap", [lambda model: model, mk.to_env], ids=["model", "env"])


@BOTH
def test_each_episode_has_a_row(wrap):
    learned = mk.learn(wrap(FORK), mk.QLearning(exploration=1), episodes=30, seed=0)
    assert learned.episodes["episode"].to_list() == list(range(1, 31))
    assert set(learned.episodes.drop("episode").rows()) == {(1, 2, 2, "short"), (2, 3, 5, "long")}
    assert learned.curve["step"][-1] == learned.episodes["steps"].sum() == learned.visits.sum()


def test_episodes_alone_lift_the_limit_of_steps_and_with_both_the_first_counts():
    def end(**length):
        return mk.learn(LINE, mk.QLearning(), **length).curve.row(-1)[:2]

    assert end(episodes=400_000) == (1_200_000, 400_000)
    assert end(episodes=100, steps=10) == (10, 3)
    assert end(episodes=2, steps=10) == (6, 2)


def test_many_runs_give_means_and_shares_by_episode():
    runs = mk.learn_many(FORK, mk.QLearning(exploration=1), episodes=3, seeds=12)
    steps = np.array([run.episodes["steps"] for run in runs])
    assert runs.episodes["steps"].to_numpy() == pytest.approx(steps.mean(axis=0))
    longs = int((steps[:, 0] == 2).sum())
    interval = stats.binomtest(longs, 12).proportion_ci()
    assert runs.share_of("long").row(0) == pytest.approx((1, longs / 12, *interval))


def test_the_error_by_episode_is_that_of_shorter_runs():
    curve = mk.learn(LINE, mk.TD(step_size=0.5), episodes=2, checkpoints=2).curve
    errors = np.array([[0.5, 1, 2], [1, 2, 3]]) - [3, 4, 4]
    assert curve["error"].to_numpy() == pytest.approx(np.sqrt((errors**2).mean(axis=1)))


def test_looking_more_often_changes_nothing():
    grid = mk.examples.grid_world()
    one, other = (mk.learn(grid, mk.QLearning(), 999, 0, checkpoints=n).q for n in (1, 37))
    assert np.array_equal(one, other)


@pytest.mark.parametrize("costs", [False, True])
def test_estimates_start_at_the_initial_value_but_an_end_is_worth_nothing(costs):
    for learner in mk.TD(step_size=0.5), mk.QLearning(step_size=0.5):
        learned = mk.learn(LINE.replace(costs=costs), learner, episodes=1, initial=8)
        assert learned.values.tolist() == [6.5, 7, 6, 0]


@pytest.mark.parametrize(
    ("learner", "values"),
    [
        # Targets 1 + 2/2 + 8/4, 2 + 4/2 and 4, from estimates of 8.
        (mk.TD(step_size=0.5, n_steps=2), [6, 6, 6]),
        (mk.SARSA(step_size=0.5, n_steps=2), [6, 6, 6]),
        (mk.SARSA(step_size=0.5, n_steps=10**12), [5.5, 6, 6]),
        (mk.MonteCarloControl(step_size=0.5), [5.5, 6, 6]),
        # Errors -3, -2 and -4, and traces that fade by a quarter.
        (mk.SARSA(step_size=0.5, trace_decay=0.5), [6.125, 6.5, 6]),
        (mk.QLearning(step_size=0.5, trace_decay=0.5), [6.125, 6.5, 6]),
    ],
)
def test_longer_targets_along_a_line(learner, values):
    assert mk.learn(LINE, learner, episodes=1, initial=8).values.tolist() == [*values, 0]


def test_exploring_cuts_the_traces_of_q_learning():
    grid = mk.examples.grid_world()
    learned = mk.learn(grid, mk.QLearning(exploration=1, trace_decay=0.9), 300_000, seed=0)
    assert learned.values == pytest.approx(mk.solve(grid).values, rel=0.01)


@pytest.mark.filterwarnings("ignore:The time limit")
@pytest.mark.parametrize(
    "learner", [mk.MonteCarloControl(), mk.SARSA(n_steps=4), mk.SARSA(trace_decay=0.9)]
)
def test_the_defaults_cross_the_frozen_lake(learner):
    lake = mk.read("gym:FrozenLake-v1", discount=0.99)
    assert mk.learn(lake, learner, 2_000_000, seed=0).curve["value"][-1] > 0.9 * 0.542


def test_every_run_of_dyna_finds_the_goal_of_the_maze():
    learner = mk.DynaQ(step_size=0.1, exploration=0.1)
    runs = mk.learn_many(mk.examples.dyna_maze(), learner, 6000, seeds=40)
    assert all(run.values.max() > 0 for run in runs)


class Student:
    def __init__(self):
        self.q, self.rng, self.seen, self.resets = np.zeros((3, 2)), np.random.default_rng(), [], 0

    def reset(self):
        self.resets += 1

    def act(self, state, info):
        allowed = np.flatnonzero(info["action_mask"])
        if self.rng.random() < 0.2:
            return self.rng.choice(allowed)
        return allowed[self.q[state, allowed].argmax()]

    def observe(self, state, action, reward, after, terminated, truncated):
        self.seen.append((action, terminated, truncated))
        self.q[state, action] = reward + 0.5 * self.q[after].max() * (not terminated)


def test_an_agent_is_trained_and_only_its_copies_are_questioned():
    student = Student()
    learned = mk.learn(FORK, student, episodes=200, seed=0, checkpoints=200)
    assert (student.resets, len(student.seen)) == (200, learned.episodes["steps"].sum())
    assert (learned.curve["gap"][0], learned.curve["gap"][-1]) == pytest.approx((1, 0))
    assert learned.policy["a"] == "long"
    assert set(learned.episodes.drop("episode").rows()) == {(1, 2, 2, "short"), (2, 3, 5, "long")}


def test_each_seed_gets_a_copy_of_the_agent_that_explores_in_its_own_way():
    student = Student()
    runs = mk.learn_many(FORK, student, 100, seeds=2)
    assert not student.seen
    assert runs[0].learner.seen != runs[1].learner.seen
    assert runs[1].learner.seen == mk.learn(FORK, student, 100, seed=1).learner.seen


def test_an_agent_is_told_where_an_episode_is_cut():
    student = Student()
    mk.learn(mk.MDP([[[1.0]]], [1], discount=0.5), student, 5, episode_steps=2)
    assert [cut for *_, cut in student.seen] == [False, True, False, True, True]


class Idle:
    def act(self, observation, info):
        return np.zeros(1, np.float32)


def test_an_agent_may_have_any_spaces():
    learned = mk.learn(gymnasium.make("Pendulum-v1"), Idle(), episodes=2, discount=1)
    assert learned.episodes["steps"].to_list() == [200, 200]


def test_monte_carlo_in_an_environment_has_students_interval():
    policy = mk.Policy(FORK, "uniform")
    found = mk.monte_carlo(mk.to_env(FORK), policy, 200, seed=0)
    assert set(found.returns) == {2, 3}
    interval = stats.ttest_1samp(found.returns, 0).confidence_interval()
    assert (found.lower, found.upper) == pytest.approx(interval)
    assert found.lower < 2.5 < found.upper
    assert found.quantile(0.1).value == 2
    with pytest.raises(mk.ModelError, match="Use quantile"):
        found.cvar(0.1)


def test_the_gradient_bandit_needs_its_baseline():
    """Figure 2.5 of Sutton and Barto."""
    testbed = mk.GaussianBandit(np.random.default_rng(0).normal(4, size=(500, 10)))
    with_one, without = (
        mk.regret(testbed, mk.GradientBandit(baseline=baseline), seed=0).best_share[-1]
        for baseline in (True, False)
    )
    assert (with_one, without) == pytest.approx((0.84, 0.47), abs=0.07)


def test_a_bandits_constant_step_size_and_its_reward_at_every_step():
    """One pull takes arm 0 from 8 to 4, and arm 1 never falls so low."""
    bandit, strategy = mk.GaussianBandit([0, 4.5], noise=0), mk.OptimisticStart(8, step_size=0.5)
    found = mk.regret(bandit, strategy, steps=300, points=300, runs=4)
    assert found.pulls.tolist() == [[1, 299]] * 4
    assert found.reward[2:].tolist() == [4.5] * 298


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: mk.SARSA(n_steps=2, trace_decay=0.5), "only one"),
        (lambda: mk.TD(n_steps=0), "from 1"),
        (lambda: mk.learn(LINE, mk.TD(), episodes=0), "episodes="),
        (lambda: mk.learn(LINE, mk.TD(), initial=np.nan), "Give a number"),
        (lambda: mk.learn(LINE, mk.ModelBased(), initial=1), "bonus="),
        (lambda: mk.learn(LINE, Student(), initial=1), "Leave out initial="),
        (lambda: mk.learn(LINE, mk.GradientBandit()), "mk.regret"),
        (lambda: mk.monte_carlo(mk.to_env(LINE), lambda _: 0, start=1), "no start="),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(mk.ModelError, match=remedy):
        call()


@pytest.mark.parametrize("make", [mk.QLearning, Student])
def test_episodes_that_start_at_an_end_count_and_an_ends_reward_is_in_the_total(make):
    moves = np.array([[[0, 1.0]], [[0, 1]]])
    model = mk.MDP(moves, [1, 8], terminal=[1], start=[0.25, 0.75], discount=0.5, costs=True)
    learned = mk.learn(model, make(), 1000, seed=0)
    rows = learned.episodes
    assert set(rows.select("return", "total_reward", "first_action").rows()) == {
        (5, 9, 0),
        (8, 8, None),
    }
    assert rows["return"].mean() == pytest.approx(mk.solve(model).start.value, abs=0.15)


def test_a_run_may_end_before_its_first_step():
    model = LINE.replace(start=[0.001, 0, 0, 0.999])
    assert mk.learn(model, mk.TD(), episodes=1, seed=0).curve.row(0) == (0, 1, 0, None)


class Restless:
    """Takes action 0 unless it explores, which it does half of the time."""

    def __init__(self):
        self.tools = {"dice": [np.random.default_rng(0)]}

    def act(self, state, info):
        return int(self.tools["dice"][0].random() < 0.25)


def test_exploring_is_not_taken_for_an_agents_choice_and_inner_generators_are_seeded():
    model = mk.MDP(np.full((100, 2, 100), 0.01), np.tile([1, 0], (100, 1)), discount=0.5)
    one, other = mk.learn_many(model, Restless(), 2000, seeds=2, checkpoints=2)
    assert one.curve["gap"].to_list() == other.curve["gap"].to_list() == [0, 0]
    assert one.episodes["total_reward"].to_list() != other.episodes["total_reward"].to_list()


def test_monte_carlo_refuses_a_return_that_is_no_number():
    env = gymnasium.wrappers.TransformReward(mk.to_env(LINE), lambda _: np.nan)
    with pytest.raises(mk.ModelError, match="finite"):
        mk.monte_carlo(env, lambda _: 0, 2)
