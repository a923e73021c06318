"""Fitted Q iteration, against exact Q values."""

import pickle

import gymnasium
import numpy as np
import polars as pl
import pytest

import markovkit as mk


class Means:
    """The mean target of each distinct input, which makes the iteration exact."""

    def fit(self, inputs, targets):
        keys, groups = np.unique(inputs, axis=0, return_inverse=True)
        means = np.bincount(groups, targets) / np.bincount(groups)
        self.table = dict(zip(map(tuple, keys), means, strict=True))

    def predict(self, inputs):
        return [self.table.get(tuple(row), 0.0) for row in inputs]


class Line:
    def fit(self, inputs, targets):
        self.weights = np.linalg.lstsq(inputs, targets)[0]

    def predict(self, inputs):
        return inputs @ self.weights


class Corridor(gymnasium.Env):
    """Action 6 moves on, and pays 1 on leaving the third place. Action 5 stays."""

    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(1, np.float32)
        return self.place, {}

    def step(self, action):
        self.place += 0.5 * (action == 6)  # in place, as some environments do
        return self.place, float(self.place[0] > 1), self.place[0] > 1, False, {}


EXACT = mk.FittedQ(Means())
LOG = {
    "episode": [1, 1, 1, 2, 2, 2],
    "x": [0.5, 0.5, 1.5, 0.5, 1.5, 1.5],
    "y": [0, 0, 1, 0, 1, 1],
    "action": ["stay", "go", "go", "go", "stay", "stay"],
    "reward": [0, 0, 8, 0, 1, 1],
    "terminated": [0, 0, 1, 0, 0, 0],
}


def from_log(log, **options):
    return mk.learn(log, EXACT, **{"state": ["x", "y"], "discount": 0.5} | options)


def ring(**options):
    moves = {"a": {"on": "b", "off": "a"}, "b": {"on": "c"}, "c": {"on": "a", "off": "b"}}
    rows = [(state, *move) for state, each in moves.items() for move in each.items()]
    frame = pl.DataFrame(rows, ["state", "action", "next_state"], orient="row")
    frame = frame.with_columns(probability=1.0, reward=pl.Series([3.0, 2, 7, 1, 5]))
    return mk.MDP.from_table(frame).replace(**{"discount": 0.8, "start": "a"} | options)


@pytest.mark.parametrize("regressor", [Means(), Line()])
@pytest.mark.parametrize("options", [{}, {"costs": True}, {"terminal": ["c"]}])
def test_on_a_model_q_is_exact_though_episodes_are_cut(regressor, options):
    model = ring(**options)
    learned = mk.learn(model, mk.FittedQ(regressor), steps=200, seed=0, episode_steps=4)
    best = mk.solve(model)
    np.testing.assert_allclose(learned.q, best.q, atol=1e-4)
    assert learned.policy["a"] == best.policy["a"]
    assert list(learned.action_values("b")) == ["on"]
    assert vars(regressor) == {}
    policy = pickle.loads(pickle.dumps(learned)).policy
    assert mk.monte_carlo(model, policy, 2, seed=0).value == pytest.approx(best.values[0], 1e-4)


@pytest.mark.parametrize("rounds", [1, 3])
def test_in_an_environment_a_time_limit_is_no_ending(rounds):
    env = gymnasium.wrappers.TimeLimit(Corridor(), 4)
    learned = mk.learn(env, mk.FittedQ(Means(), rounds=rounds), steps=300, seed=0, discount=0.5)
    assert learned.action_values([0.0]) == {5: 1 / 8, 6: 1 / 4}
    assert learned.action_values([1.0]) == {5: 1 / 2, 6: 1}
    assert mk.run_episode(env, pickle.loads(pickle.dumps(learned.policy))).actions == [6, 6, 6]


def test_a_log_gives_the_same_as_a_frame_and_as_a_file_with_decimal_commas(tmp_path):
    pl.DataFrame(LOG).write_csv(tmp_path / "log.csv", separator=";", decimal_comma=True)
    for log in (pl.DataFrame(LOG), tmp_path / "log.csv"):
        learned = pickle.loads(pickle.dumps(from_log(log)))
        assert learned.action_values([1.5, 1]) == {"go": 8, "stay": 5}
        assert learned.action_values({"y": 0, "x": 0.5}) == {"go": 4, "stay": 2}
        assert learned.policy([0.5, 0]) == "go"


@pytest.mark.parametrize(("last", "value"), [(6, 4), (None, 1)])
def test_a_last_row_without_an_action_pays_as_a_terminal_state(last, value):
    log = {"x": [0.5, 1.5], "action": ["go", None], "reward": [1, last], "terminated": [0, 1]}
    assert from_log(log, state="x").action_values(0.5) == {"go": value}


OFFERS = {
    "x": [10, 20, 10, 20],
    "action": ["accept", "accept", "reject", "reject"],
    "reward": [100, 200, 1, 2],
    "next_x": [None, None, 20, 10],
}


@pytest.mark.parametrize(
    ("more", "ended"),
    [({}, True), ({"done": [1, 1, 0, 0]}, "done"), ({"episode": [1, 2, 2, 1]}, True)],
)
def test_a_step_with_a_blank_next_state_counts_if_it_ended(more, ended):
    learned = from_log(OFFERS | more, state="x", terminated=ended)
    future = 0 if "episode" in more else 101 / 2  # there, each rejection is the last of its episode
    assert learned.action_values(20) == {"accept": 200, "reject": 2 + future}


@pytest.mark.parametrize("ended", [None, False, "done"])
@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
def test_a_step_with_a_blank_next_state_is_otherwise_refused(ended):
    log = OFFERS | ({"done": [1, 0, 0, 0]} if ended else {})
    with pytest.raises(mk.ModelError, match=r"next state is blank.*'accept'|but no next state"):
        from_log(log, state="x", terminated=ended)


def test_costs_are_minimised():
    learned = from_log(LOG, cost="reward")
    assert learned.action_values([1.5, 1]) == pytest.approx({"go": 8, "stay": 2}, 1e-5)
    assert learned.policy([1.5, 1]) == "stay"


def test_a_truncated_step_keeps_its_future_and_an_untried_action_is_not_invented():
    log = {"x": [0.5] * 2, "next_x": [0.5] * 2, "action": [0, 2], "reward": [-3, -1]}
    learned = from_log(log | {"truncated": [1, 1]}, state="x")
    assert learned.action_values(0.5) == pytest.approx({0: -4, 2: -2}, 1e-5)
    assert learned.policy.act(0.5, {"action_mask": [1, 1, 1]}) == 2
    assert learned.policy.act(0.5, {"action_mask": [1, 1, 0]}) == 0


@pytest.mark.parametrize("discount", [0.99, 0.84])
def test_tsitsiklis_and_van_roys_example_diverges_quickly_or_slowly(discount):
    log = {"x": [1, 2], "next_x": [2, 2], "action": [0, 0], "reward": [1, 1]}
    with pytest.raises(mk.ModelError, match=r"diverged.*Line predicts"), pytest.warns(mk.ModelNote):
        mk.learn(log, mk.FittedQ(Line()), state="x", discount=discount)


def test_returns_without_end_are_refused():
    with pytest.raises(mk.ModelError, match="no end"):
        mk.learn(ring(discount=1), mk.FittedQ(Line()), steps=30, seed=0)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": [0.5, "low", 1, 1, 1, 1]}, {}, "'low' in column 'x' is not a number"),
        ({"x": [0.5, np.inf, 1, 1, 1, 1]}, {}, "'x' is infinite"),
        ({"next_x": LOG["x"]}, {}, "'next_x', but no such column for 'y'"),
        ({"next_x": LOG["x"], "z": LOG["y"]}, {"next_state": ["z", "next_x"]}, "another order"),
        ({"x2": LOG["x"], "y2": LOG["y"]}, {"next_state": ["y2", "x2"]}, "another order"),
        ({}, {"state": None}, "state="),
        ({}, {"action": False}, "needs each step's action"),
        ({}, {"steps": 5}, "no steps= for a log"),
        ({"terminated": None, "done": LOG["terminated"]}, {}, "'done' seems to mark the end"),
        ({"terminated": None, "episode": [1, 1, 2, 2, 2, 2]}, {}, "How did they end"),
    ],
)
@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
def test_a_faulty_log_is_refused(change, options, message):
    log = {title: cells for title, cells in (LOG | change).items() if cells is not None}
    with pytest.raises(mk.ModelError, match=message):
        from_log(log, **options)


def test_what_is_not_served_is_refused_by_name():
    with pytest.raises(mk.ModelError, match="no regressor"):
        mk.FittedQ(Means)
    with pytest.raises(mk.ModelError, match="Discrete actions"):
        mk.learn(gymnasium.make("Pendulum-v1"), EXACT)
    with pytest.raises(mk.ModelError, match="no state= for a model"):
        mk.learn(ring(), EXACT, state="x")
    with pytest.raises(mk.ModelError, match="not serve FittedQ"):
        mk.learn_many(ring(), EXACT)
    with pytest.raises(mk.ModelError, match="no episodes="):
        mk.learn(ring(), EXACT, episodes=5)


def test_a_seed_fixes_a_forest_and_leaves_the_users_own_alone():
    forest = pytest.importorskip("sklearn.ensemble").ExtraTreesRegressor(2, min_samples_leaf=3)
    env, learner = gymnasium.make("CartPole-v1"), mk.FittedQ(forest, iterations=3)
    runs = [mk.learn(env, learner, steps=200, seed=seed, discount=0.9) for seed in (0, 0, 1)]
    assert runs[0].changes.tolist() == runs[1].changes.tolist() != runs[2].changes.tolist()
    assert forest.random_state is None


@pytest.mark.slow
def test_extra_trees_balance_the_pole():
    forest = pytest.importorskip("sklearn.ensemble").ExtraTreesRegressor(10, min_samples_leaf=5)
    env = gymnasium.make("CartPole-v1")
    with pytest.warns(mk.ModelNote):
        learned = mk.learn(env, mk.FittedQ(forest), steps=20_000, seed=0)
    assert np.mean([mk.run_episode(env, learned.policy, seed=at).total() for at in range(5)]) > 150
