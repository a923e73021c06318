"""Models as environments, and the loop that agents run in."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import markovkit as mk


def errand(**options):
    """Two steps to a terminal state that pays 8 of its own."""
    moves = np.eye(3)[[[1], [2], [2]]]
    names = {"states": ["home", "road", "shop"], "actions": ["go"]}
    return mk.MDP(moves, [1, 2, 8], terminal="shop", start="home", **names, **options)


MODELS = {
    "rover": mk.examples.mars_rover,
    "chain": mk.examples.mars_rover_chain,
    "masked": mk.examples.stock_control,
    "costs": mk.examples.machine_replacement,
    "errand": errand,
    "over at once": lambda: errand().replace(start="shop"),
}


@pytest.mark.filterwarnings("ignore::markovkit.ModelNote")
@pytest.mark.parametrize("steps", [None, 5])
@pytest.mark.parametrize("name", MODELS)
def test_gymnasium_accepts_the_environment(name, steps):
    check_env(mk.to_env(MODELS[name](), steps=steps), skip_render_check=True)


@pytest.mark.parametrize("name", ["rover", "masked", "costs", "errand"])
def test_a_model_read_back_has_the_same_values_and_its_policy_runs(name):
    model = MODELS[name]().replace(discount=0.9)
    env = mk.to_env(model, steps=20)
    there, back = mk.solve(model), mk.solve(mk.MDP.from_gymnasium(env, discount=0.9))
    values = back.values[: len(model.states)] * (-1 if model.costs else 1)
    assert values == pytest.approx(there.values, rel=1e-5)
    assert mk.run_episode(env, back.policy, seed=1) == mk.run_episode(env, there.policy, seed=1)


@pytest.mark.parametrize(("steps", "total"), [(None, 4), (3, 4), (2, 2)])
def test_a_terminal_reward_is_paid_once_and_one_step_later(steps, total):
    episode = mk.run_episode(mk.to_env(errand(), steps=steps), lambda _: "go")
    assert episode.total(0.5) == total == mk.solve(errand(), mk.Horizon(steps or 9, 0.5)).values[0]
    assert (episode.terminated, episode.truncated) == (steps != 2, steps == 2)


@pytest.mark.parametrize("kind", ["random", "by step"])
def test_returns_under_a_policy_average_to_its_exact_value(kind):
    model, objective = mk.examples.stock_control(8), mk.Horizon(6, 0.9)
    policy = mk.Policy(model, "uniform") if kind == "random" else mk.solve(model, objective).policy
    env, rng = mk.to_env(model, steps=6), np.random.default_rng(0)
    totals = [mk.run_episode(env, policy, seed=rng).total(0.9) for _ in range(600)]
    exact = mk.evaluate(model, policy, objective).start.value
    assert abs(np.mean(totals) - exact) < 4 * np.std(totals) / np.sqrt(len(totals))


def test_masks_show_what_is_allowed_and_a_forbidden_action_is_reported():
    env = mk.to_env(mk.examples.queue(2))
    _, info = env.reset(options={"start": 2})
    assert info["action_mask"].tolist() == env.action_masks().tolist() == [1, 0]
    with pytest.warns(mk.ModelNote, match="'admit' is not allowed in state 2"):
        assert env.step(1)[1] == -2
    with pytest.raises(mk.ModelError, match="no action at position -1"):
        env.step(-1)


def test_a_pickled_environment_goes_on_as_the_original():
    env = mk.to_env(mk.examples.mars_rover_chain())
    env.reset(seed=0)
    twin = pickle.loads(pickle.dumps(env))
    assert [env.step(0)[0] for _ in range(50)] == [twin.step(0)[0] for _ in range(50)]


def test_an_agent_is_reset_and_told_of_every_step():
    class Diarist:
        def reset(self):
            self.diary = []

        def act(self, observation, info):
            return 0

        def observe(self, *step):
            self.diary.append(step)

    mk.run_episode(mk.to_env(errand()), agent := Diarist(), steps=2)
    assert agent.diary == [(0, 0, 1, 1, False, False), (1, 0, 2, 2, False, True)]


def test_a_solved_policy_runs_in_gymnasiums_own_environment():
    env = gymnasium.make("CliffWalking-v1")
    policy = mk.solve(mk.MDP.from_gymnasium(env), mk.Total()).policy
    assert mk.run_episode(env, policy).total() == -13


def test_an_endless_episode_is_an_error_that_says_why(monkeypatch):
    with pytest.raises(mk.ModelError, match="no terminal state"):
        mk.run_episode(mk.to_env(mk.examples.mars_rover()), lambda _: 0)
    monkeypatch.setattr("markovkit.simulation.run_episode.LONGEST_UNASKED", 50)
    with pytest.raises(mk.ModelError, match="not ended after 50 steps"):
        mk.run_episode(gymnasium.make("CliffWalking-v1"), lambda _: 0)
    assert len(mk.run_episode(gymnasium.make("Taxi-v4"), lambda _: 0)) == 200


def test_numbers_that_may_be_names_or_positions_are_not_guessed_at():
    model = mk.examples.forest().replace(states=[2, 0, 1], actions=[0, 1])
    env = mk.to_env(model, steps=9)
    policy = mk.solve(mk.MDP.from_gymnasium(env, discount=0.9)).policy
    with pytest.raises(mk.ModelError, match="names or positions"):
        mk.run_episode(env, policy)
    assert len(mk.run_episode(env, mk.Policy(model, policy.to_array()))) == 9


@pytest.mark.parametrize("names", [[0, 1, "end"], [1, 2.5, None], [True, 2, 3], [1, 2**70, 3]])
def test_a_vector_of_environments_tells_names_of_mixed_types(names):
    model = mk.Chain(np.full((3, 3), 1 / 3), states=names, start=np.full(3, 1 / 3))
    envs = gymnasium.vector.SyncVectorEnv([lambda: mk.to_env(model, steps=3)] * 4)
    envs.reset(seed=0)
    for _ in range(20):
        states, *_, info = envs.step(np.zeros(4, int))
        assert info["state"].tolist() == [names[state] for state in states]
    assert pickle.loads(pickle.dumps(info["state"])).tolist() == info["state"].tolist()


def test_a_vector_of_pomdps_tells_observations_while_some_have_none():
    pomdp = mk.POMDP(errand(), np.full((1, 3, 2), 0.5))
    envs = gymnasium.vector.SyncVectorEnv([lambda n=n: mk.to_env(pomdp, steps=n) for n in (2, 1)])
    envs.reset(seed=0)
    for _ in range(6):
        seen, *_, info = envs.step(np.zeros(2, int))
        assert info["observation"].tolist() == [[0, 1, None][one] for one in seen]


def test_an_agent_is_shown_masks_that_an_environment_gives_only_when_asked():
    import gymnasium

    env, shown = gymnasium.make("FrozenLake-v1"), []
    env.unwrapped.action_masks = lambda: [False, True, False, False]
    mk.run_episode(env, lambda _, info: shown.append(info["action_mask"]) or 1, seed=0)
    assert shown[0] == [False, True, False, False]


def test_an_agent_that_would_never_be_told_its_rewards_gets_a_note(recwarn):
    def agent(**methods):
        return type("Mine", (), {"act": lambda self, observation: 0, **methods})()

    rover = mk.examples.mars_rover(discount=0.9)
    env, listen = mk.to_env(rover, steps=3), lambda self, s, a, r, after, ended, cut: None
    for name in "obsrve", "update":
        with pytest.warns(mk.ModelNote, match=f"Mine has no method observe.*rename {name}"):
            mk.run_episode(env, agent(**{name: listen}))
    with pytest.warns(mk.ModelNote, match="Mine has no method observe"):
        mk.learn(rover, agent(train=lambda self, step: None), steps=3)
    recwarn.clear()
    mk.run_episode(env, agent(observation=3, observations=lambda self: []))
    mk.learn(rover, agent(observe=listen, update=listen), steps=3)
    mk.learn(rover, agent(), steps=3)  # a fixed agent is only marked
    assert not recwarn.list
