"""Linear function approximation, against tables, fixed points and hand calculation."""

import pickle

import gymnasium
import numpy as np
import pytest

import markovkit as mk
from markovkit.learning.features import rows_of

ROVER = mk.examples.mars_rover(discount=0.9)
BAIRD = mk.examples.baird()
STEADY = {"step_size": 0.1, "exploration": 0.3}
slow = pytest.mark.slow


def one_hot(state):
    return np.eye(7)[ROVER.index(state)]


@pytest.mark.parametrize(
    "learner",
    [
        mk.SARSA(**STEADY, trace_decay=0.8),
        mk.TD(step_size=mk.ByVisits(0.7), trace_decay=0.5),
        pytest.param(mk.QLearning(**STEADY, trace_decay=0), marks=slow),
        pytest.param(mk.QLearning(**STEADY, trace_decay=0.5), marks=slow),
        pytest.param(mk.SARSA(**STEADY, n_steps=3), marks=slow),
        pytest.param(mk.ExpectedSARSA(**STEADY), marks=slow),
        pytest.param(mk.MonteCarloControl(**STEADY), marks=slow),
        pytest.param(mk.ActorCritic(**STEADY, critic_step_size=0.2), marks=slow),
        pytest.param(mk.Reinforce(**STEADY, critic_step_size=0.2), marks=slow),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_feature_for_each_state_is_the_table(learner):
    options = {"policy": "uniform"} if learner.learns == "values" else {}
    table, linear = (
        mk.learn(ROVER, learner, 3000, 0, features=features, **options)
        for features in (None, one_hot)
    )
    assert linear.values == pytest.approx(table.values, rel=1e-9)
    assert linear.curve["return"].to_list() == table.curve["return"].to_list()


@pytest.mark.parametrize(
    "learner",
    [
        mk.SARSA(**STEADY, trace_decay=0.8),
        pytest.param(mk.SARSA(**STEADY, n_steps=3), marks=slow),
        pytest.param(mk.MonteCarloControl(**STEADY), marks=slow),
    ],
)
def test_so_it_is_in_an_environment(learner):
    env = mk.to_env(ROVER, steps=20)
    table = mk.learn(env, learner, 1000, seed=0)
    linear = mk.learn(env, learner, 1000, seed=0, features=lambda at: np.eye(7)[at])
    assert linear.weights == pytest.approx(table.q)
    assert [linear[at] for at in range(7)] == pytest.approx(table.values)


@pytest.mark.parametrize("decay", [0, 0.8])
def test_td_finds_its_fixed_point(decay):
    """A w = b (Sutton and Barto, 9.11; Tsitsiklis and Van Roy for lambda), under even visits."""
    rover, x = mk.examples.mars_rover_mrp(), np.column_stack([np.ones(7), np.arange(7) - 3.0])
    moves = 0.4 * (np.eye(7, k=1) + np.eye(7, k=-1)) + np.diag([0.6, *[0.2] * 5, 0.6])
    traces = x.T @ np.linalg.inv(np.eye(7) - 0.9 * decay * moves)
    fixed = np.linalg.solve(traces @ (x - 0.9 * moves @ x), traces @ [1, 0, 0, 0, 0, 0, 10])
    learner = mk.TD(trace_decay=decay, step_size=mk.Decay(0.01, 1e-4))
    options = {"features": lambda state: x[rover.index(state)], "episode_steps": 10**6}
    learned = mk.learn(rover, learner, seed=0, discount=0.9, **options)
    assert learned.weights == pytest.approx(fixed, rel=0.03)


def test_the_gap_shows_what_poor_features_cost():
    grid = mk.examples.grid_world()
    blind = mk.learn(grid, mk.SARSA(), 20_000, seed=0, features=lambda state: [1])
    tiled = mk.learn(grid, mk.SARSA(), 200_000, seed=0, features=mk.TileCoding())
    assert len(set(blind.policy.to_dict().values())) == 1
    assert blind.curve["gap"][-1] > 3 * tiled.curve["gap"][-1]


def test_bairds_weights_diverge_and_a_table_does_not():
    options = {"policy": "solid", "episode_steps": 1, "seed": 0, "steps": 100_000}
    first, features = [1, 1, 1, 1, 1, 1, 10, 1], mk.examples.baird_features
    with pytest.raises(mk.ModelError, match=r"diverged.*deadly triad"):
        mk.learn(BAIRD, mk.TD(), features=features, initial=first, **options)
    assert mk.learn(BAIRD, mk.TD(step_size=0.1), initial=10, **options).values.max() < 1e-3


def test_a_short_run_does_not_return_diverged_weights():
    options = {"features": mk.examples.baird_features, "initial": [1, 1, 1, 1, 1, 1, 10, 1]}
    with pytest.raises(mk.ModelError, match="diverged"):
        mk.learn(BAIRD, mk.TD(step_size=0.3), 200, 0, policy="solid", episode_steps=1, **options)


def test_accumulating_traces_do_not_overshoot():
    learned = mk.learn(
        BAIRD, mk.SARSA(), 100_000, 0, features=mk.examples.baird_features, initial=1
    )
    assert abs(learned.values).max() < 1e-3


def test_nearer_states_share_more_tiles():
    line = mk.MRP(np.eye(33), np.zeros(33))
    tiles = rows_of(line, mk.TileCoding(tilings=8, tiles=4)).indices.reshape(33, 8)
    assert [(tiles[3] == tiles[3 + by]).sum() for by in range(10)] == [*range(8, -1, -1), 0]


class Sign(gymnasium.Env):
    """Pays for saying whether a number, of any size, is above 5 units."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, unit):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.normal(5, size=1)
        return self.number * self.unit, {}

    def step(self, action):
        return self.number * self.unit, float(action == (self.number[0] > 5)), True, False, {}


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_tiles_cover_a_variable_without_bounds_in_any_unit(unit):
    learned = mk.learn(Sign(unit), mk.SARSA(), 3000, 0, features=mk.TileCoding(), discount=1)
    agent = pickle.loads(pickle.dumps(learned)).policy
    assert [agent.act([number * unit]) for number in (4, 4.7, 5.3, 6)] == [0, 0, 1, 1]


@slow
def test_td_values_a_function_in_an_environment():
    options = {"features": mk.TileCoding(), "discount": 1, "policy": lambda seen: 1}
    learned = mk.learn(Sign(1), mk.TD(), 3000, 0, **options)
    assert (learned[[4]], learned[[6]]) == pytest.approx((0, 1), abs=0.1)


@slow
@pytest.mark.parametrize(("name", "least"), [("MountainCar-v0", -130), ("CartPole-v1", 300)])
def test_the_defaults_master_the_classics(name, least):
    env, options = gymnasium.make(name), {"features": mk.TileCoding(), "discount": 0.99}
    runs = mk.learn_many(env, mk.SARSA(), episodes=500, seeds=3, **options)
    assert np.median([mk.monte_carlo(env, run.policy, 10, seed=0).value for run in runs]) > least


@pytest.mark.parametrize(
    ("task", "learner", "options", "remedy"),
    [
        (ROVER, mk.DynaQ(), {"features": one_hot}, "needs a table"),
        (ROVER, mk.SARSA(), {"features": mk.TileCoding}, r"Give mk.TileCoding\(\)"),
        (ROVER, mk.SARSA(), {"features": mk.TileCoding()}, "needs numbers, and met 's1'"),
        (ROVER, mk.SARSA(), {"features": lambda state: [np.nan]}, "finite numbers"),
        (ROVER, mk.SARSA(), {"features": lambda state: [1] * int(state[1])}, "of 's2'"),
        (ROVER, mk.SARSA(), {"features": one_hot, "initial": [1, 2]}, "each of the 7"),
        (ROVER, mk.SARSA(exploration=mk.ByVisits()), {"features": one_hot}, "not counted"),
        (BAIRD, mk.SARSA(), {"features": mk.TileCoding(tiles=[2, 2])}, "each of 1 variables"),
        (Sign(np.nan), mk.SARSA(), {"features": mk.TileCoding()}, "finite numbers"),
        (Sign(1), mk.TD(), {"features": mk.TileCoding()}, "give policy="),
    ],
)
def test_bad_input_names_the_remedy(task, learner, options, remedy):
    with pytest.raises(mk.ModelError, match=remedy):
        mk.learn(task, learner, 10, discount=0.9, **options)
