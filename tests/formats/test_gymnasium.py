import gymnasium
import numpy as np
import pytest

import markovkit as mk


class Listed(gymnasium.Env):
    """Deterministic, and without a start distribution."""

    def __init__(self, table):
        self.P = table

    def reset(self, *, seed=None, options=None):
        self.state = next(iter(self.P))
        return self.state, {}

    def step(self, action):
        [(_, self.state, reward, terminated)] = self.P[self.state][action]
        return self.state, reward, terminated, False, {}


@pytest.mark.parametrize("name", ["Taxi-v4", "CliffWalkingSlippery-v1", "FrozenLake8x8-v1"])
def test_values_match_value_iteration_on_the_environments_own_table(name):
    env = gymnasium.make(name)
    table = env.unwrapped.P
    outcomes = np.zeros((len(table), env.action_space.n, 3, 4))
    for state, rows in table.items():
        for action, row in rows.items():
            outcomes[state, action, : len(row)] = row
    chance, after, reward, ends = np.moveaxis(outcomes, -1, 0)
    values = np.zeros(len(table))
    for _ in range(400):
        values = (chance * (reward + 0.9 * (1 - ends) * values[after.astype(int)])).sum(2).max(1)
    model = mk.MDP.from_gymnasium(env, discount=0.9)
    live = np.flatnonzero(~model.terminal)
    assert mk.solve(model).values[live] == pytest.approx(values[live], rel=1e-6, abs=1e-9)


def test_a_sink_is_added_only_where_it_is_needed():
    lake, taxi = mk.read("gym:FrozenLake-v1"), mk.read("gym:Taxi-v4")
    assert (len(lake.states), np.flatnonzero(lake.terminal).tolist()) == (16, [5, 7, 11, 12, 15])
    assert (len(taxi.states), taxi.states[-1], np.count_nonzero(taxi.start)) == (501, "end", 300)


def test_outcomes_with_one_next_state_keep_their_own_rewards():
    cliff = mk.read("gym:CliffWalkingSlippery-v1")
    outcomes, _ = cliff.pairs.outcomes_of(cliff.pairs.first_pair[[36]])
    steps = zip(cliff.pairs.targets[outcomes], cliff.reward().of_outcome[outcomes], strict=True)
    assert sorted(steps) == [(24, -1), (36, -100), (36, -1)]


def test_a_start_that_episodes_also_end_in_is_not_terminal():
    env = Listed({"home": {0: [(1, "away", 1, False)]}, "away": {0: [(1, "home", 2, True)]}})
    with pytest.warns(mk.ModelNote, match="start is taken to be state 'home'"):
        model = mk.MDP.from_gymnasium(env, discount=0.5)
    assert mk.solve(model).start.value == pytest.approx(2)


def test_start_and_terminal_can_be_given():
    lake = mk.read("gym:FrozenLake-v1", start=4, terminal=[3])
    assert lake.start[4] == 1
    assert np.flatnonzero(lake.terminal).tolist() == [3, 5, 7, 11, 12, 15]


def test_reading_leaves_the_environment_as_it_was():
    env = gymnasium.make("Taxi-v4")
    state, _ = env.reset(seed=1)
    generator = env.np_random.bit_generator.state
    mk.MDP.from_gymnasium(env)
    assert (env.unwrapped.s, env.np_random.bit_generator.state) == (state, generator)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "Taxi-v4", "takes an environment"),
        (lambda: gymnasium.make("Blackjack-v1"), "does not list its transitions"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "disagrees with `step`"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Taxi-v4"), -1, 1), "disagrees"),
        (lambda: gymnasium.wrappers.FlattenObservation(gymnasium.make("Taxi-v4")), "disagrees"),
        (lambda: Listed({0: {0: [(1, 5, 0, False)]}}), "every next state must be in P"),
    ],
)
def test_an_environment_without_a_true_table_is_refused(make, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.MDP.from_gymnasium(make())
