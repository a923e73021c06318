import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete, Tuple
from gymnasium.wrappers import TimeLimit
from scipy import stats

import markovkit as mk

ROVER = mk.examples.mars_rover(discount=0.9)
BY_VALUE = [
    mk.QLearning(),
    mk.SARSA(),
    mk.ExpectedSARSA(),
    mk.DoubleQLearning(),
    mk.DynaQ(),
    mk.ModelBased(),
]
CONTROL = [*BY_VALUE, mk.Reinforce(), mk.ActorCritic()]


def title(learner):
    return type(learner).__name__


@pytest.mark.parametrize("learner", CONTROL, ids=title)
def test_the_defaults_master_the_grid_world(learner):
    grid = mk.examples.grid_world()
    earned = mk.evaluate(grid, mk.learn(grid, learner, seed=0).policy).values.mean()
    assert earned >= 0.95 * mk.solve(grid).values.mean()


@pytest.mark.parametrize(("name", "best"), [("FrozenLake-v1", 0.542), ("Taxi-v4", 6.33)])
def test_the_defaults_master_the_toy_texts(name, best):
    model = mk.read(f"gym:{name}", discount=0.99)
    for learner in BY_VALUE:
        assert mk.evaluate(model, mk.learn(model, learner, seed=0).policy).start.value > 0.95 * best


def test_optimism_looks_beyond_the_first_reward_that_it_finds():
    for learned in mk.learn_many(ROVER, mk.ModelBased(), 100_000):
        assert learned.policy["s4"] == "TryRight"


def test_q_learning_walks_the_edge_of_the_cliff_and_sarsa_keeps_away():
    cliff = mk.read("gym:CliffWalking-v1", discount=1)

    def rows_halfway(kind):
        policy = mk.learn(cliff, kind(exploration=0.1), 300_000, seed=0).policy
        path = mk.simulate(cliff, policy, episodes=1, steps=30).to_frame()
        assert path["terminated"][-1]
        return {state // 12 for state in path["state"] if 3 < state % 12 < 8}

    assert rows_halfway(mk.QLearning) == {2}
    assert rows_halfway(mk.SARSA) <= {0, 1}


@pytest.mark.parametrize("learner", [mk.MonteCarloPrediction(), mk.TD(), mk.TD(trace_decay=0.8)])
def test_prediction_finds_the_exact_values(learner):
    policy = np.tile([0.3, 0.7], (7, 1))
    learned, exact = mk.learn(ROVER, learner, seed=0, policy=policy), mk.evaluate(ROVER, policy)
    assert learned.values == pytest.approx(exact.values, rel=0.05)
    assert learned.curve["error"][-1] == pytest.approx(
        np.mean((learned.values - exact.values) ** 2) ** 0.5
    )
    process = mk.learn(mk.examples.mars_rover_mrp(), learner, seed=0, discount=0.5)
    assert [process["s1"], process["s7"]] == pytest.approx([1.53, 15.31], abs=0.1)


@pytest.mark.parametrize("learner", CONTROL, ids=title)
def test_costs_and_units_change_nothing(learner):
    def run(unit, costs):
        model = ROVER.replace(rewards={"s1": unit, "s7": 10 * unit}, costs=costs)
        return mk.learn(model, learner, 5000, seed=1)

    plain, other = run(1, False), run(-(2.0**-30), True)
    assert other.policy.to_dict() == plain.policy.to_dict()
    assert other.values == pytest.approx(plain.values * -(2.0**-30), rel=1e-9, abs=0)


def test_a_terminal_state_pays_once():
    model = ROVER.replace(terminal=["s1", "s7"])
    learned, best = mk.learn(model, mk.ModelBased(bonus=1), 200_000, seed=0), mk.solve(model)
    assert learned.q == pytest.approx(best.q, abs=0.15)


def test_the_curve_is_the_true_distance_from_the_optimum():
    grid = mk.examples.grid_world()
    learned = mk.learn(grid, mk.QLearning(), 200, seed=0)
    gap = (mk.solve(grid).values - mk.evaluate(grid, learned.policy).values).mean()
    assert learned.curve["gap"][-1] == pytest.approx(gap)
    assert gap > 1


def test_the_gap_of_costs_is_the_excess_and_that_of_the_best_policy_is_zero():
    moves = [[[0.75, 0.25], [1, 0]], [[0, 1], [1, 0]]]
    machine = mk.MDP(moves, [[1.5, 20], [10, 20]], costs=True, discount=0.9)
    assert mk.learn(machine, mk.QLearning(), 100_000, seed=0).curve["gap"][-1] == 0
    idle = mk.learn_many(machine, mk.QLearning(step_size=0), 20)  # whose policies are arbitrary
    excess = idle.curve["value"].to_numpy() - mk.solve(machine).values.mean()
    assert idle.curve["gap"].to_numpy() == pytest.approx(excess, rel=1e-4)


def test_many_seeds_are_single_runs_with_students_interval():
    runs = mk.learn_many(ROVER, mk.QLearning(), 2000, seeds=5, threads=2, confidence=0.9)
    singles = [mk.learn(ROVER, mk.QLearning(), 2000, seed) for seed in range(5)]
    assert all(np.array_equal(a.q, b.q) for a, b in zip(runs, singles, strict=True))
    returns = [single.curve["return"][0] for single in singles]
    band = runs.curve.select("return_lower", "return_upper").row(0)
    assert band == pytest.approx(stats.ttest_1samp(returns, 0).confidence_interval(0.9))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_run_can_be_interrupted(threads):
    def interrupt(steps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mk.learn_many(ROVER, mk.QLearning(), 10**9, 4, threads=threads, progress=interrupt)


def test_the_policy_from_an_environment_is_judged_on_its_model():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    with pytest.warns(mk.ModelNote, match="no discount"):
        policy = mk.learn(env, mk.QLearning(), steps=20_000, seed=0).policy
    model = mk.MDP.from_gymnasium(env, discount=0.99)
    assert mk.evaluate(model, policy).start.value == pytest.approx(0.99**5)
    values = mk.learn(env, mk.TD(), 500, 0, discount=0.99, policy=mk.solve(model).policy)
    assert values[14] == 1


class Offset(gymnasium.Env):
    """Pays the action itself. Action 7 is never allowed."""

    observation_space = Tuple([Discrete(2, start=-1), MultiDiscrete([2, 2], start=[3, 3])])
    action_space = Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        return (-1, np.array([4, 3])), {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action in (5, 6)
        observation, info = self.reset()
        return observation, action, True, False, info


@pytest.mark.parametrize("learner", CONTROL, ids=title)
def test_masks_tuples_and_offsets_are_respected(learner):
    assert mk.learn(Offset(), learner, 500, seed=0, discount=1).policy[-1, (4, 3)] == 6


class Masked(gymnasium.Env):
    """Never ends, and tells by a method that the action that pays is forbidden."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action, False, False, {}

    def action_masks(self):
        return [True, False]


def test_a_mask_may_come_from_a_method():
    assert mk.learn(Masked(), mk.QLearning(), 100, seed=0, discount=0.5)[0] == 0


@pytest.mark.parametrize("env", [mk.to_env(ROVER, steps=500), TimeLimit(Masked(), 500)])
def test_episodes_last_as_long_as_the_environment_says(env):
    assert mk.learn(env, mk.QLearning(), 1000, seed=0, discount=0.5).curve["episodes"][-1] == 2


@pytest.mark.parametrize("model", [ROVER, ROVER.replace(states=range(6, -1, -1), actions=[1, 0])])
def test_policies_in_a_models_environment_keep_its_names(model):
    env, best = mk.to_env(model, steps=20), mk.solve(model)
    policy = mk.learn(env, mk.QLearning(), 10_000, seed=0).policy
    assert mk.evaluate(model, policy).start.value == pytest.approx(best.start.value)
    assert set(mk.run_episode(env, policy, seed=0).actions) == {1}
    valued = mk.learn(env, mk.TD(step_size=0.1), 2000, seed=0, policy=best.policy)
    assert valued[model.states[6]] == pytest.approx(100)


def test_a_pomdps_environment_is_learned_by_its_observations():
    learned = mk.learn(mk.to_env(mk.examples.tiger()), mk.QLearning(), 5000, seed=0)
    assert learned.policy[2] == 0  # listen, while nothing has been heard


def test_states_never_seen_get_an_allowed_action():
    stays = np.repeat(np.eye(20)[:, None], 2, axis=1)
    model = mk.MDP(stays, np.ones(20), allowed=np.tile([False, True], (20, 1)), start=0)
    learned = mk.learn(mk.to_env(model), mk.QLearning(), 5, seed=0, discount=0.5)
    assert set(learned.policy.to_dict().values()) == {1}


def test_blackjack_sticks_on_twenty():
    learned = mk.learn(gymnasium.make("Blackjack-v1"), mk.QLearning(), 5000, seed=0, discount=1)
    assert learned.policy[20, 10, 0] == 0


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: mk.learn(mk.examples.mars_rover(), mk.QLearning()), "no discount"),
        (lambda: mk.learn(ROVER, mk.QLearning(), discount=1), "no terminal state"),
        (lambda: mk.learn(ROVER, mk.QLearning), "such as mk.QLearning"),
        (lambda: mk.learn(ROVER, mk.TD()), "Give policy="),
        (lambda: mk.learn(ROVER, mk.SARSA(), policy="uniform"), "takes no policy"),
        (lambda: mk.learn(ROVER, mk.SARSA(), steps=0), "from 1 to 1,000,000,000"),
        (lambda: mk.learn(ROVER, mk.SARSA(exploration=lambda done: 2 * done), 10), "60.0%"),
        (lambda: mk.learn(gymnasium.make("CartPole-v1"), mk.SARSA()), "features=mk.TileCoding"),
        (lambda: mk.learn(Offset(), mk.TD(), policy=7, discount=1), "Choose from 5, 6"),
        (lambda: mk.learn_many(ROVER, mk.SARSA(), seeds=[1, 1]), "twice"),
        (lambda: mk.QLearning(step_size=2), "from 0 to 1"),
        (lambda: mk.Decay(1, 0), "small number"),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(mk.ModelError, match=remedy):
        call()


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: mk.QLearning(alpha=0.1), "called step_size="),
        (lambda: mk.SARSA(epsilon=0.1), "called exploration="),
        (lambda: mk.TD(gamma=0.9), "discount= to mk.learn"),
        (lambda: mk.ModelBased(alpha=0.1), "takes bonus=, planning_steps="),
        (lambda: mk.QLearning(0.1), "Name each setting"),
    ],
)
def test_a_setting_that_a_learner_lacks_names_the_remedy(call, remedy):
    with pytest.raises(TypeError, match=remedy):
        call()


@pytest.mark.parametrize(
    ("discount", "ends", "length"),
    [(0.5, [], 100), (0.99, [], 688), (0.5, [1], 1000), (1, [1], 1000)],
)
def test_episodes_are_cut_off_where_the_docs_say(discount, ends, length):
    endless = mk.MRP(np.eye(2), [1, 0], terminal=ends, discount=discount)
    for steps, episodes in (length - 1, 0), (length, 1):
        assert mk.learn(endless, mk.TD(), steps, seed=0)._checkpoints[-1].episodes == episodes


def test_learning_refuses_a_model_of_which_one_rank_holds_a_part():
    town = mk.examples.restaurants()
    part = mk.MDP._from_fields(town._fields() | {"_local_states": range(1)})
    for call in lambda: mk.learn(part, mk.SARSA()), lambda: mk.regret(part, mk.UCB()):
        with pytest.raises(mk.ModelError, match="only its own rows"):
            call()
